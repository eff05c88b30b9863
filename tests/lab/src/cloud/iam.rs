//! Identity policies: the part of IAM's evaluation that one role's own Allow statements need.

use serde_json::Value;

use super::matches;

/// One action on one resource. A call may need several.
#[derive(Clone, Default)]
pub(crate) struct Access {
    pub action: String,
    pub resource: String,
    /// Condition keys and their values.
    pub context: Vec<(String, String)>,
}

impl Access {
    pub fn new(action: &str, resource: impl Into<String>) -> Self {
        Self { action: action.into(), resource: resource.into(), context: Vec::new() }
    }

    pub fn with(mut self, key: impl Into<String>, value: impl Into<String>) -> Self {
        self.context.push((key.into(), value.into()));
        self
    }
}

/// A policy element, which is one string or a list.
fn texts(element: &Value) -> impl Iterator<Item = &str> {
    element.as_array().map_or(std::slice::from_ref(element), Vec::as_slice).iter().filter_map(Value::as_str)
}

fn members(value: &Value) -> impl Iterator<Item = (&String, &Value)> {
    value.as_object().into_iter().flatten()
}

pub(crate) fn allows(policy: &Value, access: &Access) -> bool {
    let holds = |operator: &str, key: &str, wanted: &Value| {
        let found = access.context.iter().filter(|(name, _)| name.eq_ignore_ascii_case(key));
        let mut pairs = found.flat_map(|(_, value)| texts(wanted).map(move |wanted| (wanted, value)));
        match operator.trim_start_matches("ForAnyValue:") {
            "StringEquals" | "Bool" => pairs.any(|(wanted, value)| wanted == value),
            "StringLike" | "ArnLike" => pairs.any(|(wanted, value)| matches(wanted, value)),
            other => panic!("the lab does not know the condition {other}"),
        }
    };
    policy["Statement"].as_array().into_iter().flatten().any(|statement| {
        assert_eq!(statement["Effect"], "Allow");
        texts(&statement["Action"]).any(|pattern| matches(pattern, &access.action))
            && texts(&statement["Resource"]).any(|pattern| matches(pattern, &access.resource))
            && members(&statement["Condition"])
                .all(|(operator, keys)| members(keys).all(|(key, wanted)| holds(operator, key, wanted)))
    })
}
