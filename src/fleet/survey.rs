//! The cluster's instances, as EC2 lists them.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use jiff::Timestamp;

use super::EC2_LAG;
use super::ledger::Ledger;
use crate::aws::instances::Launched;
use crate::cluster::assigned;
use crate::ids::InstanceId;
use crate::slurm::control::Node;

pub struct Survey {
    /// Each with the name that it was launched for.
    pub instances: BTreeMap<InstanceId, (Launched, Option<String>)>,
    pub at: Timestamp,
}

impl Survey {
    pub fn new(instances: Vec<Launched>, at: Timestamp) -> Self {
        let mut launches = HashMap::new();
        let named = instances.into_iter().map(|instance| {
            let names = launches.entry(instance.tags.clone()).or_insert_with_key(assigned::names);
            let name = names.get(instance.index).cloned();
            (instance.id.clone(), (instance, name))
        });
        Self { instances: named.collect(), at }
    }

    pub fn is_older(&self, time: Timestamp, age: Duration) -> bool {
        time + age < self.at
    }

    /// What became of the node's instance, if it has one that is no longer live.
    pub fn death(&self, ledger: &Ledger, name: &str) -> Option<String> {
        let id = ledger.instance_of(name)?;
        match self.instances.get(id) {
            Some((instance, _)) if instance.is_live() => None,
            Some((instance, _)) => Some(format!("{id} is {}. {}", instance.state, instance.reason).trim_end().into()),
            None => self.is_older(ledger.nodes[name].since, EC2_LAG).then(|| format!("{id} is unknown to EC2.")),
        }
    }

    /// The same, except that a node which Slurm hears from is not dead just because a listing lacks it.
    pub fn death_behind(&self, ledger: &Ledger, node: &Node) -> Option<String> {
        let is_listed = self.instances.contains_key(ledger.instance_of(&node.name)?);
        self.death(ledger, &node.name).filter(|_| is_listed || !node.is_ready())
    }

    /// The instances that the ledger does not account for.
    pub fn strays<'a>(&'a self, ledger: &Ledger) -> Vec<(&'a Launched, Option<&'a str>)> {
        let is_known = |instance: &Launched, name: Option<&str>| {
            name.and_then(|name| ledger.instance_of(name)) == Some(&instance.id)
                || ledger.ended.contains_key(&instance.id)
                || ledger.launch.as_ref().is_some_and(|launch| launch.order.token == instance.token)
        };
        let all = self.instances.values().map(|(instance, name)| (instance, name.as_deref()));
        all.filter(|(instance, name)| !instance.is_gone() && !is_known(instance, *name)).collect()
    }
}
