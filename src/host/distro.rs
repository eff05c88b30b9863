//! Where distributions differ.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use super::files;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Family {
    /// And Ubuntu.
    Debian,
    /// Amazon Linux, RHEL and its rebuilds.
    Rpm,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Distro {
    pub family: Family,
    /// mdadm reads only the first of these that exists.
    mdadm_conf: &'static [&'static str],
    pub nfs_unit: &'static str,
    pub rebuild_initramfs: &'static str,
    /// For the distribution's own Slurm.
    slurm_conf: &'static [&'static str],
}

const DEBIAN: Distro = Distro {
    family: Family::Debian,
    mdadm_conf: &["/etc/mdadm/mdadm.conf", "/etc/mdadm.conf"],
    // Debian's documents say nfs-kernel-server, which is an alias that cannot be enabled.
    nfs_unit: "nfs-server.service",
    rebuild_initramfs: "update-initramfs -u",
    slurm_conf: &["/etc/slurm/slurm.conf", "/etc/slurm-llnl/slurm.conf"],
};

const RPM: Distro = Distro {
    family: Family::Rpm,
    mdadm_conf: &["/etc/mdadm.conf", "/etc/mdadm/mdadm.conf"],
    // Amazon Linux 2 also has the alias nfs.
    nfs_unit: "nfs-server.service",
    rebuild_initramfs: "dracut -f",
    slurm_conf: &["/etc/slurm/slurm.conf"],
};

/// Where ParallelCluster's images have Slurm, in either family.
pub const SLURM_PREFIX: &str = "/opt/slurm";

/// This machine's.
pub fn current() -> &'static Distro {
    static CURRENT: LazyLock<&Distro> =
        LazyLock::new(|| Distro::of(&files::attribute("/etc/os-release").unwrap_or_default()));
    &CURRENT
}

impl Distro {
    fn of(os_release: &str) -> &'static Self {
        let ids = os_release.lines().filter_map(|line| line.strip_prefix("ID=").or(line.strip_prefix("ID_LIKE=")));
        let mut names = ids.flat_map(|value| value.split(['"', '\'', ' ']));
        if names.any(|name| ["debian", "ubuntu"].contains(&name)) { &DEBIAN } else { &RPM }
    }

    pub fn mdadm_conf(&self) -> PathBuf {
        first_of(self.mdadm_conf, Path::exists)
    }

    pub fn slurm_conf(&self) -> PathBuf {
        first_of(self.slurm_conf, Path::exists)
    }
}

/// The first that exists, or else the first.
fn first_of(places: &[&str], exists: impl Fn(&Path) -> bool) -> PathBuf {
    places.iter().find(|place| exists(Path::new(place))).unwrap_or(&places[0]).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_supported_distribution_is_in_its_family() {
        for (os_release, expected) in [
            ("ID=\"amzn\"\nID_LIKE=\"centos rhel fedora\"\nVERSION_ID=\"2\"", &RPM),
            ("ID=\"amzn\"\nID_LIKE=\"fedora\"\nVERSION_ID=\"2023\"", &RPM),
            ("ID=\"rhel\"\nID_LIKE=\"fedora\"\nVARIANT_ID=debian", &RPM),
            ("ID=\"rocky\"\nID_LIKE=\"rhel centos fedora\"", &RPM),
            ("ID=ubuntu\nID_LIKE=debian", &DEBIAN),
            ("VERSION_ID=\"12\"\nID=debian", &DEBIAN),
        ] {
            assert_eq!(Distro::of(os_release), expected, "{os_release}");
        }
    }

    #[test]
    fn mdadm_conf_is_the_file_that_mdadm_reads() {
        let (flat, nested) = (Path::new("/etc/mdadm.conf"), Path::new("/etc/mdadm/mdadm.conf"));
        for (distro, own, other) in [(DEBIAN, nested, flat), (RPM, flat, nested)] {
            assert_eq!(first_of(distro.mdadm_conf, |_| true), own);
            assert_eq!(first_of(distro.mdadm_conf, |_| false), own);
            assert_eq!(first_of(distro.mdadm_conf, |path| path == other), other);
        }
    }
}
