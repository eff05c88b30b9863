//! The actions that many steps share.

use std::path::PathBuf;

use super::{Action, Description};
use crate::cluster;
use crate::config::Mode;
use crate::failure::Result;
use crate::host::blocking;
use crate::host::command::Command;
use crate::host::directory::Directory;
use crate::host::files::{self, Edit, Snapshot};
use crate::host::systemd::{self, Unit};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Change {
    Run(Command),
    Edit(Edit),
    /// One that exists is left as it is.
    CreateDirectory(Directory),
    EnforceDirectory(Directory),
    Link {
        link: PathBuf,
        target: PathBuf,
    },
    /// A private file of the cluster directory, whose content is not shown.
    Publish(&'static str, Vec<u8>),
    /// A public file of the cluster directory that is for pcboot to read, and so is not shown either.
    Record(&'static str, Vec<u8>),
    /// Makes the file by which a node calls on its head.
    Ring(PathBuf),
    /// `systemctl VERB UNIT`, with the unit's log if it fails.
    Service(&'static str, &'static str),
}

impl Change {
    pub fn reload_systemd() -> Self {
        Self::Run(systemd::systemctl(["daemon-reload"]))
    }

    /// Enables those of the units that need it. That reloads systemd too, so it stands in for a reload that is due.
    pub fn enable(units: &[&Unit], reload_due: bool) -> Option<Self> {
        let names: Vec<_> = units.iter().filter(|unit| unit.needs_enabling).map(|unit| unit.name).collect();
        if names.is_empty() {
            reload_due.then(Self::reload_systemd)
        } else {
            // Debian would otherwise update SysV links too, and reload several times over.
            Some(Self::Run(systemd::systemctl(["enable"]).args(names).env("SYSTEMCTL_SKIP_SYSV", 1)))
        }
    }

    pub fn start(unit: &Unit) -> Option<Self> {
        (!unit.active).then_some(Self::Service("start", unit.name))
    }

    pub async fn apply(&self) -> Result<()> {
        match self.clone() {
            Self::Run(command) => command.run().await.map(drop),
            Self::Edit(edit) => edit.apply().await,
            Self::CreateDirectory(directory) => blocking(move || directory.create()).await,
            Self::EnforceDirectory(directory) => blocking(move || directory.enforce()).await,
            Self::Link { link, target } => blocking(move || files::link(&link, &target)).await,
            Self::Publish(name, content) => cluster::publish(name, content).await,
            Self::Record(name, content) => blocking(move || files::write(&cluster::path(name), &content, 0o644)).await,
            Self::Ring(path) => cluster::notices::ring_at(path).await,
            Self::Service(verb, unit) => match systemd::systemctl([verb, unit]).run().await {
                Ok(_) => Ok(()),
                Err(inner) => Err(systemd::failure(unit, format!("{unit} would not {verb}.")).await.because(&inner)),
            },
        }
    }
}

impl From<Edit> for Change {
    fn from(edit: Edit) -> Self {
        Self::Edit(edit)
    }
}

impl Action for Change {
    fn describe(&self) -> Description {
        match self {
            Self::Run(command) => Description::new(command),
            Self::Edit(edit) => Description::new(edit.path().display()).with(edit.diff()),
            Self::CreateDirectory(Directory { path, mode, .. })
            | Self::EnforceDirectory(Directory { path, mode, .. }) => {
                Description::new(format!("{}: a directory of mode {}", path.display(), Mode(*mode)))
            }
            Self::Link { link, target } => {
                Description::new(format!("{}: a link to {}", link.display(), target.display()))
            }
            Self::Publish(name, _) | Self::Record(name, _) => {
                Description::new(format!("{}: publish to the nodes", cluster::path(name).display()))
            }
            Self::Ring(_) => Description::new("tell the head"),
            Self::Service(verb, unit) => Description::new(systemd::systemctl([verb, unit])),
        }
    }
}

/// A unit, and the file that pcboot keeps for it: the unit's own, or a drop-in.
pub struct Managed {
    pub unit: Unit,
    pub file: Snapshot,
}

impl Managed {
    pub async fn own(name: &'static str) -> Result<Self> {
        Self::observe(name, systemd::unit_file(name)).await
    }

    pub async fn extended(name: &'static str) -> Result<Self> {
        Self::observe(name, systemd::drop_in(name)).await
    }

    async fn observe(name: &'static str, path: PathBuf) -> Result<Self> {
        let (unit, file) = tokio::try_join!(Unit::observe(name), Snapshot::take(path))?;
        Ok(Self { unit, file })
    }

    /// Gives the file this text, and has the unit start at boot.
    pub fn install(&self, text: String) -> Vec<Change> {
        let edit = self.file.edit(text);
        let enable = Change::enable(&[&self.unit], edit.is_some() || self.unit.needs_reload);
        edit.map(Change::Edit).into_iter().chain(enable).collect()
    }

    /// The same for a unit of pcboot's own that is not started before the next boot. While it is new, systemd holds
    /// nothing of it that a reload would bring up to date, and with `--root` systemctl only makes the links.
    pub fn install_for_next_boot(&self, text: String) -> Vec<Change> {
        if self.file.content.is_some() {
            return self.install(text);
        }
        let enable = Change::Run(systemd::systemctl(["--root=/", "enable", self.unit.name]));
        self.file.edit(text).map(Change::Edit).into_iter().chain([enable]).collect()
    }

    /// Takes a unit of pcboot's own away again.
    pub fn withdraw(&self) -> Vec<Change> {
        let disable = || Change::Run(systemd::systemctl(["disable", "--now", self.unit.name]));
        self.file
            .edit("")
            .into_iter()
            .flat_map(|removal| [disable(), Change::Edit(removal), Change::reload_systemd()])
            .collect()
    }
}

/// Lets a step's own action type take a [`Change`] or an [`Edit`] wherever it takes an action.
macro_rules! wraps_change {
    ($action:ty) => {
        impl From<$crate::steps::change::Change> for $action {
            fn from(change: $crate::steps::change::Change) -> Self {
                Self::Change(change)
            }
        }

        impl From<$crate::host::files::Edit> for $action {
            fn from(edit: $crate::host::files::Edit) -> Self {
                Self::Change(edit.into())
            }
        }
    };
}
pub(super) use wraps_change;
