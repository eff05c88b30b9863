//! pcboot turns a new EC2 instance into a node of a Slurm cluster.
//!
//! Modules are listed from the top layer down. Each imports only those below it.

mod cli;
#[cfg(any(test, fuzzing))]
pub mod parsers;

mod cfn;
mod fleet;

mod engine;

mod steps;

mod cluster;

mod slurm;
mod storage;

mod aws;

mod host;

mod config;

mod failure;
mod hostlist;
mod ids;
#[cfg(test)]
mod testing;

pub use cli::main;
