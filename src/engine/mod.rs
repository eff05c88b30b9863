//! Running steps: which, in what order, under what deadlines, and who is told.

mod apply;
pub mod boot;
pub mod dispatch;
mod executor;
pub mod preview;
pub mod record;
mod signals;
mod task;
