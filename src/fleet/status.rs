//! How each queue stands.

use std::collections::BTreeMap;

use serde::Serialize;

use super::keep::{self, Trouble};
use super::ledger::Ledger;
use super::survey::Survey;
use crate::config::Queue;
use crate::ids::InstanceId;
use crate::slurm::control::{Node, Power};

#[derive(Default, Serialize)]
pub struct QueueStatus {
    pub queue: String,
    pub min: u32,
    pub max: u32,
    pub ready: Vec<String>,
    pub booting: Vec<String>,
    /// Nodes, by cause.
    pub failed: BTreeMap<String, Vec<String>>,
    /// The nodes that have more than one live instance.
    pub duplicates: BTreeMap<String, Vec<InstanceId>>,
    /// Why it launches nothing for now.
    pub paused: Option<String>,
    /// Why nodes last failed to boot, if none has booted since.
    pub last_failure: Option<String>,
}

impl QueueStatus {
    pub(super) fn new(queue: &Queue, ledger: &Ledger, nodes: &[Node], survey: &Survey) -> Self {
        let mut status = Self {
            queue: queue.name.to_string(),
            min: queue.min,
            max: queue.max,
            paused: keep::pause(queue, ledger, survey),
            last_failure: ledger.backoff.get(&*queue.name).map(|backoff| backoff.cause.clone()),
            ..Self::default()
        };
        for node in nodes.iter().filter(|node| queue.has_node(&node.name)) {
            let is_up = matches!(node.power(), Power::Booting | Power::On);
            let cause = match keep::trouble(node) {
                Some(Trouble::FailedBoot | Trouble::Other) => Some(node.cause().into()),
                _ => survey.death_behind(ledger, node).filter(|_| is_up),
            };
            match cause {
                Some(cause) => status.failed.entry(cause).or_default().push(node.name.clone()),
                None if node.is_ready() => status.ready.push(node.name.clone()),
                None if node.power() == Power::Booting => status.booting.push(node.name.clone()),
                None => {}
            }
        }
        for (instance, name) in survey.instances.values().filter(|(instance, _)| instance.is_live()) {
            if let Some(name) = name.as_ref().filter(|name| queue.has_node(name)) {
                status.duplicates.entry(name.clone()).or_default().push(instance.id.clone());
            }
        }
        status.duplicates.retain(|_, ids| ids.len() > 1);
        status
    }
}
