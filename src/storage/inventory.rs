//! The disks of this machine, and which volume each one is.

use std::fmt;
use std::fs::File;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use blockdev::BlockDevice;
use nix::sys::stat::{major, minor};

use super::nvme;
use super::point::AttachmentPoint;
use crate::aws::ec2::{Ec2, Instance};
use crate::failure::{Cause, Failure, IoContext, Result};
use crate::host::blocking;
use crate::host::files::attribute;
use crate::host::mounts::Mount;
use crate::ids::VolumeId;

const INSTANCE_STORE_MODEL: &str = "Amazon EC2 NVMe Instance Storage";

/// A disk, a partition, or something built on one.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Device {
    pub name: String,
    /// `major:minor`.
    pub number: String,
    pub bytes: u64,
    pub mounts: Vec<String>,
    pub partitions: Vec<Device>,
    /// Arrays and device-mapper targets that use it.
    pub holders: Vec<Device>,
}

impl Device {
    fn new(device: &BlockDevice) -> Self {
        let (partitions, holders): (Vec<_>, Vec<_>) = device.children.iter().partition(|child| child.is_partition());
        Self {
            name: device.name.clone(),
            number: device.maj_min.to_string(),
            bytes: device.size,
            mounts: device.mountpoints.clone(),
            partitions: partitions.into_iter().map(Self::new).collect(),
            holders: holders.into_iter().map(Self::new).collect(),
        }
    }

    pub fn path(&self) -> String {
        format!("/dev/{}", self.name)
    }

    /// Where it, or anything on it, is mounted.
    pub fn all_mounts(&self) -> Vec<&str> {
        let above = self.partitions.iter().chain(&self.holders).flat_map(Self::all_mounts);
        self.mounts.iter().map(String::as_str).chain(above).collect()
    }

    /// btrfs reports a made-up device number, so the name counts too.
    pub fn is_behind(&self, mount: &Mount) -> bool {
        mount.device == self.number || (mount.kind == "btrfs" && mount.source == self.path())
    }

    /// Who is using it, in words.
    pub fn user(&self) -> Option<String> {
        let mounted = self.all_mounts().first().map(|path| format!("mounted at {path}"));
        mounted.or_else(|| self.holders.first().map(|holder| format!("held by {}", holder.name)))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Kind {
    Ebs(VolumeId),
    InstanceStore,
    Other,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Disk {
    pub device: Device,
    pub kind: Kind,
    /// Absent on Xen.
    pub serial: Option<String>,
    pub model: String,
    /// The name that it was attached under, where the disk itself tells.
    pub attachment: Option<String>,
}

impl Disk {
    pub fn volume(&self) -> Option<&VolumeId> {
        if let Kind::Ebs(volume) = &self.kind { Some(volume) } else { None }
    }

    pub fn is_root(&self) -> bool {
        self.device.all_mounts().contains(&"/")
    }

    pub fn is_xen(&self) -> bool {
        self.device.name.starts_with("xvd")
    }

    /// A path that finds this disk after a reboot, and never finds a copy of it: udev's link made from the
    /// serial, or on Xen the attachment name.
    pub fn stable_path(&self, partition: Option<u32>) -> String {
        let number = partition.map(|number| number.to_string()).unwrap_or_default();
        let Some(serial) = &self.serial else { return format!("{}{number}", self.device.path()) };
        let part = if partition.is_some() { "-part" } else { "" };
        format!("/dev/disk/by-id/nvme-{}_{serial}{part}{number}", self.model.replace(' ', "_"))
    }

    /// Opens the disk and checks that it is still this one. While it is open, its name cannot pass to another.
    pub async fn pin(&self) -> Result<File> {
        let disk = self.clone();
        blocking(move || {
            let path = disk.device.path();
            let file = File::open(&path).while_trying("open", &path)?;
            let number = file.metadata().while_trying("examine", &path)?.rdev();
            let serial = attribute(format!("/sys/dev/block/{}:{}/device/serial", major(number), minor(number)));
            if serial == disk.serial {
                return Ok(file);
            }
            Err(Failure::new(Cause::DiskChanged, format!("{path} is no longer {disk}; nothing was written."))
                .fix("find what is attaching or detaching volumes, then run again."))
        })
        .await
    }
}

impl fmt::Display for Disk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.volume().map_or(&self.device.name, |volume| volume))
    }
}

/// Whether the kernel has given the device to someone alone. This sees users that sysfs does not list, such as
/// a mount in another namespace.
pub fn is_claimed(path: &str) -> bool {
    let opened = File::options().read(true).custom_flags(nix::libc::O_EXCL).open(path);
    opened.is_err_and(|error| error.kind() == std::io::ErrorKind::ResourceBusy)
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Inventory {
    pub disks: Vec<Disk>,
}

impl Inventory {
    /// What the machine itself can tell. On Xen that leaves every disk unidentified.
    pub async fn local() -> Result<Self> {
        blocking(|| Self::read(Path::new("/"))).await
    }

    /// Asks EC2 only on Xen, where a disk shows no volume id.
    pub async fn scan(ec2: &Ec2) -> Result<Self> {
        let mut inventory = Self::local().await?;
        if inventory.disks.iter().any(Disk::is_xen) {
            inventory.identify(&ec2.own_instance().await?);
        }
        Ok(inventory)
    }

    fn read(root: &Path) -> Result<Self> {
        let devices = blockdev::get_devices_at(root).map_err(|e| Failure::new(Cause::FileError, format!("{e}.")))?;
        let disk = |device: &BlockDevice| {
            // Straight from the kernel: udev's record may be that of the last disk with this number.
            let read = |name: &str| attribute(root.join("sys/block").join(&device.name).join(name));
            if !device.is_disk() || device.size == 0 || read("hidden").as_deref() == Some("1") {
                return None;
            }
            let serial = read("device/serial").filter(|_| device.name.starts_with("nvme"));
            let model = read("device/model").unwrap_or_default();
            let kind = match serial.as_deref().and_then(VolumeId::from_serial) {
                Some(volume) => Kind::Ebs(volume),
                None if model == INSTANCE_STORE_MODEL => Kind::InstanceStore,
                None => Kind::Other,
            };
            Some(Disk { device: Device::new(device), kind, serial, model, attachment: None })
        };
        Ok(Self { disks: devices.iter().filter_map(disk).collect() })
    }

    /// Asks each EBS disk what it was attached as. That takes a command to its controller, so a scan does not.
    pub async fn with_attachment_names(mut self) -> Self {
        blocking(move || {
            for disk in self.disks.iter_mut().filter(|disk| disk.volume().is_some() && !disk.is_xen()) {
                disk.attachment = nvme::attachment_name(Path::new(&disk.device.path())).or(disk.attachment.take());
            }
            self
        })
        .await
    }

    pub fn has_mounted(&self, volume: &VolumeId) -> bool {
        self.disk(volume).is_some_and(|disk| !disk.device.all_mounts().is_empty())
    }

    /// Adds what EC2's mapping tells: a Xen disk's volume, and any disk's attachment name.
    pub fn identify(&mut self, instance: &Instance) {
        for disk in &mut self.disks {
            let point = AttachmentPoint::parse(&disk.device.name).filter(|_| disk.is_xen());
            let entry = instance.mapping.iter().find(|(name, volume)| match disk.volume() {
                Some(id) => volume.as_ref() == Some(id),
                None => point.is_some() && AttachmentPoint::parse(name) == point,
            });
            if let Some((name, Some(volume))) = entry {
                disk.kind = Kind::Ebs(volume.clone());
                disk.attachment.get_or_insert_with(|| name.clone());
            }
        }
    }

    pub fn disk(&self, volume: &VolumeId) -> Option<&Disk> {
        self.disks.iter().find(|disk| disk.volume() == Some(volume))
    }
}

/// A size as people say it.
pub fn size(bytes: u64) -> String {
    match bytes >> 20 {
        mib @ ..1024 => format!("{mib} MiB"),
        mib => format!("{} GiB", (mib + 512) >> 10),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    /// Builds a sysfs tree from rows of name, serial and model.
    fn inventory(disks: &[(&str, &str, &str)]) -> Inventory {
        let root = tempfile::tempdir().unwrap();
        let put = |path: String, text: &str| crate::host::files::write(&root.path().join(path), text.as_bytes(), 0o644);
        put("proc/self/mountinfo".into(), "20 1 259:0 / / rw - ext4 /dev/root rw\n").unwrap();
        for (minor, (name, serial, model)) in disks.iter().enumerate() {
            let (number, model) = (format!("259:{minor}"), format!("{model:40}\n"));
            let hidden = if name.contains('c') { "1" } else { "0" };
            let files = [
                ("dev", &*number),
                ("size", "2048"),
                ("hidden", hidden),
                ("device/serial", serial),
                ("device/model", &model),
            ];
            files.iter().try_for_each(|(file, text)| put(format!("sys/block/{name}/{file}"), text)).unwrap();
        }
        fs::create_dir(root.path().join("sys/class")).unwrap();
        std::os::unix::fs::symlink("../block", root.path().join("sys/class/block")).unwrap();
        Inventory::read(root.path()).unwrap()
    }

    fn volume(last: u8) -> VolumeId {
        format!("vol-0a1b2c3d4e5f6000{last}").parse().unwrap()
    }

    #[test]
    fn nvme_disks_are_told_apart_by_serial_and_model() {
        let found = inventory(&[
            ("nvme1n1", "vol0a1b2c3d4e5f60001", "Amazon Elastic Block Store"),
            ("nvme0n1", "AWS1A2B3C4D5E6F70001", INSTANCE_STORE_MODEL),
            ("nvme2c2n1", "vol0a1b2c3d4e5f60002", "Amazon Elastic Block Store"),
            ("nvme2n1", "vol0a1b2c3d4e5f60002", "Amazon Elastic Block Store"),
            ("nvme3n1", "S4EWNX0N", "Another vendor"),
        ]);
        let kinds: Vec<_> = found.disks.iter().map(|disk| disk.kind.clone()).collect();
        assert_eq!(kinds, [Kind::Ebs(volume(1)), Kind::InstanceStore, Kind::Ebs(volume(2)), Kind::Other]);
        assert!(found.disks[0].is_root());
        assert_eq!(
            found.disk(&volume(2)).unwrap().stable_path(Some(1)),
            "/dev/disk/by-id/nvme-Amazon_Elastic_Block_Store_vol0a1b2c3d4e5f60002-part1"
        );
    }

    #[test]
    fn a_xen_disk_is_known_by_its_attachment_name() {
        let mut found = inventory(&[("xvda", "", ""), ("xvdb", "", ""), ("xvdf", "", "")]);
        let mapping = vec![("/dev/sda1".into(), Some(volume(1))), ("/dev/sdf".into(), Some(volume(2)))];

        found.identify(&Instance { mapping, ..Instance::default() });

        assert!(found.disk(&volume(1)).unwrap().is_root());
        assert_eq!(found.disk(&volume(2)).unwrap().stable_path(None), "/dev/xvdf");
        assert_eq!(found.disks[1].kind, Kind::Other);
    }
}
