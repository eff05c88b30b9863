//! The durable record of the last run, which `pcboot status` reads. It holds no secrets.

use std::cell::{Cell, RefCell};
use std::fmt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::dispatch::{Entry, FIRST};
use crate::aws::imds::Imds;
use crate::failure::{Cause, Failure, Result};
use crate::host::{files, state};
use crate::ids::InstanceId;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    NotStarted,
    Running,
    Changed,
    Unchanged,
    Failed,
    /// Cut short by a failure elsewhere.
    Stopped,
}

impl Outcome {
    pub fn is_success(self) -> bool {
        matches!(self, Self::Changed | Self::Unchanged)
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::NotStarted => "not started",
            Self::Running => "running",
            Self::Changed => "changed",
            Self::Unchanged => "unchanged",
            Self::Failed => "failed",
            Self::Stopped => "stopped",
        })
    }
}

/// A failure, and the step or the part of the run that it happened in.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    pub step: String,
    #[serde(flatten)]
    pub failure: Failure,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.failure.report(&self.step))
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct StepRecord {
    pub name: String,
    pub outcome: Outcome,
    /// Since the start of the run.
    pub start_ms: Option<u64>,
    pub end_ms: Option<u64>,
    pub warnings: Vec<String>,
    /// The steps that it had to wait for, if they ran.
    #[serde(default)]
    pub after: Vec<String>,
}

impl StepRecord {
    fn new(entry: &Entry) -> Self {
        let first = (entry.name != FIRST).then_some(&FIRST);
        let after = entry.needs.iter().chain(&entry.after).chain(first).map(|name| name.to_string()).collect();
        Self {
            after,
            name: entry.name.into(),
            outcome: Outcome::NotStarted,
            start_ms: None,
            end_ms: None,
            warnings: Vec::new(),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    /// The step that `pcboot step` was asked for, or absent for `pcboot run`.
    pub only: Option<String>,
    /// Where the config came from.
    pub config: String,
    pub instance: Option<InstanceId>,
    pub boot_id: String,
    pub pid: u32,
    pub started: jiff::Timestamp,
    /// Absent until the run ends.
    pub elapsed_ms: Option<u64>,
    pub steps: Vec<StepRecord>,
    pub failure: Option<Fault>,
    pub undelivered: Vec<Failure>,
}

/// A later `pcboot step` does not displace the record of the boot.
pub fn path(whole_run: bool) -> PathBuf {
    Path::new(state::DIRECTORY).join(if whole_run { "last-run.json" } else { "last-step.json" })
}

impl Record {
    pub async fn load(whole_run: bool) -> Result<Option<Self>> {
        let mut record: Option<Self> = state::load(&path(whole_run)).await?;
        if let Some(dead) = record.take_if(|record| record.elapsed_ms.is_none() && !record.is_alive()) {
            // It may have finished, and written its last record, since the first look.
            record = state::load(&path(whole_run)).await?;
            record.iter_mut().filter(|now| now.elapsed_ms.is_none() && now.pid == dead.pid).for_each(Self::mark_killed);
        }
        Ok(record)
    }

    fn is_alive(&self) -> bool {
        let command = files::attribute(format!("/proc/{}/cmdline", self.pid));
        self.boot_id == state::boot_id() && command.is_some_and(|command| command.contains("pcboot"))
    }

    fn mark_killed(&mut self) {
        let mut running = self.steps.iter_mut().filter(|step| step.outcome == Outcome::Running).peekable();
        let step = running.peek().map_or("run".into(), |step| step.name.clone());
        running.for_each(|step| step.outcome = Outcome::Stopped);
        let failure =
            Failure::new(Cause::Interrupted, "pcboot was killed, or the machine went down.").fix("run again.");
        self.failure.get_or_insert(Fault { step, failure });
        self.elapsed_ms = Some(self.steps.iter().filter_map(|step| step.end_ms.or(step.start_ms)).max().unwrap_or(0));
    }

    pub fn exit_code(&self) -> u8 {
        let changed = self.steps.iter().any(|step| step.outcome == Outcome::Changed);
        match &self.failure {
            Some(_) if changed => 1,
            Some(fault) => fault.failure.exit_code(),
            None => u8::from(!self.undelivered.is_empty()),
        }
    }
}

/// Keeps a record up to date on disk without holding any step up.
#[derive(Clone)]
pub struct Recorder(Rc<Shared>);

struct Shared {
    record: RefCell<Record>,
    start: Instant,
    imds: Imds,
    dirty: Cell<bool>,
    writing: Mutex<()>,
}

impl Recorder {
    pub fn new(only: Option<&str>, config: &str, entries: &[Entry], imds: Imds) -> Self {
        let record = Record {
            only: only.map(str::to_owned),
            config: config.into(),
            instance: state::firmware_instance_id(),
            boot_id: state::boot_id(),
            pid: std::process::id(),
            started: jiff::Timestamp::now(),
            elapsed_ms: None,
            steps: entries.iter().map(StepRecord::new).collect(),
            failure: None,
            undelivered: Vec::new(),
        };
        Self(Rc::new(Shared {
            record: record.into(),
            start: Instant::now(),
            imds,
            dirty: true.into(),
            writing: Mutex::default(),
        }))
    }

    /// Revises the list of steps, keeping what is known of those that have run.
    pub fn expect(&self, entries: &[Entry]) {
        self.update(|record| {
            let known = |entry: &Entry| {
                record.steps.iter().find(|step| step.name == entry.name && step.start_ms.is_some()).cloned()
            };
            record.steps = entries.iter().map(|entry| known(entry).unwrap_or_else(|| StepRecord::new(entry))).collect();
        });
    }

    pub fn now_ms(&self) -> u64 {
        self.0.start.elapsed().as_millis() as u64
    }

    pub fn update<T>(&self, change: impl FnOnce(&mut Record) -> T) -> T {
        self.0.dirty.set(true);
        change(&mut self.0.record.borrow_mut())
    }

    pub fn start(&self, name: &str) {
        self.update_step(name, |step, now| (step.outcome, step.start_ms) = (Outcome::Running, Some(now)));
    }

    /// Returns how long the step took.
    pub fn end(&self, name: &str, outcome: Outcome, warnings: Vec<String>) -> Duration {
        let mut took = 0;
        self.update_step(name, |step, now| {
            (step.outcome, step.end_ms, step.warnings) = (outcome, Some(now), warnings);
            took = now - step.start_ms.unwrap_or(now);
        });
        Duration::from_millis(took)
    }

    fn update_step(&self, name: &str, change: impl FnOnce(&mut StepRecord, u64)) {
        self.update(|record| {
            record.steps.iter_mut().find(|step| step.name == name).map(|step| change(step, self.now_ms()))
        });
        let recorder = self.clone();
        // A write that fails leaves the record dirty, and the last one of the run reports it.
        tokio::task::spawn_local(async move { drop(recorder.save().await) });
    }

    /// Returns once every update so far is on disk.
    pub async fn save(&self) -> Result<()> {
        let _writing = self.0.writing.lock().await;
        if !self.0.dirty.replace(false) {
            return Ok(());
        }
        let record = self.snapshot();
        state::save(&path(record.only.is_none()), &record).await.inspect_err(|_| self.0.dirty.set(true))
    }

    pub fn snapshot(&self) -> Record {
        let mut record = self.0.record.borrow().clone();
        record.instance = self.0.imds.known_identity().map(|identity| identity.instance_id.clone()).or(record.instance);
        record
    }
}
