//! Every external program that pcboot calls, and where to find it.

use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use crate::failure::{Cause, Failure, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Program {
    pub name: &'static str,
    package: &'static str,
}

const fn program(name: &'static str, package: &'static str) -> Program {
    Program { name, package }
}

pub const BASH: Program = program("bash", "bash");
pub const BLKID: Program = program("blkid", "util-linux");
pub const CP: Program = program("cp", "coreutils");
pub const DMESG: Program = program("dmesg", "util-linux");
pub const EXPORTFS: Program = program("exportfs", "nfs-kernel-server (Debian, Ubuntu) or nfs-utils");
pub const JOURNALCTL: Program = program("journalctl", "systemd");
pub const LSBLK: Program = program("lsblk", "util-linux");
pub const MDADM: Program = program("mdadm", "mdadm");
pub const FABRIC_MANAGER: Program = program("nv-fabricmanager", "nvidia-fabricmanager, at the driver's version");
pub const MKFS_EXT4: Program = program("mkfs.ext4", "e2fsprogs");
pub const MKFS_XFS: Program = program("mkfs.xfs", "xfsprogs");
pub const MODINFO: Program = program("modinfo", "kmod");
pub const MODPROBE: Program = program("modprobe", "kmod");
pub const MOUNT: Program = program("mount", "mount (Debian, Ubuntu) or util-linux");
pub const MOUNT_EFS: Program = program("mount.efs", "amazon-efs-utils");
pub const MOUNT_LUSTRE: Program = program("mount.lustre", "lustre-client");
pub const MOUNT_NFS: Program = program("mount.nfs", "nfs-common (Debian, Ubuntu) or nfs-utils");
pub const MUNGED: Program = program("munged", "munge");
pub const NFT: Program = program("nft", "nftables");
pub const NVIDIA_SMI: Program = program("nvidia-smi", "of NVIDIA's driver");
pub const SCONTROL: Program = program("scontrol", "slurm-client (Debian, Ubuntu) or slurm");
pub const SLURMCTLD: Program = program("slurmctld", "slurmctld (Debian, Ubuntu) or slurm-slurmctld");
pub const SLURMD: Program = program("slurmd", "slurmd (Debian, Ubuntu) or slurm-slurmd");
pub const SYSCTL: Program = program("sysctl", "procps (Debian, Ubuntu) or procps-ng");
pub const SYSTEMCTL: Program = program("systemctl", "systemd");
pub const TAR: Program = program("tar", "tar");
pub const UDEVADM: Program = program("udevadm", "udev (Debian, Ubuntu) or systemd-udev");
pub const UMOUNT: Program = program("umount", "mount (Debian, Ubuntu) or util-linux");

/// Searched after `PATH`, which cloud-init and sudo often leave short.
const USUAL_PLACES: &str =
    "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/slurm/sbin:/opt/slurm/bin";

impl Program {
    pub fn find(self) -> Result<PathBuf> {
        self.search([&std::env::var_os("PATH").unwrap_or_default(), USUAL_PLACES.as_ref()])
    }

    /// The path to write in a unit, which should not depend on who ran pcboot.
    pub fn find_for_unit(self) -> Result<String> {
        let path = self.search([USUAL_PLACES.as_ref(), &std::env::var_os("PATH").unwrap_or_default()])?;
        Ok(super::systemd::quote(path.display()))
    }

    fn search(self, lists: [&OsStr; 2]) -> Result<PathBuf> {
        lists
            .into_iter()
            .flat_map(std::env::split_paths)
            .filter(|directory| directory.is_absolute())
            .map(|directory| directory.join(self.name))
            .find(|file| file.metadata().is_ok_and(|meta| meta.is_file() && meta.permissions().mode() & 0o111 != 0))
            .ok_or_else(|| {
                Failure::new(Cause::MissingProgram, format!("`{}` is not installed.", self.name))
                    .fix(format!("install the package {} in the AMI.", self.package))
            })
    }
}
