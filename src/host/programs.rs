//! Every external program that pcboot calls, and where to find it.

use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;

use super::distro::{self, Family, SLURM_PREFIX};
use crate::failure::{Cause, Failure, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Program {
    pub name: &'static str,
    debian_package: &'static str,
    rpm_package: &'static str,
}

const fn program(name: &'static str, package: &'static str) -> Program {
    Program { name, debian_package: package, rpm_package: package }
}

pub const BASH: Program = program("bash", "bash");
pub const BLKID: Program = program("blkid", "util-linux");
pub const CP: Program = program("cp", "coreutils");
pub const DMESG: Program = program("dmesg", "util-linux");
pub const EXPORTFS: Program = program("exportfs", "nfs-kernel-server").in_rpm("nfs-utils");
pub const JOURNALCTL: Program = program("journalctl", "systemd");
pub const LSBLK: Program = program("lsblk", "util-linux");
pub const MDADM: Program = program("mdadm", "mdadm");
pub const FABRIC_MANAGER: Program = program("nv-fabricmanager", "nvidia-fabricmanager, at the driver's version");
pub const MKFS_EXT4: Program = program("mkfs.ext4", "e2fsprogs");
pub const MKFS_XFS: Program = program("mkfs.xfs", "xfsprogs");
pub const MODINFO: Program = program("modinfo", "kmod");
pub const MODPROBE: Program = program("modprobe", "kmod");
pub const MOUNT: Program = program("mount", "mount").in_rpm("util-linux");
pub const MOUNT_EFS: Program = program("mount.efs", "amazon-efs-utils");
pub const MOUNT_LUSTRE: Program = program("mount.lustre", "lustre-client");
pub const MOUNT_NFS: Program = program("mount.nfs", "nfs-common").in_rpm("nfs-utils");
pub const MUNGED: Program = program("munged", "munge");
pub const NFT: Program = program("nft", "nftables");
pub const NVIDIA_SMI: Program = program("nvidia-smi", "of NVIDIA's driver");
pub const SCONTROL: Program = program("scontrol", "slurm-client").in_rpm("slurm");
pub const SLURMCTLD: Program = program("slurmctld", "slurmctld").in_rpm("slurm-slurmctld");
pub const SLURMD: Program = program("slurmd", "slurmd").in_rpm("slurm-slurmd");
pub const SYSCTL: Program = program("sysctl", "procps").in_rpm("procps-ng");
pub const SYSTEMCTL: Program = program("systemctl", "systemd");
pub const TAR: Program = program("tar", "tar");
pub const UDEVADM: Program = program("udevadm", "udev").in_rpm("systemd-udev");
pub const UMOUNT: Program = program("umount", "mount").in_rpm("util-linux");

// Only cfn-init calls these.
pub const APT_GET: Program = program("apt-get", "apt");
pub const CHKCONFIG: Program = program("chkconfig", "chkconfig");
pub const DPKG_QUERY: Program = program("dpkg-query", "dpkg");
pub const EASY_INSTALL: Program = program("easy_install", "python-setuptools");
pub const ENV: Program = program("env", "coreutils");
pub const GEM: Program = program("gem", "ruby").in_rpm("rubygems");
pub const GROUPADD: Program = program("groupadd", "passwd").in_rpm("shadow-utils");
pub const RPM: Program = program("rpm", "rpm");
pub const SERVICE: Program = program("service", "init-system-helpers").in_rpm("initscripts");
pub const UPDATE_RC_D: Program = program("update-rc.d", "init-system-helpers");
pub const USERADD: Program = program("useradd", "passwd").in_rpm("shadow-utils");
pub const USERMOD: Program = program("usermod", "passwd").in_rpm("shadow-utils");
pub const YUM: Program = program("yum", "yum");
pub const ZYPPER: Program = program("zypper", "zypper");

/// Searched after `PATH`, which cloud-init and sudo often leave short.
fn usual_places() -> OsString {
    format!("/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:{SLURM_PREFIX}/sbin:{SLURM_PREFIX}/bin")
        .into()
}

impl Program {
    const fn in_rpm(self, rpm_package: &'static str) -> Self {
        Self { rpm_package, ..self }
    }

    fn package(self) -> &'static str {
        match distro::current().family {
            Family::Debian => self.debian_package,
            Family::Rpm => self.rpm_package,
        }
    }

    pub fn find(self) -> Result<PathBuf> {
        self.search([&std::env::var_os("PATH").unwrap_or_default(), &usual_places()])
    }

    /// The path to write in a unit, which should not depend on who ran pcboot.
    pub fn find_for_unit(self) -> Result<String> {
        let path = self.search([&usual_places(), &std::env::var_os("PATH").unwrap_or_default()])?;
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
                    .fix(format!("install the package {} in the AMI.", self.package()))
            })
    }
}
