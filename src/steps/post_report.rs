//! `realmemory` on a compute node of a cluster that something else runs: it leaves its report for the head, and goes on.

use std::path::PathBuf;

use super::change::Change;
use super::{Plan, Step};
use crate::aws::imds::Imds;
use crate::cluster;
use crate::config::Slurm;
use crate::failure::{Cause, Failure, Result};
use crate::host::files::Snapshot;
use crate::host::programs::{Program, SLURMD};
use crate::slurm::reports::Report;

/// Where ParallelCluster keeps a node's name, which need not be its host name.
const NAME_FILE: &str = "/etc/parallelcluster/slurm_plugin/slurm_nodename";

pub struct PostReport {
    pub slurm: Option<Slurm>,
    pub imds: Imds,
}

pub struct Facts {
    text: String,
    file: Snapshot,
    bell: PathBuf,
}

impl Step for PostReport {
    type Facts = Option<Facts>;
    type Action = Change;

    fn programs(&self) -> Vec<Program> {
        self.slurm.iter().map(|_| SLURMD).collect()
    }

    async fn observe(&self) -> Result<Option<Facts>> {
        let Some(slurm) = &self.slurm else { return Ok(None) };
        let given = slurm.node_name.clone().or(Snapshot::take(NAME_FILE).await?.text().parse().ok());
        let (name, doorbell) = (given.map_or_else(|| cluster::node_name(slurm), Ok)?, cluster::doorbell_among(slurm));
        let directory = doorbell.clone();
        // NFS remembers that a name was missing, until its directory is opened again.
        let opens = move || Vec::from_iter(directory.ancestors()).into_iter().rev().all(|each| each.read_dir().is_ok());
        if !crate::host::blocking(opens).await {
            let message = format!("{} is not there, so the head would never see this report.", doorbell.display());
            return Err(
                Failure::new(Cause::HeadNotReady, message).fix("run `pcboot step realmemory` on the head first.")
            );
        }
        let (_, text) = Report::measure(Some(&self.imds.identity().await?.instance_type)).await?;
        let file = Snapshot::take(cluster::reports(slurm).join(&*name)).await?;
        Ok(Some(Facts { text, file, bell: doorbell.join(&*name) }))
    }

    fn plan(&self, facts: Option<Facts>) -> Result<Plan<Change>> {
        let Some(Facts { text, file, bell }) = facts else { return Ok(Plan::default()) };
        // Even for a report that is there already: the node lines may have been written afresh since.
        Ok(Plan::of(file.edit(text).map(Change::Edit).into_iter().chain([Change::Ring(bell)])))
    }

    async fn apply(&self, change: &Change) -> Result<()> {
        change.apply().await
    }
}
