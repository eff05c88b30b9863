//! Four attached disks, formatted and mounted by pcboot and by cloud-init, each time in a fresh guest.

use std::time::Duration;

use anyhow::Result;
use pcboot_lab::{Cloud, Guest, InstanceSpec};
use serde_json::json;

use crate::Setting;
use crate::head::{timed, volumes};

fn prepare(setting: &Setting, by_cloud_init: bool) -> Result<Duration> {
    let cloud = Cloud::start()?;
    let instance = cloud.add_instance(InstanceSpec { cloud_init: by_cloud_init, ..setting.instance() })?;
    let (mut entries, mut filesystems, mut mounts) = (Vec::new(), Vec::new(), Vec::new());
    for (volume, letter) in volumes(&cloud, 4)?.iter().zip('f'..) {
        cloud.attach(volume, &instance, &format!("/dev/sd{letter}"))?;
        let device = format!("/dev/nvme{}n1", entries.len() + 1);
        entries.push(json!({"path": format!("/{letter}"), "volume": volume.id, "export": false}));
        filesystems.push(
            json!({"device": device, "filesystem": "ext4", "partition": "none", "extra_opts": ["-E", "nodiscard"]}),
        );
        mounts.push(json!([device, format!("/{letter}"), "ext4", "defaults,nofail"]));
    }
    let guest = Guest::boot(&instance, &setting.binary)?;
    guest.run("systemctl is-system-running --wait")?;
    let took = if by_cloud_init {
        let run = |modules: &[[&str; 2]]| {
            let config = json!({"cloud_config_modules": modules, "fs_setup": filesystems, "mounts": mounts});
            guest.write("/root/config", config.to_string())?;
            timed(&guest, "cloud-init --file /root/config modules --mode config")
        };
        // A boot starts Python whether or not it has disks, so that time is not counted.
        let start = run(&[["runcmd", "always"]])?;
        run(&[["disk_setup", "always"], ["mounts", "always"]])? - start
    } else {
        guest.write("/etc/pcboot/config.yaml", json!({"storage": entries}).to_string())?;
        timed(&guest, "pcboot step mount")?
    };
    guest.sh("for path in /f /g /h /i; do mountpoint $path; done")?;
    Ok(took)
}

pub fn report(setting: &Setting) -> Result<()> {
    let [theirs, ours] =
        super::medians(setting.rounds, |turn| prepare(setting, turn == 0))?.map(|time| time.as_secs_f64());
    println!("4 attached disks: {ours:.2} s, {:.1} times faster than cloud-init's {theirs:.2} s", theirs / ours);
    Ok(())
}
