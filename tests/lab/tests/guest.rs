//! The guests behave as instances do.

use anyhow::Result;
use pcboot_lab::{Cloud, Guest, InstanceSpec, VolumeSpec};

#[test]
fn a_guest_sees_volumes_come_and_go_by_serial() -> Result<()> {
    let cloud = Cloud::start()?;
    let instance = cloud.add_instance(InstanceSpec::default())?;
    let volume = cloud.add_volume(VolumeSpec::default())?;
    let guest = Guest::boot(&instance, "/bin/true")?;
    let is_present = format!("grep -q {} /sys/block/nvme*/device/serial", volume.serial());
    assert_eq!(guest.sh("test -x /usr/bin/pcboot -a -s /usr/bin/pcboot; hostname")?, instance.hostname);

    cloud.attach(&volume, &instance, "/dev/sdf")?;
    guest.wait_until(&is_present)?;

    cloud.detach(&volume)?;
    guest.wait_until(&format!("! {is_present}"))
}

#[test]
fn a_guest_runs_user_data_and_slurms_nss_module_loads() -> Result<()> {
    let cloud = Cloud::start()?;
    let instance = cloud.add_instance(InstanceSpec { cloud_init: true, ..Default::default() })?;
    instance.set_user_data("#!/bin/sh\ntouch /run/user-data-ran\n");
    let guest = Guest::boot(&instance, "/bin/true")?;
    guest.wait_until("test -e /run/user-data-ran")?;

    let links = guest.sh("ldd -r /usr/lib/x86_64-linux-gnu/libnss_slurm.so.2 2>&1")?;
    assert!(!links.contains("undefined") && !links.contains("not found"), "{links}");
    // glibc says nothing of a module that fails to load, so ask the loader.
    let loading = guest.sh("LD_DEBUG=libs getent -s slurm passwd 2>&1")?;
    assert!(loading.lines().any(|line| line.contains("calling init") && line.contains("libnss_slurm")), "{loading}");
    assert_eq!(guest.sh("grep slurm /etc/nsswitch.conf || command -v gcc || true")?, "");
    guest.sh("command -v socat; command -v getfattr; id slurm; id munge").map(drop)
}

#[test]
fn a_replacement_takes_the_address_and_volume_of_a_dead_guest() -> Result<()> {
    let cloud = Cloud::start()?;
    let old = cloud.add_instance(InstanceSpec::default())?;
    let volume = cloud.add_volume(VolumeSpec::default())?;
    cloud.attach(&volume, &old, "/dev/sdf")?;
    let mut peer = Guest::start(&cloud.add_instance(InstanceSpec::default())?, "/bin/true")?;
    let mut dead = Guest::boot(&old, "/bin/true")?;
    peer.wait_ready()?;
    let ping = format!("ping -c 1 -W 5 {}", old.ip);
    peer.sh(&ping)?;

    dead.cut_power()?;
    cloud.detach(&volume)?;
    let new = cloud.add_instance(InstanceSpec { ip: Some(old.ip.clone()), ..Default::default() })?;
    cloud.attach(&volume, &new, "/dev/sdf")?;
    let replacement = Guest::boot(&new, "/bin/true")?;
    peer.sh(&ping)?;
    replacement.wait_until(&format!("grep -q {} /sys/block/nvme*/device/serial", volume.serial()))
}
