//! Records of what pcboot is about to write, by which it knows its own half-made array or filesystem.
//!
//! A record alone never authorises a write: the disk must also show nothing but that unfinished work.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::evidence::Blank;
use super::inventory::Disk;
use super::probe::Content;
use super::sample::{self, BLOCK, Look, MIB, Sample};
use crate::failure::Result;
use crate::host::{blocking, files, state};
use crate::ids::InstanceId;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "intent", rename_all = "lowercase")]
pub enum Intent {
    /// `mdadm --create` may have started.
    Array { uuid: Uuid },
    /// mkfs may have started. `before` holds the first bytes of each sampled block that was not zeros.
    Format { uuid: Uuid, before: Vec<(u64, u64)> },
    /// The filesystem is made and may have been mounted. Its first contents and mode may be missing.
    Fill { uuid: Uuid },
}

impl Intent {
    pub fn format(uuid: Uuid, blank: &Blank) -> Self {
        let blocks = blank.sample().0.iter().filter(|(_, block)| sample::look(block) != Look::Zeros);
        Self::Format { uuid, before: blocks.map(|(offset, block)| (*offset, fingerprint(block))).collect() }
    }

    pub fn uuid(&self) -> Uuid {
        let (Self::Array { uuid } | Self::Format { uuid, .. } | Self::Fill { uuid }) = self;
        *uuid
    }

    /// Whether `content` is this record's mkfs, cut short, and nothing else.
    pub fn is_unfinished_format(&self, content: &Content) -> bool {
        let Self::Format { uuid, before } = self else { return false };
        match content {
            Content::Filesystem(filesystem) => filesystem.unfinished && filesystem.uuid == Some(uuid.to_string()),
            Content::Unsigned(sample) => only_mkfs_wrote(sample, *uuid, &before.iter().copied().collect()),
            Content::RaidMember(_) | Content::Unknown(_) => false,
        }
    }
}

fn fingerprint(block: &[u8]) -> u64 {
    block.first_chunk().map_or(0, |bytes| u64::from_le_bytes(*bytes))
}

/// mkfs.ext4 writes its primary superblock last, so until then the first block is untouched, and every other
/// block that it wrote can be accounted for.
fn only_mkfs_wrote(sample: &Sample, uuid: Uuid, before: &BTreeMap<u64, u64>) -> bool {
    const TABLES_END: u64 = 8 * MIB;
    let is_written = |(offset, block): &(&u64, &Arc<[u8]>)| {
        sample::look(block) != Look::Zeros && before.get(offset) != Some(&fingerprint(block))
    };
    let written: BTreeMap<u64, &[u8]> = sample.0.iter().filter(is_written).map(|(at, b)| (*at, &b[..])).collect();
    let ours = |block: &[u8]| block.windows(16).any(|bytes| bytes == uuid.as_bytes());
    let is_bitmap = |block: &[u8]| block.iter().filter(|byte| !matches!(byte, 0 | 0xff)).count() <= 2;
    // The first group has just the root and lost+found. A mount changes this table and not its backups.
    let descriptors = written.get(&BLOCK);
    let has_tables = descriptors.is_some_and(|table| table[16..18] == [2, 0]);
    written.iter().all(|(&offset, &block)| match written.get(&offset.wrapping_sub(BLOCK)) {
        _ if offset == 0 => false,
        Some(previous) if sample::is_ext_superblock(previous) && ours(previous) => {
            descriptors.is_none_or(|table| *table == block)
        }
        _ => ours(block) || is_bitmap(block) || (has_tables && offset < TABLES_END),
    })
}

/// Where the record for one set of disks is kept, on this instance alone.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct IntentFile(PathBuf);

impl IntentFile {
    /// `purpose` keeps an array's record apart from that of the filesystem on it.
    pub fn new(instance: &InstanceId, purpose: &str, disks: &[Disk]) -> Self {
        let name = |disk: &Disk| disk.volume().map(|id| id.to_string()).or(disk.serial.clone()).unwrap_or_default();
        let mut names: Vec<_> = disks.iter().map(name).collect();
        names.sort();
        let set = Uuid::new_v5(&Uuid::NAMESPACE_OID, names.join(",").as_bytes());
        Self(state::instance_file(instance, &format!("intent-{purpose}-{set}.json")))
    }

    pub async fn load(&self) -> Result<Option<Intent>> {
        state::load(&self.0).await
    }

    pub async fn save(&self, intent: &Intent) -> Result<()> {
        state::save(&self.0, intent).await
    }

    pub async fn retire(&self) -> Result<()> {
        let path = self.0.clone();
        blocking(move || files::remove(&path)).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::host::programs::MKFS_EXT4;
    use std::os::unix::fs::FileExt;
    use std::process::Command;

    /// A scratch file as mkfs.ext4 leaves it just before its last write.
    fn nearly_formatted(size: u64, uuid: Uuid, then: &[&str]) -> tempfile::NamedTempFile {
        let disk = tempfile::NamedTempFile::new().unwrap();
        disk.as_file().set_len(size).unwrap();
        let mkfs = MKFS_EXT4.find().unwrap();
        let options = ["-qF", "-E", "nodiscard,lazy_itable_init=1,lazy_journal_init=1", "-U", &uuid.to_string()];
        assert!(Command::new(&mkfs).args(options).arg(disk.path()).status().unwrap().success());
        for request in then {
            let debugfs = Command::new(mkfs.with_file_name("debugfs")).args(["-wR", request]).arg(disk.path()).output();
            assert!(debugfs.unwrap().status.success());
        }
        disk.as_file().write_all_at(&[0; 4096], 0).unwrap();
        disk
    }

    fn is_ours(disk: &tempfile::NamedTempFile, uuid: Uuid) -> bool {
        Intent::Format { uuid, before: Vec::new() }
            .is_unfinished_format(&Content::Unsigned(Sample::read(disk.path()).unwrap()))
    }

    #[test]
    fn our_interrupted_mkfs_is_recognised_at_any_size() {
        let uuid = Uuid::from_u128(0x1234_5678_9abc_4def_8123_4567_89ab_cdef);
        for gib in [1, 3, 8, 20, 100, 1024] {
            assert!(is_ours(&nearly_formatted(gib << 30, uuid, &[]), uuid), "{gib} GiB");
        }
    }

    #[test]
    fn a_record_does_not_cover_a_disk_that_has_since_been_used() {
        let (uuid, other) =
            (Uuid::from_u128(0x1234_5678_9abc_4def_8123_4567_89ab_cdef), Uuid::from_u128(u128::MAX / 7));
        assert!(!is_ours(&nearly_formatted(4 << 30, other, &[]), uuid), "someone else's filesystem");
        assert!(!is_ours(&nearly_formatted(4 << 30, uuid, &["write /etc/passwd file"]), uuid), "ours, with a file");
        for offset in [0, 1 << 30] {
            let disk = nearly_formatted(4 << 30, uuid, &[]);
            disk.as_file().write_all_at(b"raw data", offset).unwrap();
            assert!(!is_ours(&disk, uuid), "raw data at {offset}");
        }
    }
}
