//! The `slurm` section.

use std::collections::BTreeMap;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::{AbsolutePath, At, Timeout, is_default, or_default};
use crate::ids::{InstanceType, NodeName, checked_string, resource_id, word};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Slurm {
    /// The path of slurm.conf.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conf: Option<AbsolutePath>,
    /// The directory of the nodes' `slurmd -C` output.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reports: Option<AbsolutePath>,
    /// For nodes in someone else's slurm.conf that have not reported yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_type: Option<InstanceType>,
    /// A compute node's name in Slurm.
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

    /// The queues whose instances pcboot launches.
    pub fn fleet(&self) -> impl Iterator<Item = &Queue> {
        self.queues().iter().map(|queue| &queue.value).filter(|queue| queue.launch_template.is_some())
    }

    pub fn launches(&self, node: &str) -> bool {
        self.fleet().any(|queue| queue.has_node(node))
    }

    /// The value that `settings` has for a key of slurm.conf.
    pub fn setting(&self, key: &str) -> Option<&str> {
        self.settings.iter().find(|(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| &**value)
    }

    /// Who slurmctld runs as, under a slurm.conf that pcboot writes.
    pub fn user(&self) -> &str {
        self.setting("slurmuser").unwrap_or("slurm")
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

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum MungeKey {
    Kms(KeyName),
    File(AbsolutePath),
}

checked_string!(KeyName, |text| word(text, "-_/:", "a KMS key's id, ARN or alias"));

/// A partition with nodes of its own, named `<name>-1` to `<name>-<max>`.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Queue {
    pub name: PartitionName,
    pub instance_types: Vec<InstanceType>,
    /// How many nodes are kept up, even with no jobs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub min: u32,
    pub max: u32,
    /// With one, pcboot launches an instance when Slurm needs a node, and terminates it when it is idle.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub launch_template: Option<LaunchTemplateId>,
    /// A number, $Latest or $Default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) launch_template_version: Option<TemplateVersion>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) idle_time: Option<Timeout>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub spot: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threads_per_core: Option<u32>,
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "BTreeMap::is_empty")]
    pub settings: Settings,
}

impl Queue {
    pub fn nodes(&self) -> impl Iterator<Item = String> {
        (1..=self.max).map(|number| format!("{}-{number}", self.name))
    }

    /// A host list of its first `count` nodes. Slurm refuses a single range of over 65,536 names.
    pub fn host_list(&self, count: u32) -> String {
        const SPAN: u32 = 50_000;
        let ranges = (1..=count).step_by(SPAN as usize).map(|low| format!("{low}-{}", count.min(low + SPAN - 1)));
        format!("{}-[{}]", self.name, ranges.collect::<Vec<_>>().join(","))
    }

    fn number_of(&self, node: &str) -> Option<u32> {
        let digits = node.strip_prefix(&*self.name)?.strip_prefix('-')?;
        digits.parse().ok().filter(|_| !digits.starts_with(['0', '+']))
    }

    pub fn has_node(&self, node: &str) -> bool {
        self.number_of(node).is_some_and(|number| number <= self.max)
    }

    /// Whether the node is one of its minimum.
    pub fn keeps(&self, node: &str) -> bool {
        self.number_of(node).is_some_and(|number| number <= self.min)
    }

    pub fn launch_template_version(&self) -> &str {
        self.launch_template_version.as_deref().unwrap_or("$Latest")
    }

    pub fn idle_time(&self) -> Duration {
        self.idle_time.unwrap_or(Timeout::minutes(10)).0
    }
}

checked_string!(LaunchTemplateId, |text| resource_id(text, "lt-", "a launch template's id"));

checked_string!(
    TemplateVersion,
    |text| match text.to_ascii_lowercase().trim_start_matches('$') {
        "latest" => Ok("$Latest".into()),
        "default" => Ok("$Default".into()),
        _ => text
            .parse::<std::num::NonZeroU32>()
            .map(|number| number.to_string())
            .map_err(|_| format!("`{text}` is not a version: expected a number, $Latest or $Default")),
    },
    ["string", "integer"]
);

/// A further partition over the nodes of some queues.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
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

checked_string!(
    SettingValue,
    |text| match text.contains(|c: char| c.is_control() || c == '"') || text.is_empty() {
        true => Err("a setting's value is one line, not empty, and without double quotes".into()),
        false => Ok(text.into()),
    },
    ["string", "number", "boolean"]
);
