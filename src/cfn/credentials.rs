//! Who a helper calls AWS as. The environment's credentials never count.

use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::mistake;
use crate::aws::{Keys, Session};
use crate::failure::Result;

pub enum Credentials {
    /// The instance's identity document.
    Instance,
    File(PathBuf),
    Role(String),
    Keys(Keys),
}

impl Credentials {
    /// A role's are fetched afresh when they are about to expire.
    pub async fn keys(&self, session: &Session) -> Result<Option<Keys>> {
        match self {
            Self::Instance => Ok(None),
            Self::File(path) => {
                read(path).map(Some).map_err(|why| mistake(format!("Error retrieving credentials from file:\n\t{why}")))
            }
            Self::Role(name) => session.keys_of(name).await.map(Some),
            Self::Keys(keys) => Ok(Some(keys.clone())),
        }
    }
}

fn read(path: &Path) -> std::result::Result<Keys, String> {
    let unreadable = |error| format!("cannot read {}: {error}", path.display());
    if path.metadata().map_err(unreadable)?.permissions().mode() & 0o077 != 0 {
        return Err(format!("others can use {}: give it mode 600", path.display()));
    }
    let bytes = std::fs::read(path).map_err(unreadable)?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    let value = |key: &str| {
        let mut settings = text.lines().filter_map(|line| line.split_once('='));
        let found = settings.rfind(|(name, value)| name.trim() == key && !value.trim().is_empty());
        found.map(|(_, value)| value.trim()).ok_or_else(|| format!("{} has no {key}", path.display()))
    };
    Ok(Keys::new(value("AWSAccessKeyId")?, value("AWSSecretKey")?))
}
