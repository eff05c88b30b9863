//! The running controller, through scontrol.

use std::path::PathBuf;

use super::conf::Conf;
use super::memory::Tolerance;
use crate::failure::{Cause, Failure, Result};
use crate::host::activity;
use crate::host::command::Command;
use crate::host::files::Snapshot;
use crate::host::programs::{Program, SCONTROL};
use crate::host::retry::Pace;
use crate::host::systemd::{self, Unit};
use crate::ids::Mib;

pub const UNIT: &str = "slurmctld.service";

/// A release's year and month.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Version(pub u32, pub u32);

impl Version {
    /// Asks a daemon, since the client tools want a readable slurm.conf even for this.
    pub async fn of(daemon: Program) -> Result<Self> {
        let text = Command::new(daemon).arg("-V").run().await?;
        let mut numbers = text.split_whitespace().last().unwrap_or_default().split('.').map(|part| part.parse().ok());
        numbers.next().flatten().zip(numbers.next().flatten()).map(|(year, month)| Self(year, month)).ok_or_else(|| {
            Failure::new(Cause::CommandFailed, format!("`{} -V` printed no version.", daemon.name)).detail(&text)
        })
    }

    pub fn tolerance(self, configured: Option<u64>, cloud: bool) -> Tolerance {
        Tolerance(if self < Self(21, 8) { 100 } else { configured.unwrap_or(if cloud { 90 } else { 100 }) })
    }

    /// Before this, a reconfigure shows a raised RealMemory but goes on refusing the jobs that need it.
    pub fn reconfigure_restarts(self) -> bool {
        self >= Self(23, 11)
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Node {
    pub name: String,
    pub memory: Option<Mib>,
    /// The base state and its flags, such as `IDLE` and `DRAIN`.
    pub states: Vec<String>,
    pub reason: String,
}

impl Node {
    pub fn is(&self, state: &str) -> bool {
        self.states.iter().any(|own| own == state)
    }

    /// Whether Slurm took the node out of service for reporting too little memory.
    pub fn lacks_memory(&self) -> bool {
        self.reason.starts_with("Low RealMemory")
    }

    /// The memory that it registered with, where the reason gives it.
    pub fn registered_memory(&self) -> Option<Mib> {
        self.reason.split_once("(reported:")?.1.split(' ').next()?.parse().ok().map(Mib)
    }
}

fn parse_nodes(text: &str) -> Vec<Node> {
    let mut nodes: Vec<Node> = Vec::new();
    for line in text.lines() {
        if line.starts_with("NodeName=") {
            nodes.push(Node::default());
        }
        let Some(node) = nodes.last_mut() else { continue };
        // These lines hold free text, which must not be taken for fields.
        match line.trim().split_once('=') {
            Some(("Reason", reason)) => node.reason = reason.into(),
            Some(("Comment" | "Extra" | "OS", _)) => {}
            _ => line.split_whitespace().filter_map(|word| word.split_once('=')).for_each(|(key, value)| match key {
                "NodeName" => node.name = value.into(),
                "RealMemory" => node.memory = value.parse().ok().map(Mib),
                "State" => node.states = value.split('+').map(str::to_owned).collect(),
                _ => {}
            }),
        }
    }
    nodes
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Controller {
    conf: PathBuf,
    port: u16,
}

impl Controller {
    pub fn new(conf: &Conf) -> Self {
        let port = conf.get("slurmctldport").and_then(|ports| ports.split('-').next()?.parse().ok());
        Self { conf: conf.path().into(), port: port.unwrap_or(6817) }
    }

    pub fn scontrol<T: std::fmt::Display>(&self, args: impl IntoIterator<Item = T>) -> Command {
        Command::new(SCONTROL).env("SLURM_CONF", self.conf.display()).args(args)
    }

    /// Whether it listens on this machine. scontrol would take nine seconds to say no.
    pub async fn is_listening(&self) -> Result<bool> {
        const LISTEN: &str = "0A";
        let port = format!(":{:04X}", self.port);
        for table in ["/proc/net/tcp", "/proc/net/tcp6"] {
            let listens = |line: &str| matches!(line.split_whitespace().collect::<Vec<_>>()[..], [_, local, _, LISTEN, ..] if local.ends_with(&port));
            if Snapshot::take(table).await?.text().lines().any(listens) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Returns once it answers. Its unit counts as started as soon as the process exists, which proves nothing.
    pub async fn wait_until_up(&self) -> Result<()> {
        let _wait = activity::wait_for("slurmctld to answer");
        let mut pace = Pace::new();
        loop {
            if self.is_listening().await? && self.scontrol(["ping"]).output().await?.stdout.contains("UP") {
                return Ok(());
            }
            if Unit::observe(UNIT).await?.stopped {
                return Err(systemd::failure(UNIT, "slurmctld stopped as soon as it was started.").await);
            }
            pace.pause().await;
        }
    }

    pub async fn nodes(&self) -> Result<Vec<Node>> {
        Ok(parse_nodes(&self.scontrol(["--all", "show", "nodes"]).run().await?))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn free_text_is_never_taken_for_a_field() {
        let nodes = parse_nodes(
            "NodeName=a1 Arch=x86_64\n   RealMemory=1024 AllocMem=0\n   State=IDLE+DRAIN+INVALID_REG ThreadsPerCore=1\n   \
             Reason=Low RealMemory (reported:973 < 100.00% of configured:1024) [slurm@2027-01-02T10:00:00]\n   \
             Comment=was State=DOWN RealMemory=7\n\nNodeName=a2\n   State=IDLE\n",
        );
        assert_eq!((nodes.len(), nodes[0].memory, nodes[0].registered_memory()), (2, Some(Mib(1024)), Some(Mib(973))));
        assert!(nodes[0].is("INVALID_REG") && nodes[0].lacks_memory() && !nodes[1].lacks_memory());
    }
}
