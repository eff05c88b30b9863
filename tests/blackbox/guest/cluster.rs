//! Compute and login nodes join a head.

use pcboot_lab::wait_for;

use crate::support::cluster::{self, compute, real_memory, start_long_job};
use crate::support::{Checks, Node, Result, assert_has, case, storage, volume_entry};

const SLURM: &str = "\
cluster: wx
slurm:
  munge_key: {kms: alias/wx}
  queues:
    - {name: cpu, instance_types: [lab.small], max: 3}
    - {name: big, instance_types: [m5.4xlarge], max: 1000, settings: {MaxTime: 60}}
  partitions: [{name: all, queues: [cpu, big]}]
  settings: {KillWait: 7, SchedulerParameters: batch_sched_delay=0}
hooks:
  on_configured: [{script: /shared/hook, node_types: [compute]}]
";

#[test]
fn nodes_join_a_head_and_run_jobs() -> Result<()> {
    let cloud = cluster::cloud()?;
    let [head, one, two] = cluster::boot(&cloud)?;
    let [shared, later] = head.volumes();
    let mut entries = vec![
        volume_entry("/shared", &shared, ""),
        "  - {path: /private, export: {clients: [10.9.9.9]}, optional: true}\n".into(),
    ];

    let whole = format!("node_type: head\nhead: {}\n{SLURM}{}", head.instance.ip, storage(&entries));
    head.restrict_to("", &whole).and_then(|()| one.restrict_to("--node-type compute", &whole))?;

    case("a compute node that boots before its head waits for it, each with the least policy", || {
        one.write("/etc/pcboot/config.yaml", compute(&head, "cpu-1"))?;
        let early = one.spawn("pcboot run")?;
        wait_for("the node to wait", || one.console().contains("/var/lib/pcboot/cluster: mount"))?;
        head.write("/shared/hook", "echo $PCBOOT_NODE_TYPE $PCBOOT_QUEUE $PCBOOT_NODE_NAME $(hostname) >>/hook-ran")?;
        let boot = head.pcboot("run", &format!("{SLURM}{}", storage(&entries)))?;
        println!("{}", boot.stderr);
        boot.succeeds();
        let joined = early.wait()?;
        println!("{}", joined.stderr);
        joined.fails(
            0,
            &["the optional /private is skipped [not-exported]", &format!("not exported to {}", one.instance.ip)],
        );
        assert_eq!(one.sh("cat /hook-ran")?, "compute cpu cpu-1 cpu-1");
        assert_has(&one.sh("systemctl show -P UnitFileState,Requires slurmd")?, &["enabled", "shared.mount"]);
        assert_eq!(one.sh("grep -c '`systemctl daemon-reload`' /var/log/pcboot.log || true")?, "0");
        entries.pop();
        head.pcboot("run", &format!("{SLURM}{}", storage(&entries)))?.succeeds();
        Ok(())
    })?;
    case("a job with --mem, of a user whom only the head knows, writes to /shared", || memory_job(&head, &one))?;
    case("a second run changes nothing on either", || {
        one.run("pcboot run")?.succeeds();
        for node in [&head, &one] {
            let before = node.fingerprint()?;
            node.run("pcboot run --json")?.changes_nothing();
            assert_eq!(node.fingerprint()?, before);
        }
        assert_eq!(
            (cloud.count("GenerateDataKey"), cloud.count("Decrypt"), one.sh("wc -l </hook-ran")?),
            (1, 1, "1".into())
        );
        Ok(())
    })?;
    case("an ordinary user gets neither the munge key nor the role, and cannot forge a report", || {
        secrets(&head, &one)
    })?;
    case("a volume added on the head is picked up by `step mount`", || {
        entries.push(volume_entry("/later", &later, ""));
        let config = format!("{SLURM}{}", storage(&entries));
        head.pcboot("step nfs", &config)?.fails(1, &["[access-denied]", "may not call ec2:AttachVolume"]);
        head.restrict_to("", &config)?;
        head.run("pcboot step nfs")?.succeeds();
        one.run("pcboot step mount")?.succeeds();
        assert_eq!(one.sh("findmnt -no SOURCE /later")?, format!("{}:/later", head.instance.ip));
        Ok(())
    })?;
    case("the ways of not reaching a server are told apart", || unreachable(&head, &two))?;
    case("a second instance under a name leaves the first alone", || duplicate(&head, &one, &two))?;
    case("a fabric manager that hangs sets the node down, with the cause", || hanging_fabric_manager(&head, &two))?;
    case("a job runs on two nodes, which know each other's names", || {
        // This makes systemd hold on to slurmd's unit as it is before the drop-in, which lifts the limit below.
        two.sh("systemd-run -q -p Before=slurmd.service sleep infinity")?;
        two.run("pcboot run")?.succeeds();
        assert_has(&two.sh("cat /var/log/pcboot.log")?, &["`systemctl daemon-reload`"]);
        let script = "getent -s files hosts cpu-1 cpu-2 | wc -l; ulimit -l";
        assert_eq!(head.sh(&format!("cd /; srun -N2 bash -c '{script}' | sort | xargs"))?, "2 2 unlimited unlimited");
        head.wait_until("getent -s files hosts cpu-2")
    })?;
    drop(two);
    case("a thousand reports cost one reconfigure, and bad ones are set aside", || many_reports(&head))?;
    let [mut third] = cluster::boot(&cloud)?;
    case("a login node's first script sees /home, as under ParallelCluster, and the node submits a job", || {
        entries.push("  - {path: /home}\n".into());
        let config = format!("{SLURM}{}cfnconfig: {{version: 3}}", storage(&entries));
        head.pcboot("step nfs", &config)?.succeeds();
        head.write("/home/first", "test $cfn_node_type = LoginNode")?;
        let hooks = "hooks: {on_start: [{script: /home/first}]}";
        third.pcboot("run", &format!("node_type: login\nhead: {}\n{hooks}", head.instance.hostname))?.succeeds();
        third.run_as("admin", "cd /shared; srun -w cpu-1 hostname >from-login")?.succeeds();
        assert_eq!(head.sh("cat /shared/from-login")?, "cpu-1");
        assert_ne!(third.run_as("admin", "curl -s http://169.254.169.254/")?.code, 0);
        third.wait_until("getent -s files hosts cpu-1")
    })?;
    case("a dead node's name passes on, and `on_failure` ends a node that never booted", || {
        third.sh("rm /var/lib/pcboot/instances/*/booted.json; echo 'exit 3' >/fail")?;
        let config =
            format!("{}on_failure: shutdown\nhooks: {{on_start: [{{script: /fail}}]}}", compute(&head, "cpu-2"));
        third.pcboot("run", &config)?;
        third.wait_off()?;
        head.wait_until("scontrol show node cpu-2 | grep 'Reason=pcboot: on-start failed .hook-failed'")?;
        assert_has(
            &head.run("pcboot status --node cpu-2")?.stdout,
            &[&third.instance.id, "/fail ended with exit status: 3"],
        );
        Ok(())
    })?;
    let reads = cloud
        .requests()
        .into_iter()
        .filter(|r| r.instance != head.instance.id && ["ec2", "cloudformation"].contains(&r.service));
    assert_eq!(reads.count(), 0);
    Ok(())
}

fn memory_job(head: &Node, node: &Node) -> Result<()> {
    assert_eq!(head.sh("sinfo -h -p cpu -n cpu-1 -o '%m %T'")?, format!("{} idle", real_memory(node)?));
    assert_has(
        &head.sh("scontrol show config; scontrol show partition big")?,
        &["= 7 sec", "DefMemPerCPU=3875", "MaxTime=01:00:00"],
    );
    head.sh("useradd -u 4321 only-here")?;
    let job = "id -un; cat /sys/fs/cgroup/$(cut -d: -f3 /proc/self/cgroup | grep -o '.*/job_[0-9]*')/memory.max";
    head.write("/shared/job", format!("#!/bin/sh\n{job}\necho done\n"))?;
    head.sh("cd /shared; runuser -u only-here -- sbatch --mem=500 -o out job")?;
    head.wait_until("grep done /shared/out")?;
    assert_eq!(head.sh("cat /shared/out")?, format!("only-here\n{}\ndone", 500 << 20));
    Ok(())
}

fn secrets(head: &Node, node: &Node) -> Result<()> {
    let digest = "md5sum </etc/munge/munge.key; stat -c '%U %a %s' /etc/munge/munge.key";
    assert_eq!(head.sh(digest)?, node.sh(digest)?);
    assert_has(&head.sh(digest)?, &["munge 400 128"]);
    let attempts = "cd /var/lib/pcboot/cluster; cat /etc/munge/munge.key; cat munge.enc; cat config.json
                    for file in memory/cpu-1 memory/cpu-3 claims/cpu-3 slurm/slurm.conf; do echo x >>$file; done";
    for machine in [head, node] {
        let output = machine.run_as("admin", attempts)?;
        assert_eq!(
            (output.stdout.as_str(), output.stderr.matches("Permission denied").count()),
            ("", 7),
            "{}",
            output.stderr
        );
    }
    let by_root = node.run(
        "cd /var/lib/pcboot/cluster; for file in munge.enc config.json slurm/prolog new; do echo x >>$file; done",
    )?;
    assert_eq!(by_root.stderr.matches("Permission denied").count(), 4);
    let metadata = |user: &str| {
        head.run(&format!("runuser -u {user} -- curl -s http://169.254.169.254/")).map(|output| output.code == 0)
    };
    assert_eq!([metadata("root")?, metadata("slurm")?, metadata("admin")?], [true, true, false]);
    Ok(())
}

fn unreachable(head: &Node, node: &Node) -> Result<()> {
    let try_head =
        |address: &str| node.pcboot("run", &format!("node_type: login\nhead: {address}\ntimeouts: {{discover: 5s}}"));
    try_head("10.0.0.250")?.fails(1, &["[server-unreachable]", "no route to 10.0.0.250, or port 2049 is blocked"]);
    try_head(&node.instance.ip)?.fails(1, &["[server-unreachable]", "nothing listens on port 2049"]);
    try_head("nowhere.invalid")?.fails(1, &["[name-does-not-resolve]", "nowhere.invalid"]);
    let plan = node.pcboot("run --dry-run", &compute(head, "cpu-2"))?;
    assert_has(plan.succeeds(), &["mount -t nfs", "read the head's config"]);
    node.sh("! grep nfs4 /proc/mounts").map(drop)
}

fn duplicate(head: &Node, first: &Node, second: &Node) -> Result<()> {
    let job = start_long_job(head, "cpu-1")?;
    let state = format!(
        "scontrol show node cpu-1 | grep -oE '(NodeAddr|State|SlurmdStartTime)=[^ ]*'; scontrol show job {job} | grep -oE '(JobState|Restarts)=[^ ]*'
         cd /var/lib/pcboot/cluster; stat -c %y memory/cpu-1 runs/cpu-1; ls addresses failures"
    );
    let before = head.sh(&state)?;

    let output = second.pcboot("run", &compute(head, "cpu-1"))?;

    output.fails(1, &["identity failed [duplicate-node]", &first.instance.id]);
    second.sh("! systemctl is-active slurmd")?;
    assert_eq!(head.sh(&state)?, before);
    assert_has(&head.run(&format!("pcboot status --node {}", second.instance.id))?.stdout, &["[duplicate-node]"]);
    head.sh(&format!("scancel {job}")).map(drop)
}

/// The hardware and NVIDIA's programs are stand-ins. systemd, and the unit that never starts, are real.
fn hanging_fabric_manager(head: &Node, node: &Node) -> Result<()> {
    node.sh(r#"
        cd $(mktemp -d); mkdir gpu switch /usr/local/nvidia
        echo 0x10de | tee gpu/vendor >switch/vendor; echo 0x030200 >gpu/class; echo 0x068000 >switch/class
        mount --bind . /sys/bus/pci/devices; cd /usr/local/nvidia
        printf '#!/bin/sh\n' | tee modprobe >nvidia-smi
        printf '#!/bin/sh\necho 550.90.07\n' >modinfo
        printf '#!/bin/sh\necho Fabric Manager version is : $FABRIC\n' >nv-fabricmanager; chmod +x *
        printf '[Service]\nType=notify\nTimeoutStartSec=900\nExecStart=/bin/sh -c "echo training NVLinks; sleep infinity"\n' \
            >/etc/systemd/system/nvidia-fabricmanager.service
        echo 'nvidia-nvswitch0: SXid 12028' >/dev/kmsg"#)?;
    node.write("/etc/pcboot/config.yaml", format!("{}timeouts: {{gpu: 15s}}", compute(head, "cpu-2")))?;
    let with = |version: &str, command: &str| {
        node.run(&format!("PATH=/usr/local/nvidia:$PATH FABRIC={version} pcboot {command}"))
    };
    with("535.183.01", "step gpu")?.fails(1, &["the versions differ: driver 550.90.07, fabric manager 535.183.01"]);

    let words = [
        "gpu failed [fabric-manager]",
        "did not finish",
        "driver 550.90.07, fabric manager 550.90.07",
        "training NVLinks",
        "SXid",
    ];
    with("550.90.07", "run")?.fails(1, &words);

    head.wait_until("sinfo -hR -n cpu-2 -o %E | grep '^pcboot: gpu failed .fabric-manager'")?;
    head.sh("scontrol show node cpu-2 | grep State=DOWN")?;
    let status = head.run("pcboot status --node cpu-2")?;
    assert_eq!(status.code, 1);
    assert_has(&status.stdout, &words);
    node.sh("systemctl stop nvidia-fabricmanager; umount /sys/bus/pci/devices; ! systemctl is-active slurmd").map(drop)
}

fn many_reports(head: &Node) -> Result<()> {
    let reconfigures = || head.sh("grep -c 'realmemory *scontrol reconfigure' /var/log/pcboot.log");
    head.wait_until("! systemctl is-active pcboot-watch.service | grep activating")?;
    let before: u32 = reconfigures()?.parse()?;

    head.sh("cd /var/lib/pcboot/cluster
             for n in {3..1000}; do echo RealMemory=$((63622 + n % 7)) InstanceType=m5.4xlarge >memory/big-$n; done
             echo RealMemory=900 >memory/big-1; echo 'RealMemory=\"; Prolog=/x' >memory/big-2
             touch doorbell/big-{1..1000}")?;

    head.wait_until("sinfo -h -p big -o %m | grep -x 62349 && test -z \"$(ls /var/lib/pcboot/cluster/doorbell)\"")?;
    head.wait_until("! systemctl is-active pcboot-watch.service | grep activating")?;
    assert_eq!(reconfigures()?.parse::<u32>()?, before + 1);
    assert_has(
        head.run("pcboot status")?.succeeds(),
        &["the report of big-1 is set aside", "the report of big-2 is set aside"],
    );
    Ok(())
}
