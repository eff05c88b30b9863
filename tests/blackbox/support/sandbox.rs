//! pcboot on the host, where everything that it could change is a scratch directory and AWS is on loopback.

use std::cell::RefCell;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};

use pcboot_lab::{Cloud, Instance, InstanceSpec, Output, wait_for};
use tempfile::TempDir;

use super::{BINARY, Result};

/// Runs in a private mount namespace. It leaves no disk, no service manager and no console of the host's in sight.
const ENTER: &str = r#"
set -e
root=$1; shift
for device in null urandom; do : >"$root/dev/$device"; mount --bind /dev/$device "$root/dev/$device"; done
for directory in var/lib var/log var/tmp srv opt run sys/block proc/sys/fs etc dev; do mount --no-mtab --rbind "$root/$directory" /$directory; done
cd "$root"
exec "$@"
"#;

/// Comes first where the guest image's programs replace the host's. Other users cannot reach the binary where it is.
const DEBIAN: &str = r#"
set -e
install -D /dev/null "$1/run/bin/pcboot"; mount --no-mtab --bind "$binary" "$1/run/bin/pcboot"
cp -r "$tree"/etc/* "$1/etc/"; mount --no-mtab --bind -o ro "$tree/usr" /usr
ip link set lo up
"#;

pub struct Sandbox {
    pub cloud: Cloud,
    pub instance: Instance,
    pub env: Vec<(String, String)>,
    /// The first process of namespaces that commands share, and then the relays into them.
    lasting: RefCell<Vec<Running>>,
    root: TempDir,
}

impl Sandbox {
    pub fn new() -> Result<Self> {
        Self::of(InstanceSpec::default())
    }

    fn of(spec: InstanceSpec) -> Result<Self> {
        let cloud = Cloud::start()?;
        cloud.check_digests();
        let instance = cloud.add_instance(spec)?;
        let sandbox = Self { env: instance.env(), cloud, instance, lasting: RefCell::default(), root: TempDir::new()? };
        for directory in ["var/lib", "var/log", "var/tmp", "srv", "opt", "run", "sys/block", "proc/sys/fs"] {
            fs::create_dir_all(sandbox.path(directory))?;
        }
        for file in ["etc/passwd", "etc/group", "etc/ssl/certs/ca-certificates.crt"] {
            sandbox.write(file, fs::read(format!("/{file}"))?)?;
        }
        sandbox.write("dev/console", "")?;
        sandbox.write("etc/nsswitch.conf", "hosts: files\n")?;
        sandbox.write("etc/hosts", "127.0.0.1 localhost\n")?;
        Ok(sandbox)
    }

    /// One whose commands share their processes and a network of their own, and find Debian's Slurm in /usr.
    pub fn with_debian(spec: InstanceSpec) -> Result<Self> {
        let sandbox = Self::of(spec)?;
        let mut command = unshare();
        command.args(["--net", "--pid", "--kill-child", "--mount-proc", "sh", "-c", &[DEBIAN, ENTER].concat(), "sh"]);
        // A shell reaps orphans. It ends with the test's end of its input, and takes every other process with it.
        command.arg(sandbox.root.path()).args(["bash", "-c", "touch /run/ready; cat; exit"]).stdin(Stdio::piped());
        command.env("binary", BINARY).env("tree", pcboot_lab::tree()?).env("PATH", "/usr/sbin:/usr/bin");
        sandbox.lasting.borrow_mut().push(Running(Some(command.spawn()?)));
        wait_for("the namespaces", || sandbox.path("run/ready").exists())?;
        sandbox.reach(&sandbox.instance)?;
        Ok(sandbox)
    }

    /// Relays an instance's endpoints to the same ports of the private network.
    pub fn reach(&self, instance: &Instance) -> Result<()> {
        for url in [instance.aws_url(), instance.imds_url()] {
            let port = url.rsplit(':').next().unwrap();
            let socket = self.path(&format!("run/{port}"));
            let mut outside = Command::new("setpriv");
            outside.args([
                "--pdeathsig",
                "KILL",
                "socat",
                &format!("UNIX-LISTEN:{},fork,backlog=99", socket.display()),
            ]);
            outside.arg(format!("TCP:127.0.0.1:{port},nodelay")).stderr(Stdio::null());
            self.lasting.borrow_mut().push(Running(Some(outside.spawn()?)));
            self.sh(&format!(
                "socat TCP-LISTEN:{port},bind=127.0.0.1,fork,nodelay,backlog=99 UNIX:/run/{port} >/dev/null 2>&1 &
                 until test -e /run/{port} && ss -ltn | grep -q :{port}; do sleep 0.02; done"
            ))?;
        }
        Ok(())
    }

    /// For a program that has the address built in. It is then an address of the private network's loopback.
    pub fn serve_metadata_at_its_address(&self) -> Result<()> {
        let relay = self.instance.imds_url().replace("http://127.0.0.1:", "UNIX:/run/");
        let listen = "TCP-LISTEN:80,bind=169.254.169.254,fork,nodelay";
        self.sh(&format!(
            "ip address add 169.254.169.254/32 dev lo; socat {listen} {relay} >/dev/null 2>&1 &
             until ss -ltn | grep -q 254:80; do sleep 0.02; done"
        ))
        .map(drop)
    }

    /// Runs a script under `set -e`, and returns its trimmed stdout if it succeeds.
    pub fn sh(&self, script: &str) -> Result<String> {
        let Output { code, stdout, stderr } =
            Running(Some(self.command("bash").args(["-ec", script]).spawn()?)).wait()?;
        anyhow::ensure!(code == 0, "`{script}` exited with {code}\n{stdout}{stderr}");
        Ok(stdout.trim().into())
    }

    fn command(&self, program: &str) -> Command {
        let (mut command, path) = match self.lasting.borrow().first().map(Running::pid) {
            Some(pid) => {
                let mut command = Command::new("/usr/bin/nsenter");
                command.args((!nix::unistd::geteuid().is_root()).then_some("--user"));
                command.args([
                    &format!("--target={pid}"),
                    "--mount",
                    "--net",
                    &format!("--pid=/proc/{pid}/ns/pid_for_children"),
                ]);
                command.arg(if program == BINARY { "pcboot" } else { program });
                (command, "/run/bin:/usr/sbin".into())
            }
            None => {
                let mut command = unshare();
                command.args(["sh", "-c", ENTER, "sh"]).arg(self.root.path()).arg(program);
                (command, self.path("bin"))
            }
        };
        command.env_clear().envs(self.env.clone()).env("PATH", format!("{}:/usr/bin:/bin", path.display()));
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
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
        let mut command = self.command(BINARY);
        adjust(command.args(arguments.split(' ')));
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

fn unshare() -> Command {
    let mut command = Command::new("unshare");
    if !nix::unistd::geteuid().is_root() {
        command.args(["--map-auto", "--map-root-user"]);
    }
    command.arg("--mount");
    command
}

pub struct Running(Option<Child>);

impl Running {
    pub fn pid(&self) -> u32 {
        self.0.as_ref().unwrap().id()
    }

    pub fn has_ended(&mut self) -> bool {
        self.0.as_mut().unwrap().try_wait().unwrap().is_some()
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
