//! pcboot turns a new EC2 instance into a node of a Slurm cluster.
//!
//! Modules are listed from the top layer down. Each imports only those below it.

mod cli;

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

fn main() -> std::process::ExitCode {
    cli::main()
}
