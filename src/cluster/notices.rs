//! What nodes leave for the head: their run records, word of a failure, and a ring at its doorbell.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{DOORBELL, FAILURES, RUNS};
use crate::failure::{IoContext, Result};
use crate::host::{blocking, files, state};
use crate::ids::{InstanceId, NodeName};

const MAX_BYTES: u64 = 256 << 10;

/// A request that the head take a node out of service. It works before munge does.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Notice {
    pub instance: InstanceId,
    pub reason: String,
    /// The node has booted before and may have jobs, so it is drained rather than set down.
    pub in_service: bool,
}

async fn write(path: PathBuf, content: Vec<u8>) -> Result<()> {
    blocking(move || files::write(&path, &content, 0o644)).await
}

async fn read<T: serde::de::DeserializeOwned>(path: PathBuf) -> Result<Option<T>> {
    let file = path.clone();
    let bytes = blocking(move || files::if_exists(files::read_untrusted(&file, MAX_BYTES)))
        .await
        .while_trying("read", &path)?;
    bytes.map(|bytes| state::decode(&path, &bytes)).transpose()
}

/// Has the head look at the reports, addresses and notices again.
pub async fn ring(name: &NodeName) -> Result<()> {
    ring_at(super::path(DOORBELL).join(&**name)).await
}

pub async fn ring_at(path: PathBuf) -> Result<()> {
    // Not by rename, since the head may clear the directory at any moment.
    blocking(move || std::fs::write(&path, "").while_trying("write", &path)).await
}

pub async fn post(name: &NodeName, notice: &Notice) -> Result<()> {
    write(super::path(FAILURES).join(&**name), state::encode(notice)).await?;
    ring(name).await
}

/// The notices that the head has not acted on. One that cannot be read is `None`.
pub async fn pending() -> Result<Vec<(NodeName, Option<Notice>)>> {
    let mut all = Vec::new();
    for name in blocking(|| files::names_in(&super::path(FAILURES)))
        .await?
        .iter()
        .filter_map(|name| name.parse::<NodeName>().ok())
    {
        let notice = read(super::path(FAILURES).join(&*name)).await.ok().flatten();
        all.push((name, notice));
    }
    Ok(all)
}

pub async fn dismiss(name: &NodeName) -> Result<()> {
    let path = super::path(FAILURES).join(&**name);
    blocking(move || files::remove(&path)).await
}

/// `key` is the node's name, or its instance id if it holds no name.
pub async fn keep_run(key: &str, record: &impl Serialize) -> Result<()> {
    write(super::path(RUNS).join(key), state::encode(record)).await
}

pub async fn run<T: serde::de::DeserializeOwned>(key: &NodeName) -> Result<Option<T>> {
    read(super::path(RUNS).join(&**key)).await
}

/// Whether the last run under this name was this instance's, and failed.
pub(super) async fn has_failed(name: &NodeName, instance: &InstanceId) -> bool {
    #[derive(Deserialize)]
    struct Summary {
        instance: Option<InstanceId>,
        failure: Option<serde::de::IgnoredAny>,
    }
    let summary: Option<Summary> = run(name).await.ok().flatten();
    summary.is_some_and(|summary| summary.instance.as_ref() == Some(instance) && summary.failure.is_some())
}
