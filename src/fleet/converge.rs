//! Making EC2 agree with the ledger, so that no node ever has two instances.

use std::cell::Cell;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use jiff::Timestamp;
use uuid::Uuid;

use super::ledger::{Launch, Stage};
use super::moves::REFUSED;
use super::{EC2_LAG, Fleet};
use crate::aws::ApiError;
use crate::aws::instances::{Launched, Order};
use crate::cluster::assigned;
use crate::config::Queue;
use crate::failure::{Cause, Failure, Result, list};
use crate::host::retry;
use crate::hostlist;
use crate::ids::InstanceId;

/// However scattered, this many names fit in ten tags.
const BATCH: usize = 250;
const TERMINATE_BATCH: usize = 1000;
/// After this, the next `keep` carries on.
const PATIENCE: Duration = Duration::from_secs(20);

/// What an error says of a launch.
#[derive(PartialEq)]
enum Verdict {
    /// It may have happened.
    Unknown,
    /// This attempt was turned away at the door.
    Throttled,
    /// EC2 has seen the token, and made nothing of it.
    NoRoom,
    /// This attempt made nothing. An earlier one may have.
    Refused,
}

fn verdict(error: &ApiError) -> Verdict {
    match error.code.as_deref() {
        Some("RequestLimitExceeded" | "RequestResourceCountExceeded") => Verdict::Throttled,
        Some(code) if code.starts_with("Insufficient") => Verdict::NoRoom,
        Some(_) if error.blames_request => Verdict::Refused,
        _ => Verdict::Unknown,
    }
}

fn describe_launch(order: &Order, names: &[String]) -> String {
    let market = if order.spot { " Spot" } else { "" };
    format!("launch {} as{market} {} from {}", hostlist::compact(names), order.instance_type, order.template)
}

impl Fleet {
    pub(super) fn describe_for_ec2(&self) -> Vec<String> {
        let open =
            self.ledger.launch.iter().map(|open| format!("again, {}", describe_launch(&open.order, &open.names)));
        let ending: Vec<_> = self.ledger.unconfirmed().map(|(id, _)| id.clone()).collect();
        let ending = (!ending.is_empty()).then(|| self.describe_ending(&ending));
        let launches = self.launches(&BTreeSet::new()).into_iter().map(|new| describe_launch(&new.order, &new.names));
        open.chain(ending).chain(launches).collect()
    }

    fn describe_ending(&self, ids: &[InstanceId]) -> String {
        let name = |id| self.ledger.ended[id].name.as_deref().unwrap_or("no node");
        format!("terminate {}", list(ids.iter().map(|id| format!("{id} ({})", name(id)))))
    }

    /// Does all that it can, and returns the first thing that it could not.
    pub(super) async fn converge(&mut self) -> Result<()> {
        let earlier = self.send(true).await;
        let mut result = earlier.and(self.terminate().await);
        while self.ledger.launch.is_none() {
            let blocked = self.ledger.unconfirmed().filter_map(|(_, ended)| ended.name.clone()).collect();
            let Some(launch) = self.launches(&blocked).into_iter().next() else { break };
            for name in &launch.names {
                self.ledger.nodes.entry(name.clone()).and_modify(|slot| slot.stage = Stage::Launching);
            }
            self.ledger.launch = Some(launch);
            self.store.save(&self.ledger).await?;
            match self.send(false).await {
                Err(failure) if failure.cause != Cause::LaunchFailed => return Err(failure),
                sent => result = result.and(sent),
            }
        }
        result
    }

    /// The orders for every node that is wanted and not `blocked`, each with a fresh token.
    fn launches(&self, blocked: &BTreeSet<String>) -> Vec<Launch> {
        let mut groups: BTreeMap<_, (&Queue, Vec<String>)> = BTreeMap::new();
        for (name, slot) in self.ledger.nodes.iter().filter(|(name, _)| !blocked.contains(*name)) {
            if let (Stage::Wanted(choice), Some(queue)) = (&slot.stage, self.slurm.queue_of(name)) {
                let choice = (*choice).min(queue.instance_types.len() - 1);
                groups.entry((&queue.name, choice)).or_insert((queue, Vec::new())).1.push(name.clone());
            }
        }
        let mut launches = Vec::new();
        for ((_, choice), (queue, mut names)) in groups {
            let Some(template) = &queue.launch_template else { continue };
            hostlist::sort(&mut names);
            launches.extend(names.chunks(BATCH).map(|names| {
                let order = Order {
                    token: Uuid::new_v4().to_string(),
                    template: template.to_string(),
                    version: queue.launch_template_version().into(),
                    instance_type: queue.instance_types[choice].clone(),
                    spot: queue.spot,
                    count: names.len(),
                    tags: assigned::tags(&self.ledger.cluster_id, names),
                };
                Launch { order, names: names.into(), choice, at: Timestamp::now() }
            }));
        }
        launches
    }

    /// Sends the open launch, if there is one, until the answer is definite. `in_doubt` if it may have been sent before.
    async fn send(&mut self, in_doubt: bool) -> Result<()> {
        let Some(launch) = self.ledger.launch.clone() else { return Ok(()) };
        if launch.at + EC2_LAG < Timestamp::now() {
            return self.give_up(&launch).await;
        }
        let in_doubt = Cell::new(in_doubt);
        let may_pass = |error: &ApiError| {
            in_doubt.set(in_doubt.get() || verdict(error) == Verdict::Unknown);
            matches!(verdict(error), Verdict::Unknown | Verdict::Throttled)
        };
        let error = match retry::persist(PATIENCE, || self.ec2.run_instances(&launch.order), may_pass).await {
            Ok(instances) => return self.settle(&launch, &instances, "EC2 had room for only some").await,
            Err(error) => error,
        };
        let why = format!("{}: {}", error.code.as_deref().unwrap_or_default(), error.message);
        let why = if error.cause() == Cause::AccessDenied { Failure::from(error.clone()).message } else { why };
        match (verdict(&error), in_doubt.get()) {
            (Verdict::NoRoom, _) | (Verdict::Refused, false) => self.settle(&launch, &[], &why).await,
            (Verdict::Throttled, false) => {
                self.ledger.settle(&[], launch.choice, Timestamp::now());
                self.store.save(&self.ledger).await.and(Err(error.into()))
            }
            _ => Err(error.into()),
        }
    }

    /// For an order that gets no definite answer, as when its template has changed. It is sent no more, and once EC2
    /// must be listing whatever it made, the listing decides.
    async fn give_up(&mut self, launch: &Launch) -> Result<()> {
        let survey = self.survey().await?;
        if !survey.is_older(launch.at, 2 * EC2_LAG) {
            let message =
                format!("EC2 has given no definite answer to: {}.", describe_launch(&launch.order, &launch.names));
            return Err(
                Failure::new(Cause::AwsError, message).fix("wait: `keep` settles it ten minutes after it was made.")
            );
        }
        let instances = survey.instances.into_values().map(|(instance, _)| instance);
        let made: Vec<_> = instances.filter(|instance| instance.token == launch.order.token).collect();
        self.settle(launch, &made, "EC2 gave no definite answer").await
    }

    /// Records the answer. Nodes that got nothing go on to the next type, and after the last are set down.
    async fn settle(&mut self, launch: &Launch, instances: &[Launched], why_not: &str) -> Result<()> {
        let Launch { order, names, choice, .. } = launch;
        self.ledger.settle(instances, choice + 1, Timestamp::now());
        let mut made = Vec::new();
        for (name, instance) in instances.iter().filter_map(|instance| Some((names.get(instance.index)?, instance))) {
            made.push(name.clone());
            if self.ledger.instance_of(name) == Some(&instance.id) && !instance.address.is_empty() {
                self.moves.addresses.insert(name.clone(), instance.address.clone());
            }
        }
        if !made.is_empty() {
            self.note(describe_launch(order, &made));
        }
        let is_out_of_types = |name: &&String| {
            self.ledger.nodes.get(*name).is_some_and(|slot| slot.stage == Stage::Wanted(choice + 1))
                && self.slurm.queue_of(name).is_none_or(|queue| queue.instance_types.len() <= choice + 1)
        };
        let refused: Vec<_> = names.iter().filter(is_out_of_types).cloned().collect();
        let why = format!("{REFUSED} {}: {why_not}", order.instance_type);
        for name in &refused {
            self.ledger.nodes.remove(name);
            self.moves.refuse(&why, name);
        }
        self.store.save(&self.ledger).await?;
        if refused.is_empty() {
            return Ok(());
        }
        Err(Failure::new(Cause::LaunchFailed, format!("{}: {why}", hostlist::compact(&refused))).fix(
            "for capacity or a quota, add to the queue's `instance_types`. Otherwise correct its launch template.",
        ))
    }

    async fn terminate(&mut self) -> Result<()> {
        let all: Vec<_> = self.ledger.unconfirmed().map(|(id, _)| id.clone()).collect();
        let mut result = Ok(());
        for mut ids in all.chunks(TERMINATE_BATCH).map(Vec::from) {
            // One instance that is protected, or too new for EC2 to know, spoils the call. Its error names it.
            while let Some(Err(error)) = if ids.is_empty() { None } else { Some(self.ec2.terminate(&ids).await) } {
                let names_some = ids.iter().any(|id| error.message.contains(&**id));
                ids.retain(|id| names_some && !error.message.contains(&**id));
                result = result.and(Err(error.into()));
            }
            if !ids.is_empty() {
                self.note(self.describe_ending(&ids));
            }
            ids.into_iter().for_each(|id| _ = self.ledger.ended.entry(id).and_modify(|ended| ended.confirmed = true));
        }
        self.store.save(&self.ledger).await.and(result)
    }
}
