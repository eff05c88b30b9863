//! CloudFormation's two calls for instances, and wait condition handles.
//!
//! It does not use the SDK, which cannot present an instance's identity document.

use base64::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::http::{self, Proxies};
use super::sign::Keys;
use super::{ApiError, Session};
use crate::failure::{Cause, Failure};

type ApiResult<T> = Result<T, ApiError>;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Signal {
    pub id: String,
    pub success: bool,
    /// Only a handle carries these two.
    pub reason: String,
    pub data: String,
}

impl Signal {
    pub fn status(&self) -> &'static str {
        if self.success { "SUCCESS" } else { "FAILURE" }
    }
}

pub struct Client {
    pub session: Session,
    pub region: String,
    pub endpoint: Option<String>,
    /// Without keys it presents the instance identity document. That needs no IAM permission, and reaches only the
    /// stack that owns the instance.
    pub keys: Option<Keys>,
    pub proxies: Proxies,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "PascalCase")]
pub struct Resource {
    pub physical_resource_id: Option<String>,
    pub resource_status: Option<String>,
    /// In seconds since 1970.
    pub last_updated_timestamp: Option<f64>,
    /// A JSON document.
    pub metadata: Option<String>,
}

/// Whether the same call may succeed a moment later.
pub fn may_pass(error: &ApiError) -> bool {
    match error.code.as_deref() {
        Some(code) => {
            !error.blames_request || ["Throttling", "InvalidClientTokenId", "InvalidAccessKeyId"].contains(&code)
        }
        None => error.cause() == Cause::AwsUnreachable,
    }
}

impl Client {
    pub async fn signal_resource(&self, stack: &str, resource: &str, signal: &Signal) -> ApiResult<()> {
        let more = [("Status", signal.status()), ("UniqueId", &signal.id)];
        self.call("SignalResource", stack, resource, &more).await.map(drop)
    }

    pub async fn describe(&self, stack: &str, resource: &str) -> ApiResult<Resource> {
        const ACTION: &str = "DescribeStackResource";
        let mut reply = self.call(ACTION, stack, resource, &[]).await?;
        let detail =
            reply.pointer_mut(&format!("/{ACTION}Response/{ACTION}Result/StackResourceDetail")).map(Value::take);
        serde_json::from_value(detail.unwrap_or_default())
            .map_err(|error| ApiError::unanswered(ACTION, &error.to_string()))
    }

    fn endpoint(&self) -> String {
        let configured =
            || ["AWS_ENDPOINT_URL_CLOUDFORMATION", "AWS_ENDPOINT_URL"].iter().find_map(|name| std::env::var(name).ok());
        let usual = || format!("https://cloudformation.{}.{}", self.region, crate::ids::domain(&self.region));
        self.endpoint.clone().or_else(configured).unwrap_or_else(usual)
    }

    async fn call(&self, action: &str, stack: &str, resource: &str, more: &[(&str, &str)]) -> ApiResult<Value> {
        let (name, endpoint) = (format!("cloudformation:{action}"), self.endpoint());
        let unanswered = |error| ApiError::unanswered(&name, &http::explain(error));
        let client = http::client(&endpoint, &self.proxies)?;
        let mut request = client
            .get(&endpoint)
            .query(&[("Action", action), ("ContentType", "JSON"), ("Version", "2010-05-15")])
            .query(&[("StackName", stack), ("LogicalResourceId", resource)])
            .query(more)
            .header("Accept", "application/json");
        if self.keys.is_none() {
            let imds = &self.session.imds;
            let (document, signature) =
                (&imds.identity().await?.document, imds.required("dynamic/instance-identity/signature").await?);
            let token = format!("CFN_V1 {}:{}", BASE64_STANDARD.encode(document), signature.replace(['\r', '\n'], ""));
            request = request.header("Authorization", token);
        }
        let unsent =
            |error| Failure::new(Cause::BadUsage, format!("cannot call {endpoint}: {}.", http::explain(error)));
        let mut request = request.build().map_err(unsent)?;
        self.keys.iter().try_for_each(|keys| keys.sign(&mut request, "cloudformation", &self.region))?;
        let response = client.execute(request).await.map_err(unanswered)?;
        let status = response.status();
        tracing::debug!("{name}: {status}");
        let reply: Value = serde_json::from_slice(&response.bytes().await.map_err(unanswered)?).unwrap_or_default();
        match (reply["Error"]["Code"].as_str(), reply["Error"]["Message"].as_str().unwrap_or_default()) {
            _ if status.is_success() => Ok(reply),
            (Some(code), message) => {
                Err(ApiError::answered(&name, status.as_u16(), code, message, &self.session.principal()))
            }
            (None, _) => Err(ApiError::unanswered(&name, &format!("HTTP status {status}"))),
        }
    }
}

pub async fn signal_handle(url: &str, signal: &Signal, proxies: &Proxies) -> ApiResult<()> {
    const WHAT: &str = "the PUT to S3";
    let Signal { id, reason, data, .. } = signal;
    let body = serde_json::json!({"Status": signal.status(), "UniqueId": id, "Reason": reason, "Data": data});
    // No Content-Type: the URL's signature covers an empty one.
    let request = http::client(url, proxies)?.put(url).body(body.to_string());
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
