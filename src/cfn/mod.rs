//! CloudFormation's helper scripts. `docs/cfn.md` lists where they differ from AWS's.
//!
//! Each does one thing at a time and has no deadline to keep, so unlike the steps it does file I/O on the runtime's thread.

mod credentials;
pub mod hup;
pub mod init;
pub mod json;
pub mod log;
mod shell;

use std::time::Duration;

use serde_json::Value;

pub use self::credentials::Credentials;
use crate::aws::ApiError;
use crate::aws::cloudformation::{self, Client, Resource};
use crate::failure::{Cause, Failure, Result};
use crate::host::retry;

const PATIENCE: Duration = Duration::from_secs(60);

/// A mistake in the metadata, the options or a configuration file.
pub fn mistake(message: impl Into<String>) -> Failure {
    Failure::new(Cause::BadConfig, message)
}

/// Makes a call until its answer is definite. AWS's own refusal reads `Code: Message`.
pub async fn persist<T, F: Future<Output = std::result::Result<T, ApiError>>>(call: impl FnMut() -> F) -> Result<T> {
    retry::persist(PATIENCE, call, cloudformation::may_pass).await.map_err(|error| match &error.code {
        Some(code) => Failure::new(error.cause(), format!("{code}: {}", error.message)),
        None => Failure { fix: None, ..error.into() },
    })
}

pub async fn describe(client: &Client, stack: &str, resource: &str) -> Result<Resource> {
    persist(|| client.describe(stack, resource)).await
}

/// Null where it has none.
pub fn metadata_of(resource: &Resource) -> Result<Value> {
    let text = resource.metadata.as_deref().filter(|text| !text.is_empty());
    text.map_or(Ok(Value::Null), |text| json::parse("the resource's metadata", text.as_bytes()))
}

/// A resource's metadata, which it must have.
pub async fn metadata(client: &Client, stack: &str, resource: &str) -> Result<Value> {
    let metadata = metadata_of(&describe(client, stack, resource).await?)?;
    if json::is_empty(&metadata) {
        Err(mistake(format!("Error: {resource} does not specify any metadata")))
    } else {
        Ok(metadata)
    }
}
