//! Behaviour that needs no disks and no services.

mod aws;
mod cfn;
mod commands;
mod compat;
mod executor;
mod fleet;
mod hooks;
mod operator;
mod parallelcluster;
mod remote;
mod secrets;
mod signals;
