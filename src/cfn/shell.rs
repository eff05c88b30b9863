//! Running a command, with its output in the log.

use std::process::ExitStatus;

use tokio::process::Command;

use super::log::COMMANDS;
use crate::config::Secrets;
use crate::failure::{Cause, Failure, IoContext, Result};
use crate::host::transcript;

pub struct Ended {
    pub status: ExitStatus,
    tail: String,
}

impl Ended {
    /// Unless it succeeded, a failure with this message and the end of its output.
    pub fn or_fail(&self, message: impl Into<String>) -> Result<()> {
        let failure = Failure::new(Cause::CommandFailed, message).detail(format!("It ended with {}.", self.status));
        if self.status.success() { Ok(()) } else { Err(failure.detail(&self.tail)) }
    }
}

pub fn script(text: &str) -> Command {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", text]);
    command
}

/// `title` names it in the log, since the command itself may hold a secret.
pub async fn run(title: &str, command: Command) -> Result<Ended> {
    tracing::info!(target: COMMANDS, "{}", "=".repeat(60));
    tracing::info!(target: COMMANDS, "{title}");
    let log = |line: &str| tracing::info!(target: COMMANDS, "\t{line}");
    let program = command.as_std().get_program().to_owned();
    let start = |command: &mut Command| command.spawn().map(|mut child| async move { child.wait().await });
    let (status, tail) =
        transcript::run(command, Secrets::new([]), log, start).await.while_trying("start", &program)?;
    let status = status.while_trying("wait for", &program)?;
    match status.code() {
        Some(0) => tracing::info!(target: COMMANDS, "Completed successfully."),
        Some(code) => tracing::error!(target: COMMANDS, "Exited with error code {code}"),
        None => tracing::error!(target: COMMANDS, "Ended with {status}"),
    }
    Ok(Ended { status, tail })
}
