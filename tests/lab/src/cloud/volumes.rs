//! EBS volumes and the KMS keys that encrypt them.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use super::attachments::{Attachment, Status};
use super::{ACCOUNT, Cloud, REGION, Refusal, State, ZONE};
use crate::hotplug::Disk;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Key {
    pub id: String,
    pub arn: String,
    pub alias: String,
}

pub(crate) struct KeyRecord {
    pub key: Key,
    pub state: String,
}

/// What a ciphertext blob stands for. The blob itself is random, so it can give nothing away.
pub(crate) struct DataKey {
    /// The ARN of the key that made it.
    pub key: String,
    pub context: BTreeMap<String, String>,
    /// In base64.
    pub plaintext: String,
}

#[derive(Clone, Debug)]
pub struct VolumeSpec {
    pub gib: u64,
    pub zone: &'static str,
    /// Makes the volume encrypted, as far as EC2 says. Its file starts as zeros all the same.
    pub key: Option<Key>,
    /// Whether EC2 says that it came from a snapshot.
    pub snapshot: bool,
    /// The time since it was created.
    pub age: Duration,
    /// Its state while it has no attachment.
    pub state: &'static str,
    pub multi_attach: bool,
    pub throttle_mib_per_s: Option<u64>,
    /// Whether every read fails with an I/O error.
    pub read_errors: bool,
}

impl Default for VolumeSpec {
    fn default() -> Self {
        Self {
            gib: 1,
            zone: ZONE,
            key: None,
            snapshot: false,
            age: Duration::from_secs(60),
            state: "available",
            multi_attach: false,
            throttle_mib_per_s: None,
            read_errors: false,
        }
    }
}

#[derive(Clone, Debug)]
pub struct Volume {
    pub id: String,
    /// The volume's content, as a sparse raw file.
    pub file: PathBuf,
}

pub(crate) struct VolumeRecord {
    pub id: String,
    pub spec: VolumeSpec,
    pub created: Timestamp,
    pub disk: Disk,
    pub attachments: Vec<Attachment>,
    /// The attachments before the latest attach or detach, for stale reads.
    pub former_attachments: Vec<Attachment>,
}

fn serial(id: &str) -> String {
    id.replace('-', "")
}

impl Volume {
    /// The NVMe serial number that a guest sees.
    pub fn serial(&self) -> String {
        serial(&self.id)
    }
}

impl VolumeRecord {
    fn new(id: &str, spec: VolumeSpec, scratch: &Path) -> Self {
        let disk = Disk {
            serial: serial(id),
            file: scratch.join(id),
            qcow2: false,
            throttle_mib_per_s: spec.throttle_mib_per_s,
            read_errors: spec.read_errors,
        };
        let created = Timestamp::now() - spec.age;
        Self { id: id.into(), spec, created, disk, attachments: Vec::new(), former_attachments: Vec::new() }
    }
}

impl State {
    pub fn volume(&self, id: &str) -> Result<&VolumeRecord, Refusal> {
        let digits = id.strip_prefix("vol-").unwrap_or_default();
        if !matches!(digits.len(), 8 | 17) || !digits.bytes().all(|digit| digit.is_ascii_hexdigit()) {
            return super::refuse("InvalidVolumeID.Malformed", format!("Invalid id: \"{id}\" (expecting \"vol-...\")"));
        }
        self.volumes
            .get(id)
            .ok_or_else(|| Refusal::new(400, "InvalidVolume.NotFound", format!("The volume '{id}' does not exist.")))
    }

    /// Finds a key by any of the four names that KMS accepts.
    pub fn key(&self, name: &str) -> Option<&KeyRecord> {
        self.keys.iter().find(|KeyRecord { key, .. }| {
            [&key.id, &key.arn, &key.alias, &kms_arn(&key.alias)].iter().any(|known| *known == name)
        })
    }

    /// Its file, an overlay on the guest image, is made when a guest first starts.
    pub(super) fn add_root_volume(&mut self, scratch: &Path, instance: &str, device: &str) -> String {
        let id = self.new_id("vol");
        let mut root = VolumeRecord::new(&id, VolumeSpec { gib: 8, snapshot: true, ..VolumeSpec::default() }, scratch);
        root.disk.qcow2 = true;
        root.attachments = vec![Attachment::new(self.number(), instance, device, Status::Attached)];
        root.former_attachments = root.attachments.clone();
        self.volumes.insert(id.clone(), root);
        id
    }
}

fn kms_arn(resource: &str) -> String {
    format!("arn:aws:kms:{REGION}:{ACCOUNT}:{resource}")
}

impl Cloud {
    pub fn add_key(&self, alias: &str) -> Key {
        let mut state = self.state();
        let id = format!("1234abcd-12ab-34cd-56ef-{:012x}", state.number());
        let key = Key { arn: kms_arn(&format!("key/{id}")), id, alias: alias.into() };
        state.keys.push(KeyRecord { key: key.clone(), state: "Enabled".into() });
        key
    }

    pub fn set_key_state(&self, key: &Key, state: &str) {
        self.state().keys.iter_mut().find(|each| each.key == *key).expect("a key of this cloud").state = state.into();
    }

    pub fn add_volume(&self, spec: VolumeSpec) -> Result<Volume> {
        let mut state = self.state();
        let id = state.new_id("vol");
        let record = VolumeRecord::new(&id, spec, self.scratch());
        let file = record.disk.file.clone();
        File::create(&file)?.set_len(record.spec.gib << 30)?;
        state.volumes.insert(id.clone(), record);
        Ok(Volume { id, file })
    }

    /// Changes the state that the volume has while unattached, as when `creating` ends.
    pub fn set_volume_state(&self, volume: &Volume, state: &'static str) {
        self.state().volumes.get_mut(&volume.id).expect("a volume of this cloud").spec.state = state;
    }
}
