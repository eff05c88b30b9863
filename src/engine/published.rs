//! The config that the head publishes.

use super::dispatch;
use crate::cluster;
use crate::config::{Config, Document};
use crate::failure::Result;
use crate::host::files::Snapshot;
use crate::host::mounts::Mounts;
use crate::ids::NodeType;

/// `None` until the head has published one.
pub async fn load() -> Result<Option<Config>> {
    let file = Snapshot::take(cluster::path(cluster::CONFIG)).await?;
    let document = file.content.map(|bytes| Document::new(file.path.display().to_string(), &bytes));
    document.map(|document| document.parse(None, dispatch::names)).transpose()
}

/// The whole config for this node, or `None` while the head's part cannot be read.
pub async fn complete(own: &Config) -> Result<Option<Config>> {
    if own.node_type() == NodeType::Head {
        return Ok(Some(own.clone()));
    }
    // An image made from a head has a cluster directory of its own under the mount point.
    if cluster::mounted_from(&Mounts::read().await?).is_none() {
        return Ok(None);
    }
    Ok(load().await?.map(|head| own.clone().completed_by(head)))
}
