//! Slurm: its configuration files, the memory of its nodes, and its running controller.

pub mod conf;
pub mod control;
pub mod foreign;
pub mod memory;
pub mod own;
pub mod power;
pub mod queues;
pub mod reports;
mod syntax;
