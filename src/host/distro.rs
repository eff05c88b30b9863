//! Where distributions differ.

use std::path::{Path, PathBuf};

/// mdadm reads only one of its two possible files: Debian's wherever its directory exists.
pub fn mdadm_conf() -> PathBuf {
    if Path::new("/etc/mdadm").is_dir() && !only_rpm_conf() { "/etc/mdadm/mdadm.conf" } else { "/etc/mdadm.conf" }
        .into()
}

fn only_rpm_conf() -> bool {
    Path::new("/etc/mdadm.conf").exists() && !Path::new("/etc/mdadm/mdadm.conf").exists()
}
