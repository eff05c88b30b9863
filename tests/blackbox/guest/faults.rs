//! Faults that pass are survived, a changed config disturbs nothing else, and a sick node says what ails it.

use pcboot_lab::{Fault, InstanceSpec, VolumeSpec, wait_for};

use crate::support::{Checks, Node, Result, assert_has, case, raid_entry, storage, volume_entry};

const fn refusal(status: u16, code: &'static str) -> Fault {
    Fault::Error { status, code, message: "Scripted." }
}

#[test]
fn a_head_copes_with_what_goes_wrong_around_it() -> Result<()> {
    let node = Node::boot(InstanceSpec::default())?;
    case("an ordinary user, and a root disk that is full or read-only", || sick_node(&node))?;
    case("AWS's passing faults", || passing_faults(&node))?;
    case("a volume that is being made, and credentials that come late", || late_arrivals(&node))?;
    case("an array that udev races us for is adopted every time", || racing_udev(&node))?;
    case("a changed config", || changed_config(&node))
}

fn sick_node(node: &Node) -> Result<()> {
    let [volume] = node.volumes();
    for resource in ["ReadOnly", "Full"] {
        node.cloud.add_resource("wx", resource, 1);
    }
    let config = |resource: &str| {
        storage(&[volume_entry("/data", &volume, "")]) + &format!("signal: [{{stack: wx, resource: {resource}}}]")
    };
    node.write("/etc/pcboot/config.yaml", config("ReadOnly"))?;
    node.run_as("admin", "pcboot run")?.fails(2, &["[not-root]", "sudo"]);
    node.run("unshare -m sh -c 'mount -o remount,bind,ro / && pcboot run'")?
        .fails(1, &["[read-only-filesystem]", "/var/lib/pcboot"]);

    node.write("/etc/pcboot/config.yaml", config("Full"))?;
    node.run("fallocate -l 9G /filler; cat /dev/zero >/filler-2; sync; cat /dev/zero >>/filler-2")?;
    node.run("pcboot run")?.fails(1, &["[disk-full]"]);
    node.sh("rm /filler*")?;

    assert!(["ReadOnly", "Full"].iter().all(|resource| node.cloud.resource_status("wx", resource) == "CREATE_FAILED"));
    assert_eq!(node.cloud.count("AttachVolume"), 0);
    Ok(())
}

fn passing_faults(node: &Node) -> Result<()> {
    let lost_reply = Fault::ErrorAfterEffect { status: 503, code: "Unavailable", message: "Scripted." };
    let scripts: [&[(&str, usize, Fault)]; 7] = [
        &[("AttachVolume", 1, lost_reply), ("DescribeVolumes", 3, Fault::StaleRead)],
        &[
            ("AttachVolume", 2, refusal(503, "RequestLimitExceeded")),
            ("DescribeVolumes", 1, refusal(500, "InternalError")),
        ],
        &[
            ("AttachVolume", 2, refusal(400, "IncorrectInstanceState")),
            ("DescribeInstances", 1, refusal(400, "InvalidInstanceID.NotFound")),
        ],
        &[
            ("AttachVolume", 1, refusal(400, "InvalidVolume.NotFound")),
            ("DescribeVolumes", 2, refusal(400, "InvalidVolume.NotFound")),
        ],
        &[
            ("AttachVolume", 2, refusal(403, "UnauthorizedOperation")),
            ("DescribeInstances", 1, refusal(401, "AuthFailure")),
        ],
        &[
            ("imds:token", 1, Fault::Hang),
            ("imds:dynamic/*", 2, refusal(429, "")),
            ("imds:meta-data/iam/*", 1, refusal(401, "")),
        ],
        &[("AttachVolume", 1, Fault::StuckAttaching), ("AttachVolume", 1, Fault::DroppedAttach)],
    ];
    for script in scripts {
        // Each fault of AttachVolume has a volume to itself, so that their waits overlap.
        let count = script.iter().filter(|(action, ..)| *action == "AttachVolume").count().max(1);
        let volumes = &node.volumes::<2>()[..count];
        let entries =
            Vec::from_iter(volumes.iter().map(|volume| volume_entry(&format!("/{}", volume.id), volume, PRIVATE)));
        script.iter().for_each(|(action, times, fault)| node.cloud.inject(action, *times, *fault));
        let output = node.pcboot("step attach", &(storage(&entries) + "timeouts: {attach: 30s}"))?;
        assert_eq!(output.code, 0, "{script:?}: {}", output.stderr);
        node.cloud.clear_faults();
        let attached = node.cloud.attachments(&node.instance);
        for volume in volumes {
            assert_eq!(attached.iter().filter(|(_, id)| *id == volume.id).count(), 1);
        }
    }
    Ok(())
}

const PRIVATE: &str = ", export: false";

fn late_arrivals(node: &Node) -> Result<()> {
    let (cloud, volume) = (&node.cloud, node.cloud.add_volume(VolumeSpec { state: "creating", ..Default::default() })?);
    node.write("/etc/pcboot/config.yaml", storage(&[volume_entry("/data", &volume, PRIVATE)]))?;
    node.instance.set_role(false);
    let (asked, attached) = (cloud.count("imds:meta-data/iam/*"), cloud.count("AttachVolume"));

    let run = node.spawn("pcboot step attach")?;
    wait_for("it to ask for credentials again", || cloud.count("imds:meta-data/iam/*") > asked + 2)?;
    node.instance.set_role(true);
    wait_for("it to be refused", || cloud.count("AttachVolume") > attached + 1)?;
    cloud.set_volume_state(&volume, "available");

    run.wait()?.succeeds();
    Ok(())
}

fn racing_udev(node: &Node) -> Result<()> {
    let [left, right] = node.volumes();
    node.pcboot("step mount", &storage(&[raid_entry("/raid", 0, &[&left, &right], PRIVATE)]))?.succeeds();
    node.sh("echo kept >/raid/file")?;
    for _ in 0..5 {
        node.sh("umount /raid; udevadm settle; mdadm --stop --scan; rm -r /var/lib/pcboot /etc/udev/rules.d/*pcboot*
                 sed -i /pcboot/d /etc/fstab /etc/mdadm/mdadm.conf")?;
        node.cloud.detach(&left).and_then(|()| node.cloud.detach(&right))?;
        node.run("pcboot step mount")?.fails(0, &["the existing ext4"]);
        assert_eq!(node.sh("cat /raid/file")?, "kept");
    }
    Ok(())
}

fn changed_config(node: &Node) -> Result<()> {
    let [first, second] = node.volumes();
    let (shared, shared2, ip) =
        (volume_entry("/shared", &first, ""), volume_entry("/shared2", &second, ""), &node.instance.ip);
    let theirs = "tmpfs  /shared3\ttmpfs  noauto 0 0 # /shared";
    node.sh(&format!(
        "echo '{theirs}' >>/etc/fstab; echo '/srv 10.0.0.0/8(ro,no_subtree_check)' >>/etc/exports
         setfattr -n security.selinux -v system_u:object_r:etc_t:s0 /etc/fstab"
    ))?;
    node.pcboot("run", &storage(std::slice::from_ref(&shared2)))?.succeeds();
    node.sh(&format!("mount {ip}:/shared2 /mnt; mkdir /mnt/before"))?;
    let server = || node.sh("systemctl show -p InvocationID nfs-server; grep /shared2 /proc/self/mountinfo");
    let before = server()?;

    node.pcboot("run", &storage(&[shared, shared2.clone()]))?.succeeds();
    node.sh("echo kept >/shared/file; exportfs -s | grep '^/shared '")?;
    node.pcboot("run", &storage(&[shared2]))?.succeeds();

    assert_eq!(node.sh("exportfs -s | cut -d' ' -f1 | grep -v pcboot | sort -u | xargs")?, "/shared2 /srv");
    assert_eq!(
        node.sh("grep x-pcboot /etc/fstab | cut -d' ' -f2; grep -F shared3 /etc/fstab")?,
        format!("/shared2\n{theirs}")
    );
    assert_eq!(node.sh("cat /shared/file; ls -d /mnt/before")?, "kept\n/mnt/before");
    assert_eq!(server()?, before);
    assert_has(&node.sh("getfattr -n security.selinux /etc/fstab")?, &["etc_t"]);

    let [other] = node.volumes();
    node.pcboot("run", &storage(&[volume_entry("/shared3", &other, "")]))?
        .fails(1, &["[mount-conflict]", "a line that pcboot did not write"]);
    node.pcboot("run", &storage(&[volume_entry("/shared2", &other, "")]))?
        .fails(1, &["[mount-conflict]", "already mounted there"]);
    node.sh("umount /mnt").map(drop)
}
