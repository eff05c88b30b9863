//! What pcboot keeps between runs: small JSON files that carry their format's version.

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use sha2::{Digest, Sha256};

use super::blocking;
use super::files::{self, Snapshot};
use crate::failure::{Cause, Failure, Result};
use crate::ids::InstanceId;

pub const DIRECTORY: &str = "/var/lib/pcboot";
const FORMAT: u32 = 1;

/// A file that belongs to one instance, so that an AMI made from a booted node starts clean.
pub fn instance_file(instance: &InstanceId, name: &str) -> PathBuf {
    Path::new(DIRECTORY).join("instances").join(&**instance).join(name)
}

#[derive(Serialize, Deserialize)]
struct Stored<T> {
    format: u32,
    #[serde(flatten)]
    value: T,
}

pub async fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    Snapshot::take(path).await?.content.map(|bytes| decode(path, &bytes)).transpose()
}

pub fn decode<T: DeserializeOwned>(path: &Path, bytes: &[u8]) -> Result<T> {
    let problem = match serde_json::from_slice::<Stored<T>>(bytes) {
        Ok(stored) if stored.format == FORMAT => return Ok(stored.value),
        Ok(stored) => format!("it has format {}, from a newer pcboot", stored.format),
        Err(error) => error.to_string(),
    };
    Err(Failure::new(Cause::FileError, format!("cannot read {}: {problem}.", path.display()))
        .fix("install the newest pcboot, or move the file away."))
}

pub fn encode<T: Serialize>(value: &T) -> Vec<u8> {
    serde_json::to_vec_pretty(&Stored { format: FORMAT, value }).expect("state has string keys")
}

/// Stands for a secret, or for something long, in a state file.
pub fn digest(bytes: impl AsRef<[u8]>) -> String {
    hex(&Sha256::digest(bytes))
}

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub async fn save<T: Serialize>(path: &Path, value: &T) -> Result<()> {
    let (path, bytes) = (path.to_owned(), encode(value));
    blocking(move || files::write(&path, &bytes, 0o644)).await
}

/// Differs on every boot.
pub fn boot_id() -> String {
    files::attribute("/proc/sys/kernel/random/boot_id").unwrap_or_default()
}

/// The instance id without a network call. Nitro's firmware has it; Xen's does not.
pub fn firmware_instance_id() -> Option<InstanceId> {
    files::attribute("/sys/class/dmi/id/board_asset_tag")?.parse().ok()
}
