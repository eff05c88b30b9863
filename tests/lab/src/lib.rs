//! Real Linux guests under QEMU and a simulated AWS control plane. `docs/lab.md` says which is which.
//!
//! `cloud` holds the account's state and rules, `api` serves them in AWS's wire formats, and `guest` runs the
//! instances. The simulation follows AWS's documents, and shares no code with the program that it tests.

mod api;
mod cloud;
mod guest;
mod hotplug;
mod http;
mod process;
mod switch;
mod wait;

pub use cloud::faults::{Auth, Fault, Request};
pub use cloud::instance::{Instance, InstanceSpec};
pub use cloud::instance_types::InstanceType;
pub use cloud::launches::{LaunchTemplate, Launched, Origin};
pub use cloud::stacks::{Signal, StackEvent};
pub use cloud::volumes::{Key, Volume, VolumeSpec};
pub use cloud::{ACCOUNT, Cloud, REGION, SECRET_KEY, USER_KEY, VPC_CIDRS, ZONE};
pub use guest::image::tree;
pub use guest::ssh::{Job, Output};
pub use guest::{Guest, Restart};
pub use wait::wait_for;

/// The CloudFormation template that users are given.
pub const TEMPLATE: &str = include_str!("../../../packaging/cluster.yaml");
