//! The `hooks` section.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::slurm::PartitionName;
use super::values::{AbsolutePath, At, Timeout, or_default};
use crate::ids::{NodeType, written_as};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Event {
    Start,
    Configured,
}

impl Event {
    pub const ALL: [Self; 2] = [Self::Start, Self::Configured];

    pub const fn step(self) -> &'static str {
        match self {
            Self::Start => "on-start",
            Self::Configured => "on-configured",
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Hooks {
    #[serde(deserialize_with = "or_default")]
    on_start: Vec<Hook>,
    #[serde(deserialize_with = "or_default")]
    on_configured: Vec<Hook>,
}

impl Hooks {
    pub(super) fn at(&self, event: Event) -> &[Hook] {
        match event {
            Event::Start => &self.on_start,
            Event::Configured => &self.on_configured,
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Hook {
    /// An absolute path, or an s3 or https URL.
    pub script: Script,
    /// These may be secrets, and are never shown.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("items" = {"type": ["string", "number", "boolean"]}))]
    pub args: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    timeout: Option<Timeout>,
    #[serde(skip_serializing_if = "Option::is_none")]
    node_types: Option<Vec<NodeType>>,
    /// With any, it runs only on those queues' nodes.
    #[serde(default, deserialize_with = "or_default", skip_serializing_if = "Vec::is_empty")]
    pub(super) queues: Vec<At<PartitionName>>,
}

impl Hook {
    pub(super) fn is_for(&self, node_type: NodeType) -> bool {
        self.node_types.as_ref().is_none_or(|types| types.contains(&node_type))
    }

    pub fn is_for_queue(&self, queue: Option<&str>) -> bool {
        self.queues.is_empty() || self.queues.iter().any(|name| Some(&***name) == queue)
    }

    pub fn timeout(&self) -> Timeout {
        self.timeout.unwrap_or(Timeout::minutes(15))
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Script {
    Local(AbsolutePath),
    S3(String),
    Https(String),
}

written_as!(Script, {"type": "string", "pattern": "^(/|s3://|https://|file://)"});

impl TryFrom<String> for Script {
    type Error = String;
    fn try_from(text: String) -> Result<Self, String> {
        let text = text.trim();
        match text.split_once("://") {
            Some(("s3", _)) => Ok(Self::S3(text.into())),
            Some(("https", _)) => Ok(Self::Https(text.into())),
            Some(("file", path)) => path.parse().map(Self::Local),
            None if text.starts_with('/') => text.parse().map(Self::Local),
            _ => Err("a script is an absolute path, or an s3 or https URL".into()),
        }
    }
}

impl From<Script> for String {
    fn from(script: Script) -> String {
        match script {
            Script::Local(path) => path.to_string(),
            Script::S3(url) | Script::Https(url) => url,
        }
    }
}

impl fmt::Display for Script {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&without_query(&String::from(self.clone())))
    }
}

/// A URL without the parts that can hold a credential.
pub fn without_query(url: &str) -> String {
    let Some((scheme, rest)) = url.split_once("://").filter(|(scheme, _)| *scheme != "s3") else { return url.into() };
    let rest = rest.split('?').next().unwrap_or(rest);
    let (authority, path) = rest.split_at(rest.find('/').unwrap_or(rest.len()));
    format!("{scheme}://{}{path}", authority.rsplit('@').next().unwrap_or(authority))
}
