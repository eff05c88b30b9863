//! On a head that something else runs, nothing but this step sets it up to hear its nodes.

use crate::cluster;
use crate::config::{Config, Slurm};
use crate::failure::Result;
use crate::host::directory::Directory;
use crate::host::files::Snapshot;
use crate::steps::change::Change;
use crate::steps::triggered::Triggered;
use crate::steps::watch;

const CONFIG: &str = "/etc/pcboot/memory.json";

pub async fn changes(config: &Config, slurm: &Slurm) -> Result<Vec<Change>> {
    let (watch, file, doorbell) =
        (Triggered::observe(watch::TRIGGER).await?, Snapshot::take(CONFIG).await?, cluster::doorbell_among(slurm));
    let directories =
        Directory::amiss(vec![Directory::new(&doorbell, 0o755)]).await.into_iter().map(Change::EnforceDirectory);
    let units = watch.install(watch::texts(&doorbell, &[&format!("step realmemory {CONFIG}")]));
    let config = file.edit(format!("{:#}\n", serde_json::json!(config))).map(Change::Edit);
    Ok(directories.chain(config).chain(units).collect())
}
