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
