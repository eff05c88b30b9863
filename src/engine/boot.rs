//! One real run from start to finish: the lock, the record, the steps and the signals.

use std::path::PathBuf;

use tokio::signal::unix::{SignalKind, signal};

use super::apply::{self, Deadline, Halt};
use super::dispatch::{self, Context, Entry};
use super::executor::{self, Job};
use super::record::{Fault, Record, Recorder};
use super::signals::Signals;
use crate::aws::Session;
use crate::config::{Config, Document, Target};
use crate::failure::{Cause, Failure, Result};
use crate::host::lock::RunLock;
use crate::host::{blocking, files, state};
use crate::ids::InstanceId;

pub struct Request<'a> {
    pub document: &'a Document,
    /// A config that could not be read fails the run, and the stack hears of it like any other failure.
    pub config: Result<Config>,
    pub entries: Vec<Entry>,
    /// The step that was asked for, or `None` for the whole boot.
    pub only: Option<&'a str>,
    pub targets: Vec<Target>,
    pub session: Session,
}

/// Where a run leaves its config for later commands.
pub fn saved_config(instance: &InstanceId) -> PathBuf {
    state::instance_file(instance, "config.yaml")
}

pub async fn run(request: Request<'_>) -> Record {
    let Request { document, config, entries, only, targets, session } = request;
    let settings = config.clone().unwrap_or_default();
    let (deadline, halt) = (Deadline::after(settings.run_timeout()), Halt::default());
    let signals = Signals::new(session.clone(), targets, dispatch::names(settings.node_type()));
    tokio::task::spawn_local(halt_on_termination(halt.clone()));

    let lock = tokio::select! {
        lock = RunLock::acquire(deadline.remaining()) => lock,
        fault = halt.raised() => Err(fault.failure),
    };
    let recorder = Recorder::new(only, &document.origin, &entries, session.imds.clone());
    // Without the lock, the record on disk belongs to the run that holds it.
    let save = async || {
        if lock.is_ok()
            && let Err(failure) = recorder.save().await
        {
            tracing::warn!("warning: {}", failure.message);
        }
    };
    let work = async {
        let steps = async {
            lock.as_ref().map_err(Failure::clone)?;
            let context = Context::new(config.clone()?, session.clone());
            let jobs: Vec<_> = entries.iter().map(|entry| Job { entry: *entry, step: entry.build(&context) }).collect();
            if programs_are_installed(&jobs, &halt) {
                recorder.save().await?;
                executor::execute(&jobs, deadline, &halt, &recorder, |step| signals.step_succeeded(step)).await;
            }
            Ok(())
        };
        if let Err(failure) = apply::catching(steps).await {
            halt.raise(if failure.cause == Cause::BadConfig { "config" } else { "run" }, failure);
        }
    };
    // The cause is on the console and on disk before the signal leaves, since a rollback deletes the node.
    let report = async |fault: Fault| {
        tracing::error!("{fault}");
        recorder.update(|record| record.failure = Some(fault.clone()));
        save().await;
        signals.failed(&fault).await
    };

    let mut work = std::pin::pin!(work);
    let undelivered = tokio::select! {
        biased;
        // A disk write in progress may finish, but the stack does not wait for it.
        fault = halt.raised() => tokio::join!(report(fault), work).0,
        () = &mut work => match halt.fault() {
            Some(fault) => report(fault).await,
            None if only.is_some() => signals.drain().await,
            None => signals.boot_succeeded().await,
        },
    };
    undelivered.iter().for_each(|failure| tracing::error!("{}", failure.report("signal")));
    if only.is_none() && config.is_ok() && lock.is_ok() {
        keep_config(document, &session).await;
    }
    recorder.update(|record| (record.undelivered, record.elapsed_ms) = (undelivered, Some(recorder.now_ms())));
    save().await;
    recorder.snapshot()
}

fn programs_are_installed(jobs: &[Job], halt: &Halt) -> bool {
    let missing =
        |job: &Job| Some((job.entry.name, job.step.programs().iter().find_map(|program| program.find().err())?));
    jobs.iter().filter_map(missing).for_each(|(step, failure)| halt.raise(step, failure));
    halt.fault().is_none()
}

/// Installs the handlers at once, and returns the wait for them.
fn halt_on_termination(halt: Halt) -> impl Future<Output = ()> {
    let handlers =
        [(SignalKind::terminate(), "SIGTERM"), (SignalKind::interrupt(), "SIGINT"), (SignalKind::hangup(), "SIGHUP")]
            .map(|(kind, name)| signal(kind).map(|handler| (handler, name)));
    async move {
        let waits = handlers
            .into_iter()
            .flatten()
            .map(|(mut handler, name)| Box::pin(async move { handler.recv().await.map(|()| name) }));
        if let (Some(name), ..) = futures_util::future::select_all(waits).await {
            halt.raise("run", Failure::new(Cause::Interrupted, format!("pcboot received {name}.")).fix("run again."));
        }
    }
}

/// Only root may read it, since it can hold a handle's URL.
async fn keep_config(document: &Document, session: &Session) {
    let Some(identity) = session.imds.known_identity() else { return };
    let (path, text) = (saved_config(&identity.instance_id), document.text.clone());
    if let Err(failure) = blocking(move || files::write(&path, text.as_bytes(), 0o600)).await {
        tracing::warn!("warning: {}", failure.message);
    }
}
