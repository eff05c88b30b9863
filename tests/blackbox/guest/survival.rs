//! A cluster outlives a stop, a missing volume, and its head.

use pcboot_lab::{InstanceSpec, Restart};

use crate::support::cluster::{self, compute, start_long_job};
use crate::support::{Checks, Node, Result, assert_has, case, raid_entry, storage, volume_entry};

const SLURM: &str = "cluster: wx\nstate_dir: /shared/.pcboot
slurm: {munge_key: {kms: alias/wx}, queues: [{name: cpu, instance_types: [lab.small], max: 2}]}\n";

/// Writes through a descriptor that the node opened before anything happened to the head.
fn assert_handle_works(node: &Node, head: &Node, word: &str) -> Result<()> {
    node.sh(&format!("echo {word} >/run/words"))?;
    head.wait_until(&format!("grep {word} /raid/open"))
}

#[test]
fn a_cluster_survives_what_happens_to_its_head() -> Result<()> {
    let cloud = cluster::cloud()?;
    let [mut head, mut node] = cluster::boot(&cloud)?;
    let [shared, left, right, extra, copy] = head.volumes();
    let entries = [
        volume_entry("/shared", &shared, ""),
        raid_entry("/raid", 0, &[&left, &right], ""),
        volume_entry("/extra", &extra, ""),
    ];
    let config = format!("{SLURM}{}  - {{path: /extra/apps}}\n", storage(&entries));

    case("a `state_dir` that a user made first is refused, and so is its removal", || {
        head.sh("install -d -o admin /shared/.pcboot; mkdir -p /extra/apps")?;
        head.pcboot("run", &config)?
            .fails(1, &["[state-directory]", "/shared/.pcboot is not a directory that root alone controls"]);
        head.sh("rmdir /shared/.pcboot")?;
        head.run("pcboot run")?.succeeds();
        // As a power cut just after slurmctld's first start leaves it.
        head.sh("systemctl stop slurmctld; truncate -c -s 0 /shared/.pcboot/slurmctld/clustername")?;
        assert_has(&head.run("pcboot run")?.stderr, &["slurmctld/clustername", "slurmctld     changed"]);
        head.write("/tmp/moved", config.replace("state_dir", "# state_dir"))?;
        head.run("pcboot step mount /tmp/moved")?.fails(1, &["[state-directory]", "put `state_dir` back"]);
        Ok(())
    })?;
    case("a job that was waiting for a node runs once the node has joined", || {
        head.sh("sbatch -w cpu-1 -o /dev/null -D / --wrap 'touch /raid/waited'")?;
        node.pcboot("run", &compute(&head, "cpu-1"))?.succeeds();
        head.wait_until("test -e /raid/waited && test -z \"$(squeue -h)\"")
    })?;
    case("a compute node comes back from a reboot by itself", || {
        node.reboot()?;
        node.wait_until("systemctl is-active slurmd")?;
        assert_eq!(head.sh("cd /; srun -w cpu-1 findmnt -no FSTYPE /raid")?, "nfs4");
        Ok(())
    })?;
    let job = start_long_job(&head, "cpu-1")?;
    let queued = head.sh("sbatch --parsable --hold -o /dev/null --wrap true")?;
    let writer = "exec 3>/raid/open 4<>/run/words; while read -u 4 word; do echo $word >&3; sync /dev/fd/3; done";
    node.sh(&format!("mkfifo -m 666 /run/words; systemd-run -q --uid=admin bash -c '{}'", writer.replace('$', "$$")))?;
    assert_handle_works(&node, &head, "first")?;
    let jobs = |head: &Node| -> Result<()> {
        head.wait_until("scontrol ping | grep UP")?;
        assert_eq!(head.sh("squeue -h -S i -o '%i %T'")?, format!("{job} RUNNING\n{queued} PENDING"));
        assert_has(
            &head.sh(&format!("scontrol show job {job}; srun --jobid {job} --overlap -D / hostname"))?,
            &["Restarts=0", "\ncpu-1"],
        );
        Ok(())
    };

    case("a stop and start, with other disk numbers, another host name, a volume missing and a member's copy", || {
        head.sh("echo renamed >/etc/hostname")?;
        head.stop()?;
        std::fs::copy(&left.file, &copy.file)?;
        cloud.detach(&extra).and_then(|()| cloud.attach(&copy, &head.instance, "/dev/sdp"))?;
        head.restart(Restart { shuffle_disks: true, ..Default::default() })?;
        assert_handle_works(&node, &head, "second")?;
        jobs(&head)?;
        let members = head.sh("cat /sys/block/md*/slaves/*/device/serial | sort | xargs")?;
        assert_eq!(members, format!("{} {}", left.serial(), right.serial()));
        for path in ["/extra", "/extra/apps"] {
            node.sh(&format!("! timeout 10 mount -o vers=4.1,retry=0,nosharecache {}:{path} /mnt", head.instance.ip))?;
        }
        head.run("pcboot run")?.succeeds();
        head.sh("mountpoint /extra").map(drop)
    })?;
    case("a new head waits for the old one's volumes, and takes over its key, its queue and its running job", || {
        let key = head.sh("md5sum </etc/munge/munge.key; sync")?;
        head.cut_power()?;
        cloud.set_instance_state(&head.instance, "shutting-down");
        let mut heir = Node::start(
            &cloud,
            cloud.add_instance(InstanceSpec { cpus: 2, ip: Some(head.instance.ip.clone()), ..cluster::spec() })?,
        )?;
        heir.wait_ready()?;
        heir.write("/etc/pcboot/config.yaml", &config)?;

        let run = heir.spawn("pcboot run")?;
        heir.wait_until("systemctl is-active nfsdcld")?;
        heir.sh("systemctl is-enabled nfs-server; ! systemctl is-active nfs-server")?;
        [&shared, &left, &right, &extra].into_iter().try_for_each(|volume| cloud.detach(volume))?;

        let output = run.wait()?;
        output.succeeds();
        assert!(!output.stderr.contains("start the NFS server"), "{}", output.stderr);
        assert_eq!(heir.sh("md5sum </etc/munge/munge.key")?, key);
        assert_eq!((cloud.count("GenerateDataKey"), cloud.count("DetachVolume")), (1, 0));
        assert_handle_works(&node, &heir, "third")?;
        assert_eq!(heir.sh("cat /raid/open")?, "first\nsecond\nthird");
        jobs(&heir)
    })
}
