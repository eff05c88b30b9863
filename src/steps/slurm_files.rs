//! Where Slurm's files are, when some of them are pcboot's and in the cluster directory.

use std::path::{Path, PathBuf};

use nix::unistd::User;

use super::change::Change;
use crate::cluster;
use crate::config::{Config, Slurm};
use crate::failure::{Cause, Failure, Result};
use crate::host::files::Snapshot;
use crate::host::{self, blocking};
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

/// The administrator's own value for a setting, by its key in lower case.
pub fn their_setting<'a>(slurm: &'a Slurm, conf: Option<&'a Conf>, key: &str) -> Option<&'a str> {
    let foreign = conf.filter(|conf| !own::is_ours(conf));
    foreign.map_or_else(|| slurm.setting(key), |conf| conf.get_outside(key, &shared(own::NODES_CONF)))
}

/// Whether the administrator has set Slurm up to start and stop instances.
pub fn has_power_saving(slurm: &Slurm, conf: Option<&Conf>) -> bool {
    their_setting(slurm, conf, "resumeprogram").is_some()
}

/// The user that slurmctld runs as.
pub async fn user(slurm: &Slurm, conf: Option<&Conf>) -> Result<User> {
    let foreign = conf.filter(|conf| !own::is_ours(conf));
    let name = foreign.map_or(slurm.user(), |conf| conf.get("slurmuser").unwrap_or("root"));
    host::user(name).await.ok_or_else(|| {
        Failure::new(Cause::SlurmConf, format!("there is no user {name} for slurmctld to run as."))
            .fix("add that user to the AMI, with the same id on every node.")
    })
}

/// Records the settings for `pcboot-watch` and the fleet, if they have changed. Without `create`, only where there is a record.
pub async fn applied(config: &Config, create: bool) -> Result<Option<Change>> {
    let text = format!("{:#}\n", serde_json::json!(config)).into_bytes();
    let is_due = Snapshot::take(cluster::path(cluster::APPLIED)).await?.content.map_or(create, |old| old != text);
    Ok(is_due.then_some(Change::Record(cluster::APPLIED, text)))
}
