//! A head boots from user-data.

use pcboot_lab::{Cloud, InstanceSpec, VolumeSpec};

use crate::support::{Checks, Node, Result, assert_has, case, raid_entry, storage, volume_entry};

#[test]
fn a_head_boots_from_user_data_through_cloud_init() -> Result<()> {
    let cloud = Cloud::start()?;
    let spec = InstanceSpec {
        cloud_init: true,
        nvme_multipath: true,
        vpc_ipv6_cidrs: vec!["2001:db8::/56"],
        ..Default::default()
    };
    let instance = cloud.add_instance(spec)?;
    let [shared, left, right] = [(); 3].map(|()| cloud.add_volume(VolumeSpec::default()).unwrap());
    cloud.add_resource("wx", "Head", 1);
    let entries = [volume_entry("/shared", &shared, ""), raid_entry("/raid", 0, &[&left, &right], ", filesystem: xfs")];
    let config = format!("#!/usr/bin/pcboot run\n{}signal: [{{stack: wx, resource: Head}}]\n", storage(&entries));
    instance.set_user_data(config.replace('\n', "\r\n"));

    let mut head = Node::start(&cloud, instance)?;
    head.wait_ready()?;
    head.wait_until("test -e /run/cloud-init/result.json")?;

    case("the stack completes, and every log tells the story", || {
        assert_has(head.run("pcboot status")?.succeeds(), &["`pcboot run` succeeded"]);
        assert_eq!(cloud.stack_status("wx"), "CREATE_COMPLETE");
        for log in [head.console(), head.sh("journalctl -t pcboot")?, head.sh("cat /var/log/pcboot.log")?] {
            assert_has(&log, &["/raid: new RAID 0", "sent SUCCESS"]);
        }
        Ok(())
    })?;
    case("both are mounted, and exported to every network of the VPC", || {
        assert_eq!(head.sh("stat -f -c %T /shared /raid; stat -c %a /shared /raid")?, "ext2/ext3\nxfs\n1777\n1777");
        assert_has(&head.sh("mdadm --detail /dev/md/raid")?, &["Version : 1.2", "raid0", "Raid Devices : 2"]);
        assert_has(&head.sh("cat /etc/mdadm/mdadm.conf")?, &["ARRAY /dev/md/raid UUID="]);
        assert_has(&head.sh("exportfs -s | grep ^/raid")?, &["10.0.0.0/16(", "100.64.0.0/16(", "2001:db8::/56("]);
        let ip = &head.instance.ip;
        head.sh(&format!("for p in shared raid; do mount {ip}:/$p /mnt; echo $p | runuser -u admin tee /mnt/file; mkdir /mnt/by-root; umount /mnt; done"))?;
        assert_eq!(
            head.sh("cat /shared/file /raid/file; stat -c %U /raid/file /raid/by-root")?,
            "shared\nraid\nadmin\nnobody"
        );
        Ok(())
    })?;
    case("devices shows what is where", || {
        let listing = head.run("pcboot devices --json")?.json();
        let disk = listing["disks"].as_array().unwrap().iter().find(|disk| disk["volume"] == shared.id).unwrap();
        assert_eq!([&disk["attachment"], &disk["content"], &disk["mounts"][0]], ["/dev/sdf", "ext4", "/shared"]);
        assert_eq!(listing["free"][0], "/dev/sdi");
        Ok(())
    })?;
    case("a second run changes nothing and calls no API", || {
        let calls = || cloud.requests().iter().filter(|request| request.service != "imds").count();
        let before = (head.fingerprint()?, calls());
        head.run("pcboot run --json")?.changes_nothing();
        assert_eq!(head.run("pcboot run --dry-run")?.succeeds(), "Nothing to change.\n");
        assert_eq!((head.fingerprint()?, calls()), before);
        Ok(())
    })
}
