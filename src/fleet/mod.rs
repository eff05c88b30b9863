//! Launching and ending compute instances. Slurm's power saving makes the decisions.
//!
//! Each command works the same way, under one lock: it changes the [`Ledger`] in memory to say what is wanted, and
//! then [`Fleet::carry_out`] makes EC2 and Slurm agree. A dry run describes that ledger instead.

mod converge;
mod keep;
mod ledger;
mod moves;
mod status;
mod store;
mod survey;

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use self::ledger::Ledger;
use self::moves::{Moves, STOPPED};
pub use self::status::QueueStatus;
use self::store::Store;
pub use self::store::{Access, become_owner, is_managed_by_parallelcluster};
use self::survey::Survey;
use crate::aws::ec2::Ec2;
use crate::cluster::assigned::CLUSTER_TAG;
use crate::config::{Config, Slurm};
use crate::failure::{Cause, Failure, Result};
use crate::hostlist;
use crate::slurm::control::{Controller, Node};

/// How long EC2's reads may lag behind its writes.
const EC2_LAG: Duration = Duration::from_secs(300);

pub struct Fleet {
    config: Config,
    slurm: Slurm,
    controller: Controller,
    ec2: Ec2,
    store: Store,
    ledger: Ledger,
    moves: Moves,
    called: Timestamp,
    /// What has been done, in words.
    pub done: Vec<String>,
}

impl Fleet {
    pub async fn open(config: Config, ec2: Ec2, access: Access) -> Result<Self> {
        let (slurm, called) = (config.slurm.clone().unwrap_or_default(), Timestamp::now());
        let (store, ledger) = Store::open(&ec2.session.imds, access).await?;
        let controller = store::controller(&slurm).await?;
        Ok(Self { config, slurm, controller, ec2, store, ledger, moves: Moves::default(), called, done: Vec::new() })
    }

    /// Wants one instance for each of these nodes.
    pub async fn resume(&mut self, names: &BTreeSet<String>) -> Result<()> {
        let (ours, others): (Vec<_>, Vec<_>) = names.iter().cloned().partition(|name| self.slurm.launches(name));
        if !others.is_empty() {
            tracing::warn!("warning: no queue with a `launch_template` has {}", hostlist::compact(&others));
        }
        if self.ledger.stopped {
            ours.into_iter().for_each(|name| self.moves.refuse(STOPPED, name));
            return Ok(());
        }
        // Usually a repeated call. But the instance may have died, and the suspend that followed been lost.
        let is_backed = |name: &String| self.ledger.instance_of(name).is_some();
        let survey = if ours.iter().any(is_backed) { Some(self.survey().await?) } else { None };
        for name in ours {
            if survey.as_ref().is_some_and(|survey| survey.death(&self.ledger, &name).is_some()) {
                self.ledger.release(&name, Timestamp::now());
            }
            self.ledger.want(name, Timestamp::now());
        }
        Ok(())
    }

    /// A call that had to wait for the lock does not undo a later power-up.
    pub fn suspend(&mut self, names: &BTreeSet<String>) {
        for name in names {
            if self.ledger.nodes.get(name).is_some_and(|slot| slot.asked <= self.called) {
                self.ledger.release(name, Timestamp::now());
            }
        }
    }

    /// Decides nothing unless both EC2 and Slurm answer.
    pub async fn keep(&mut self) -> Result<()> {
        let (nodes, survey) = tokio::try_join!(self.nodes(), self.survey())?;
        self.moves = keep::decide(&self.config, &self.slurm, &mut self.ledger, &nodes, &survey);
        Ok(())
    }

    /// Ends every instance, whether or not Slurm answers, and launches no more.
    pub async fn stop(&mut self) -> Result<()> {
        let (nodes, survey) = tokio::join!(self.nodes(), self.survey());
        let nodes = nodes.inspect_err(|failure| tracing::warn!("warning: {}", failure.message)).unwrap_or_default();
        self.ledger.stopped = true;
        self.moves = keep::decide(&self.config, &self.slurm, &mut self.ledger, &nodes, &survey?);
        Ok(())
    }

    pub async fn start(&mut self) -> Result<()> {
        self.ledger.stopped = false;
        self.ledger.backoff.clear();
        self.keep().await
    }

    pub async fn status(&self) -> Result<Vec<QueueStatus>> {
        let (nodes, survey) = tokio::try_join!(self.nodes(), self.survey())?;
        Ok(self.slurm.fleet().map(|queue| QueueStatus::new(queue, &self.ledger, &nodes, &survey)).collect())
    }

    /// What [`Self::carry_out`] would do if EC2 refused nothing.
    pub fn describe(&self) -> Vec<String> {
        [self.describe_for_ec2(), self.moves.describe()].concat()
    }

    pub async fn carry_out(&mut self) -> Result<()> {
        self.store.save(&self.ledger).await?;
        let in_ec2 = self.converge().await;
        let in_slurm = std::mem::take(&mut self.moves).apply(&self.controller.clone(), |line| self.note(line)).await;
        in_ec2.and(in_slurm)
    }

    fn note(&mut self, line: String) {
        tracing::info!("{line}");
        self.done.push(line);
    }

    async fn survey(&self) -> Result<Survey> {
        Ok(Survey::new(self.ec2.instances_tagged(CLUSTER_TAG, &self.ledger.cluster_id).await?, Timestamp::now()))
    }

    async fn nodes(&self) -> Result<Vec<Node>> {
        let nodes = if self.controller.is_listening().await? { self.controller.nodes().await? } else { Vec::new() };
        let silent =
            Failure::new(Cause::ServiceFailed, "slurmctld does not answer.").fix("see `journalctl -u slurmctld`.");
        if nodes.is_empty() { Err(silent) } else { Ok(nodes) }
    }
}
