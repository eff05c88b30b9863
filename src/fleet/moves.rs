//! What the fleet asks of Slurm.

use std::collections::BTreeMap;

use crate::failure::Result;
use crate::hostlist;
use crate::slurm::control::{self, Controller};

// How the fleet's own reasons begin.
pub const STOPPED: &str = "the fleet is stopped";
pub const BACKING_OFF: &str = "backing off";
pub const REFUSED: &str = "cannot launch";
/// The instance of a node that had booted.
pub const LOST: &str = "lost";

/// A multicast address. It needs no lookup, and a connection to it fails at once.
const NOWHERE: &str = "224.0.0.0";

/// In the order that they are made.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Move {
    /// Down, so that its job requeues, and then off.
    Fail(String),
    /// The same for a node that is out of service already. It keeps its reason.
    Replace(String),
    /// Drained, so that jobs wait or go elsewhere.
    Park(String),
    Return,
    PowerUp,
}

#[derive(Debug, Default, PartialEq)]
pub struct Moves {
    changes: BTreeMap<Move, Vec<String>>,
    /// Of nodes that are booting. Without one, Slurm looks the name up with a lock held, and all else waits for DNS.
    pub addresses: BTreeMap<String, String>,
}

impl Move {
    fn describe(&self, names: &[String]) -> String {
        let names = hostlist::compact(names);
        match self {
            Self::Fail(why) => format!("set {names} down: {why}"),
            Self::Replace(why) => format!("power {names} down: {why}"),
            Self::Park(why) => format!("drain {names}: {why}"),
            Self::Return => format!("return {names} to service"),
            Self::PowerUp => format!("power {names} up, for the minimum"),
        }
    }

    async fn apply(&self, controller: &Controller, names: &[String]) -> Result<()> {
        // Down first, since powering a node down clears a drain.
        let power_down = async |reason: String| {
            controller.update(names, &["State=DOWN", &reason]).await?;
            controller.update(names, &["State=POWER_DOWN_FORCE", &reason]).await
        };
        match self {
            Self::Fail(why) => power_down(control::our_reason(why)).await,
            Self::Replace(why) => power_down(control::reason(why)).await,
            Self::Park(why) => controller.update(names, &["State=DRAIN", &control::our_reason(why)]).await,
            Self::Return => controller.update(names, &["State=RESUME"]).await,
            Self::PowerUp => controller.update(names, &["State=POWER_UP"]).await,
        }
    }
}

impl Moves {
    pub fn add(&mut self, change: Move, name: impl Into<String>) {
        self.changes.entry(change).or_default().push(name.into());
    }

    /// Fails a node that has no instance. Slurm calls on it all the same, and would stall for each name that it looked up.
    pub fn refuse(&mut self, why: &str, name: impl Into<String> + Clone) {
        self.addresses.insert(name.clone().into(), NOWHERE.into());
        self.add(Move::Fail(why.into()), name);
    }

    pub fn describe(&self) -> Vec<String> {
        let names =
            Vec::from_iter(self.addresses.iter().filter(|(_, at)| *at != NOWHERE).map(|(name, _)| name.clone()));
        let addresses = (!names.is_empty()).then(|| format!("tell Slurm the address of {}", hostlist::compact(&names)));
        addresses.into_iter().chain(self.changes.iter().map(|(change, names)| change.describe(names))).collect()
    }

    /// Slurm may refuse one, if a node has changed since it was seen. That does not hold up the others.
    pub async fn apply(self, controller: &Controller, mut done: impl FnMut(String)) -> Result<()> {
        let mut result = controller.set_addresses(self.addresses).await;
        for (change, names) in &self.changes {
            result = result.and(change.apply(controller, names).await.map(|()| done(change.describe(names))));
        }
        result
    }
}
