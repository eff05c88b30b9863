//! The two callers that start a boot by themselves: pcboot.service, and a little later cloud-init.
//!
//! Where both have the same config, the second returns the first one's result. Anyone else always gets a real run.

use std::path::{Path, PathBuf};

use super::source::{self, Choice};
use crate::aws::Session;
use crate::config::Document;
use crate::engine::aftermath;
use crate::engine::record::Record;
use crate::failure::Result;
use crate::host::files::{self, Snapshot};
use crate::host::{RUN_DIRECTORY, blocking, state};

#[derive(Clone, Copy)]
pub enum Caller {
    Unit,
    CloudInit,
}

/// The config for the unit, which is never a dna.json.
///
/// User-data is applied only until it has worked, as under cloud-init. The machine may have been changed by hand
/// since, and a reboot must not undo that.
pub async fn config_for_unit(session: &Session) -> Result<Option<Document>> {
    if let Some(document) = source::system_config().await? {
        return Ok(Some(document));
    }
    let Some(document) = source::user_data(session).await.flatten() else { return Ok(None) };
    Ok((!aftermath::has_booted(&session.imds.identity().await?.instance_id).await).then_some(document))
}

impl Caller {
    pub fn of(at_boot: bool, choice: &Choice) -> Option<Self> {
        let is_user_data = choice.path().is_some_and(|path| path.starts_with("/var/lib/cloud"));
        if at_boot { Some(Self::Unit) } else { is_user_data.then_some(Self::CloudInit) }
    }

    /// The file in which this caller leaves word of a run. It lasts for one boot.
    fn note(self, document: &Document) -> PathBuf {
        let name = match self {
            Self::Unit => "unit",
            Self::CloudInit => "cloud-init",
        };
        // cloud-init converts line ends.
        let digest = state::digest(document.text.replace('\r', "").trim());
        Path::new(RUN_DIRECTORY).join(format!("{name}-ran-{digest}"))
    }

    pub async fn leave_note(self, document: &Document) -> Result<()> {
        let path = self.note(document);
        blocking(move || files::write(&path, b"", 0o600)).await
    }

    /// The record of the other caller's run of this config. It is handed over once.
    pub async fn take_result(self, document: &Document) -> Result<Option<Record>> {
        let other = match self {
            Self::Unit => Self::CloudInit,
            Self::CloudInit => Self::Unit,
        };
        let Some(removal) = Snapshot::take(other.note(document)).await?.remove_if_empty() else { return Ok(None) };
        removal.apply().await?;
        Record::load(true).await
    }
}
