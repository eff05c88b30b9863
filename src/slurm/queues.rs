//! What pcboot knows of its queues' hardware, and the node and partition lines that follow from it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::memory::{self, Choice, Estimate, Tolerance};
use super::reports::{self, Report, Reports, Topology};
use super::{own, power};
use crate::aws::ec2::Hardware;
use crate::config::{Queue, Settings, Slurm};
use crate::ids::{InstanceType, Mib};

/// By queue, then by instance type. It keeps EC2's answers, so that the head asks once for each type.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Knowledge {
    queues: BTreeMap<String, BTreeMap<InstanceType, Known>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Known {
    advertised: Hardware,
    memory: Choice,
    /// The smallest that has been reported.
    topology: Option<Topology>,
}

impl Known {
    fn new(instance_type: &InstanceType, advertised: Hardware) -> Self {
        let estimate = Estimate::new(instance_type.clone(), advertised.memory);
        Self {
            advertised,
            memory: Choice { memory: estimate.memory, measured: false, estimate: Some(estimate) },
            topology: None,
        }
    }

    /// Whether it rests on measurements, of which none has more processors than this report.
    pub fn covers(&self, report: &Report) -> bool {
        let size = |topology: Topology| (topology.cores(), topology.threads_per_core);
        self.memory.measured
            && report.topology.is_none_or(|own| self.topology.is_some_and(|known| size(known) <= size(own)))
    }

    /// Why a node of this type cannot really have reported this, if it cannot.
    pub fn objection(&self, report: &Report, queue: &Queue) -> Option<String> {
        let wanted = |topology: Topology| {
            topology.cores() * topology.threads_per_core.min(queue.threads_per_core.unwrap_or(u32::MAX))
        };
        let fewer = report.topology.map(wanted).zip(self.topology.map(wanted)).filter(|(found, others)| found < others);
        let Hardware { memory, cores, .. } = self.advertised;
        let odd_cores = report.topology.map(Topology::cores).filter(|found| found * 2 < cores || *found > cores * 4);
        (self.memory.estimate.as_ref().and_then(|estimate| estimate.objection(report)))
            .or_else(|| {
                (report.memory > memory.percent(110))
                    .then(|| format!("{} MiB is more than its type's {memory} MiB", report.memory))
            })
            .or_else(|| odd_cores.map(|found| format!("it has {found} cores, and its type has {cores}")))
            .or_else(|| {
                fewer.map(|(found, others)| format!("it has {found} CPUs, and its queue's other nodes have {others}"))
            })
    }

    fn topology(&self, queue: &Queue) -> Topology {
        let Hardware { cores, threads_per_core, .. } = self.advertised;
        let threads_per_core = threads_per_core.min(queue.threads_per_core.unwrap_or(u32::MAX));
        self.topology.unwrap_or(Topology { sockets: 1, cores_per_socket: cores, threads_per_core })
    }
}

/// The hardware that every node of a queue has at least.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Shape {
    pub memory: Mib,
    pub cpus: u32,
    topology: Topology,
    gpus: u32,
}

impl Shape {
    fn memory_per_cpu(&self) -> u64 {
        (self.memory.0 / u64::from(self.cpus.max(1))).max(1)
    }
}

impl Knowledge {
    pub fn get(&self, queue: &Queue, instance_type: &InstanceType) -> Option<&Known> {
        self.queues.get(&*queue.name)?.get(instance_type)
    }

    pub fn advertised(&self, instance_type: &InstanceType) -> Option<&Hardware> {
        self.queues.values().find_map(|types| Some(&types.get(instance_type)?.advertised))
    }

    /// What is known once these reports are in. `hardware` has every type that the queues name.
    pub fn updated(
        &self,
        slurm: &Slurm,
        hardware: &BTreeMap<InstanceType, Hardware>,
        reports: &Reports,
        tolerance: Tolerance,
        warnings: &mut Vec<String>,
    ) -> Self {
        let mut next = Self::default();
        for queue in slurm.queues() {
            let known = |name: &InstanceType| {
                self.get(queue, name).cloned().unwrap_or_else(|| Known::new(name, hardware[name].clone()))
            };
            let mut types: BTreeMap<_, _> =
                queue.instance_types.iter().map(|name| (name.clone(), (known(name), Vec::new()))).collect();
            for (node, report) in
                queue.nodes().filter_map(|node| Some((reports.0.get(&node)?.as_ref().ok()?, node))).map(|(r, n)| (n, r))
            {
                // A report made by hand names no type, and one of a type that the queue no longer has is dropped.
                let nearest = || {
                    queue.instance_types.iter().min_by_key(|name| hardware[*name].memory.0.abs_diff(report.memory.0))
                };
                let Some((known, accepted)) =
                    report.instance_type.as_ref().or_else(nearest).and_then(|name| types.get_mut(name))
                else {
                    continue;
                };
                match known.objection(report, queue) {
                    Some(why) => warnings.push(reports::set_aside(&node, &why)),
                    None => accepted.push(report),
                }
            }
            let learn = |(name, (known, accepted)): (InstanceType, (Known, Vec<&Report>))| {
                let lowest = accepted.iter().map(|report| report.memory).min();
                let memory = memory::choose(Some(&known.memory), known.memory.estimate.clone(), lowest, tolerance);
                let topologies = accepted.iter().filter_map(|report| report.topology);
                let topology =
                    topologies.min_by_key(|topology| (topology.cores(), topology.threads_per_core)).or(known.topology);
                (name, Known { memory: memory.unwrap_or(known.memory), topology, advertised: known.advertised })
            };
            next.queues.insert(queue.name.to_string(), types.into_iter().map(learn).collect());
        }
        next
    }

    /// `None` for a queue that the head has not seen yet.
    pub fn shape(&self, queue: &Queue) -> Option<Shape> {
        let types = self.queues.get(&*queue.name)?.values();
        let topologies = types.clone().map(|known| known.topology(queue));
        let threads_per_core = topologies.clone().map(|topology| topology.threads_per_core).min()?;
        let topology = Topology { threads_per_core, ..topologies.min_by_key(|topology| topology.cores())? };
        // Slurm takes one CPU for each thread or one for each core, and nothing between.
        let by_core = queue.threads_per_core.is_some_and(|wanted| wanted < threads_per_core);
        Some(Shape {
            memory: types.clone().map(|known| known.memory.memory).min()?,
            cpus: topology.cores() * if by_core { 1 } else { threads_per_core },
            topology,
            gpus: types.map(|known| known.advertised.gpus).min()?,
        })
    }

    fn shapes<'a>(&'a self, slurm: &'a Slurm) -> impl Iterator<Item = (&'a Queue, Shape)> + Clone {
        slurm.queues().iter().filter_map(|queue| Some((&queue.value, self.shape(queue)?)))
    }

    /// The node and partition lines, after the settings for power saving, unless that is the administrator's.
    pub fn nodes_conf(&self, slurm: &Slurm, power_saving: Option<Vec<String>>) -> String {
        let mut lines = vec![own::HEADING.to_owned()];
        lines.extend(power_saving.iter().flatten().cloned());
        lines.extend(self.shapes(slurm).any(|(_, shape)| shape.gpus > 0).then(|| "GresTypes=gpu".into()));
        for (queue, Shape { memory, cpus, topology, gpus }) in self.shapes(slurm) {
            let Topology { sockets, cores_per_socket, threads_per_core } = topology;
            let gres = if gpus > 0 { format!(" Gres=gpu:{gpus}") } else { String::new() };
            lines.push(format!(
                "NodeName={} CPUs={cpus} Sockets={sockets} CoresPerSocket={cores_per_socket} \
                 ThreadsPerCore={threads_per_core} RealMemory={memory}{gres} State=CLOUD",
                queue.host_list(queue.max)
            ));
        }
        let own = slurm.queues().iter().map(|queue| (&queue.name, std::slice::from_ref(&queue.name), &queue.settings));
        let partitions: Vec<_> =
            own.chain(slurm.partitions().iter().map(|p| (&p.name, &p.queues[..], &p.settings))).collect();
        let is_default = |settings: &Settings| {
            settings.iter().any(|(key, value)| {
                key.eq_ignore_ascii_case("default") && !["no", "false"].contains(&&*value.to_ascii_lowercase())
            })
        };
        let mut needs_default = !partitions.iter().any(|(.., settings)| is_default(settings));
        for (name, queues, settings) in partitions {
            let members = self.shapes(slurm).filter(|(queue, _)| queues.contains(&queue.name));
            let nodes: Vec<_> = members.clone().map(|(queue, _)| queue.host_list(queue.max)).collect();
            let mut ours = vec![("PartitionName", name.to_string()), ("Nodes", nodes.join(","))];
            // Otherwise a job without --mem takes a whole node's memory.
            if !settings
                .keys()
                .chain(slurm.settings.keys())
                .any(|key| key.to_ascii_lowercase().starts_with("defmemper"))
            {
                ours.extend(
                    members.map(|(_, shape)| shape.memory_per_cpu()).min().map(|mib| ("DefMemPerCPU", mib.to_string())),
                );
            }
            // A node goes by the longest time of its partitions, so only its queue's has one.
            let queue = slurm.queues().iter().find(|queue| queue.name == *name && power_saving.is_some());
            ours.extend(queue.map(|queue| ("SuspendTime", power::suspend_time(queue).to_string())));
            ours.extend(std::mem::take(&mut needs_default).then(|| ("Default", "YES".into())));
            lines.push(own::with_settings(ours, settings).join(" "));
        }
        lines.join("\n") + "\n"
    }

    pub fn gres_conf(&self, slurm: &Slurm) -> String {
        let line = |(queue, shape): (&Queue, Shape)| {
            let devices = if shape.gpus == 1 { "0".into() } else { format!("[0-{}]", shape.gpus.checked_sub(1)?) };
            Some(format!("NodeName={} Name=gpu File=/dev/nvidia{devices}\n", queue.host_list(queue.max)))
        };
        format!("{}\n{}", own::HEADING, self.shapes(slurm).filter_map(line).collect::<String>())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Document;

    fn slurm(section: &str) -> Slurm {
        let text = format!("cluster: wx\nslurm: {section}");
        Document::new("", text.as_bytes()).parse(None, |_| Vec::new()).unwrap().slurm.unwrap()
    }

    fn learn(known: &Knowledge, slurm: &Slurm, reports: &[(&str, &str)]) -> (Knowledge, Vec<String>) {
        let types = [("m5.xlarge", 16384, 2, 0), ("c5.xlarge", 8192, 2, 0), ("p4d.24xlarge", 1_179_648, 48, 8)];
        let hardware = types.map(|(name, mib, cores, gpus)| {
            (name.parse().unwrap(), Hardware { memory: Mib(mib), cores, threads_per_core: 2, gpus })
        });
        let reports =
            Reports(reports.iter().map(|(name, text)| (name.to_string(), Ok(Report::parse(text).unwrap()))).collect());
        let mut warnings = Vec::new();
        (known.updated(slurm, &hardware.into(), &reports, Tolerance(100), &mut warnings), warnings)
    }

    #[test]
    fn queues_become_nodes_and_partitions_that_match_their_hardware() {
        let slurm = slurm(
            "{queues: [{name: cpu, instance_types: [m5.xlarge], max: 24, threads_per_core: 1, settings: {MaxTime: '1:00:00'}},
                       {name: gpu, instance_types: [p4d.24xlarge], max: 2}],
              partitions: [{name: all, queues: [cpu, gpu], settings: {AllowGroups: 'a b#c'}}]}",
        );
        let report = "Boards=1 SocketsPerBoard=2 CoresPerSocket=24 ThreadsPerCore=2 RealMemory=1150000 InstanceType=p4d.24xlarge";
        let (known, _) = learn(&Knowledge::default(), &slurm, &[("gpu-2", report)]);

        assert_eq!(
            known.nodes_conf(&slurm, None).lines().skip(1).collect::<Vec<_>>(),
            [
                "GresTypes=gpu",
                "NodeName=cpu-[1-24] CPUs=2 Sockets=1 CoresPerSocket=2 ThreadsPerCore=1 RealMemory=15308 State=CLOUD",
                "NodeName=gpu-[1-2] CPUs=96 Sockets=2 CoresPerSocket=24 ThreadsPerCore=2 RealMemory=1127000 Gres=gpu:8 State=CLOUD",
                "PartitionName=cpu Nodes=cpu-[1-24] DefMemPerCPU=7654 Default=YES MaxTime=1:00:00",
                "PartitionName=gpu Nodes=gpu-[1-2] DefMemPerCPU=11739",
                "PartitionName=all Nodes=cpu-[1-24],gpu-[1-2] DefMemPerCPU=7654 AllowGroups=\"a b\\#c\"",
            ]
        );
        assert!(known.gres_conf(&slurm).ends_with("\nNodeName=gpu-[1-2] Name=gpu File=/dev/nvidia[0-7]\n"));
    }

    #[test]
    fn no_one_report_can_shrink_or_swell_a_queue() {
        let slurm = slurm("{queues: [{name: q, instance_types: [m5.xlarge, c5.xlarge], max: 9}]}");
        let reports = [
            ("q-1", "RealMemory=15600 InstanceType=m5.xlarge"),
            ("q-2", "RealMemory=900 InstanceType=c5.xlarge"),
            ("q-3", "RealMemory=99000"),
        ];

        let (known, warnings) = learn(&Knowledge::default(), &slurm, &reports);

        assert_eq!(known.shape(&slurm.queues()[0]).unwrap().memory, Mib(7526), "the smaller type's estimate");
        assert!(warnings[0].contains("q-2") && warnings[1].contains("q-3"), "{warnings:?}");
    }

    #[test]
    fn a_node_with_fewer_cpus_than_its_fellows_is_set_aside() {
        let slurm = slurm("{queues: [{name: q, instance_types: [c5.xlarge], max: 2}]}");
        let report = |threads| format!("SocketsPerBoard=1 CoresPerSocket=2 ThreadsPerCore={threads} RealMemory=7632");
        let (known, _) = learn(&Knowledge::default(), &slurm, &[("q-1", &report(2))]);

        let (known, warnings) = learn(&known, &slurm, &[("q-1", &report(2)), ("q-2", &report(1))]);

        assert_eq!((known.shape(&slurm.queues()[0]).unwrap().cpus, warnings.len()), (4, 1));
    }

    #[test]
    fn a_change_of_type_starts_afresh() {
        let reports = [("q-1", "RealMemory=7632 InstanceType=c5.xlarge")];
        let (known, _) = learn(
            &Knowledge::default(),
            &slurm("{queues: [{name: q, instance_types: [c5.xlarge], max: 2}]}"),
            &reports,
        );
        let larger = slurm("{queues: [{name: q, instance_types: [m5.xlarge], max: 2}]}");

        let (known, warnings) = learn(&known, &larger, &reports);

        assert_eq!((known.shape(&larger.queues()[0]).unwrap().memory, warnings.len()), (Mib(15308), 0));
    }
}
