//! What the fleet has asked of EC2, and what it has yet to. EC2's own reads lag, so they cannot stand in for this.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::aws::instances::{Launched, Order};
use crate::ids::InstanceId;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    pub cluster_id: String,
    pub stopped: bool,
    /// The nodes that should have an instance.
    pub nodes: BTreeMap<String, Slot>,
    /// The order that may have been sent, and has no definite answer. No other is made until it has.
    pub launch: Option<Launch>,
    pub ended: BTreeMap<InstanceId, Ended>,
    /// The nodes whose failure has been counted.
    pub failed: BTreeSet<String>,
    /// By queue.
    pub backoff: BTreeMap<String, Backoff>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Slot {
    pub asked: Timestamp,
    /// When it got its instance, or until then when it asked.
    pub since: Timestamp,
    pub stage: Stage,
}

impl Slot {
    pub fn new(stage: Stage, now: Timestamp) -> Self {
        Self { asked: now, since: now, stage }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    /// With how many of its queue's instance types EC2 has refused.
    Wanted(usize),
    /// It is in the open launch.
    Launching,
    Running(InstanceId),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub order: Order,
    /// By launch index.
    pub names: Vec<String>,
    /// The place of the order's type in its queue's list.
    pub choice: usize,
    pub at: Timestamp,
}

/// An instance that backs no node. It is remembered for a while, so that a stale read cannot bring it back.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Ended {
    pub name: Option<String>,
    pub at: Timestamp,
    /// EC2 has agreed. Until then, its node gets no other instance.
    pub confirmed: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Backoff {
    /// Rounds of failure since a node last booted.
    pub strikes: u32,
    pub at: Timestamp,
    pub until: Timestamp,
    pub cause: String,
}

impl Ledger {
    pub fn want(&mut self, name: String, now: Timestamp) {
        self.nodes.entry(name).or_insert(Slot::new(Stage::Wanted(0), now));
    }

    pub fn release(&mut self, name: &str, now: Timestamp) {
        if let Some(Slot { stage: Stage::Running(id), .. }) = self.nodes.remove(name) {
            self.end(id, Some(name), now);
        }
    }

    pub fn end(&mut self, id: InstanceId, name: Option<&str>, now: Timestamp) {
        self.ended.entry(id).or_insert(Ended { name: name.map(str::to_owned), at: now, confirmed: false });
    }

    pub fn instance_of(&self, name: &str) -> Option<&InstanceId> {
        if let Stage::Running(id) = &self.nodes.get(name)?.stage { Some(id) } else { None }
    }

    pub fn unconfirmed(&self) -> impl Iterator<Item = (&InstanceId, &Ended)> {
        self.ended.iter().filter(|(_, ended)| !ended.confirmed)
    }

    /// Closes the open launch. Nodes that got no instance have been refused `refused` types.
    pub fn settle(&mut self, instances: &[Launched], refused: usize, now: Timestamp) {
        let Some(Launch { names, .. }) = self.launch.take() else { return };
        for instance in instances {
            let name = names.get(instance.index).map(String::as_str);
            match name.and_then(|name| self.nodes.get_mut(name)).filter(|slot| slot.stage == Stage::Launching) {
                Some(slot) => (slot.since, slot.stage) = (now, Stage::Running(instance.id.clone())),
                // Its node was suspended while the answer was awaited.
                None => self.end(instance.id.clone(), name, now),
            }
        }
        let left = self.nodes.values_mut().filter(|slot| slot.stage == Stage::Launching);
        left.for_each(|slot| slot.stage = Stage::Wanted(refused));
    }
}
