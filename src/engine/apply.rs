//! Carrying out one step, under its deadline, until the run halts.

use std::pin::pin;
use std::rc::Rc;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use tokio::sync::watch;
use tokio::time::Instant;

use super::dispatch::Entry;
use super::record::{Fault, Outcome};
use super::task::{AnyStep, Task};
use crate::config::Timeout;
use crate::failure::{Cause, Failure, Result};
use crate::host::activity::{self, Activity};
use crate::steps::{Lane, Plan, skipped};

/// An optional entry must not hold the boot up for long.
const OPTIONAL_PATIENCE: Duration = Duration::from_secs(30);
/// More warnings than this from one plan are counted, not listed.
const MAX_WARNINGS: usize = 20;

/// The run's first failure. Once there is one, nothing new starts.
#[derive(Clone, Default)]
pub struct Halt(Rc<watch::Sender<Option<Fault>>>);

impl Halt {
    pub fn raise(&self, step: &str, failure: Failure) {
        match self.fault() {
            Some(first) if first.step == step && first.failure.cause == failure.cause => {
                tracing::warn!("also: {}", failure.message)
            }
            Some(_) => tracing::warn!("also {}", failure.report(step)),
            None => drop(self.0.send_replace(Some(Fault { step: step.into(), failure }))),
        }
    }

    pub fn fault(&self) -> Option<Fault> {
        self.0.borrow().clone()
    }

    pub async fn raised(&self) -> Fault {
        let mut receiver = self.0.subscribe();
        loop {
            if let Some(fault) = self.fault() {
                return fault;
            }
            let _ = receiver.changed().await;
        }
    }
}

/// When the whole run must be over.
#[derive(Clone, Copy)]
pub struct Deadline {
    at: Instant,
    length: Timeout,
}

impl Deadline {
    pub fn new(start: Instant, length: Timeout) -> Self {
        Self { at: start + length.0, length }
    }
}

/// Runs `work` until the step's deadline or the run's. A panic in it is a failure like any other.
pub async fn bounded<T>(
    entry: &Entry,
    run: Deadline,
    activity: &Activity,
    work: impl Future<Output = Result<T>>,
) -> Result<T> {
    let (at, limit) = match Instant::now() + entry.timeout.0 {
        at if at < run.at => (at, format!("the step's deadline of {} (`timeouts.{}`)", entry.timeout, entry.name)),
        _ => (run.at, format!("the run's deadline of {} (`timeout`)", run.length)),
    };
    until(at, &limit, activity, work).await
}

async fn until<T>(at: Instant, limit: &str, activity: &Activity, work: impl Future<Output = Result<T>>) -> Result<T> {
    // Pinned here so that its waits are still open when they are read.
    let mut work = pin!(activity.track(catching(work)));
    tokio::time::timeout_at(at, &mut work).await.unwrap_or_else(|_| {
        let failure =
            activity.unfinished().unwrap_or_else(|| Failure::new(Cause::Deadline, "still looking at the machine."));
        let fix = failure.fix.clone().unwrap_or("find what holds it up, or allow more time.".into());
        Err(failure.detail(format!("Gave up at {limit}.")).fix(fix))
    })
}

pub async fn catching<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    std::panic::AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Failure::new(Cause::Panic, format!("pcboot has a bug: {}.", text.unwrap_or("it panicked")))
            .fix("report it, with /var/log/pcboot.log. Running again is safe."))
    })
}

pub async fn prepare(step: Rc<dyn AnyStep>) -> Result<Plan<Task>> {
    let mut plan = step.prepare().await?;
    if plan.warnings.len() > MAX_WARNINGS {
        let more = plan.warnings.split_off(MAX_WARNINGS).len();
        plan.warnings.push(format!("and {more} more warnings."));
    }
    Ok(plan)
}

pub async fn carry_out(
    entry: &Entry,
    step: Rc<dyn AnyStep>,
    run: Deadline,
    activity: &Activity,
    halt: &Halt,
) -> Outcome {
    let work = async {
        let mut plan = tokio::select! {
            plan = prepare(step) => plan?,
            _ = halt.raised() => return Ok(Outcome::Stopped),
        };
        plan.warnings.drain(..).for_each(activity::warn);
        let done = if plan.actions().next().is_some() { Outcome::Changed } else { Outcome::Unchanged };
        for phase in plan.phases {
            let outcomes = join_all(phase.into_iter().map(|lane| run_lane(entry, lane, halt))).await;
            if let Some(early) = [Outcome::Failed, Outcome::Stopped].into_iter().find(|end| outcomes.contains(end)) {
                return Ok(early);
            }
        }
        Ok(done)
    };
    bounded(entry, run, activity, work).await.unwrap_or_else(|failure| {
        halt.raise(entry.name, failure);
        Outcome::Failed
    })
}

/// A failure halts the run at once, without waiting for the other lanes.
async fn run_lane(entry: &Entry, lane: Lane<Task>, halt: &Halt) -> Outcome {
    for Task { description, writes_disk, work } in lane.actions {
        if halt.fault().is_some() {
            return Outcome::Stopped;
        }
        tracing::info!("{}", description.summary);
        description.details.iter().for_each(|line| tracing::debug!("  {line}"));
        let work = async {
            if lane.optional.is_none() || writes_disk {
                return work.await;
            }
            let at = Instant::now() + OPTIONAL_PATIENCE.min(entry.timeout.0 / 2);
            until(at, "the limit for an optional entry", &Activity::nested(), work).await
        };
        let result = tokio::select! {
            result = work => result,
            _ = halt.raised(), if !writes_disk => return Outcome::Stopped,
        };
        match (result, &lane.optional) {
            (Ok(()), _) => {}
            (Err(failure), Some(path)) => {
                activity::warn(skipped(path, &failure));
                break;
            }
            (Err(failure), None) => {
                halt.raise(entry.name, failure);
                return Outcome::Failed;
            }
        }
    }
    Outcome::Changed
}
