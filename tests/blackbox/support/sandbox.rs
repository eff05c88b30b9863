//! pcboot on the host, where everything that it could change is a scratch directory and AWS is on loopback.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use pcboot_lab::{Cloud, Instance, InstanceSpec, Output};
use tempfile::TempDir;

use super::{BINARY, Result};

/// Runs in a private mount namespace. It leaves no disk, no service manager and no console of the host's in sight.
const ENTER: &str = r#"
set -e
root=$1; shift
for device in null urandom; do : >"$root/dev/$device"; mount --bind /dev/$device "$root/dev/$device"; done
for directory in var/lib var/log run sys/block proc/sys/fs etc dev; do mount --no-mtab --rbind "$root/$directory" /$directory; done
cd "$root"
exec "$@"
"#;

pub struct Sandbox {
    pub cloud: Cloud,
    pub instance: Instance,
    pub env: Vec<(String, String)>,
    root: TempDir,
}

impl Sandbox {
    pub fn new() -> Result<Self> {
        let cloud = Cloud::start()?;
        let instance = cloud.add_instance(InstanceSpec::default())?;
        let sandbox = Self { env: instance.env(), cloud, instance, root: TempDir::new()? };
        for directory in ["var/lib", "var/log", "run", "sys/block", "proc/sys/fs"] {
            fs::create_dir_all(sandbox.path(directory))?;
        }
        for file in ["etc/passwd", "etc/group", "etc/ssl/certs/ca-certificates.crt"] {
            sandbox.write(file, fs::read(format!("/{file}"))?)?;
        }
        sandbox.write("dev/console", "")?;
        Ok(sandbox)
    }

    /// The scratch file that stands in for a path of the machine, given without its first slash.
    pub fn path(&self, path: &str) -> PathBuf {
        self.root.path().join(path)
    }

    pub fn write(&self, path: &str, content: impl AsRef<[u8]>) -> Result<()> {
        fs::create_dir_all(self.path(path).parent().unwrap())?;
        Ok(fs::write(self.path(path), content)?)
    }

    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_default()
    }

    /// Puts a shell script first on `PATH`.
    pub fn program(&self, name: &str, script: &str) -> Result<()> {
        // Written by a child, since a file that any thread here has had open for writing may not be executable yet.
        self.write(&format!("bin/{name}.txt"), format!("#!/bin/sh\n{script}\n"))?;
        let file = self.path(&format!("bin/{name}"));
        assert!(Command::new("cp").arg(file.with_added_extension("txt")).arg(&file).status()?.success());
        Ok(fs::set_permissions(file, fs::Permissions::from_mode(0o755))?)
    }

    pub fn spawn(&self, arguments: &str) -> Result<Running> {
        self.spawn_with(arguments, |_| ())
    }

    pub fn spawn_with(&self, arguments: &str, adjust: impl FnOnce(&mut Command)) -> Result<Running> {
        let mut command = Command::new("unshare");
        if !nix::unistd::geteuid().is_root() {
            command.args(["--map-auto", "--map-root-user"]);
        }
        command.args(["--mount", "sh", "-c", ENTER, "sh"]).arg(self.root.path());
        command.arg(BINARY).args(arguments.split(' ')).env_clear().envs(self.env.clone());
        command.env("PATH", format!("{}:/usr/bin:/bin", self.path("bin").display()));
        adjust(command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped()));
        Ok(Running(Some(command.spawn()?)))
    }

    pub fn run(&self, arguments: &str) -> Result<Output> {
        self.spawn(arguments)?.wait()
    }

    /// Runs with this text as /etc/pcboot/config.yaml.
    pub fn pcboot(&self, arguments: &str, config: &str) -> Result<Output> {
        self.write("etc/pcboot/config.yaml", config)?;
        self.run(arguments)
    }
}

pub struct Running(Option<Child>);

impl Running {
    pub fn pid(&self) -> u32 {
        self.0.as_ref().unwrap().id()
    }

    pub fn signal(&self, name: &str) -> Result<()> {
        assert!(Command::new("sh").arg("-c").arg(format!("kill -{name} {}", self.pid())).status()?.success());
        Ok(())
    }

    pub fn wait(mut self) -> Result<Output> {
        let output = self.0.take().unwrap().wait_with_output()?;
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        Ok(Output {
            code: output.status.code().unwrap_or(-1),
            stdout: text(&output.stdout),
            stderr: text(&output.stderr),
        })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(child) = &mut self.0 {
            let _ = child.kill().and_then(|()| child.wait());
        }
    }
}
