//! Downloads: S3 objects, and plain files.

use base64::prelude::{BASE64_STANDARD, Engine};
use md5::{Digest, Md5};

use super::{Answer, Call, Params, auth, wire};
use crate::cloud::faults::Fault;
use crate::cloud::iam::Access;
use crate::cloud::{REGION, Refusal};
use crate::http::{HttpRequest, Response};

pub fn recognise(http: &HttpRequest) -> (String, Params) {
    let path = wire::unescape(http.path());
    let path = path.trim_start_matches('/');
    let in_host = http.header("host").and_then(|host| host.split_once(".s3.")).map(|(bucket, _)| (bucket, path));
    let (bucket, key) = in_host.or(path.split_once('/')).unwrap_or((path, ""));
    let action = if http.method == "GET" && !key.is_empty() { "GetObject" } else { &http.method };
    (action.into(), Params::from([("Bucket".into(), bucket.into()), ("Key".into(), key.into())]))
}

pub fn answer(call: &Call) -> Answer {
    if call.action != "GetObject" {
        return Err(call.unknown_action());
    }
    if let Err(refusal) = auth::check_role(call) {
        return Ok(wire::error(call, &refusal).with_header("x-amz-bucket-region", REGION));
    }
    let state = call.cloud.state();
    let Some(bucket) = state.buckets.get(call.required("Bucket")?) else {
        return Err(Refusal::new(404, "NoSuchBucket", "The specified bucket does not exist"));
    };
    match bucket.get(call.required("Key")?) {
        Some(bytes) => {
            let tag = format!("\"{}\"", super::sigv4::hex(&Md5::digest(bytes)));
            let sent = if call.fault == Some(Fault::Corrupt) { vec![b'?'; bytes.len()] } else { bytes.clone() };
            Ok(Response::new(200, "binary/octet-stream", sent).with_header("ETag", tag))
        }
        // Only a caller who may list the bucket learns that a key is missing.
        None if !state.instance(call.caller)?.may(&Access::new("s3:ListBucket", "*")) => {
            Err(Refusal::new(403, "AccessDenied", "Access Denied"))
        }
        None => Err(Refusal::new(404, "NoSuchKey", "The specified key does not exist.")),
    }
}

pub fn download(call: &Call) -> Answer {
    if !matches!(call.http.method.as_str(), "GET" | "HEAD") {
        return Err(Refusal::new(405, "", "Method Not Allowed"));
    }
    let (path, password) = (call.required("Path")?, format!("Basic {}", BASE64_STANDARD.encode("me:sesame")));
    if let Some(path) = path.strip_prefix("/moved/") {
        return Ok(Response::new(302, "text/plain", "").with_header("Location", format!("/{path}")));
    } else if path.starts_with("/private/") && call.http.header("authorization") != Some(&password) {
        return Err(Refusal::new(401, "", "Unauthorized"));
    }
    let bytes = call.cloud.state().files.get(path).cloned();
    bytes.map(|bytes| Response::new(200, "application/octet-stream", bytes)).ok_or(Refusal::new(404, "", "Not Found"))
}
