//! One run at a time.

use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::Duration;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};

use super::{blocking, files};
use crate::failure::{Cause, Failure, IoContext, Result, list};

const PATH: &str = "/run/pcboot/lock";

/// Children inherit it, so if pcboot is killed, the next run waits for the mkfs that it left running.
pub struct RunLock(Option<File>);

/// Set for hooks, so that one which calls pcboot does not wait for the run that is waiting for it.
pub const HOLDER_VARIABLE: &str = "PCBOOT_RUN_PID";

impl RunLock {
    pub async fn acquire(patience: Duration) -> Result<Self> {
        fs::create_dir_all("/run/pcboot").while_trying("create", "/run/pcboot")?;
        // Private, since anyone who can open the file can hold the lock.
        let file = File::options().create(true).append(true).mode(0o600).open(PATH).while_trying("open", PATH)?;
        let file = match file.try_lock() {
            Ok(()) => file,
            Err(_) if std::env::var(HOLDER_VARIABLE).is_ok_and(|pid| Some(pid) == files::attribute(PATH)) => {
                return Ok(Self(None));
            }
            Err(_) => wait(file, patience).await?,
        };
        fs::write(PATH, std::process::id().to_string()).while_trying("write", PATH)?;
        fcntl(&file, FcntlArg::F_SETFD(FdFlag::empty())).while_trying("share", PATH)?;
        Ok(Self(Some(file)))
    }
}

impl Drop for RunLock {
    /// Closing would not do: a daemon that a child started may still have the file open.
    fn drop(&mut self) {
        let _ = self.0.as_ref().map(File::unlock);
    }
}

async fn wait(file: File, patience: Duration) -> Result<File> {
    let holders = blocking(holders).await;
    tracing::info!("waiting for another run to finish: {holders}");
    match tokio::time::timeout(patience, blocking(move || file.lock().map(|()| file))).await {
        Ok(locked) => locked.while_trying("lock", PATH),
        Err(_) => Err(Failure::new(Cause::Locked, format!("another run did not finish in time: {holders}."))
            .fix("wait for it or end it, then run again.")),
    }
}

/// The run that took the lock, and any process that has inherited it, as `name (pid N)`.
fn holders() -> String {
    let entries = |directory: &Path| fs::read_dir(directory).into_iter().flatten().flatten();
    let taker = files::attribute(PATH);
    list(entries(Path::new("/proc")).filter_map(|process| {
        let pid: u32 = process.file_name().to_str()?.parse().ok().filter(|pid| *pid != std::process::id())?;
        let is_lock = |fd: fs::DirEntry| fd.path().read_link().is_ok_and(|target| target == Path::new(PATH));
        let holds = taker == Some(pid.to_string()) || entries(&process.path().join("fd")).any(is_lock);
        Some(format!("{} (pid {pid})", files::attribute(process.path().join("comm")).filter(|_| holds)?))
    }))
}
