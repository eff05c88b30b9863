//! A cluster of guests.

use pcboot_lab::{Cloud, InstanceSpec, InstanceType};

use super::{Node, Result};

/// A cloud with a KMS key, and an instance type of the guests' real size.
pub fn cloud() -> Result<Cloud> {
    let cloud = Cloud::start()?;
    cloud.add_key("alias/wx");
    cloud.add_instance_type(InstanceType::GUEST);
    Ok(cloud)
}

pub fn spec() -> InstanceSpec {
    InstanceSpec { instance_type: "lab.small", ..InstanceSpec::default() }
}

/// Boots guests side by side. The first of several is the head, which does most of the work, and so gets two CPUs.
pub fn boot<const N: usize>(cloud: &Cloud) -> Result<[Node; N]> {
    let spec = |index| InstanceSpec { cpus: if index == 0 && N > 1 { 2 } else { 1 }, ..spec() };
    let mut nodes = std::array::from_fn(|index| Node::start(cloud, cloud.add_instance(spec(index)).unwrap()).unwrap());
    nodes.iter_mut().try_for_each(|node: &mut Node| node.wait_ready())?;
    Ok(nodes)
}

pub fn compute(head: &Node, name: &str) -> String {
    format!("node_type: compute\nhead: {}\nslurm: {{node_name: {name}}}\n", head.instance.ip)
}

/// What pcboot makes of a guest's memory: 98% of what slurmd measures.
pub fn real_memory(node: &Node) -> Result<u64> {
    Ok(node.sh("slurmd -C | grep -o 'RealMemory=[0-9]*' | cut -d= -f2")?.parse::<u64>()? * 98 / 100)
}

/// Submits a job that lasts until it is cancelled, and returns its id once it is running.
pub fn start_long_job(head: &Node, node: &str) -> Result<String> {
    let job = head.sh(&format!("sbatch --parsable -w {node} -o /dev/null -D / --wrap 'sleep infinity'"))?;
    head.wait_until(&format!("squeue -h -j {job} -o %T | grep -qx RUNNING"))?;
    Ok(job)
}
