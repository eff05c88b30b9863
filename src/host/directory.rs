//! Directories with a given mode and owner.

use std::fs::{self, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::PathBuf;

use super::{blocking, files};
use crate::failure::{IoContext, Result};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Directory {
    pub path: PathBuf,
    pub mode: u32,
    pub owner: u32,
    pub group: u32,
}

impl Directory {
    /// One that belongs to root.
    pub fn new(path: impl Into<PathBuf>, mode: u32) -> Self {
        Self { path: path.into(), mode, owner: 0, group: 0 }
    }

    /// One that only its owner may enter.
    pub fn private(path: impl Into<PathBuf>, owner: &nix::unistd::User) -> Self {
        Self { owner: owner.uid.as_raw(), group: owner.gid.as_raw(), ..Self::new(path, 0o700) }
    }

    /// Those of `wanted` that are missing, or have another mode or owner.
    pub async fn amiss(mut wanted: Vec<Self>) -> Vec<Self> {
        blocking(move || {
            wanted.retain(|directory| !directory.path.symlink_metadata().is_ok_and(|found| directory.fits(&found)));
            wanted
        })
        .await
    }

    fn fits(&self, found: &Metadata) -> bool {
        found.is_dir() && (found.mode() & 0o7777, found.uid(), found.gid()) == (self.mode, self.owner, self.group)
    }

    /// Makes it if it is missing. It appears with its final mode, so that a crash cannot leave it with another.
    pub fn create(&self) -> Result<()> {
        let attempt = || {
            let draft = Self { path: self.path.with_added_extension("pcboot-new"), ..self.clone() };
            files::create_directories(&draft.path)?;
            draft.set_access()?;
            fs::rename(&draft.path, &self.path)?;
            files::sync_parent(&self.path)
        };
        if self.path.is_dir() { Ok(()) } else { attempt().while_trying("create", &self.path) }
    }

    /// Makes it, or corrects the one that is there.
    pub fn enforce(&self) -> Result<()> {
        self.create()?;
        self.set_access().while_trying("set the mode of", &self.path)
    }

    fn set_access(&self) -> io::Result<()> {
        if !self.path.symlink_metadata()?.is_dir() {
            return Err(io::ErrorKind::NotADirectory.into());
        }
        chown(&self.path, Some(self.owner), Some(self.group))?;
        fs::set_permissions(&self.path, Permissions::from_mode(self.mode))
    }
}
