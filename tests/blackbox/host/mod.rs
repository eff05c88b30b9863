//! Behaviour that needs no disks and no services.

mod commands;
mod executor;
mod hooks;
mod remote;
mod signals;
