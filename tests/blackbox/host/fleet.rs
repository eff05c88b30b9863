//! The fleet, under a real slurmctld.

use pcboot_lab::Fault;

use crate::support::controller::{Controller, name_of};
use crate::support::{Checks, Result, Running, Sandbox, assert_has, case};

const LOST_REPLY: Fault = Fault::ErrorAfterEffect { status: 503, code: "Unavailable", message: "" };
const THROTTLED: Fault = Fault::Error { status: 503, code: "RequestLimitExceeded", message: "" };
const BROKEN: Fault = Fault::Error { status: 400, code: "AuthFailure", message: "" };

fn queue(more: &str) -> String {
    format!("queues: [{{name: cpu, instance_types: [lab.small], launch_template: TEMPLATE, idle_time: 2s, {more}}}]")
}

/// Kills a command after EC2 has launched, and before it has heard so.
fn kill_after_launch(head: &Controller, arguments: &str) -> Result<()> {
    let before = head.cloud.launched().len();
    head.cloud.inject("RunInstances", 1, Fault::HangAfterEffect);
    let command = head.spawn(&format!("fleet {arguments}"))?;
    head.wait("the launch", || head.cloud.launched().len() > before)?;
    head.sh("pkill -9 -x pcboot")?;
    command.wait().map(drop)
}

#[test]
fn two_nodes_in_three_partitions_get_two_instances() -> Result<()> {
    let partitions = "partitions: [{name: short, queues: [cpu]}, {name: long, queues: [cpu]}]";
    let head = Controller::start(&format!("{{{}, {partitions}}}", queue("min: 2, max: 4")))?;
    let cloud = &head.cloud;

    case("a dry run says what would happen, and writes nothing", || {
        assert_has(head.fleet("keep --dry-run")?.succeeds(), &["power cpu-[1-2] up, for the minimum"]);
        let plan = head.fleet("resume cpu-[3-4],cpu-3 --dry-run")?;
        assert_has(plan.succeeds(), &[&format!("launch cpu-[3-4] as lab.small from {}", head.template)]);
        assert_eq!((cloud.launched().len(), head.sh("ls /var/lib/pcboot/cluster/fleet")?), (0, String::new()));
        Ok(())
    })?;
    case("repeated and concurrent calls, and a lost reply, launch nothing more", || {
        cloud.inject("RunInstances", 1, LOST_REPLY);
        head.keep()?;
        let calls =
            ["keep", "resume cpu-1,cpu-2,cpu-1", "resume cpu-[1-2]"].map(|call| head.spawn(&format!("fleet {call}")));
        head.wait("Slurm to power them up", || head.count("booting") == 2)?;
        calls.into_iter().try_for_each(|call| call?.wait().map(drop))?;
        head.fleet("resume cpu-[1-2]")?.succeeds();
        assert_eq!((cloud.launched().len(), head.count("ready")), (2, 0));
        head.settle(2)
    })?;
    case("a dead node is replaced, though the launch is killed before it is recorded", || {
        let dead = cloud.instance(&head.live()["cpu-2"])?;
        cloud.set_instance_state(&dead, "stopped");
        assert_has(head.fleet("status")?.succeeds(), &[&format!("cpu-2: {} is stopped", dead.id)]);
        head.keep()?;
        head.wait("it to be off", || head.sh("scontrol show node cpu-2 | grep POWERED_DOWN").is_ok())?;
        kill_after_launch(&head, "keep")?;
        head.settle(2)?;
        let states: Vec<_> = cloud.launched().into_iter().map(|instance| instance.state).collect();
        assert_eq!((states.len(), states.iter().filter(|state| *state == "terminated").count()), (3, 1));
        Ok(())
    })?;
    case("a node in three partitions is ended when it is idle", || {
        head.sh("scontrol update NodeName=cpu-3 State=POWER_UP")?;
        head.wait("its instance", || head.live().len() == 3)?;
        head.settle(2)
    })?;
    case("an administrator's drain outlasts the node's instance", || {
        head.sh("scontrol update NodeName=cpu-4 State=POWER_UP")?;
        head.wait("its instance", || head.live().len() == 3)?;
        head.sh("scontrol update NodeName=cpu-4 State=DRAIN Reason=mine")?;
        cloud.set_instance_state(&cloud.instance(&head.live()["cpu-4"])?, "terminated");
        head.wait("it to be off", || {
            head.keep().is_ok() && head.sh("scontrol show node cpu-4 | grep POWERED_DOWN").is_ok()
        })?;
        head.keep()?;
        assert_eq!(head.sh("sinfo -hR -o '%N %E'")?, "cpu-4 mine");
        Ok(())
    })?;
    case("an order that never gets an answer is settled by EC2's listing", || {
        kill_after_launch(&head, "resume cpu-3")?;
        cloud.inject("RunInstances", 1, BROKEN);
        head.fleet("keep")?.fails(1, &["AuthFailure"]);
        head.sh(r#"sed -i 's/"at": "20[0-9][0-9]/"at": "2001/' /var/lib/pcboot/cluster/fleet/ledger.json"#)?;
        let calls = cloud.count("RunInstances");
        head.keep()?;
        assert_has(&head.fleet("suspend cpu-3")?.stderr, &["terminate i-"]);
        assert_eq!((cloud.count("RunInstances"), head.live().len()), (calls, 2));
        Ok(())
    })?;
    let kept = head.live();
    case(
        "a lost ledger is rebuilt from the tags, and a copy of the directory elsewhere sees none of the nodes",
        || {
            head.sh("rm /var/lib/pcboot/cluster/fleet/ledger.json")?;
            head.keep()?;
            assert_has(
                head.fleet("suspend cpu-1 --dry-run")?.succeeds(),
                &[&format!("terminate {} (cpu-1)", kept["cpu-1"])],
            );
            let other = cloud.add_instance(Default::default())?;
            head.reach(&other)?;
            let plan = head.spawn_with("fleet stop --dry-run", |command| _ = command.envs(other.env()))?.wait()?;
            assert!(!plan.succeeds().contains("terminate"), "{}", plan.stdout);
            Ok(())
        },
    )?;
    case("`keep` does nothing after an API error, beside clustermgtd, or with a silent controller", || {
        cloud.set_instance_state(&cloud.instance(&kept["cpu-2"])?, "stopped");
        cloud.inject("DescribeInstances", 1, BROKEN);
        head.fleet("keep")?.fails(1, &["AuthFailure"]);
        head.sh("(exec -a /opt/parallelcluster/bin/clustermgtd sleep 999) >/dev/null 2>&1 & until pgrep -f ^/opt; do :; done")?;
        let report = head.fleet("keep")?;
        assert_has(
            &(report.succeeds().to_owned() + &report.stderr),
            &["only reports", "set cpu-2 down: lost", "none made"],
        );
        assert_eq!(head.sh("pkill -x sleep; sinfo -h -p cpu -n cpu-2 -o %T")?, "idle");
        head.sh("pkill -x slurmctld; while grep -q ':1AA1 [0:]* 0A' /proc/net/tcp; do sleep 0.05; done")?;
        head.fleet("keep")?.fails(1, &["slurmctld does not answer"]);
        assert_eq!(cloud.launched().iter().filter(|instance| instance.state != "terminated").count(), 2);
        Ok(())
    })?;
    case("`stop` ends every node even so, and nothing is launched until `start`", || {
        head.fleet("stop")?.succeeds();
        assert!(cloud.launched().iter().all(|instance| instance.state == "terminated"));
        head.sh("while pgrep -x slurmctld; do sleep 0.05; done; slurmctld; until scontrol ping; do :; done")?;
        head.settle(0)?;
        head.fleet("resume cpu-3")?.succeeds();
        assert_has(head.fleet("status")?.succeeds(), &["cpu: the fleet is stopped"]);
        assert_eq!(head.live().len(), 0);
        head.fleet("start")?.succeeds();
        head.settle(2)
    })?;
    head.assert_never_doubled();
    Ok(())
}

#[test]
fn bursts_of_short_jobs_never_take_the_fleet_below_its_minimum() -> Result<()> {
    let head = Controller::start(&format!("{{{}}}", queue("min: 3, max: 24")))?;
    head.settle(3)?;
    let minimum = head.live();
    let burst =
        "for job in {1..24}; do sbatch -Q -D / -o /dev/null --wrap 'until test -e /run/end; do sleep 0.1; done'; done";

    head.sh(burst)?;
    head.wait("a node for each job", || head.live().len() == 24)?;
    head.sh("touch /run/end")?;
    head.wait("the first jobs to end", || head.sh("squeue -h | wc -l").unwrap() == "21")?;
    // The minimum is now idle for longer than `idle_time`, beside 21 nodes that are still booting.
    head.wait("idleness", || head.sh("test $(($(date +%s) - $(stat -c %Y /run/end))) -gt 4").is_ok())?;
    head.keep()?;
    assert_eq!((head.count("ready"), head.count("booting")), (3, 21));
    assert_eq!(head.sh("sinfo -hN -o %o | grep -c ^10.0")?, "24", "Slurm would otherwise stall on DNS");
    head.sh(&format!("scancel -u root; {burst}"))?;
    head.settle(3)?;

    assert_eq!((head.live(), head.sh("squeue -h")?), (minimum, String::new()));
    head.assert_never_doubled();
    Ok(())
}

#[test]
fn what_cannot_be_launched_is_set_down_with_the_reason() -> Result<()> {
    let head = Controller::start(
        "{queues: [
            {name: cpu, instance_types: [lab.small, t3.small], max: 5, launch_template: TEMPLATE, spot: true},
            {name: bad, instance_types: [lab.small], max: 9, launch_template: TEMPLATE, launch_template_version: 7},
            {name: many, instance_types: [m5.large], max: 2000, launch_template: TEMPLATE}]}",
    )?;
    let cloud = &head.cloud;
    let reason = |node: &str| head.sh(&format!("sinfo -hR -n {node} -o %E")).unwrap();

    case("types are tried in order, and then the job requeues", || {
        cloud.set_capacity("lab.small", 1);
        cloud.set_capacity("t3.small", 1);
        head.sh("scontrol update NodeName=cpu-[1-2] State=POWER_UP")?;
        head.wait("two instances", || head.live().len() == 2)?;
        let launched: Vec<_> =
            cloud.launched().iter().map(|i| format!("{} {} {}", name_of(i), i.instance_type, i.origin.spot)).collect();
        assert_eq!(launched, ["cpu-1 lab.small true", "cpu-2 t3.small true"]);

        let job = head.sh("sbatch --parsable -w cpu-3 -D / -o /dev/null --wrap true")?;
        head.wait("the requeue", || head.sh(&format!("scontrol show job {job} | grep Restarts=1")).is_ok())?;
        assert_has(&reason("cpu-3"), &["cannot launch t3.small: InsufficientInstanceCapacity: We currently"]);
        assert_has(head.fleet("status")?.succeeds(), &["cpu-3: cannot launch t3.small"]);
        head.wait("it to return", || head.keep().is_ok() && head.sh("sinfo -h -n cpu-3 -o %T").unwrap() == "idle~")
    })?;
    case("a queue that keeps failing backs off, and its jobs wait", || {
        let busy_once = "#!/bin/sh\necho $* >>/run/told/all
            if [ $1 = update ] && mkdir /run/told/once; then echo Socket timed out >&2; exit 1; fi; exec /usr/bin/scontrol \"$@\"";
        head.write("run/script", busy_once)?;
        head.sh("install -d -o slurm /run/told; install -o slurm /dev/null /run/told/all; install /run/script /run/bin/scontrol")?;
        for node in ["bad-1", "bad-2"] {
            head.fleet(&format!("resume {node}"))?.fails(1, &["[launch-failed]", "VersionNotFound"]);
            head.keep()?;
        }
        // Slurm would otherwise stall, looking up the names of nodes that it has to call on.
        assert_eq!(head.sh("rm /run/bin/scontrol; grep -c 'NodeName=bad-. NodeAddr=224' /run/told/all")?, "3");
        assert_has(&reason("bad-9"), &["backing off until", "VersionNotFound"]);
        let job = head.sh("sbatch --parsable -p bad -D / -o /dev/null --wrap true")?;
        assert_eq!(head.sh(&format!("squeue -h -j {job} -o %T"))?, "PENDING");
        Ok(())
    })?;
    case("each missing permission is named", || {
        for action in
            ["ec2:RunInstances", "ec2:CreateTags", "iam:PassRole", "ec2:TerminateInstances", "ec2:DescribeInstances"]
        {
            head.instance.deny(action);
            let command = [("Terminate", "suspend cpu-1"), ("Describe", "keep"), ("", "resume many-2000")];
            let (_, command) = command.iter().find(|(verb, _)| action.contains(verb)).unwrap();
            head.fleet(command)?.fails(1, &[&format!("may not call {action}")]);
            head.instance.allow(action);
            head.wait("the hooks to end", || {
                head.sh("! pgrep -x pcboot && ! scontrol show node many-2000 | grep 'POWER_DOWN\\b'").is_ok()
            })?;
        }
        Ok(())
    })?;
    case("a thousand scattered nodes take four calls to launch and one to end", || {
        head.fleet("suspend cpu-1")?.succeeds();
        let (names, before) =
            (Vec::from_iter((0..1000).map(|n| format!("many-{}", 2 * n + 1))), cloud.requests().len());
        head.fleet(&format!("resume {}", names.join(",")))?.succeeds();
        let live = head.live();
        assert!(names.iter().all(|name| live.contains_key(name)));
        head.fleet("suspend many-[1-2000]")?.succeeds();
        assert_eq!(
            (head.live().len(), cloud.requests()[before..].iter().filter(|call| call.service == "ec2").count()),
            (1, 5)
        );
        Ok(())
    })?;
    head.fleet("resume a[1-60000]b[1-60000]")?.fails(2, &["over 100000 names"]);
    head.assert_never_doubled();
    Ok(())
}

#[test]
fn no_schedule_of_calls_faults_and_kills_doubles_a_node_or_ends_the_minimum() -> Result<()> {
    let head = Controller::start(&format!("{{{}}}", queue("min: 2, max: 6")))?;
    let cloud = &head.cloud;
    head.settle(2)?;
    let minimum = head.live();
    let mut seed: u64 = std::env::var("PCBOOT_SEED").map_or(Ok(7), |seed| seed.parse())?;
    let mut below = |limit: u64| {
        seed = seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (seed >> 33) % limit
    };
    for _ in 0..60 {
        let (before, mut running) = (cloud.requests().len(), Vec::new());
        for _ in 0..=below(4) {
            let (any, spare) = (1 + below(6), 3 + below(4));
            match below(12) {
                0..=2 => running.push(head.spawn(&format!("fleet resume cpu-{any},cpu-[{spare}-6]"))?),
                3..=5 => running.push(head.spawn(&format!("fleet suspend cpu-[{spare}-6]"))?),
                6 => running.push(head.spawn("fleet keep")?),
                7 => drop(head.sh(&format!("scontrol update NodeName=cpu-{spare} State=POWER_UP"))),
                8 => {
                    cloud.inject("RunInstances", 1, [LOST_REPLY, THROTTLED, Fault::HangAfterEffect][below(3) as usize])
                }
                9 => cloud.inject("TerminateInstances", 1, [LOST_REPLY, BROKEN, Fault::Hang][below(3) as usize]),
                10 => cloud.delay_listing(below(3) == 0),
                _ => head.boot()?,
            }
        }
        // The commands are killed at a call that is never answered, or after some number of calls.
        let limit = [4 + below(12) as usize, usize::MAX][below(2) as usize];
        head.wait("the commands", || {
            let calls = cloud.requests().split_off(before);
            calls.len() >= limit
                || calls.iter().any(|call| call.status == 0 && call.service == "ec2")
                || running.iter_mut().all(Running::has_ended)
        })?;
        head.sh("while pkill -9 -x pcboot; do :; done")?;
    }
    cloud.clear_faults();
    cloud.delay_listing(false);
    head.sh("while pkill -9 -x pcboot; do :; done")?;
    head.settle(2)?;

    println!("{} instances", cloud.launched().len());
    assert!(cloud.launched().len() > 12);
    assert_eq!(head.live(), minimum);
    head.assert_never_doubled();
    Ok(())
}

#[test]
fn a_launched_node_that_cannot_reach_its_head_shuts_down() -> Result<()> {
    let head = Controller::start(&format!("{{{}}}", queue("max: 1")))?;
    head.fleet("resume cpu-1")?.succeeds();
    for (instance, shuts_down) in [(head.cloud.instance(&head.live()["cpu-1"])?, true), (head.instance.clone(), false)]
    {
        let mut node = Sandbox::new()?;
        node.env = instance.env();
        node.program("mount.nfs", "false")?;
        node.program("systemctl", "echo $@ >/run/asked")?;
        node.pcboot("run", "node_type: compute\nhead: nowhere.invalid\ntimeouts: {discover: 1s}")?
            .fails(1, &["discover failed"]);
        assert_eq!(node.read("run/asked").contains("poweroff"), shuts_down);
    }
    Ok(())
}
