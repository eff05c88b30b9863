//! The node and partition lines of the config's queues.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::try_join_all;

use super::Found;
use super::activate::Setting;
use crate::aws::ec2::{Ec2, Hardware};
use crate::cluster;
use crate::config::Slurm;
use crate::failure::Result;
use crate::host::files::{Edit, Snapshot};
use crate::host::state;
use crate::ids::InstanceType;
use crate::slurm::conf::Conf;
use crate::slurm::own;
use crate::slurm::queues::Knowledge;
use crate::steps::change::Change;
use crate::steps::slurm_files::{has_power_saving, shared};

pub struct Queues {
    knowledge: Knowledge,
    hardware: BTreeMap<InstanceType, Hardware>,
    nodes_conf: Snapshot,
    gres_conf: Snapshot,
}

pub struct Decision {
    pub knowledge: Option<Change>,
    pub edits: Vec<Edit>,
    pub settings: Vec<Setting>,
    /// More has changed than amounts of memory.
    pub reshaped: bool,
}

impl Queues {
    pub async fn observe(slurm: &Slurm, ec2: &Ec2) -> Result<Option<Self>> {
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
        Ok(Some(Self { knowledge, hardware: hardware.into_iter().collect(), nodes_conf, gres_conf }))
    }

    pub fn decide(&self, slurm: &Slurm, found: &Found, warnings: &mut Vec<String>) -> Decision {
        let Found { conf, version, reports, .. } = found;
        let tolerance = version.tolerance(conf.as_ref().map_or(Some(100), Conf::node_reg_mem_percent), true);
        let next = self.knowledge.updated(slurm, &self.hardware, reports, tolerance, warnings);
        let text = next.nodes_conf(slurm, has_power_saving(slurm, conf.as_ref()));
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
        Decision {
            knowledge: (next != self.knowledge).then(|| Change::Record(cluster::MEMORY_STATE, state::encode(&next))),
            reshaped: outline(&self.nodes_conf.text()) != outline(&text),
            edits: [self.gres_conf.edit(next.gres_conf(slurm)), self.nodes_conf.edit(text)]
                .into_iter()
                .flatten()
                .collect(),
            settings: slurm.queues().iter().filter_map(|queue| setting(queue)).collect(),
        }
    }
}
