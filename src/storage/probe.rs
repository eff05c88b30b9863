//! What is on a device. Nothing here writes, and nothing here decides that a disk is blank: see `evidence`.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::os::unix::fs::FileExt;

use futures_util::future::try_join_all;

use super::inventory::Device;
use super::md::Superblock;
use super::sample::{Look, Sample};
use crate::failure::{Result, list};
use crate::host::blocking;
use crate::host::command::Command;
use crate::host::programs::BLKID;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Content {
    /// blkid found nothing, and these are our own reads.
    Unsigned(Sample),
    Filesystem(Filesystem),
    RaidMember(Superblock),
    /// Something that pcboot neither adopts nor overwrites, in words.
    Unknown(String),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Filesystem {
    pub kind: String,
    /// Not looked up for one that is mounted.
    pub uuid: Option<String>,
    pub label: Option<String>,
    /// The device itself, or its one data partition.
    pub device: Device,
    pub partition: Option<u32>,
    /// mkfs.xfs began it and never finished.
    pub unfinished: bool,
}

impl fmt::Display for Content {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Unsigned(sample) => match sample.uniform() {
                Ok(Look::Zeros) => f.write_str("zeros"),
                Ok(_) => f.write_str("pseudorandom bytes"),
                Err(found) => f.write_str(&found),
            },
            Self::Filesystem(Filesystem { kind, unfinished: true, .. }) => write!(f, "a half-made {kind} filesystem"),
            Self::Filesystem(Filesystem { kind, partition: Some(n), .. }) => write!(f, "{kind} in partition {n}"),
            Self::Filesystem(Filesystem { kind, .. }) => f.write_str(kind),
            Self::RaidMember(superblock) => write!(f, "a member of {superblock}"),
            Self::Unknown(found) => f.write_str(found),
        }
    }
}

/// blkid's findings about one device.
struct Tags(HashMap<String, String>);

impl Tags {
    /// The inner error says why blkid could not tell.
    async fn read(device: &Device) -> Result<std::result::Result<Self, String>> {
        let output = Command::new(BLKID).args(["-p", "-o", "export"]).arg(device.path()).output().await?;
        let pairs = output.stdout.lines().filter_map(|line| line.split_once('='));
        Ok(match output.status.code() {
            // 2 is "nothing found", but also a failed open. Our own reads tell those apart.
            Some(0 | 2) => Ok(Self(pairs.map(|(key, value)| (key.into(), value.into())).collect())),
            Some(8) => Err("more than one signature".into()),
            _ => Err(format!("something that blkid could not read ({} {})", output.status, output.stderr.trim())),
        })
    }

    fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// Atari tables have no magic number, so random bytes match by chance. Our own reads overrule that.
    fn table(&self) -> Option<&str> {
        self.get("PTTYPE").filter(|table| *table != "atari")
    }

    /// EFI system, BIOS boot, Microsoft reserved, extended and swap partitions hold no one's files.
    fn is_data_partition(&self) -> bool {
        let entry = self.get("PART_ENTRY_TYPE").unwrap_or_default();
        let boot = ["c12a7328-", "21686148-", "e3c9e316-"].iter().any(|guid| entry.starts_with(guid));
        !boot && !["0xef", "0x5", "0xf", "0x85"].contains(&entry) && self.get("TYPE") != Some("swap")
    }
}

pub async fn probe(device: &Device) -> Result<Content> {
    let tags = match Tags::read(device).await? {
        Ok(tags) => tags,
        Err(why) => return Ok(Content::Unknown(why)),
    };
    match (tags.get("TYPE"), tags.table()) {
        (Some("linux_raid_member"), _) => Superblock::read(device).await,
        (Some(kind), Some(table)) => Ok(Content::Unknown(format!("both {kind} and a {table} partition table"))),
        (Some(_), None) => Ok(filesystem(device, &tags, None).await),
        (None, Some(table)) => partitioned(device, table).await,
        (None, None) => {
            let path = device.path();
            Ok(match blocking(move || Sample::read(path)).await {
                Ok(sample) => Content::Unsigned(sample),
                Err(error) => Content::Unknown(format!("something that cannot be read ({error})")),
            })
        }
    }
}

async fn filesystem(device: &Device, tags: &Tags, partition: Option<u32>) -> Content {
    let place = partition.map(|number| format!(" in partition {number}")).unwrap_or_default();
    match tags.get("TYPE") {
        Some(kind @ ("ext2" | "ext3" | "ext4" | "xfs" | "btrfs")) => Content::Filesystem(Filesystem {
            kind: kind.into(),
            uuid: tags.get("UUID").map(str::to_owned),
            label: tags.get("LABEL").map(str::to_owned),
            device: device.clone(),
            partition,
            unfinished: kind == "xfs" && xfs_in_progress(device.path()).await,
        }),
        Some(kind) => Content::Unknown(format!("{kind}{place}")),
        None => Content::Unknown(format!("no filesystem{place}")),
    }
}

/// Reads `sb_inprogress`, which mkfs.xfs clears last. The kernel refuses to mount until it has.
async fn xfs_in_progress(path: String) -> bool {
    let mut flag = [0];
    blocking(move || File::open(path).and_then(|file| file.read_exact_at(&mut flag, 126)).is_ok() && flag == [1]).await
}

async fn partitioned(device: &Device, table: &str) -> Result<Content> {
    let mut data = Vec::new();
    for (partition, tags) in device.partitions.iter().zip(try_join_all(device.partitions.iter().map(Tags::read)).await?)
    {
        match tags {
            Ok(tags) if tags.is_data_partition() => data.push((partition, tags)),
            Ok(_) => {}
            Err(why) => return Ok(Content::Unknown(format!("{why} in {}", partition.name))),
        }
    }
    Ok(match &data[..] {
        [] => Content::Unknown(format!("a {table} partition table with no data partition")),
        [(partition, tags)] => filesystem(partition, tags, partition_number(partition)).await,
        several => {
            let each = several.iter().map(|(p, tags)| format!("{} {}", p.name, tags.get("TYPE").unwrap_or("unknown")));
            Content::Unknown(format!("{} data partitions ({})", several.len(), list(each)))
        }
    })
}

pub fn partition_number(partition: &Device) -> Option<u32> {
    partition.name.rsplit(|c: char| !c.is_ascii_digit()).next()?.parse().ok()
}
