//! What nodes have measured: one file of `slurmd -C` output for each. Reports are data, never configuration.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::failure::{Cause, Failure, Result};
use crate::host::command::Command;
use crate::host::programs::SLURMD;
use crate::host::{blocking, files};
use crate::ids::{InstanceType, Mib};

const MAX_BYTES: u64 = 16 << 10;
/// No machine that runs Slurm is outside this range.
const PLAUSIBLE: std::ops::RangeInclusive<u64> = 64..=(64 << 20);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Report {
    pub memory: Mib,
    pub instance_type: Option<InstanceType>,
    pub topology: Option<Topology>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Topology {
    pub sockets: u32,
    pub cores_per_socket: u32,
    pub threads_per_core: u32,
}

impl Topology {
    pub fn cores(self) -> u32 {
        self.sockets * self.cores_per_socket
    }
}

impl Report {
    /// Reads by key, since Slurm's versions differ in what else they print. The error says what is wrong.
    pub fn parse(text: &str) -> std::result::Result<Self, &'static str> {
        let values = |key: &'static str| {
            let pairs = text.split_whitespace().filter_map(|word| word.split_once('='));
            pairs.filter(move |(name, _)| name.eq_ignore_ascii_case(key)).map(|(_, value)| value)
        };
        let memory = match values("RealMemory").collect::<Vec<_>>()[..] {
            [] => return Err("it has no RealMemory"),
            [value] => value.parse().ok().filter(|mib| PLAUSIBLE.contains(mib)),
            _ => return Err("it has more than one RealMemory"),
        };
        let count =
            |key| values(key).next().and_then(|text| text.parse::<u32>().ok()).filter(|n| (1..=1024).contains(n));
        let topology = || {
            let sockets = count("Boards").unwrap_or(1) * count("SocketsPerBoard")?;
            Some(Topology {
                sockets,
                cores_per_socket: count("CoresPerSocket")?,
                threads_per_core: count("ThreadsPerCore")?,
            })
        };
        Ok(Self {
            topology: topology(),
            memory: Mib(memory.ok_or("its RealMemory is not a plausible number of MiB")?),
            instance_type: values("InstanceType").next().and_then(|name| name.parse().ok()),
        })
    }

    /// This machine's own report, and its text. The uptime is left out, so that the text stays the same.
    pub async fn measure(instance_type: Option<&str>) -> Result<(Self, String)> {
        let output = Command::new(SLURMD).arg("-C").run().await?;
        let lines = output.lines().filter(|line| !line.starts_with("UpTime=")).map(str::to_owned);
        let text: String =
            lines.chain(instance_type.map(|name| format!("InstanceType={name}"))).map(|line| line + "\n").collect();
        Self::parse(&text).map(|report| (report, text.clone())).map_err(|why| {
            Failure::new(Cause::CommandFailed, format!("cannot use the output of `slurmd -C`: {why}.")).detail(&text)
        })
    }
}

/// Each node's report, or why it was set aside.
#[derive(Debug, Clone, Default)]
pub struct Reports(pub HashMap<String, std::result::Result<Report, String>>);

impl Reports {
    pub async fn read(directory: PathBuf) -> Result<Self> {
        blocking(move || {
            let reports = files::names_in(&directory)?.into_iter().map(|name| {
                let report = read_one(&directory.join(&name));
                (name, report)
            });
            Ok(Self(reports.collect()))
        })
        .await
    }
}

pub fn set_aside(node: &str, why: &str) -> String {
    format!("the report of {} is set aside: {why}.", node.escape_debug())
}

fn read_one(path: &Path) -> std::result::Result<Report, String> {
    let bytes = files::read_untrusted(path, MAX_BYTES).map_err(|error| error.to_string())?;
    Ok(Report::parse(&encoding_rs::UTF_8.decode(&bytes).0)?)
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::fs;

    #[test]
    fn every_version_of_slurmd_is_understood() {
        for text in [
            "ClusterName=(null) NodeName=n CPUs=16 Boards=1 RealMemory=63622 TmpDisk=20000\nUpTime=0-00:01:02\n",
            "NodeName=n CPUs=16 Boards=1 SocketsPerBoard=1 CoresPerSocket=8 ThreadsPerCore=2 RealMemory=63622\r\n",
            "NodeName=n RealMemory=63622 Gres=gpu:a100:8\nFound gpu:a100:8 with Autodetect=nvidia (Substring of gpu name may be used instead)\n",
            "NodeName=n CPUs=16 RealMemory=63622 Parameters=l3cache_as_socket\n",
        ] {
            assert_eq!(Report::parse(text).unwrap().memory, Mib(63622));
        }
    }

    #[tokio::test]
    async fn only_small_regular_files_with_a_plausible_number_count() {
        let directory = tempfile::tempdir().unwrap();
        let at = |name: &str| directory.path().join(name);
        let long = format!("RealMemory=973{}", " ".repeat(20_000));
        for (name, text) in
            [("good", "RealMemory=973"), ("tiny", "RealMemory=1"), ("text", "RealMemory=4G"), ("long", &long)]
        {
            fs::write(at(name), text).unwrap();
        }
        std::os::unix::fs::symlink(at("good"), at("link")).unwrap();
        nix::unistd::mkfifo(&at("pipe"), nix::sys::stat::Mode::S_IRWXU).unwrap();

        let reports = Reports::read(directory.path().into()).await.unwrap().0;

        assert_eq!(reports.len(), 6);
        assert_eq!(
            reports.iter().filter(|(_, report)| report.is_ok()).map(|(name, _)| name).collect::<Vec<_>>(),
            ["good"]
        );
    }
}
