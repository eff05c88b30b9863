//! A service of pcboot's, and the timer or path unit that starts it. So pcboot needs no daemon.

use super::change::{Change, Managed};
use crate::failure::Result;
use crate::host::files::Snapshot;
use crate::host::systemd::{self, Unit};

pub struct Triggered {
    trigger: Managed,
    service: Snapshot,
}

/// The text of a timer that fires at once, and then half a minute after each run.
pub fn timer(description: &str) -> String {
    format!(
        "[Unit]\nDescription={description}\n[Timer]\nOnActiveSec=0\nOnUnitInactiveSec=30s\nAccuracySec=1s\n\
         [Install]\nWantedBy=timers.target\n"
    )
}

impl Triggered {
    pub async fn observe(trigger: &'static str) -> Result<Self> {
        let service = Snapshot::take(systemd::unit_file(trigger).with_extension("service"));
        let (trigger, service) = tokio::try_join!(Managed::own(trigger), service)?;
        Ok(Self { trigger, service })
    }

    pub fn unit(&self) -> &Unit {
        &self.trigger.unit
    }

    /// Gives the trigger's file and the service's these texts.
    pub fn files(&self, [trigger, service]: [String; 2]) -> Vec<Change> {
        [self.service.edit(service), self.trigger.file.edit(trigger)].into_iter().flatten().map(Change::Edit).collect()
    }

    /// Also enables and starts the trigger.
    pub fn install(&self, texts: [String; 2]) -> Vec<Change> {
        let mut changes = self.files(texts);
        changes.extend(Change::enable(&[self.unit()], !changes.is_empty() || self.unit().needs_reload));
        changes.extend(Change::start(self.unit()));
        changes
    }

    pub fn withdraw(&self) -> Vec<Change> {
        self.service.edit("").map(Change::Edit).into_iter().chain(self.trigger.withdraw()).collect()
    }
}
