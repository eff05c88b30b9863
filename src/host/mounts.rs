//! The kernel's mount table, and the octal escapes that it shares with fstab and exports.

use std::path::{Path, PathBuf};

use super::files::Snapshot;
use crate::failure::Result;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Mount {
    pub path: PathBuf,
    /// The device's number, as `major:minor`.
    pub device: String,
    pub kind: String,
    pub source: String,
}

#[derive(Debug, Clone, Default)]
pub struct Mounts(Vec<Mount>);

impl Mounts {
    pub async fn read() -> Result<Self> {
        Ok(Self::parse(&Snapshot::take("/proc/self/mountinfo").await?.text()))
    }

    pub fn parse(mountinfo: &str) -> Self {
        let mount = |line: &str| {
            let (left, right) = line.split_once(" - ")?;
            let (left, mut right): (Vec<_>, _) = (left.split(' ').collect(), right.split(' '));
            let (path, device) = (unescape(left.get(4)?).into(), left[2].to_owned());
            Some(Mount { path, device, kind: right.next()?.to_owned(), source: unescape(right.next()?) })
        };
        // An automount point only stands in for the mount that it will make.
        Self(mountinfo.lines().filter_map(mount).filter(|mount| mount.kind != "autofs").collect())
    }

    /// The mount that is visible at exactly this path.
    pub fn at(&self, path: impl AsRef<Path>) -> Option<&Mount> {
        self.0.iter().rev().find(|mount| mount.path == path.as_ref())
    }

    /// Whether `file` lies under one of these mount points, and nothing is mounted there yet.
    pub fn awaits(&self, mount_points: &[PathBuf], file: &Path) -> bool {
        mount_points.iter().any(|path| file.starts_with(path) && self.at(path).is_none())
    }

    /// A mount that one at this path would hide.
    pub fn beneath(&self, path: &Path) -> Option<&Mount> {
        self.0.iter().find(|mount| mount.path != path && mount.path.starts_with(path))
    }
}

/// Writes as `\ooo` each character that could end a field, open a quote or start a comment.
pub fn escape(text: &str) -> String {
    let special = |c: char| c.is_ascii_control() || " \\\"'#".contains(c);
    text.chars().map(|c| if special(c) { format!("\\{:03o}", c as u32) } else { c.to_string() }).collect()
}

pub fn unescape(text: &str) -> String {
    let mut parts = text.split('\\');
    let mut bytes = parts.next().unwrap_or_default().as_bytes().to_vec();
    for part in parts {
        match part.get(..3).and_then(|digits| u8::from_str_radix(digits, 8).ok()) {
            Some(byte) => bytes.extend([byte].into_iter().chain(part[3..].bytes())),
            None => bytes.extend(b"\\".iter().copied().chain(part.bytes())),
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn the_newest_mount_on_a_path_is_the_visible_one() {
        let mounts = Mounts::parse(
            "30 1 259:1 / /my\\040data rw shared:1 - ext4 /dev/nvme1n1 rw\n\
             31 30 9:127 / /my\\040data rw - xfs /dev/md127 rw\n\
             32 1 0:40 / /fsx rw - autofs systemd-1 rw\n",
        );
        assert_eq!(mounts.at("/my data").unwrap().device, "9:127");
        assert_eq!(mounts.at("/fsx"), None);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn any_text_survives_as_one_field(text in r#"[a-z0-7 \t\n\\"'#é/-]{0,24}"#) {
            let field = escape(&text);
            let one_field = !field.contains([' ', '\t', '\n', '"', '#']);
            prop_assert!(one_field);
            prop_assert_eq!(unescape(&field), text);
        }
    }
}
