//! A head's storage, from start to final signal, each time in a fresh guest.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use pcboot_lab::{Cloud, Guest, Instance, Volume, VolumeSpec};

use crate::Setting;

#[derive(Clone, Copy)]
enum Contender {
    /// With more for its config.
    Pcboot(&'static str),
    Script(&'static str),
}

const PCBOOT: Contender = Contender::Pcboot("");
const FLOOR: Contender = Contender::Script(include_str!("floor.sh"));
const SERIAL: Contender = Contender::Script(include_str!("serial.sh"));

pub fn timed(guest: &Guest, script: &str) -> Result<Duration> {
    let start = Instant::now();
    guest.sh(script)?;
    Ok(start.elapsed())
}

pub fn volumes(cloud: &Cloud, count: usize) -> Result<Vec<Volume>> {
    let volume = |_| cloud.add_volume(VolumeSpec { gib: 1024, throttle_mib_per_s: Some(125), ..Default::default() });
    (0..count).map(volume).collect()
}

struct Booted {
    took: Duration,
    guest: Guest,
    calls: String,
}

/// Boots with one volume and a RAID 0 of `members`.
fn boot(setting: &Setting, contender: Contender, members: usize) -> Result<Booted> {
    let cloud = Cloud::start()?;
    cloud.set_attach_latency(Duration::from_secs(2));
    cloud.add_resource("wx", "Head", 1);
    cloud.add_key("alias/wx");
    let instance = cloud.add_instance(setting.instance())?;
    let ids = Vec::from_iter(volumes(&cloud, 1 + members)?.into_iter().map(|volume| volume.id));
    let guest = Guest::boot(&instance, &setting.binary)?;
    let command = match contender {
        Contender::Pcboot(more) => {
            guest.write("/root/time", std::fs::read("/usr/bin/time")?)?;
            guest.sh("chmod +x /root/time")?;
            let (shared, raid) = (&ids[0], ids[1..].join(", "));
            let storage = format!(
                "[{{path: /shared, volume: {shared}}}, {{path: /raid, raid: {{level: 0, volumes: [{raid}]}}}}]"
            );
            guest.write(
                "/etc/pcboot/config.yaml",
                format!("storage: {storage}\nsignal: [{{stack: wx, resource: Head}}]\n{more}"),
            )?;
            "/root/time -f '%M KiB at the peak of its largest process' -o /run/peak pcboot run".into()
        }
        Contender::Script(text) => {
            guest.write("/root/script", format!("{}{text}", include_str!("aws.sh")))?;
            format!("instance={} role={} timeout 900 bash /root/script {}", instance.id, instance.role, ids.join(" "))
        }
    };
    guest.run("systemctl is-system-running --wait")?;
    let took = timed(&guest, &command)?;
    ensure!(cloud.stack_status("wx") == "CREATE_COMPLETE", "no signal arrived");
    guest.sh("mountpoint /shared; mountpoint /raid; exportfs | grep -c ^/raid")?;
    Ok(Booted { took, guest, calls: calls(&cloud, &instance) })
}

/// The calls that an instance has made, by action.
pub fn calls(cloud: &Cloud, instance: &Instance) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    for request in cloud.requests().into_iter().filter(|request| request.instance == instance.id) {
        *counts.entry(if request.service == "imds" { "metadata".into() } else { request.action }).or_default() += 1;
    }
    Vec::from_iter(counts.iter().map(|(action, count)| format!("{count} {action}"))).join(", ")
}

pub fn report(setting: &Setting, members: usize) -> Result<()> {
    let (mut booted, mut details) = (None, String::new());
    let [floor, first, second] = super::medians(setting.rounds, |turn| match (turn, booted.take()) {
        (0, _) => Ok(boot(setting, FLOOR, members)?.took),
        (_, Some(guest)) => timed(&guest, "pcboot run"),
        (_, None) => {
            let Booted { took, guest, calls } = boot(setting, PCBOOT, members)?;
            details = format!("  {calls}\n  {}", guest.sh("cat /run/peak; pcboot timeline")?);
            booted = Some(guest);
            Ok(took)
        }
    })?
    .map(|time| time.as_secs_f64());
    let (ratio, share) = (first / floor, second / first);
    println!("head, 1 + {members} volumes: {first:.2} s, {ratio:.2} times the floor's {floor:.2} s");
    println!("  a second run: {second:.2} s, {share:.2} of the first\n{details}");
    Ok(())
}

pub fn report_serial(setting: &Setting) -> Result<()> {
    let times = super::medians(setting.rounds, |turn| Ok(boot(setting, [SERIAL, PCBOOT][turn], 5)?.took))?;
    let [serial, ours] = times.map(|time| time.as_secs_f64());
    println!(
        "head, 1 + 5 volumes: {ours:.2} s, {:.1} times faster than the serial script's {serial:.2} s",
        serial / ours
    );
    Ok(())
}

/// Every step of a head that has work to do. There is no script to compare it with.
pub fn report_whole(setting: &Setting) -> Result<()> {
    const MORE: &str = "cluster: wx
slurm: {munge_key: {kms: alias/wx}, queues: [{name: cpu, instance_types: [m5.large], max: 1000}]}
hooks: {on_start: [{script: /bin/true}], on_configured: [{script: /bin/true}]}";
    let mut details = String::new();
    let [took] = super::medians(setting.rounds, |_| {
        let Booted { took, guest, calls } = boot(setting, Contender::Pcboot(MORE), 2)?;
        details = format!("  {calls}\n  {}", guest.sh("cat /run/peak; pcboot timeline")?);
        Ok(took)
    })?;
    println!("head, 1 + 2 volumes, two hooks and a queue of 1,000: {:.2} s\n{details}", took.as_secs_f64());
    Ok(())
}
