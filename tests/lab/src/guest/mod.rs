//! Debian under QEMU, playing an instance.

mod ami;
mod console;
pub(crate) mod image;
mod qemu;
pub(crate) mod ssh;

use std::path::Path;

use anyhow::{Context, Result};

use crate::cloud::instance::{Instance, InstanceRecord};
use crate::process::Process;
use crate::wait::{PATIENCE, poll};
use qemu::{Hardware, check_running};
use ssh::{Job, Output, Ssh};

/// What changes while an instance is stopped.
#[derive(Clone, Copy, Debug, Default)]
pub struct Restart {
    /// Reverses the order in which the kernel numbers the disks, root included.
    pub shuffle_disks: bool,
    pub wipe_instance_store: bool,
}

/// A running instance. Scripts are bash, and run as root. Dropping the guest cuts its power.
pub struct Guest {
    // Fields drop in this order: the processes end before the cloud gives up its turn and its files.
    ssh: Ssh,
    qemu: Process,
    hardware: Hardware,
    disks_reversed: bool,
    /// How many of the console's announcements of sshd belong to earlier boots.
    earlier_ssh_starts: usize,
}

impl Guest {
    /// Boots with a DEB of `binary` installed, and returns when ssh answers. User-data may still be to run.
    pub fn boot(instance: &Instance, binary: impl AsRef<Path>) -> Result<Self> {
        let mut guest = Self::start(instance, binary)?;
        guest.wait_ready()?;
        Ok(guest)
    }

    /// Like `boot`, but returns at once. Commands need `wait_ready` first.
    pub fn start(instance: &Instance, binary: impl AsRef<Path>) -> Result<Self> {
        let hardware = Hardware::create(instance, binary.as_ref())?;
        let (qemu, ssh) = hardware.power_on(false)?;
        Ok(Self { ssh, qemu, hardware, disks_reversed: false, earlier_ssh_starts: 0 })
    }

    pub fn wait_ready(&mut self) -> Result<()> {
        let console = &self.hardware.console;
        let listening = poll("the guest to boot", PATIENCE, || {
            check_running(&self.qemu)?;
            Ok((console.ssh_starts() > self.earlier_ssh_starts).then_some(()))
        });
        console.explain(listening.and_then(|()| self.ssh.connect()))
    }

    /// Runs a script, whatever its exit code.
    pub fn run(&self, script: &str) -> Result<Output> {
        self.spawn(script)?.wait()
    }

    /// Runs a script under `set -euo pipefail`, and returns its trimmed stdout if it succeeds.
    pub fn sh(&self, script: &str) -> Result<String> {
        self.spawn(&format!("set -euo pipefail; {script}"))?.succeed()
    }

    pub fn spawn(&self, script: &str) -> Result<Job> {
        self.ssh.script(None, script)
    }

    /// Logs in afresh as `user`, so it also shows that the user still can.
    pub fn run_as(&self, user: &str, script: &str) -> Result<Output> {
        self.ssh.script(Some(user), script)?.wait()
    }

    /// Writes a file, and makes its directory if need be.
    pub fn write(&self, path: &str, bytes: impl AsRef<[u8]>) -> Result<()> {
        self.ssh.write(path, bytes.as_ref())
    }

    /// Runs a script again and again until it succeeds.
    pub fn wait_until(&self, condition: &str) -> Result<()> {
        let mut last = String::new();
        let result = poll(&format!("`{condition}`"), PATIENCE, || {
            check_running(&self.qemu)?;
            let output = self.run(condition)?;
            last = output.stdout + &output.stderr;
            Ok((output.code == 0).then_some(()))
        });
        self.hardware.console.explain(result.with_context(|| format!("last output {last:?}")))
    }

    /// Everything written to the serial console since the first boot.
    pub fn console(&self) -> String {
        self.hardware.console.text()
    }

    /// A command line that gives a person a root shell, until the guest restarts.
    pub fn ssh_command(&self) -> String {
        let arguments = self.ssh.arguments("root");
        format!("ssh {}", shlex::try_join(arguments.iter().map(String::as_str)).expect("paths hold no NUL"))
    }

    /// Reboots in good order, and returns when ssh answers again.
    pub fn reboot(&mut self) -> Result<()> {
        self.earlier_ssh_starts = self.hardware.console.ssh_starts();
        self.shut_down("reboot")?;
        self.wait_ready()
    }

    /// Stops the guest dead. Only what it had flushed is sure to survive.
    pub fn cut_power(&mut self) -> Result<()> {
        self.qemu.kill();
        self.wait_off()
    }

    /// Powers off in good order.
    pub fn stop(&mut self) -> Result<()> {
        self.shut_down("poweroff")?;
        self.wait_off()
    }

    /// Waits for the guest to power itself off, which stops or terminates the instance.
    pub fn wait_off(&mut self) -> Result<()> {
        self.hardware.console.explain(self.qemu.wait("the guest to power off", PATIENCE))?;
        self.ssh.disconnect();
        let terminates =
            |record: &mut InstanceRecord| record.origin.as_ref().is_some_and(|origin| origin.shutdown_terminates);
        self.set_state(if self.hardware.instance.with_record(terminates) { "terminated" } else { "stopped" });
        Ok(())
    }

    /// Stops the guest if it is running, starts it on the same root disk and volumes, and returns when ssh answers.
    pub fn restart(&mut self, restart: Restart) -> Result<()> {
        if self.qemu.status()?.is_none() {
            self.stop()?;
        }
        if restart.wipe_instance_store {
            self.hardware.wipe_instance_store()?;
        }
        self.disks_reversed ^= restart.shuffle_disks;
        self.earlier_ssh_starts = self.hardware.console.ssh_starts();
        self.set_state("running");
        (self.qemu, self.ssh) = self.hardware.power_on(self.disks_reversed)?;
        self.wait_ready()
    }

    fn shut_down(&self, target: &str) -> Result<()> {
        // The exit code says nothing: the connection may be cut before it arrives.
        self.run(&format!("systemctl start --no-block --job-mode=replace-irreversibly {target}.target")).map(drop)
    }

    fn set_state(&self, state: &str) {
        let instance = &self.hardware.instance;
        instance.cloud.set_instance_state(instance, state);
    }
}
