//! The rules that span more than one value.

use std::collections::HashMap;
use std::path::Path;

use super::{Config, Source, Storage};
use crate::failure::list;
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
    check_signals(config, steps)?;
    let known: Vec<_> = NodeType::ALL.into_iter().flat_map(steps).collect();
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
fn is_system_directory(path: &Path) -> bool {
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
    Ok(())
}

fn problem_with(entry: &Storage) -> Option<&'static str> {
    let source = entry.source();
    let no_clients = entry.export().is_some_and(|export| export.clients.is_some_and(|clients| clients.is_empty()));
    let problems = [
        (is_system_directory(entry.path.as_path()), "is a system directory"),
        (&**entry.path == "/NONE", "is a placeholder, not a path: remove the entry"),
        (entry.sources().count() > 1, "has more than one source: keep one"),
        (matches!(source, Source::Raid(raid) if raid.volumes.len() < 2), "needs at least two volumes for RAID"),
        (
            entry.volumes().is_empty() && (entry.attach.is_some() || entry.new),
            "has `attach` or `new`, but no `volume` or `raid`",
        ),
        (source == Source::Directory && entry.filesystem.is_some(), "has `filesystem`, but no disk to put it on"),
        (no_clients, "has an empty `clients` list: remove it for the whole VPC, or say `export: false`"),
    ];
    problems.into_iter().find(|(applies, _)| *applies).map(|(_, problem)| problem)
}

fn check_signals(config: &Config, steps: StepNames) -> Result<(), Mistake> {
    const MAX_TARGETS: usize = 64;
    let node_type = config.node_type();
    let most = steps(node_type).len() + 1;
    for (index, target) in config.signal.iter().enumerate() {
        if index == MAX_TARGETS {
            return mistake(target.line, format!("a config has at most {MAX_TARGETS} signal targets"));
        }
        if let Some(first) = config.signal[..index].iter().find(|earlier| earlier.address == target.address) {
            return mistake(target.line, format!("{} is already a target on line {}", target.address, first.line));
        }
        if target.count > most {
            let why = format!("a {node_type} node sends at most {most} signals: one for each step, and a final one");
            return mistake(target.line, format!("a count of {} cannot be reached: {why}", target.count));
        }
        if !config.signal.iter().any(|other| other.is_gate()) {
            return mistake(target.line, "a target that hears steps needs a gate beside it: add one without `count`");
        }
    }
    Ok(())
}
