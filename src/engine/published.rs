//! The config that the head publishes.

use super::dispatch;
use crate::aws::imds::Imds;
use crate::cluster::{self, assigned};
use crate::config::{Config, Document, Slurm};
use crate::failure::Result;
use crate::host::files::Snapshot;
use crate::host::mounts::Mounts;
use crate::ids::NodeType;

/// A config in the cluster directory, or `None` until the head has put it there.
pub async fn read(name: &str) -> Result<Option<Config>> {
    let file = Snapshot::take(cluster::path(name)).await?;
    let document = file.content.map(|bytes| Document::new(file.path.display().to_string(), &bytes));
    document.map(|document| document.parse(None, dispatch::names)).transpose()
}

/// The whole config for this node, or `None` while the head's part cannot be read.
pub async fn complete(own: &Config, imds: &Imds) -> Result<Option<Config>> {
    if own.node_type() == NodeType::Head || own.coexist {
        return Ok(Some(own.clone()));
    }
    // An image made from a head has a cluster directory of its own under the mount point.
    if cluster::mounted_from(&Mounts::read().await?).is_none() {
        return Ok(None);
    }
    let Some(mut config) = read(cluster::CONFIG).await?.map(|head| own.clone().completed_by(head)) else {
        return Ok(None);
    };
    let may_be_launched = |slurm: &&mut Slurm| slurm.node_name.is_none() && slurm.fleet().next().is_some();
    if let Some(slurm) = config.slurm.as_mut().filter(may_be_launched)
        && let Some(name) = assigned::own_name(imds).await?
    {
        slurm.node_name = Some(name);
    }
    Ok(Some(config))
}
