//! The instance metadata service.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde_json::json;
use sha2::{Digest, Sha512};

use super::{Answer, Call, wire};
use crate::cloud::instance::InstanceRecord;
use crate::cloud::{ACCOUNT, REGION, Refusal, SECRET_KEY, VPC_CIDRS, ZONE};
use crate::http::{HttpRequest, Response};

pub const TOKEN_HEADER: &str = "x-aws-ec2-metadata-token";
const TTL_HEADER: &str = "x-aws-ec2-metadata-token-ttl-seconds";
pub const IMAGE_ID: &str = "ami-0a1b2c3d4e5f60000";

/// The path below the version, which is `latest` or, from cloud-init, a date.
fn item(http: &HttpRequest) -> Option<&str> {
    let (version, item) = http.path().strip_prefix('/')?.split_once('/')?;
    (version == "latest" || version.parse::<jiff::civil::Date>().is_ok()).then_some(item)
}

pub fn action(http: &HttpRequest) -> String {
    match item(http) {
        Some("api/token") => "imds:token".into(),
        item => format!("imds:{}", item.unwrap_or(http.path())),
    }
}

fn refusal(status: u16, message: &str) -> Refusal {
    Refusal::new(status, "", message)
}

pub fn answer(call: &Call) -> Answer {
    let mut state = call.cloud.state();
    let number = state.number();
    let instance = state.instances.get_mut(call.caller).expect("instances are never removed");
    match (call.http.method.as_str(), call.action == "imds:token") {
        ("PUT", true) => issue_token(call.http, instance, number),
        ("GET" | "HEAD", false) => read(call.http, instance),
        _ => Err(refusal(405, "Method Not Allowed")),
    }
}

fn issue_token(http: &HttpRequest, instance: &mut InstanceRecord, number: u64) -> Answer {
    if http.header("x-forwarded-for").is_some() {
        return Err(refusal(403, "Forbidden"));
    }
    let Some(seconds @ 1..=21600) = http.header(TTL_HEADER).and_then(|seconds| seconds.parse().ok()) else {
        return Err(refusal(400, "Bad Request"));
    };
    let token = BASE64_STANDARD.encode(format!("token {number} of {}", instance.id));
    instance.tokens.insert(token.clone(), Instant::now() + Duration::from_secs(seconds));
    Ok(Response::new(200, "text/plain", token).with_header(TTL_HEADER, seconds))
}

fn read(http: &HttpRequest, instance: &InstanceRecord) -> Answer {
    let expiry = http.header(TOKEN_HEADER).and_then(|token| instance.tokens.get(token));
    if expiry.map_or(!instance.spec.imds_v1, |expiry| *expiry < Instant::now()) {
        return Err(refusal(401, "Unauthorized"));
    }
    let found = match item(http).map(|path| wire::unescape(path.trim_end_matches('/'))) {
        Some(path) if path == "user-data" => instance.user_data.clone(),
        Some(path) => look_up(&items(instance), &path).map(String::into_bytes),
        None => None,
    };
    found.map(|body| Response::new(200, "text/plain", body)).ok_or_else(|| refusal(404, "Not Found"))
}

/// An item's value, or a directory's listing.
fn look_up(items: &BTreeMap<String, String>, path: &str) -> Option<String> {
    let directory = format!("{path}/");
    let names: BTreeSet<_> =
        items.keys().filter_map(|key| key.strip_prefix(&directory)?.split_inclusive('/').next()).collect();
    if names.is_empty() { items.get(path).cloned() } else { Some(Vec::from_iter(names).join("\n")) }
}

fn items(instance: &InstanceRecord) -> BTreeMap<String, String> {
    let mut items = BTreeMap::new();
    let mut add = |directory: &str, entries: &[(&str, &str)]| {
        items.extend(entries.iter().map(|(name, value)| (format!("{directory}/{name}"), value.to_string())));
    };
    let document = identity_document(instance);
    add("dynamic/instance-identity", &[("document", &document), ("signature", &signature(&document))]);
    add(
        "meta-data",
        &[
            ("ami-id", IMAGE_ID),
            ("ami-launch-index", &instance.origin.as_ref().map_or(0, |origin| origin.index).to_string()),
            ("block-device-mapping/root", instance.spec.root_name),
            ("instance-id", &instance.id),
            ("instance-type", instance.spec.instance_type),
            ("local-hostname", &format!("{}.{REGION}.compute.internal", instance.hostname)),
            ("local-ipv4", &instance.ip),
            ("mac", &instance.mac),
            ("placement/availability-zone", ZONE),
            ("placement/region", REGION),
            ("services/domain", "amazonaws.com"),
            ("services/partition", "aws"),
        ],
    );
    let interface = format!("meta-data/network/interfaces/macs/{}", instance.mac);
    add(
        &interface,
        &[
            ("device-number", "0"),
            ("local-ipv4s", &instance.ip),
            ("subnet-ipv4-cidr-block", "10.0.0.0/24"),
            ("vpc-id", "vpc-0a1b2c3d4e5f60000"),
            ("vpc-ipv4-cidr-block", VPC_CIDRS[0]),
            ("vpc-ipv4-cidr-blocks", &VPC_CIDRS.join("\n")),
        ],
    );
    if !instance.spec.vpc_ipv6_cidrs.is_empty() {
        add(&interface, &[("vpc-ipv6-cidr-blocks", &instance.spec.vpc_ipv6_cidrs.join("\n"))]);
    }
    for (key, value) in instance.origin.iter().filter(|origin| origin.tags_in_metadata).flat_map(|origin| &origin.tags)
    {
        add("meta-data/tags/instance", &[(key, value)]);
    }
    if instance.has_role {
        let profile = format!("arn:aws:iam::{ACCOUNT}:instance-profile/{}", instance.role);
        add("meta-data/iam", &[("info", &json!({"Code": "Success", "InstanceProfileArn": profile}).to_string())]);
        add("meta-data/iam/security-credentials", &[(&instance.role, &credentials(instance))]);
    }
    items
}

fn credentials(instance: &InstanceRecord) -> String {
    let now = Timestamp::now();
    let credentials = json!({
        "Code": "Success",
        "LastUpdated": wire::time(now),
        "Type": "AWS-HMAC",
        "AccessKeyId": instance.access_key(),
        "SecretAccessKey": SECRET_KEY,
        "Token": instance.session_token(),
        "Expiration": wire::time(now + Duration::from_secs(6 * 3600)),
    });
    format!("{credentials:#}")
}

pub fn identity_document(instance: &InstanceRecord) -> String {
    let document = json!({
        "accountId": ACCOUNT,
        "architecture": "x86_64",
        "availabilityZone": ZONE,
        "billingProducts": null,
        "imageId": IMAGE_ID,
        "instanceId": instance.id,
        "instanceType": instance.spec.instance_type,
        "kernelId": null,
        "pendingTime": wire::time(instance.launched),
        "privateIp": instance.ip,
        "region": REGION,
        "version": "2017-09-30",
    });
    // With EC2's space before each colon, a client that serialises the document again gets different bytes.
    format!("{document:#}").replace("\": ", "\" : ")
}

/// Has the shape of the real one: base64 over several lines.
pub fn signature(document: &str) -> String {
    let bytes = Sha512::digest(document).repeat(2);
    bytes.chunks(57).map(|line| BASE64_STANDARD.encode(line)).collect::<Vec<_>>().join("\n")
}
