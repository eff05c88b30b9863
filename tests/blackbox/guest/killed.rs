//! A boot that is killed, or loses its power, reaches the same machine as one that is not.
//!
//! `make soak` sets `PCBOOT_SOAK`, which turns the seeded sample into a sweep of every point.

use pcboot_lab::{Restart, wait_for};

use crate::support::{Checks, Node, Result, case, cluster, raid_entry, storage, volume_entry};

/// All that a boot leaves, without the UUIDs and device numbers that are its own to choose.
const MACHINE: &str = r"
    for path in /home /raid; do findmnt -no TARGET,FSTYPE $path; stat -c %a $path; ls -A $path; done
    grep -c ' /dev/' /proc/self/mountinfo; mdadm --detail /dev/md/raid | grep -E 'Level|Devices'
    cat /home/admin/.ssh/authorized_keys /etc/fstab /etc/mdadm/mdadm.conf /etc/udev/rules.d/* /etc/slurm/*.conf
    cat /etc/exports.d/* /var/lib/pcboot/cluster/slurm/*; exportfs -s | sort; nft list ruleset; sinfo -R -o '%N %E'
    units='nfs-server munge slurmctld pcboot-imds pcboot-watch.path'
    systemctl show -p Id,ActiveState,UnitFileState,NeedDaemonReload $units; munge -n | unmunge | grep STATUS
    find /var/lib/pcboot/ /home/.pcboot /etc/systemd/system /etc/munge -name slurmctld -prune -o ! -name '.*.*' -printf '%p %m %U %G\n' | sort
";

/// A fresh head, with the wrappers in place and pcboot not yet run.
fn head() -> Result<Node> {
    let cloud = cluster::cloud()?;
    cloud.add_resource("wx", "Head", 1);
    cloud.add_resource("wx", "Steps", 13);
    let node = Node::boot_alone(&cloud, cluster::spec())?;
    let [home, left, right] = node.volumes();
    let entries = [volume_entry("/home", &home, ""), raid_entry("/raid", 0, &[&left, &right], ", filesystem: xfs")];
    let rest = "cluster: wx\nstate_dir: /home/.pcboot
slurm: {munge_key: {kms: alias/wx}, queues: [{name: cpu, instance_types: [lab.small], max: 2}]}
signal: [{stack: wx, resource: Head}, {stack: wx, resource: Steps, count: 13}]";
    node.write("/etc/pcboot/config.yaml", storage(&entries) + rest)?;
    node.write("/wrap/boot", include_str!("killed.sh"))?;
    node.sh("cd /wrap; chmod +x boot; touch seen kills
             for name in mdadm mkfs.ext4 mkfs.xfs mount umount cp exportfs systemctl scontrol nft; do ln -s boot $name; done; sync")?;
    Ok(node)
}

/// Runs to the end, being killed at one point in `one_in`, or at none for 0.
fn finish(node: &Node, seed: u64, one_in: u64) -> Result<String> {
    let run = node.spawn(&format!("SEED={seed} ONE_IN={one_in} /wrap/boot"))?;
    let output = run.wait_up_to(std::time::Duration::from_secs(3600))?;
    assert_eq!(output.code, 0, "{}\nafter kills {}", output.stderr, node.sh("tail -n 5 /wrap/kills")?);
    assert_eq!(node.cloud.stack_status("wx"), "CREATE_COMPLETE");
    // The power can fail between the mount and the user's write.
    node.sh("for name in home raid; do test -e /wrap/wrote-$name || echo precious >/$name/file; done")?;
    assert_eq!(node.sh("cat /home/file /raid/file")?, "precious\nprecious");
    node.run("pcboot run --json")?.changes_nothing();
    node.sh(&format!("{{ {MACHINE} }} | sed -E 's/[0-9a-f]{{8}}[-:][-:0-9a-f]{{26,27}}/UUID/g'"))
}

#[track_caller]
fn assert_same(machine: &str, undisturbed: &str) {
    let only_in = |a: &str, b: &str| {
        a.lines().filter(|line| !b.lines().any(|other| other == *line)).collect::<Vec<_>>().join("\n")
    };
    assert!(
        machine == undisturbed,
        "extra:\n{}\nmissing:\n{}",
        only_in(machine, undisturbed),
        only_in(undisturbed, machine)
    );
}

#[test]
fn a_boot_can_be_killed_anywhere_and_run_again() -> Result<()> {
    let soak = std::env::var_os("PCBOOT_SOAK").is_some();
    let undisturbed = finish(&head()?, 0, 0)?;
    let mut points = 0;
    // Each cut follows a line of progress, so that it falls within the work that the line announces.
    let cuts = [
        "new RAID 0",
        "new xfs",
        "copy any files",
        "mount the new xfs",
        "/etc/fstab",
        "start nfs-server",
        "a new key",
        "start slurmctld",
    ];
    let sweep = [(&[][..], 1, 1), (&[], 2, 4), (&[], 3, 2), (&cuts, 0, 0), (&cuts[1..2], 0, 0), (&cuts[3..5], 0, 0)];
    for (cuts, seed, one_in) in if soak { sweep.into() } else { vec![(&cuts[1..2], 1, 12)] } {
        let mut node = head()?;
        case(&format!("the power fails at {cuts:?}, then SIGKILL at one point in {one_in}, with seed {seed}"), || {
            for cut in cuts {
                let seen = node.console().len();
                let _run = node.spawn("ONE_IN=0 /wrap/boot")?;
                // A reboot may do that work by itself, and then the cut comes at the end.
                wait_for(cut, || {
                    [cut, "slurmctld     changed", "slurmctld     unchanged"]
                        .iter()
                        .any(|line| node.console()[seen..].contains(line))
                })?;
                node.cut_power()?;
                node.restart(Restart::default())?;
                points += 1;
            }
            assert_same(&finish(&node, seed, one_in)?, &undisturbed);
            points += node.sh("wc -l </wrap/kills")?.parse::<usize>()?;
            Ok(())
        })?;
    }
    println!("killed at {points} points");
    assert!(points >= if soak { 200 } else { 8 });
    Ok(())
}
