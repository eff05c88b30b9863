//! The one typed config. Nothing here does I/O.
//!
//! A [`Config`] serialises to a config that reads back the same.

mod check;
mod parse;
mod signal;
mod slurm;
mod storage;
#[cfg(test)]
mod tests;
mod values;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use check::unknown;
pub use parse::{Document, MAX_BYTES};
pub use signal::{Address, HandleUrl, Target};
pub use slurm::Slurm;
pub use storage::{Filesystem, RaidLevel, Source, Storage};
pub use values::{AbsolutePath, At, ClusterName, Mode, Timeout};

use crate::ids::NodeType;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cluster: Option<ClusterName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_type: Option<NodeType>,
    /// Absent leaves storage alone; an empty list withdraws what pcboot set up.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub storage: Option<Vec<Storage>>,
    #[serde(default, deserialize_with = "values::present", skip_serializing_if = "Option::is_none")]
    pub slurm: Option<Slurm>,
    #[serde(default, deserialize_with = "values::or_default", skip_serializing_if = "Vec::is_empty")]
    pub signal: Vec<At<Target>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeout: Option<Timeout>,
    #[serde(default, deserialize_with = "values::or_default", skip_serializing_if = "BTreeMap::is_empty")]
    pub timeouts: BTreeMap<String, At<Timeout>>,
}

impl Config {
    pub fn node_type(&self) -> NodeType {
        self.node_type.unwrap_or(NodeType::Head)
    }

    pub fn storage(&self) -> &[Storage] {
        self.storage.as_deref().unwrap_or_default()
    }

    pub fn targets(&self) -> Vec<Target> {
        self.signal.iter().map(|target| target.value.clone()).collect()
    }

    /// The config as JSON, with its secrets hidden.
    pub fn redacted(&self) -> serde_json::Value {
        fn hide(value: &mut serde_json::Value) {
            match value {
                serde_json::Value::Array(items) => items.iter_mut().for_each(hide),
                serde_json::Value::Object(map) => map.iter_mut().for_each(|(key, value)| match key.as_str() {
                    "handle" => *value = "(hidden)".into(),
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
