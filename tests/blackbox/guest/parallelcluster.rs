//! Inside a cluster of ParallelCluster's. The cookbook itself cannot run here, so scripts lay out what it leaves.

use pcboot_lab::{Volume, VolumeSpec};
use serde_json::{Value, json};

use crate::support::{Checks, Node, Result, assert_has, case, cluster};

const MASTER: &str = include_str!("../../cases/dna/v2.1.1-master-raid.json");

/// The array as md0 with the old superblock, mounted by that name, and a line in /etc/exports for each directory.
const AS_THE_COOKBOOK_LEAVES_IT: &str = r"
    rm /etc/exports.d/pcboot.exports /etc/udev/rules.d/*pcboot* /etc/systemd/system/*/pcboot.conf; systemctl daemon-reload
    exportfs -r; sed -i /pcboot/d /etc/fstab /etc/mdadm/mdadm.conf
    members=$(ls -d /sys/block/md127/slaves/* | sed 's,.*/,/dev/,')
    umount /raid; mdadm -q --stop /dev/md127; mdadm -q --assemble /dev/md0 $members; mdadm --detail --scan >/etc/mdadm.conf
    echo '/dev/md0 /raid ext4 defaults,nofail,_netdev 0 0' >>/etc/fstab; mount /dev/md0 /raid
    echo UUID=$(findmnt -no UUID /shared) /shared ext4 _netdev 0 0 >>/etc/fstab
    mkdir -p /opt/slurm/etc /opt/parallelcluster/shared{,_login_nodes}
    printf '%s 10.0.0.0/16(rw,sync,no_root_squash) 100.64.0.0/16(rw,sync,no_root_squash)\n' \
        /shared /raid /home /opt/slurm /opt/parallelcluster/shared{,_login_nodes} >/etc/exports; exportfs -r 2>/dev/null";

const SLURM_CONF: &str = "ClusterName=wx\nSlurmctldHost=localhost\nSlurmUser=slurm\nStateSaveLocation=/var/lib/slurm/slurmctld
SelectType=select/cons_tres\nSelectTypeParameters=CR_CPU_Memory\nPrivateData=cloud\nResumeProgram=/bin/true\nSuspendProgram=/bin/true
SuspendTime=600\nInclude /opt/slurm/etc/queue.conf\nPartitionName=q Nodes=ALL Default=YES\n";
const QUEUE: &str = "NodeName=q-dy-small-[1-9] CPUs=1 State=CLOUD Feature=dynamic,lab.small,small\n";

/// The sample with its cloud storage left out, and these keys changed.
fn dna(sample: &str, keys: Value) -> String {
    let mut dna: Value = serde_json::from_str(sample).unwrap();
    let cluster = dna["cluster"].as_object_mut().unwrap();
    cluster.retain(|key, _| !key.starts_with("efs") && !key.starts_with("fsx"));
    cluster.extend(keys.as_object().unwrap().clone());
    cluster["ebs_shared_dirs"] = "shared".into();
    dna.to_string()
}

#[test]
fn pcboot_works_inside_a_parallelcluster() -> Result<()> {
    let cloud = cluster::cloud()?;
    let [head, node] = cluster::boot(&cloud)?;
    let key = Some(cloud.add_key("alias/raid"));
    let [left, right] =
        [(); 2].map(|()| cloud.add_volume(VolumeSpec { key: key.clone(), ..Default::default() }).unwrap());
    let [shared] = head.volumes();

    case("RAID 0 beside the default volume at /dev/sdb, from the dna.json of 2.1.1", || {
        head.attach(&shared, "/dev/sdb")?;
        let ids = (1..).zip([&shared, &left, &right]);
        head.write(
            "/etc/chef/dna.json",
            ids.fold(MASTER.to_owned(), |dna, (n, volume)| {
                dna.replace(&format!("vol-0b1b2c3d4e5f6000{n}"), &volume.id)
            }),
        )?;
        head.run("pcboot run")?
            .fails(0, &["config: /etc/chef/dna.json", "does only its storage work", "/raid: new RAID 0"]);
        assert_eq!(cloud.count("AttachVolume"), 2);
        let exports = head.sh("echo kept | tee /raid/file >/shared/file; exportfs -s | grep 10.0.0.0/16")?;
        assert_eq!(
            (exports.lines().count(), exports.matches(",no_root_squash").count(), exports.contains("fsid")),
            (3, 3, false)
        );
        Ok(())
    })?;
    let volumes = json!({"volume": shared.id, "raid_vol_ids": format!("{},{}", left.id, right.id)});
    head.write("/etc/chef/dna.json", dna(include_str!("../../cases/dna/v3-head.json"), volumes))?;
    head.sh(AS_THE_COOKBOOK_LEAVES_IT)?;
    case("a healthy head is left alone", || {
        assert_eq!(head.run("pcboot run --dry-run")?.succeeds(), "Nothing to change.\n");
        assert_has(head.run("pcboot devices")?.succeeds(), &[&left.id, "/raid"]);
        Ok(())
    })?;
    case("md127 after a restart, a volume that is not attached, and a lost export are repaired", || {
        broken(&head, &shared)
    })?;
    case("a compute node mounts what the head exports", || {
        node.write(
            "/etc/chef/dna.json",
            dna(include_str!("../../cases/dna/v3-compute.json"), json!({"head_node_private_ip": head.instance.ip})),
        )?;
        node.run("pcboot run")?.succeeds();
        assert_eq!(node.sh("cat /raid/file; touch /shared/by-root; findmnt -no TARGET -t nfs4 | wc -l")?, "kept\n5");
        Ok(())
    })?;
    case("one post-install line on each sets RealMemory, which outlasts new node files", || post_install(&head, &node))
}

fn broken(head: &Node, shared: &Volume) -> Result<()> {
    let theirs = head.sh("sed -i '/^.shared /d' /etc/exports; cat /etc/fstab /etc/exports")?;
    head.sh("exportfs -r 2>/dev/null; exportfs -f; umount /raid /shared; members=$(ls -d /sys/block/md0/slaves/* | sed 's,.*/,/dev/,')
             mdadm -q --stop /dev/md0; mdadm -q --assemble /dev/md127 $members")?;
    head.cloud.detach(shared)?;
    assert_has(head.run("pcboot step mount --dry-run")?.succeeds(), &[&shared.id, "start it again as /dev/md0"]);

    head.run("pcboot step nfs")?.succeeds();

    assert_eq!(head.sh("findmnt -no SOURCE /raid; cat /raid/file /shared/file")?, "/dev/md0\nkept\nkept");
    assert_eq!(head.sh("cat /etc/fstab /etc/exports")?, theirs);
    assert_has(&head.sh("exportfs -s; cat /etc/mdadm/mdadm.conf")?, &["/shared ", "ARRAY /dev/md0 UUID="]);
    head.run("pcboot run --json")?.changes_nothing();
    Ok(())
}

fn post_install(head: &Node, node: &Node) -> Result<()> {
    head.write("/opt/slurm/etc/slurm.conf", SLURM_CONF)?;
    head.write("/opt/slurm/etc/queue.conf", QUEUE)?;
    head.sh("ln -s /opt/slurm/etc/slurm.conf /etc/slurm/; systemctl start slurmctld")?;
    node.write("/etc/parallelcluster/slurm_plugin/slurm_nodename", "q-dy-small-3\n")?;
    node.run("pcboot step realmemory")?.fails(1, &["on the head first"]);

    head.run("pcboot step realmemory")?.succeeds();
    assert_eq!(head.sh("sinfo -h -o %m")?, "768", "the estimate for the type among its features");
    node.run("pcboot step realmemory")?.succeeds();

    let measured = cluster::real_memory(node)?;
    head.wait_until(&format!(
        "sinfo -h -o %m | grep -x {measured} && ! systemctl is-active pcboot-watch.service | grep activating"
    ))?;
    head.write("/opt/slurm/etc/queue.conf", QUEUE.replace("CPUs=1", "Weight=7"))?;
    assert_eq!(head.sh("scontrol reconfigure; sinfo -h -o '%m %w'")?, format!("{measured} 7"));
    Ok(())
}
