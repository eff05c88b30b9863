//! The running controller, through scontrol.

use std::net::SocketAddr;
use std::path::Path;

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
pub const DEFAULT_PORT: u16 = 6817;
/// How many nodes one command line takes.
const BATCH: usize = 1000;
/// Starts every reason that pcboot gives a node, so that it can tell them from an administrator's.
const OUR_REASON: &str = "pcboot:";
/// Why a node of a queue without a launch template is drained.
pub const UNJOINED: &str = "no instance has joined";

/// scontrol's argument for a reason, of which Slurm need not keep much.
pub fn reason(text: &str) -> String {
    format!("Reason={:.220}", text.replace(|c: char| c.is_control() || c == '"', " "))
}

pub fn our_reason(text: &str) -> String {
    reason(&format!("{OUR_REASON} {text}"))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Power {
    Off,
    Booting,
    On,
    GoingOff,
}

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
    pub address: String,
    pub memory: Option<Mib>,
    pub cpus: Option<u32>,
    /// In seconds since 1970, by the node's own clock.
    pub slurmd_started: Option<i64>,
    /// The base state and its flags, such as `IDLE` and `DRAIN`.
    pub states: Vec<String>,
    pub reason: String,
}

impl Node {
    pub fn is(&self, state: &str) -> bool {
        self.states.iter().any(|own| own == state)
    }

    pub fn power(&self) -> Power {
        let flags = [("POWERING_DOWN", Power::GoingOff), ("POWERING_UP", Power::Booting), ("POWERED_DOWN", Power::Off)];
        flags.into_iter().find(|(flag, _)| self.is(flag)).map_or(Power::On, |(_, power)| power)
    }

    /// Whether it can take jobs now.
    pub fn is_ready(&self) -> bool {
        self.power() == Power::On
            && ["IDLE", "MIXED", "ALLOCATED"].iter().any(|state| self.is(state))
            && !["NOT_RESPONDING", "INVALID_REG", "DRAIN"].iter().any(|flag| self.is(flag))
    }

    /// Whether it is out of service.
    pub fn is_out(&self) -> bool {
        self.is("DRAIN") || self.is("DOWN")
    }

    /// Whether it is out of service with no job left, and nothing under way would bring it back.
    pub fn is_spent(&self) -> bool {
        let is_rebooting = self.states.iter().any(|flag| flag.starts_with("REBOOT"));
        (self.is("DOWN") || self.is("DRAIN") && self.is("IDLE") && !self.is("COMPLETING"))
            && !is_rebooting
            && !self.lacks_memory()
    }

    /// The reason, without the user and time that Slurm adds.
    pub fn plain_reason(&self) -> &str {
        self.reason.rsplit_once(" [").filter(|(_, stamp)| stamp.contains('@')).map_or(&self.reason, |(text, _)| text)
    }

    /// The reason, if pcboot gave it.
    pub fn our_reason(&self) -> Option<&str> {
        self.plain_reason().strip_prefix(OUR_REASON).map(str::trim_start)
    }

    pub fn cause(&self) -> &str {
        self.our_reason().unwrap_or(self.plain_reason())
    }

    /// Whether an administrator took it out of service, and not pcboot or Slurm.
    pub fn is_held(&self) -> bool {
        let automatic = [
            OUR_REASON,
            "Low RealMemory",
            "Low socket",
            "Low CPUs",
            "gres/",
            "Kill task failed",
            "Prolog error",
            "Epilog error",
            "batch job complete failure",
            "Not responding",
            "Node unexpectedly rebooted",
            "ResumeTimeout",
            "NO NETWORK ADDRESS",
        ];
        // An administrator has to give a reason. Slurm itself forgets one when a node that was off registers.
        let by_hand = !self.reason.is_empty() && !automatic.iter().any(|start| self.reason.starts_with(start));
        self.is_out() && by_hand
    }

    /// Whether Slurm took the node out of service for reporting too little memory.
    pub fn lacks_memory(&self) -> bool {
        // Newer versions keep the reason after the node has returned.
        self.reason.starts_with("Low RealMemory") && ["DRAIN", "DOWN", "INVALID_REG"].iter().any(|state| self.is(state))
    }

    /// The memory that it registered with, where the reason gives it.
    pub fn registered_memory(&self) -> Option<Mib> {
        self.reason.split_once("(reported:")?.1.split(' ').next()?.parse().ok().map(Mib)
    }
}

pub fn parse_nodes(text: &str) -> Vec<Node> {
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
                "NodeAddr" => node.address = value.into(),
                "CPUTot" => node.cpus = value.parse().ok(),
                "SlurmdStartTime" => node.slurmd_started = value.parse().ok(),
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
    /// Tells Slurm's programs where their configuration is.
    pub env: (&'static str, String),
    pub port: u16,
}

impl Controller {
    pub fn new(conf: &Conf) -> Self {
        Self::with_file(conf.path(), conf.port("slurmctldport").unwrap_or(DEFAULT_PORT))
    }

    pub fn with_file(conf: &Path, port: u16) -> Self {
        Self { env: ("SLURM_CONF", conf.display().to_string()), port }
    }

    /// One that hands out its own configuration.
    pub fn configless(address: SocketAddr) -> Self {
        Self { env: ("SLURM_CONF_SERVER", address.to_string()), port: address.port() }
    }

    pub fn scontrol<T: std::fmt::Display>(&self, args: impl IntoIterator<Item = T>) -> Command {
        Command::new(SCONTROL).env(self.env.0, &self.env.1).env("SLURM_TIME_FORMAT", "%s").args(args)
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

    /// Whether it is running with other files than those on disk.
    pub async fn is_outdated(&self) -> Result<bool> {
        let settings = self.scontrol(["show", "config"]).run().await?;
        Ok(settings.lines().any(|line| line.starts_with("HASH_VAL") && line.contains("Different")))
    }

    /// `None` if it does not know the name.
    pub async fn node(&self, name: &str) -> Result<Option<Node>> {
        match self.scontrol(["--all", "show", "node", name]).run().await {
            Err(failure) if failure.details.iter().any(|line| line.contains("not found")) => Ok(None),
            shown => Ok(parse_nodes(&shown?).pop()),
        }
    }

    pub async fn update(&self, names: &[String], changes: &[&str]) -> Result<()> {
        for batch in names.chunks(BATCH) {
            let update = self.scontrol(["update", &format!("NodeName={}", batch.join(","))]).args(changes);
            // A busy controller can keep a client waiting past its MessageTimeout.
            let is_busy = |failure: &Failure| failure.details.iter().any(|line| line.contains("Socket timed out"));
            crate::host::retry::persist(std::time::Duration::from_secs(60), || update.run(), is_busy).await?;
        }
        Ok(())
    }

    /// Takes each node's name and address. A batch that is refused does not hold up the others.
    pub async fn set_addresses(&self, nodes: impl IntoIterator<Item = (String, String)>) -> Result<()> {
        let mut result = Ok(());
        for batch in Vec::from_iter(nodes).chunks(BATCH) {
            let (names, addresses): (Vec<_>, Vec<_>) = batch.iter().cloned().unzip();
            result = result.and(self.update(&names, &[&format!("NodeAddr={}", addresses.join(","))]).await);
        }
        result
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
