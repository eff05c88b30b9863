//! Child processes that cannot outlive their owner.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Seek, Write};
use std::os::unix::fs::FileExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::{LazyLock, Mutex, mpsc};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use crate::wait::poll;

/// A command that the kernel kills if this process dies.
pub(crate) fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new("setpriv");
    // An ordinary user's PATH lacks mkfs.
    command.env("PATH", format!("{}:/usr/sbin:/sbin", std::env::var("PATH").unwrap_or_default()));
    command.args(["--pdeathsig", "KILL"]).arg(program);
    command
}

/// Runs a command to its end, and fails with its output unless it succeeds.
pub(crate) fn run(command: Command, limit: Duration) -> Result<()> {
    let what = format!("{:?}", command.get_args().skip(2).collect::<Vec<_>>());
    let process = Process::spawn(command, b"")?;
    let status = process.wait(&what, limit)?;
    ensure!(status.success(), "{what}: {status} (has scripts/setup run?)\n{}{}", process.stdout(), process.stderr());
    Ok(())
}

/// A running child, killed when dropped. Its streams are unnamed files, so it never blocks on a full pipe.
pub(crate) struct Process {
    child: Mutex<Child>,
    stdout: File,
    stderr: File,
}

impl Process {
    pub fn spawn(mut command: Command, input: &[u8]) -> Result<Self> {
        let (mut stdin, stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?, tempfile::tempfile()?);
        stdin.write_all(input)?;
        stdin.rewind()?;
        command.stdin(stdin).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
        let child = spawn_from_lasting_thread(command).context("starting setpriv, which is part of util-linux")?;
        Ok(Self { child: Mutex::new(child), stdout, stderr })
    }

    /// How the child ended, if it has.
    pub fn status(&self) -> Result<Option<ExitStatus>> {
        Ok(self.child.lock().unwrap().try_wait()?)
    }

    pub fn wait(&self, what: &str, limit: Duration) -> Result<ExitStatus> {
        poll(what, limit, || self.status())
            .with_context(|| format!("output so far:\n{}{}", self.stdout(), self.stderr()))
    }

    pub fn kill(&self) {
        let mut child = self.child.lock().unwrap();
        // These fail only if the child is gone already.
        let _ = child.kill();
        let _ = child.wait();
    }

    pub fn stdout(&self) -> String {
        text(&self.stdout)
    }

    pub fn stderr(&self) -> String {
        text(&self.stderr)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

/// Reads a file without moving the offset that the child shares.
fn text(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().map_or(0, |metadata| metadata.len() as usize)];
    match file.read_exact_at(&mut bytes, 0) {
        Ok(()) => String::from_utf8_lossy(&bytes).into_owned(),
        Err(error) => format!("(unreadable output: {error})"),
    }
}

/// The parent-death signal fires when the spawning *thread* ends, so one thread that never ends does all spawning.
fn spawn_from_lasting_thread(command: Command) -> io::Result<Child> {
    type Order = (Command, mpsc::Sender<io::Result<Child>>);
    static SPAWNER: LazyLock<mpsc::Sender<Order>> = LazyLock::new(|| {
        let (sender, orders) = mpsc::channel::<Order>();
        std::thread::spawn(move || {
            for (mut command, reply) in orders {
                let _ = reply.send(command.spawn());
            }
        });
        sender
    });
    let (reply, result) = mpsc::channel();
    SPAWNER.send((command, reply)).expect("the spawner never ends");
    result.recv().expect("the spawner always replies")
}
