//! Instance store made into one filesystem, each time in a fresh guest.

use anyhow::Result;
use pcboot_lab::{Cloud, Guest, InstanceSpec};

use crate::Setting;
use crate::head::timed;

pub fn report(setting: &Setting) -> Result<()> {
    for count in [1, 8] {
        let run = |turn: usize| {
            let instance = Cloud::start()?
                .add_instance(InstanceSpec { instance_store: vec![900; count], ..setting.instance() })?;
            let guest = Guest::boot(&instance, &setting.binary)?;
            guest.write("/etc/pcboot/config.yaml", "storage: [{path: /scratch, instance_store: true}]")?;
            guest.run("systemctl is-system-running --wait")?;
            let took = timed(&guest, [include_str!("scratch.sh"), "pcboot step scratch"][turn])?;
            guest.sh("mountpoint /scratch").map(|_| took)
        };
        let [floor, ours] = super::medians(setting.rounds, run)?.map(|time| time.as_secs_f64());
        println!("scratch, {count} disks: {ours:.2} s, {:.2} times the floor's {floor:.2} s", ours / floor);
    }
    Ok(())
}
