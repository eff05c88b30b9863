//! `pcboot status`.

use std::time::Duration;

use clap::Args;

use super::{output, source};
use crate::aws::Session;
use crate::cluster::notices;
use crate::engine::record::Record;
use crate::failure::{Cause, Failure, Result};
use crate::host::retry::{Pace, persist};
use crate::host::state;
use crate::ids::NodeName;

/// How long `--wait` allows for a run to start. Once it has, its own deadline ends the wait.
const START_PATIENCE: Duration = Duration::from_secs(600);

#[derive(Args)]
pub struct Which {
    /// Another node's last run, by its Slurm name or instance id, even after the instance is gone
    #[arg(long, value_name = "NAME")]
    node: Option<NodeName>,
}

impl Which {
    /// The boot's record, and that of a step which was run after it.
    pub async fn records(&self) -> Result<(Record, Option<Record>)> {
        match &self.node {
            Some(name) => Ok((node_record(name).await?, None)),
            None => own_records().await,
        }
    }
}

#[derive(Args)]
pub struct Status {
    #[command(flatten)]
    which: Which,
    /// Wait for the run to end, and up to ten minutes for it to start
    #[arg(long, conflicts_with = "node")]
    wait: bool,
}

impl Status {
    pub async fn run(self, json: bool) -> Result<u8> {
        let records =
            || persist(START_PATIENCE, || self.which.records(), |failure| self.wait && failure.cause == Cause::NoRun);
        let ((mut record, mut later), mut pace) = (records().await?, Pace::new());
        while self.wait && record.elapsed_ms.is_none() {
            pace.pause().await;
            (record, later) = records().await?;
        }
        if json {
            output::json(&record);
        } else {
            let later = later.map(|step| format!("\nLater, {}\n{}", headline(&step), causes(&step)));
            // Another machine may have written this text.
            output::text(
                &(describe(&record) + &later.unwrap_or_default()).replace(|c: char| c.is_control() && c != '\n', " "),
            );
        }
        Ok(record.exit_code())
    }
}

async fn node_record(name: &NodeName) -> Result<Record> {
    notices::run(name).await?.ok_or_else(|| {
        Failure::new(Cause::NoRun, format!("the cluster has no record of {name}."))
            .fix("a node that never reached the head tells only its console: see `aws ec2 get-console-output`.")
    })
}

async fn own_records() -> Result<(Record, Option<Record>)> {
    match (own_record(true).await?, own_record(false).await?) {
        (Some(boot), step) => Ok((boot.clone(), step.filter(|step| boot.started < step.started))),
        (None, Some(step)) => Ok((step, None)),
        (None, None) => Err(Failure::new(Cause::NoRun, "pcboot has not run on this instance.")
            .fix("if user-data should have started it, see `cloud-init status --long`.")),
    }
}

/// A record that came with the AMI is not this instance's.
async fn own_record(whole_run: bool) -> Result<Option<Record>> {
    let Some(record) = Record::load(whole_run).await? else { return Ok(None) };
    if record.boot_id == state::boot_id() {
        return Ok(Some(record));
    }
    let instance = source::instance_id(&Session::default()).await;
    Ok((instance.is_none() || instance == record.instance).then_some(record))
}

fn headline(record: &Record) -> String {
    let command = record.only.as_ref().map_or("run".into(), |name| format!("step {name}"));
    let result = match record.elapsed_ms.map(output::seconds) {
        None => "is still running".into(),
        Some(took) if record.exit_code() == 0 => format!("succeeded in {took}"),
        Some(took) => format!("failed after {took}"),
    };
    let instance = record.instance.as_ref().map(|id| format!(" on {id}")).unwrap_or_default();
    format!("`pcboot {command}` {result}. It started at {:.0}{instance}, with {}.", record.started, record.config)
}

fn causes(record: &Record) -> String {
    let warnings =
        record.steps.iter().flat_map(|step| step.warnings.iter().map(|w| format!("{} warns: {w}\n", step.name)));
    let failure = record.failure.iter().map(|fault| format!("{fault}\n"));
    warnings.chain(failure).chain(record.undelivered.iter().map(|failure| failure.report("signal") + "\n")).collect()
}

fn describe(record: &Record) -> String {
    let rows = record.steps.iter().map(|step| {
        let took = step.start_ms.zip(step.end_ms).map(|(start, end)| output::seconds(end.saturating_sub(start)));
        let start = step.start_ms.map(output::seconds);
        [step.name.clone(), step.outcome.to_string(), start.unwrap_or_default(), took.unwrap_or_default()]
    });
    let table = if record.steps.is_empty() {
        String::new()
    } else {
        output::table(["STEP", "OUTCOME", "START", "TOOK"], rows) + "\n"
    };
    format!("{}\n\n{table}{}", headline(record), causes(record))
}
