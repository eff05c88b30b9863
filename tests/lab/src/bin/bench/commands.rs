//! The commands that need no guest, on small and large inputs.

use std::fs;
use std::process::Command;

use anyhow::Result;
use pcboot_lab::{Cloud, InstanceSpec};
use serde_json::json;

use crate::enclosure::timed;

pub fn report(binary: &str) -> Result<()> {
    let instance = Cloud::start()?.add_instance(InstanceSpec::default())?;
    let at = |name: &str| format!("/srv/{name}");
    let time = |name: &str, arguments: &[&str]| -> Result<()> {
        let run = |_| {
            timed(
                Command::new(binary)
                    .args(arguments)
                    .env_clear()
                    .envs(instance.env())
                    .env("PATH", at("bin") + ":/usr/sbin:/usr/bin"),
            )
        };
        let [median] = super::medians(9, run)?;
        println!("{name:52} {:8.1} ms", median.as_secs_f64() * 1000.0);
        Ok(())
    };
    println!("{:52} {:8.1} MiB", "binary", fs::metadata(binary)?.len() as f64 / f64::from(1 << 20));
    for entries in [3, 8_000] {
        let lines = (0..entries).map(|n| format!("  - {{path: /data/{n}, volume: vol-{n:017x}}}\n"));
        fs::write(at("config"), format!("storage:\n{}", lines.collect::<String>()))?;
        time(&format!("validate, {entries} entries"), &["validate", &at("config")])?;
        time(&format!("iam-policy, {entries} entries"), &["iam-policy", &at("config")])?;
        let lines = (0..entries).map(|n| {
            format!(
                "  - {{Name: v{n}, MountDir: /data/{n}, StorageType: Ebs, EbsSettings: {{VolumeId: vol-{n:017x}}}}}\n"
            )
        });
        fs::write(
            at("config"),
            format!(
                "HeadNode: {{}}\nScheduling: {{Scheduler: slurm, SlurmQueues: [{{Name: q, ComputeResources: [{{InstanceType: c5.large}}]}}]}}\nSharedStorage:\n{}",
                lines.collect::<String>()
            ),
        )?;
        time(&format!("convert, {entries} entries"), &["convert", &at("config")])?;
    }
    fs::write(at("config"), "cluster: wx")?;
    time("step discover", &["step", "discover", &at("config")])?;
    for command in ["steps", "devices", "status", "timeline", "schema", "completions bash"] {
        time(command, &Vec::from_iter(command.split(' ')))?;
    }
    time("manual", &["manual", "/srv"])?;
    time("collect-logs", &["collect-logs", "--output", &at("logs.tar.gz"), &at("config")])?;

    // The host has no Slurm, so these scripts give its version and its nodes.
    fs::create_dir(at("bin"))?;
    for name in ["slurmctld", "scontrol"] {
        fs::write(
            at(&format!("bin/{name}")),
            "#!/bin/sh\ncase $* in *nodes) cat /srv/nodes ;; *) echo slurm 24.11.5 ;; esac\n",
        )?;
        Command::new("chmod").arg("+x").arg(at(&format!("bin/{name}"))).status()?;
    }
    fs::create_dir(at("reports"))?;
    fs::write(at("config"), format!("slurm: {{conf: {}, reports: {}}}", at("slurm.conf"), at("reports")))?;
    for nodes in [10, 10_000, 100_000] {
        fs::write(at("slurm.conf"), (0..nodes).map(|n| format!("NodeName=n{n} CPUs=4\n")).collect::<String>())?;
        (0..nodes)
            .try_for_each(|n| fs::write(at(&format!("reports/n{n}")), format!("RealMemory={}", 15_000 + n % 97)))?;
        let name = format!("step realmemory --dry-run, {nodes} lines and reports");
        time(&name, &["step", "realmemory", "--dry-run", &at("config")])?;
    }

    let _controller = std::net::TcpListener::bind("127.0.0.1:6817")?;
    for directory in ["fleet", "slurm"] {
        fs::create_dir_all(format!("/var/lib/pcboot/cluster/{directory}"))?;
    }
    fs::write(at("slurm.conf"), "ClusterName=wx\n")?;
    for nodes in [10, 10_000] {
        let queue = json!({"name": "n", "instance_types": ["m5.large"], "min": nodes, "max": nodes, "launch_template": "lt-0123abcd"});
        let config = json!({"cluster": "wx", "slurm": {"conf": at("slurm.conf"), "queues": [queue]}});
        fs::write("/var/lib/pcboot/cluster/slurm/applied.json", config.to_string())?;
        let node = |n| format!("NodeName=n-{n}\n   State=IDLE+CLOUD+POWERED_DOWN\n\n");
        fs::write(at("nodes"), String::from_iter((1..=nodes).map(node)))?;
        let names = format!("n-[1-{nodes}]");
        for command in [&["resume", &names][..], &["suspend", &names], &["keep"], &["status"]] {
            time(
                &format!("fleet {} --dry-run, {nodes} nodes", command[0]),
                &[&["fleet", "--dry-run"], command].concat(),
            )?;
        }
    }
    Ok(())
}
