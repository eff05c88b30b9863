//! The fleet's commands through a whole life of its nodes, against the simulated EC2.

use std::fs;

use anyhow::{Result, ensure};
use pcboot_lab::{Cloud, Instance, InstanceSpec, LaunchTemplate};
use serde_json::json;

use crate::enclosure::{stand_in_for_slurm, timed_on};
use crate::head::calls;

const CLUSTER: &str = "/var/lib/pcboot/cluster";
/// Each with the state that Slurm shows for the nodes, and whether they have instances afterwards.
const LIFE: [(&str, &str, bool); 5] = [
    ("resume --dry-run", "IDLE+CLOUD+POWERING_UP", false),
    ("resume", "IDLE+CLOUD+POWERING_UP", true),
    ("keep", "ALLOCATED+CLOUD", true),
    ("status", "ALLOCATED+CLOUD", true),
    ("suspend", "IDLE+CLOUD+POWERING_DOWN", false),
];

/// A cluster with no instances yet, and its head.
fn start(nodes: usize) -> Result<(Cloud, Instance)> {
    let cloud = Cloud::start()?;
    let template = cloud.add_launch_template(LaunchTemplate::default());
    let queue = json!({"name": "n", "instance_types": ["m5.large"], "max": nodes, "launch_template": template});
    let config = json!({"cluster": "wx", "slurm": {"conf": "/srv/slurm.conf", "queues": [queue]}});
    fs::write(format!("{CLUSTER}/slurm/applied.json"), config.to_string())?;
    let head = cloud.add_instance(InstanceSpec::default())?;
    fs::remove_dir_all(format!("{CLUSTER}/fleet")).and_then(|()| fs::create_dir(format!("{CLUSTER}/fleet")))?;
    Ok((cloud, head))
}

pub fn report(binary: &str) -> Result<()> {
    stand_in_for_slurm()?;
    let _controller = std::net::TcpListener::bind("127.0.0.1:6817")?;
    ["fleet", "slurm"].iter().try_for_each(|name| fs::create_dir_all(format!("{CLUSTER}/{name}")))?;
    fs::write("/srv/slurm.conf", "ClusterName=wx\n")?;
    for nodes in [10, 1_000, 10_000] {
        let (names, mut cluster) = (format!("n-[1-{nodes}]"), start(nodes)?);
        let times: [_; LIFE.len()] = super::medians(3, |turn| {
            let (command, state, is_up) = LIFE[turn];
            if turn == 0 {
                cluster = start(nodes)?;
            }
            fs::write(
                "/srv/nodes",
                String::from_iter((1..=nodes).map(|n| format!("NodeName=n-{n}\n State={state}\n"))),
            )?;
            let named = state.contains("POWERING").then_some(&*names);
            let arguments = Vec::from_iter(["fleet"].into_iter().chain(command.split(' ')).chain(named));
            let took = timed_on(&cluster.1, binary, &arguments)?;
            let live = cluster.0.launched().iter().filter(|instance| instance.is_live()).count();
            ensure!(live == if is_up { nodes } else { 0 }, "{live} instances after {command}");
            Ok(took)
        })?;
        for ((command, ..), time) in LIFE.iter().zip(times) {
            println!("{:52} {:8.1} ms", format!("fleet {command}, {nodes} nodes"), time.as_secs_f64() * 1000.0);
        }
        println!("  {}", calls(&cluster.0, &cluster.1));
    }
    Ok(())
}
