//! The one typed config. Nothing here does I/O.
//!
//! A [`Config`] serialises to a config that reads back the same.

mod check;
mod hooks;
mod parallelcluster;
mod parse;
mod remote;
mod secrets;
mod signal;
mod slurm;
mod storage;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub use check::unknown;
pub use hooks::{Event, Hook, Hooks, Script, without_query};
pub use parallelcluster::convert;
pub use parse::{Document, MAX_BYTES};
pub use remote::Remote;
pub use secrets::Secrets;
pub use signal::{Address, HandleUrl, Target};
pub use slurm::{LaunchTemplateId, MungeKey, Queue, SettingName, Settings, Slurm};
pub use storage::{Filesystem, RaidLevel, Source, Storage};
pub use values::{AbsolutePath, At, ClusterName, Host, Mode, Switch, Timeout};

use crate::ids::{NodeType, checked_string, word};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "pcboot config")]
pub struct Config {
    /// The cluster's name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<ClusterName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_type: Option<NodeType>,
    /// The head's address or name. Compute and login nodes need it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub head: Option<At<Host>>,
    /// A directory inside a volume, for the state that should outlive the head.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state_dir: Option<At<AbsolutePath>>,
    /// Absent leaves storage alone; an empty list withdraws what pcboot set up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage: Option<Vec<Storage>>,
    #[serde(default, deserialize_with = "values::present", skip_serializing_if = "Option::is_none")]
    pub slurm: Option<Slurm>,
    #[serde(default, deserialize_with = "values::present", skip_serializing_if = "Option::is_none")]
    pub hooks: Option<Hooks>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub imds: Option<Switch<ImdsAccess>>,
    /// What waits for this node in CloudFormation.
    #[serde(default, deserialize_with = "values::or_default", skip_serializing_if = "Vec::is_empty")]
    pub signal: Vec<At<Target>>,
    /// For the whole run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Timeout>,
    /// By step.
    #[serde(default, deserialize_with = "values::or_default", skip_serializing_if = "BTreeMap::is_empty")]
    pub timeouts: BTreeMap<String, At<Timeout>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_failure: Option<OnFailure>,
    /// Something else runs the cluster. There is no cluster directory, and of Slurm's steps only `step realmemory` acts.
    #[serde(default, skip_serializing_if = "values::is_default")]
    pub coexist: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cfnconfig: Option<CfnConfig>,
}

/// Has pcboot write /etc/parallelcluster/cfnconfig, and give hooks its variables.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct CfnConfig {
    /// Of ParallelCluster: 2 or 3. Their names for things differ.
    pub version: u8,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster_user: Option<UserName>,
}

/// Who may reach instance metadata, besides root and Slurm's user.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ImdsAccess {
    pub allow: Vec<UserName>,
}

checked_string!(UserName, |text| word(text.trim_start_matches('_'), "-_.@", "a user name").map(|_| text.into()));

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum OnFailure {
    Keep,
    Shutdown,
}

impl Config {
    pub fn node_type(&self) -> NodeType {
        self.node_type.unwrap_or(NodeType::Head)
    }

    pub fn storage(&self) -> &[Storage] {
        self.storage.as_deref().unwrap_or_default()
    }

    pub fn queues(&self) -> &[At<Queue>] {
        self.slurm.as_ref().map_or(&[], Slurm::queues)
    }

    /// The targets that this node signals.
    pub fn targets(&self) -> Vec<Target> {
        self.signal.iter().filter(|target| target.is_for(self.node_type())).map(|target| target.value.clone()).collect()
    }

    /// The hooks that this node runs at `event`.
    pub fn hooks(&self, event: Event) -> Vec<Hook> {
        let all = self.hooks.iter().flat_map(|hooks| hooks.at(event));
        all.filter(|hook| hook.is_for(self.node_type())).cloned().collect()
    }

    /// `None` leaves access to metadata as it is.
    pub fn imds(&self) -> Option<Switch<ImdsAccess>> {
        self.imds.clone().or_else(|| (!self.queues().is_empty()).then(|| Switch(Some(ImdsAccess::default()))))
    }

    /// Whether other nodes have anything to get from this head.
    pub fn shares_cluster_directory(&self) -> bool {
        let is_shared = |entry: &Storage| entry.export().is_some() || entry.remote().is_some();
        !self.coexist && (self.slurm.is_some() || self.storage().iter().any(is_shared))
    }

    /// The copy that the head publishes: all that is not about one node.
    pub fn published(&self) -> Self {
        let slurm = self.slurm.clone().map(|slurm| Slurm { node_name: None, ..slurm });
        Self { node_type: None, head: None, signal: Vec::new(), slurm, ..self.clone() }
    }

    /// The part that the head's later, unattended work goes by. It holds no secret.
    pub fn for_controller(&self) -> Self {
        let Self { cluster, slurm, timeout, on_failure, coexist, .. } = self.clone();
        Self { cluster, slurm, timeout, on_failure, coexist, ..Self::default() }
    }

    /// Takes each section that this config lacks from the head's. `slurm` and `timeouts` go key by key.
    pub fn completed_by(self, head: Self) -> Self {
        Self {
            cluster: self.cluster.or(head.cluster),
            storage: self.storage.or(head.storage),
            slurm: match (self.slurm, head.slurm) {
                (Some(own), Some(head)) => Some(own.completed_by(head)),
                (own, head) => own.or(head),
            },
            hooks: self.hooks.or(head.hooks),
            imds: self.imds.or(head.imds),
            cfnconfig: self.cfnconfig.or(head.cfnconfig),
            timeout: self.timeout.or(head.timeout),
            timeouts: head.timeouts.into_iter().chain(self.timeouts).collect(),
            on_failure: self.on_failure.or(head.on_failure),
            ..self
        }
    }

    /// The config as JSON, with its secrets hidden.
    pub fn redacted(&self) -> serde_json::Value {
        fn hide(value: &mut serde_json::Value) {
            match value {
                serde_json::Value::Array(items) => items.iter_mut().for_each(hide),
                serde_json::Value::Object(map) => map.iter_mut().for_each(|(key, value)| match key.as_str() {
                    "handle" | "args" => *value = "(hidden)".into(),
                    "script" if value.is_string() => {
                        *value = hooks::without_query(value.as_str().unwrap_or_default()).into()
                    }
                    _ => hide(value),
                }),
                _ => {}
            }
        }
        let mut value = serde_json::json!(self);
        hide(&mut value);
        value
    }

    pub fn run_timeout(&self) -> Timeout {
        self.timeout.unwrap_or(Timeout::minutes(25))
    }
}
