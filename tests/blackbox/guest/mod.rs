//! Behaviour that needs a real kernel and real services. Each test is one scenario, whose cases share its boots.

mod head;
mod memory;
mod storage;
