//! What a whole run does about its result, besides signalling it.

use std::time::Duration;

use super::record::Record;
use crate::aws::imds::Imds;
use crate::cluster::notices::{self, Notice};
use crate::cluster::{self, assigned, claims};
use crate::config::{Config, OnFailure};
use crate::failure::{Cause, Result};
use crate::host::files::Snapshot;
use crate::host::mounts::Mounts;
use crate::host::{state, systemd};
use crate::ids::{InstanceId, NodeType};

/// The head may be the very thing that has failed.
const HEAD_PATIENCE: Duration = Duration::from_secs(5);
const BOOTED: &str = "booted.json";

pub async fn has_booted(instance: &InstanceId) -> bool {
    Snapshot::take(state::instance_file(instance, BOOTED)).await.map_or(true, |file| file.content.is_some())
}

/// Leaves the record with the head, which outlives this instance. With `take_out`, also has the node set down.
pub async fn tell_head(config: &Config, record: &Record, take_out: bool) {
    let tell = async {
        let Some(instance) = &record.instance else { return Ok(()) };
        if config.node_type() == NodeType::Head || cluster::mounted_from(&Mounts::read().await?).is_none() {
            return Ok(());
        }
        let slurm = config.slurm.as_ref().filter(|_| config.node_type() == NodeType::Compute);
        let mut name = slurm.and_then(|slurm| cluster::node_name(slurm).ok());
        // An instance that does not hold its name must not touch what belongs to the one that does.
        if let Some(wanted) = &name
            && claims::verify(wanted, instance).await.is_err()
        {
            name = None;
        }
        notices::keep_run(name.as_deref().unwrap_or(instance), record).await?;
        let Some((name, fault)) = name.zip(record.failure.as_ref()).filter(|_| take_out) else { return Ok(()) };
        let reason = format!("{} failed [{}]: {}", fault.step, fault.failure.cause.name(), fault.failure.message);
        notices::post(&name, &Notice { instance: instance.clone(), reason, in_service: has_booted(instance).await })
            .await
    };
    let result: std::result::Result<Result<()>, _> = tokio::time::timeout(HEAD_PATIENCE, tell).await;
    if let Some(why) =
        result.map_or(Some("it does not answer.".into()), |result| result.err().map(|failure| failure.message))
    {
        tracing::warn!("warning: the head has no record of this run: {why}");
    }
}

pub async fn note_boot(record: &Record) -> Result<()> {
    let Some(instance) = &record.instance else { return Ok(()) };
    if has_booted(instance).await {
        return Ok(());
    }
    state::save(&state::instance_file(instance, BOOTED), &serde_json::json!({"at": record.started})).await
}

/// A node that has once booted may have jobs, and is never shut down.
pub async fn apply_on_failure(config: &Config, record: &Record, imds: &Imds) -> Result<()> {
    let (Some(instance), Some(fault)) = (&record.instance, &record.failure) else { return Ok(()) };
    // Even one that never reached its head, which may be gone and so will never end it.
    let is_launched =
        async || config.node_type() == NodeType::Compute && matches!(assigned::own_name(imds).await, Ok(Some(_)));
    let shuts_down = match config.on_failure {
        Some(choice) => choice == OnFailure::Shutdown,
        None => is_launched().await,
    };
    if !shuts_down || fault.failure.cause == Cause::Interrupted || has_booted(instance).await {
        return Ok(());
    }
    tracing::info!("shutting down, as `on_failure` says");
    systemd::systemctl(["poweroff", "--no-block"]).run().await.map(drop)
}
