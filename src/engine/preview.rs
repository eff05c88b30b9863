//! A dry run: the same observing and planning, and no applying.

use serde::Serialize;
use tracing::Instrument;

use super::apply::{self, Deadline};
use super::dispatch::{Context, Entry};
use super::record::Fault;
use crate::config::Timeout;
use crate::host::activity::Activity;
use crate::steps::Description;

#[derive(Serialize)]
pub struct Preview {
    pub steps: Vec<StepPreview>,
    /// Where a real run would stop.
    pub failure: Option<Fault>,
}

#[derive(Serialize)]
pub struct StepPreview {
    pub name: &'static str,
    pub actions: Vec<Description>,
    pub warnings: Vec<String>,
}

pub async fn preview(entries: &[Entry], context: &Context, timeout: Timeout) -> Preview {
    let deadline = Deadline::after(timeout);
    let mut preview = Preview { steps: Vec::new(), failure: None };
    let steps: Vec<_> = entries.iter().map(|entry| entry.build(context)).collect();
    // One at a time, since what a step learns from EC2 can be evidence for the next.
    for (entry, step) in entries.iter().zip(steps) {
        let work = async {
            step.programs().iter().try_for_each(|program| program.find().map(drop))?;
            apply::prepare(step).await
        };
        let activity = Activity::default();
        match apply::bounded(entry, deadline, &activity, work)
            .instrument(tracing::info_span!("step", step = entry.name))
            .await
        {
            Ok(plan) => {
                let actions = plan.actions().map(|task| task.description.clone()).collect();
                preview.steps.push(StepPreview { name: entry.name, actions, warnings: plan.warnings });
            }
            Err(failure) => return Preview { failure: Some(Fault { step: entry.name.into(), failure }), ..preview },
        }
    }
    preview
}
