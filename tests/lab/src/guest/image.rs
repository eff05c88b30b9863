//! The guest image: built from `image/` on first use, and cached.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use crate::{process, wait};

const RECIPE: [(&str, &str); 5] = [
    ("bake", include_str!("../../image/bake")),
    ("build", include_str!("../../image/build")),
    ("customize", include_str!("../../image/customize")),
    ("init", include_str!("../../image/init")),
    ("nss-slurm", include_str!("../../image/nss-slurm")),
];

/// Most of these only save time under emulation. The partition table's id is set by `image/build`.
const KERNEL_OPTIONS: &str = "root=PARTUUID=1ab0d15c-01 rootwait rw console=ttyS0 quiet net.ifnames=0 mitigations=off \
    nokaslr norandmaps cryptomgr.notests no_timer_check tsc=reliable audit=0 init_on_alloc=0 lsm=capability selinux=0";

pub(super) struct Image(pub PathBuf);

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

fn cache() -> Result<PathBuf> {
    let shared = || variable("XDG_CACHE_HOME").or_else(|| Some(variable("HOME")? + "/.cache"));
    let cache = variable("PCBOOT_LAB_CACHE").or_else(|| Some(shared()? + "/pcboot/lab"));
    Ok(std::path::absolute(cache.context("set PCBOOT_LAB_CACHE or HOME")?)?)
}

impl Image {
    pub fn obtain() -> Result<Self> {
        let release = variable("PCBOOT_LAB_RELEASE").unwrap_or_else(|| "bookworm".into());
        let digest = Sha256::digest(RECIPE.map(|(_, text)| text).concat());
        let key: String = digest[..6].iter().map(|byte| format!("{byte:02x}")).collect();
        let cache = cache()?;
        let directory = cache.join(format!("{release}-{key}"));
        if !directory.exists() {
            fs::create_dir_all(&cache)?;
            let _lock = wait::lock(&cache.join("build.lock"))?;
            // Whoever held the lock may have built it.
            if !directory.exists() {
                eprintln!("lab: building the guest image in {}; this takes a minute or two", directory.display());
                build(&release, &cache.join("partial"), &directory).context("building the guest image")?;
            }
        }
        Ok(Self(directory))
    }

    /// QEMU with the image's kernel, and no devices.
    pub fn qemu(&self, kernel_options: &str) -> Command {
        // KVM is opt-in: some nested hosts offer /dev/kvm and then never run the guest.
        let kvm = variable("PCBOOT_LAB_ACCEL").is_some_and(|accelerator| accelerator == "kvm");
        let mut command = process::command("qemu-system-x86_64");
        command
            .args(["-M", "pc", "-nodefaults", "-display", "none"])
            .args(if kvm { ["-accel", "kvm", "-cpu", "host"] } else { ["-accel", "tcg", "-cpu", "qemu64"] })
            .args(["-append", &format!("{KERNEL_OPTIONS} {kernel_options}"), "-kernel"])
            .arg(self.0.join("vmlinuz"));
        command
    }

    pub fn ssh_key(&self) -> PathBuf {
        self.0.join("id_ed25519")
    }
}

/// The guests' files, for running Debian's programs on the host in a private namespace.
pub fn tree() -> Result<PathBuf> {
    Ok(Image::obtain()?.0.join("tree"))
}

/// Makes a disk that records only its differences from `base`.
pub(super) fn create_overlay(base: &Path, file: &Path) -> Result<()> {
    let format = if base.extension().is_some_and(|extension| extension == "raw") { "raw" } else { "qcow2" };
    let mut command = process::command("qemu-img");
    command.args(["create", "-q", "-f", "qcow2", "-F", format, "-b"]).arg(base).arg(file);
    process::run(command, wait::PATIENCE)
}

fn build(release: &str, partial: &Path, destination: &Path) -> Result<()> {
    // An interrupted build leaves this behind.
    if partial.exists() {
        fs::remove_dir_all(partial)?;
    }
    fs::create_dir(partial)?;
    for (name, text) in RECIPE {
        fs::write(partial.join(name), text)?;
    }
    let mut command = process::command("bash");
    command.arg(partial.join("build")).arg(release).arg(partial);
    process::run(command, Duration::from_secs(1800))?;
    // The rename must not reach the disk before the content does.
    for entry in fs::read_dir(partial)? {
        fs::File::open(entry?.path())?.sync_all()?;
    }
    Ok(fs::rename(partial, destination)?)
}
