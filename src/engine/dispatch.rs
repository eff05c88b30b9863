//! Each node type's fixed list of steps. Signal counts depend on these lists, so they only ever grow.

use std::path::PathBuf;
use std::rc::Rc;

use serde::Serialize;

use super::task::AnyStep;
use crate::aws::Session;
use crate::aws::ec2::Ec2;
use crate::aws::kms::Kms;
use crate::config::{Config, Timeout};
use crate::failure::{Cause, Failure, Result};
use crate::ids::NodeType;
use crate::steps::attach::Attach;
use crate::steps::discover::Discover;
use crate::steps::mount::Mount;
use crate::steps::nfs::Nfs;
use crate::steps::raid::Raid;
use crate::steps::realmemory::RealMemory;
use crate::steps::slurmctld::Slurmctld;

/// What steps are built from.
pub struct Context {
    config: Config,
    session: Session,
    ec2: Ec2,
}

impl Context {
    pub fn new(config: Config, session: Session) -> Self {
        Self { config, ec2: Ec2::new(session.clone()), session }
    }

    fn volumes(&self) -> Vec<PathBuf> {
        let on_volumes = self.config.storage().iter().filter(|entry| !entry.volumes().is_empty());
        on_volumes.map(|entry| entry.path.as_path().into()).collect()
    }
}

#[derive(Clone, Copy, Serialize)]
pub struct Entry {
    pub name: &'static str,
    pub stage: &'static str,
    /// Steps that must run first. `pcboot step` pulls them in.
    pub needs: &'static [&'static str],
    /// Steps that go first if they run at all.
    pub after: &'static [&'static str],
    pub timeout: Timeout,
    #[serde(skip)]
    build: fn(&Context, Timeout) -> Rc<dyn AnyStep>,
}

const fn step(
    stage: &'static str,
    name: &'static str,
    minutes: u64,
    build: fn(&Context, Timeout) -> Rc<dyn AnyStep>,
) -> Entry {
    Entry { name, stage, needs: &[], after: &[], timeout: Timeout::minutes(minutes), build }
}

impl Entry {
    const fn needs(self, needs: &'static [&'static str]) -> Self {
        Self { needs, ..self }
    }

    const fn after(self, after: &'static [&'static str]) -> Self {
        Self { after, ..self }
    }

    pub(super) fn build(&self, context: &Context) -> Rc<dyn AnyStep> {
        (self.build)(context, self.timeout)
    }
}

const DISCOVER: Entry =
    step("prepare", "discover", 2, |c, _| Rc::new(Discover { storage: c.config.storage().into(), ec2: c.ec2.clone() }));
const ATTACH: Entry = step("storage", "attach", 5, |c, deadline| {
    let (storage, kms) = (c.config.storage().into(), Kms(c.session.clone()));
    Rc::new(Attach { storage, ec2: c.ec2.clone(), kms, deadline: deadline.0 })
});
const RAID: Entry =
    step("storage", "raid", 3, |c, _| Rc::new(Raid { storage: c.config.storage.clone(), ec2: c.ec2.clone() }));
const MOUNT: Entry =
    step("storage", "mount", 15, |c, _| Rc::new(Mount { storage: c.config.storage.clone(), ec2: c.ec2.clone() }));
const NFS: Entry =
    step("storage", "nfs", 3, |c, _| Rc::new(Nfs { storage: c.config.storage.clone(), imds: c.session.imds.clone() }));
const REALMEMORY: Entry = step("scheduler", "realmemory", 3, |c, _| {
    Rc::new(RealMemory { slurm: c.config.slurm.clone(), volumes: c.volumes(), ec2: c.ec2.clone() })
});
const SLURMCTLD: Entry = step("scheduler", "slurmctld", 3, |c, _| {
    Rc::new(Slurmctld { slurm: c.config.slurm.clone(), volumes: c.volumes() })
});

const HEAD: &[Entry] = &[
    DISCOVER,
    ATTACH.needs(&["discover"]),
    RAID.needs(&["attach"]),
    MOUNT.needs(&["raid"]),
    NFS.needs(&["mount"]),
    REALMEMORY.after(&["mount"]),
    SLURMCTLD.needs(&["realmemory"]),
];

fn table(node_type: NodeType) -> &'static [Entry] {
    match node_type {
        NodeType::Head => HEAD,
    }
}

pub fn names(node_type: NodeType) -> Vec<&'static str> {
    table(node_type).iter().map(|entry| entry.name).collect()
}

/// The config's whole list, with its deadlines.
pub fn all(config: &Config) -> Vec<Entry> {
    let with_deadline = |entry: &Entry| Entry {
        timeout: config.timeouts.get(entry.name).map_or(entry.timeout, |timeout| timeout.value),
        ..*entry
    };
    table(config.node_type()).iter().map(with_deadline).collect()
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
            wanted.extend(entry.needs);
        }
    }
    entries.retain(|entry| wanted.contains(&entry.name));
    Ok(entries)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_waits_only_for_steps_before_it() {
        for node_type in NodeType::ALL {
            for (index, entry) in table(node_type).iter().enumerate() {
                let earlier = &names(node_type)[..index];
                assert!(entry.needs.iter().chain(entry.after).all(|name| earlier.contains(name)), "{}", entry.name);
            }
        }
    }

    #[test]
    fn one_step_pulls_in_its_needs_and_nothing_that_merely_comes_first() {
        let selected =
            |name| select(&Config::default(), Some(name)).unwrap().iter().map(|e| e.name).collect::<Vec<_>>();
        assert_eq!(selected("raid"), ["discover", "attach", "raid"]);
        assert_eq!(selected("realmemory"), ["realmemory"]);
    }
}
