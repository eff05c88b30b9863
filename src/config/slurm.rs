//! The `slurm` section.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::values::{AbsolutePath, At, or_default};
use crate::ids::{InstanceType, NodeName, checked_string, word};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Slurm {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conf: Option<AbsolutePath>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reports: Option<AbsolutePath>,
    /// For nodes in someone else's slurm.conf that have not reported yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_type: Option<InstanceType>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_name: Option<NodeName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub munge_key: Option<At<MungeKey>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) queues: Option<Vec<At<Queue>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) partitions: Option<Vec<At<Partition>>>,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: Settings,
}

impl Slurm {
    pub fn queues(&self) -> &[At<Queue>] {
        self.queues.as_deref().unwrap_or_default()
    }

    pub fn partitions(&self) -> &[At<Partition>] {
        self.partitions.as_deref().unwrap_or_default()
    }

    pub fn queue_of(&self, node: &str) -> Option<&Queue> {
        self.queues().iter().map(|queue| &queue.value).find(|queue| queue.has_node(node))
    }

    /// Only the head reads `partitions` and `settings`.
    pub(super) fn completed_by(self, head: Self) -> Self {
        Self {
            conf: self.conf.or(head.conf),
            reports: self.reports.or(head.reports),
            munge_key: self.munge_key.or(head.munge_key),
            queues: self.queues.or(head.queues),
            ..self
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum MungeKey {
    Kms(KeyName),
    File(AbsolutePath),
}

checked_string!(KeyName, |text| word(text, "-_/:", "a KMS key's id, ARN or alias"));

/// A partition with nodes of its own, named `<name>-1` to `<name>-<max>`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Queue {
    pub name: PartitionName,
    pub instance_types: Vec<InstanceType>,
    pub max: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threads_per_core: Option<u32>,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: Settings,
}

impl Queue {
    pub fn nodes(&self) -> impl Iterator<Item = String> {
        (1..=self.max).map(|number| format!("{}-{number}", self.name))
    }

    fn has_node(&self, node: &str) -> bool {
        let digits = node.strip_prefix(&*self.name).and_then(|rest| rest.strip_prefix('-'));
        digits.is_some_and(|digits| !digits.starts_with(['0', '+']) && digits.parse().is_ok_and(|n: u32| n <= self.max))
    }
}

/// A further partition over the nodes of some queues.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Partition {
    pub name: PartitionName,
    pub queues: Vec<PartitionName>,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: Settings,
}

checked_string!(PartitionName, |text| match word(text, "-_", "a queue or partition name")? {
    name if name.eq_ignore_ascii_case("default") => Err("Slurm reserves the name `default`".into()),
    name if name.len() > 56 => Err("a queue or partition name has at most 56 characters".into()),
    name => Ok(name),
});

/// Keys and values of slurm.conf, passed through.
pub type Settings = BTreeMap<SettingName, SettingValue>;

checked_string!(SettingName, |text| {
    let own =
        ["nodename", "partitionname", "nodes", "include", "statesavelocation"].contains(&&*text.to_ascii_lowercase());
    if own { Err(format!("pcboot writes `{text}` itself")) } else { word(text, "_", "a slurm.conf key") }
});

checked_string!(SettingValue, |text| match text.contains(|c: char| c.is_control() || c == '"') || text.is_empty() {
    true => Err("a setting's value is one line, not empty, and without double quotes".into()),
    false => Ok(text.into()),
});
