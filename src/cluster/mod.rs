//! The cluster directory, which the head shares and every node has at the same path.
//!
//! It is one export that squashes root to an id of its own. That id's group may read the private files and write in
//! the mailboxes, so the nodes' root can do that much and no one else can. Whatever nodes write is read as untrusted.

pub mod assigned;
pub mod claims;
pub mod hosts;
pub mod notices;
pub mod tend;

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::config::Slurm;
use crate::failure::{Cause, Failure, Result};
use crate::host::directory::Directory;
use crate::host::mounts::Mounts;
use crate::host::{blocking, files, short_host_name, state};
use crate::ids::NodeName;
use crate::slurm::conf;
use crate::slurm::control::Controller;
use crate::storage::network::NetworkMount;

pub const DIRECTORY: &str = "/var/lib/pcboot/cluster";
/// The user and group that the nodes' root becomes. Neither distributions nor systemd allocate it.
pub const NODES_ID: u32 = 60_999;

pub const CONFIG: &str = "config.json";
pub const MUNGE_CIPHERTEXT: &str = "munge.enc";
pub const SLURM: &str = "slurm";
pub const MEMORY_STATE: &str = "slurm/memory.json";
/// The config that the node lines were last written from, which later reports are applied with.
pub const APPLIED: &str = "slurm/applied.json";
pub const FLEET: &str = "fleet";
pub const ACCESS: &str = "slurm/access.json";

const MEMORY: &str = "memory";
const CLAIMS: &str = "claims";
const ADDRESSES: &str = "addresses";
const RUNS: &str = "runs";
const FAILURES: &str = "failures";
pub const DOORBELL: &str = "doorbell";

pub fn path(name: &str) -> PathBuf {
    Path::new(DIRECTORY).join(name)
}

pub fn reports(slurm: &Slurm) -> PathBuf {
    slurm.reports.as_ref().map_or_else(|| path(MEMORY), |reports| reports.as_path().into())
}

/// Where there is no cluster directory, nodes ring beside their reports. Readers skip names that start with a dot.
pub fn doorbell_among(slurm: &Slurm) -> PathBuf {
    reports(slurm).join(".doorbell")
}

/// The configured name, or else the short host name.
pub fn node_name(slurm: &Slurm) -> Result<NodeName> {
    slurm.node_name.clone().map_or_else(|| short_host_name().parse(), Ok).map_err(|why: String| {
        Failure::new(Cause::UnknownNode, format!("the host name will not do: {why}.")).fix("set `slurm.node_name`.")
    })
}

pub fn unknown_node(name: &NodeName) -> Failure {
    Failure::new(Cause::UnknownNode, format!("Slurm has no node called {name}."))
        .fix("set `slurm.node_name` to a name that `sinfo` lists.")
}

/// For a change of `state_dir` on a head that has state.
pub fn misplaced_state(found: &Path, wanted: &Path) -> Failure {
    let message =
        format!("the cluster's state is in {}, and the config now has it in {}.", found.display(), wanted.display());
    Failure::new(Cause::StateDirectory, message)
        .fix("put `state_dir` back, or stop slurmctld and move the state there.")
}

pub fn layout() -> Vec<Directory> {
    let mailbox = |name: &str| Directory { group: NODES_ID, ..Directory::new(path(name), 0o770) };
    let public = [Directory::new(DIRECTORY, 0o755), Directory::new(path(SLURM), 0o755)];
    public.into_iter().chain([MEMORY, CLAIMS, ADDRESSES, RUNS, FAILURES, DOORBELL].map(mailbox)).collect()
}

/// Writes a file that only root can read, on the head and on its nodes.
pub async fn publish(name: &'static str, content: Vec<u8>) -> Result<()> {
    blocking(move || files::write_private(&path(name), &content, 0o640, 0, NODES_ID)).await
}

/// How a node mounts it. Its files are few and small, and must be seen promptly, so next to nothing is cached.
pub fn mount(head: IpAddr) -> NetworkMount {
    NetworkMount::from_head(head, DIRECTORY).with_options(Some("nosuid,nodev,lookupcache=positive,actimeo=1")).patient()
}

/// The head that a node has mounted it from.
pub fn mounted_from(mounts: &Mounts) -> Option<IpAddr> {
    mounts.at(DIRECTORY)?.source.split_once(":/")?.0.trim_matches(['[', ']']).parse().ok()
}

/// How nodes reach the controller. The head publishes it once the controller answers.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    pub source: ConfSource,
    pub port: u16,
    pub slurmd_port: u16,
    pub node_reg_mem_percent: Option<u64>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ConfSource {
    /// pcboot's own slurm.conf.
    ClusterDirectory,
    /// The controller hands it out.
    Configless,
    /// Nodes have it already, from their image or on shared storage.
    Elsewhere,
}

impl Access {
    pub async fn load() -> Result<Self> {
        state::load(&path(ACCESS)).await?.ok_or_else(|| {
            Failure::new(Cause::HeadNotReady, "the head has not started Slurm.").fix("see `pcboot status` on the head.")
        })
    }

    /// The controller, as this node reaches it.
    pub fn controller(&self, slurm: &Slurm, mounts: &Mounts) -> Controller {
        match mounted_from(mounts).filter(|_| self.source == ConfSource::Configless) {
            Some(head) => Controller::configless((head, self.port).into()),
            None => Controller::with_file(&conf::path(slurm), self.port),
        }
    }
}
