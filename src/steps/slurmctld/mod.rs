//! `slurmctld`: the controller is configured and running, comes back after a reboot, and hears from its nodes.

mod files;
mod watch;

use std::net::IpAddr;
use std::path::PathBuf;

use self::files::Files;
use self::watch::Watch;
use super::change::{Change, Managed, wraps_change};
use super::realmemory::Activation;
use super::{Action, Description, Plan, Step, slurm_files};
use crate::aws::imds::Imds;
use crate::cluster;
use crate::config::{ClusterName, Slurm};
use crate::failure::Result;
use crate::host::files::Snapshot;
use crate::host::programs::{Program, SCONTROL, SLURMCTLD, SYSTEMCTL};
use crate::host::{state, systemd};
use crate::slurm::conf;
use crate::slurm::control::{Controller, Node, OUR_REASON, UNIT};

pub struct Slurmctld {
    pub slurm: Option<Slurm>,
    pub cluster: Option<ClusterName>,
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
    has_unparked_nodes: bool,
    watch: Watch,
    access: Snapshot,
}

pub enum ControllerAction {
    Change(Change),
    Activate(Activation),
    AwaitAnswer(Controller),
    Park(Controller),
}
wraps_change!(ControllerAction);

/// A queue's node that no instance has joined as. Slurm would give it jobs and wait for it to be powered up.
fn is_unparked(slurm: &Slurm, node: &Node) -> bool {
    slurm.queue_of(&node.name).is_some() && node.is("POWERED_DOWN") && !node.is("DOWN") && !node.is("DRAIN")
}

impl Step for Slurmctld {
    type Facts = Option<Facts>;
    type Action = ControllerAction;

    fn programs(&self) -> Vec<Program> {
        self.slurm.iter().flat_map(|_| [SLURMCTLD, SCONTROL, SYSTEMCTL]).collect()
    }

    async fn observe(&self) -> Result<Option<Facts>> {
        let Some(slurm) = &self.slurm else { return Ok(None) };
        let (files, daemon, watch, access) = tokio::try_join!(
            Files::observe(self, slurm),
            Managed::extended(UNIT),
            Watch::observe(),
            Snapshot::take(cluster::path(cluster::ACCESS))
        )?;
        let (mut is_outdated, mut has_unparked_nodes) = (false, false);
        if let Some(controller) =
            files.current.as_ref().filter(|_| daemon.unit.active && !slurm.queues().is_empty()).map(Controller::new)
        {
            controller.wait_until_up().await?;
            let (outdated, nodes) = tokio::try_join!(controller.is_outdated(), controller.nodes())?;
            (is_outdated, has_unparked_nodes) =
                (outdated && files.is_ours(), nodes.iter().any(|node| is_unparked(slurm, node)));
        }
        let is_default_path = files.path == conf::default_path();
        Ok(Some(Facts { files, is_default_path, daemon, is_outdated, has_unparked_nodes, watch, access }))
    }

    fn plan(&self, facts: Option<Facts>) -> Result<Plan<ControllerAction>> {
        let mut plan = Plan::default();
        let (Some(facts), Some(slurm)) = (facts, &self.slurm) else { return Ok(plan) };
        let Facts { files, daemon, .. } = &facts;
        let (changes, conf) = files.decide(self, slurm, &mut plan.warnings)?;
        let restart = daemon.unit.active && (facts.is_outdated || !changes.is_empty());
        plan.together(
            [changes, facts.watch.files()]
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
        let reload_due = drop_in.is_some() || daemon.unit.needs_reload || !facts.watch.files().is_empty();
        plan.then(drop_in);
        plan.then(Change::enable(&[&daemon.unit, facts.watch.unit()], reload_due));
        plan.then([Change::start(facts.watch.unit()), Change::start(&daemon.unit)].into_iter().flatten());

        let Some(conf) = conf else { return Ok(plan) };
        let controller = Controller::new(&conf);
        if restart {
            plan.then(
                [Activation::Restart(controller.clone()), Activation::Reconfigure(controller.clone())]
                    .map(ControllerAction::Activate),
            );
        }
        plan.then((!daemon.unit.active).then(|| ControllerAction::AwaitAnswer(controller.clone())));
        let parks = !slurm.queues().is_empty() && !slurm_files::has_power_saving(slurm, Some(&conf));
        plan.then(
            (parks && (facts.has_unparked_nodes || restart || !daemon.unit.active))
                .then_some(ControllerAction::Park(controller)),
        );
        let access = state::encode(&files.access(&conf));
        plan.then((facts.access.bytes() != access).then_some(Change::Record(cluster::ACCESS, access)));
        Ok(plan)
    }

    async fn apply(&self, action: &ControllerAction) -> Result<()> {
        match action {
            ControllerAction::Change(change) => change.apply().await,
            ControllerAction::Activate(activation) => activation.apply().await,
            ControllerAction::AwaitAnswer(controller) => controller.wait_until_up().await,
            ControllerAction::Park(controller) => {
                let nodes = controller.nodes().await?.into_iter();
                let unparked = nodes.filter(|node| self.slurm.as_ref().is_some_and(|slurm| is_unparked(slurm, node)));
                let reason = format!("Reason={OUR_REASON} no instance has joined");
                controller.update(&unparked.map(|node| node.name).collect::<Vec<_>>(), &["State=DRAIN", &reason]).await
            }
        }
    }
}

impl Action for ControllerAction {
    fn describe(&self) -> Description {
        match self {
            Self::Change(change) => change.describe(),
            Self::Activate(activation) => activation.describe(),
            Self::AwaitAnswer(_) => Description::new("wait until slurmctld answers"),
            Self::Park(_) => Description::new("drain nodes until an instance joins as them"),
        }
    }
}
