//! A file that takes its name only when it is whole, and has its mode and owner.

use std::fs::{File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{PermissionsExt, fchown};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

/// Until it is finished only its writer can read it, and dropping it removes it.
pub struct Draft {
    file: NamedTempFile,
    path: PathBuf,
}

/// Makes something under a hidden name beside `path`, from which `persist` renames it.
pub fn beside<T>(path: &Path, make: impl FnMut(&Path) -> io::Result<T>) -> io::Result<NamedTempFile<T>> {
    tempfile::Builder::new().prefix(".pcboot.").make_in(path.parent().unwrap_or(Path::new("/")), make)
}

impl Draft {
    pub fn new(path: &Path) -> io::Result<Self> {
        use std::os::unix::fs::OpenOptionsExt;
        let file = beside(path, |name| File::options().read(true).write(true).create_new(true).mode(0o600).open(name))?;
        Ok(Self { file, path: path.into() })
    }

    pub fn file(&self) -> &File {
        self.file.as_file()
    }

    /// An absent owner or group stays the writer's.
    pub fn set_access(&self, mode: u32, owner: Option<u32>, group: Option<u32>) -> io::Result<()> {
        // The owner first, since a change of owner clears the set-id bits.
        if owner.or(group).is_some() {
            fchown(self.file(), owner, group)?;
        }
        self.file().set_permissions(Permissions::from_mode(mode))
    }

    /// Replaces whatever has the name, even a link. A power cut may undo it until something syncs.
    pub fn finish(self) -> io::Result<()> {
        self.file.persist(&self.path).map(drop).map_err(|error| error.error)
    }

    pub fn finish_durably(self) -> io::Result<()> {
        let path = self.path.clone();
        self.file().sync_all()?;
        self.finish()?;
        super::files::sync_parent(&path)
    }
}

impl Write for Draft {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
