//! Starting each step as soon as it has what it needs.

use std::rc::Rc;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tracing::Instrument;

use super::STEP_ENDED;
use super::apply::{self, Deadline, Halt};
use super::dispatch::Entry;
use super::record::{Outcome, Recorder};
use super::task::AnyStep;
use crate::host::activity::Activity;

pub struct Job {
    pub entry: Entry,
    pub step: Rc<dyn AnyStep>,
}

/// Returns when every step that started has ended. `succeeded` hears of each success.
pub async fn execute(
    jobs: &[Job],
    deadline: Deadline,
    halt: &Halt,
    recorder: &Recorder,
    succeeded: impl Fn(&'static str),
) {
    let mut unfinished: Vec<&str> = jobs.iter().map(|job| job.entry.name).collect();
    let (mut waiting, mut running): (Vec<&Job>, _) = (jobs.iter().collect(), FuturesUnordered::new());
    loop {
        let is_ready = |job: &mut &Job| {
            halt.fault().is_none()
                && !job.entry.needs.iter().chain(&job.entry.after).any(|name| unfinished.contains(name))
        };
        running.extend(waiting.extract_if(.., is_ready).map(|job| run(job, deadline, halt, recorder)));
        let Some((name, outcome)) = running.next().await else { return };
        if outcome.is_success() {
            unfinished.retain(|other| *other != name);
            succeeded(name);
        }
    }
}

async fn run(job: &Job, deadline: Deadline, halt: &Halt, recorder: &Recorder) -> (&'static str, Outcome) {
    let (name, activity) = (job.entry.name, Activity::default());
    let work = async {
        recorder.start(name);
        let outcome = apply::carry_out(&job.entry, job.step.clone(), deadline, &activity, halt).await;
        let took = recorder.end(name, outcome, activity.warnings());
        tracing::info!(name: STEP_ENDED, "{outcome} ({:.2} s)", took.as_secs_f64());
        (name, outcome)
    };
    work.instrument(tracing::info_span!("step", step = name)).await
}
