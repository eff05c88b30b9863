//! `realmemory` on a head: each group of nodes has a RealMemory that its nodes can meet, and Slurm is using it.

mod activate;
mod listen;
mod queues;

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::PathBuf;

pub use self::activate::Activation;
use self::activate::{Running, Setting};
use self::queues::Queues;
use super::change::{Change, wraps_change};
use super::{Action, Description, Plan, Step, slurm_files};
use crate::aws::ec2::Ec2;
use crate::cluster;
use crate::config::{Config, Slurm};
use crate::failure::Result;
use crate::host::files::Edit;
use crate::host::mounts::Mounts;
use crate::host::programs::{Program, SCONTROL, SLURMCTLD};
use crate::host::short_host_name;
use crate::ids::InstanceType;
use crate::slurm::conf::{self, Conf};
use crate::slurm::control::Version;
use crate::slurm::foreign::{self, Group, Verdict};
use crate::slurm::memory::Estimate;
use crate::slurm::own;
use crate::slurm::reports::{self, Report, Reports};

pub struct RealMemory {
    /// The controller's part of it.
    pub config: Config,
    /// The paths at which earlier steps mount something.
    pub mount_points: Vec<PathBuf>,
    pub ec2: Ec2,
}

pub enum Facts {
    NoSlurm,
    /// This file is on a volume that is not mounted yet.
    Pending(PathBuf),
    Found(Box<Found>),
}

pub struct Found {
    /// Absent until `slurmctld` has written it.
    conf: Option<Conf>,
    version: Version,
    groups: Vec<Group>,
    queues: Option<Queues>,
    reports: Reports,
    estimates: BTreeMap<InstanceType, Estimate>,
    running: Option<Running>,
    /// What makes later reports take effect.
    listening: Vec<Change>,
}

pub enum MemoryAction {
    DecideOnceMounted(PathBuf),
    Change(Change),
    Activate(Activation),
}
wraps_change!(MemoryAction);

/// The type that a group's estimate would be of.
fn type_of<'a>(group: &'a Group, slurm: &'a Slurm) -> Option<&'a InstanceType> {
    group.instance_type.as_ref().or(slurm.instance_type.as_ref())
}

impl RealMemory {
    async fn estimates(
        &self,
        slurm: &Slurm,
        groups: &[Group],
        reports: &Reports,
    ) -> Result<BTreeMap<InstanceType, Estimate>> {
        let wanted =
            groups.iter().filter_map(|group| type_of(group, slurm).filter(|name| group.needs_estimate(name, reports)));
        let answers = BTreeSet::from_iter(wanted).into_iter().map(async |name| (name, self.ec2.hardware(name).await));
        let mut estimates = BTreeMap::new();
        for (name, answer) in futures_util::future::join_all(answers).await {
            match answer {
                Ok(hardware) => drop(estimates.insert(name.clone(), Estimate::new(name.clone(), hardware.memory))),
                Err(failure) if slurm.instance_type.as_ref() == Some(name) => return Err(failure),
                // A feature may only look like a type, and the role need not have been made for this.
                Err(failure) => tracing::warn!("warning: there is no estimate for {name}: {}", failure.message),
            }
        }
        Ok(estimates)
    }
}

impl Step for RealMemory {
    type Facts = Facts;
    type Action = MemoryAction;

    fn programs(&self) -> Vec<Program> {
        self.config.slurm.iter().flat_map(|_| [SCONTROL, SLURMCTLD]).collect()
    }

    async fn observe(&self) -> Result<Facts> {
        let Some(slurm) = &self.config.slurm else { return Ok(Facts::NoSlurm) };
        let (path, mounts) = (conf::path(slurm), Mounts::read().await?);
        if let Some(pending) =
            [&path, &cluster::path(cluster::SLURM)].into_iter().find(|file| mounts.awaits(&self.mount_points, file))
        {
            return Ok(Facts::Pending(pending.clone()));
        }
        let conf = slurm_files::load(&path).await?;
        let (version, mut reports, queues) = tokio::try_join!(
            Version::of(SLURMCTLD),
            Reports::read(cluster::reports(slurm)),
            Queues::observe(slurm, conf.as_ref(), &self.ec2)
        )?;
        let (groups, running) = match &conf {
            Some(conf) => (
                foreign::groups(conf, version, &slurm_files::shared(own::NODES_CONF))?,
                Running::observe(conf, version).await?,
            ),
            None if queues.is_some() => (Vec::new(), None),
            None => return Err(conf::missing(&path)),
        };
        let host = short_host_name();
        if let Some(own) = groups.iter().find_map(|group| group.node_on(&host)) {
            reports.0.insert(own.clone(), Ok(Report::measure(None).await?.0));
        }
        let estimates = self.estimates(slurm, &groups, &reports).await?;
        let listening = match self.config.coexist {
            true => listen::changes(&self.config, slurm).await?,
            false => Vec::from_iter(slurm_files::applied(&self.config, queues.is_some()).await?),
        };
        Ok(Facts::Found(Box::new(Found { conf, version, groups, queues, reports, estimates, running, listening })))
    }

    fn plan(&self, facts: Facts) -> Result<Plan<MemoryAction>> {
        let (found, slurm) = match (facts, &self.config.slurm) {
            (Facts::Found(found), Some(slurm)) => (found, slurm),
            (Facts::Pending(path), _) => return Ok(Plan::of([MemoryAction::DecideOnceMounted(path)])),
            _ => return Ok(Plan::default()),
        };
        let mut plan = Plan::of(found.listening.clone());
        warn_of_unusable(slurm, &found, &mut plan.warnings);
        let (mut edits, mut settings) = decide_foreign(slurm, &found, &mut plan.warnings);
        let mut reshaped = false;
        if let Some(queues) = &found.queues {
            let decision = queues.decide(slurm, self.config.run_timeout().0, &found, &mut plan.warnings)?;
            plan.then(decision.first);
            edits.extend(decision.edits);
            settings.extend(decision.settings);
            reshaped = decision.reshaped;
        }
        let activations = found
            .running
            .as_ref()
            .map(|running| running.activate(&settings, &found.reports, !edits.is_empty(), reshaped));
        plan.then(edits);
        plan.then(activations.into_iter().flatten().map(MemoryAction::Activate));
        Ok(plan)
    }

    async fn apply(&self, action: &MemoryAction) -> Result<()> {
        match action {
            MemoryAction::DecideOnceMounted(path) => Err(conf::missing(path).fix("run `pcboot step mount` first.")),
            MemoryAction::Change(change) => change.apply().await,
            MemoryAction::Activate(activation) => activation.apply().await,
        }
    }
}

fn decide_foreign(slurm: &Slurm, found: &Found, warnings: &mut Vec<String>) -> (Vec<Edit>, Vec<Setting>) {
    let Found { conf: Some(conf), groups, reports, estimates, .. } = found else { return Default::default() };
    let estimate = |group| estimates.get(type_of(group, slurm)?);
    let verdicts: Vec<_> =
        groups.iter().map(|group| (group, group.decide(reports, estimate(group), warnings))).collect();
    let mut settings = Vec::new();
    for (group, verdict) in &verdicts {
        match group.value(verdict) {
            Some(memory) => {
                let ours = *verdict != Verdict::Leave;
                settings.push(Setting {
                    names: group.names.clone(),
                    memory,
                    cpus: None,
                    tolerance: group.tolerance,
                    ours,
                });
            }
            None => warnings.push(format!(
                "{} has no RealMemory and no report. Put the output of `slurmd -C` from one of its nodes in {}, or \
                 set `slurm.instance_type`.",
                group.label,
                cluster::reports(slurm).join(&group.names[0]).display()
            )),
        }
    }
    let edits = foreign::edits(conf, &verdicts);
    let selection = conf.get("selecttypeparameters").filter(|value| !value.to_ascii_lowercase().contains("memory"));
    if let Some(value) = selection.filter(|_| !edits.is_empty()) {
        warnings
            .push(format!("SelectTypeParameters={value} does not count memory, so jobs can still overbook a node."));
    }
    (edits, settings)
}

/// Names the files that cannot be read as a report, or that belong to no node.
fn warn_of_unusable(slurm: &Slurm, found: &Found, warnings: &mut Vec<String>) {
    let nodes: HashSet<_> = found.groups.iter().flat_map(|group| &group.names).collect();
    let why = |(name, report): (&String, &std::result::Result<Report, String>)| match report {
        Err(why) => Some(reports::set_aside(name, why)),
        Ok(_) if nodes.contains(name) || slurm.queue_of(name).is_some() => None,
        Ok(_) => Some(reports::set_aside(name, "slurm.conf has no such node")),
    };
    let mut unusable: Vec<_> = found.reports.0.iter().filter_map(why).collect();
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
