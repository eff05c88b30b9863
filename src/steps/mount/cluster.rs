//! The cluster directory on the head, kept in `state_dir` if there is one.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::MountAction;
use crate::cluster::{self, DIRECTORY, NODES_ID};
use crate::failure::{Cause, Failure, IoContext, Result};
use crate::host::command::Command;
use crate::host::directory::Directory;
use crate::host::mounts::Mounts;
use crate::host::programs::MOUNT;
use crate::host::{blocking, files};
use crate::steps::change::Change;
use crate::storage::fstab;

pub struct ClusterDirectory {
    state_dir: Option<PathBuf>,
    is_bound: bool,
    amiss: Vec<Directory>,
}

impl ClusterDirectory {
    pub async fn observe(state_dir: Option<PathBuf>, mounts: &Mounts, fstab: &[fstab::Line]) -> Result<Self> {
        let has_line = fstab.iter().any(|line| line.is_ours() && line.path == DIRECTORY && line.kind == "none");
        let (is_bound, kept) = (mounts.at(DIRECTORY).is_some(), state_dir.clone());
        blocking(move || check(kept.as_deref(), is_bound, has_line)).await?;
        let layout = cluster::layout();
        let amiss = if state_dir.is_some() && !is_bound { layout } else { Directory::amiss(layout).await };
        Ok(Self { state_dir, is_bound, amiss })
    }

    pub fn decide(self) -> (Vec<MountAction>, Option<fstab::Line>) {
        let mut actions = Vec::new();
        let source = self.state_dir.as_ref().map(|directory| directory.join("cluster"));
        if let (Some(directory), Some(source), false) = (self.state_dir, &source, self.is_bound) {
            actions.extend([directory, source.clone()].map(MountAction::Secure));
            actions.push(Change::CreateDirectory(Directory::new(DIRECTORY, 0o755)).into());
            actions.push(Change::Run(Command::new(MOUNT).arg("--bind").arg(source.display()).arg(DIRECTORY)).into());
        }
        actions.extend(self.amiss.into_iter().map(|directory| Change::EnforceDirectory(directory).into()));
        (actions, source.map(|source| fstab::Line::new(source.display().to_string(), DIRECTORY, "none", "bind")))
    }
}

fn check(state_dir: Option<&Path>, is_bound: bool, is_kept_elsewhere: bool) -> Result<()> {
    let user = nix::unistd::User::from_uid(NODES_ID.into()).ok().flatten().map(|user| user.name);
    if let Some(name) = user.or_else(|| Some(nix::unistd::Group::from_gid(NODES_ID.into()).ok()??.name)) {
        let message = format!("{name} has the id {NODES_ID}, which pcboot keeps for the nodes' root.");
        return Err(Failure::new(Cause::StateDirectory, message).fix("give that user or group another id."));
    }
    let Some(state_dir) = state_dir else {
        return if is_kept_elsewhere {
            Err(cluster::misplaced_state(Path::new("`state_dir`"), Path::new(DIRECTORY)))
        } else {
            Ok(())
        };
    };
    let kept = state_dir.join("cluster");
    let identity = |path: &Path| path.metadata().ok().map(|found| (found.dev(), found.ino()));
    // Starting afresh over a cluster that is in use would change its munge key and forget its jobs.
    let in_use = cluster::path(cluster::CONFIG).exists();
    if in_use && identity(&kept) != identity(Path::new(DIRECTORY)) && (is_bound || !kept.exists()) {
        return Err(cluster::misplaced_state(Path::new(DIRECTORY), &kept));
    }
    if is_bound { check_owner(state_dir) } else { Ok(()) }
}

/// Makes a directory for root alone, or checks the one that is there. On a shared volume, a user may have made it.
pub async fn secure(path: &Path) -> Result<()> {
    let path = path.to_owned();
    blocking(move || Directory::new(&path, 0o755).create().and_then(|()| check_owner(&path))).await
}

/// No one else may own it, write in it, or be able to put another in its place.
fn check_owner(path: &Path) -> Result<()> {
    const STICKY: u32 = 0o1000;
    for directory in path.ancestors() {
        let Some(found) = files::if_exists(directory.symlink_metadata()).while_trying("examine", directory)? else {
            continue;
        };
        let guarded = found.mode() & 0o022 == 0 || (directory != path && found.mode() & STICKY != 0);
        if !found.is_dir() || found.uid() != 0 || !guarded {
            let message = format!(
                "{} is not a directory that root alone controls, so it cannot hold `state_dir`.",
                directory.display()
            );
            return Err(Failure::new(Cause::StateDirectory, message)
                .fix("find who made it. Remove it, or choose another `state_dir`."));
        }
    }
    Ok(())
}
