//! HTTP outside the SDK.

use std::sync::OnceLock;
use std::time::Duration;

use crate::failure::{Cause, Failure, Result};

/// A client that honours the proxy variables and the system's certificates.
pub fn client() -> Result<&'static reqwest::Client> {
    static CLIENT: OnceLock<Result<reqwest::Client>> = OnceLock::new();
    let timeouts = |builder: reqwest::ClientBuilder| {
        builder.connect_timeout(Duration::from_secs(5)).read_timeout(Duration::from_secs(10))
    };
    CLIENT.get_or_init(|| build(timeouts)).as_ref().map_err(Failure::clone)
}

pub fn build(configure: impl FnOnce(reqwest::ClientBuilder) -> reqwest::ClientBuilder) -> Result<reqwest::Client> {
    configure(reqwest::Client::builder().user_agent(concat!("pcboot/", env!("CARGO_PKG_VERSION"))))
        .build()
        .map_err(|error| Failure::new(Cause::AwsUnreachable, format!("cannot set up HTTP: {}.", explain(error))))
}

/// The deepest reason for an error, without the URL, which may be a secret.
pub fn explain(error: reqwest::Error) -> String {
    root_cause(&error.without_url())
}

pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
