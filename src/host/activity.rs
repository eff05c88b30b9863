//! What a step is waiting for, so that a deadline can say more than "timed out".

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::failure::{Cause, Failure};

tokio::task_local! {
    static CURRENT: Activity;
}

/// One step's open waits and its warnings.
#[derive(Clone, Default)]
pub struct Activity {
    state: Arc<Mutex<State>>,
    warnings: Arc<Mutex<Vec<String>>>,
}

#[derive(Default)]
struct State {
    next: u64,
    waits: BTreeMap<u64, Failure>,
}

impl Activity {
    /// Attributes the waits and warnings of `work` to this activity.
    pub async fn track<T>(&self, work: impl Future<Output = T>) -> T {
        CURRENT.scope(self.clone(), work).await
    }

    /// The failure that the open waits amount to. One with a cause of its own leads; otherwise the newest does.
    pub fn unfinished(&self) -> Option<Failure> {
        let state = self.state();
        let lead = state.waits.values().max_by_key(|failure| failure.cause != Cause::Deadline)?;
        let others = state.waits.values().filter(|other| other.cause == lead.cause && other.message != lead.message);
        Some(others.fold(lead.clone(), |failure, other| failure.detail(&other.message)))
    }

    /// An activity with waits of its own, whose warnings still go to the current one.
    pub fn nested() -> Self {
        let warnings = CURRENT.try_with(|current| current.warnings.clone()).unwrap_or_default();
        Self { warnings, ..Self::default() }
    }

    pub fn warnings(&self) -> Vec<String> {
        lock(&self.warnings).clone()
    }

    fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An open wait. It ends when this is dropped.
pub struct Wait {
    activity: Activity,
    id: u64,
}

/// Opens a wait that fails as `failure` if the deadline comes first.
pub fn wait_or(failure: Failure) -> Wait {
    let activity = CURRENT.try_with(Activity::clone).unwrap_or_default();
    let id = {
        let mut state = activity.state();
        state.next += 1;
        state.next
    };
    let wait = Wait { activity, id };
    wait.update(failure);
    wait
}

pub fn wait_for(what: impl std::fmt::Display) -> Wait {
    wait_or(Failure::new(Cause::Deadline, format!("still waiting for {what}.")))
}

impl Wait {
    pub fn update(&self, failure: Failure) {
        self.activity.state().waits.insert(self.id, failure);
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        self.activity.state().waits.remove(&self.id);
    }
}

/// Logs something that the user should know, and keeps it for `pcboot status`.
pub fn warn(message: String) {
    tracing::warn!("warning: {message}");
    let _ = CURRENT.try_with(|activity| lock(&activity.warnings).push(message));
}
