//! Linux software RAID: superblocks, running arrays, mdadm's commands and its files.

use std::fmt;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;

use uuid::Uuid;

use super::inventory::{Device, Disk};
use super::probe::Content;
use super::sample::{self, Look};
use crate::config::RaidLevel;
use crate::failure::Result;
use crate::host::blocking;
use crate::host::command::Command;
use crate::host::files::{attribute, with_own_lines};
use crate::host::programs::MDADM;

pub const UDEV_RULES: &str = "/etc/udev/rules.d/63-pcboot-raid.rules";
const MARK: &str = " # pcboot";

/// An array's identity. It displays as mdadm writes it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ArrayUuid(pub Uuid);

impl ArrayUuid {
    fn parse(text: &str) -> Option<Self> {
        text.replace(':', "").parse().ok().map(Self)
    }

    /// udev's link to the array, whatever number the kernel gave it.
    pub fn stable_path(self, partition: Option<u32>) -> String {
        format!("/dev/disk/by-id/md-uuid-{self}{}", partition.map(|n| format!("-part{n}")).unwrap_or_default())
    }
}

impl fmt::Display for ArrayUuid {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hex = self.0.simple().to_string();
        write!(f, "{}:{}:{}:{}", &hex[..8], &hex[8..16], &hex[16..24], &hex[24..])
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Superblock {
    pub uuid: ArrayUuid,
    /// As mdadm names it, such as `raid0`.
    pub level: String,
    pub members: usize,
    /// Without its home host.
    pub name: String,
    /// The array has never been written to, as far as this member shows.
    pub unused: bool,
}

impl Superblock {
    pub async fn read(device: &Device) -> Result<Content> {
        let output = Command::new(MDADM).args(["--examine", "--export"]).arg(device.path()).output().await?;
        let path = device.path();
        let unused = blocking(move || starts_unwritten(&path).unwrap_or(false)).await;
        let value = |key: &str| output.stdout.lines().find_map(|line| line.strip_prefix(key));
        let superblock = || {
            Some(Self {
                uuid: ArrayUuid::parse(value("MD_UUID=")?)?,
                level: value("MD_LEVEL=")?.into(),
                members: value("MD_DEVICES=")?.parse().ok()?,
                name: value("MD_NAME=").and_then(|name| name.rsplit(':').next()).unwrap_or_default().into(),
                unused: unused && value("MD_EVENTS=") == Some("0"),
            })
        };
        Ok(superblock()
            .map_or(Content::Unknown("a RAID superblock that mdadm cannot read".into()), Content::RaidMember))
    }
}

impl fmt::Display for Superblock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the {}-disk {} array {}", self.members, self.level, self.uuid)
    }
}

/// Whether the data area behind a version 1.2 superblock starts with nothing but zeros or noise.
fn starts_unwritten(path: &str) -> std::io::Result<bool> {
    const DATA_OFFSET_FIELD: u64 = 4096 + 128;
    let (file, mut sectors, mut data) = (File::open(path)?, [0; 8], vec![0; 1 << 16]);
    file.read_exact_at(&mut sectors, DATA_OFFSET_FIELD)?;
    file.read_exact_at(&mut data, u64::from_le_bytes(sectors).saturating_mul(512))?;
    Ok(data.chunks(sample::BLOCK as usize).all(|block| sample::look(block) != Look::Data))
}

/// An array that the kernel knows, running or not.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Array {
    pub device: Device,
    pub running: bool,
    pub degraded: bool,
    /// It can work with a member missing.
    pub redundant: bool,
    /// Kernel names.
    pub members: Vec<String>,
}

impl Array {
    /// The arrays that hold any of these disks.
    pub async fn holding(disks: &[Disk]) -> Vec<Self> {
        let mut holders: Vec<_> = disks.iter().flat_map(|disk| disk.device.holders.clone()).collect();
        holders.sort_by(|a, b| a.name.cmp(&b.name));
        holders.dedup_by(|a, b| a.name == b.name);
        blocking(move || holders.into_iter().filter_map(Self::read).collect()).await
    }

    fn read(device: Device) -> Option<Self> {
        let directory = Path::new("/sys/block").join(&device.name);
        let state = attribute(directory.join("md/array_state"))?;
        let members = std::fs::read_dir(directory.join("slaves")).ok()?.flatten();
        let missing = attribute(directory.join("md/degraded"));
        Some(Self {
            redundant: missing.is_some() && state != "broken",
            running: !["clear", "inactive"].contains(&state.as_str()) && device.bytes > 0,
            degraded: state == "broken" || missing.is_some_and(|count| count != "0"),
            members: members.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect(),
            device,
        })
    }

    /// A member that is not one of `disks`.
    pub fn stranger(&self, disks: &[Disk]) -> Option<&String> {
        self.members.iter().find(|name| disks.iter().all(|disk| disk.device.name != **name))
    }

    /// The running array that is made of these disks and no others.
    pub async fn running_on(disks: &[Disk]) -> Option<Self> {
        Self::holding(disks).await.into_iter().find(|array| array.running && array.stranger(disks).is_none())
    }

    pub fn stop(&self) -> Command {
        Command::new(MDADM).arg("--stop").arg(self.device.path())
    }
}

/// The device name for the array behind a path. Any but the simplest path gets a suffix that keeps it distinct.
pub fn device_for(path: &str) -> String {
    let name = path.trim_start_matches('/');
    let plain: String = name.chars().filter(char::is_ascii_alphanumeric).take(20).collect();
    if plain == name && name.starts_with(|c: char| c.is_ascii_alphabetic()) {
        return format!("/dev/md/{name}");
    }
    format!("/dev/md/{plain}_{:.6}", Uuid::new_v5(&Uuid::NAMESPACE_URL, path.as_bytes()).simple().to_string())
}

/// `--run` answers mdadm's questions, so this must only ever be given disks that are proven blank.
pub fn create(device: &str, level: RaidLevel, uuid: &str, members: &[String], identical: bool) -> Command {
    let tuning: &[&str] = match level {
        // The largest stripe unit that an XFS log accepts, and the size of one EBS operation.
        RaidLevel::Stripe => &["--chunk=256"],
        RaidLevel::Mirror if identical => &["--bitmap=internal", "--assume-clean"],
        RaidLevel::Mirror => &["--bitmap=internal"],
    };
    Command::new(MDADM)
        .args(["--create", device, &format!("--level={level}"), &format!("--raid-devices={}", members.len())])
        .args(["--metadata=1.2", "--homehost=any", &format!("--uuid={uuid}")])
        .args(tuning)
        .arg("--run")
        .args(members)
}

pub fn assemble(device: &str, uuid: ArrayUuid, members: &[String]) -> Command {
    Command::new(MDADM).args(["--assemble", device, &format!("--uuid={uuid}"), "--run"]).args(members)
}

/// The array that pcboot's line in mdadm.conf gives for this device.
pub fn recorded(content: &[u8], device: &str) -> Option<ArrayUuid> {
    let prefix = format!("ARRAY {device} UUID=");
    String::from_utf8_lossy(content)
        .lines()
        .find_map(|line| ArrayUuid::parse(line.strip_suffix(MARK)?.strip_prefix(&prefix)?))
}

/// mdadm.conf with a line for each device and UUID, except where someone else's line covers the array.
pub fn conf_with(content: &[u8], arrays: &[(String, String)]) -> Vec<u8> {
    let our_key = |line: &str| line.strip_suffix(MARK)?.strip_prefix("ARRAY ")?.split(' ').next().map(str::to_owned);
    let text = String::from_utf8_lossy(content);
    let theirs: Vec<_> = text.lines().filter(|line| our_key(line.trim_end()).is_none()).collect();
    let covered = |uuid: &str| theirs.iter().any(|line| line.split('#').next().unwrap_or(line).contains(uuid));
    let lines = arrays.iter().filter(|(_, uuid)| !covered(uuid));
    with_own_lines(
        content,
        our_key,
        &lines.map(|(device, uuid)| format!("ARRAY {device} UUID={uuid}{MARK}")).collect::<Vec<_>>(),
    )
}

/// A volume made from a member's snapshot has the same superblock, and udev would build the array from whichever
/// it saw first. This rule hides every such copy from it.
pub fn rule_against_copies(uuid: &str, serials: &[String]) -> String {
    format!(
        "ENV{{ID_FS_UUID}}==\"{uuid}\", ENV{{ID_SERIAL_SHORT}}==\"?*\", ENV{{ID_SERIAL_SHORT}}!=\"{}\", \
         ENV{{ID_FS_TYPE}}=\"copy_of_raid_member\"\n",
        serials.join("|")
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn different_paths_give_different_valid_names() {
        assert_eq!(device_for("/raid"), "/dev/md/raid");
        let names = ["/a/b", "/ab", "/a b", "/0", "/é", &"/long".repeat(20), &"/long".repeat(21)].map(device_for);
        assert_eq!(names.iter().collect::<std::collections::HashSet<_>>().len(), names.len());
        assert!(names.iter().all(|name| name.len() <= "/dev/md/".len() + 28 && name.is_ascii()));
    }

    #[test]
    fn the_conf_gains_our_arrays_and_keeps_everything_else() {
        let before = "HOMEHOST <system>\nARRAY /dev/md0 UUID=aa\n# ARRAY UUID=bb\nARRAY /dev/md/old UUID=cc # pcboot\n";
        let arrays = [("/dev/md/a".into(), "aa".into()), ("/dev/md/b".into(), "bb".into())];
        let after = "HOMEHOST <system>\nARRAY /dev/md0 UUID=aa\n# ARRAY UUID=bb\nARRAY /dev/md/b UUID=bb # pcboot\n";
        assert_eq!(conf_with(before.as_bytes(), &arrays), after.as_bytes());
    }
}
