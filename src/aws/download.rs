//! Reading a file from a web server.

use std::time::Duration;

use super::http;
use crate::failure::{Cause, Failure, Result};
use crate::host::retry;

const PATIENCE: Duration = Duration::from_secs(30);

struct Miss {
    why: String,
    may_pass: bool,
}

impl From<reqwest::Error> for Miss {
    fn from(error: reqwest::Error) -> Self {
        let why = http::explain(error);
        Self { may_pass: !why.contains("certificate"), why }
    }
}

/// Reads an https URL, stopping once more than `limit` bytes have arrived. Errors call it `name`.
pub async fn read(url: &str, name: &str, limit: usize) -> Result<Vec<u8>> {
    let client = http::client()?;
    let attempt = || async {
        let mut response = client.get(url).send().await?;
        let status = response.status();
        if response.url().scheme() != "https" {
            return Err(Miss { why: "it redirects to plain HTTP".into(), may_pass: false });
        } else if !status.is_success() {
            let may_pass = status.is_server_error() || matches!(status.as_u16(), 408 | 429);
            return Err(Miss { why: format!("the server answered {status}"), may_pass });
        }
        let mut bytes = Vec::new();
        while bytes.len() <= limit
            && let Some(chunk) = response.chunk().await?
        {
            bytes.extend(chunk);
        }
        Ok(bytes)
    };
    let result = retry::persist(PATIENCE, attempt, |miss| miss.may_pass).await;
    result.map_err(|miss| Failure::new(Cause::DownloadFailed, format!("cannot download {name}: {}.", miss.why)))
}
