//! Making a running controller use new memory values, and returning the nodes that the old ones drained.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use tokio::time::Instant;

use crate::failure::{Result, list};
use crate::host::activity;
use crate::host::retry::Pace;
use crate::ids::Mib;
use crate::slurm::conf::Conf;
use crate::slurm::control::{self, Controller, Node, Version};
use crate::slurm::memory::Tolerance;
use crate::slurm::reports::Reports;
use crate::steps::change::Change;
use crate::steps::{Action, Description};

/// A live slurmd registers again within moments of a reconfigure. One that does not is off.
const REGISTRATION_PATIENCE: Duration = Duration::from_secs(30);

/// What the configuration will say about some nodes.
pub struct Setting {
    pub names: Vec<String>,
    pub memory: Mib,
    /// Known for a queue, whose whole node line is pcboot's.
    pub cpus: Option<u32>,
    pub tolerance: Tolerance,
    /// pcboot chose the value. Putting an administrator's own edit into effect is not its business.
    pub ours: bool,
}

pub struct Running {
    controller: Controller,
    version: Version,
    nodes: HashMap<String, Node>,
}

pub enum Activation {
    Restart(Controller),
    Reconfigure(Controller),
    Resume(Controller, Vec<String>),
}

impl Running {
    pub async fn observe(conf: &Conf, version: Version) -> Result<Option<Self>> {
        let controller = Controller::new(conf);
        if !controller.is_listening().await? {
            return Ok(None);
        }
        let nodes = controller.nodes().await?.into_iter().map(|node| (node.name.clone(), node)).collect();
        Ok(Some(Self { controller, version, nodes }))
    }

    /// `reshaped` says that nodes or their hardware changed, which a reconfigure of an older Slurm cannot follow.
    pub fn activate(&self, settings: &[Setting], reports: &Reports, edited: bool, reshaped: bool) -> Vec<Activation> {
        let (mut stale, mut raised, mut drained) = (edited, reshaped, Vec::new());
        for (setting, name) in settings.iter().flat_map(|setting| setting.names.iter().map(move |name| (setting, name)))
        {
            // The controller may hide cloud nodes that are off.
            let Some(node) = self.nodes.get(name) else {
                raised |= edited && setting.ours;
                continue;
            };
            if setting.cpus.is_some_and(|cpus| node.cpus != Some(cpus)) {
                (stale, raised) = (true, true);
            }
            let report = reports.0.get(name).and_then(|report| Some(report.as_ref().ok()?.memory));
            let fits =
                node.registered_memory().or(report).is_some_and(|has| !setting.tolerance.drains(has, setting.memory));
            let would_drain = report.zip(node.memory).is_some_and(|(has, live)| setting.tolerance.drains(has, live));
            if node.lacks_memory() && fits {
                drained.push(name.clone());
            }
            if node.memory != Some(setting.memory) && (setting.ours || would_drain || drained.last() == Some(name)) {
                stale = true;
                raised |= node.memory < Some(setting.memory);
            }
        }
        let controller = || self.controller.clone();
        let restart = (raised && !self.version.reconfigure_restarts()).then(|| Activation::Restart(controller()));
        // Also after a restart, since this is what makes each slurmd read the file again.
        let reconfigure = stale.then(|| Activation::Reconfigure(controller()));
        let resume = (!drained.is_empty()).then(|| Activation::Resume(controller(), drained));
        [restart, reconfigure, resume].into_iter().flatten().collect()
    }
}

impl Activation {
    const RESTART: Change = Change::Service("restart", control::UNIT);

    pub fn describe(&self) -> Description {
        match self {
            Self::Restart(_) => {
                Self::RESTART.describe().with(["this Slurm needs a restart to use the change; jobs keep running"])
            }
            Self::Reconfigure(controller) => Description::new(controller.scontrol(["reconfigure"])),
            Self::Resume(_, names) => Description::new(format!("resume {}, drained for low memory alone", list(names))),
        }
    }

    pub async fn apply(&self) -> Result<()> {
        match self {
            Self::Restart(controller) => {
                Self::RESTART.apply().await?;
                controller.wait_until_up().await
            }
            Self::Reconfigure(controller) => {
                controller.scontrol(["reconfigure"]).run().await?;
                controller.wait_until_up().await
            }
            Self::Resume(controller, names) => resume(controller, names).await,
        }
    }
}

/// Slurm refuses to resume a node until it has registered validly, and also one that has just returned by itself.
async fn resume(controller: &Controller, names: &[String]) -> Result<()> {
    let (start, mut pace, wanted) = (Instant::now(), Pace::new(), HashSet::<&String>::from_iter(names));
    loop {
        let mut out = controller.nodes().await?;
        out.retain(|node| wanted.contains(&node.name) && node.lacks_memory());
        if out.is_empty() {
            return Ok(());
        } else if start.elapsed() > REGISTRATION_PATIENCE {
            let names = list(out.iter().map(|node| &node.name));
            activity::warn(format!("{names} did not register again. Restart slurmd there, then run this step again."));
            return Ok(());
        }
        let ready: Vec<_> = out.into_iter().filter(|node| !node.is("INVALID_REG")).map(|node| node.name).collect();
        let _ = controller.update(&ready, &["State=RESUME"]).await;
        pace.pause().await;
    }
}
