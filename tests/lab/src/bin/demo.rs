//! `make demo`: boots a head from user-data, and shows what happened.

use std::io::IsTerminal;

use anyhow::{Context, Result, ensure};
use pcboot_lab::{Cloud, Guest, InstanceSpec, VolumeSpec, wait_for};

fn heading(text: &str) {
    println!("\n== {text}\n");
}

/// Prints pcboot's lines from the serial console until cloud-init has finished.
fn follow(guest: &Guest) -> Result<()> {
    let mut shown = 0;
    wait_for("the boot to end", || {
        let finished = guest.sh("test -e /run/cloud-init/result.json").is_ok();
        let console = guest.console();
        let whole_lines = console.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        for line in whole_lines.filter_map(|line| line.strip_prefix("pcboot: ")).skip(shown) {
            println!("{}", line.trim_end());
            shown += 1;
        }
        finished
    })
}

fn show(guest: &Guest, command: &str) -> Result<()> {
    println!("$ {command}\n{}\n", guest.sh(command)?);
    Ok(())
}

fn main() -> Result<()> {
    let binary = std::env::args().nth(1).context("usage: demo PATH-TO-PCBOOT")?;
    let cloud = Cloud::start()?;
    let instance = cloud.add_instance(InstanceSpec { cloud_init: true, ..Default::default() })?;
    let volume = || cloud.add_volume(VolumeSpec { gib: 100, ..Default::default() }).map(|volume| volume.id);
    let (shared, left, right, host) = (volume()?, volume()?, volume()?, &instance.hostname);
    cloud.add_resource("wx", "Head", 1);
    cloud.add_resource("wx", "HeadSteps", 8);
    let user_data = format!(
        "#!/bin/sh
cat >/etc/slurm/slurm.conf <<END
ClusterName=wx
SlurmctldHost={host}
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
NodeName={host}
PartitionName=all Nodes=ALL Default=YES
END
exec pcboot run - <<END
storage:
  - path: /shared
    volume: {shared}
  - path: /raid
    raid: {{level: 0, volumes: [{left}, {right}]}}
slurm: {{}}
signal:
  - {{stack: wx, resource: Head}}
  - {{stack: wx, resource: HeadSteps, count: 8}}
END
"
    );
    instance.set_user_data(&user_data);

    heading("The head's user-data. The guest is real Debian; AWS is simulated.");
    print!("{user_data}");
    heading("The head's serial console. An emulated guest takes about 20 s to reach user-data.");
    let head = Guest::boot(&instance, &binary)?;
    follow(&head)?;
    heading("Stack events");
    for event in cloud.events("wx") {
        println!("{:10} {:19} {}", event.resource, event.status, event.reason);
    }
    ensure!(cloud.stack_status("wx") == "CREATE_COMPLETE", "the boot failed");
    heading("On the head");
    ["pcboot status", "pcboot devices", "exportfs", "sinfo -N -o '%N %m'"]
        .iter()
        .try_for_each(|command| show(&head, command))?;
    heading("A shell in the guest");
    println!("{}", head.ssh_command());
    if std::io::stdin().is_terminal() {
        println!("\nRun that in another terminal. Press Enter here to end the demo.");
        std::io::stdin().read_line(&mut String::new())?;
    } else {
        println!("\nThe guest ends now. Run the demo from a terminal to keep it.");
    }
    Ok(())
}
