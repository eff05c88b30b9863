//! What a step intends to do, and in what order.

use serde::Serialize;

use crate::config::Storage;
use crate::failure::{Failure, Result};

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Description {
    pub summary: String,
    /// Commands and changed lines.
    pub details: Vec<String>,
}

impl Description {
    pub fn new(summary: impl ToString) -> Self {
        Self { summary: summary.to_string(), details: Vec::new() }
    }

    pub fn with<T: ToString>(mut self, details: impl IntoIterator<Item = T>) -> Self {
        self.details.extend(details.into_iter().map(|detail| detail.to_string()));
        self
    }
}

/// Actions that run in order.
pub struct Lane<A> {
    pub actions: Vec<A>,
    /// The path of the optional entry that they serve. Their failure is then a warning.
    pub optional: Option<String>,
}

impl<A> Lane<A> {
    pub fn for_entry(entry: &Storage, actions: impl IntoIterator<Item = A>) -> Self {
        Self { actions: actions.into_iter().collect(), optional: entry.optional.then(|| entry.path.to_string()) }
    }
}

impl<A> From<Vec<A>> for Lane<A> {
    fn from(actions: Vec<A>) -> Self {
        Self { actions, optional: None }
    }
}

pub fn skipped(path: &str, failure: &Failure) -> String {
    format!("the optional {path} is skipped [{}]: {}", failure.cause.name(), failure.message)
}

/// Phases run one after another, and a phase's lanes run at once.
pub struct Plan<A> {
    pub phases: Vec<Vec<Lane<A>>>,
    pub warnings: Vec<String>,
}

impl<A> Default for Plan<A> {
    fn default() -> Self {
        Self { phases: Vec::new(), warnings: Vec::new() }
    }
}

impl<A> Plan<A> {
    /// A plan whose actions run in order.
    pub fn of(actions: impl IntoIterator<Item = impl Into<A>>) -> Self {
        let mut plan = Self::default();
        plan.then(actions);
        plan
    }

    /// Adds a phase whose actions run in order.
    pub fn then(&mut self, actions: impl IntoIterator<Item = impl Into<A>>) {
        self.together([actions.into_iter().map(Into::into).collect::<Vec<_>>()]);
    }

    /// Adds a phase whose lanes run at once.
    pub fn together(&mut self, lanes: impl IntoIterator<Item = impl Into<Lane<A>>>) {
        self.phases.push(lanes.into_iter().map(Into::into).collect());
    }

    /// Turns an optional entry's failure into a warning.
    pub fn tolerate<T>(&mut self, entry: &Storage, result: Result<T>) -> Result<Option<T>> {
        match result {
            Err(failure) if entry.optional => {
                self.warnings.push(skipped(&entry.path, &failure));
                Ok(None)
            }
            other => other.map(Some),
        }
    }

    pub fn actions(&self) -> impl Iterator<Item = &A> {
        self.phases.iter().flatten().flat_map(|lane| &lane.actions)
    }

    pub fn map<B>(self, convert: impl Fn(A) -> B) -> Plan<B> {
        let lane =
            |lane: Lane<A>| Lane { actions: lane.actions.into_iter().map(&convert).collect(), optional: lane.optional };
        let phases = self.phases.into_iter().map(|phase| phase.into_iter().map(lane).collect()).collect();
        Plan { phases, warnings: self.warnings }
    }
}
