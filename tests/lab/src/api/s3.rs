//! Downloads: S3 objects in path style, and plain files.

use super::{Answer, Call, Params, auth, wire};
use crate::cloud::Refusal;
use crate::cloud::iam::Access;
use crate::http::{HttpRequest, Response};

pub fn recognise(http: &HttpRequest) -> (String, Params) {
    let path = wire::unescape(http.path());
    let path = path.trim_start_matches('/');
    let (bucket, key) = path.split_once('/').unwrap_or((path, ""));
    let action = if http.method == "GET" && !key.is_empty() { "GetObject" } else { &http.method };
    (action.into(), Params::from([("Bucket".into(), bucket.into()), ("Key".into(), key.into())]))
}

pub fn answer(call: &Call) -> Answer {
    if call.action != "GetObject" {
        return Err(call.unknown_action());
    }
    auth::check_role(call)?;
    let state = call.cloud.state();
    let Some(bucket) = state.buckets.get(call.required("Bucket")?) else {
        return Err(Refusal::new(404, "NoSuchBucket", "The specified bucket does not exist"));
    };
    match bucket.get(call.required("Key")?) {
        Some(bytes) => Ok(Response::new(200, "binary/octet-stream", bytes.clone())),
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
    let bytes = call.cloud.state().files.get(call.required("Path")?).cloned();
    bytes.map(|bytes| Response::new(200, "application/octet-stream", bytes)).ok_or(Refusal::new(404, "", "Not Found"))
}
