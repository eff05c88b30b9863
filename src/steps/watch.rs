//! The units by which the head acts on its nodes' reports, with no daemon of pcboot's.

use std::path::Path;

use crate::failure::Result;
use crate::host::files::Snapshot;
use crate::host::systemd::{self, Unit};
use crate::steps::change::{Change, Managed};

pub struct Watch {
    path: Managed,
    service: Snapshot,
}

impl Watch {
    pub async fn observe() -> Result<Self> {
        let service = Snapshot::take(systemd::unit_file("pcboot-watch.service"));
        let (path, service) = tokio::try_join!(Managed::own("pcboot-watch.path"), service)?;
        Ok(Self { path, service })
    }

    pub fn unit(&self) -> &Unit {
        &self.path.unit
    }

    /// The doorbell is a level and not an edge, so a ring during the service starts it again. The pause lets nodes
    /// that boot together share one pass.
    /// Of pcboot's `commands`, only the last one's failure counts.
    pub fn files(&self, doorbell: &Path, commands: &[&str]) -> Vec<Change> {
        let (quoted, doorbell) =
            (systemd::quote(doorbell.display()), doorbell.display().to_string().replace('%', "%%"));
        let description = "Description=Act on what Slurm's nodes report";
        let line = |(index, command): (usize, &&str)| {
            format!(
                "ExecStart={}{}\n",
                if index + 1 < commands.len() { "-" } else { "" },
                systemd::call_pcboot(command)
            )
        };
        let path = format!(
            "[Unit]\n{description}\nDefaultDependencies=no\nAfter=basic.target\nConflicts=shutdown.target\nBefore=shutdown.target\n\
             [Path]\nDirectoryNotEmpty={doorbell}\n[Install]\nWantedBy=multi-user.target\n"
        );
        let service = format!(
            "[Unit]\n{description}\nAfter=slurmctld.service\n[Service]\nType=oneshot\nStartLimitInterval=0\nExecStart=/bin/sleep 1\n\
             ExecStart=/usr/bin/find {quoted} -mindepth 1 -delete\n{}",
            String::from_iter(commands.iter().enumerate().map(line))
        );
        [self.service.edit(service), self.path.file.edit(path)].into_iter().flatten().map(Change::Edit).collect()
    }
}
