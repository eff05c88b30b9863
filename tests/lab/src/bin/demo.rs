//! `make demo`: boots the template's head, and runs a job on a node that is launched for it.

use std::io::IsTerminal;

use anyhow::{Context, Result};
use pcboot_lab::{Cloud, Guest, Instance, InstanceSpec, InstanceType, TEMPLATE, wait_for};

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

fn boot(name: &str, instance: &Instance, binary: &str) -> Result<Guest> {
    heading(&format!("The {name}'s serial console"));
    let guest = Guest::boot(instance, binary)?;
    follow(&guest)?;
    heading(&format!("The {name}'s user-data"));
    println!("{}", guest.sh("pcboot status >/dev/null; cat /var/lib/cloud/instance/user-data.txt")?);
    Ok(guest)
}

fn show(guest: &Guest, command: &str) -> Result<()> {
    println!("$ {command}\n{}\n", guest.sh(command)?);
    Ok(())
}

fn main() -> Result<()> {
    let binary = std::env::args().nth(1).context("usage: demo PATH-TO-PCBOOT [SVG-FILE]")?;
    let cloud = Cloud::start()?;
    cloud.add_instance_type(InstanceType::GUEST);
    let spec = InstanceSpec { cloud_init: true, ..Default::default() };
    let instance = cloud.create_stack("wx", TEMPLATE, &[("ComputeType", "lab.small")], spec)?.remove(0);
    println!("This creates the stack of packaging/cluster.yaml. The guests are real Debian, and AWS is simulated.");
    let head = boot("head", &instance, &binary)?;
    heading("Stack events");
    for event in cloud.events("wx") {
        println!("{:10} {:19} {}", event.resource, event.status, event.reason);
    }
    heading("On the head");
    let job = "cd /shared && sudo -u admin sbatch --mem=700 -o hello --wrap 'echo hello from $(hostname)'";
    ["pcboot timeline --svg /tmp/boot.svg", "pcboot devices", job]
        .iter()
        .try_for_each(|command| show(&head, command))?;
    wait_for("the job's node to be launched", || !cloud.launched().is_empty())?;
    show(&head, "pcboot fleet status")?;
    let node = boot("compute node", &cloud.instance(&cloud.launched()[0].id)?, &binary)?;
    head.wait_until("test -s /shared/hello")?;
    heading("On the head");
    ["cat /shared/hello", "sinfo -o '%N %m %T'"].iter().try_for_each(|command| show(&head, command))?;
    if let Some(file) = std::env::args().nth(2) {
        std::fs::write(file, head.sh("cat /tmp/boot.svg")? + "\n")?;
    }
    heading("A shell in a guest");
    println!("# the head\n{}\n# the compute node\n{}", head.ssh_command(), node.ssh_command());
    if std::io::stdin().is_terminal() {
        println!("\nRun one in another terminal. Press Enter here to end the demo.");
        std::io::stdin().read_line(&mut String::new())?;
    } else {
        println!("\nThe guests end now. Run the demo from a terminal to keep them.");
    }
    Ok(())
}
