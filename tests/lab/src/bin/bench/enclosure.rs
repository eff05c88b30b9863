//! Namespaces in which programs can be timed on the host: no network but loopback, and scratch files for the machine's.

use std::fs::{self, Permissions};
use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use pcboot_lab::Instance;

const MARK: &str = "PCBOOT_BENCH_ENCLOSED";
const ENTER: &str = r#"
set -e
root=$1; shift
ip link set lo up
ip address add 169.254.169.254/32 dev lo
for directory in var/lib var/log srv run; do mkdir -p "$root/$directory"; mount --no-mtab --bind "$root/$directory" /$directory; done
if [ -e /dev/console ]; then mount --no-mtab --bind /dev/null /dev/console; fi
exec "$@"
"#;

/// Does `work` in a copy of this program that is inside the namespaces.
pub fn enclosed(binary: &str, part: &str, work: fn(&str) -> Result<()>) -> Result<()> {
    if std::env::var_os(MARK).is_some() {
        return work(binary);
    }
    let root = tempfile::tempdir()?;
    let mut command = Command::new("unshare");
    if root.path().metadata()?.uid() != 0 {
        command.args(["--map-auto", "--map-root-user"]);
    }
    command.args(["--net", "--mount", "sh", "-c", ENTER, "sh"]).arg(root.path());
    ensure!(command.arg(std::env::current_exe()?).args([binary, "1", "1", part]).env(MARK, "1").status()?.success());
    Ok(())
}

/// For programs that have the metadata address built in. Inside the namespaces, it is one of loopback's.
pub fn serve_metadata_at_its_address(instance: &Instance) -> Result<()> {
    let listener = TcpListener::bind("169.254.169.254:80")?;
    let server = instance.imds_url().replace("http://", "");
    let pipe = |from: &TcpStream, to: &TcpStream| -> io::Result<()> {
        let (mut from, mut to) = (from.try_clone()?, to.try_clone()?);
        to.set_nodelay(true)?;
        std::thread::spawn(move || io::copy(&mut from, &mut to).and_then(|_| to.shutdown(Shutdown::Write)));
        Ok(())
    };
    std::thread::spawn(move || {
        listener.incoming().try_for_each(|client| {
            let (client, server) = (client?, TcpStream::connect(&server)?);
            pipe(&client, &server).and(pipe(&server, &client))
        })
    });
    Ok(())
}

/// Where stand-ins for Slurm's programs are, since the host has no controller.
const STAND_INS: &str = "/srv/bin";

/// Makes them. They give Slurm's version, and /srv/nodes as its nodes.
pub fn stand_in_for_slurm() -> Result<()> {
    let script = "#!/bin/sh\ncase $* in *nodes) cat /srv/nodes ;; *) echo slurm 24.11.5 ;; esac\n";
    fs::create_dir(STAND_INS)?;
    for path in ["slurmctld", "scontrol"].map(|name| format!("{STAND_INS}/{name}")) {
        fs::write(&path, script).and_then(|()| fs::set_permissions(&path, Permissions::from_mode(0o755)))?;
    }
    Ok(())
}

/// Times pcboot as on this instance.
pub fn timed_on(instance: &Instance, binary: &str, arguments: &[&str]) -> Result<Duration> {
    let path = format!("{STAND_INS}:/usr/sbin:/usr/bin");
    timed(Command::new(binary).args(arguments).env_clear().envs(instance.env()).env("PATH", path))
}

pub fn timed(command: &mut Command) -> Result<Duration> {
    let start = Instant::now();
    let output = command.stdin(Stdio::null()).stdout(Stdio::null()).output()?;
    ensure!(output.status.success(), "{command:?}: {}", String::from_utf8_lossy(&output.stderr));
    Ok(start.elapsed())
}
