//! Running steps: which, in what order, under what deadlines, and who is told.

pub mod aftermath;
mod apply;
pub mod boot;
pub mod catalog;
pub mod critical_path;
mod delivery;
pub mod dispatch;
mod executor;
pub mod policy;
pub mod preview;
pub mod published;
pub mod record;
mod signals;
mod task;

/// The name of the log event that gives a step's outcome.
pub const STEP_ENDED: &str = "step ended";
