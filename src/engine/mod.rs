//! Running steps: which, in what order, under what deadlines, and who is told.

mod aftermath;
mod apply;
pub mod boot;
pub mod catalog;
pub mod dispatch;
mod executor;
pub mod preview;
pub mod published;
pub mod record;
mod signals;
mod task;
