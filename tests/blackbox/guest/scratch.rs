//! Instance store.

use pcboot_lab::{InstanceSpec, Restart};

use crate::support::{Checks, Node, Result, assert_has, case};

const CONFIG: &str = "storage: [{path: /scratch, instance_store: true}]\nimds: true";

#[test]
fn instance_store_is_kept_over_a_reboot_and_rebuilt_after_a_stop() -> Result<()> {
    let mut node = Node::boot(InstanceSpec { instance_store: vec![1, 1, 1], ..Default::default() })?;
    let [blank] = node.volumes();
    node.attach(&blank, "/dev/sdf")?;
    let stores = node.sh("grep -l AWS /sys/block/nvme*/device/serial | cut -d/ -f4")?;
    let [first, second, third] = stores.lines().collect::<Vec<_>>()[..] else { panic!("{stores}") };
    let members = "ls /sys/block/$(basename $(findmnt -no SOURCE /scratch))/slaves | wc -l";

    case("disks that something else has are left to it, and one disk needs no array", || {
        node.sh(&format!("mkfs.ext4 -q /dev/{first}; mount /dev/{first} /mnt; mkswap -q /dev/{second}"))?;
        node.pcboot("run", CONFIG)?
            .fails(0, &[&format!("{first} is mounted at /mnt"), &format!("{second} holds swap")]);
        assert_eq!(node.sh("findmnt -no SOURCE /scratch; stat -c %a /scratch")?, format!("/dev/{third}\n1777"));
        assert_eq!(
            node.sh("systemctl show -P UnitFileState,NeedDaemonReload pcboot-scratch | sort | xargs")?,
            "enabled no"
        );
        node.run("pcboot run --json")?.changes_nothing();
        Ok(())
    })?;
    case("after a stop it is one RAID 0, with no EBS volume in it", || {
        node.restart(Restart { wipe_instance_store: true, shuffle_disks: true })?;
        node.run("systemctl is-system-running --wait")?;
        assert_eq!(node.sh(members)?, "3");
        node.sh("echo kept >/scratch/file; ! grep scratch /etc/fstab").map(drop)
    })?;
    case("a reboot keeps it, and keeps ordinary users from metadata", || {
        node.reboot()?;
        node.run("systemctl is-system-running --wait")?;
        assert_eq!(node.sh("cat /scratch/file")?, "kept");
        let as_admin = "runuser -u admin -- curl -s http://169.254.169.254/";
        node.sh(&format!("! {as_admin}"))?;
        node.sh(&format!("systemctl restart nftables; udevadm settle; systemctl start pcboot-imds; ! {as_admin}"))?;
        node.run("pcboot run --json")?.changes_nothing();
        for setting in ["{allow: [admin]}", "false"] {
            node.pcboot("step imds", &format!("imds: {setting}"))?.succeeds();
            node.sh(as_admin)?;
        }
        node.sh("! nft list tables | grep pcboot").map(drop)
    })?;
    assert_has(&node.sh(&format!("pcboot devices | grep {}", blank.id))?, &["zeros"]);
    Ok(())
}
