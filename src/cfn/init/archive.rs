//! Unpacking a tar or zip archive, without ever writing outside its target.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, Read, Seek};
use std::os::unix::fs::{PermissionsExt, fchown, lchown, symlink};
use std::path::{Component, Path, PathBuf};
use std::time::{Duration, SystemTime};

use tar::EntryType;

use super::accounts;
use crate::host::draft::{self, Draft};

pub struct Target<'a> {
    /// Without links.
    root: PathBuf,
    /// As the metadata spells it. A member with an absolute name must be under this.
    named: &'a Path,
    /// How many leading directories each member loses.
    strip: usize,
    umask: u32,
    /// Their modes and times are set last, since making their contents needs the one and changes the other.
    directories: Vec<(PathBuf, Access)>,
}

#[derive(Clone, Copy, Default)]
struct Access {
    mode: Option<u32>,
    owner: Option<u32>,
    group: Option<u32>,
    modified: Option<SystemTime>,
}

impl<'a> Target<'a> {
    pub fn new(root: PathBuf, named: &'a Path, strip: usize, umask: u32) -> Self {
        Self { root, named, strip, umask, directories: Vec::new() }
    }

    /// Knows the format by its first bytes.
    pub fn unpack(mut self, mut archive: File) -> io::Result<()> {
        archive.rewind()?;
        let mut reader = BufReader::with_capacity(1 << 16, archive);
        match reader.fill_buf()? {
            [b'P', b'K', 3 | 5, 4 | 6, ..] => self.zip(reader)?,
            [0x1f, 0x8b, ..] => self.tar(flate2::bufread::MultiGzDecoder::new(reader))?,
            [b'B', b'Z', b'h', ..] => self.tar(bzip2::bufread::MultiBzDecoder::new(reader))?,
            start if start.len() >= 512 && is_tar_header(start) => self.tar(reader)?,
            _ => return Err(io::Error::other("it is neither zip nor tar, plain or with gzip or bzip2")),
        }
        for (path, access) in self.directories.iter().rev() {
            // A later member may have made the path lead elsewhere.
            let directory = File::open(self.inside(path)?)?;
            fchown(&directory, access.owner, access.group)?;
            access.modified.map_or(Ok(()), |time| directory.set_modified(time))?;
            access.mode.map_or(Ok(()), |mode| directory.set_permissions(Permissions::from_mode(mode)))?;
        }
        Ok(())
    }

    fn outside(&self, path: &Path) -> io::Error {
        io::Error::other(format!("{} leads out of {}", path.display(), self.named.display()))
    }

    /// Where an existing path really is.
    fn inside(&self, path: &Path) -> io::Result<PathBuf> {
        Some(path.canonicalize()?).filter(|real| real.starts_with(&self.root)).ok_or_else(|| self.outside(path))
    }

    /// The path for a member, whose parent then exists and is inside the target.
    fn place(&self, name: &Path) -> io::Result<PathBuf> {
        let relative =
            if name.is_absolute() { name.strip_prefix(self.named).map_err(|_| self.outside(name))? } else { name };
        let mut parts = Vec::new();
        for part in relative.components().filter(|part| *part != Component::CurDir).skip(self.strip) {
            match part {
                Component::ParentDir => drop(parts.pop().ok_or_else(|| self.outside(name))?),
                other => parts.push(other),
            }
        }
        let path = self.root.join(PathBuf::from_iter(&parts));
        if let Some(parent) = path.parent().filter(|_| !parts.is_empty()) {
            let deepest = parent.ancestors().find(|above| above.symlink_metadata().is_ok()).unwrap_or(parent);
            self.inside(deepest)?;
            if deepest != parent {
                fs::create_dir_all(parent)?;
            }
        }
        Ok(path)
    }

    /// The same for a member that cannot stand for the target itself.
    fn place_file(&self, name: &Path) -> io::Result<PathBuf> {
        Some(self.place(name)?).filter(|path| *path != self.root).ok_or_else(|| self.outside(name))
    }

    fn directory(&mut self, name: &Path, access: Access) -> io::Result<()> {
        let path = self.place(name)?;
        if self.strip == 0 || path != self.root {
            fs::create_dir_all(&path)?;
            self.directories.push((path, access));
        }
        Ok(())
    }

    fn file(&self, name: &Path, content: &mut impl Read, access: Access) -> io::Result<()> {
        let mut draft = Draft::new(&self.place_file(name)?)?;
        io::copy(&mut BufReader::with_capacity(1 << 16, content), &mut draft)?;
        draft.set_access(access.mode.unwrap_or(0o666 & !self.umask), access.owner, access.group)?;
        access.modified.map_or(Ok(()), |time| draft.file().set_modified(time))?;
        draft.finish()
    }

    fn link(&self, name: &Path, make: impl FnMut(&Path) -> io::Result<()>) -> io::Result<()> {
        let path = self.place_file(name)?;
        let link = draft::beside(&path, make)?;
        // Not `persist`: where the name is already a hard link to the same file, a rename leaves both names.
        fs::rename(link.path(), path)
    }

    fn tar(&mut self, reader: impl Read) -> io::Result<()> {
        let (mut archive, mut owners) = (tar::Archive::new(reader), Owners::default());
        for entry in archive.entries()? {
            let mut entry = entry?;
            let (name, header) = (entry.path()?.into_owned(), entry.header().clone());
            let to = entry.link_name()?.unwrap_or_default().into_owned();
            let modified = header
                .mtime()
                .ok()
                .and_then(|seconds| SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(seconds)));
            let (owner, group) = owners.of(&header);
            let access = Access { mode: header.mode().ok().map(|mode| mode & 0o7777), owner, group, modified };
            match header.entry_type() {
                kind if kind.is_dir() || kind.is_file() && entry.path_bytes().ends_with(b"/") => {
                    self.directory(&name, access)?
                }
                EntryType::Regular | EntryType::Continuous | EntryType::GNUSparse => {
                    self.file(&name, &mut entry, access)?
                }
                EntryType::Symlink => {
                    self.link(&name, |link| symlink(&to, link).and_then(|()| lchown(link, owner, group)))?
                }
                EntryType::Link => self.link(&name, |link| fs::hard_link(self.place_file(&to)?, link))?,
                EntryType::XGlobalHeader => {}
                _ => tracing::warn!("{} is a device or a pipe, and is left out", name.display()),
            }
        }
        // The checksum of a compressed stream is at its end.
        io::copy(&mut archive.into_inner(), &mut io::sink()).map(drop)
    }

    /// A link becomes a file that holds its target's name, as with the original.
    fn zip(&mut self, reader: impl Read + Seek) -> io::Result<()> {
        let mut archive = zip::ZipArchive::new(reader)?;
        for index in 0..archive.len() {
            let mut member = archive.by_index(index)?;
            let name = PathBuf::from(&*member.name()?);
            // A zip from Windows has no modes, and the library would make up ones that let the group write.
            let mode = member.unix_mode().filter(|_| member.system() != zip::System::Dos);
            let access = Access { mode: mode.map(|mode| mode & 0o7777).filter(|mode| *mode != 0), ..Access::default() };
            if member.is_dir() { self.directory(&name, access)? } else { self.file(&name, &mut member, access)? }
        }
        Ok(())
    }
}

fn is_tar_header(start: &[u8]) -> bool {
    let mut header = tar::Header::from_byte_slice(&start[..512]).clone();
    let stated = header.cksum().ok();
    header.set_cksum();
    stated == header.cksum().ok() || start[..512].iter().all(|byte| *byte == 0)
}

/// Root gives members to the owner of that name, or if there is none, of that number.
#[derive(Default)]
struct Owners(HashMap<(Vec<u8>, Vec<u8>), UserAndGroup>);

type UserAndGroup = (Option<u32>, Option<u32>);

impl Owners {
    fn of(&mut self, header: &tar::Header) -> UserAndGroup {
        if !nix::unistd::geteuid().is_root() {
            return (None, None);
        }
        let names =
            (header.username_bytes().unwrap_or_default().into(), header.groupname_bytes().unwrap_or_default().into());
        let (owner, group) = *self.0.entry(names).or_insert_with_key(|(user, group)| {
            (
                accounts::user_id(&String::from_utf8_lossy(user)).ok(),
                accounts::group_id(&String::from_utf8_lossy(group)).ok(),
            )
        });
        let number = |id: io::Result<u64>| id.ok()?.try_into().ok();
        (owner.or(number(header.uid())), group.or(number(header.gid())))
    }
}
