//! A real slurmctld, and real slurmds for the simulated instances, without guests.
//!
//! They are the guest image's programs, in namespaces of their own. There is no systemd, so the test runs `keep` itself.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Deref;
use std::time::{Duration, Instant};

use anyhow::ensure;
use pcboot_lab::{InstanceType, LaunchTemplate, Launched, Output, wait_for};

use super::{Checks, Result, Sandbox};

const SLURM_CONF: &str = "ClusterName=wx
SlurmctldHost=localhost(10.0.0.10)
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm
SlurmdSpoolDir=/var/lib/slurm
SlurmdPidFile=/var/lib/slurm/pid
MpiDefault=none
SlurmctldLogFile=/var/lib/slurm/log
SlurmctldParameters=cloud_reg_addrs,power_save_interval=1
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
ProctrackType=proctrack/linuxproc
ReturnToService=2
TreeWidth=65533
SuspendTimeout=2
Include /var/lib/pcboot/cluster/slurm/nodes.conf
";

const START: &str = "
    install -d -o slurm /var/lib/slurm; mkdir /run/munge /var/log/munge /var/lib/munge /etc/munge
    head -c 64 /dev/urandom >/etc/munge/munge.key; munged --force
    ip link add vpc type bridge; ip address add 10.0.0.10/16 dev vpc; ip link set vpc up
    pcboot step realmemory; slurmctld
    until grep -q :1AA1 /proc/net/tcp; do sleep 0.05; done";

/// Takes the instance's id, address and name. `-b` makes slurmd say that its machine has just booted.
const BOOT: &str = r#"
    ip netns add $1; ip link add v${1: -8} type veth peer name eth0 netns $1; ip link set v${1: -8} master vpc up
    ip netns exec $1 sh -ec "ip address add $2/16 dev eth0; ip link set eth0 up
        mount -t tmpfs none /var/lib/slurm; slurmd -b -N $3 -L /var/log/$1" "#;

/// Slurm works a boot time out from whole seconds, and ignores a node that seems to have booted before its power-up.
const BOOT_TIME_ERROR: Duration = Duration::from_secs(1);

pub struct Controller {
    sandbox: Sandbox,
    pub template: String,
    /// The instances that have a slurmd.
    booted: RefCell<BTreeSet<String>>,
}

impl Deref for Controller {
    type Target = Sandbox;
    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

/// The name that an instance was launched for.
pub fn name_of(instance: &Launched) -> String {
    let lists = (1..).map_while(|part| instance.origin.tags.get(&format!("pcboot:nodes-{part}")));
    let expand = |list: &String| -> Vec<String> {
        let Some((prefix, ranges)) = list.trim_end_matches(']').split_once('[') else { return vec![list.clone()] };
        let ranges = ranges.split(',').map(|range| range.split_once('-').unwrap_or((range, range)));
        let numbers = ranges.flat_map(|(low, high)| low.parse::<u32>().unwrap()..=high.parse().unwrap());
        numbers.map(|number| format!("{prefix}{number}")).collect()
    };
    lists.flat_map(expand).nth(instance.origin.index).unwrap()
}

impl Controller {
    /// In the config's `slurm` section, `TEMPLATE` stands for a launch template's id. The role has the least policy.
    pub fn start(slurm: &str) -> Result<Self> {
        let sandbox = Sandbox::with_debian(Default::default())?;
        sandbox.cloud.add_instance_type(InstanceType::GUEST);
        let role = Some(("wx-compute".into(), serde_json::json!({})));
        let template = sandbox.cloud.add_launch_template(LaunchTemplate { role, user_data: None });
        sandbox.write("etc/slurm/slurm.conf", SLURM_CONF)?;
        sandbox.write("etc/slurm/cgroup.conf", "CgroupPlugin=cgroup/v1\n")?;
        let variables = sandbox.env.iter().map(|(name, value)| format!("{name}={value}\n"));
        sandbox.write("etc/pcboot/environment", variables.collect::<String>())?;
        let config = format!("cluster: wx\nslurm: {}", slurm.replace("TEMPLATE", &template));
        sandbox.instance.set_policy(sandbox.pcboot("iam-policy", &config)?.json());
        sandbox.sh(START)?;
        Ok(Self { sandbox, template, booted: RefCell::default() })
    }

    pub fn fleet(&self, arguments: &str) -> Result<Output> {
        self.run(&format!("fleet {arguments}"))
    }

    pub fn keep(&self) -> Result<()> {
        self.fleet("keep")?.succeeds();
        Ok(())
    }

    /// `fleet status` of the first queue.
    pub fn status(&self) -> serde_json::Value {
        self.fleet("status --json").unwrap().json()["queues"][0].take()
    }

    pub fn count(&self, what: &str) -> usize {
        self.status()[what].as_array().unwrap().len()
    }

    /// The ids of the live instances, by node.
    pub fn live(&self) -> BTreeMap<String, String> {
        let live = self.cloud.launched().into_iter().filter(Launched::is_live);
        live.map(|instance| (name_of(&instance), instance.id)).collect()
    }

    /// Gives each live instance a slurmd, and takes it from each that has ended.
    pub fn boot(&self) -> Result<()> {
        let mut booted = self.booted.borrow_mut();
        let (launched, seen) = (self.cloud.launched(), Instant::now());
        for instance @ Launched { id, ip, .. } in &launched {
            if instance.is_live() && booted.insert(id.clone()) {
                wait_for("Slurm's clock to move on", || seen.elapsed() > BOOT_TIME_ERROR)?;
                self.sh(&format!("set -- {id} {ip} {}; {BOOT}", name_of(instance)))?;
            } else if !instance.is_live() && booted.remove(id) {
                self.sh(&format!("kill -9 $(ip netns pids {id}) || true"))?;
            }
        }
        Ok(())
    }

    pub fn wait(&self, what: &str, condition: impl FnMut() -> bool) -> Result<()> {
        let result = wait_for(what, condition);
        ensure!(
            result.is_ok(),
            "{result:?}\n{}",
            self.sh("sinfo -o '%N %T %E' || true; tail -n 40 /var/lib/slurm/log")?
        );
        Ok(())
    }

    /// Lets instances boot and the timer fire, until exactly this many nodes are ready and have instances.
    pub fn settle(&self, nodes: usize) -> Result<()> {
        self.wait(&format!("{nodes} nodes"), || {
            self.boot().and_then(|()| self.fleet("keep")).unwrap();
            self.live().len() == nodes && self.count("ready") == nodes
        })
    }

    /// Asserts that no node has ever had two instances at once.
    pub fn assert_never_doubled(&self) {
        let mut free_since = BTreeMap::new();
        for instance in self.cloud.launched() {
            let (name, life) = (name_of(&instance), &instance.origin.life);
            assert!(free_since.insert(name.clone(), life.end).is_none_or(|end| end < life.start), "{name} had two");
        }
    }
}
