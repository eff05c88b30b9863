//! Who is told what, and when. The trap is that one early SUCCESS completes a resource whose Count is 1.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, OnceCell};
use tokio::task::JoinHandle;

use super::delivery;
use super::record::Fault;
use crate::aws::Session;
use crate::aws::cloudformation::Signal;
use crate::config::{Address, Target};
use crate::failure::{Cause, Failure, Result};
use crate::host::state;
use crate::ids::InstanceId;

/// How long a gate's FAILURE waits for the ones that name the cause, which the rollback would shut out.
const CAUSE_HEAD_START: Duration = Duration::from_secs(3);
const MAX_REASON: usize = 1000;
const FILE: &str = "signals.json";

/// The successes that this instance has delivered.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Delivered {
    signals: BTreeSet<String>,
}

#[derive(Clone)]
pub struct Signals(Rc<Shared>);

struct Shared {
    session: Session,
    targets: Vec<Target>,
    /// The node type's whole list, whichever steps are running.
    steps: Vec<&'static str>,
    delivered: OnceCell<Mutex<Delivered>>,
    in_flight: RefCell<Vec<JoinHandle<Result<()>>>>,
}

/// A handle's URL is a secret, so it is known by its digest.
fn key(target: &Target, id: &str) -> String {
    match &target.address {
        Address::Resource { stack, resource } => format!("{stack} {resource} {id}"),
        Address::Handle(url) => {
            format!("{} {id}", state::digest(url.expose()))
        }
    }
}

impl Signals {
    pub fn new(session: Session, targets: Vec<Target>, steps: Vec<&'static str>) -> Self {
        Self(Rc::new(Shared { session, targets, steps, delivered: OnceCell::new(), in_flight: RefCell::default() }))
    }

    /// Tells the targets that hear this step, in the background.
    pub fn step_succeeded(&self, step: &'static str) {
        let Some(position) = self.0.steps.iter().position(|name| *name == step) else { return };
        for target in self.0.targets.iter().filter(|target| target.hears_step(position)) {
            let (signals, target) = (self.clone(), target.clone());
            let send =
                async move { signals.send(&target, &format!("-{step}"), true, &format!("{step} is done")).await };
            self.0.in_flight.borrow_mut().push(tokio::task::spawn_local(send));
        }
    }

    /// Waits for the steps' signals, and returns those that were not delivered.
    pub async fn drain(&self) -> Vec<Failure> {
        let results = join_all(self.0.in_flight.take()).await;
        results.into_iter().filter_map(|result| result.ok()?.err()).collect()
    }

    /// Gives every target its last signal. A gate does not wait for a wait condition that is slow to start.
    pub async fn boot_succeeded(&self) -> Vec<Failure> {
        let last = |gates: bool| self.send_to(gates, "", true, "The node is ready.");
        let (gates, others) = tokio::join!(last(true), async {
            let mut failures = self.drain().await;
            // A target that has the last signal is never signalled again, so it must not come before the others.
            if failures.is_empty() {
                failures = last(false).await;
            }
            failures
        });
        [gates, others].concat()
    }

    pub async fn failed(&self, fault: &Fault) -> Vec<Failure> {
        let Failure { cause, message, details, fix } = &fault.failure;
        let fix = fix.iter().map(|fix| format!("Fix: {fix}"));
        let words: Vec<_> = [format!("{} failed [{}]: {message}", fault.step, cause.name())]
            .into_iter()
            .chain(fix)
            .chain(details.clone())
            .collect();
        let reason = format!("{:.MAX_REASON$}", words.join(" "));
        let suffix = format!("-{}-{}", fault.step, cause.name());
        // Successes on their way go first if they can, so that the stack's events read in order.
        let _ = tokio::time::timeout(Duration::from_secs(1), self.drain()).await;
        let mut with_cause = std::pin::pin!(self.send_to(false, &suffix, false, &reason));
        let gates = self.send_to(true, "", false, &reason);
        match tokio::time::timeout(CAUSE_HEAD_START, &mut with_cause).await {
            Ok(failures) => [failures, gates.await].concat(),
            Err(_) => <[_; 2]>::from(tokio::join!(with_cause, gates)).concat(),
        }
    }

    async fn send_to(&self, gates: bool, suffix: &str, success: bool, reason: &str) -> Vec<Failure> {
        let targets = self.0.targets.iter().filter(|target| target.is_gate() == gates);
        let results = join_all(targets.map(|target| self.send(target, suffix, success, reason))).await;
        results.into_iter().filter_map(Result::err).collect()
    }

    async fn send(&self, target: &Target, suffix: &str, success: bool, reason: &str) -> Result<()> {
        let no_id = |inner| {
            Failure::new(Cause::SignalUndelivered, format!("cannot signal {}.", target.address)).because(&inner)
        };
        let instance = &self.0.session.imds.identity().await.map_err(no_id)?.instance_id;
        let signal = Signal { id: format!("{instance}{suffix}"), success, reason: reason.into(), data: String::new() };
        let delivered = self.delivered(instance).await;
        let (last, this) = (key(target, instance), key(target, &signal.id));
        if delivered.lock().await.signals.iter().any(|key| *key == last || *key == this) {
            return Ok(());
        }
        delivery::deliver(&self.0.session, &target.address, &signal).await?;
        let what = format!("sent {} {} to {}", signal.status(), signal.id, target.address);
        if success && !suffix.is_empty() {
            tracing::debug!("{what}")
        } else {
            tracing::info!("{what}")
        }
        if success {
            let mut delivered = delivered.lock().await;
            delivered.signals.insert(this);
            // Forgetting costs only a repeat, which CloudFormation ignores.
            if let Err(failure) = state::save(&state::instance_file(instance, FILE), &*delivered).await {
                tracing::warn!("warning: {}", failure.message);
            }
        }
        Ok(())
    }

    /// A record that cannot be read must not keep the stack from hearing.
    async fn delivered(&self, instance: &InstanceId) -> &Mutex<Delivered> {
        let load = || async {
            Mutex::new(state::load(&state::instance_file(instance, FILE)).await.ok().flatten().unwrap_or_default())
        };
        self.0.delivered.get_or_init(load).await
    }
}
