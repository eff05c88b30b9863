//! The cluster of the shipped CloudFormation template, from the package's installation to its removal.

use pcboot_lab::{InstanceSpec, TEMPLATE, wait_for};

use crate::support::{Checks, Node, Result, assert_has, case, cluster};

#[test]
fn the_template_boots_a_cluster_that_grows_and_shrinks() -> Result<()> {
    let cloud = cluster::cloud()?;
    let spec = InstanceSpec {
        cpus: 2,
        cloud_init: true,
        nvme_multipath: true,
        vpc_ipv6_cidrs: vec!["2001:db8::/56"],
        ..Default::default()
    };
    let parameters = [("ComputeType", "lab.small"), ("IdleTime", "1s"), ("VolumeSize", "1")];
    let mut head = Node::start(&cloud, cloud.create_stack("wx", TEMPLATE, &parameters, spec)?.remove(0))?;
    head.wait_ready()?;
    wait_for("the stack", || cloud.stack_status("wx") != "CREATE_IN_PROGRESS")?;
    assert_eq!(cloud.stack_status("wx"), "CREATE_COMPLETE", "{}", head.console());

    let script = "hostname; findmnt -no FSTYPE /home; cat /var/lib/pcboot/last-run.json";
    head.run_as("admin", &format!("cd /shared; sbatch --mem=500 -o job --wrap '{script}'"))?.succeeds();
    wait_for("a launch", || !cloud.launched().is_empty())?;
    let node = Node::start(&cloud, cloud.instance(&cloud.launched()[0].id)?)?;

    case("the unit boots the head, cloud-init returns its result, and every log tells the story", || {
        head.wait_until("test -e /run/cloud-init/result.json")?;
        assert_has(head.run("pcboot status")?.succeeds(), &["`pcboot run` succeeded", "with user-data"]);
        assert_has(&head.sh("cat /run/cloud-init/result.json")?, &[r#""errors": []"#]);
        for log in [head.console(), head.sh("journalctl -t pcboot")?, head.sh("cat /var/log/pcboot.log")?] {
            assert_has(&log, &["/raid: new RAID 0", "start the NFS server", "sent SUCCESS", "has already been run"]);
        }
        Ok(())
    })?;
    case("both are mounted, and exported to every network of the VPC", || {
        assert_eq!(
            head.sh("stat -f -c %T /shared /raid; stat -c %a /shared /raid")?,
            "ext2/ext3\next2/ext3\n1777\n1777"
        );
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
        let disk = listing["disks"].as_array().unwrap().iter().find(|disk| disk["attachment"] == "/dev/sdf").unwrap();
        assert_eq!([&disk["kind"], &disk["content"]], ["ebs", "ext4"]);
        assert_has(&disk["mounts"].to_string(), &["\"/shared\""]);
        assert_eq!(listing["free"][0], "/dev/sdi");
        Ok(())
    })?;
    case("the units are sound", || {
        assert_eq!(head.sh("systemd-analyze verify --man=no /{lib,etc}/systemd/system/pcboot* 2>&1")?, "");
        Ok(())
    })?;
    case("the job runs on the instance that was launched for it, which is then terminated", || {
        wait_for("the node to boot", || node.console().contains("slurmd        changed"))?;
        head.wait_until("grep elapsed /shared/job")?;
        assert_has(&head.sh("cat /shared/job")?, &["cpu-1\nnfs4\n", &node.instance.id, r#""failure": null"#]);
        wait_for("the termination", || !cloud.launched()[0].is_live())?;
        assert_eq!(cloud.launched().len(), 1);
        assert_has(&head.sh("journalctl -t pcboot")?, &["launch cpu-1 as lab.small", "terminate i-"]);
        assert_eq!(
            head.sh("systemctl show -P Result pcboot-fleet; systemctl is-active pcboot-fleet.timer")?,
            "success\nactive"
        );
        Ok(())
    })?;
    drop(node);
    case("a second run, of the user-data with CRLF line ends, changes nothing and calls no API", || {
        head.sh("sed 's/$/\r/' /var/lib/cloud/instance/user-data.txt >/root/again; chmod +x /root/again")?;
        let calls = || {
            cloud
                .requests()
                .iter()
                .filter(|call| call.service != "imds" && !call.params.contains_key("MaxResults"))
                .count()
        };
        let before = (head.fingerprint()?, calls());
        head.run("/root/again --json")?.changes_nothing();
        assert_eq!(head.run("pcboot run --dry-run")?.succeeds(), "Nothing to change.\n");
        assert_eq!((head.fingerprint()?, calls()), before);
        Ok(())
    })?;
    case("removing the package leaves the mounts, the exports and the data", || {
        let state = "cat /etc/fstab /raid/file /var/lib/nfs/etab; findmnt /shared; findmnt /raid; ls /shared/.pcboot";
        let before = head.sh(state)?;
        head.sh("dpkg --purge pcboot-cfn pcboot; ! test -e /usr/bin/pcboot")?;
        assert_eq!(head.sh(state)?, before);
        Ok(())
    })
}
