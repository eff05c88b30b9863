//! The image with pcboot installed, as in a user's AMI.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Result, ensure};

use super::image::{self, Image};
use crate::process;
use crate::wait::PATIENCE;

const PACKAGING: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../packaging");

/// Bakes it, unless this process has. The caller has the turn, so no guest is using an earlier one.
pub(super) fn obtain(image: &Image, binary: &Path) -> Result<PathBuf> {
    static BAKING: Mutex<()> = Mutex::new(());
    let _baking = BAKING.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    let (ami, label) = (image.0.join("ami.qcow2"), image.0.join("ami.txt"));
    let wanted = format!("{} {} {:?}", std::process::id(), binary.display(), fs::metadata(binary)?.modified()?);
    if !fs::read_to_string(&label).is_ok_and(|found| found == wanted) {
        fs::write(&label, "")?;
        bake(image, binary, &ami)?;
        fs::write(&label, wanted)?;
    }
    Ok(ami)
}

/// Boots the image once, to run `image/bake`.
fn bake(image: &Image, binary: &Path, ami: &Path) -> Result<()> {
    let scratch = tempfile::tempdir()?;
    let [files, disk, console] = ["files", "disk", "console"].map(|name| scratch.path().join(name));
    let mut package = process::command(format!("{PACKAGING}/package"));
    package.env("COMPRESSION", "none").args(["deb", "x86_64"]).arg(binary).arg(&files);
    process::run(package, PATIENCE)?;
    fs::copy(format!("{PACKAGING}/provision"), files.join("provision"))?;
    let mut pack = process::command("mkfs.ext4");
    pack.args(["-q", "-O", "^has_journal", "-d"]).arg(&files).arg(&disk).arg("1G");
    process::run(pack, PATIENCE)?;

    image::create_overlay(&image.0.join("root.raw"), ami)?;
    let mut qemu = image.qemu("init=/usr/local/sbin/lab-bake panic=-1");
    qemu.args(["-no-reboot", "-m", "1024", "-serial", &format!("file:{}", console.display())])
        .args(["-drive", &format!("if=none,id=root,cache=unsafe,file={}", ami.display())])
        .args(["-device", "nvme,drive=root,serial=root"])
        .args(["-drive", &format!("if=virtio,format=raw,file={}", disk.display())]);
    process::run(qemu, PATIENCE)?;
    let said = fs::read_to_string(console)?;
    ensure!(said.contains("lab: baked"), "{said}");
    Ok(())
}
