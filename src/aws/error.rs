//! A failed AWS call, in a form that callers can branch on.

use aws_sdk_ec2::config::http::HttpResponse;
use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};

use super::http;
use crate::failure::{Cause, Failure};

#[derive(Debug, Clone)]
pub struct ApiError {
    /// AWS's error code, when AWS answered.
    pub code: Option<String>,
    pub message: String,
    /// AWS answered with a 4xx status, and so did nothing.
    pub blames_request: bool,
    /// What to report when the caller knows nothing better.
    failure: Box<Failure>,
}

impl ApiError {
    pub(super) fn answered(action: &str, status: u16, code: &str, message: &str, principal: &str) -> Self {
        let denied = ["UnauthorizedOperation", "AccessDenied", "AccessDeniedException"].contains(&code);
        let failure = if denied {
            // One call can need several permissions, and AWS names the one that is lacking.
            let named = message.split_once("to perform: ").and_then(|(_, rest)| rest.split([' ', '.']).next());
            let action = named.unwrap_or(action);
            Failure::new(Cause::AccessDenied, format!("{principal} may not call {action}."))
                .detail(format!("{code}: {message:.300}"))
                .fix(format!("allow {action} for {principal}."))
        } else {
            let failure = Failure::new(Cause::AwsError, format!("{action} was refused: {code}: {message:.300}"));
            match code {
                "RequestExpired" | "RequestTimeTooSkewed" => failure.fix("correct this instance's clock."),
                "AuthFailure" => failure.fix("check this instance's clock, and that its role still exists."),
                _ => failure.fix(format!("look {code} up in the API reference for {action}.")),
            }
        };
        Self {
            code: Some(code.into()),
            message: message.into(),
            blames_request: (400..500).contains(&status),
            failure: Box::new(failure),
        }
    }

    pub(super) fn unanswered(action: &str, why: &str) -> Self {
        Failure::new(Cause::AwsUnreachable, format!("{action} got no answer: {why}."))
            .fix("give the subnet a route to that service (NAT or a VPC endpoint), or set HTTPS_PROXY.")
            .into()
    }

    pub(super) fn from_sdk<E>(action: &str, error: &SdkError<E, HttpResponse>, principal: &str) -> Self
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        match (error.code(), error.raw_response()) {
            (Some(code), response) => {
                let status = response.map_or(0, |response| response.status().as_u16());
                Self::answered(action, status, code, error.message().unwrap_or_default(), principal)
            }
            (None, Some(response)) => Self::unanswered(action, &format!("HTTP status {}", response.status())),
            (None, None) => Self::unanswered(action, &http::root_cause(error)),
        }
    }

    pub fn is(&self, code: &str) -> bool {
        self.code.as_deref() == Some(code)
    }

    pub fn cause(&self) -> Cause {
        self.failure.cause
    }
}

impl From<Failure> for ApiError {
    fn from(failure: Failure) -> Self {
        Self { code: None, message: failure.message.clone(), blames_request: false, failure: Box::new(failure) }
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        *error.failure
    }
}
