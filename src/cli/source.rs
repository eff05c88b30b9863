//! Finding the config.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;

use crate::aws::{Session, s3};
use crate::config::{Config, Document, MAX_BYTES};
use crate::engine::{boot, dispatch};
use crate::failure::{Cause, Failure, Result};
use crate::host::{blocking, state};
use crate::ids::{InstanceId, NodeType};

const SYSTEM_CONFIG: &str = "/etc/pcboot/config.yaml";
const DNA: &str = "/etc/chef/dna.json";
/// Someone at a terminal that is not on EC2 should not wait long to be told so.
const METADATA_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct Choice {
    /// A YAML or JSON file, an s3:// URL, or - for stdin
    ///
    /// Without it: /etc/pcboot/config.yaml, then ParallelCluster's /etc/chef/dna.json, then this instance's user-data, then the config of its last run.
    config: Option<PathBuf>,
    /// Use this node type instead of the config's
    #[arg(long, value_name = "TYPE")]
    pub node_type: Option<NodeType>,
}

impl Choice {
    /// `None` if no config was named and none is in the usual places.
    pub async fn find(&self, session: &Session) -> Result<Option<Document>> {
        let document = match &self.config {
            Some(path) => Some(match path.to_str().filter(|name| name.starts_with("s3://")) {
                Some(url) => Document::new(url, &s3::read(session, url, MAX_BYTES).await?),
                None => read(path).await?,
            }),
            None => search(session).await?,
        };
        document.iter().for_each(|document| tracing::info!("config: {}", document.origin));
        Ok(document)
    }

    pub fn path(&self) -> Option<&Path> {
        self.config.as_deref()
    }

    /// A pipe cannot be read twice.
    pub fn is_stdin(&self) -> bool {
        self.config
            .as_ref()
            .is_some_and(|path| path == Path::new("-") || path.starts_with("/dev") || path.starts_with("/proc"))
    }

    pub fn parse(&self, document: &Document) -> Result<Config> {
        document.parse(self.node_type, dispatch::names)
    }
}

pub fn not_found() -> Failure {
    Failure::new(
        Cause::BadUsage,
        format!("there is no config in {SYSTEM_CONFIG}, {DNA}, user-data or from an earlier run."),
    )
    .fix("name a config file.")
}

/// The name and bytes of a file, or of stdin for `-`. Reading stops one byte past `limit`.
pub fn read_input(path: &Path, limit: usize) -> Result<(String, Vec<u8>)> {
    let is_stdin = path == Path::new("-");
    let origin = if is_stdin { "stdin".into() } else { path.display().to_string() };
    let read = || {
        let reader: Box<dyn Read> = if is_stdin { Box::new(std::io::stdin()) } else { Box::new(File::open(path)?) };
        let mut bytes = Vec::new();
        reader.take(limit as u64 + 1).read_to_end(&mut bytes).map(|_| bytes)
    };
    match read() {
        Ok(bytes) => Ok((origin, bytes)),
        Err(error) => Err(Failure::new(Cause::BadConfig, format!("cannot read {origin}: {error}."))),
    }
}

pub async fn read(path: &Path) -> Result<Document> {
    let path = path.to_owned();
    blocking(move || read_input(&path, MAX_BYTES)).await.map(|(origin, bytes)| Document::new(origin, &bytes))
}

pub async fn system_config() -> Result<Option<Document>> {
    let path = Path::new(SYSTEM_CONFIG);
    if path.exists() { read(path).await.map(Some) } else { Ok(None) }
}

/// The user-data if it is a config, or `None` if there is no metadata service to ask.
pub async fn user_data(session: &Session) -> Option<Option<Document>> {
    let bytes = tokio::time::timeout(METADATA_PATIENCE, session.imds.user_data()).await.ok()?.ok()?;
    Some(bytes.map(|bytes| Document::new("user-data", &bytes)).filter(Document::names_pcboot))
}

async fn search(session: &Session) -> Result<Option<Document>> {
    if let Some(document) = system_config().await? {
        return Ok(Some(document));
    }
    if Path::new(DNA).exists() {
        return read(Path::new(DNA)).await.map(Some);
    }
    match user_data(session).await {
        Some(None) => {}
        found => return Ok(found.flatten()),
    }
    match instance_id(session).await.map(|id| boot::saved_config(&id)).filter(|path| path.exists()) {
        Some(path) => read(&path).await.map(Some),
        None => Ok(None),
    }
}

/// This instance's id, if it can be had quickly.
pub async fn instance_id(session: &Session) -> Option<InstanceId> {
    if let Some(id) = state::firmware_instance_id() {
        return Some(id);
    }
    let identity = tokio::time::timeout(METADATA_PATIENCE, session.imds.identity()).await.ok()?.ok()?;
    Some(identity.instance_id.clone())
}
