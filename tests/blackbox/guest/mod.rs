//! Behaviour that needs a real kernel and real services. Each test is one scenario, whose cases share its boots.

mod cfn;
mod cluster;
mod contents;
mod faults;
mod killed;
mod memory;
mod parallelcluster;
mod scratch;
mod storage;
mod survival;
mod template;
