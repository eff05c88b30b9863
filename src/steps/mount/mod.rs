//! `mount`: every storage entry is at its path, now and after a reboot.

mod disk;
mod place;

use std::collections::BTreeMap;

use futures_util::future::try_join_all;

use self::disk::{Backing, DiskAction};
use self::place::Place;
use super::change::Change;
use super::{Action, Description, Plan, Step};
use crate::aws::ec2::Ec2;
use crate::config::{Source, Storage};
use crate::failure::Result;
use crate::host::files::Snapshot;
use crate::host::mounts::Mounts;
use crate::host::programs::{BLKID, CP, MOUNT, Program, UMOUNT};
use crate::storage::inventory::Inventory;
use crate::storage::{filesystem, fstab};

pub struct Mount {
    /// `None` leaves fstab alone.
    pub storage: Option<Vec<Storage>>,
    pub ec2: Ec2,
}

pub struct Facts {
    entries: Vec<(Place, Found)>,
    fstab: Snapshot,
}

enum Found {
    Directory,
    /// `None` until its volumes are attached and assembled.
    Disk(Option<Box<Backing>>),
}

pub enum MountAction {
    Disk(Box<DiskAction>),
    Change(Change),
}

impl Mount {
    fn entries(&self) -> &[Storage] {
        self.storage.as_deref().unwrap_or_default()
    }

    fn on_disks(&self) -> impl Iterator<Item = &Storage> {
        self.entries().iter().filter(|entry| !entry.volumes().is_empty())
    }
}

impl Step for Mount {
    type Facts = Option<Facts>;
    type Action = MountAction;

    fn programs(&self) -> Vec<Program> {
        self.on_disks().flat_map(|entry| [BLKID, MOUNT, UMOUNT, CP, filesystem::maker(entry.filesystem())]).collect()
    }

    async fn observe(&self) -> Result<Option<Facts>> {
        if self.storage.is_none() {
            return Ok(None);
        }
        let inventory =
            if self.on_disks().next().is_some() { Inventory::scan(&self.ec2).await? } else { Inventory::default() };
        let (mounts, fstab) = tokio::try_join!(Mounts::read(), Snapshot::take(fstab::PATH))?;
        let lines = fstab::lines(fstab.bytes());
        let observe = async |entry: &Storage| -> Result<_> {
            let place = Place::observe(&entry.path, &mounts, &lines).await?;
            let found = match entry.source() {
                Source::Directory => Found::Directory,
                Source::Volume(_) | Source::Raid(_) => {
                    Found::Disk(Backing::of_volumes(entry, &inventory, &place, &self.ec2).await?.map(Box::new))
                }
            };
            Ok((place, found))
        };
        Ok(Some(Facts { entries: try_join_all(self.entries().iter().map(observe)).await?, fstab }))
    }

    fn plan(&self, facts: Option<Facts>) -> Result<Plan<MountAction>> {
        let mut plan = Plan::default();
        let Some(Facts { entries, fstab }) = facts else { return Ok(plan) };
        let (mut by_depth, mut lines) = (BTreeMap::<usize, Vec<_>>::new(), Vec::new());
        for (entry, (place, found)) in self.entries().iter().zip(&entries) {
            let lane = match found {
                Found::Directory => {
                    let create = Change::MakeDirectory(entry.path.as_path().into(), entry.mode());
                    // A volume that is about to be mounted above it may or may not have the directory.
                    let covered =
                        entries.iter().any(|(above, found)| above.will_cover(place) && matches!(found, Found::Disk(_)));
                    (!place.exists || covered).then_some(MountAction::Change(create)).into_iter().collect()
                }
                Found::Disk(backing) => {
                    let (actions, line) = disk::decide(entry, place, backing.as_deref(), &mut plan.warnings)?;
                    lines.extend(line);
                    actions.into_iter().map(|action| MountAction::Disk(Box::new(action))).collect()
                }
            };
            let above = self.entries().iter().filter(|other| entry.path.as_path().starts_with(&other.path.value));
            by_depth.entry(above.count()).or_default().push(lane);
        }
        // While systemd has an old line for a path, it unmounts anything else that is mounted there.
        let old: Vec<_> = fstab::lines(fstab.bytes()).into_iter().filter(fstab::Line::is_ours).collect();
        let still_true =
            |old: &&fstab::Line| lines.iter().any(|new| (&new.path, &new.source) == (&old.path, &old.source));
        let pruning =
            fstab.edit(fstab::with(fstab.bytes(), &old.iter().filter(still_true).cloned().collect::<Vec<_>>()));
        let pruned = pruning.as_ref().map_or(fstab, |edit| edit.result());
        plan.then(
            pruning
                .into_iter()
                .flat_map(|edit| [Change::Edit(edit), Change::reload_systemd()])
                .map(MountAction::Change),
        );
        by_depth.into_values().for_each(|lanes| plan.together(lanes));
        plan.then(pruned.edit(fstab::with(pruned.bytes(), &lines)).map(|edit| MountAction::Change(Change::Edit(edit))));
        Ok(plan)
    }

    async fn apply(&self, action: &MountAction) -> Result<()> {
        match action {
            MountAction::Disk(action) => action.apply().await,
            MountAction::Change(change) => change.apply().await,
        }
    }
}

impl Action for MountAction {
    fn describe(&self) -> Description {
        match self {
            Self::Disk(action) => action.describe(),
            Self::Change(change) => change.describe(),
        }
    }

    fn writes_disk(&self) -> bool {
        matches!(self, Self::Disk(_))
    }
}
