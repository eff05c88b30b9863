//! Waiting for conditions, always with a deadline.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

/// Long enough for an emulated guest that shares its cores with a compiler.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

/// Returns once `condition` holds, or fails after two minutes, naming `what` it waited for.
pub fn wait_for(what: &str, mut condition: impl FnMut() -> bool) -> Result<()> {
    poll(what, PATIENCE, || Ok(condition().then_some(())))
}

/// Calls `attempt` until it yields a value or an error.
pub(crate) fn poll<T>(what: &str, limit: Duration, mut attempt: impl FnMut() -> Result<Option<T>>) -> Result<T> {
    let start = Instant::now();
    loop {
        if let Some(value) = attempt().with_context(|| format!("waiting for {what}"))? {
            return Ok(value);
        }
        ensure!(start.elapsed() < limit, "gave up waiting for {what} after {} s", limit.as_secs());
        // Short waits end promptly, and long ones leave the processor to the guests.
        std::thread::sleep((start.elapsed() / 20).clamp(Duration::from_millis(2), Duration::from_millis(100)));
    }
}

/// Takes an exclusive lock, which lasts until the file is dropped. A whole test suite may be ahead in the queue.
pub(crate) fn lock(path: &Path) -> Result<File> {
    // Opening for reading comes first because the file may belong to another user.
    let file = File::open(path).or_else(|_| File::create(path)).with_context(|| path.display().to_string())?;
    poll(&format!("the lock on {}", path.display()), Duration::from_secs(2 * 3600), || match file.try_lock() {
        Ok(()) => Ok(Some(())),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error.into()),
    })?;
    Ok(file)
}
