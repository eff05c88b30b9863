//! The node and partition lines of the config's queues.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use futures_util::future::try_join_all;

use super::Found;
use super::activate::Setting;
use crate::aws::ec2::{Ec2, Hardware};
use crate::cluster;
use crate::config::Slurm;
use crate::failure::{Cause, Failure, Result};
use crate::host::directory::Directory;
use crate::host::files::{Edit, Snapshot};
use crate::host::{self, state};
use crate::ids::InstanceType;
use crate::slurm::conf::Conf;
use crate::slurm::queues::Knowledge;
use crate::slurm::{own, power};
use crate::steps::change::Change;
use crate::steps::slurm_files::{self, has_power_saving, shared, their_setting};

pub struct Queues {
    knowledge: Knowledge,
    hardware: BTreeMap<InstanceType, Hardware>,
    nodes_conf: Snapshot,
    gres_conf: Snapshot,
    /// What the fleet's hooks lack. Slurm turns power saving off if it cannot find them.
    for_hooks: Vec<Change>,
}

pub struct Decision {
    /// Changes that Slurm need not hear of.
    pub first: Vec<Change>,
    pub edits: Vec<Edit>,
    pub settings: Vec<Setting>,
    /// More has changed than amounts of memory.
    pub reshaped: bool,
}

impl Queues {
    pub async fn observe(slurm: &Slurm, conf: Option<&Conf>, ec2: &Ec2) -> Result<Option<Self>> {
        if slurm.queues().is_empty() {
            return Ok(None);
        }
        let knowledge: Knowledge = state::load(&cluster::path(cluster::MEMORY_STATE)).await?.unwrap_or_default();
        let types: BTreeSet<_> = slurm.queues().iter().flat_map(|queue| &queue.instance_types).collect();
        let hardware = try_join_all(types.into_iter().map(async |name| match knowledge.advertised(name) {
            Some(known) => Ok((name.clone(), known.clone())),
            None => ec2.hardware(name).await.map(|hardware| (name.clone(), hardware)),
        }));
        let (hardware, nodes_conf, gres_conf) = tokio::try_join!(
            hardware,
            Snapshot::take(shared(own::NODES_CONF)),
            Snapshot::take(shared(own::GRES_CONF))
        )?;
        let for_hooks = if slurm.fleet().next().is_some() { for_hooks(slurm, conf).await? } else { Vec::new() };
        Ok(Some(Self { knowledge, hardware: hardware.into_iter().collect(), nodes_conf, gres_conf, for_hooks }))
    }

    pub fn decide(&self, slurm: &Slurm, boot: Duration, found: &Found, warnings: &mut Vec<String>) -> Result<Decision> {
        let Found { conf, version, reports, .. } = found;
        let tolerance = version.tolerance(conf.as_ref().map_or(Some(100), Conf::node_reg_mem_percent), true);
        let next = self.knowledge.updated(slurm, &self.hardware, reports, tolerance, warnings);
        let theirs = |key: &str| their_setting(slurm, conf.as_ref(), key).map(str::to_owned);
        let power_saving = match (has_power_saving(slurm, conf.as_ref()), slurm.fleet().next()) {
            (true, Some(queue)) => {
                let message =
                    format!("slurm.conf has a ResumeProgram, and the queue {} a `launch_template`.", queue.name);
                return Err(
                    Failure::new(Cause::SlurmConf, message).fix("remove one of the two: both would launch its nodes.")
                );
            }
            (true, None) => None,
            (false, queue) => {
                let mut lines = power::settings(slurm, boot, &cluster::path(cluster::SLURM), theirs);
                if queue.is_some() && conf.as_ref().is_some_and(|conf| !own::is_ours(conf)) {
                    lines.extend(power::unhiding(*version, theirs("privatedata").as_deref()));
                }
                Some(lines)
            }
        };
        let text = next.nodes_conf(slurm, power_saving);
        let outline = |text: &str| -> Vec<String> {
            let lines = text.lines().filter(|line| line.starts_with("NodeName="));
            lines
                .flat_map(str::split_whitespace)
                .filter(|word| !word.starts_with("RealMemory="))
                .map(str::to_owned)
                .collect()
        };
        let setting = |queue: &crate::config::Queue| {
            let shape = next.shape(queue)?;
            Some(Setting {
                names: queue.nodes().collect(),
                memory: shape.memory,
                cpus: Some(shape.cpus),
                tolerance,
                ours: true,
            })
        };
        let knowledge = (next != self.knowledge).then(|| Change::Record(cluster::MEMORY_STATE, state::encode(&next)));
        Ok(Decision {
            first: self.for_hooks.iter().cloned().chain(knowledge).collect(),
            reshaped: outline(&self.nodes_conf.text()) != outline(&text),
            edits: [self.gres_conf.edit(next.gres_conf(slurm)), self.nodes_conf.edit(text)]
                .into_iter()
                .flatten()
                .collect(),
            settings: slurm.queues().iter().filter_map(|queue| setting(queue)).collect(),
        })
    }
}

async fn for_hooks(slurm: &Slurm, conf: Option<&Conf>) -> Result<Vec<Change>> {
    let directory = Directory::private(cluster::path(cluster::FLEET), &slurm_files::user(slurm, conf).await?);
    let mut changes: Vec<_> =
        Directory::amiss(vec![directory]).await.into_iter().map(Change::EnforceDirectory).collect();
    for hook in power::HOOKS {
        let script = Snapshot::take(shared(&power::script_name(hook))).await?;
        changes.extend(script.edit(power::script(hook, &host::own_path())).map(|edit| edit.executable().into()));
    }
    Ok(changes)
}
