//! The actions that many steps share.

use std::path::PathBuf;

use super::{Action, Description};
use crate::config::Mode;
use crate::failure::Result;
use crate::host::command::Command;
use crate::host::files::{self, Edit};
use crate::host::{blocking, systemd};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    Run(Command),
    Edit(Edit),
    MakeDirectory(PathBuf, Mode),
    /// `systemctl VERB UNIT`, with the unit's log if it fails.
    Service(&'static str, &'static str),
}

impl Change {
    pub fn reload_systemd() -> Self {
        Self::Run(systemd::systemctl(["daemon-reload"]))
    }

    /// Enables those of the units that need it. That reloads systemd too, so it stands in for a reload that is due.
    pub fn enable(units: &[&systemd::Unit], reload_due: bool) -> Option<Self> {
        let names: Vec<_> = units.iter().filter(|unit| unit.needs_enabling).map(|unit| unit.name).collect();
        if names.is_empty() {
            reload_due.then(Self::reload_systemd)
        } else {
            Some(Self::Run(systemd::systemctl(["enable"]).args(names)))
        }
    }

    pub fn start(unit: &systemd::Unit) -> Option<Self> {
        (!unit.active).then_some(Self::Service("start", unit.name))
    }

    pub async fn apply(&self) -> Result<()> {
        match self.clone() {
            Self::Run(command) => command.run().await.map(drop),
            Self::Edit(edit) => edit.apply().await,
            Self::MakeDirectory(path, mode) => blocking(move || files::create_directory(&path, mode.0)).await,
            Self::Service(verb, unit) => match systemd::systemctl([verb, unit]).run().await {
                Ok(_) => Ok(()),
                Err(inner) => Err(systemd::failure(unit, format!("{unit} would not {verb}.")).await.because(&inner)),
            },
        }
    }
}

impl Action for Change {
    fn describe(&self) -> Description {
        match self {
            Self::Run(command) => Description::new(command),
            Self::Edit(edit) => Description::new(edit.path().display()).with(edit.diff()),
            Self::MakeDirectory(path, mode) => {
                Description::new(format!("{}: new directory, mode {mode}", path.display()))
            }
            Self::Service(verb, unit) => Description::new(systemd::systemctl([verb, unit])),
        }
    }
}
