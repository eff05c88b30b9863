//! One run at a time.
//!
//! There are two locks, because the head must go on taking in its nodes' reports while a run is in a long hook, which
//! may itself be waiting for a node. `realmemory` alone takes only the second. Any other run takes both.

use std::fs::{self, File};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::OnceLock;
use std::time::Duration;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};

use super::{RUN_DIRECTORY, blocking, files};
use crate::failure::{Cause, Failure, IoContext, Result, list};

const RUN: &str = "lock";
const MEMORY: &str = "memory-lock";

/// Set for hooks, so that one which calls pcboot does not wait for the run that is waiting for it.
pub const HOLDER_VARIABLE: &str = "PCBOOT_RUN_PID";

/// The descriptor by which children hold the lock. If pcboot is killed, the next run so waits for the mkfs that it
/// left running.
static INHERITED: OnceLock<RawFd> = OnceLock::new();

/// A redirection for bash, by which a command that may outlive the run does not hold its lock.
pub fn closing() -> String {
    INHERITED.get().map(|descriptor| format!(" {descriptor}>&-")).unwrap_or_default()
}

#[derive(Default)]
pub struct RunLock {
    run: Option<File>,
    memory: Option<File>,
    /// Another run went first, and may have changed anything.
    pub waited: bool,
}

impl RunLock {
    pub async fn acquire(memory_only: bool, patience: Duration) -> Result<Self> {
        fs::create_dir_all(RUN_DIRECTORY).while_trying("create", RUN_DIRECTORY)?;
        let mut lock = Self::default();
        if !memory_only {
            lock.run = lock.take(RUN, patience).await?;
        }
        lock.memory = lock.take(MEMORY, patience).await?;
        if let Some(file) = &lock.run {
            fcntl(file, FcntlArg::F_SETFD(FdFlag::empty()))
                .while_trying("share", Path::new(RUN_DIRECTORY).join(RUN))?;
            INHERITED.get_or_init(|| file.as_raw_fd());
        }
        Ok(lock)
    }

    /// Lets `realmemory` run beside the rest of this run.
    pub fn admit_reports(&self) {
        let _ = self.memory.as_ref().map(File::unlock);
    }

    /// `None` if the run that started this one has it.
    async fn take(&mut self, name: &str, patience: Duration) -> Result<Option<File>> {
        let path = &Path::new(RUN_DIRECTORY).join(name);
        let mut file = open(path)?;
        if file.try_lock().is_err() {
            if std::env::var(HOLDER_VARIABLE).is_ok_and(|pid| Some(pid) == files::attribute(path)) {
                return Ok(None);
            }
            self.waited = true;
            file = wait(file, path, patience).await?;
        }
        fs::write(path, std::process::id().to_string()).while_trying("write", path)?;
        Ok(Some(file))
    }
}

impl Drop for RunLock {
    /// Closing would not do: a daemon that a child started may still have the file open.
    fn drop(&mut self) {
        let _ = self.run.as_ref().map(File::unlock);
    }
}

/// Takes some other lock, until the file is dropped.
pub async fn exclusive(path: &Path, patience: Duration) -> Result<File> {
    let file = open(path)?;
    if file.try_lock().is_ok() { Ok(file) } else { wait(file, path, patience).await }
}

/// Private, since anyone who can open the file can hold the lock.
fn open(path: &Path) -> Result<File> {
    File::options().create(true).append(true).mode(0o600).open(path).while_trying("open", path)
}

async fn wait(file: File, path: &Path, patience: Duration) -> Result<File> {
    let lock = path.to_owned();
    let holders = blocking(move || holders(&lock)).await;
    tracing::info!("waiting for another run to finish: {holders}");
    match tokio::time::timeout(patience, blocking(move || file.lock().map(|()| file))).await {
        Ok(locked) => locked.while_trying("lock", path),
        Err(_) => Err(Failure::new(Cause::Locked, format!("another run did not finish in time: {holders}."))
            .fix("wait for it or end it, then run again.")),
    }
}

/// The run that took the lock, and any process that has inherited it, as `name (pid N)`.
fn holders(path: &Path) -> String {
    let entries = |directory: &Path| fs::read_dir(directory).into_iter().flatten().flatten();
    let taker = files::attribute(path);
    list(entries(Path::new("/proc")).filter_map(|process| {
        let pid: u32 = process.file_name().to_str()?.parse().ok().filter(|pid| *pid != std::process::id())?;
        let is_lock = |fd: fs::DirEntry| fd.path().read_link().is_ok_and(|target| target == path);
        let holds = taker == Some(pid.to_string()) || entries(&process.path().join("fd")).any(is_lock);
        Some(format!("{} (pid {pid})", files::attribute(process.path().join("comm")).filter(|_| holds)?))
    }))
}
