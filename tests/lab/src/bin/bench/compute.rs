//! A compute node with three NFS mounts, from start until Slurm shows it as idle, each time in a fresh guest.

use std::time::Duration;

use anyhow::{Result, ensure};
use pcboot_lab::{Cloud, Guest, InstanceSpec, InstanceType};

use crate::Setting;
use crate::head::{calls, timed};

const HEAD: &str = "cluster: wx
storage: [{path: /a}, {path: /b}, {path: /c}]
slurm: {munge_key: {kms: alias/wx}, queues: [{name: cpu, instance_types: [lab.small], max: 100}]}";
/// The run goes on for a moment after that, to enable slurmd.
const UNTIL_IDLE: &str = "grep -q 'is in service' <(exec </dev/null 2>&1; pcboot run && touch /run/succeeded)";

pub fn report(setting: &Setting) -> Result<()> {
    let (cloud, binary) = (Cloud::start()?, &setting.binary);
    cloud.add_key("alias/wx");
    cloud.add_instance_type(InstanceType::GUEST);
    let spec = InstanceSpec { instance_type: InstanceType::GUEST.name, ..setting.instance() };
    let head_instance = cloud.add_instance(spec.clone())?;
    let head = Guest::boot(&head_instance, binary)?;
    head.write("/etc/pcboot/config.yaml", HEAD)?;
    head.sh("pcboot run")?;

    let (mut number, mut details) = (0, String::new());
    let mut join = |by_script: bool| -> Result<Duration> {
        number += 1;
        let (instance, name, address) = (cloud.add_instance(spec.clone())?, format!("cpu-{number}"), &head_instance.ip);
        let node = Guest::boot(&instance, binary)?;
        node.write(
            "/etc/pcboot/config.yaml",
            format!("node_type: compute\nhead: {address}\nslurm: {{node_name: {name}}}"),
        )?;
        node.write("/root/script", [include_str!("aws.sh"), include_str!("join.sh")].concat())?;
        node.run("systemctl is-system-running --wait")?;
        let script = format!("role={} timeout 60 bash /root/script {address} {name} {}", instance.role, instance.ip);
        let took = timed(&node, if by_script { &script } else { UNTIL_IDLE })?;
        ensure!(head.sh(&format!("sinfo -h -n {name} -o %T"))? == "idle", "{name} is not idle");
        if !by_script {
            node.wait_until("test -e /run/succeeded && systemctl is-enabled slurmd")?;
            details = format!("  {}\n{}", calls(&cloud, &instance), node.sh("pcboot timeline")?);
        }
        // Otherwise the controller would spend the next runs trying to reach it.
        head.sh(&format!("scontrol update NodeName={name} State=POWER_DOWN_FORCE Reason=done"))?;
        Ok(took)
    };
    println!("compute, the first of its type: {:.2} s (one run)", join(false)?.as_secs_f64());
    let [floor, ours] = super::medians(setting.rounds, |turn| join(turn == 0))?.map(|time| time.as_secs_f64());
    println!("compute, 3 mounts: {ours:.2} s, {:.2} times the floor's {floor:.2} s\n{details}", ours / floor);

    let login = Guest::boot(&cloud.add_instance(spec)?, binary)?;
    login.write("/etc/pcboot/config.yaml", format!("node_type: login\nhead: {}", head_instance.ip))?;
    login.run("systemctl is-system-running --wait")?;
    println!("login, 3 mounts: {:.2} s (one run)", timed(&login, "pcboot run")?.as_secs_f64());
    println!("{}", login.sh("pcboot timeline")?);
    Ok(())
}
