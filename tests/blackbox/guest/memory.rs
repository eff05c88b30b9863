//! RealMemory in a slurm.conf that someone else wrote.

use pcboot_lab::InstanceSpec;

use crate::support::{Checks, Node, Result, assert_has, case, cluster};

/// `cpu-1` is this guest under another name, so that the head does not measure itself for it.
fn slurm_conf(node: &Node, nodes: &str) -> String {
    format!(
        "ClusterName=wx\nSlurmctldHost={}\nSlurmUser=slurm\nStateSaveLocation=/var/lib/slurm/slurmctld\n\
         SlurmdSpoolDir=/var/lib/slurm/slurmd\nProctrackType=proctrack/linuxproc\nMpiDefault=none\n\
         SelectType=select/cons_tres\nSelectTypeParameters=CR_CPU_Memory\nSchedulerParameters=batch_sched_delay=0\n\
         ResumeProgram=/bin/true\nSuspendProgram=/bin/true\nSuspendTime=9999\n\
         {nodes}\nPartitionName=all Nodes=ALL Default=YES\n",
        node.instance.hostname
    )
}

fn memory(node: &Node, name: &str) -> Result<u64> {
    Ok(node.sh(&format!("sinfo -h -n {name} -o %m"))?.parse()?)
}

#[test]
fn realmemory_lets_jobs_ask_for_memory() -> Result<()> {
    let node = Node::boot(InstanceSpec::default())?;
    let measured: u64 = node.sh("slurmd -C | grep -o 'RealMemory=[0-9]*' | cut -d= -f2")?.parse()?;
    let cpu = format!("NodeName=cpu-1 NodeAddr={}", node.instance.ip);
    node.write(
        "/etc/slurm/slurm.conf",
        slurm_conf(&node, &format!("{cpu}\nNodeName=big-[1-2] State=CLOUD\nPrivateData=cloud")),
    )?;
    node.write("/etc/default/slurmd", "SLURMD_OPTIONS='-N cpu-1'")?;

    case("with no report and no type it leaves the nodes alone, and --mem is refused", || {
        node.pcboot("step slurmctld", "slurm: {}")?.fails(0, &["cpu-1 has no RealMemory and no report", "slurmd -C"]);
        node.sh("systemctl start slurmd; rm /etc/pcboot/config.yaml")?;
        node.run("sbatch --mem=500 --wrap true")?.fails(1, &["Memory specification can not be satisfied"]);
        Ok(())
    })?;
    case("a report takes effect in the running controller, with no config and no API call", || {
        node.sh("mkdir -p /var/lib/pcboot/cluster/memory; slurmd -C >/var/lib/pcboot/cluster/memory/cpu-1")?;
        let before = node.cloud.requests().len();
        node.run("AWS_EC2_METADATA_DISABLED=true pcboot step realmemory")?.succeeds();
        assert_eq!((memory(&node, "cpu-1")?, memory(&node, "big-1")?), (measured * 98 / 100, 1));
        node.sh("sbatch --mem=500 -o /tmp/job --wrap 'echo ran'")?;
        node.wait_until("grep -q ran /tmp/job")?;
        assert_eq!(node.cloud.requests().len(), before);
        Ok(())
    })?;
    case("nodes that have never booted get their type's estimate, once", || {
        node.pcboot("step realmemory", "slurm: {instance_type: m5.4xlarge}")?.succeeds();
        assert_eq!((memory(&node, "cpu-1")?, memory(&node, "big-1")?), (measured * 98 / 100, 62003));
        node.run("pcboot step slurmctld --json")?.changes_nothing();
        assert_eq!(node.cloud.count("DescribeInstanceTypes"), 1);
        Ok(())
    })?;
    case("a hand-set value that drained the node is lowered, and only that node resumed", || {
        let nodes = format!(
            "{cpu} RealMemory=1024 # by hand\nNodeName=big-[1-2] RealMemory=5000 State=CLOUD\nPrivateData=cloud"
        );
        node.write("/etc/slurm/slurm.conf", slurm_conf(&node, &nodes))?;
        node.sh("systemctl restart slurmctld slurmd")?;
        node.wait_until("sinfo -R | grep -q 'Low RealMemory'")?;
        node.sh("scontrol update NodeName=big-1 State=DRAIN Reason=mine")?;

        node.run("pcboot step realmemory")?.succeeds();

        let lowered = nodes.replace("1024", &(measured * 98 / 100).to_string());
        assert_eq!(node.sh("cat /etc/slurm/slurm.conf")?, slurm_conf(&node, &lowered).trim());
        assert_eq!(node.sh("sinfo -hR -o '%N %E'")?, "big-1 mine");
        assert_eq!(node.sh("srun --mem=900 -w cpu-1 echo ran")?, "ran");
        Ok(())
    })?;
    case("a head that is itself a node measures itself", || {
        node.sh("systemctl stop slurmctld slurmd; rm -r /var/lib/pcboot/cluster")?;
        node.write("/etc/slurm/slurm.conf", slurm_conf(&node, &format!("NodeName={}", node.instance.hostname)))?;
        node.run("pcboot run")?.succeeds();
        assert_eq!(memory(&node, &node.instance.hostname)?, measured * 98 / 100);
        Ok(())
    })?;
    case("a compute node gets this slurm.conf from a configless controller, and its report is used", || {
        let [compute] = cluster::boot(&node.cloud)?;
        let nodes =
            "NodeName=far-1 State=CLOUD\nPrivateData=cloud\nSlurmctldParameters=enable_configless,cloud_reg_addrs";
        node.write("/etc/slurm/slurm.conf", slurm_conf(&node, nodes))?;
        node.sh("systemctl stop slurmctld")?;
        node.pcboot("run", "slurm: {}")?.succeeds();

        compute.pcboot("run", &cluster::compute(&node, "far-1"))?.succeeds();

        assert_eq!(node.sh("srun --mem=900 -w far-1 hostname")?, "far-1");
        assert_eq!(compute.sh("bash -lc 'sinfo -h -o %m'")?.parse::<u64>()?, cluster::real_memory(&compute)?);
        Ok(())
    })?;
    case("a controller that cannot start fails with its own words", || {
        node.sh("systemctl stop slurmctld; echo Nonsense=1 >>/etc/slurm/slurm.conf")?;
        let output = node.run("pcboot run")?;
        output.fails(1, &["slurmctld failed [service-failed]"]);
        assert_has(&output.stderr, &["Nonsense"]);
        Ok(())
    })
}
