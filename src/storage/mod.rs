//! Disks: finding them, judging what is on them, and the files that bring them back after a reboot.

pub mod evidence;
pub mod exports;
pub mod filesystem;
pub mod fstab;
pub mod intent;
pub mod inventory;
pub mod md;
pub mod network;
pub mod nvme;
pub mod point;
pub mod probe;
pub mod sample;
