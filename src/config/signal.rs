//! The `signal` section.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ids::{NodeType, checked_string, word, written_as};

/// Something in CloudFormation that waits for this node.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "Keys", into = "Keys")]
pub struct Target {
    pub address: Address,
    /// This node's share of the resource's Count.
    pub count: usize,
    /// Absent means the node type that the config names.
    pub(super) node_types: Option<Vec<NodeType>>,
}

impl Target {
    pub(super) fn is_for(&self, node_type: NodeType) -> bool {
        self.node_types.as_ref().is_none_or(|types| types.contains(&node_type))
    }

    /// A gate hears one final answer and no steps.
    pub fn is_gate(&self) -> bool {
        self.count == 1
    }

    /// Whether the target hears the step at this place in the node type's fixed list.
    pub fn hears_step(&self, position: usize) -> bool {
        position + 1 < self.count
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Address {
    Resource { stack: StackName, resource: LogicalId },
    Handle(HandleUrl),
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Resource { stack, resource } => write!(f, "{resource} of stack {stack}"),
            Self::Handle(_) => f.write_str("the wait condition handle"),
        }
    }
}

checked_string!(StackName, |text| word(text, "-:/", "a stack name or ARN"));
checked_string!(LogicalId, |text| word(text, "_", "a resource's logical id"));

/// A presigned URL. Whoever has it can signal, so it has no `Display` and its `Debug` hides it.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct HandleUrl(String);

written_as!(HandleUrl, {"type": "string"});

impl HandleUrl {
    pub fn expose(&self) -> &str {
        &self.0
    }
}

impl TryFrom<String> for HandleUrl {
    type Error = &'static str;
    fn try_from(text: String) -> Result<Self, Self::Error> {
        let url = text.trim();
        let web = url.starts_with("https://") || url.starts_with("http://");
        if web && !url.contains(char::is_whitespace) {
            Ok(Self(url.into()))
        } else {
            Err("a handle is the URL that `Ref` gives for an AWS::CloudFormation::WaitConditionHandle")
        }
    }
}

impl fmt::Debug for HandleUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("HandleUrl(hidden)")
    }
}

/// A target as it is written.
#[derive(Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Keys {
    #[serde(skip_serializing_if = "Option::is_none")]
    stack: Option<StackName>,
    #[serde(skip_serializing_if = "Option::is_none")]
    resource: Option<LogicalId>,
    #[serde(skip_serializing_if = "Option::is_none")]
    handle: Option<HandleUrl>,
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<usize>,
    #[serde(skip_serializing_if = "Option::is_none")]
    node_types: Option<Vec<NodeType>>,
}

impl TryFrom<Keys> for Target {
    type Error = &'static str;
    fn try_from(keys: Keys) -> Result<Self, Self::Error> {
        let address = match (keys.stack, keys.resource, keys.handle) {
            (Some(stack), Some(resource), None) => Address::Resource { stack, resource },
            (None, None, Some(url)) => Address::Handle(url),
            _ => return Err("a signal target has either `stack` and `resource`, or `handle`"),
        };
        match keys.count.unwrap_or(1) {
            0 => Err("`count` is at least 1"),
            count => Ok(Self { address, count, node_types: keys.node_types }),
        }
    }
}

impl From<Target> for Keys {
    fn from(target: Target) -> Self {
        let (stack, resource, handle) = match target.address {
            Address::Resource { stack, resource } => (Some(stack), Some(resource), None),
            Address::Handle(url) => (None, None, Some(url)),
        };
        Self {
            stack,
            resource,
            handle,
            count: Some(target.count).filter(|count| *count > 1),
            node_types: target.node_types,
        }
    }
}
