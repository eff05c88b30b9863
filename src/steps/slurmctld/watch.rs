//! The units by which the head acts on its nodes' reports, with no daemon of pcboot's.

use crate::cluster;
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
    pub fn files(&self) -> Vec<Change> {
        let (doorbell, config) = (cluster::path(cluster::DOORBELL), cluster::path(cluster::APPLIED));
        let (doorbell, description) = (doorbell.display(), "Description=Act on what Slurm's nodes report");
        let path = format!(
            "[Unit]\n{description}\nDefaultDependencies=no\nAfter=basic.target\nConflicts=shutdown.target\nBefore=shutdown.target\n\
             [Path]\nDirectoryNotEmpty={doorbell}\n[Install]\nWantedBy=multi-user.target\n"
        );
        let service = format!(
            "[Unit]\n{description}\nAfter=slurmctld.service\n[Service]\nType=oneshot\nStartLimitInterval=0\nExecStart=/bin/sleep 1\n\
             ExecStart=/usr/bin/find {doorbell} -mindepth 1 -delete\nExecStart=-{}\nExecStart={}\n",
            systemd::call_pcboot("refresh"),
            systemd::call_pcboot(&format!("step realmemory {}", config.display()))
        );
        [self.service.edit(service), self.path.file.edit(path)].into_iter().flatten().map(Change::Edit).collect()
    }
}
