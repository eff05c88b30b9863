//! The timer that runs `pcboot fleet keep`.

use crate::failure::Result;
use crate::host::files::Snapshot;
use crate::host::{ENVIRONMENT_FILE, systemd};
use crate::steps::change::{Change, Managed};

pub struct Keeper {
    pub timer: Managed,
    service: Snapshot,
}

impl Keeper {
    pub async fn observe() -> Result<Self> {
        let service = Snapshot::take(systemd::unit_file("pcboot-fleet.service"));
        let (timer, service) = tokio::try_join!(Managed::own("pcboot-fleet.timer"), service)?;
        Ok(Self { timer, service })
    }

    pub fn files(&self) -> Vec<Change> {
        let description = "Description=Keep the fleet at its minimum, and replace dead nodes";
        let timer = format!(
            "[Unit]\n{description}\n[Timer]\nOnActiveSec=0\nOnUnitInactiveSec=30s\nAccuracySec=1s\n[Install]\nWantedBy=timers.target\n"
        );
        let service = format!(
            "[Unit]\n{description}\nAfter=slurmctld.service\n[Service]\nType=oneshot\nTimeoutStartSec=30min\n\
             EnvironmentFile=-{ENVIRONMENT_FILE}\nStandardOutput=null\nStandardError=journal\nExecStart={}\n",
            systemd::call_pcboot("fleet keep")
        );
        [self.service.edit(service), self.timer.file.edit(timer)].into_iter().flatten().map(Change::Edit).collect()
    }

    pub fn withdraw(&self) -> Vec<Change> {
        self.service.edit("").map(Change::Edit).into_iter().chain(self.timer.withdraw()).collect()
    }
}
