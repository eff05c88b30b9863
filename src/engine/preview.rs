//! A dry run: the same observing and planning, and no applying.

use serde::Serialize;
use tokio::time::Instant;
use tracing::Instrument;

use super::apply::{self, Deadline};
use super::catalog::Context;
use super::dispatch::{self, Entry};
use super::published;
use super::record::Fault;
use crate::failure::Result;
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

pub async fn preview(mut context: Context<'_>) -> Result<Preview> {
    let deadline = Deadline::new(Instant::now(), context.config.run_timeout());
    let mut preview = Preview { steps: Vec::new(), failure: None };
    let mut entries = dispatch::select(&context.config, context.only)?;
    if entries[0].name == dispatch::FIRST {
        let is_fine = preview.add(&entries[0], &context, deadline).await;
        // The rest cannot be planned before the head's config can be read.
        let is_ready = is_fine && preview.steps[0].actions.is_empty();
        let Some(config) = (if is_ready { published::complete(&context.config, &context.imds()).await? } else { None })
        else {
            return Ok(preview);
        };
        entries = dispatch::select(&config, context.only)?.split_off(1);
        context.config = config;
    }
    // One at a time, since what a step learns from EC2 can be evidence for the next.
    for entry in &entries {
        if !preview.add(entry, &context, deadline).await {
            break;
        }
    }
    Ok(preview)
}

impl Preview {
    /// Returns whether a real run would go on.
    async fn add(&mut self, entry: &Entry, context: &Context<'_>, deadline: Deadline) -> bool {
        let (step, activity) = (context.build(entry), Activity::default());
        let work = async {
            step.programs().iter().try_for_each(|program| program.find().map(drop))?;
            apply::prepare(step).await
        };
        match apply::bounded(entry, deadline, &activity, work)
            .instrument(tracing::info_span!("step", step = entry.name))
            .await
        {
            Ok(plan) => {
                let actions = plan.actions().map(|task| task.description.clone()).collect();
                self.steps.push(StepPreview { name: entry.name, actions, warnings: plan.warnings });
            }
            Err(failure) => self.failure = Some(Fault { step: entry.name.into(), failure }),
        }
        self.failure.is_none()
    }
}
