//! What a step intends to do, and in what order.

use serde::Serialize;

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

/// Phases run one after another. A phase's lanes run at once, and a lane's actions in order.
#[derive(Debug, PartialEq)]
pub struct Plan<A> {
    pub phases: Vec<Vec<Vec<A>>>,
    pub warnings: Vec<String>,
}

impl<A> Default for Plan<A> {
    fn default() -> Self {
        Self { phases: Vec::new(), warnings: Vec::new() }
    }
}

impl<A> Plan<A> {
    /// Adds a phase whose actions run in order.
    pub fn then(&mut self, actions: impl IntoIterator<Item = A>) {
        self.together([actions.into_iter().collect()]);
    }

    /// Adds a phase whose lanes run at once.
    pub fn together(&mut self, lanes: impl IntoIterator<Item = Vec<A>>) {
        self.phases.push(lanes.into_iter().collect());
    }

    pub fn actions(&self) -> impl Iterator<Item = &A> {
        self.phases.iter().flatten().flatten()
    }

    pub fn map<B>(self, convert: impl Fn(A) -> B) -> Plan<B> {
        let lane = |lane: Vec<A>| lane.into_iter().map(&convert).collect();
        let phases = self.phases.into_iter().map(|phase| phase.into_iter().map(lane).collect()).collect();
        Plan { phases, warnings: self.warnings }
    }
}
