//! `slurmctld`: the controller is configured and running, comes back after a reboot, and hears from its nodes.

mod files;
mod keeper;

use std::net::IpAddr;
use std::path::PathBuf;

use self::files::Files;
use super::change::{Change, Managed, wraps_change};
use super::realmemory::Activation;
use super::triggered::Triggered;
use super::watch;
use super::{Action, Description, Plan, Step, slurm_files};
use crate::aws::imds::Imds;
use crate::cluster::{self, hosts};
use crate::config::{Config, Slurm};
use crate::failure::Result;
use crate::host::files::{Edit, Snapshot};
use crate::host::programs::{Program, SCONTROL, SLURMCTLD, SYSTEMCTL};
use crate::host::{state, systemd};
use crate::slurm::conf;
use crate::slurm::control::{self, Controller, Node, UNIT, UNJOINED};

pub struct Slurmctld {
    /// The controller's part of it.
    pub config: Config,
    /// The address that the config gives for the head, if it gives one.
    pub address: Option<IpAddr>,
    pub state_dir: Option<PathBuf>,
    /// The paths at which earlier steps mount something.
    pub mount_points: Vec<PathBuf>,
    pub imds: Imds,
}

pub struct Facts {
    files: Files,
    is_default_path: bool,
    daemon: Managed,
    /// The running controller has other files than those on disk.
    is_outdated: bool,
    nodes: Vec<Node>,
    /// On a head that takes over a running cluster.
    hosts: Option<Edit>,
    watch: Triggered,
    keeper: Triggered,
    /// With queues, `realmemory` records this.
    applied: Option<Change>,
    access: Snapshot,
}

pub enum ControllerAction {
    Change(Change),
    Activate(Activation),
    AwaitAnswer(Controller),
    RefreshHosts(Edit),
    /// Drains the nodes that have no instance, or with `false` undoes that, for Slurm to launch them.
    Park(Controller, bool),
}
wraps_change!(ControllerAction);

/// Slurm would give jobs to a node that has no instance, and wait for it to be powered up.
fn needs_change(slurm: &Slurm, node: &Node, parks: bool) -> bool {
    let is_amiss = if parks { !node.is_out() } else { node.is("DRAIN") && node.our_reason() == Some(UNJOINED) };
    // `fleet keep` looks after its own.
    slurm.queue_of(&node.name).is_some() && !slurm.launches(&node.name) && node.is("POWERED_DOWN") && is_amiss
}

impl Step for Slurmctld {
    type Facts = Option<Facts>;
    type Action = ControllerAction;

    fn programs(&self) -> Vec<Program> {
        self.config.slurm.iter().flat_map(|_| [SLURMCTLD, SCONTROL, SYSTEMCTL]).collect()
    }

    async fn observe(&self) -> Result<Option<Facts>> {
        let Some(slurm) = &self.config.slurm else { return Ok(None) };
        let (files, daemon, watch, keeper, access) = tokio::try_join!(
            Files::observe(self, slurm),
            Managed::extended(UNIT),
            Triggered::observe(watch::TRIGGER),
            Triggered::observe(keeper::TRIGGER),
            Snapshot::take(cluster::path(cluster::ACCESS))
        )?;
        let (mut is_outdated, mut nodes) = (false, Vec::new());
        if let Some(controller) =
            files.current.as_ref().filter(|_| daemon.unit.active && !slurm.queues().is_empty()).map(Controller::new)
        {
            controller.wait_until_up().await?;
            (is_outdated, nodes) = tokio::try_join!(controller.is_outdated(), controller.nodes())?;
            is_outdated &= files.is_ours();
        }
        let applied = slurm_files::applied(&self.config, true).await?.filter(|_| slurm.queues().is_empty());
        let is_default_path = files.path == conf::default_path();
        Ok(Some(Facts {
            files,
            is_default_path,
            daemon,
            is_outdated,
            nodes,
            applied,
            hosts: hosts::pending(slurm).await?,
            watch,
            keeper,
            access,
        }))
    }

    fn plan(&self, facts: Option<Facts>) -> Result<Plan<ControllerAction>> {
        let mut plan = Plan::default();
        let (Some(facts), Some(slurm)) = (facts, &self.config.slurm) else { return Ok(plan) };
        let Facts { files, daemon, .. } = &facts;
        let (changes, conf) = files.decide(self, slurm, &mut plan.warnings)?;
        let restart = daemon.unit.active && (facts.is_outdated || !changes.is_empty());
        let apply = format!("step realmemory {}", cluster::path(cluster::APPLIED).display());
        let watch_files = facts.watch.files(watch::texts(&cluster::path(cluster::DOORBELL), &["refresh", &apply]));
        let timer = slurm.fleet().next().map(|_| facts.keeper.unit());
        let keeper_files = if timer.is_some() { facts.keeper.files(keeper::texts()) } else { facts.keeper.withdraw() };
        if timer.is_none() && !keeper_files.is_empty() {
            plan.warnings.push(
                "no queue has a `launch_template` now. `pcboot fleet stop` ends the instances that are left.".into(),
            );
        }
        let has_new_units = !watch_files.is_empty() || timer.is_some() && !keeper_files.is_empty();
        plan.together(
            [changes, watch_files, keeper_files]
                .map(|lane| lane.into_iter().map(ControllerAction::Change).collect::<Vec<_>>()),
        );

        // Starting without one of these would give the controller an empty directory for its state, and lose the queue.
        let mut used = vec![files.path.clone(), cluster::DIRECTORY.into()];
        used.extend(conf.iter().flat_map(|conf| &conf.files).map(|file| file.path.clone()));
        used.extend(conf.iter().filter_map(|conf| conf.get("statesavelocation")).map(PathBuf::from));
        let needed = self.mount_points.iter().filter(|point| used.iter().any(|path| path.starts_with(point)));
        let mut unit: Vec<_> =
            needed.map(|point| format!("RequiresMountsFor={}", systemd::quote(point.display()))).collect();
        let mut service = Vec::new();
        if !facts.is_default_path {
            // The packaged unit would not start without a file in the usual place.
            unit.push("ConditionPathExists=".into());
            service
                .push(format!("Environment={}", systemd::quote(format_args!("SLURM_CONF={}", files.path.display()))));
        }
        let drop_in = daemon.file.edit(systemd::section("Unit", unit) + &systemd::section("Service", service));
        let reload_due = drop_in.is_some() || daemon.unit.needs_reload || has_new_units;
        plan.then(drop_in.map(Change::Edit).into_iter().chain(facts.applied.clone()));
        plan.then(Change::enable(
            &Vec::from_iter([&daemon.unit, facts.watch.unit()].into_iter().chain(timer)),
            reload_due,
        ));
        plan.then([Change::start(facts.watch.unit()), Change::start(&daemon.unit)].into_iter().flatten());

        plan.then(facts.hosts.clone().map(ControllerAction::RefreshHosts));
        let Some(conf) = conf else { return Ok(plan) };
        let controller = Controller::new(&conf);
        if restart {
            plan.then(
                [Activation::Restart(controller.clone()), Activation::Reconfigure(controller.clone())]
                    .map(ControllerAction::Activate),
            );
        }
        plan.then((!daemon.unit.active).then(|| ControllerAction::AwaitAnswer(controller.clone())));
        let parks = !slurm_files::has_power_saving(slurm, Some(&conf));
        let may_be_amiss =
            facts.nodes.iter().any(|node| needs_change(slurm, node, parks)) || restart || !daemon.unit.active;
        plan.then(
            (may_be_amiss && slurm.fleet().count() < slurm.queues().len())
                .then_some(ControllerAction::Park(controller, parks)),
        );
        let access = state::encode(&files.access(&conf));
        plan.then((facts.access.bytes() != access).then_some(Change::Record(cluster::ACCESS, access)));
        plan.then(timer.and_then(Change::start));
        Ok(plan)
    }

    async fn apply(&self, action: &ControllerAction) -> Result<()> {
        match action {
            ControllerAction::Change(change) => change.apply().await,
            ControllerAction::Activate(activation) => activation.apply().await,
            ControllerAction::RefreshHosts(_) => match &self.config.slurm {
                Some(slurm) => hosts::refresh(slurm).await.map(drop),
                None => Ok(()),
            },
            ControllerAction::AwaitAnswer(controller) => controller.wait_until_up().await,
            ControllerAction::Park(controller, parks) => {
                let mut nodes = controller.nodes().await?;
                nodes.retain(|node| self.config.slurm.as_ref().is_some_and(|slurm| needs_change(slurm, node, *parks)));
                let reason = control::our_reason(UNJOINED);
                let changes: &[&str] = if *parks { &["State=DRAIN", &reason] } else { &["State=UNDRAIN"] };
                controller.update(&nodes.into_iter().map(|node| node.name).collect::<Vec<_>>(), changes).await
            }
        }
    }
}

impl Action for ControllerAction {
    fn describe(&self) -> Description {
        match self {
            Self::Change(change) => change.describe(),
            Self::Activate(activation) => activation.describe(),
            Self::RefreshHosts(edit) => Change::Edit(edit.clone()).describe(),
            Self::AwaitAnswer(_) => Description::new("wait until slurmctld answers"),
            Self::Park(_, true) => Description::new("drain nodes until an instance joins as them"),
            Self::Park(_, false) => Description::new("leave nodes that have no instance to power saving"),
        }
    }
}
