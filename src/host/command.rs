//! A command as a value: what a dry run prints is what a real run starts.

use std::fmt;
use std::io;
use std::os::fd::AsFd;
use std::process::{ExitStatus, Stdio};

use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::activity;
use super::programs::Program;
use crate::config::Secrets;
use crate::failure::{Cause, Failure, IoContext, Result};

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Command {
    program: Program,
    args: Vec<String>,
    env: Vec<(&'static str, String)>,
}

pub struct Output {
    pub status: ExitStatus,
    pub stdout: String,
    pub stderr: String,
}

impl Command {
    pub fn new(program: Program) -> Self {
        Self { program, args: Vec::new(), env: Vec::new() }
    }

    pub fn arg(mut self, arg: impl fmt::Display) -> Self {
        self.args.push(arg.to_string());
        self
    }

    pub fn args<T: fmt::Display>(self, args: impl IntoIterator<Item = T>) -> Self {
        args.into_iter().fold(self, Self::arg)
    }

    pub fn env(mut self, name: &'static str, value: impl fmt::Display) -> Self {
        self.env.push((name, value.to_string()));
        self
    }

    /// For a caller with its own way to run it.
    pub fn prepare(&self) -> Result<tokio::process::Command> {
        let mut command = tokio::process::Command::new(self.program.find()?);
        command.args(&self.args).envs(self.env.iter().cloned());
        Ok(command)
    }

    /// Runs the command and returns its standard output. Any exit status but 0 is a failure.
    pub async fn run(&self) -> Result<String> {
        let output = self.output().await?;
        if output.status.success() {
            return Ok(output.stdout);
        }
        let said = if output.stderr.trim().is_empty() { &output.stdout } else { &output.stderr };
        Err(Failure::new(Cause::CommandFailed, format!("`{self}` ended with {}.", output.status)).detail(tail(said)))
    }

    /// Runs the command, whatever its exit status. Dropping the future kills its whole process group.
    pub async fn output(&self) -> Result<Output> {
        let _wait = activity::wait_for(format_args!("`{self}`"));
        let (mut command, path) = (self.prepare()?, self.program.name);
        command.env("LC_ALL", "C").stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut group = Group::spawn(&mut command).while_trying("start", path)?;
        let (mut out, mut err) = (Capture::new(group.child.stdout.take()), Capture::new(group.child.stderr.take()));
        // The command is over when it exits, even if a daemon that it left behind keeps the pipes open.
        let status = tokio::select! {
            status = group.child.wait() => status,
            _ = async { tokio::join!(out.fill(), err.fill()) } => group.child.wait().await,
        };
        let output = Output { status: status.while_trying("wait for", path)?, stdout: out.rest(), stderr: err.rest() };
        tracing::debug!(
            "{}",
            Secrets::new([]).hide_in_log(&format!("`{self}`: {} {}", output.status, tail(&output.stderr)))
        );
        Ok(output)
    }
}

impl fmt::Display for Command {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.program.name)?;
        for arg in &self.args {
            let plain = !arg.is_empty() && arg.chars().all(|c| c.is_ascii_alphanumeric() || "-_=/.,:@+%<>".contains(c));
            match shlex::try_quote(arg) {
                Ok(quoted) if !plain => write!(f, " {quoted}")?,
                _ => write!(f, " {arg}")?,
            }
        }
        Ok(())
    }
}

/// A child that leads its own process group, which is killed if the child is abandoned.
pub(super) struct Group {
    child: tokio::process::Child,
}

impl Group {
    pub fn spawn(command: &mut tokio::process::Command) -> io::Result<Self> {
        Ok(Self { child: command.stdin(Stdio::null()).process_group(0).spawn()? })
    }

    pub async fn wait(mut self) -> io::Result<ExitStatus> {
        self.child.wait().await
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // There is no id once the child has been reaped, so this cannot hit a reused one.
        if let Some(id) = self.child.id() {
            let _ = killpg(Pid::from_raw(id as i32), Signal::SIGKILL);
        }
    }
}

struct Capture<R> {
    pipe: Option<R>,
    bytes: Vec<u8>,
}

impl<R: AsyncRead + AsFd + Unpin> Capture<R> {
    fn new(pipe: Option<R>) -> Self {
        Self { pipe, bytes: Vec::new() }
    }

    async fn fill(&mut self) {
        let Some(pipe) = &mut self.pipe else { return };
        while pipe.read_buf(&mut self.bytes).await.is_ok_and(|count| count > 0) {}
    }

    /// Adds what is still in the pipe, which holds at most 64 KiB and does not block.
    fn rest(mut self) -> String {
        let mut buffer = vec![0; 1 << 16];
        let count = self.pipe.and_then(|pipe| nix::unistd::read(pipe, &mut buffer).ok());
        self.bytes.extend(&buffer[..count.unwrap_or(0)]);
        String::from_utf8_lossy(&self.bytes).into_owned()
    }
}

/// The last few lines of a program's output, for a failure's details.
pub fn tail(text: &str) -> String {
    let mut lines: Vec<_> = text.lines().rev().filter(|line| !line.trim().is_empty()).take(12).collect();
    lines.reverse();
    lines.iter().map(|line| format!("{line:.300}")).collect::<Vec<_>>().join("\n")
}
