//! Where Slurm's files are, when some of them are pcboot's and in the cluster directory.

use std::path::{Path, PathBuf};

use super::change::Change;
use crate::cluster;
use crate::config::{ClusterName, Config, Slurm};
use crate::failure::Result;
use crate::host::blocking;
use crate::host::files::Snapshot;
use crate::slurm::conf::Conf;
use crate::slurm::own;

pub fn shared(name: &str) -> PathBuf {
    cluster::path(cluster::SLURM).join(name)
}

/// Loads a slurm.conf. Our node lines may be still to be written.
pub async fn load(path: &Path) -> Result<Option<Conf>> {
    Conf::load(path.into(), shared(own::NODES_CONF)).await
}

/// Whether slurm.conf is missing or is a link to pcboot's, so that pcboot may write it.
pub async fn is_ours(conf: &Path) -> bool {
    let conf = conf.to_owned();
    blocking(move || conf.symlink_metadata().is_err() || conf.read_link().is_ok_and(|to| to == shared(own::SLURM_CONF)))
        .await
}

/// The links that are missing beside `conf`: to all our files, or beside someone else's only to a gres.conf it lacks.
pub async fn links(conf: &Path, is_ours: bool, has_queues: bool) -> Vec<Change> {
    let conf = conf.to_owned();
    blocking(move || {
        let gres = (conf.with_file_name(own::GRES_CONF), own::GRES_CONF);
        let wanted = match is_ours {
            true => vec![gres, (conf.with_file_name(own::CGROUP_CONF), own::CGROUP_CONF), (conf, own::SLURM_CONF)],
            false => Vec::from_iter((has_queues && gres.0.symlink_metadata().is_err()).then_some(gres)),
        };
        let wanted = wanted.into_iter().map(|(link, name)| (link, shared(name)));
        let missing = wanted.filter(|(link, target)| !link.read_link().is_ok_and(|to| to == *target));
        missing.map(|(link, target)| Change::Link { link, target }).collect()
    })
    .await
}

/// Whether the administrator has set Slurm up to start and stop instances.
pub fn has_power_saving(slurm: &Slurm, conf: Option<&Conf>) -> bool {
    slurm.settings.keys().any(|key| key.eq_ignore_ascii_case("resumeprogram"))
        || conf.is_some_and(|conf| !own::is_ours(conf) && conf.sets_outside("resumeprogram", &shared(own::NODES_CONF)))
}

/// Records the Slurm settings for `pcboot-watch`, if they have changed. Without `create`, only where there is a record.
pub async fn applied(cluster: &Option<ClusterName>, slurm: &Slurm, create: bool) -> Result<Option<Change>> {
    let config = Config { cluster: cluster.clone(), slurm: Some(slurm.clone()), ..Config::default() };
    let text = format!("{:#}\n", serde_json::json!(config)).into_bytes();
    let is_due = Snapshot::take(cluster::path(cluster::APPLIED)).await?.content.map_or(create, |old| old != text);
    Ok(is_due.then_some(Change::Record(cluster::APPLIED, text)))
}
