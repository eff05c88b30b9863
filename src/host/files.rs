//! Reading files, and replacing them atomically and durably.

use std::fs::{self, File, Metadata};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use xattr::FileExt;

use super::blocking;
use super::draft::Draft;
use crate::failure::{Cause, Failure, IoContext, Result};

/// Turns "no such file" into `None`.
pub fn if_exists<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// A one-line kernel attribute, without its padding.
pub fn attribute(path: impl AsRef<Path>) -> Option<String> {
    fs::read_to_string(path).ok().map(|text| text.trim().to_owned())
}

/// The text of a file, or of its last `limit` bytes.
pub fn read_end(path: &Path, limit: u64) -> Result<String> {
    let attempt = || -> io::Result<String> {
        let (mut file, mut bytes) = (File::open(path)?, Vec::new());
        file.seek(SeekFrom::Start(file.metadata()?.len().saturating_sub(limit)))?;
        file.take(limit).read_to_end(&mut bytes)?;
        Ok(String::from_utf8_lossy(&bytes).into_owned())
    };
    attempt().while_trying("read", path)
}

/// Reads a file that another machine wrote: only a small regular one, and never through a link.
pub fn read_untrusted(path: &Path, limit: u64) -> io::Result<Vec<u8>> {
    let unfit = || io::Error::other("it is not a small regular file");
    // Opening a device can have effects of its own, so look before opening as well as after.
    if !path.symlink_metadata()?.is_file() {
        return Err(unfit());
    }
    let file = File::options().read(true).custom_flags(nix::libc::O_NOFOLLOW | nix::libc::O_NONBLOCK).open(path)?;
    let mut bytes = Vec::new();
    let fits = file.metadata()?.is_file() && file.take(limit + 1).read_to_end(&mut bytes)? as u64 <= limit;
    if fits { Ok(bytes) } else { Err(unfit()) }
}

/// A file as it was when a step looked. Its bytes need not be UTF-8, and edits keep those they do not change.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Snapshot {
    pub path: PathBuf,
    pub content: Option<Vec<u8>>,
}

impl Snapshot {
    pub async fn take(path: impl Into<PathBuf>) -> Result<Self> {
        let path = path.into();
        blocking(move || Self::read(path)).await
    }

    pub fn read(path: PathBuf) -> Result<Self> {
        Ok(Self { content: if_exists(fs::read(&path)).while_trying("read", &path)?, path })
    }

    pub fn bytes(&self) -> &[u8] {
        self.content.as_deref().unwrap_or_default()
    }

    pub fn text(&self) -> std::borrow::Cow<'_, str> {
        String::from_utf8_lossy(self.bytes())
    }

    /// The edit that gives the file this content, if it needs one. Empty content means no file.
    pub fn edit(&self, content: impl Into<Vec<u8>>) -> Option<Edit> {
        let after = content.into();
        (self.bytes() != after).then(|| Edit { before: self.clone(), after, mode: 0o644 })
    }

    /// Removes the file if it is there with nothing in it.
    pub fn remove_if_empty(&self) -> Option<Edit> {
        (self.content == Some(Vec::new())).then(|| Edit { before: self.clone(), after: Vec::new(), mode: 0o644 })
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Edit {
    before: Snapshot,
    after: Vec<u8>,
    /// For a new file. An existing one keeps its mode, owner and labels.
    mode: u32,
}

impl Edit {
    pub fn executable(self) -> Self {
        Self { mode: 0o755, ..self }
    }

    pub fn path(&self) -> &Path {
        &self.before.path
    }

    /// The file as it will be.
    pub fn result(&self) -> Snapshot {
        Snapshot { path: self.before.path.clone(), content: Some(self.after.clone()).filter(|bytes| !bytes.is_empty()) }
    }

    /// The lines removed and added, each after `- ` or `+ `.
    pub fn diff(&self) -> Vec<String> {
        let (before, after) = (self.before.text(), String::from_utf8_lossy(&self.after));
        // Past this time the diff is still right, only not the shortest.
        let diff =
            similar::TextDiff::configure().timeout(std::time::Duration::from_millis(100)).diff_lines(&*before, &*after);
        let changes = diff.iter_all_changes().filter(|change| change.tag() != similar::ChangeTag::Equal);
        changes.map(|change| format!("{} {}", change.tag(), change.value().trim_end())).collect()
    }

    pub async fn apply(&self) -> Result<()> {
        let Self { before, after, mode } = self.clone();
        blocking(move || {
            let path = &before.path;
            if Snapshot::read(path.clone())? != before {
                let message = format!("something else changed {} while pcboot was working.", path.display());
                return Err(Failure::new(Cause::FileError, message).fix("run again."));
            }
            if after.is_empty() { remove(path) } else { write(path, &after, mode) }
        })
        .await
    }
}

/// Writes a file that only its owner and group can ever have read, whatever was there before.
pub fn write_private(path: &Path, content: &[u8], mode: u32, owner: u32, group: u32) -> Result<()> {
    replace(path, content, |draft, _| draft.set_access(mode, Some(owner), Some(group)))
}

/// Replaces a file, or the file that a link points at, so that a crash leaves the old content or the new. It keeps its
/// mode and owner, and a new one gets `mode`.
pub fn write(path: &Path, content: &[u8], mode: u32) -> Result<()> {
    replace(path, content, |draft, old| {
        let Some(old) = old else { return draft.set_access(mode, None, None) };
        // Only root can give a file away, and on a node's mount of the head it is not root.
        draft
            .set_access(old.mode() & 0o7777, Some(old.uid()), Some(old.gid()))
            .or_else(|_| draft.set_access(old.mode() & 0o777, None, None))
    })
}

fn replace(path: &Path, content: &[u8], set_access: impl Fn(&Draft, Option<Metadata>) -> io::Result<()>) -> Result<()> {
    let attempt = || -> io::Result<()> {
        let existing = if_exists(path.canonicalize())?;
        if let (None, Some(parent)) = (&existing, path.parent()) {
            create_directories(parent)?;
        }
        let mut draft = Draft::new(existing.as_deref().unwrap_or(path))?;
        existing.iter().try_for_each(|old| copy_attributes(old, draft.file()))?;
        set_access(&draft, existing.map(fs::metadata).transpose()?)?;
        draft.write_all(content)?;
        draft.finish_durably()
    };
    attempt().while_trying("write", path)
}

/// Points `link` at `target`. A file that is in the way is kept under another name.
pub fn link(link: &Path, target: &Path) -> Result<()> {
    let attempt = || -> io::Result<()> {
        link.parent().map_or(Ok(()), create_directories)?;
        match if_exists(link.symlink_metadata())? {
            Some(_) if link.read_link().is_ok_and(|now| now == target) => return Ok(()),
            Some(_) => {
                let names = (1..).map(|number| link.with_added_extension(format!("before-pcboot-{number}")));
                names
                    .into_iter()
                    .find(|name| name.symlink_metadata().is_err())
                    .map_or(Ok(()), |name| fs::rename(link, name))?;
            }
            None => {}
        }
        std::os::unix::fs::symlink(target, link)?;
        sync_parent(link)
    };
    attempt().while_trying("link", link)
}

/// Fails if a path that is to be a mount point leads somewhere else.
pub fn refuse_links(path: &Path) -> Result<()> {
    let Some(link) = path.ancestors().find(|above| above.is_symlink()) else { return Ok(()) };
    let message = format!("cannot use {}: {} is a link.", path.display(), link.display());
    Err(Failure::new(Cause::MountConflict, message).fix("put the real path in the config."))
}

/// The names in a directory, except those of files that are still being written. A missing one is empty.
pub fn names_in(directory: &Path) -> Result<Vec<String>> {
    let entries = if_exists(fs::read_dir(directory)).while_trying("read", directory)?;
    let names = entries.into_iter().flatten().flatten().filter_map(|entry| entry.file_name().into_string().ok());
    Ok(names.filter(|name| !name.starts_with('.')).collect())
}

/// Carries over extended attributes, among them the SELinux label and ACLs.
pub fn copy_attributes(from: &Path, to: &File) -> io::Result<()> {
    // A filesystem that cannot list attributes has none. These two are signatures of the old content.
    for name in xattr::list(from).into_iter().flatten().filter(|name| name != "security.ima" && name != "security.evm")
    {
        if let Some(value) = xattr::get(from, &name)? {
            to.set_xattr(&name, &value)?;
        }
    }
    Ok(())
}

/// Removes a file durably. One that is already gone is fine.
pub fn remove(path: &Path) -> Result<()> {
    let attempt = || if_exists(fs::remove_file(path))?.map_or(Ok(()), |()| sync_parent(path));
    attempt().while_trying("remove", path)
}

/// Makes a directory and those above it, durably.
pub fn create_directories(path: &Path) -> io::Result<()> {
    let missing: Vec<_> = path.ancestors().take_while(|directory| !directory.exists()).collect();
    fs::DirBuilder::new().recursive(true).mode(0o755).create(path)?;
    missing.into_iter().try_for_each(sync_parent)
}

pub(super) fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}

/// Gives a shared file exactly the `wanted` lines of ours, each in place of the line with the same key.
///
/// `our_key` returns the key of a line that pcboot wrote, and `None` for anyone else's, which is kept byte for byte.
pub fn with_own_lines(content: &[u8], our_key: impl Fn(&str) -> Option<String>, wanted: &[String]) -> Vec<u8> {
    let keys: Vec<_> = wanted.iter().map(|line| our_key(line)).collect();
    let mut unplaced: std::collections::HashMap<_, _> = keys.iter().cloned().zip(wanted).collect();
    let mut result = Vec::new();
    for line in content.split_inclusive(|byte| *byte == b'\n') {
        match our_key(String::from_utf8_lossy(line).trim_end()) {
            None => result.extend(line),
            key => result.extend(unplaced.remove(&key).into_iter().flat_map(|line| line.bytes().chain(*b"\n"))),
        }
    }
    for line in keys.iter().filter_map(|key| unplaced.remove(key)) {
        if result.last().is_some_and(|byte| *byte != b'\n') {
            result.push(b'\n');
        }
        result.extend(line.bytes().chain(*b"\n"));
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replaced_file_keeps_its_mode_attributes_and_links() {
        let directory = tempfile::tempdir().unwrap();
        let (file, link) = (directory.path().join("file"), directory.path().join("link"));
        write(&file, b"old", 0o640).unwrap();
        xattr::set(&file, "user.label", b"kept").unwrap();
        std::os::unix::fs::symlink(&file, &link).unwrap();

        write(&link, b"new", 0o644).unwrap();

        assert_eq!(fs::read(&file).unwrap(), b"new");
        assert!(link.is_symlink());
        assert_eq!(file.metadata().unwrap().mode() & 0o7777, 0o640);
        assert_eq!(xattr::get(&file, "user.label").unwrap().unwrap(), b"kept");
    }

    #[tokio::test]
    async fn an_edit_does_not_overwrite_a_change_made_since_it_was_planned() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let edit = Snapshot::take(file.path()).await.unwrap().edit("ours").unwrap();
        fs::write(file.path(), "theirs").unwrap();

        assert!(edit.apply().await.is_err());
        assert_eq!(fs::read(file.path()).unwrap(), b"theirs");
    }
}
