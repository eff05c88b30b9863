//! The commands that need no guest, on small and large inputs.

use std::fs;

use anyhow::Result;
use pcboot_lab::{Cloud, InstanceSpec};

use crate::enclosure::{stand_in_for_slurm, timed_on};

pub fn report(binary: &str) -> Result<()> {
    let instance = Cloud::start()?.add_instance(InstanceSpec::default())?;
    let at = |name: &str| format!("/srv/{name}");
    let time = |name: &str, arguments: &[&str]| -> Result<()> {
        let [median] = super::medians(9, |_| timed_on(&instance, binary, arguments))?;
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

    stand_in_for_slurm()?;
    fs::create_dir(at("reports"))?;
    fs::write(at("config"), format!("slurm: {{conf: {}, reports: {}}}", at("slurm.conf"), at("reports")))?;
    for nodes in [10, 10_000, 100_000] {
        fs::write(at("slurm.conf"), (0..nodes).map(|n| format!("NodeName=n{n} CPUs=4\n")).collect::<String>())?;
        (0..nodes)
            .try_for_each(|n| fs::write(at(&format!("reports/n{n}")), format!("RealMemory={}", 15_000 + n % 97)))?;
        let name = format!("step realmemory --dry-run, {nodes} lines and reports");
        time(&name, &["step", "realmemory", "--dry-run", &at("config")])?;
    }
    Ok(())
}
