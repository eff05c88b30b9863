//! The controller's files: all pcboot's where there was no slurm.conf, and otherwise at most one `Include`.

use std::net::IpAddr;
use std::path::{Path, PathBuf};

use super::Slurmctld;
use crate::cluster::{self, Access, ConfSource};
use crate::config::Slurm;
use crate::failure::Result;
use crate::host::directory::Directory;
use crate::host::files::{Snapshot, with_own_lines};
use crate::host::mounts::Mounts;
use crate::host::programs::SLURMCTLD;
use crate::host::state;
use crate::slurm::conf::{self, Conf};
use crate::slurm::control::{Controller, Version};
use crate::slurm::own::{self, Site};
use crate::steps::change::Change;
use crate::steps::slurm_files::{self, shared};

pub struct Files {
    pub path: PathBuf,
    /// Absent until it is written, or its volume is mounted.
    pub current: Option<Conf>,
    links: Vec<Change>,
    own: Option<Own>,
}

struct Own {
    head: IpAddr,
    version: Version,
    state: PathBuf,
    state_amiss: Vec<Directory>,
    slurm_conf: Snapshot,
    cgroup_conf: Snapshot,
    prolog: Snapshot,
    /// slurmctld writes this once and does not sync it. If a power cut leaves it empty, it will never start again.
    cluster_name: Snapshot,
}

impl Own {
    async fn observe(step: &Slurmctld, slurm: &Slurm) -> Result<Self> {
        let state = step.state_dir.as_deref().unwrap_or(Path::new(state::DIRECTORY)).join("slurmctld");
        let directory = Directory::private(&state, &slurm_files::user(slurm, None).await?);
        let file = |name: &str| Snapshot::take(shared(name));
        let (version, slurm_conf, cgroup_conf, prolog) =
            tokio::try_join!(Version::of(SLURMCTLD), file(own::SLURM_CONF), file(own::CGROUP_CONF), file(own::PROLOG))?;
        let cluster_name = Snapshot::take(state.join("clustername")).await?;
        let head = match step.address {
            Some(address) => address,
            None => step.imds.address().await?,
        };
        Ok(Self {
            head,
            version,
            state,
            state_amiss: Directory::amiss(vec![directory]).await,
            slurm_conf,
            cgroup_conf,
            prolog,
            cluster_name,
        })
    }
}

impl Files {
    pub async fn observe(step: &Slurmctld, slurm: &Slurm) -> Result<Self> {
        let (path, has_queues) = (conf::path(slurm), !slurm.queues().is_empty());
        let current = slurm_files::load(&path).await?;
        let is_ours = has_queues && slurm_files::is_ours(&path).await;
        if current.is_none() && !is_ours && !Mounts::read().await?.awaits(&step.mount_points, &path) {
            return Err(conf::missing(&path));
        }
        let own = if is_ours { Some(Own::observe(step, slurm).await?) } else { None };
        Ok(Self { links: slurm_files::links(&path, is_ours, has_queues).await, path, current, own })
    }

    pub fn is_ours(&self) -> bool {
        self.own.is_some()
    }

    /// The changes, and slurm.conf as it will then read.
    pub fn decide(
        &self,
        step: &Slurmctld,
        slurm: &Slurm,
        warnings: &mut Vec<String>,
    ) -> Result<(Vec<Change>, Option<Conf>)> {
        let Some(own) = &self.own else {
            if !slurm.settings.is_empty() {
                warnings.push(format!(
                    "`slurm.settings` is not applied, since pcboot did not write {}.",
                    self.path.display()
                ));
            }
            return Ok((
                self.include_queues(slurm).into_iter().chain(self.links.clone()).collect(),
                self.current.clone(),
            ));
        };
        let saved = self.current.as_ref().and_then(|conf| conf.get("statesavelocation"));
        if let Some(saved) = saved.filter(|saved| Path::new(saved) != own.state && Path::new(saved).exists()) {
            return Err(cluster::misplaced_state(Path::new(saved), &own.state));
        }
        let (cluster, directory) = (step.config.cluster.as_deref().unwrap_or_default(), cluster::path(cluster::SLURM));
        let site = Site { cluster, head: own.head, directory: &directory, state: &own.state, version: own.version };
        let text = own::slurm_conf(&site, &slurm.settings);
        let main = Snapshot { path: self.path.clone(), content: Some(text.clone().into()) };
        let conf = Conf::parse(main, &mut |path| Ok(Snapshot { path, content: Some(Vec::new()) }))?;
        let edits = [
            own.cluster_name.remove_if_empty(),
            own.prolog.edit(own::prolog()).map(|edit| edit.executable()),
            own.cgroup_conf.edit(own::cgroup_conf()),
            own.slurm_conf.edit(text),
        ];
        let directories = own.state_amiss.iter().cloned().map(Change::EnforceDirectory);
        Ok((
            directories.chain(edits.into_iter().flatten().map(Change::Edit)).chain(self.links.clone()).collect(),
            Some(conf),
        ))
    }

    fn include_queues(&self, slurm: &Slurm) -> Option<Change> {
        // With no `queues`, a slurm.conf that pcboot once wrote is left as it is.
        let main = &self.current.as_ref().filter(|conf| !own::is_ours(conf))?.files[0];
        let line = format!("Include {}", shared(own::NODES_CONF).display());
        let wanted = Vec::from_iter((!slurm.queues().is_empty()).then(|| line.clone()));
        main.edit(with_own_lines(main.bytes(), |found| (found == line).then(String::new), &wanted)).map(Change::Edit)
    }

    pub fn access(&self, conf: &Conf) -> Access {
        let foreign =
            conf.controller_option("enable_configless").map_or(ConfSource::Elsewhere, |_| ConfSource::Configless);
        Access {
            source: if own::is_ours(conf) { ConfSource::ClusterDirectory } else { foreign },
            port: Controller::new(conf).port,
            slurmd_port: conf.port("slurmdport").unwrap_or(6818),
            node_reg_mem_percent: conf.node_reg_mem_percent(),
        }
    }
}
