//! `make demo`: boots a head and a compute node from user-data, and runs a job.

use std::io::IsTerminal;

use anyhow::{Context, Result};
use pcboot_lab::{Cloud, Guest, InstanceSpec, InstanceType, VolumeSpec, wait_for};

const NAMES: [&str; 2] = ["head", "compute node"];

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
    let binary = std::env::args().nth(1).context("usage: demo PATH-TO-PCBOOT [SVG-FILE]")?;
    let cloud = Cloud::start()?;
    cloud.add_key("alias/wx");
    cloud.add_instance_type(InstanceType::GUEST);
    cloud.add_resource("wx", "Head", 1);
    cloud.add_resource("wx", "HeadSteps", 13);
    let spec = InstanceSpec { instance_type: "lab.small", cloud_init: true, ..Default::default() };
    let instances = [cloud.add_instance(spec.clone())?, cloud.add_instance(spec)?];
    let volume = || cloud.add_volume(VolumeSpec { gib: 100, ..Default::default() }).map(|volume| volume.id);
    let (shared, left, right) = (volume()?, volume()?, volume()?);
    let user_data = [
        format!(
            "#!/usr/bin/pcboot run
cluster: wx
node_type: head
storage:
  - path: /shared
    volume: {shared}
  - path: /raid
    raid: {{level: 0, volumes: [{left}, {right}]}}
slurm:
  munge_key: {{kms: alias/wx}}
  queues:
    - {{name: cpu, instance_types: [lab.small], max: 4}}
signal:
  - {{stack: wx, resource: Head}}
  - {{stack: wx, resource: HeadSteps, count: 13}}
"
        ),
        format!("#!/usr/bin/pcboot run\nnode_type: compute\nhead: {}\nslurm: {{node_name: cpu-1}}\n", instances[0].ip),
    ];
    println!("The guests are real Debian, and AWS is simulated. They take about 30 s to reach their user-data.");
    let mut guests = Vec::new();
    for ((name, instance), text) in NAMES.iter().zip(&instances).zip(&user_data) {
        heading(&format!("The {name}'s user-data"));
        print!("{text}");
        instance.set_user_data(text);
        guests.push(Guest::start(instance, &binary)?);
    }
    for (name, guest) in NAMES.iter().zip(&mut guests) {
        heading(&format!("The {name}'s serial console"));
        guest.wait_ready()?;
        follow(guest)?;
        guest.sh("pcboot status")?;
    }
    heading("Stack events");
    for event in cloud.events("wx") {
        println!("{:10} {:19} {}", event.resource, event.status, event.reason);
    }
    heading("On the head");
    let job = "cd /shared && sudo -u admin sbatch --wait --mem=800 -o hello --wrap 'echo hello from $(hostname)'";
    for command in [
        "pcboot timeline --svg /tmp/boot.svg",
        "pcboot devices",
        "cat /var/lib/pcboot/cluster/memory/cpu-1",
        "sinfo -o '%N %m %T'",
        job,
        "cat /shared/hello",
    ] {
        show(&guests[0], command)?;
    }
    if let Some(file) = std::env::args().nth(2) {
        std::fs::write(file, guests[0].sh("cat /tmp/boot.svg")? + "\n")?;
    }
    heading("A shell in a guest");
    NAMES.iter().zip(&guests).for_each(|(name, guest)| println!("# the {name}\n{}", guest.ssh_command()));
    if std::io::stdin().is_terminal() {
        println!("\nRun one in another terminal. Press Enter here to end the demo.");
        std::io::stdin().read_line(&mut String::new())?;
    } else {
        println!("\nThe guests end now. Run the demo from a terminal to keep them.");
    }
    Ok(())
}
