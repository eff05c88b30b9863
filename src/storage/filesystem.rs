//! Making, filling and mounting a local filesystem.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use uuid::Uuid;

use crate::config::{Filesystem, Mode, Source, Storage};
use crate::failure::{Cause, Failure, IoContext, Result};
use crate::host::command::Command;
use crate::host::mounts::Mounts;
use crate::host::programs::{CP, MKFS_EXT4, MKFS_XFS, MOUNT, Program, UMOUNT};
use crate::host::{blocking, files};

/// Marks instance store as pcboot's, where anyone's filesystem could be.
pub const SCRATCH_LABEL: &str = "pcboot-tmp";

pub fn maker(filesystem: Filesystem) -> Program {
    match filesystem {
        Filesystem::Ext4 => MKFS_EXT4,
        Filesystem::Xfs => MKFS_XFS,
    }
}

/// The command is forced, so it must only ever be given a device that is proven blank. Such a device needs no
/// discard, and has no stale journal to zero.
pub fn make(entry: &Storage, uuid: &str, device: &str) -> Command {
    let label = (entry.source() == Source::InstanceStore).then_some(["-L", SCRATCH_LABEL]);
    let command = Command::new(maker(entry.filesystem())).arg("-q").args(label.into_iter().flatten());
    match entry.filesystem() {
        Filesystem::Ext4 => {
            command.args(["-F", "-b", "4096", "-U", uuid, "-E", "nodiscard,lazy_itable_init=1,lazy_journal_init=1"])
        }
        Filesystem::Xfs => command.args(["-f", "-K", "-m", &format!("uuid={uuid}")]),
    }
    .arg(device)
}

/// The user's options, and for XFS the one that lets two copies of a snapshot be mounted side by side.
pub fn options(kind: &str, chosen: Option<&str>) -> String {
    let all: Vec<_> = chosen.into_iter().chain((kind == "xfs").then_some("nouuid")).collect();
    if all.is_empty() { "defaults".into() } else { all.join(",") }
}

pub fn mount_command(kind: &str, options: &str, source: &str, path: &str) -> Command {
    Command::new(MOUNT).args(["-t", kind, "-o", options, source, path])
}

pub async fn make_mount_point(path: &Path) -> Result<()> {
    let path = path.to_owned();
    blocking(move || {
        // A volume that has just been mounted above it may hold a link to anywhere.
        files::refuse_links(&path)?;
        files::create_directories(&path).while_trying("create", &path)
    })
    .await
}

/// Mounts a local device. udev's helpers hold a new one for a moment, so "busy" is tried again.
pub async fn mount(command: &Command, path: &Path) -> Result<()> {
    make_mount_point(path).await?;
    let attempt = || async {
        let result = command.run().await;
        // systemd may have got there first, from fstab.
        if Mounts::read().await?.at(path).is_some() {
            return Ok(());
        }
        let failure = Failure::new(Cause::MountFailed, format!("cannot mount {}.", path.display()))
            .fix("see `dmesg` for the kernel's reason, and check the entry's `options`.");
        Err(result.err().iter().fold(failure, Failure::because))
    };
    let busy = |failure: &Failure| failure.details.iter().any(|line| line.contains("busy"));
    crate::host::retry::persist(Duration::from_secs(5), attempt, busy).await
}

/// Copies the directory that a new filesystem is about to cover onto it.
///
/// The copy is made under another name and moved into place whole, so that a repeat after a crash neither keeps a
/// partial file nor replaces one that has been written since.
pub async fn fill(kind: &str, device: &str, uuid: Uuid, covered: &Path) -> Result<()> {
    make_mount_point(covered).await?;
    let staging = PathBuf::from(format!("{}/new-{uuid}", crate::host::RUN_DIRECTORY));
    let incoming = staging.join(".pcboot-incoming");
    if Mounts::read().await?.at(&staging).is_none() {
        mount(&mount_command(kind, &options(kind, None), device, &staging.to_string_lossy()), &staging).await?;
    }
    let leftover = incoming.clone();
    blocking(move || files::if_exists(fs::remove_dir_all(&leftover)).while_trying("remove", &leftover)).await?;
    Command::new(CP).args(["-a", "-x", "-T"]).arg(covered.display()).arg(incoming.display()).run().await?;
    let (root, covered) = (staging.clone(), covered.to_owned());
    blocking(move || move_into_place(&incoming, &root, &covered).while_trying("copy", &covered)).await?;
    Command::new(UMOUNT).arg(staging.display()).run().await?;
    fs::remove_dir(&staging).while_trying("remove", &staging)
}

fn move_into_place(incoming: &Path, root: &Path, covered: &Path) -> io::Result<()> {
    let directory = File::open(root)?;
    nix::unistd::syncfs(&directory)?;
    for entry in fs::read_dir(incoming)?.collect::<io::Result<Vec<_>>>()? {
        let target = root.join(entry.file_name());
        if files::if_exists(target.symlink_metadata())?.is_none() {
            fs::rename(entry.path(), target)?;
        }
    }
    fs::remove_dir_all(incoming)?;
    files::copy_attributes(covered, &directory)
}

pub async fn set_mode(path: &Path, mode: Mode) -> Result<()> {
    let path = path.to_owned();
    let attempt = move |root: File| root.set_permissions(Permissions::from_mode(mode.0)).and_then(|()| root.sync_all());
    blocking(move || File::open(&path).and_then(attempt).while_trying("set the mode of", &path)).await
}
