//! What is at an entry's path before anything is mounted there.

use std::fs;
use std::path::{Path, PathBuf};

use crate::config::AbsolutePath;
use crate::failure::{Cause, Failure, IoContext, Result};
use crate::host::mounts::{Mount, Mounts};
use crate::host::{blocking, files};
use crate::storage::fstab::Line;

#[derive(Debug, Clone)]
pub struct Place {
    pub path: AbsolutePath,
    pub exists: bool,
    pub has_files: bool,
    /// Something is still to be mounted above it, so that what is there now says nothing.
    pub is_covered: bool,
    pub mounted: Option<Mount>,
    /// A mount that one at this path would hide.
    beneath: Option<PathBuf>,
    /// Someone else's fstab line for the path, and the device that it leads to.
    pub foreign_line: Option<(Line, Option<PathBuf>)>,
}

impl Place {
    pub async fn observe(path: &AbsolutePath, mounts: &Mounts, fstab: &[Line]) -> Result<Self> {
        let mut place = Self {
            path: path.clone(),
            exists: true,
            has_files: false,
            is_covered: false,
            mounted: mounts.at(path).cloned(),
            beneath: mounts.beneath(path.as_path()).map(|mount| mount.path.clone()),
            foreign_line: fstab
                .iter()
                .find(|line| line.path == **path && !line.is_ours())
                .map(|line| (line.clone(), None)),
        };
        // Looking into a network mount whose server is down would hang.
        if place.mounted.is_some() {
            return Ok(place);
        }
        blocking(move || {
            place.look()?;
            Ok(place)
        })
        .await
    }

    fn look(&mut self) -> Result<()> {
        let path = self.path.as_path();
        files::refuse_links(path)?;
        let entries = files::if_exists(fs::read_dir(path)).while_trying("read", path)?;
        self.exists = entries.is_some();
        self.has_files = entries.is_some_and(|mut entries| entries.next().is_some());
        if let Some((line, device)) = &mut self.foreign_line {
            let link = match line.source.replace('"', "").split_once('=') {
                Some((tag, value)) => {
                    Path::new("/dev/disk").join(format!("by-{}", tag.to_ascii_lowercase())).join(value)
                }
                None => line.source.clone().into(),
            };
            *device = link.canonicalize().ok();
        }
        Ok(())
    }

    /// Whether a mount here is still to come, and will be above `other`.
    pub fn will_cover(&self, other: &Self) -> bool {
        self.mounted.is_none() && self.path != other.path && other.path.as_path().starts_with(&self.path)
    }

    /// Fails if mounting here would hide another mount.
    pub fn check_free(&self) -> Result<()> {
        let why = match (&self.mounted, &self.beneath) {
            (Some(mount), _) => format!("{} is already mounted there", mount.source),
            (None, Some(path)) => format!("it would hide the mount at {}", path.display()),
            (None, None) => return Ok(()),
        };
        Err(self.conflict(&why).fix("unmount that first, or choose another path."))
    }

    pub fn foreign_conflict(&self, line: &Line) -> Failure {
        self.conflict(&format!("/etc/fstab mounts {} there, in a line that pcboot did not write", line.source))
            .fix("remove that line, or choose another path.")
    }

    fn conflict(&self, why: &str) -> Failure {
        Failure::new(Cause::MountConflict, format!("cannot use {}: {why}.", self.path))
    }
}
