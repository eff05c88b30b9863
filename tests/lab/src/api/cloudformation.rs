//! SignalResource, DescribeStackResource (in JSON only), and a PUT to a wait condition handle.

use serde_json::json;

use super::wire::{self, leaf, node};
use super::{Answer, Call, auth};
use crate::cloud::faults::Auth;
use crate::cloud::stacks::Signal;
use crate::cloud::{Refusal, refuse};
use crate::http::Response;

pub const VERSION: &str = "2010-05-15";

pub fn answer(call: &Call) -> Answer {
    if !["SignalResource", "DescribeStackResource"].contains(&&*call.action) {
        return Err(call.unknown_action());
    }
    match call.auth {
        Auth::IdentityDocument => auth::check_identity_document(call)?,
        _ => auth::check_role(call)?,
    }
    let (stack, resource) = (call.required("StackName")?, call.required("LogicalResourceId")?);
    if call.action == "DescribeStackResource" {
        let result = json!({"StackResourceDetail": call.cloud.state().describe_resource(stack, resource)?});
        return Ok(wire::json(
            call,
            200,
            &json!({"DescribeStackResourceResponse": {"DescribeStackResourceResult": result}}),
        ));
    }
    let signal = signal(call)?;
    if signal.unique_id.chars().count() > 64 {
        return violation("uniqueId", &signal.unique_id, "have length less than or equal to 64");
    }
    call.cloud.state().signal_resource(stack, resource, signal)?;
    Ok(if wire::wants_json(call) {
        wire::json(call, 200, &json!({"SignalResourceResponse": {"ResponseMetadata": {"RequestId": wire::REQUEST_ID}}}))
    } else {
        wire::xml(
            200,
            node("SignalResourceResponse", [node("ResponseMetadata", [leaf("RequestId", wire::REQUEST_ID)])]),
        )
    })
}

fn signal(call: &Call) -> Result<Signal, Refusal> {
    let status = call.required("Status")?;
    if !matches!(status, "SUCCESS" | "FAILURE") {
        return violation("status", status, "satisfy enum value set: [FAILURE, SUCCESS]");
    }
    Ok(Signal { unique_id: call.required("UniqueId")?.into(), status: status.into(), reason: String::new() })
}

fn violation<T>(member: &str, value: &str, rule: &str) -> Result<T, Refusal> {
    let problem = format!("Value '{value}' at '{member}' failed to satisfy constraint: Member must {rule}");
    refuse("ValidationError", format!("1 validation error detected: {problem}"))
}

pub fn put_to_handle(call: &Call) -> Answer {
    let mut state = call.cloud.state();
    // The signature covers the method, the URL and the absence of a content type.
    let as_signed = call.http.method == "PUT" && call.http.header("content-type").is_none_or(str::is_empty);
    let Some(handle) = state.handles.iter().find(|handle| as_signed && handle.target == call.http.target) else {
        let message = "The request signature we calculated does not match the signature you provided.";
        return Err(Refusal::new(403, "SignatureDoesNotMatch", message));
    };
    if call.http.header("authorization").is_some() {
        return refuse("InvalidArgument", "Only one auth mechanism allowed");
    }
    if handle.expired {
        return Err(Refusal::new(403, "AccessDenied", "Request has expired"));
    }
    // S3 stores anything. A body that is not a signal just never counts.
    if let (Ok(signal), ..=4096) = (signal(call), call.param("Data").map_or(0, str::len)) {
        let (stack, resource) = (handle.stack.clone(), handle.resource.clone());
        let reason = call.param("Reason").unwrap_or_default().into();
        state.signal_handle(&stack, &resource, Signal { reason, ..signal });
    }
    Ok(Response::new(200, "text/plain", ""))
}
