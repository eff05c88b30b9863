//! `cfn-signal`.

use base64::prelude::*;
use clap::Args;

use super::options::{Connection, given};
use crate::aws::Session;
use crate::aws::cloudformation::{self, Signal};
use crate::cfn::{self, log, mistake};
use crate::cli::{output, source};
use crate::config::HandleUrl;
use crate::failure::{Failure, Result};

#[derive(Args)]
pub struct Arguments {
    /// A wait condition handle's URL, plain or in base64. Further arguments are ignored
    handle: Vec<String>,
    /// Whether to signal success
    #[arg(short, long, default_value_t = true, action = clap::ArgAction::Set)]
    success: bool,
    /// Signal failure unless this is 0
    #[arg(short, long, value_name = "CODE", allow_negative_numbers = true)]
    exit_code: Option<i64>,
    /// The signal's id [default: the instance's]
    #[arg(short, long, allow_hyphen_values = true)]
    id: Option<String>,
    /// Why; only a handle carries it
    #[arg(short, long, allow_hyphen_values = true)]
    reason: Option<String>,
    /// A value for the stack; only a handle carries it
    #[arg(short, long, allow_hyphen_values = true)]
    data: Option<String>,
    /// The stack's name or ARN
    #[arg(long)]
    stack: Option<String>,
    /// The resource's logical id
    #[arg(long)]
    resource: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

fn handle_url(text: String) -> Result<HandleUrl> {
    let decoded = BASE64_STANDARD
        .decode(text.replace(char::is_whitespace, ""))
        .ok()
        .and_then(|bytes| String::from_utf8(bytes).ok());
    decoded.unwrap_or(text).try_into().map_err(|_| mistake("Error: Invalid WaitConditionHandle URL specified"))
}

impl Arguments {
    async fn signal(&self, session: &Session) -> Signal {
        let success = self.success && self.exit_code.unwrap_or(0) == 0;
        let host_name = || nix::unistd::gethostname().unwrap_or_default().to_string_lossy().into_owned();
        let id = match &self.id {
            Some(id) => id.clone(),
            None => source::instance_id(session).await.map_or_else(host_name, |id| id.to_string()),
        };
        let reason = given(&self.reason).unwrap_or(if success { "" } else { "Configuration failed." }.into());
        Signal { id, success, reason, data: self.data.clone().unwrap_or_default() }
    }

    pub async fn run(self) -> Result<()> {
        log::start("cfn-init", true);
        let session = Session::default();
        match (given(&self.handle.first().cloned()), &self.resource, given(&self.stack)) {
            (Some(_), Some(_), _) => {
                Err(mistake("Error: Cannot specify both a WaitConditionHandle URL and a logical resource id"))
            }
            (None, None, _) => Err(mistake("Error: No WaitConditionHandle URL or logical resource id specified")),
            (None, Some(_), None) => Err(mistake("Error: You must specify a stack name when signaling a resource")),
            (None, Some(resource), Some(stack)) => {
                let (client, signal) = (self.connection.client(&session).await?, self.signal(&session).await);
                tracing::debug!(
                    "Signaling resource {resource} in stack {stack} with unique ID {} and status {}",
                    signal.id,
                    signal.status()
                );
                cfn::persist(|| client.signal_resource(&stack, resource, &signal)).await
            }
            (Some(handle), None, _) => {
                let (url, proxies, signal) =
                    (handle_url(handle)?, self.connection.proxies(), self.signal(&session).await);
                let sent = cfn::persist(|| cloudformation::signal_handle(url.expose(), &signal, &proxies)).await;
                sent.map_err(|failure| Failure {
                    message: format!("Error signaling CloudFormation: {}", failure.message),
                    ..failure
                })?;
                output::line(&format!("CloudFormation signaled successfully with {}.", signal.status()));
                Ok(())
            }
        }
    }
}
