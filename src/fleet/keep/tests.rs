use jiff::Timestamp;

use super::*;
use crate::aws::instances::Launched;
use crate::cluster::assigned;
use crate::config::Document;

/// One queue, of which cpu-1 is the minimum, and a clock that a test can move.
struct World {
    config: Config,
    ledger: Ledger,
    instances: Vec<Launched>,
    now: Timestamp,
}

impl World {
    fn new() -> Self {
        let text = "cluster: wx
slurm: {queues: [{name: cpu, instance_types: [m5.large], min: 1, max: 9, launch_template: lt-0123abcd}]}";
        let config = Document::new("", text.as_bytes()).parse(None, |_| Vec::new()).unwrap();
        Self { config, ledger: Ledger::default(), instances: Vec::new(), now: Timestamp::UNIX_EPOCH }
    }

    /// Adds an instance that the ledger does not know. Its address is its id.
    fn launch(&mut self, name: &str, state: &str) -> String {
        let id = format!("i-{:08x}", self.instances.len());
        self.instances.push(Launched {
            id: id.parse().unwrap(),
            state: state.into(),
            reason: String::new(),
            address: id.clone(),
            token: id.clone(),
            index: 0,
            tags: assigned::tags("ours", &[name.into()]),
        });
        id
    }

    /// Each node is `name STATE+FLAGS address reason`, of which the last two may be left out.
    fn keep(&mut self, minutes_later: u64, nodes: &[&str]) -> Vec<String> {
        self.now += Duration::from_secs(60 * minutes_later);
        let node = |text: &&str| {
            let mut words = text.splitn(4, ' ').map(str::to_owned);
            let mut next = || words.next().unwrap_or_default();
            let (name, states) = (next(), next().split('+').map(str::to_owned).collect());
            Node { name, states, address: next(), reason: next(), ..Node::default() }
        };
        let (nodes, survey) = (Vec::from_iter(nodes.iter().map(node)), Survey::new(self.instances.clone(), self.now));
        decide(&self.config, self.config.slurm.as_ref().unwrap(), &mut self.ledger, &nodes, &survey).describe()
    }

    fn ending(&self) -> Vec<String> {
        self.ledger.unconfirmed().map(|(id, _)| id.to_string()).collect()
    }
}

const FAILED: &str = "cpu-1 DOWN+POWERED_DOWN - pcboot: gpu failed";
const RETRY: [&str; 2] = ["return cpu-1 to service", "power cpu-1 up, for the minimum"];

#[test]
fn a_queue_that_keeps_failing_waits_longer_each_time_and_returns_by_itself() {
    let mut world = World::new();
    assert_eq!(world.keep(0, &[FAILED]), RETRY);
    for minutes in [2, 4, 8, 16, 32, 60, 60] {
        world.keep(1, &["cpu-1 IDLE+POWERING_UP"]);
        let parked = world.keep(1, &[FAILED, "cpu-2 IDLE+POWERED_DOWN"]);
        assert!(
            matches!(&parked[..], [only] if only.starts_with("drain cpu-2: backing off until") && only.ends_with("gpu failed"))
        );
        assert!(world.keep(minutes - 1, &[FAILED]).is_empty());
        assert_eq!(world.keep(1, &[FAILED]), RETRY);
    }

    world.launch("cpu-1", "running");
    world.keep(1, &["cpu-1 IDLE"]);
    assert!(world.ledger.backoff.is_empty());
}

#[test]
fn a_rejected_registration_is_a_failed_boot_and_a_refused_launch_pauses_only_briefly() {
    let mut world = World::new();
    world.keep(0, &["cpu-2 IDLE+DRAIN+INVALID_REG - gres/gpu count too low"]);
    assert_eq!(world.ledger.backoff["cpu"].strikes, 1);
    for _ in 0..4 {
        let refused = "cpu-1 DOWN+POWERED_DOWN - pcboot: cannot launch m5.large: VcpuLimitExceeded";
        world.keep(1, &["cpu-1 IDLE+POWERING_UP"]);
        assert!(world.keep(1, &[refused]).is_empty());
        assert_eq!(world.keep(2, &[refused]), RETRY);
    }
}

#[test]
fn only_a_minimum_node_that_is_off_and_free_is_powered_up() {
    for node in [
        "cpu-1 IDLE+POWERING_UP",
        "cpu-1 IDLE+POWERING_DOWN",
        "cpu-1 IDLE+POWERED_DOWN+POWER_UP",
        "cpu-1 IDLE+DRAIN+POWERED_DOWN - mine",
        "cpu-2 IDLE+POWERED_DOWN",
    ] {
        assert!(World::new().keep(0, &[node]).is_empty(), "{node}");
    }
}

#[test]
fn of_two_instances_the_one_that_slurm_uses_stays() {
    let mut world = World::new();
    let [first, second] = [(); 2].map(|()| world.launch("cpu-2", "running"));
    world.launch("cpu-3", "pending");
    let removed = world.launch("old-1", "stopped");

    world.keep(0, &[&format!("cpu-2 MIXED {second}"), "cpu-3 IDLE+POWERED_DOWN"]);

    assert_eq!(world.ending(), [first, removed]);
}

#[test]
fn an_instance_is_given_time_to_be_listed_and_to_boot() {
    let mut world = World::new();
    let id = world.launch("cpu-2", "running");
    world.keep(0, &["cpu-2 IDLE+POWERING_UP"]);
    let listed = std::mem::take(&mut world.instances);
    assert!(world.keep(4, &["cpu-2 IDLE+POWERING_UP"]).is_empty());
    assert_eq!(
        world.keep(2, &["cpu-2 IDLE+POWERING_UP"]),
        [format!("set cpu-2 down: while booting, {id} is unknown to EC2.")]
    );

    assert!(world.keep(0, &["cpu-2 MIXED"]).is_empty(), "Slurm hears from it");

    world.instances = listed;
    world.keep(20, &["cpu-2 IDLE+POWERED_DOWN"]);
    assert!(world.ending().is_empty());
    world.keep(10, &["cpu-2 IDLE+POWERED_DOWN"]);
    assert_eq!(world.ending(), [id]);
}

#[test]
fn a_node_that_may_have_jobs_or_may_recover_is_not_replaced() {
    for (node, replaced) in [
        ("cpu-2 MIXED+DRAIN - Kill task failed", false),
        ("cpu-2 IDLE+DRAIN+COMPLETING - Kill task failed", false),
        ("cpu-2 DOWN+REBOOT_ISSUED", false),
        ("cpu-2 IDLE+DRAIN - Low RealMemory", false),
        ("cpu-2 DOWN - mine", false),
        ("cpu-2 IDLE+DRAIN - Kill task failed", true),
        ("cpu-2 DOWN+NOT_RESPONDING - Not responding [slurm@1798761600]", true),
    ] {
        assert_eq!(World::new().keep(0, &[node]).len(), usize::from(replaced), "{node}");
    }
    let mut world = World::new();
    world.config.on_failure = Some(OnFailure::Keep);
    assert!(world.keep(0, &["cpu-2 DOWN - pcboot: gpu failed"]).is_empty());
}
