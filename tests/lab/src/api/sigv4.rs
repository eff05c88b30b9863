//! Signature Version 4's digest, by the steps in IAM's guide.

use sha2::{Digest, Sha256};

use super::wire;
use crate::http::HttpRequest;

pub fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// For a key of at most one block.
fn hmac(key: &[u8], message: &[u8]) -> Vec<u8> {
    let pad = |with: u8| Vec::from_iter((0..64).map(|index| key.get(index).unwrap_or(&0) ^ with));
    Sha256::digest([pad(0x5c), Sha256::digest([&pad(0x36), message].concat()).to_vec()].concat()).to_vec()
}

fn escape(text: &str, kept: &[u8]) -> String {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"-._~".contains(byte) || kept.contains(byte);
    text.bytes().map(|byte| if is_plain(&byte) { char::from(byte).into() } else { format!("%{byte:02X}") }).collect()
}

pub fn is_genuine(http: &HttpRequest, authorization: &str, secret: &str) -> bool {
    let field =
        |name: &str| authorization.split([' ', ',']).find_map(|part| part.strip_prefix(name)).unwrap_or_default();
    let (scope, names) = (field("Credential=").split_once('/').unwrap_or_default().1, field("SignedHeaders="));
    let mut query = Vec::from_iter(
        form_urlencoded::parse(http.query().as_bytes()).map(|(k, v)| (escape(&k, b""), escape(&v, b""))),
    );
    query.sort();
    let canonical = [
        http.method.clone(),
        escape(&wire::unescape(http.path()), b"/"),
        Vec::from_iter(query.iter().map(|(name, value)| format!("{name}={value}"))).join("&"),
        names.split(';').map(|name| format!("{name}:{}\n", http.header(name).unwrap_or_default())).collect(),
        names.into(),
        http.header("x-amz-content-sha256").map_or_else(|| hex(&Sha256::digest(&http.body)), String::from),
    ];
    let time = http.header("x-amz-date").unwrap_or_default();
    let to_sign = format!("AWS4-HMAC-SHA256\n{time}\n{scope}\n{}", hex(&Sha256::digest(canonical.join("\n"))));
    let key = scope.split('/').fold(format!("AWS4{secret}").into_bytes(), |key, part| hmac(&key, part.as_bytes()));
    hex(&hmac(&key, to_sign.as_bytes())) == field("Signature=")
}
