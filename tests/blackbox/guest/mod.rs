//! Behaviour that needs a real kernel and real services. Each test is one scenario, whose cases share its boots.

mod cluster;
mod head;
mod memory;
mod scratch;
mod storage;
