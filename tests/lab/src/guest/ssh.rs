//! Commands in a guest.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::console::Console;
use crate::process::{self, Process};
use crate::wait::{PATIENCE, poll};

/// The script travels on stdin. On the command line, it would be found by its own `pgrep -f`.
const RUN_STDIN: &str = r#"IFS= read -rd '' lab_script; eval "$lab_script""#;

#[derive(Clone, Debug)]
pub struct Output {
    /// 255 if the connection was lost.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

/// A script that is running in a guest. Dropping it closes its connection.
pub struct Job {
    process: Process,
    what: String,
    console: Console,
}

impl Job {
    /// Waits up to ten minutes for the script to end.
    pub fn wait(self) -> Result<Output> {
        self.wait_up_to(Duration::from_secs(600))
    }

    pub fn wait_up_to(self, limit: Duration) -> Result<Output> {
        let status = self.console.explain(self.process.wait(&self.what, limit))?;
        Ok(Output { code: status.code().unwrap_or(255), stdout: self.process.stdout(), stderr: self.process.stderr() })
    }

    pub(super) fn succeed(self) -> Result<String> {
        let what = self.what.clone();
        let Output { code, stdout, stderr } = self.wait()?;
        ensure!(code == 0, "{what} exited with {code}\n--- stdout\n{stdout}--- stderr\n{stderr}");
        Ok(stdout.trim().into())
    }
}

pub(super) struct Ssh {
    port: u16,
    key: PathBuf,
    control: PathBuf,
    console: Console,
    /// The connection that root's commands share, since a new one costs most of a second.
    master: Option<Process>,
}

impl Ssh {
    pub fn new(port: u16, key: PathBuf, control: PathBuf, console: Console) -> Self {
        Self { port, key, control, console, master: None }
    }

    pub fn arguments(&self, user: &str) -> Vec<String> {
        let options = "-F /dev/null -o BatchMode=yes -o IdentitiesOnly=yes -o IdentityAgent=none -o LogLevel=ERROR \
                       -o StrictHostKeyChecking=no -o UserKnownHostsFile=/dev/null -o ConnectTimeout=60";
        let rest = format!("-p {} {user}@127.0.0.1 -i", self.port);
        options.split(' ').chain(rest.split(' ')).map(String::from).chain([self.key.display().to_string()]).collect()
    }

    pub fn connect(&mut self) -> Result<()> {
        self.disconnect();
        let mut command = process::command("ssh");
        command.args(["-M", "-N", "-S"]).arg(&self.control).args(self.arguments("root"));
        let master = Process::spawn(command, b"")?;
        poll("ssh to log in", PATIENCE, || {
            ensure!(master.status()?.is_none(), "ssh failed: {}", master.stderr());
            Ok(self.control.exists().then_some(()))
        })?;
        self.master = Some(master);
        Ok(())
    }

    pub fn disconnect(&mut self) {
        self.master = None;
        // A killed master leaves its socket behind.
        let _ = std::fs::remove_file(&self.control);
    }

    /// Runs a script as root over the shared connection, or as `login` over a new one.
    pub fn script(&self, login: Option<&str>, script: &str) -> Result<Job> {
        self.start(login, RUN_STDIN, script.as_bytes(), format!("`{script}`"))
    }

    pub fn write(&self, path: &str, bytes: &[u8]) -> Result<()> {
        let quoted = shlex::try_quote(path).context("quoting the path")?;
        let remote = format!(r#"mkdir -p "$(dirname {quoted})" && cat >{quoted}"#);
        self.start(None, &remote, bytes, format!("writing {path}"))?.succeed().map(drop)
    }

    fn start(&self, login: Option<&str>, remote: &str, input: &[u8], what: String) -> Result<Job> {
        ensure!(self.master.is_some(), "{what}: the guest is off, or wait_ready has not been called");
        let mut command = process::command("ssh");
        if login.is_none() {
            command.arg("-S").arg(&self.control);
        }
        command.args(self.arguments(login.unwrap_or("root"))).arg(remote);
        Ok(Job { process: Process::spawn(command, input)?, what, console: self.console.clone() })
    }
}
