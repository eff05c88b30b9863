//! The steps. Each observes the machine, plans with a pure function, and applies actions that are plain data.

pub mod attach;
pub mod cfnconfig;
mod change;
pub mod discover;
pub mod gpu;
pub mod hooks;
pub mod identity;
pub mod imds;
pub mod join;
pub mod mount;
pub mod munge;
pub mod nfs;
mod plan;
pub mod post_report;
pub mod raid;
pub mod realmemory;
pub mod report;
pub mod scratch;
mod slurm_files;
pub mod slurmctld;
pub mod slurmd;
mod triggered;
mod watch;

pub use plan::{Description, Lane, Plan, skipped};

use crate::failure::{Cause, Failure, Result};
use crate::host::programs::Program;

pub trait Step {
    type Facts;
    type Action: Action;

    /// The programs that it may call, which are looked for before any step changes anything.
    fn programs(&self) -> Vec<Program>;

    /// Looks, and writes nothing.
    async fn observe(&self) -> Result<Self::Facts>;

    fn plan(&self, facts: Self::Facts) -> Result<Plan<Self::Action>>;

    async fn apply(&self, action: &Self::Action) -> Result<()>;
}

pub trait Action {
    fn describe(&self) -> Description;

    /// Whether it may finish when the run fails elsewhere, rather than be cut short.
    fn writes_disk(&self) -> bool {
        false
    }
}

/// For a step that only looks.
impl Action for std::convert::Infallible {
    fn describe(&self) -> Description {
        match *self {}
    }
}

/// Only a dry run should plan for disks that are not there: in a real run, the steps before have provided them.
fn detached(path: &str) -> Failure {
    Failure::new(Cause::DiskChanged, format!("a disk of {path} is not there; nothing was written."))
        .fix("find what is detaching volumes, then run again.")
}
