//! `slurmctld`: the controller is running, and comes back after a reboot.

use std::path::{Path, PathBuf};

use super::change::Change;
use super::{Action, Description, Plan, Step};
use crate::config::Slurm;
use crate::failure::Result;
use crate::host::files::Snapshot;
use crate::host::mounts::Mounts;
use crate::host::programs::{Program, SCONTROL, SLURMCTLD, SYSTEMCTL};
use crate::host::systemd::{self, Unit};
use crate::slurm::conf::{self, Conf};
use crate::slurm::control::{Controller, UNIT};

pub struct Slurmctld {
    pub slurm: Option<Slurm>,
    /// The paths at which earlier steps mount volumes.
    pub volumes: Vec<PathBuf>,
}

pub struct Facts {
    path: PathBuf,
    is_default_path: bool,
    /// Absent while the volume that it is on is not mounted.
    conf: Option<Conf>,
    drop_in: Snapshot,
    munge: Unit,
    daemon: Unit,
}

pub enum ControllerAction {
    Change(Change),
    AwaitAnswer(Controller),
}

impl Slurmctld {
    /// Starting without one of these would give the controller an empty directory for its state, and lose the queue.
    fn volumes_it_needs(&self, facts: &Facts) -> impl Iterator<Item = &PathBuf> {
        let mut used = vec![facts.path.clone()];
        if let Some(conf) = &facts.conf {
            used.extend(conf.files.iter().map(|file| file.path.clone()));
            used.extend(conf.get("statesavelocation").map(|path| Path::new(path).to_owned()));
        }
        self.volumes.iter().filter(move |volume| used.iter().any(|path| path.starts_with(volume)))
    }
}

impl Step for Slurmctld {
    type Facts = Option<Facts>;
    type Action = ControllerAction;

    fn programs(&self) -> Vec<Program> {
        self.slurm.iter().flat_map(|_| [SLURMCTLD, SCONTROL, SYSTEMCTL]).collect()
    }

    async fn observe(&self) -> Result<Option<Facts>> {
        let Some(slurm) = &self.slurm else { return Ok(None) };
        let path = conf::path(slurm);
        let (conf, drop_in, munge, daemon) = tokio::try_join!(
            Conf::load(path.clone()),
            Snapshot::take(systemd::drop_in(UNIT)),
            Unit::observe("munge.service"),
            Unit::observe(UNIT)
        )?;
        if conf.is_none() && !Mounts::read().await?.awaits(&self.volumes, &path) {
            return Err(conf::missing(&path));
        }
        Ok(Some(Facts { is_default_path: path == conf::default_path(), path, conf, drop_in, munge, daemon }))
    }

    fn plan(&self, facts: Option<Facts>) -> Result<Plan<ControllerAction>> {
        let mut plan = Plan::default();
        let Some(facts) = facts else { return Ok(plan) };
        let mounts = self.volumes_it_needs(&facts).map(|path| systemd::mount_unit(&path.to_string_lossy()));
        let mut unit: Vec<_> =
            mounts.flat_map(|mount| [format!("Requires={mount}"), format!("After={mount}")]).collect();
        let mut service = Vec::new();
        if !facts.is_default_path {
            // The packaged unit would not start without a file in the usual place.
            unit.push("ConditionPathExists=".into());
            service
                .push(format!("Environment={}", systemd::quote(format_args!("SLURM_CONF={}", facts.path.display()))));
        }
        let edit = facts.drop_in.edit(systemd::section("Unit", unit) + &systemd::section("Service", service));
        let Facts { munge, daemon, conf, .. } = facts;
        // An earlier run may have been killed between writing the file and reloading.
        let reload_due = edit.is_some() || (facts.drop_in.content.is_some() && !daemon.active);
        let enable = Change::enable(&[&munge, &daemon], reload_due);
        let changes = [edit.map(Change::Edit), enable, Change::start(&munge), Change::start(&daemon)];
        let answer = conf.filter(|_| !daemon.active).map(|conf| ControllerAction::AwaitAnswer(Controller::new(&conf)));
        plan.then(changes.into_iter().flatten().map(ControllerAction::Change).chain(answer));
        Ok(plan)
    }

    async fn apply(&self, action: &ControllerAction) -> Result<()> {
        match action {
            ControllerAction::Change(change) => change.apply().await,
            ControllerAction::AwaitAnswer(controller) => controller.wait_until_up().await,
        }
    }
}

impl Action for ControllerAction {
    fn describe(&self) -> Description {
        match self {
            Self::Change(change) => change.describe(),
            Self::AwaitAnswer(_) => Description::new("wait until slurmctld answers"),
        }
    }
}
