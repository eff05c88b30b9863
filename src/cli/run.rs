//! `pcboot run` and `pcboot step`.

use clap::Args;

use super::source::{self, Choice};
use super::unattended::{self, Caller};
use super::{logging, output};
use crate::aws::Session;
use crate::config::{Config, Document};
use crate::engine::boot::{self, Request};
use crate::engine::catalog::Context;
use crate::engine::dispatch;
use crate::engine::preview::{Preview, preview};
use crate::engine::record::{Outcome, Record};
use crate::failure::Result;
use crate::host::lock::RunLock;

#[derive(Args)]
struct Run {
    #[command(flatten)]
    choice: Choice,
    /// Print the plan and change nothing
    #[arg(long)]
    dry_run: bool,
}

#[derive(Args)]
pub struct Boot {
    #[command(flatten)]
    run: Run,
    /// As pcboot.service: do nothing unless /etc/pcboot/config.yaml exists, or user-data is a config that this
    /// instance has yet to boot from
    #[arg(long, conflicts_with = "config")]
    at_boot: bool,
}

#[derive(Args)]
pub struct Step {
    /// The step; `pcboot steps` lists them
    name: String,
    #[command(flatten)]
    run: Run,
    /// Report the step to the config's signal targets; this never completes a gate
    #[arg(long)]
    signal: bool,
}

impl Step {
    pub async fn run(self, json: bool) -> Result<u8> {
        self.run.start(Some(&self.name), self.signal, None, json).await
    }
}

impl Boot {
    pub async fn run(self, json: bool) -> Result<u8> {
        self.run.start(None, true, Caller::of(self.at_boot, &self.run.choice), json).await
    }
}

impl Run {
    async fn start(&self, only: Option<&str>, signal: bool, caller: Option<Caller>, json: bool) -> Result<u8> {
        let (session, mut for_unit) = (Session::default(), None);
        if let Some(Caller::Unit) = caller {
            for_unit = unattended::config_for_unit(&session).await?;
            if for_unit.is_none() {
                tracing::info!("there is no config to boot from");
                return Ok(0);
            }
        }
        if !self.dry_run {
            super::require_root("change this machine")?;
            logging::keep();
        }
        let can_read_again = for_unit.is_none() && !self.choice.is_stdin();
        let mut document = match for_unit.inspect(|document| tracing::info!("config: {}", document.origin)) {
            Some(document) => document,
            None => self.document(only, &session).await?,
        };
        let undone = document.left_undone();
        if only.is_none() && !undone.is_empty() {
            tracing::warn!(
                "This is ParallelCluster's config. pcboot does only its storage work, and not:\n  {}",
                undone.join("\n  ")
            );
        }
        let select =
            |config: &Result<Config>| config.as_ref().map_or(Ok(Vec::new()), |config| dispatch::select(config, only));
        let mut config = self.choice.parse(&document);
        let memory_only = matches!(&select(&config)?[..], [entry] if entry.name == "realmemory");
        if self.dry_run {
            return Ok(show_preview(&preview(Context::new(config?, only, session)).await?, json));
        }
        // A run that never gets the lock signals nothing: the answer belongs to the one that has it.
        let lock = RunLock::acquire(memory_only, config.clone().unwrap_or_default().run_timeout().0).await?;
        if lock.waited && can_read_again {
            document = self.document(only, &session).await?;
            config = self.choice.parse(&document);
        }
        if let Some(caller) = caller
            && let Some(record) = caller.take_result(&document).await?
        {
            tracing::info!("this config has already been run since the machine started");
            record.failure.iter().for_each(|fault| tracing::error!("{fault}"));
            return Ok(show_result(&record, json));
        }
        let mut targets =
            config.as_ref().map_or_else(|_| document.salvage_targets(self.choice.node_type), Config::targets);
        targets.retain(|_| signal);
        let request =
            Request { document: &document, entries: select(&config)?, config, only, targets, session, lock: &lock };
        let record = boot::run(request).await;
        if let Some(caller) = caller {
            // Without the note the other caller runs again, which is safe.
            let _ = caller.leave_note(&document).await;
        }
        Ok(show_result(&record, json))
    }

    async fn document(&self, only: Option<&str>, session: &Session) -> Result<Document> {
        match self.choice.find(session).await? {
            Some(document) => Ok(document),
            // As a post-install action on a cluster that pcboot did not build, this step needs no settings.
            None if only == Some("realmemory") => Ok(Document::new("the defaults", b"slurm: {}")),
            None => Err(source::not_found()),
        }
    }
}

fn show_preview(preview: &Preview, json: bool) -> u8 {
    if json {
        output::json(preview);
    } else {
        let shown = preview.steps.iter().filter(|step| !step.actions.is_empty() || !step.warnings.is_empty());
        let width = shown.clone().map(|step| step.name.len() + 2).max().unwrap_or(0);
        let mut lines = Vec::new();
        for step in shown {
            for action in &step.actions {
                lines.push(format!("{:width$}{}", step.name, action.summary));
                lines.extend(action.details.iter().map(|detail| format!("{:width$}  {detail}", "")));
            }
            lines.extend(step.warnings.iter().map(|warning| format!("{:width$}warning: {warning}", step.name)));
        }
        let changes = preview.steps.iter().map(|step| step.actions.len()).sum();
        lines.push(match (&preview.failure, changes) {
            (Some(fault), _) => format!("A real run would stop at {}. Nothing was changed.", fault.step),
            (None, 0) => "Nothing to change.".into(),
            (None, _) => format!("{} planned, none made.", output::count(changes, "change")),
        });
        output::text(&lines.join("\n"));
    }
    preview.failure.as_ref().map_or(0, |fault| {
        tracing::error!("{fault}");
        fault.failure.exit_code()
    })
}

fn show_result(record: &Record, json: bool) -> u8 {
    if json {
        output::json(record);
    } else if record.failure.is_none() {
        let changed = record.steps.iter().filter(|step| step.outcome == Outcome::Changed).count();
        let (changed, unchanged) = (output::count(changed, "step"), record.steps.len() - changed);
        let took = output::seconds(record.elapsed_ms.unwrap_or(0));
        output::text(&format!("Done in {took}: {changed} changed, {unchanged} unchanged."));
    }
    record.exit_code()
}
