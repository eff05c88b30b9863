//! `pcboot collect-logs`.

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use futures_util::future::join_all;

use super::output;
use super::source::Choice;
use crate::aws::Session;
use crate::cluster;
use crate::config::Secrets;
use crate::engine::record;
use crate::failure::{IoContext, Result};
use crate::host::command::Command;
use crate::host::programs::{DMESG, EXPORTFS, JOURNALCTL, LSBLK, SCONTROL, TAR};
use crate::host::{RUN_DIRECTORY, blocking, distro, files, systemd};
use crate::slurm::{conf, own};
use crate::storage::{exports, fstab};

/// The machine is being looked at because something is wrong with it, so anything may hang.
const PATIENCE: Duration = Duration::from_secs(10);
const MAX_BYTES: u64 = 8 << 20;

#[derive(Args)]
pub struct CollectLogs {
    #[command(flatten)]
    choice: Choice,
    /// Where to write the archive
    #[arg(long, short, value_name = "FILE", default_value = "pcboot-logs.tar.gz")]
    output: PathBuf,
}

fn paths(slurm_conf: PathBuf) -> Vec<PathBuf> {
    let fixed = [
        super::logging::FILE,
        "/var/log/cloud-init-output.log",
        "/var/log/cfn-init.log",
        "/etc/os-release",
        "/proc/mdstat",
        "/proc/self/mountinfo",
        fstab::PATH,
        exports::PATH,
    ];
    let nodes_conf = cluster::path(cluster::SLURM).join(own::NODES_CONF);
    let derived = [record::path(true), record::path(false), nodes_conf, distro::current().mdadm_conf(), slurm_conf];
    fixed.into_iter().map(PathBuf::from).chain(derived).collect()
}

fn commands() -> [(&'static str, Command); 7] {
    let units = ["pcboot*", "munge", "slurm*", "nfs-*", "nvidia-*"].map(|unit| format!("--unit={unit}"));
    [
        ("journal", Command::new(JOURNALCTL).args(["--boot", "--lines=5000"]).args(units)),
        ("fleet", Command::new(JOURNALCTL).args(["--boot", "--lines=5000", "--identifier=pcboot"])),
        ("failed-units", systemd::systemctl(["list-units", "--state=failed,activating"])),
        ("dmesg", Command::new(DMESG)),
        ("disks", Command::new(LSBLK).args(["-o", "NAME,SERIAL,MODEL,SIZE,TYPE,FSTYPE,UUID,MOUNTPOINT"])),
        ("exports", Command::new(EXPORTFS).arg("-s")),
        ("slurm-ping", Command::new(SCONTROL).arg("ping")),
    ]
}

/// What could not be had is itself worth knowing, so its reason takes its place.
async fn or_reason(work: impl Future<Output = Result<String>>) -> String {
    match tokio::time::timeout(PATIENCE, work).await {
        Ok(result) => result.unwrap_or_else(|failure| format!("{failure}\n")),
        Err(_) => format!("No answer in {} s.\n", PATIENCE.as_secs()),
    }
}

impl CollectLogs {
    pub async fn run(self, json: bool) -> Result<u8> {
        super::require_root("read the logs")?;
        let document = self.choice.find(&Session::default()).await.ok().flatten();
        let config = document.map(|document| self.choice.parse(&document));
        let known = config.clone().and_then(Result::ok).unwrap_or_default();
        let slurm_conf = conf::path(&known.slurm.clone().unwrap_or_default());
        let files = join_all(paths(slurm_conf).into_iter().map(async |path| {
            let name = path.file_name().unwrap_or_default().to_string_lossy().into_owned();
            (name, or_reason(blocking(move || files::read_end(&path, MAX_BYTES))).await)
        }));
        let outputs =
            join_all(commands().map(async |(name, command)| (format!("{name}.txt"), or_reason(command.run()).await)));
        let (mut parts, outputs) = tokio::join!(files, outputs);
        parts.extend(outputs);
        parts.push(("version.txt".into(), format!("{}\n", env!("CARGO_PKG_VERSION"))));
        // A config that cannot be read cannot be redacted either, so only its error is kept.
        parts.extend(config.map(|config| {
            (
                "config.txt".into(),
                config.map_or_else(|bad| format!("{bad}\n"), |good| format!("{:#}\n", good.redacted())),
            )
        }));

        let scratch = PathBuf::from(format!("{RUN_DIRECTORY}/logs-{}", std::process::id()));
        let result = archive(&scratch, &parts, &Secrets::of(&known), &self.output).await;
        let _ = fs::remove_dir_all(&scratch);
        result?;
        if json {
            output::json(&serde_json::json!({"archive": self.output}));
        } else {
            output::text(&format!(
                "Wrote {}. The secrets that pcboot knows of are hidden; read it before you share it.",
                self.output.display()
            ));
        }
        Ok(0)
    }
}

async fn archive(scratch: &Path, parts: &[(String, String)], secrets: &Secrets, output: &Path) -> Result<()> {
    let (directory, packed) = (scratch.join("pcboot-logs"), scratch.join("archive"));
    files::create_directories(Path::new(RUN_DIRECTORY)).while_trying("create", scratch)?;
    fs::DirBuilder::new().recursive(true).mode(0o700).create(&directory).while_trying("create", &directory)?;
    for (name, text) in parts {
        fs::write(directory.join(name), secrets.hide_in_log(text)).while_trying("write in", &directory)?;
    }
    Command::new(TAR)
        .arg("-czf")
        .arg(packed.display())
        .arg("-C")
        .arg(scratch.display())
        .arg("pcboot-logs")
        .run()
        .await?;
    let bytes = fs::read(&packed).while_trying("read", &packed)?;
    files::write(&std::path::absolute(output).while_trying("find", output)?, &bytes, 0o600)
}
