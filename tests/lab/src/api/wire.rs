//! The encodings that the services share, and each one's way of writing an error.

use std::fmt::Display;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Call, Params, Service};
use crate::cloud::Refusal;
use crate::http::Response;

pub const REQUEST_ID: &str = "7a62c49f-347e-4fc4-9331-6e8eEXAMPLE";

/// An XML element around text.
pub fn leaf(name: &str, text: impl Display) -> String {
    let text = text.to_string().replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    format!("<{name}>{text}</{name}>")
}

/// An XML element around other elements.
pub fn node(name: &str, children: impl IntoIterator<Item = String>) -> String {
    format!("<{name}>{}</{name}>", children.into_iter().collect::<String>())
}

pub fn xml(status: u16, document: String) -> Response {
    Response::new(status, "text/xml;charset=UTF-8", format!("<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n{document}"))
        .with_header("x-amzn-RequestId", REQUEST_ID)
}

pub fn json(call: &Call, status: u16, value: &Value) -> Response {
    let kind = if call.service == Service::Kms { "application/x-amz-json-1.1" } else { "application/json" };
    Response::new(status, kind, value.to_string()).with_header("x-amzn-RequestId", REQUEST_ID)
}

/// Whether a CloudFormation caller asked for JSON, as the helper scripts do.
pub fn wants_json(call: &Call) -> bool {
    call.param("ContentType") == Some("JSON") || call.http.header("accept") == Some("application/json")
}

pub fn time(time: Timestamp) -> String {
    format!("{time:.0}")
}

/// The members of a JSON object, or none if the body is something else.
pub fn json_params(body: &[u8]) -> Params {
    let object: serde_json::Map<String, Value> = serde_json::from_slice(body).unwrap_or_default();
    let text = |value: Value| value.as_str().map_or_else(|| value.to_string(), String::from);
    object.into_iter().map(|(name, value)| (name, text(value))).collect()
}

/// Decodes a URL's path, in which the characters that are special to forms stand for themselves.
pub fn unescape(path: &str) -> String {
    let form = format!("={}", path.replace('+', "%2B").replace('&', "%26"));
    form_urlencoded::parse(form.as_bytes()).map(|(_, value)| value).collect()
}

pub fn error(call: &Call, refusal: &Refusal) -> Response {
    let &Refusal { status, code, ref message } = refusal;
    let fields = || leaf("Code", code) + &leaf("Message", message);
    let blame = if status < 500 { "Sender" } else { "Receiver" };
    match call.service {
        Service::Imds | Service::Http => Response::new(status, "text/plain", format!("{status} - {message}")),
        Service::Ec2 => {
            xml(status, node("Response", [node("Errors", [node("Error", [fields()])]), leaf("RequestID", REQUEST_ID)]))
        }
        Service::Kms => json(call, status, &json!({"__type": code, "message": message})),
        Service::CloudFormation if wants_json(call) => {
            let error = json!({"Type": blame, "Code": code, "Message": message});
            json(call, status, &json!({"Error": error, "RequestId": REQUEST_ID}))
        }
        Service::CloudFormation => {
            let error = node("Error", [leaf("Type", blame), fields()]);
            xml(status, node("ErrorResponse", [error, leaf("RequestId", REQUEST_ID)]))
        }
        Service::S3 => xml(status, node("Error", [fields(), leaf("RequestId", REQUEST_ID)])),
    }
}
