//! One simulated account: its state, its rules, and the handles through which a test arranges and inspects it.

pub(crate) mod attachments;
pub(crate) mod faults;
pub(crate) mod iam;
pub(crate) mod instance;
pub(crate) mod instance_types;
pub(crate) mod launches;
pub(crate) mod stacks;
mod template;
pub(crate) mod volumes;

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, Weak};

use anyhow::Result;
use tempfile::TempDir;

use crate::switch::Switch;
use instance::Instance;

pub const REGION: &str = "eu-west-1";
pub const ZONE: &str = "eu-west-1a";
pub const ACCOUNT: &str = "123456789012";
/// An IAM user with every permission.
pub const USER_KEY: &str = "AKIALABUSER";
/// That user's secret, and every role's.
pub const SECRET_KEY: &str = "lab/secret/EXAMPLEKEY";
pub const VPC_CIDRS: [&str; 2] = ["10.0.0.0/16", "100.64.0.0/16"];

/// A simulated AWS account with one VPC. It ends with the last of its clones, instances and guests.
///
/// Methods that return no `Result` panic if given a stack, resource or instance that the test never added.
#[derive(Clone)]
pub struct Cloud(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    switch: Switch,
    scratch: TempDir,
    turn: Mutex<Option<File>>,
}

/// What background threads hold, so that they do not keep the cloud alive.
#[derive(Clone)]
pub(crate) struct WeakCloud(Weak<Shared>);

#[derive(Default)]
pub(crate) struct State {
    last_number: u64,
    pub instances: BTreeMap<String, instance::InstanceRecord>,
    pub instance_types: Vec<instance_types::InstanceType>,
    pub volumes: BTreeMap<String, volumes::VolumeRecord>,
    pub keys: Vec<volumes::KeyRecord>,
    /// By ciphertext blob, in base64.
    pub data_keys: BTreeMap<String, volumes::DataKey>,
    pub attach: attachments::Behaviour,
    pub launches: launches::Launches,
    pub stacks: BTreeMap<String, stacks::Stack>,
    pub handles: Vec<stacks::Handle>,
    /// By bucket, then key.
    pub buckets: BTreeMap<String, BTreeMap<String, Vec<u8>>>,
    /// By path.
    pub files: BTreeMap<String, Vec<u8>>,
    pub checks_digests: bool,
    pub faults: Vec<faults::Injection>,
    pub log: Vec<faults::Request>,
}

/// An error as AWS gives it, before it is put in a service's wire format.
#[derive(Debug)]
pub(crate) struct Refusal {
    pub status: u16,
    pub code: &'static str,
    pub message: String,
}

impl Refusal {
    pub fn new(status: u16, code: &'static str, message: impl Into<String>) -> Self {
        Self { status, code, message: message.into() }
    }
}

impl From<Refusal> for anyhow::Error {
    fn from(refusal: Refusal) -> Self {
        anyhow::anyhow!("{}: {}", refusal.code, refusal.message)
    }
}

/// Refuses with status 400, as most errors do.
pub(crate) fn refuse<T>(code: &'static str, message: impl Into<String>) -> Result<T, Refusal> {
    Err(Refusal::new(400, code, message))
}

/// Whether `name` is `pattern`, in which `*` stands for anything.
fn matches(pattern: &str, name: &str) -> bool {
    let Some((start, pattern)) = pattern.split_once('*') else { return pattern == name };
    name.strip_prefix(start)
        .is_some_and(|rest| (0..=rest.len()).filter_map(|at| rest.get(at..)).any(|rest| matches(pattern, rest)))
}

impl State {
    /// A number that this cloud has not used yet.
    pub fn number(&mut self) -> u64 {
        self.last_number += 1;
        self.last_number
    }

    fn new_id(&mut self, prefix: &str) -> String {
        format!("{prefix}-0a1b2c3d4e5f6{:04x}", self.number())
    }
}

impl WeakCloud {
    pub fn upgrade(&self) -> Option<Cloud> {
        self.0.upgrade().map(Cloud)
    }
}

impl Cloud {
    pub fn start() -> Result<Self> {
        Ok(Self(Arc::new(Shared {
            state: Mutex::new(State { instance_types: instance_types::well_known(), ..State::default() }),
            switch: Switch::start()?,
            scratch: TempDir::with_prefix("pcboot-lab-")?,
            turn: Mutex::default(),
        })))
    }

    /// Stores an S3 object, which only a signed request can read.
    pub fn put_object(&self, bucket: &str, key: &str, bytes: impl AsRef<[u8]>) {
        self.state().buckets.entry(bucket.into()).or_default().insert(key.into(), bytes.as_ref().into());
    }

    /// Checks each signature's digest from now on, and not only its credentials and scope.
    pub fn check_digests(&self) {
        self.state().checks_digests = true;
    }

    /// Serves a file to plain GETs, and returns a URL that works in the instance's guest and on the host.
    ///
    /// A path under `/private/` needs the user `me` with the password `sesame`. `/moved/PATH` redirects to `/PATH`.
    pub fn serve(&self, instance: &Instance, path: &str, bytes: impl AsRef<[u8]>) -> String {
        let path = format!("/{}", path.trim_start_matches('/'));
        self.state().files.insert(path.clone(), bytes.as_ref().into());
        instance.aws_url() + &path
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        // A test's panic should be reported once, and not again by every server thread.
        self.0.state.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    pub(crate) fn downgrade(&self) -> WeakCloud {
        WeakCloud(Arc::downgrade(&self.0))
    }

    pub(crate) fn scratch(&self) -> &Path {
        self.0.scratch.path()
    }

    pub(crate) fn switch(&self) -> &Switch {
        &self.0.switch
    }

    /// Waits until no other cloud on this machine has guests. Emulation is slow enough without competition.
    pub(crate) fn take_turn(&self) -> Result<()> {
        let mut turn = self.0.turn.lock().unwrap();
        if turn.is_none() {
            // Not under TMPDIR, which may differ between the processes that must queue.
            *turn = Some(crate::wait::lock(Path::new("/tmp/pcboot-lab.lock"))?);
        }
        Ok(())
    }
}
