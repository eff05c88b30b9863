//! cfn-hup as a daemon.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;

use nix::sys::stat::{Mode, umask};
use tokio::signal::unix::{SignalKind, signal};

use super::Conf;
use crate::aws::Session;
use crate::failure::{Cause, Failure, IoContext, Result};
use crate::host::retry::Pace;
use crate::host::systemd::systemctl;
use crate::host::{self, files};

const PID_FILE: &str = "/run/cfn-hup.pid";

/// Whether the caller expects this process to be the daemon. Templates' units come in both of systemd's kinds.
pub async fn stays_in_foreground() -> bool {
    if nix::unistd::getppid().as_raw() != 1 {
        return false;
    }
    let groups = files::attribute("/proc/self/cgroup").unwrap_or_default();
    let Some(unit) = groups.split(['/', '\n']).rfind(|name| name.ends_with(".service")) else { return true };
    !systemctl(["show", "--property=Type", unit]).run().await.is_ok_and(|kind| kind.contains("forking"))
}

fn lock() -> Result<File> {
    let file = File::options().create(true).append(true).open(PID_FILE).while_trying("open", PID_FILE)?;
    let running = |_| Failure::new(Cause::Locked, format!("cfn-hup is already running: see {PID_FILE}"));
    file.try_lock().map(|()| file).map_err(running)
}

/// Starts the daemon, and returns once it has written its pid.
pub async fn detach(directory: &Path, verbose: bool) -> Result<()> {
    drop(lock()?);
    let mut command = std::process::Command::new(host::own_path());
    // Init scripts find it by this name.
    command
        .arg0("cfn-hup")
        .args(["--foreground", "--config"])
        .arg(std::path::absolute(directory).while_trying("find", directory)?);
    command.args(verbose.then_some("--verbose")).stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let (mut child, mut pace) = (command.spawn().while_trying("start", "cfn-hup")?, Pace::new());
    while files::attribute(PID_FILE) != Some(child.id().to_string()) {
        if child.try_wait().while_trying("wait for", "cfn-hup")?.is_some() {
            return Err(Failure::new(
                Cause::ServiceFailed,
                "cfn-hup stopped as soon as it was started: see /var/log/cfn-hup.log",
            ));
        }
        pace.pause().await;
    }
    Ok(())
}

/// Polls until SIGTERM. An action that is running then is left to finish, since it may be what asked for a restart.
pub async fn serve(conf: &Conf) -> Result<()> {
    let mut termination = signal(SignalKind::terminate()).while_trying("handle", "SIGTERM")?;
    let _ = (nix::unistd::setsid(), std::env::set_current_dir("/"), fs::write("/proc/self/comm", "cfn-hup"));
    umask(Mode::from_bits_truncate(conf.umask));
    let mut file = lock()?;
    file.set_len(0)
        .and_then(|()| file.write_all(format!("{}\n", std::process::id()).as_bytes()))
        .while_trying("write", PID_FILE)?;
    let session = Session::default();
    let polling = async {
        loop {
            super::poll(conf, &session).await.unwrap_or_else(|failure| tracing::error!("{}", failure.message));
            tokio::time::sleep(conf.interval).await;
        }
    };
    tokio::select! {
        () = polling => {}
        _ = termination.recv() => tracing::info!("Shutting down cfn-hup"),
    }
    files::remove(Path::new(PID_FILE))
}
