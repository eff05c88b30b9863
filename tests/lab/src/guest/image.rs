//! The guest image: built from `image/` on first use, and cached.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};

use crate::{process, wait};

const RECIPE: [(&str, &str); 4] = [
    ("build", include_str!("../../image/build")),
    ("customize", include_str!("../../image/customize")),
    ("init", include_str!("../../image/init")),
    ("nss-slurm", include_str!("../../image/nss-slurm")),
];

pub(super) struct Image(PathBuf);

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

    pub fn kernel(&self) -> PathBuf {
        self.0.join("vmlinuz")
    }

    pub fn ssh_key(&self) -> PathBuf {
        self.0.join("id_ed25519")
    }

    /// Makes a root disk that records only its differences from the image.
    pub fn create_overlay(&self, file: &Path) -> Result<()> {
        let mut command = process::command("qemu-img");
        command.args(["create", "-q", "-f", "qcow2", "-F", "raw", "-b"]).arg(self.0.join("root.raw")).arg(file);
        process::run(command, wait::PATIENCE)
    }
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
