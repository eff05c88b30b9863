//! What pcboot keeps between runs: small JSON files that carry their format's version.

use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::blocking;
use super::files::{self, Snapshot};
use crate::failure::{Cause, Failure, IoContext, Result};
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
    let Some(bytes) = Snapshot::take(path).await?.content else { return Ok(None) };
    let problem = match serde_json::from_slice::<Stored<T>>(&bytes) {
        Ok(stored) if stored.format == FORMAT => return Ok(Some(stored.value)),
        Ok(stored) => format!("it has format {}, from a newer pcboot", stored.format),
        Err(error) => error.to_string(),
    };
    Err(Failure::new(Cause::FileError, format!("cannot read {}: {problem}.", path.display()))
        .fix("install the newest pcboot, or move the file away."))
}

pub async fn save<T: Serialize>(path: &Path, value: &T) -> Result<()> {
    let bytes = serde_json::to_vec_pretty(&Stored { format: FORMAT, value }).while_trying("write", path)?;
    let path = path.to_owned();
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
