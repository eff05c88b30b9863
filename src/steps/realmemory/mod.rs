//! `realmemory` on a head: each group of nodes has a RealMemory that its nodes can meet, and Slurm is using it.

mod activate;

use std::collections::HashSet;
use std::path::PathBuf;

use self::activate::{Activation, Running, Setting};
use super::change::Change;
use super::{Action, Description, Plan, Step};
use crate::aws::ec2::Ec2;
use crate::config::Slurm;
use crate::failure::Result;
use crate::host::mounts::Mounts;
use crate::host::programs::{Program, SCONTROL, SLURMCTLD};
use crate::host::short_host_name;
use crate::slurm::conf::{self, Conf};
use crate::slurm::control::Version;
use crate::slurm::foreign::{self, Group, Verdict};
use crate::slurm::memory::Estimate;
use crate::slurm::reports::{self, Report, Reports};

pub struct RealMemory {
    pub slurm: Option<Slurm>,
    /// The paths at which earlier steps mount volumes.
    pub volumes: Vec<PathBuf>,
    pub ec2: Ec2,
}

pub enum Facts {
    NoSlurm,
    /// slurm.conf is on a volume that is not mounted yet.
    Pending(PathBuf),
    Found(Box<Found>),
}

pub struct Found {
    conf: Conf,
    groups: Vec<Group>,
    reports: Reports,
    estimate: Option<Estimate>,
    running: Option<Running>,
}

pub enum MemoryAction {
    DecideOnceMounted(PathBuf),
    Change(Change),
    Activate(Activation),
}

impl Step for RealMemory {
    type Facts = Facts;
    type Action = MemoryAction;

    fn programs(&self) -> Vec<Program> {
        self.slurm.iter().flat_map(|_| [SCONTROL, SLURMCTLD]).collect()
    }

    async fn observe(&self) -> Result<Facts> {
        let Some(slurm) = &self.slurm else { return Ok(Facts::NoSlurm) };
        let path = conf::path(slurm);
        let Some(conf) = Conf::load(path.clone()).await? else {
            let pending = Mounts::read().await?.awaits(&self.volumes, &path);
            return if pending { Ok(Facts::Pending(path)) } else { Err(conf::missing(&path)) };
        };
        let (version, mut reports) = tokio::try_join!(Version::of(SLURMCTLD), Reports::read(slurm.reports()))?;
        let groups = foreign::groups(&conf, version)?;
        let host = short_host_name();
        if let Some(own) = groups.iter().find_map(|group| group.node_on(&host)) {
            reports.0.insert(own.clone(), Ok(Report::measure().await?));
        }
        let mut estimate = None;
        if let Some(name) = &slurm.instance_type
            && groups.iter().any(|group| group.needs_estimate(name, &reports))
        {
            estimate = Some(Estimate::new(name.clone(), self.ec2.hardware(name).await?.memory));
        }
        let running = Running::observe(&conf, version).await?;
        Ok(Facts::Found(Box::new(Found { conf, groups, reports, estimate, running })))
    }

    fn plan(&self, facts: Facts) -> Result<Plan<MemoryAction>> {
        let mut plan = Plan::default();
        match (facts, &self.slurm) {
            (Facts::Found(found), Some(slurm)) => plan_foreign(slurm, &found, &mut plan),
            (Facts::Pending(path), _) => plan.then([MemoryAction::DecideOnceMounted(path)]),
            _ => {}
        }
        Ok(plan)
    }

    async fn apply(&self, action: &MemoryAction) -> Result<()> {
        match action {
            MemoryAction::DecideOnceMounted(path) => Err(conf::missing(path)),
            MemoryAction::Change(change) => change.apply().await,
            MemoryAction::Activate(activation) => activation.apply().await,
        }
    }
}

fn plan_foreign(slurm: &Slurm, found: &Found, plan: &mut Plan<MemoryAction>) {
    let Found { conf, groups, reports, estimate, running } = found;
    let warnings = &mut plan.warnings;
    warn_of_unusable(reports, &groups.iter().flat_map(|group| &group.names).map(String::as_str).collect(), warnings);
    let verdicts: Vec<_> =
        groups.iter().map(|group| (group, group.decide(reports, estimate.as_ref(), warnings))).collect();
    let mut settings = Vec::new();
    for (group, verdict) in &verdicts {
        match group.value(verdict) {
            Some(memory) => {
                let ours = *verdict != Verdict::Leave;
                settings.push(Setting { names: &group.names, memory, tolerance: group.tolerance, ours });
            }
            None => warnings.push(format!(
                "{} has no RealMemory and no report. Put the output of `slurmd -C` from one of its nodes in {}, or \
                 set `slurm.instance_type`.",
                group.label,
                slurm.reports().join(&group.names[0]).display()
            )),
        }
    }
    let edits = foreign::edits(conf, &verdicts);
    let selection = conf.get("selecttypeparameters").filter(|value| !value.to_ascii_lowercase().contains("memory"));
    if let Some(value) = selection.filter(|_| !edits.is_empty()) {
        warnings
            .push(format!("SelectTypeParameters={value} does not count memory, so jobs can still overbook a node."));
    }
    let activations = running.iter().flat_map(|running| running.activate(&settings, reports, !edits.is_empty()));
    let activations: Vec<_> = activations.map(MemoryAction::Activate).collect();
    plan.then(edits.into_iter().map(|edit| MemoryAction::Change(Change::Edit(edit))).chain(activations));
}

/// Names the files that cannot be read as a report, or that belong to no node.
fn warn_of_unusable(reports: &Reports, nodes: &HashSet<&str>, warnings: &mut Vec<String>) {
    let why = |(name, report): (&String, &std::result::Result<Report, String>)| match report {
        Err(why) => Some(reports::set_aside(name, why)),
        Ok(_) => (!nodes.contains(name.as_str())).then(|| reports::set_aside(name, "slurm.conf has no such node")),
    };
    let mut unusable: Vec<_> = reports.0.iter().filter_map(why).collect();
    unusable.sort();
    warnings.extend(unusable);
}

impl Action for MemoryAction {
    fn describe(&self) -> Description {
        match self {
            Self::DecideOnceMounted(path) => {
                Description::new(format!("{}: set RealMemory, once it is there", path.display()))
            }
            Self::Change(change) => change.describe(),
            Self::Activate(activation) => activation.describe(),
        }
    }
}
