//! `realmemory` on a compute node: it reports its hardware, and waits until Slurm expects no more than it has.

use std::time::{Duration, Instant};

use super::change::{Change, wraps_change};
use super::{Action, Description, Plan, Step};
use crate::aws::imds::Imds;
use crate::cluster::{self, Access, notices};
use crate::config::{Queue, Slurm};
use crate::failure::{Cause, Failure, Result};
use crate::host::files::Snapshot;
use crate::host::mounts::Mounts;
use crate::host::programs::{Program, SCONTROL, SLURMD};
use crate::host::retry::Pace;
use crate::host::{activity, state};
use crate::ids::NodeName;
use crate::slurm::control::{Controller, Node, Version};
use crate::slurm::queues::Knowledge;
use crate::slurm::reports::Report;

const RING_EVERY: Duration = Duration::from_secs(20);

pub struct ReportMemory {
    pub slurm: Option<Slurm>,
    pub imds: Imds,
}

pub struct Facts {
    own: Own,
    text: String,
    file: Snapshot,
    knowledge: Knowledge,
    is_accepted: bool,
}

#[derive(Clone)]
pub struct Own {
    name: NodeName,
    queue: Option<Queue>,
    report: Report,
    access: Access,
    version: Version,
    controller: Controller,
}

pub enum ReportAction {
    Change(Change),
    AwaitHead(Box<Own>),
}
wraps_change!(ReportAction);

async fn knowledge() -> Result<Knowledge> {
    Ok(state::load(&cluster::path(cluster::MEMORY_STATE)).await?.unwrap_or_default())
}

impl Own {
    /// Whether slurmd can register now. One that is refused has its job requeued.
    fn fits(&self, node: &Node, knowledge: &Knowledge) -> bool {
        let tolerance = self.version.tolerance(self.access.node_reg_mem_percent, node.is("CLOUD"));
        let has_enough =
            node.memory.is_some_and(|expected| expected.0 > 1 && !tolerance.drains(self.report.memory, expected));
        // The first node of a type also waits for the estimate to give way to its measurement.
        has_enough
            && self.queue.as_ref().zip(self.report.instance_type.as_ref()).is_none_or(|(queue, instance_type)| {
                let is_measured = knowledge.get(queue, instance_type).is_some_and(|known| known.covers(&self.report));
                is_measured
                    && knowledge
                        .shape(queue)
                        .is_some_and(|shape| (node.memory, node.cpus) == (Some(shape.memory), Some(shape.cpus)))
            })
    }

    async fn await_head(&self) -> Result<()> {
        let mut next_ring = Instant::now();
        let (wait, mut pace) = (activity::wait_for("the head to take in this node's report"), Pace::new());
        loop {
            // The pass that a ring started may have failed.
            let is_due = Instant::now() >= next_ring;
            if is_due {
                next_ring = Instant::now() + RING_EVERY;
            }
            let ring = async { if is_due { notices::ring(&self.name).await } else { Ok(()) } };
            let (rung, node) = tokio::join!(ring, self.controller.node(&self.name));
            rung?;
            let failure = Failure::new(
                Cause::HeadNotReady,
                format!("the head has not taken in this node's {} MiB.", self.report.memory),
            )
            .fix("see `journalctl -u pcboot-watch` on the head.");
            wait.update(match node {
                Ok(Some(node)) if self.fits(&node, &knowledge().await?) => return Ok(()),
                Ok(Some(node)) => {
                    failure.detail(format!("Slurm expects {} MiB.", node.memory.map_or(0, |memory| memory.0)))
                }
                Ok(None) => return Err(cluster::unknown_node(&self.name)),
                Err(inner)
                    if inner
                        .details
                        .iter()
                        .any(|line| line.contains("uthentication") || line.contains("Zero Bytes")) =>
                {
                    Failure::new(Cause::MungeKey, "the controller does not accept this node's munge key.")
                        .because(&inner)
                        .fix("set `slurm.munge_key` on the head, and check both clocks.")
                }
                Err(inner) => failure.because(&inner),
            });
            pace.pause().await;
        }
    }
}

impl Step for ReportMemory {
    type Facts = Option<Facts>;
    type Action = ReportAction;

    fn programs(&self) -> Vec<Program> {
        self.slurm.iter().flat_map(|_| [SLURMD, SCONTROL]).collect()
    }

    async fn observe(&self) -> Result<Option<Facts>> {
        let Some(slurm) = &self.slurm else { return Ok(None) };
        let (name, identity) = (cluster::node_name(slurm)?, self.imds.identity().await?);
        let ((report, text), version, access, mounts, file, knowledge) = tokio::try_join!(
            Report::measure(Some(&identity.instance_type)),
            Version::of(SLURMD),
            Access::load(),
            Mounts::read(),
            Snapshot::take(cluster::reports(slurm).join(&*name)),
            knowledge()
        )?;
        let own = Own {
            queue: slurm.queue_of(&name).cloned(),
            controller: access.controller(slurm, &mounts),
            name,
            report,
            access,
            version,
        };
        // The controller is asked only if this instance has been this far, since it is slow to refuse.
        let is_accepted = file.bytes() == text.as_bytes()
            && own
                .controller
                .node(&own.name)
                .await
                .is_ok_and(|node| node.is_some_and(|node| own.fits(&node, &knowledge)));
        Ok(Some(Facts { own, text, file, knowledge, is_accepted }))
    }

    fn plan(&self, facts: Option<Facts>) -> Result<Plan<ReportAction>> {
        let mut plan = Plan::default();
        let Some(Facts { own, text, file, knowledge, is_accepted }) = facts else { return Ok(plan) };
        let known = own
            .queue
            .as_ref()
            .zip(own.report.instance_type.as_ref())
            .and_then(|(queue, name)| knowledge.get(queue, name));
        if let Some(why) = known.zip(own.queue.as_ref()).and_then(|(known, queue)| known.objection(&own.report, queue))
        {
            return Err(Failure::new(
                Cause::WrongHardware,
                format!("{} is not what its queue expects: {why}.", own.name),
            )
            .fix(
                "look for memory that the kernel's command line reserves. If one instance alone does this, replace it.",
            ));
        }
        plan.then(file.edit(text));
        plan.then((!is_accepted).then(|| ReportAction::AwaitHead(Box::new(own))));
        Ok(plan)
    }

    async fn apply(&self, action: &ReportAction) -> Result<()> {
        match action {
            ReportAction::Change(change) => change.apply().await,
            ReportAction::AwaitHead(own) => own.await_head().await,
        }
    }
}

impl Action for ReportAction {
    fn describe(&self) -> Description {
        match self {
            Self::Change(change) => change.describe(),
            Self::AwaitHead(own) => {
                Description::new(format!("wait until Slurm's RealMemory suits this node's {} MiB", own.report.memory))
            }
        }
    }
}
