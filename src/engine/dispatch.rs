//! Each node type's fixed list of steps. Signal counts depend on these lists, so they only ever grow.

use std::time::Duration;

use serde::Serialize;

use super::catalog::{self, Build};
use crate::config::{Config, Event, Timeout};
use crate::failure::{Cause, Failure, Result};
use crate::ids::NodeType;

#[derive(Clone, Serialize)]
pub struct Entry {
    pub name: &'static str,
    pub stage: &'static str,
    /// Steps that must run first. `pcboot step` pulls them in.
    pub needs: Vec<&'static str>,
    /// Steps that go first if they run at all.
    pub after: Vec<&'static str>,
    pub timeout: Timeout,
    #[serde(skip)]
    pub(super) build: Build,
}

/// Takes the stage, the name, the default deadline in minutes, and how to build the step.
fn step(stage: &'static str, name: &'static str, minutes: u64, build: Build) -> Entry {
    Entry { name, stage, needs: Vec::new(), after: Vec::new(), timeout: Timeout::minutes(minutes), build }
}

impl Entry {
    fn needs(self, needs: &[&'static str]) -> Self {
        Self { needs: needs.into(), ..self }
    }

    fn after(self, after: &[&'static str]) -> Self {
        Self { after: after.into(), ..self }
    }
}

/// It goes first and alone: on a compute or login node, it fetches the config that the others are built from.
pub const FIRST: &str = "discover";

#[rustfmt::skip]
fn table(node_type: NodeType) -> Vec<Entry> {
    match node_type {
        NodeType::Head => vec![
            step("prepare", FIRST, 2, catalog::discover),
            step("prepare", "imds", 2, catalog::imds),
            step("prepare", "on-start", 2, catalog::on_start).needs(&[FIRST]),
            step("storage", "attach", 5, catalog::attach).needs(&[FIRST]),
            step("storage", "raid", 3, catalog::raid).needs(&["attach"]),
            step("storage", "mount", 15, catalog::mount).needs(&["raid"]),
            step("storage", "scratch", 5, catalog::scratch),
            step("storage", "nfs", 3, catalog::nfs).needs(&["mount"]),
            step("scheduler", "munge", 3, catalog::munge).needs(&["mount"]),
            step("scheduler", "realmemory", 3, catalog::realmemory).after(&["mount"]),
            step("scheduler", "slurmctld", 3, catalog::slurmctld).needs(&["munge", "realmemory"]),
            step("finish", "on-configured", 2, catalog::on_configured).needs(&[FIRST]),
        ],
        NodeType::Compute => vec![
            step("prepare", FIRST, 20, catalog::join),
            step("prepare", "identity", 2, catalog::identity).needs(&[FIRST]),
            step("prepare", "on-start", 2, catalog::on_start).needs(&[FIRST]),
            step("storage", "mount", 15, catalog::mount).needs(&[FIRST]),
            step("storage", "scratch", 5, catalog::scratch).needs(&[FIRST]),
            step("scheduler", "munge", 3, catalog::munge).needs(&[FIRST]),
            step("scheduler", "gpu", 2, catalog::gpu),
            step("scheduler", "realmemory", 15, catalog::report).needs(&["identity", "munge"]),
            step("finish", "on-configured", 2, catalog::on_configured).needs(&[FIRST]),
            step("finish", "slurmd", 5, catalog::slurmd).needs(&["mount", "scratch", "gpu", "realmemory"]),
        ],
        NodeType::Login => vec![
            step("prepare", FIRST, 20, catalog::join),
            step("prepare", "imds", 2, catalog::imds).needs(&[FIRST]),
            step("prepare", "on-start", 2, catalog::on_start).needs(&[FIRST]),
            step("storage", "mount", 15, catalog::mount).needs(&[FIRST]),
            step("storage", "scratch", 5, catalog::scratch).needs(&[FIRST]),
            step("scheduler", "munge", 3, catalog::munge).needs(&[FIRST]),
            step("finish", "on-configured", 2, catalog::on_configured).needs(&[FIRST]),
        ],
    }
}

pub fn names(node_type: NodeType) -> Vec<&'static str> {
    table(node_type).iter().map(|entry| entry.name).collect()
}

/// The config's whole list, with its deadlines and its order.
pub fn all(config: &Config) -> Vec<Entry> {
    let (mut entries, names) = (table(config.node_type()), names(config.node_type()));
    for event in Event::ALL {
        let hooks = config.hooks(event);
        let Some(position) = names.iter().position(|name| *name == event.step()).filter(|_| !hooks.is_empty()) else {
            continue;
        };
        // A hook may look at or change anything, so it is a barrier.
        entries[position].after = names[..position].into();
        entries[position].timeout.0 += hooks.iter().map(|hook| hook.timeout().0).sum::<Duration>();
        entries[position + 1..].iter_mut().for_each(|later| later.after.push(event.step()));
    }
    for entry in &mut entries {
        entry.timeout = config.timeouts.get(entry.name).map_or(entry.timeout, |timeout| timeout.value);
        if entry.name == "munge" && config.node_type() != NodeType::Head && catalog::slurm_files_may_be_mounted(config)
        {
            entry.needs.push("mount");
        }
    }
    entries
}

/// The whole list, or one step and all that it needs.
pub fn select(config: &Config, only: Option<&str>) -> Result<Vec<Entry>> {
    let mut entries = all(config);
    let Some(name) = only else { return Ok(entries) };
    let known = names(config.node_type());
    if !known.contains(&name) {
        return Err(Failure::new(
            Cause::BadUsage,
            crate::config::unknown(&format!("{} step", config.node_type()), name, &known),
        ));
    }
    // A step's needs come before it in the list.
    let mut wanted = vec![name];
    for entry in entries.iter().rev() {
        if wanted.contains(&entry.name) {
            wanted.extend(&entry.needs);
        }
    }
    entries.retain(|entry| wanted.contains(&entry.name));
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::Document;

    fn config(node_type: NodeType) -> Config {
        let text = "head: 10.0.0.10\nhooks: {on_start: [{script: /a}], on_configured: [{script: /b}]}";
        Document::new("", text.as_bytes()).parse(Some(node_type), names).unwrap()
    }

    #[test]
    fn a_step_waits_only_for_steps_before_it() {
        for node_type in NodeType::ALL {
            for (index, entry) in all(&config(node_type)).iter().enumerate() {
                let earlier = &names(node_type)[..index];
                assert!(entry.needs.iter().chain(&entry.after).all(|name| earlier.contains(name)), "{}", entry.name);
            }
        }
    }

    #[test]
    fn one_step_pulls_in_its_needs_and_never_a_hook_or_what_merely_comes_first() {
        let selected = |node_type, name| {
            select(&config(node_type), Some(name)).unwrap().iter().map(|e| e.name).collect::<Vec<_>>()
        };
        assert_eq!(selected(NodeType::Head, "raid"), ["discover", "attach", "raid"]);
        assert_eq!(selected(NodeType::Head, "realmemory"), ["realmemory"]);
        assert!(selected(NodeType::Compute, "slurmd").iter().all(|name| !name.starts_with("on-")));
    }
}
