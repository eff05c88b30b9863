//! attach, raid, mount and nfs.

use pcboot_lab::{InstanceSpec, VolumeSpec, wait_for};

use crate::support::{Checks, Node, Result, assert_has, case, raid_entry, storage, volume_entry};

#[test]
fn storage_is_attached_built_and_exported() -> Result<()> {
    let node = Node::boot(InstanceSpec::default())?;
    case("a dry run changes nothing, and then the real run finds free attachment points", || attachment_points(&node))?;
    case("a key that the role cannot use is named, however EC2 refuses", || unusable_keys(&node))?;
    case("the root volume is refused", || root_volume(&node))?;
    case("a volume that something else attaches is awaited, and its one data partition adopted", || snapshot(&node))?;
    case("a new /home locks no one out, and odd paths stay text", || home_and_odd_paths(&node))?;
    case("cfn-init installs packages, users and services, and cfn-hup updates them", || {
        super::cfn::packages_users_and_services(&node)
    })
}

/// `sdb` is taken, `xvdf` is `sdf` by another name, and `sdg` is taken without EC2 listing it.
fn attachment_points(node: &Node) -> Result<()> {
    let [first, second, left, right] = node.volumes();
    node.attach(&first, "/dev/sdb")?;
    node.attach(&second, "xvdf")?;
    node.instance.reserve_name("/dev/sdg");
    let config = storage(&[raid_entry("/raid", 0, &[&left, &right], "")]);
    let before = node.fingerprint()?;

    let plan = node.pcboot("step raid --dry-run", &config)?;
    let taken = format!("taken: sda root, sdb {}, sdf {}", first.id, second.id);
    assert_has(
        plan.succeeds(),
        &[&left.id, "at /dev/sdg", "at /dev/sdh", &taken, "mdadm --create /dev/md/raid", "+ ARRAY"],
    );
    node.run("pcboot run --dry-run")?.succeeds();
    assert_eq!((node.fingerprint()?, node.cloud.count("AttachVolume")), (before, 0));
    node.sh("test ! -e /var/lib/pcboot -a ! -e /var/log/pcboot.log -a ! -e /run/pcboot")?;

    node.run("pcboot step raid")?.succeeds();
    let attached = node.cloud.attachments(&node.instance);
    assert!(attached.contains(&("/dev/sdi".into(), left.id)) && attached.contains(&("/dev/sdh".into(), right.id)));
    assert_has(&node.sh("cat /proc/mdstat")?, &["active raid0"]);

    let plan = node.run("pcboot step mount --dry-run")?;
    assert_has(plan.succeeds(), &["mkfs.ext4", "/dev/md127"]);
    node.sh("! blkid -p /dev/md127")?;
    Ok(())
}

fn unusable_keys(node: &Node) -> Result<()> {
    let (cloud, instance) = (&node.cloud, &node.instance);
    let key = cloud.add_key("alias/wx");
    let ([plain], encrypted) =
        (node.volumes(), cloud.add_volume(VolumeSpec { key: Some(key.clone()), ..Default::default() })?);
    let config = storage(&[volume_entry("/secret", &encrypted, "")]);

    cloud.set_key_state(&key, "PendingDeletion");
    let before = cloud.count("AttachVolume");
    let both = storage(&[volume_entry("/plain", &plain, ""), volume_entry("/secret", &encrypted, "")]);
    node.pcboot("step attach", &both)?.fails(1, &["[kms-key-unusable]", &key.arn, "is being deleted"]);
    assert_eq!(cloud.count("AttachVolume"), before);

    cloud.set_key_state(&key, "Enabled");
    instance.deny("kms:CreateGrant");
    for silent in [false, true] {
        cloud.set_silent_kms_refusal(silent);
        let resource = format!("Wait{silent}");
        let handle = cloud.add_handle(instance, "wx", &resource, 1);
        let cause = ["attach failed [kms-key-unusable]", &encrypted.id, &key.arn, &instance.role, "kms:CreateGrant"];
        node.pcboot("run", &format!("{config}signal: [{{handle: '{handle}'}}]"))?.fails(1, &cause);
        assert_has(&cloud.signals("wx", &resource)[0].reason, &cause);
    }

    instance.allow("kms:CreateGrant");
    instance.deny("kms:DescribeKey");
    node.pcboot("step attach", &config)?.succeeds();
    node.device(&encrypted).map(drop)
}

fn root_volume(node: &Node) -> Result<()> {
    let config = format!("storage:\n  - {{path: /data, volume: {}}}", node.instance.root_volume);
    node.pcboot("run", &config)?.fails(2, &["line 2", "is this instance's root volume"]);
    Ok(())
}

fn snapshot(node: &Node) -> Result<()> {
    let [volume] = node.volumes();
    let device = node.attach(&volume, "/dev/sdp")?;
    node.sh(&format!(
        "mkdir /tmp/old; echo kept >/tmp/old/file; printf 'label: gpt\\n,8M,U\\n,\\n' | sfdisk -q {device}; udevadm settle
         mkfs.ext4 -q -E root_owner=1000:1000 -d /tmp/old {device}p2"
    ))?;
    node.cloud.detach(&volume)?;
    node.write(
        "/etc/pcboot/config.yaml",
        storage(&[volume_entry("/old", &volume, ", attach: false, filesystem: xfs")]),
    )?;
    let calls = || node.cloud.requests().iter().filter(|request| request.service == "ec2").count();
    let before = calls();

    let run = node.spawn("pcboot step mount")?;
    wait_for("pcboot to wait", || node.console().contains("wait for something else to attach it"))?;
    node.attach(&volume, "/dev/sdp")?;

    run.wait()?.succeeds();
    assert_eq!(node.sh("cat /old/file; stat -c '%U %a' /old")?, "kept\nadmin 755");
    assert_eq!(calls(), before);
    let line = node.sh("grep /old /etc/fstab")?;
    assert_has(&line, &[&format!("{}-part2 /old ext4", volume.serial()), "nofail", "x-systemd.device-timeout"]);
    node.sh("umount /old; udevadm settle; mount /old").map(drop)
}

fn home_and_odd_paths(node: &Node) -> Result<()> {
    let [home, left, right, other_left, other_right] = node.volumes();
    let odd = r#"/my "data" #1 $(id)\x"#;
    let config = storage(&[
        volume_entry("/home", &home, ", export: {root_squash: false, clients: [10.0.0.0/24]}"),
        raid_entry(&format!("'{odd}'"), 1, &[&left, &right], ", mode: 0750, options: noatime"),
        raid_entry("/home/projects", 0, &[&other_left, &other_right], ", filesystem: xfs, export: false"),
        "  - {path: /apps, export: {read_only: true}}\n".into(),
    ]);

    node.pcboot("run", &config)?.succeeds();

    assert_eq!(
        node.run_as("admin", "stat -c '%m %a' /home; stat -c %m ~/.ssh /home/projects")?.succeeds(),
        "/home 755\n/home\n/home/projects\n"
    );
    assert_eq!(node.sh(&format!("stat -c %a '{odd}'"))?, "750");
    assert_has(&node.sh(&format!("findmnt --fstab -no OPTIONS -M '{odd}'"))?, &["noatime"]);
    let exports = node.sh("exportfs -s")?;
    assert!(!exports.contains("projects"), "{exports}");
    let ip = &node.instance.ip;
    node.sh(&format!(
        "touch '{odd}/file'; chmod 755 '{odd}'; mount '{ip}:{odd}' /mnt; test -e /mnt/file; umount /mnt"
    ))?;
    node.sh(&format!("mount {ip}:/home /mnt; touch /mnt/admin/by-root; umount /mnt"))?;
    node.sh(&format!(
        "mount {ip}:/apps /mnt; touch /mnt/file 2>&1 | grep -q Read-only || test ${{PIPESTATUS[1]}} = 0; umount /mnt"
    ))?;
    node.run("pcboot run --json")?.changes_nothing();
    Ok(())
}
