//! `mount`: every storage entry is at its path, now and after a reboot.

mod cluster;
pub(super) mod disk;
pub(super) mod place;

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::path::PathBuf;

use futures_util::future::join_all;

use self::cluster::ClusterDirectory;
use self::disk::{Backing, DiskAction};
use self::place::Place;
use super::change::{Change, wraps_change};
use super::{Action, Description, Lane, Plan, Step};
use crate::aws::ec2::Ec2;
use crate::config::{Source, Storage};
use crate::failure::Result;
use crate::host::directory::Directory;
use crate::host::files::Snapshot;
use crate::host::mounts::Mounts;
use crate::host::programs::{BLKID, CP, MOUNT, Program, UMOUNT};
use crate::host::{distro, systemd};
use crate::storage::filesystem;
use crate::storage::fstab::{self, Line};
use crate::storage::inventory::Inventory;
use crate::storage::network::{self, NetworkMount};

pub struct Mount {
    /// `None` leaves what is in fstab alone.
    pub storage: Option<Vec<Storage>>,
    pub role: Role,
    /// Whether the `nfs` step follows in this run, and can have some of its work done early.
    pub precedes_nfs: bool,
    pub ec2: Ec2,
}

pub enum Role {
    Head { shares_cluster_directory: bool, state_dir: Option<PathBuf> },
    Client,
}

pub struct Facts {
    /// One for each of [`Mount::entries`].
    entries: Vec<Result<(Place, Found)>>,
    cluster: Option<ClusterDirectory>,
    head: Option<IpAddr>,
    fstab: Snapshot,
}

enum Found {
    Directory,
    /// `None` until its volumes are attached and assembled.
    Disk(Option<Box<Backing>>),
    Network(NetworkMount),
}

pub enum MountAction {
    Disk(Box<DiskAction>),
    Network(NetworkMount),
    /// A directory that only root may have made.
    Secure(PathBuf),
    StartNfs,
    Change(Change),
}
wraps_change!(MountAction);

impl MountAction {
    fn formats(&self) -> bool {
        matches!(self, Self::Disk(action) if matches!(**action, DiskAction::Format { .. }))
    }
}

impl Mount {
    fn is_head(&self) -> bool {
        matches!(self.role, Role::Head { .. })
    }

    /// The entries that this step provides on this node.
    fn entries(&self) -> impl Iterator<Item = &Storage> {
        let is_here = |entry: &&Storage| {
            entry.remote().is_some() || entry.export().is_some() || (self.is_head() && entry.is_on_head())
        };
        self.storage.iter().flatten().filter(is_here)
    }

    fn is_on_disks(&self, entry: &Storage) -> bool {
        self.is_head() && !entry.volumes().is_empty()
    }

    async fn find(&self, entry: &Storage, place: &Place, inventory: &Inventory, head: Option<IpAddr>) -> Result<Found> {
        Ok(match (entry.source(), head) {
            (Source::Remote(remote), _) => {
                let region = &self.ec2.session.imds.identity().await?.region;
                Found::Network(
                    NetworkMount::from_remote(remote, &entry.path, region).with_options(entry.options.as_deref()),
                )
            }
            (_, Some(head)) => Found::Network(NetworkMount::from_head(head, &entry.path)),
            _ if self.is_on_disks(entry) => {
                Found::Disk(Backing::of_volumes(entry, inventory, place, &self.ec2).await?.map(Box::new))
            }
            _ => Found::Directory,
        })
    }
}

/// One entry's actions, and its fstab line if it gets one.
fn decide(
    entry: &Storage,
    place: &Place,
    found: &Found,
    warnings: &mut Vec<String>,
) -> Result<(Vec<MountAction>, Option<Line>)> {
    match found {
        Found::Directory => {
            let create = Change::CreateDirectory(Directory::new(entry.path.as_path(), entry.mode().0));
            Ok((Vec::from_iter((!place.exists || place.is_covered).then(|| create.into())), None))
        }
        Found::Disk(backing) => {
            let (actions, line) = disk::decide(entry, place, backing.as_deref(), warnings)?;
            Ok((actions.into_iter().map(|action| MountAction::Disk(Box::new(action))).collect(), line))
        }
        Found::Network(mount) => {
            let is_mounted = place.mounted.as_ref().is_some_and(|mounted| mount.is_behind(mounted));
            if !is_mounted {
                place.check_free()?;
                if let Some((line, _)) = place.foreign_line.as_ref().filter(|(line, _)| !mount.is_from(&line.source)) {
                    return Err(place.foreign_conflict(line));
                }
            }
            let action = (!is_mounted).then(|| MountAction::Network(mount.clone()));
            Ok((Vec::from_iter(action), place.foreign_line.is_none().then(|| mount.fstab_line())))
        }
    }
}

impl Step for Mount {
    type Facts = Option<Facts>;
    type Action = MountAction;

    fn programs(&self) -> Vec<Program> {
        let needs = |entry: &Storage| match entry.remote() {
            Some(remote) => vec![MOUNT, network::helper(remote)],
            None if self.is_on_disks(entry) => vec![BLKID, MOUNT, UMOUNT, CP, filesystem::maker(entry.filesystem())],
            None => Vec::new(),
        };
        self.entries().filter(|entry| !entry.optional).flat_map(needs).collect()
    }

    async fn observe(&self) -> Result<Option<Facts>> {
        let (mounts, fstab) = tokio::try_join!(Mounts::read(), Snapshot::take(fstab::PATH))?;
        let lines = fstab::lines(fstab.bytes());
        let (cluster, head) = match &self.role {
            Role::Head { shares_cluster_directory: true, state_dir } => {
                (Some(ClusterDirectory::observe(state_dir.clone(), &mounts, &lines).await?), None)
            }
            Role::Head { .. } if self.storage.is_none() => return Ok(None),
            Role::Head { .. } => (None, None),
            Role::Client => (None, crate::cluster::mounted_from(&mounts)),
        };
        let on_disks = self.entries().any(|entry| self.is_on_disks(entry));
        let inventory = if on_disks { Inventory::scan(&self.ec2).await? } else { Inventory::default() };
        let observe = async |entry: &Storage| {
            let place = Place::observe(&entry.path, &mounts, &lines).await?;
            self.find(entry, &place, &inventory, head).await.map(|found| (place, found))
        };
        let mut entries = join_all(self.entries().map(observe)).await;
        let mounting = entries.iter().flatten().filter(|(_, found)| !matches!(found, Found::Directory));
        let above: Vec<_> = mounting.map(|(place, _)| place.clone()).collect();
        for (place, _) in entries.iter_mut().flatten() {
            place.is_covered = above.iter().any(|above| above.will_cover(place));
        }
        Ok(Some(Facts { entries, cluster, head, fstab }))
    }

    fn plan(&self, facts: Option<Facts>) -> Result<Plan<MountAction>> {
        let mut plan = Plan::default();
        let Some(Facts { entries, cluster, head, fstab }) = facts else { return Ok(plan) };
        let old: Vec<_> = fstab::lines(fstab.bytes()).into_iter().filter(Line::is_ours).collect();
        let untouched =
            |line: &&Line| self.storage.is_none() && (head.is_none() || line.path != crate::cluster::DIRECTORY);
        let (mut by_depth, mut lines) =
            (BTreeMap::<usize, Vec<_>>::new(), Vec::from_iter(old.iter().filter(untouched).cloned()));
        let mut are_new = Vec::new();
        for (entry, found) in self.entries().zip(&entries) {
            let decided = found
                .as_ref()
                .map_err(Clone::clone)
                .and_then(|(place, found)| decide(entry, place, found, &mut plan.warnings));
            let (actions, line) = plan.tolerate(entry, decided)?.unzip();
            if self.is_on_disks(entry) {
                are_new.push(actions.iter().flatten().any(MountAction::formats));
            }
            // An optional entry that is not there keeps the line that it had.
            let is_absent = entry.optional && (actions.is_none() || matches!(found, Ok((_, Found::Disk(None)))));
            lines.extend(if is_absent {
                old.iter().find(|line| line.path == **entry.path).cloned()
            } else {
                line.flatten()
            });
            let above = self.entries().filter(|other| entry.path.as_path().starts_with(&other.path.value));
            by_depth.entry(above.count()).or_default().push(Lane::for_entry(entry, actions.into_iter().flatten()));
        }
        // Without its exports, a server calls every handle stale. But no client has one for a blank volume.
        if self.precedes_nfs && !are_new.is_empty() && !are_new.contains(&false) {
            by_depth.entry(1).or_default().push(vec![MountAction::StartNfs].into());
        }
        let (cluster_actions, cluster_line) = cluster.map(ClusterDirectory::decide).unwrap_or_default();
        // In `state_dir` it waits for every mount, and on the root disk for none.
        by_depth.entry(if cluster_line.is_some() { usize::MAX } else { 1 }).or_default().push(cluster_actions.into());
        lines.extend(cluster_line.or(head.map(|head| crate::cluster::mount(head).fstab_line())));

        // While systemd has an old line for a path, it unmounts anything else that is mounted there.
        let still_true = |old: &&Line| lines.iter().any(|new| (&new.path, &new.source) == (&old.path, &old.source));
        let pruning =
            fstab.edit(fstab::with(fstab.bytes(), &old.iter().filter(still_true).cloned().collect::<Vec<_>>()));
        let pruned = pruning.as_ref().map_or(fstab, |edit| edit.result());
        plan.then(pruning.into_iter().flat_map(|edit| [Change::Edit(edit), Change::reload_systemd()]));
        by_depth.into_values().for_each(|lanes| plan.together(lanes));
        plan.then(pruned.edit(fstab::with(pruned.bytes(), &lines)));
        Ok(plan)
    }

    async fn apply(&self, action: &MountAction) -> Result<()> {
        match action {
            MountAction::Disk(action) => action.apply().await,
            MountAction::Network(mount) => mount.mount().await,
            MountAction::Secure(path) => cluster::secure(path).await,
            MountAction::StartNfs => {
                // If this fails, the `nfs` step tries again and says why.
                let _ = systemd::systemctl(["start", distro::current().nfs_unit]).output().await;
                Ok(())
            }
            MountAction::Change(change) => change.apply().await,
        }
    }
}

impl Action for MountAction {
    fn describe(&self) -> Description {
        match self {
            Self::Disk(action) => action.describe(),
            Self::Network(mount) => mount.describe(),
            Self::Secure(path) => Description::new(format!("{}: a directory that root alone controls", path.display())),
            Self::StartNfs => Description::new("meanwhile: start the NFS server"),
            Self::Change(change) => change.describe(),
        }
    }

    fn writes_disk(&self) -> bool {
        matches!(self, Self::Disk(_))
    }
}
