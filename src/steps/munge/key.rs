//! The munge key. In the clear it is only ever in memory and in munge's own file.

use std::path::{Path, PathBuf};

use base64::prelude::*;
use serde::{Deserialize, Serialize};

use crate::aws::Session;
use crate::aws::imds::Imds;
use crate::aws::kms::Kms;
use crate::cluster;
use crate::config::MungeKey;
use crate::failure::{Cause, Failure, Result};
use crate::host::files::{self, Snapshot};
use crate::host::{self, blocking, state};
use crate::steps::Description;
use crate::steps::change::Change;

const KEY_FILE: &str = "/etc/munge/munge.key";
/// What munge accepts.
const SIZES: std::ops::RangeInclusive<usize> = 32..=1024;
const GENERATED_BYTES: i32 = 128;

/// The key that munged was last started with, so that a second run needs no KMS call and no restart.
#[derive(PartialEq, Serialize, Deserialize)]
struct Receipt {
    key_digest: String,
    /// Its ciphertext in base64, or empty for a key from a file.
    ciphertext: String,
}

impl Receipt {
    fn new(key: &[u8], ciphertext: &[u8]) -> Self {
        Self { key_digest: state::digest(key), ciphertext: BASE64_STANDARD.encode(ciphertext) }
    }
}

pub struct Keys {
    installed: Snapshot,
    /// Absent when the image's key is used as it is.
    wanted: Option<Wanted>,
}

struct Wanted {
    how: MungeKey,
    /// The ciphertext or the key file.
    source: Snapshot,
    receipt_file: PathBuf,
    receipt: Option<Receipt>,
}

pub struct Install {
    how: MungeKey,
    /// Whether there is no ciphertext yet, so that the head makes a key.
    generate: bool,
    receipt_file: PathBuf,
}

fn source_path(how: &MungeKey) -> PathBuf {
    match how {
        MungeKey::Kms(_) => cluster::path(cluster::MUNGE_CIPHERTEXT),
        MungeKey::File(path) => path.as_path().into(),
    }
}

fn unusable(message: String) -> Failure {
    Failure::new(Cause::MungeKey, message)
        .fix("set `slurm.munge_key` to `{kms: KEY}`, or to a file that `mungekey` made.")
}

impl Keys {
    pub async fn observe(how: Option<&MungeKey>, imds: &Imds) -> Result<Self> {
        let installed = Snapshot::take(KEY_FILE).await?;
        let Some(how) = how else { return Ok(Self { installed, wanted: None }) };
        let receipt_file = state::instance_file(&imds.identity().await?.instance_id, "munge.json");
        let receipt = state::load(&receipt_file).await?;
        if matches!(how, MungeKey::Kms(_)) && receipt.is_none() {
            Session::read_certificates_early();
        }
        let source = Snapshot::take(source_path(how)).await?;
        Ok(Self { installed, wanted: Some(Wanted { how: how.clone(), source, receipt_file, receipt }) })
    }

    /// A key that works is never replaced, even if the head has lost the published copy of its ciphertext.
    pub fn decide(self, is_head: bool) -> Result<(Option<Change>, Option<Install>)> {
        let Some(Wanted { how, source, receipt_file, receipt }) = self.wanted else {
            return self
                .installed
                .content
                .map(|_| (None, None))
                .ok_or_else(|| unusable(format!("there is no {KEY_FILE}.")));
        };
        let in_use = receipt.filter(|receipt| receipt.key_digest == state::digest(self.installed.bytes()));
        let kept = in_use
            .as_ref()
            .and_then(|receipt| BASE64_STANDARD.decode(&receipt.ciphertext).ok())
            .filter(|kept| !kept.is_empty());
        let install = |generate| Ok((None, Some(Install { how: how.clone(), generate, receipt_file })));
        match (&how, &source.content, kept) {
            (MungeKey::File(_), Some(key), _) if in_use.is_some() && key == self.installed.bytes() => Ok((None, None)),
            (MungeKey::Kms(_), Some(ciphertext), Some(kept)) if *ciphertext == kept => Ok((None, None)),
            (MungeKey::Kms(_), None, Some(kept)) => {
                Ok((is_head.then_some(Change::Publish(cluster::MUNGE_CIPHERTEXT, kept)), None))
            }
            (MungeKey::Kms(_), None, None) if is_head => install(true),
            _ => install(false),
        }
    }
}

impl Install {
    pub fn describe(&self) -> Description {
        Description::new(match &self.how {
            MungeKey::Kms(key) if self.generate => {
                format!("{KEY_FILE}: a new key from KMS key {key}; share its ciphertext")
            }
            MungeKey::Kms(_) => format!("{KEY_FILE}: the cluster's key, decrypted by KMS"),
            MungeKey::File(path) => format!("{KEY_FILE}: a copy of {path}"),
        })
        .with([format!("systemctl restart {}", super::UNIT)])
    }

    /// The key, and its ciphertext if it has one.
    async fn obtain(&self, kms: &Kms, cluster: &str) -> Result<(Vec<u8>, Vec<u8>)> {
        if let (MungeKey::Kms(name), true) = (&self.how, self.generate) {
            let (key, ciphertext) =
                kms.generate(name, cluster, GENERATED_BYTES).await.map_err(|inner| refused(name, inner))?;
            // Published first: after a crash, the next run then decrypts this key rather than making another.
            cluster::publish(cluster::MUNGE_CIPHERTEXT, ciphertext.clone()).await?;
            return Ok((key, ciphertext));
        }
        let source = Snapshot::take(source_path(&self.how)).await?;
        let bytes = source.content.ok_or_else(|| unusable(format!("there is no {}.", source.path.display())))?;
        match &self.how {
            MungeKey::Kms(name) => {
                Ok((kms.decrypt(&bytes, cluster).await.map_err(|inner| refused(name, inner))?, bytes))
            }
            MungeKey::File(_) => Ok((bytes, Vec::new())),
        }
    }

    pub async fn apply(&self, kms: &Kms, cluster: &str) -> Result<()> {
        let (key, ciphertext) = self.obtain(kms, cluster).await?;
        if !SIZES.contains(&key.len()) {
            return Err(unusable(format!("a munge key has 32 to 1024 bytes, and this one has {}.", key.len())));
        }
        let user = host::user("munge").await.ok_or_else(|| Failure::new(Cause::MungeKey, "there is no user munge."))?;
        let receipt = state::encode(&Receipt::new(&key, &ciphertext));
        blocking(move || files::write_private(Path::new(KEY_FILE), &key, 0o400, user.uid.as_raw(), user.gid.as_raw()))
            .await?;
        Change::Service("restart", super::UNIT).apply().await?;
        let file = self.receipt_file.clone();
        blocking(move || files::write_private(&file, &receipt, 0o600, 0, 0)).await
    }
}

fn refused(key: &str, inner: Failure) -> Failure {
    let fix = inner
        .fix
        .clone()
        .unwrap_or("check that the key exists and is enabled, and that `cluster` has not been renamed.".into());
    Failure {
        message: format!("cannot get the munge key from KMS key {key}: {}", inner.message),
        fix: Some(fix),
        ..inner
    }
}
