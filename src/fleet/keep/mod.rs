//! What `keep` decides, from Slurm's nodes and EC2's instances. It does no I/O.

use std::collections::HashMap;
use std::time::Duration;

use super::EC2_LAG;
use super::ledger::{Backoff, Ledger, Slot, Stage};
use super::moves::{BACKING_OFF, LOST, Move, Moves, REFUSED, STOPPED};
use super::survey::Survey;
use crate::config::{Config, OnFailure, Queue, Slurm};
use crate::slurm::control::{Node, Power, UNJOINED};
use crate::slurm::power;

const FIRST_PAUSE: Duration = Duration::from_secs(120);
const LONGEST_PAUSE: Duration = Duration::from_secs(3600);

/// Why a node is out of service, if it is and an administrator did not put it there.
#[derive(PartialEq)]
pub(super) enum Trouble {
    /// The fleet is holding it back.
    Parked,
    FailedBoot,
    Other,
}

pub(super) fn trouble(node: &Node) -> Option<Trouble> {
    if !node.is_out() || node.is_held() {
        return None;
    }
    Some(match node.our_reason() {
        Some(why) if [STOPPED, BACKING_OFF, UNJOINED].iter().any(|start| why.starts_with(start)) => Trouble::Parked,
        Some(why) if !why.starts_with(LOST) => Trouble::FailedBoot,
        None if node.reason.starts_with("ResumeTimeout") || node.is("INVALID_REG") && !node.lacks_memory() => {
            Trouble::FailedBoot
        }
        _ => Trouble::Other,
    })
}

pub fn decide(config: &Config, slurm: &Slurm, ledger: &mut Ledger, nodes: &[Node], survey: &Survey) -> Moves {
    let by_name: HashMap<_, _> = nodes.iter().map(|node| (&*node.name, node)).collect();
    forget_ended(ledger, survey);
    place_strays(ledger, &by_name, survey);
    release_unneeded(ledger, &by_name, survey, power::resume_timeout(config.run_timeout().0));
    ledger.failed.retain(|name| by_name.get(&**name).is_some_and(|node| node.is_out()));
    let mut moves = Moves::default();
    for queue in slurm.fleet() {
        let nodes: Vec<_> = queue.nodes().filter_map(|name| by_name.get(&*name).copied()).collect();
        count_failures(queue, ledger, &nodes, survey);
        let pause = pause(queue, ledger, survey);
        for node in nodes {
            let changes = match node.power() {
                Power::Off | Power::GoingOff => tend_off(node, pause.as_deref(), queue.keeps(&node.name)),
                Power::Booting | Power::On => Vec::from_iter(tend_on(node, config, ledger, survey)),
            };
            if node.power() == Power::Booting && node.address == node.name {
                let instance = ledger.instance_of(&node.name).and_then(|id| survey.instances.get(id));
                let address =
                    instance.map(|(instance, _)| instance.address.clone()).filter(|address| !address.is_empty());
                moves.addresses.extend(address.map(|address| (node.name.clone(), address)));
            }
            changes.into_iter().for_each(|change| moves.add(change, &node.name));
        }
    }
    // Slurm would never end those of a queue that has lost its launch template.
    let left = ledger.nodes.keys().filter(|name| !slurm.launches(name)).filter_map(|name| by_name.get(&**name));
    for node in left.filter(|node| node.is("IDLE") && !node.is("COMPLETING") && !node.is_held()) {
        moves.add(Move::Fail(UNJOINED.into()), &node.name);
    }
    moves
}

fn forget_ended(ledger: &mut Ledger, survey: &Survey) {
    ledger.ended.retain(|id, ended| {
        let listed = survey.instances.get(id).map(|(instance, _)| instance);
        ended.confirmed |= listed.is_some_and(|instance| instance.is_gone());
        !(survey.is_older(ended.at, EC2_LAG) && (ended.confirmed || listed.is_none()))
    });
}

/// An instance that Slurm is using, or waiting for, becomes its node's. Any other is ended.
fn place_strays(ledger: &mut Ledger, nodes: &HashMap<&str, &Node>, survey: &Survey) {
    for (instance, name) in survey.strays(ledger) {
        let node =
            name.and_then(|name| nodes.get(name)).filter(|node| matches!(node.power(), Power::Booting | Power::On));
        let needs_it = |node: &&&Node| node.address == instance.address || !ledger.nodes.contains_key(&node.name);
        match node.filter(|_| instance.is_live()).filter(needs_it) {
            Some(node) => {
                ledger.release(&node.name, survey.at);
                ledger.nodes.insert(node.name.clone(), Slot::new(Stage::Running(instance.id.clone()), survey.at));
            }
            None if instance.state == "pending" && !ledger.stopped => {}
            None => ledger.end(instance.id.clone(), name, survey.at),
        }
    }
}

/// Does what a suspend would have done, had it not been lost.
fn release_unneeded(ledger: &mut Ledger, nodes: &HashMap<&str, &Node>, survey: &Survey, boot_time: Duration) {
    let is_unneeded = |name: &str, slot: &Slot| match nodes.get(name) {
        _ if ledger.stopped => true,
        None => true,
        // One that someone launched with `fleet resume` is off to Slurm until it registers.
        Some(node) if node.power() == Power::Off => {
            node.is("DOWN") || survey.is_older(slot.since, boot_time) || survey.death(ledger, name).is_some()
        }
        Some(node) => node.power() == Power::GoingOff,
    };
    let names: Vec<_> =
        ledger.nodes.iter().filter(|(name, slot)| is_unneeded(name, slot)).map(|(name, _)| name.clone()).collect();
    names.iter().for_each(|name| ledger.release(name, survey.at));
}

/// Failures are counted by queue: its nodes are alike, so a job that moved on to the next name would fail there too.
fn count_failures(queue: &Queue, ledger: &mut Ledger, nodes: &[&Node], survey: &Survey) {
    let former = ledger.backoff.remove(&*queue.name).filter(|former| {
        let booted_since =
            |node: &&Node| node.is_ready() && ledger.nodes.get(&node.name).is_some_and(|slot| slot.since > former.at);
        !nodes.iter().any(booted_since) && !survey.is_older(former.until, LONGEST_PAUSE)
    });
    let failed = nodes.iter().filter(|node| trouble(node) == Some(Trouble::FailedBoot));
    let new: Vec<_> = failed.filter(|node| ledger.failed.insert(node.name.clone())).collect();
    let backoff = match new.first().filter(|_| former.as_ref().is_none_or(|former| former.until <= survey.at)) {
        Some(node) => {
            let strikes = former.map_or(1, |former| former.strikes + 1);
            // Once may be bad luck. And a refusal costs nothing, while the minimum may need the room that comes free.
            let longest = if node.cause().starts_with(REFUSED) { FIRST_PAUSE } else { LONGEST_PAUSE };
            let pause =
                strikes.checked_sub(2).map_or(Duration::ZERO, |more| longest.min(FIRST_PAUSE * (1 << more.min(8))));
            Some(Backoff { strikes, at: survey.at, until: survey.at + pause, cause: node.cause().into() })
        }
        None => former,
    };
    ledger.backoff.extend(backoff.map(|backoff| (queue.name.to_string(), backoff)));
}

/// Why the queue launches nothing for now, if that is so.
pub(super) fn pause(queue: &Queue, ledger: &Ledger, survey: &Survey) -> Option<String> {
    let backoff = ledger.backoff.get(&*queue.name).filter(|backoff| survey.at < backoff.until);
    let backing_off =
        backoff.map(|Backoff { until, cause, .. }| format!("{BACKING_OFF} until {until:.0}, after: {cause}"));
    ledger.stopped.then(|| STOPPED.into()).or(backing_off)
}

fn tend_off(node: &Node, pause: Option<&str>, is_kept: bool) -> Vec<Move> {
    match pause {
        _ if node.is_held() => Vec::new(),
        Some(why) => Vec::from_iter((!node.is_out()).then(|| Move::Park(why.into()))),
        // Only a node that is off, and not already asked for: Slurm would run the hook again for any other.
        None if node.power() == Power::GoingOff || node.is("POWER_UP") => Vec::new(),
        None => {
            [node.is_out().then_some(Move::Return), is_kept.then_some(Move::PowerUp)].into_iter().flatten().collect()
        }
    }
}

fn tend_on(node: &Node, config: &Config, ledger: &mut Ledger, survey: &Survey) -> Option<Move> {
    let is_booting = node.power() == Power::Booting;
    let death = survey.death_behind(ledger, node);
    let is_kept_for_a_look = config.on_failure == Some(OnFailure::Keep) && death.is_none();
    match trouble(node) {
        // Slurm is about to.
        _ if node.is("POWER_DOWN") && death.is_none() && !ledger.stopped => None,
        // An administrator's reason outlasts the instance.
        _ if node.is_held() => (ledger.stopped || death.is_some()).then(|| Move::Replace(node.plain_reason().into())),
        _ if ledger.stopped => Some(Move::Fail(STOPPED.into())),
        Some(Trouble::FailedBoot) if is_kept_for_a_look => None,
        Some(Trouble::FailedBoot | Trouble::Other) if death.is_some() || node.is_spent() => {
            Some(Move::Replace(node.plain_reason().into()))
        }
        _ if death.is_some() => death.map(|death| {
            Move::Fail(if is_booting { format!("while booting, {death}") } else { format!("{LOST}: {death}") })
        }),
        Some(Trouble::Parked) if !is_booting => Some(Move::Return),
        // Its resume was killed before it could record anything, or is waiting for the lock.
        None if is_booting => {
            ledger.want(node.name.clone(), survey.at);
            None
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests;
