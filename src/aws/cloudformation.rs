//! Delivering one signal to a resource or a wait condition handle.

use std::time::Duration;

use base64::prelude::*;
use serde::Deserialize;

use super::{ApiError, Session, http};
use crate::config::{Address, HandleUrl};
use crate::failure::{Cause, Failure, Result};
use crate::host::retry;

/// Long enough for a wait condition that is created beside the instance to start.
const PATIENCE: Duration = Duration::from_secs(60);
const ACTION: &str = "cloudformation:SignalResource";

type ApiResult<T> = std::result::Result<T, ApiError>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Signal {
    pub id: String,
    pub success: bool,
    /// Only a handle carries it.
    pub reason: String,
}

impl Signal {
    pub fn status(&self) -> &'static str {
        if self.success { "SUCCESS" } else { "FAILURE" }
    }
}

/// Delivers a signal. A target that has it already, or has stopped listening, counts as reached.
pub async fn signal(session: &Session, address: &Address, signal: &Signal) -> Result<()> {
    let attempt = || async {
        match address {
            Address::Resource { stack, resource } => signal_resource(session, stack, resource, signal).await,
            Address::Handle(url) => signal_handle(url, signal).await,
        }
    };
    match retry::persist(PATIENCE, attempt, may_pass).await {
        Err(error) if !is_routine(&error) => {
            let inner = Failure::from(error);
            let message = format!("{} {} did not reach {address}.", signal.status(), signal.id);
            Err(Failure { fix: inner.fix.clone(), ..Failure::new(Cause::SignalUndelivered, message).because(&inner) })
        }
        _ => Ok(()),
    }
}

/// CloudFormation gives all of these one code, so only the text tells them apart.
fn is_routine(error: &ApiError) -> bool {
    let says = |text: &str| error.message.contains(text);
    error.is("ValidationError") && (says("already exists") || (says("cannot be signaled") && names_final_state(error)))
}

fn names_final_state(error: &ApiError) -> bool {
    ["_COMPLETE", "_FAILED", "ROLLBACK", "DELETE_"].iter().any(|state| error.message.contains(state))
}

fn may_pass(error: &ApiError) -> bool {
    match error.code.as_deref() {
        // Anything but a settled or unknown stack may be a resource that has not started yet.
        Some("ValidationError") => {
            let unknown_stack = error.message.starts_with("Stack") && error.message.contains("does not exist");
            !is_routine(error) && !unknown_stack
        }
        Some(code) => ["Throttling", "InternalFailure", "ServiceUnavailable", "InvalidClientTokenId"].contains(&code),
        None => error.cause() == Cause::AwsUnreachable,
    }
}

async fn signal_resource(session: &Session, stack: &str, resource: &str, signal: &Signal) -> ApiResult<()> {
    let mut denial = None;
    if session.credentials().await?.is_some() {
        let request = aws_sdk_cloudformation::Client::new(session.config().await?)
            .signal_resource()
            .stack_name(stack)
            .logical_resource_id(resource)
            .unique_id(&signal.id)
            .status(signal.status().into());
        match session.call(ACTION, request.send()).await {
            Err(error) if error.cause() == Cause::AccessDenied => denial = Some(error),
            other => return other.map(drop),
        }
    }
    let parameters =
        [("StackName", stack), ("LogicalResourceId", resource), ("UniqueId", &signal.id), ("Status", signal.status())];
    match call_as_instance(session, "SignalResource", &parameters).await {
        Err(error) if error.cause() == Cause::AccessDenied => Err(denial.unwrap_or(error)),
        other => other,
    }
}

/// Calls with the instance identity document, as cfn-signal does. That needs no IAM permission, and reaches only
/// the stack that owns the instance.
async fn call_as_instance(session: &Session, action: &str, parameters: &[(&str, &str)]) -> ApiResult<()> {
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Refusal {
        error: Reason,
    }
    #[derive(Deserialize)]
    #[serde(rename_all = "PascalCase")]
    struct Reason {
        code: String,
        message: String,
    }
    let identity = session.imds.identity().await?;
    let signature = session.imds.required("dynamic/instance-identity/signature").await?.replace(['\r', '\n'], "");
    let name = format!("cloudformation:{action}");
    let unanswered = |error| ApiError::unanswered(&name, &http::explain(error));
    let request = http::client()?
        .get(endpoint(&identity.region))
        .query(&[("Action", action), ("ContentType", "JSON"), ("Version", "2010-05-15")])
        .query(parameters)
        .header("Accept", "application/json")
        .header("Authorization", format!("CFN_V1 {}:{signature}", BASE64_STANDARD.encode(&identity.document)));
    let response = request.send().await.map_err(unanswered)?;
    let status = response.status();
    if status.is_success() {
        return Ok(());
    }
    Err(match serde_json::from_slice(&response.bytes().await.map_err(unanswered)?) {
        Ok(Refusal { error }) => ApiError::answered(&name, &error.code, &error.message, &session.principal()),
        Err(_) => ApiError::unanswered(&name, &format!("HTTP status {status}")),
    })
}

fn endpoint(region: &str) -> String {
    std::env::var("AWS_ENDPOINT_URL_CLOUDFORMATION")
        .or_else(|_| std::env::var("AWS_ENDPOINT_URL"))
        .unwrap_or_else(|_| format!("https://cloudformation.{region}.{}", super::domain(region)))
}

async fn signal_handle(url: &HandleUrl, signal: &Signal) -> ApiResult<()> {
    const WHAT: &str = "the PUT to S3";
    let body =
        serde_json::json!({"Status": signal.status(), "UniqueId": signal.id, "Reason": signal.reason, "Data": ""});
    // No Content-Type: the URL's signature covers an empty one.
    let request = http::client()?.put(url.expose()).body(body.to_string());
    match request.send().await.map_err(|error| ApiError::unanswered(WHAT, &http::explain(error)))?.status() {
        status if status.is_success() => Ok(()),
        status if status.is_server_error() || matches!(status.as_u16(), 404 | 408 | 429) => {
            Err(ApiError::unanswered(WHAT, &format!("HTTP status {status}")))
        }
        status => Err(Failure::new(
            Cause::AwsError,
            format!("S3 answered {status}: the handle has expired, or its URL was altered."),
        )
        .fix("use the handle of a stack that is being created now, or remove it from the config.")
        .into()),
    }
}
