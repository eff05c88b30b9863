//! The commands that need no guest, on small and large inputs. None of them changes the host.

use std::fs;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Result, ensure};

pub fn report(binary: &str) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let at = |name: &str| scratch.path().join(name).display().to_string();
    let time = |name: &str, arguments: &[&str], exit: i32| -> Result<()> {
        let [median] = super::medians(9, |_| {
            let mut command = Command::new(binary);
            command.args(arguments).env("AWS_EC2_METADATA_DISABLED", "true").env("PATH", at("bin"));
            let start = Instant::now();
            let status = command.stdout(Stdio::null()).stderr(Stdio::null()).status()?;
            ensure!(status.code() == Some(exit), "{name}: {status}");
            Ok(start.elapsed())
        })?;
        println!("{name:52} {:8.1} ms", median.as_secs_f64() * 1000.0);
        Ok(())
    };
    println!("{:52} {:8.1} MiB", "binary", fs::metadata(binary)?.len() as f64 / f64::from(1 << 20));
    for entries in [3, 10_000] {
        let lines = (0..entries).map(|n| format!("  - {{path: /data/{n}, volume: vol-{n:017x}}}\n"));
        fs::write(at("config"), format!("storage:\n{}", lines.collect::<String>()))?;
        time(&format!("validate, {entries} entries"), &["validate", &at("config")], 0)?;
    }
    time("steps", &["steps"], 0)?;
    time("devices", &["devices"], 0)?;

    // The host has no Slurm. Only its version is asked for, since no controller is listening.
    fs::create_dir(at("bin"))?;
    for name in ["slurmctld", "scontrol"] {
        fs::write(at(&format!("bin/{name}")), "#!/bin/sh\necho slurm 24.11.5\n")?;
        Command::new("chmod").arg("+x").arg(at(&format!("bin/{name}"))).status()?;
    }
    fs::create_dir(at("reports"))?;
    fs::write(at("config"), format!("slurm: {{conf: {}, reports: {}}}", at("slurm.conf"), at("reports")))?;
    for nodes in [10, 10_000, 100_000] {
        fs::write(at("slurm.conf"), (0..nodes).map(|n| format!("NodeName=n{n} CPUs=4\n")).collect::<String>())?;
        (0..nodes)
            .try_for_each(|n| fs::write(at(&format!("reports/n{n}")), format!("RealMemory={}", 15_000 + n % 97)))?;
        let name = format!("step realmemory --dry-run, {nodes} lines and reports");
        time(&name, &["step", "realmemory", "--dry-run", &at("config")], 0)?;
    }
    Ok(())
}
