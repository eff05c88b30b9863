//! The steps that decided how long a run took.

use super::record::{Record, StepRecord};

/// From the step that ended last, back through whichever step each one waited for longest.
pub fn critical_path(record: &Record) -> Vec<&StepRecord> {
    let latest = |among: &dyn Fn(&StepRecord) -> bool| {
        record.steps.iter().filter(|step| step.end_ms.is_some() && among(step)).max_by_key(|step| step.end_ms)
    };
    let before = |step: &&StepRecord| latest(&|other| step.after.contains(&other.name));
    // The record may be another machine's, so a loop in it must not be followed for ever.
    let mut path: Vec<_> = std::iter::successors(latest(&|_| true), before).take(record.steps.len()).collect();
    path.reverse();
    path
}
