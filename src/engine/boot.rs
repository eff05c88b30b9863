//! One real run from start to finish: the lock, the record, the steps and the signals.

use std::cell::RefCell;
use std::path::PathBuf;

use tokio::signal::unix::{SignalKind, signal};
use tokio::time::Instant;

use super::apply::{self, Deadline, Halt};
use super::catalog::Context;
use super::dispatch::{self, Entry};
use super::executor::{self, Job};
use super::record::{Fault, Record, Recorder};
use super::signals::Signals;
use super::{aftermath, published};
use crate::aws::Session;
use crate::config::{Config, Document, Event, Target};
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
    pub lock: &'a RunLock,
}

/// Where a run leaves its config for later commands.
pub fn saved_config(instance: &InstanceId) -> PathBuf {
    state::instance_file(instance, "config.yaml")
}

pub async fn run(request: Request<'_>) -> Record {
    let Request { document, config, entries, only, targets, session, lock } = request;
    // On a compute or login node, this grows by the head's config after the first step.
    let settings = RefCell::new(config.clone().unwrap_or_default());
    let (start, halt) = (Instant::now(), Halt::default());
    let deadline = || Deadline::new(start, settings.borrow().run_timeout());
    let signals = Signals::new(session.clone(), targets, dispatch::names(settings.borrow().node_type()));
    tokio::task::spawn_local(halt_on_termination(halt.clone()));

    let recorder = Recorder::new(only, &document.origin, &entries, session.imds.clone());
    let is_boot = only.is_none() && config.is_ok();
    let execute = async |context: &Context<'_>, entries: &[Entry]| {
        let jobs = jobs(context, entries, &halt);
        let has_hook = !context.config.hooks(Event::Configured).is_empty();
        let hook = entries.iter().position(|entry| has_hook && entry.name == Event::Configured.step());
        let (before, after) = jobs.split_at(hook.unwrap_or(jobs.len()));
        executor::execute(before, deadline(), &halt, &recorder, |step| signals.step_succeeded(step)).await;
        hook.inspect(|_| lock.admit_reports());
        executor::execute(after, deadline(), &halt, &recorder, |step| signals.step_succeeded(step)).await;
    };
    let steps = async {
        let (mut context, mut rest) = (Context::new(config.clone()?, only, session.clone()), entries.clone());
        recorder.save().await?;
        if entries[0].name == dispatch::FIRST {
            execute(&context, &entries[..1]).await;
            if halt.fault().is_some() {
                return Ok(());
            }
            context.config = published::complete(&context.config, &session.imds).await?.unwrap_or(context.config);
            settings.replace(context.config.clone());
            let whole = dispatch::select(&context.config, only)?;
            recorder.expect(&whole);
            rest = whole[1..].into();
        }
        let keeping = async { if is_boot { keep_config(document, &session).await } else { Ok(()) } };
        warn_of(tokio::join!(keeping, execute(&context, &rest)).0);
        // Before any signal, and also after `step slurmd`: from here on the node may be given work.
        if halt.fault().is_none() && only.is_none_or(|step| step == "slurmd") {
            warn_of(aftermath::note_boot(&recorder.snapshot()).await);
        }
        Ok(())
    };
    let work = async {
        if let Err(failure) = apply::catching(steps).await {
            halt.raise(if failure.cause == Cause::BadConfig { "config" } else { "run" }, failure);
        }
    };
    let save = async |take_out: bool| {
        warn_of(recorder.save().await);
        if is_boot {
            let config = settings.borrow().clone();
            aftermath::tell_head(&config, &recorder.snapshot(), take_out).await;
        }
    };
    // The cause is on the console and on disk before the signal leaves, since a rollback deletes the node.
    let report = async |fault: Fault| {
        tracing::error!("{fault}");
        recorder.update(|record| record.failure = Some(fault.clone()));
        save(true).await;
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
    recorder.update(|record| (record.undelivered, record.elapsed_ms) = (undelivered, Some(recorder.now_ms())));
    save(false).await;
    let (record, config) = (recorder.snapshot(), settings.borrow().clone());
    if is_boot {
        warn_of(aftermath::apply_on_failure(&config, &record, &session.imds).await);
    }
    record
}

/// For a failure that must not displace the run's own result.
fn warn_of(result: Result<()>) {
    result.unwrap_or_else(|failure| tracing::warn!("warning: {}", failure.message));
}

/// Builds the steps, and halts the run before any of them starts if one lacks a program.
fn jobs(context: &Context, entries: &[Entry], halt: &Halt) -> Vec<Job> {
    let jobs: Vec<_> = entries.iter().map(|entry| Job { entry: entry.clone(), step: context.build(entry) }).collect();
    let missing =
        |job: &Job| Some((job.entry.name, job.step.programs().iter().find_map(|program| program.find().err())?));
    jobs.iter().filter_map(missing).for_each(|(step, failure)| halt.raise(step, failure));
    jobs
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
async fn keep_config(document: &Document, session: &Session) -> Result<()> {
    let Some(identity) = session.imds.known_identity() else { return Ok(()) };
    let (path, text) = (saved_config(&identity.instance_id), document.text.clone());
    blocking(move || files::write(&path, text.as_bytes(), 0o600)).await
}
