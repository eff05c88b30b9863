//! RealMemory in a slurm.conf that someone else wrote: what each group of nodes should get.

mod edit;
mod marker;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::path::Path;

use super::conf::{Conf, Entry};
use super::control::Version;
use super::memory::{self, Choice, Estimate, Tolerance};
use super::reports::{Report, Reports};
use crate::failure::Result;
use crate::hostlist;
use crate::ids::{InstanceType, Mib, word};

pub use edit::edits;

/// What Slurm assumes when nothing is set.
const UNSET: Mib = Mib(1);

/// The nodes of one `NodeName` line.
#[derive(Debug, Clone)]
pub struct Group {
    /// The host list as it is written.
    pub label: String,
    pub names: Vec<String>,
    /// Each node's `NodeHostname`, where the line gives them.
    hosts: Vec<String>,
    pub tolerance: Tolerance,
    /// The one that its features name.
    pub instance_type: Option<InstanceType>,
    entry: usize,
    /// The administrator's value, and the entry that sets it.
    given: Option<(Mib, usize)>,
    previous: Option<Choice>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Verdict {
    Leave,
    /// pcboot supplies the value.
    Supply(Choice),
    /// The administrator's value would drain a node.
    Lower(Mib),
}

/// The groups in every file but `own`, which pcboot writes whole.
pub fn groups(conf: &Conf, version: Version, own: &Path) -> Result<Vec<Group>> {
    let percent = conf.node_reg_mem_percent();
    let previous: HashMap<_, _> = conf.entries.iter().flat_map(|entry| marker::choices(&entry.statement)).collect();
    let (mut groups, mut default, mut default_state, mut total) = (Vec::new(), None, None, 0);
    for (entry, Entry { statement, file, .. }) in conf.entries.iter().enumerate() {
        if conf.files[*file].path == own {
            continue;
        }
        let Some(label) = statement.node_names().filter(|_| !marker::is_ours(statement)) else { continue };
        if statement.has_open_quote {
            return Err(conf.mistake(entry, "a quote is not closed"));
        }
        let number = |text: &str| text.parse().map_err(|_| conf.mistake(entry, "RealMemory is not a number of MiB"));
        let given = statement.get("realmemory").map(number).transpose()?.map(|mib| (Mib(mib), entry)).or(default);
        let state = statement.get("state").or(default_state);
        if statement.is_node_default() {
            (default, default_state) = (given, state);
            continue;
        }
        let expand = |list: &str| hostlist::expand(list).map_err(|why| conf.mistake(entry, &why));
        let names = expand(label)?;
        total += names.len();
        if names.is_empty() || total > 10 * hostlist::MAX_NAMES {
            return Err(conf.mistake(entry, "a node line names no node, or the file names over a million"));
        }
        if let Some(why) = names.iter().find_map(|name| word(name, "-_.", "a node name").err()) {
            return Err(conf.mistake(entry, &why));
        }
        let cloud = state.is_some_and(|state| state.eq_ignore_ascii_case("cloud"));
        groups.push(Group {
            label: label.into(),
            hosts: expand(statement.get("nodehostname").unwrap_or_default())?,
            instance_type: statement.get("feature").or(statement.get("features")).and_then(type_among),
            tolerance: version.tolerance(percent, cloud),
            entry,
            given,
            previous: previous.get(&names[0]).cloned(),
            names,
        });
    }
    Ok(groups)
}

/// Other features have dots too, such as `cuda12.4`.
fn type_among(features: &str) -> Option<InstanceType> {
    let is_size = |size: &str| {
        ["nano", "micro", "small", "medium", "large"].iter().any(|end| size.ends_with(end)) || size.starts_with("metal")
    };
    features.split(',').find(|feature| feature.split_once('.').is_some_and(|(_, size)| is_size(size)))?.parse().ok()
}

impl Group {
    /// The name of the node that runs on this host.
    pub fn node_on(&self, host: &str) -> Option<&String> {
        let hosts = if self.hosts.is_empty() { &self.names } else { &self.hosts };
        self.names.get(hosts.iter().position(|name| name == host)?)
    }

    fn reported<'a>(&'a self, reports: &'a Reports) -> impl Iterator<Item = (&'a String, &'a Report)> {
        self.names.iter().filter_map(|name| Some((name, reports.0.get(name)?.as_ref().ok()?)))
    }

    /// Whether only EC2 can supply a value for this group.
    pub fn needs_estimate(&self, instance_type: &InstanceType, reports: &Reports) -> bool {
        let settled = |old: &Choice| old.measured || old.estimate.iter().any(|e| e.instance_type == *instance_type);
        self.given.is_none() && !self.previous.as_ref().is_some_and(settled) && self.reported(reports).next().is_none()
    }

    /// Decides the group's value. Reports that are set aside are named in `warnings`.
    pub fn decide(&self, reports: &Reports, estimate: Option<&Estimate>, warnings: &mut Vec<String>) -> Verdict {
        let fresh = estimate.filter(|estimate| self.needs_estimate(&estimate.instance_type, reports));
        let estimate = fresh.or(self.previous.as_ref().and_then(|old| old.estimate.as_ref())).cloned();
        // With no estimate to judge by, a value that other nodes still bear out serves as the yardstick, or else half of
        // the typical report.
        let borne_out = |value: &Mib| self.reported(reports).any(|(_, report)| report.memory >= *value);
        let yardstick =
            self.previous.as_ref().map(|old| old.memory).or(self.given.map(|given| given.0)).filter(borne_out);
        let mut amounts: Vec<_> = self.reported(reports).map(|(_, report)| report.memory).collect();
        amounts.sort();
        let yardstick = yardstick.max(amounts.get(amounts.len() / 2).map(|typical| typical.percent(50)));
        let mut lowest: Option<Mib> = None;
        for (name, report) in self.reported(reports) {
            let halved = yardstick.filter(|value| report.memory < value.percent(50));
            let halved = halved.map(|value| {
                format!("{} MiB is far below the {value} MiB that others of its group have", report.memory)
            });
            match estimate.as_ref().and_then(|estimate| estimate.objection(report)).or(halved) {
                Some(why) => warnings.push(super::reports::set_aside(name, &why)),
                None => lowest = Some(lowest.map_or(report.memory, |lowest| lowest.min(report.memory))),
            }
        }
        match (self.given, lowest) {
            (Some((given, _)), Some(lowest)) if self.tolerance.drains(lowest, given) => {
                Verdict::Lower(memory::with_margin(lowest))
            }
            (Some(_), _) => Verdict::Leave,
            (None, _) => memory::choose(self.previous.as_ref(), estimate, lowest, self.tolerance)
                .map_or(Verdict::Leave, Verdict::Supply),
        }
    }

    /// The value that Slurm will read once the verdict is carried out, if there is one.
    pub fn value(&self, verdict: &Verdict) -> Option<Mib> {
        match verdict {
            Verdict::Leave => self.given.map(|(given, _)| given),
            Verdict::Supply(Choice { memory, .. }) | Verdict::Lower(memory) => Some(*memory),
        }
    }
}
