//! The rules that span more than one value.

use std::collections::HashMap;
use std::path::Path;

use super::{At, Config, Event, MungeKey, Queue, RaidLevel, Slurm, Source, Storage, Target};
use crate::failure::list;
use crate::hostlist::MAX_NAMES;
use crate::ids::NodeType;

/// Gives a node type's fixed list of steps, which a layer above this one owns.
pub type StepNames = fn(NodeType) -> Vec<&'static str>;

pub struct Mistake {
    pub line: u64,
    pub message: String,
}

fn mistake(line: u64, message: impl Into<String>) -> Result<(), Mistake> {
    Err(Mistake { line, message: message.into() })
}

pub fn check(config: &Config, steps: StepNames) -> Result<(), Mistake> {
    check_storage(config.storage())?;
    check_role(config)?;
    check_slurm(config)?;
    check_signals(config, steps)?;
    check_hooks(config)?;
    let mut known: Vec<_> = NodeType::ALL.into_iter().flat_map(steps).collect();
    known.sort_unstable();
    known.dedup();
    match config.timeouts.iter().find(|(name, _)| !known.contains(&name.as_str())) {
        Some((name, timeout)) => mistake(timeout.line, unknown("step", name, &known)),
        None => Ok(()),
    }
}

/// Says that `name` is unknown, and what was probably meant.
pub fn unknown(kind: &str, name: &str, known: &[&str]) -> String {
    let typed = name.to_ascii_lowercase();
    let scored = known.iter().map(|candidate| (strsim::jaro_winkler(&typed, candidate), candidate));
    match scored.max_by(|a, b| a.0.total_cmp(&b.0)) {
        Some((score, nearest)) if score > 0.8 => format!("unknown {kind} `{name}`: did you mean `{nearest}`?"),
        _ => format!("unknown {kind} `{name}`: expected one of {}", list(known)),
    }
}

/// Whether mounting over `path`, or exporting it, would break or expose the system.
pub fn is_system_directory(path: &Path) -> bool {
    const EXACTLY: &[&str] = &["/", "/tmp", "/usr/local", "/var", "/var/lib", "/var/log", "/var/spool", "/var/tmp"];
    const BENEATH: &[&str] = &[
        "/bin",
        "/boot",
        "/dev",
        "/etc",
        "/lib",
        "/lib32",
        "/lib64",
        "/proc",
        "/root",
        "/run",
        "/sbin",
        "/sys",
        "/usr/local/bin",
        "/usr/local/sbin",
        "/var/lib/cloud",
        "/var/lib/nfs",
        "/var/lib/pcboot",
        "/var/run",
    ];
    EXACTLY.iter().any(|system| path == Path::new(system))
        || BENEATH.iter().any(|system| path.starts_with(system))
        || (path.starts_with("/usr") && !path.starts_with("/usr/local"))
}

fn check_hooks(config: &Config) -> Result<(), Mistake> {
    let known: Vec<_> = config.queues().iter().map(|queue| &*queue.name).collect();
    let hooks = config.hooks.iter().flat_map(|hooks| Event::ALL.into_iter().flat_map(|event| hooks.at(event)));
    // Another node takes its queues from the head.
    let stranger = hooks
        .flat_map(|hook| &hook.queues)
        .find(|name| config.node_type() == NodeType::Head && !known.contains(&&****name));
    match (stranger, &config.cfnconfig) {
        (Some(name), _) => mistake(name.line, unknown("queue", name, &known)),
        (_, Some(cfnconfig)) if ![2, 3].contains(&cfnconfig.version) => mistake(0, "`cfnconfig.version` is 2 or 3"),
        _ => Ok(()),
    }
}

fn check_role(config: &Config) -> Result<(), Mistake> {
    match (config.node_type, &config.head, &config.state_dir) {
        (None, Some(head), _) => mistake(head.line, "with `head`, say which `node_type` this is"),
        (Some(node_type), None, _) if node_type != NodeType::Head => {
            mistake(0, format!("a {node_type} node needs `head`, the head's address"))
        }
        (.., Some(directory)) => {
            let holders = config.storage().iter().filter(|entry| directory.as_path().starts_with(&entry.path.value));
            match holders.filter(|entry| entry.source() != Source::Directory).max_by_key(|entry| entry.path.len()) {
                Some(entry) if entry.is_on_head() && !entry.optional && entry.path != *directory => Ok(()),
                _ => mistake(
                    directory.line,
                    "`state_dir` must be a directory inside a `volume` or `raid` entry that is not optional",
                ),
            }
        }
        _ => Ok(()),
    }
}

fn check_slurm(config: &Config) -> Result<(), Mistake> {
    let Some(slurm) = &config.slurm else { return Ok(()) };
    let (queues, named) = (slurm.queues(), config.cluster.is_some() || config.node_type() != NodeType::Head);
    match (queues.first(), &slurm.munge_key) {
        (Some(queue), _) if !named => return mistake(queue.line, "`queues` needs `cluster`, the cluster's name"),
        (_, Some(key)) if !named && matches!(key.value, MungeKey::Kms(_)) => {
            return mistake(key.line, "a KMS key needs `cluster`, the name that the munge key is bound to");
        }
        _ => {}
    }
    let mut nodes = 0;
    for queue in queues {
        nodes += queue.max as usize;
        if queue.max == 0 || queue.instance_types.is_empty() || queue.threads_per_core == Some(0) {
            return mistake(
                queue.line,
                "a queue needs an instance type, and its `max` and `threads_per_core` are at least 1",
            );
        } else if nodes > MAX_NAMES {
            return mistake(queue.line, format!("the queues have over {MAX_NAMES} nodes"));
        } else if let Some(problem) = problem_with_fleet(queue, slurm) {
            return mistake(queue.line, format!("the queue {} {problem}", queue.name));
        }
    }
    let mut seen = HashMap::new();
    let partitions = slurm.partitions().iter().map(|partition| (&partition.name, partition.line));
    for (name, line) in queues.iter().map(|queue| (&queue.name, queue.line)).chain(partitions) {
        if let Some(first) = seen.insert(name.to_ascii_lowercase(), line) {
            return mistake(line, format!("the partition {name} is already defined on line {first}"));
        }
    }
    let known: Vec<_> = queues.iter().map(|queue| &*queue.name).collect();
    for partition in slurm.partitions() {
        match partition.queues.iter().find(|name| !known.contains(&&***name)) {
            Some(name) => return mistake(partition.line, unknown("queue", name, &known)),
            None if partition.queues.is_empty() => {
                return mistake(partition.line, "a partition needs at least one queue");
            }
            None => {}
        }
    }
    Ok(())
}

fn problem_with_fleet(queue: &Queue, slurm: &Slurm) -> Option<&'static str> {
    let is_tuned = queue.min > 0 || queue.spot || queue.idle_time.is_some() || queue.launch_template_version.is_some();
    let has_programs =
        ["resumeprogram", "suspendprogram", "resumefailprogram"].iter().any(|key| slurm.setting(key).is_some());
    match queue.launch_template {
        None => is_tuned.then_some("needs a `launch_template` for `min`, `spot`, `idle_time` or a version"),
        Some(_) if queue.min > queue.max => Some("has a `min` above its `max`"),
        Some(_) => has_programs.then_some("has a `launch_template`, so `settings` cannot name power saving's programs"),
    }
}

fn check_storage(entries: &[Storage]) -> Result<(), Mistake> {
    let (mut paths, mut volumes) = (HashMap::new(), HashMap::new());
    for entry in entries {
        let path = &entry.path;
        if let Some(problem) = problem_with(entry) {
            return mistake(path.line, format!("{path} {problem}"));
        }
        if let Some(first) = paths.insert(&path.value, path.line) {
            return mistake(path.line, format!("{path} is already used on line {first}"));
        }
        for volume in entry.volumes() {
            if let Some(first) = volumes.insert(&volume.value, volume.line) {
                return mistake(volume.line, format!("{volume} is already used on line {first}"));
            }
        }
    }
    // The export option that ties a directory to the volume under it has no way to escape these characters.
    for volume in entries
        .iter()
        .filter(|entry| !entry.volumes().is_empty() && entry.path.contains([' ', '\\', '"', '\'', '#', ',', '(', ')']))
    {
        let is_inside = |entry: &&Storage| {
            entry.source() == Source::Directory && entry.path.as_path().starts_with(&volume.path.value)
        };
        if let Some(Storage { path, .. }) = entries.iter().filter(is_inside).find(|entry| entry.export().is_some()) {
            return mistake(
                path.line,
                format!("{path} cannot be exported by itself unless {} has a plainer name", volume.path),
            );
        }
    }
    let Some(scratch) = entries.iter().rfind(|entry| entry.instance_store) else { return Ok(()) };
    let nests = |other: &Storage| {
        scratch.path.as_path().starts_with(&other.path.value) || other.path.as_path().starts_with(&scratch.path.value)
    };
    if entries.iter().any(|other| other.path != scratch.path && (other.instance_store || nests(other))) {
        let problem = "is instance store, and cannot be used twice, or be inside or around another entry";
        return mistake(scratch.path.line, format!("{} {problem}", scratch.path));
    }
    Ok(())
}

fn problem_with(entry: &Storage) -> Option<&'static str> {
    let source = entry.source();
    let no_clients = entry.export().is_some_and(|export| export.clients.is_some_and(|clients| clients.is_empty()));
    let problems = [
        (is_system_directory(entry.path.as_path()), "is a system directory"),
        (&**entry.path == "/NONE", "is a placeholder, not a path: remove the entry"),
        (entry.sources().count() > 1, "has more than one source: keep one"),
        (
            matches!(source, Source::Raid(raid) if raid.volumes.len() + usize::from(raid.level == RaidLevel::Mirror) < 2),
            "needs at least two volumes for RAID",
        ),
        (
            entry.volumes().is_empty() && (entry.attach.is_some() || entry.new),
            "has `attach` or `new`, but no `volume` or `raid`",
        ),
        (
            !entry.is_on_head() && entry.export.as_ref().is_some_and(|export| export.0.is_some()),
            "has `export`, but is not the head's to export",
        ),
        (entry.remote().is_some() && entry.mode.is_some(), "has `mode`, but its server owns its permissions"),
        (
            matches!(source, Source::Directory | Source::Remote(_)) && entry.filesystem.is_some(),
            "has `filesystem`, but no disk to put it on",
        ),
        (
            entry.export().is_some_and(|export| export.options.is_some() && (export.read_only || !export.root_squash)),
            "has `export.options`, which take the place of `read_only` and `root_squash`",
        ),
        (no_clients, "has an empty `clients` list: remove it for the whole VPC, or say `export: false`"),
    ];
    problems.into_iter().find(|(applies, _)| *applies).map(|(_, problem)| problem)
}

fn check_signals(config: &Config, steps: StepNames) -> Result<(), Mistake> {
    const MAX_TARGETS: usize = 64;
    if let Some(extra) = config.signal.get(MAX_TARGETS) {
        return mistake(extra.line, format!("a config has at most {MAX_TARGETS} signal targets"));
    }
    for node_type in NodeType::ALL {
        let applies = |target: &&At<Target>| {
            target.is_for(node_type) && (target.node_types.is_some() || node_type == config.node_type())
        };
        let (targets, most): (Vec<_>, _) = (config.signal.iter().filter(applies).collect(), steps(node_type).len() + 1);
        for (index, target) in targets.iter().enumerate() {
            if let Some(first) = targets[..index].iter().find(|earlier| earlier.address == target.address) {
                return mistake(target.line, format!("{} is already a target on line {}", target.address, first.line));
            }
            if target.count > most {
                let why =
                    format!("a {node_type} node sends at most {most} signals: one for each step, and a final one");
                return mistake(target.line, format!("a count of {} cannot be reached: {why}", target.count));
            }
            if !targets.iter().any(|other| other.is_gate()) {
                return mistake(
                    target.line,
                    "a target that hears steps needs a gate beside it: add one without `count`",
                );
            }
        }
    }
    Ok(())
}
