//! Slurm's configuration on a compute or login node.

use std::path::PathBuf;

use crate::cluster::{Access, ConfSource};
use crate::config::Slurm;
use crate::failure::{Cause, Failure, Result};
use crate::host::files::Snapshot;
use crate::host::mounts::Mounts;
use crate::host::systemd;
use crate::ids::NodeType;
use crate::slurm::conf;
use crate::slurm::control::Controller;
use crate::steps::change::Change;
use crate::steps::slurm_files;
use crate::steps::triggered::{self, Triggered};

const PROFILE: &str = "/etc/profile.d/pcboot-slurm.sh";
const TIMER: &str = "pcboot-refresh.timer";

pub struct Client {
    source: ConfSource,
    conf: PathBuf,
    /// It is there, or may be once the mounts are.
    conf_may_exist: bool,
    is_default_path: bool,
    controller: Controller,
    links: Vec<Change>,
    profile: Snapshot,
    /// On a login node of a cluster with queues. A compute node has a prolog instead, and nothing resident.
    refresher: Option<Triggered>,
}

impl Client {
    pub async fn observe(slurm: &Slurm, node_type: NodeType) -> Result<Self> {
        let (access, conf) = (Access::load().await?, conf::path(slurm));
        let mut refresher = None;
        if node_type == NodeType::Login && !slurm.queues().is_empty() {
            refresher = Some(Triggered::observe(TIMER).await?);
        }
        let shared = access.source == ConfSource::ClusterDirectory;
        Ok(Self {
            source: access.source,
            conf_may_exist: Snapshot::take(&conf).await?.content.is_some() || !conf.starts_with("/etc"),
            is_default_path: conf == conf::default_path(),
            controller: access.controller(slurm, &Mounts::read().await?),
            links: slurm_files::links(&conf, shared, !slurm.queues().is_empty()).await,
            profile: Snapshot::take(PROFILE).await?,
            conf,
            refresher,
        })
    }

    pub fn decide(self) -> Result<Vec<Change>> {
        if self.source == ConfSource::Elsewhere && !self.conf_may_exist {
            let message = format!("this node has no {}, and the controller is not configless.", self.conf.display());
            return Err(Failure::new(Cause::SlurmConf, message).fix(
                "add enable_configless to the head's SlurmctldParameters, or put slurm.conf on shared storage and set `slurm.conf`.",
            ));
        }
        let mut changes = if self.source == ConfSource::Configless { Vec::new() } else { self.links };
        let (name, value) = &self.controller.env;
        let needs_variable = self.source == ConfSource::Configless || !self.is_default_path;
        let export =
            shlex::try_quote(value).ok().filter(|_| needs_variable).map(|value| format!("export {name}={value}\n"));
        changes.extend(self.profile.edit(export.unwrap_or_default()).map(Change::Edit));
        if let Some(refresher) = self.refresher {
            let (description, command) =
                ("Keep the compute nodes' names in /etc/hosts", systemd::call_pcboot("refresh"));
            let service = format!("[Unit]\nDescription={description}\n[Service]\nType=oneshot\nExecStart={command}\n");
            changes.extend(refresher.install([triggered::timer(description), service]));
        }
        Ok(changes)
    }
}
