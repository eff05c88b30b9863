//! `pcboot fleet`.

use std::collections::BTreeSet;

use clap::{Args, Subcommand};

use super::{logging, output};
use crate::aws::Session;
use crate::aws::ec2::Ec2;
use crate::cluster;
use crate::engine::published;
use crate::failure::{Cause, Failure, Result, list};
use crate::fleet::{self, Access, Fleet, QueueStatus};
use crate::hostlist;

#[derive(Args)]
pub struct Arguments {
    #[command(subcommand)]
    command: Command,
    /// Print the plan and change nothing
    #[arg(long, global = true)]
    dry_run: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Give each node one instance; Slurm calls this
    Resume {
        /// Such as cpu-[1-4],gpu-1
        hostlist: String,
    },
    /// Terminate the nodes' instances; Slurm calls this
    Suspend {
        /// Such as cpu-[1-4],gpu-1
        hostlist: String,
    },
    /// Keep each queue's minimum, replace dead nodes, and end instances that back none; a timer calls this
    Keep,
    /// Terminate every node, even those with jobs, and launch none until `start`
    Stop,
    /// Undo `stop`, and end any backing off
    Start,
    /// Show each queue's minimum, and its nodes that are ready, booting, failed or duplicated
    Status,
}

impl Arguments {
    pub async fn run(self, json: bool) -> Result<u8> {
        let names = match &self.command {
            Command::Resume { hostlist } | Command::Suspend { hostlist } => hostlist::expand(hostlist),
            _ => Ok(Vec::new()),
        };
        let names = BTreeSet::from_iter(names.map_err(|why| Failure::new(Cause::BadUsage, format!("{why}.")))?);
        let defers = matches!(self.command, Command::Keep) && fleet::is_managed_by_parallelcluster();
        if defers {
            tracing::warn!("warning: ParallelCluster's clustermgtd is running, so this only reports");
        }
        let only_looks = self.dry_run || defers || matches!(self.command, Command::Status);
        if !only_looks {
            logging::keep_in_journal();
        }
        fleet::become_owner()?;
        let config = published::read(cluster::APPLIED).await?.unwrap_or_default();
        let access = if only_looks { Access::Read } else { Access::Write };
        let mut fleet = Fleet::open(config, Ec2::new(Session::default()), access).await?;
        match self.command {
            Command::Resume { .. } => fleet.resume(&names).await?,
            Command::Suspend { .. } => fleet.suspend(&names),
            Command::Keep => fleet.keep().await?,
            Command::Stop => fleet.stop().await?,
            Command::Start => fleet.start().await?,
            Command::Status => {
                show_status(&fleet.status().await?, json);
                return Ok(0);
            }
        }
        let actions = if only_looks { fleet.describe() } else { fleet.carry_out().await.map(|()| fleet.done)? };
        let changes = output::count(actions.len(), "change");
        match (json, only_looks) {
            (true, _) => output::json(&serde_json::json!({"actions": actions, "made": !only_looks})),
            _ if actions.is_empty() => output::text("Nothing to change."),
            (_, true) => output::text(&format!("{}\n{changes} planned, none made.", actions.join("\n"))),
            (_, false) => output::text(&format!("{changes} made.")),
        }
        Ok(0)
    }
}

fn show_status(queues: &[QueueStatus], json: bool) {
    if json {
        return output::json(&serde_json::json!({"queues": queues}));
    }
    let rows = queues.iter().map(|queue| {
        let failed = queue.failed.values().map(Vec::len).sum();
        let counts = [queue.ready.len(), queue.booting.len(), failed, queue.duplicates.len()];
        let [ready, booting, failed, duplicates] = counts.map(|count| count.to_string());
        [queue.queue.clone(), queue.min.to_string(), queue.max.to_string(), ready, booting, failed, duplicates]
    });
    let mut lines = vec![output::table(["QUEUE", "MIN", "MAX", "READY", "BOOTING", "FAILED", "DUPLICATES"], rows)];
    for QueueStatus { queue, failed, duplicates, paused, last_failure, .. } in queues {
        let last_failure =
            last_failure.as_ref().filter(|_| failed.is_empty()).map(|why| format!("last failure: {why}"));
        lines.extend(paused.clone().or(last_failure).map(|why| format!("{queue}: {why}")));
        lines.extend(failed.iter().map(|(cause, names)| format!("{}: {cause}", hostlist::compact(names))));
        lines.extend(duplicates.iter().map(|(name, ids)| format!("{name} has {}", list(ids))));
    }
    output::text(&lines.join("\n"));
}
