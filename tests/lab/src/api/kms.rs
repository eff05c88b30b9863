//! KMS's JSON API.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{Answer, Call, auth, wire};
use crate::cloud::volumes::{DataKey, KeyRecord};
use crate::cloud::{ACCOUNT, Refusal, State, refuse};

/// About what KMS adds to a plaintext, so that a caller's storage meets blobs of a realistic size.
const BLOB_OVERHEAD: usize = 152;

pub fn answer(call: &Call) -> Answer {
    let action = match call.action.as_str() {
        "DescribeKey" => describe_key,
        "GenerateDataKey" => generate_data_key,
        "Decrypt" => decrypt,
        _ => return Err(call.unknown_action()),
    };
    auth::check_role(call)?;
    Ok(wire::json(call, 200, &action(call)?))
}

fn describe_key(call: &Call) -> Result<Value, Refusal> {
    let state = call.cloud.state();
    let record = find(&state, call.required("KeyId")?)?;
    Ok(json!({"KeyMetadata": {
        "AWSAccountId": ACCOUNT,
        "KeyId": record.key.id,
        "Arn": record.key.arn,
        "Enabled": record.state == "Enabled",
        "KeyState": record.state,
        "KeyManager": if record.key.alias.starts_with("alias/aws/") { "AWS" } else { "CUSTOMER" },
        "KeySpec": "SYMMETRIC_DEFAULT",
        "KeyUsage": "ENCRYPT_DECRYPT",
    }}))
}

fn generate_data_key(call: &Call) -> Result<Value, Refusal> {
    let length = match (call.param("NumberOfBytes").map(str::parse), call.param("KeySpec")) {
        (Some(Ok(length @ 1..=1024)), None) => length,
        (None, Some("AES_128")) => 16,
        (None, Some("AES_256")) => 32,
        _ => return refuse("ValidationException", "Specify either NumberOfBytes, from 1 to 1024, or a valid KeySpec."),
    };
    let context = context(call)?;
    let mut state = call.cloud.state();
    let key = usable(find(&state, call.required("KeyId")?)?)?.to_owned();
    let (plaintext, blob) = (random_base64(length)?, random_base64(length + BLOB_OVERHEAD)?);
    let reply = json!({"KeyId": key, "Plaintext": plaintext, "CiphertextBlob": blob});
    state.data_keys.insert(blob, DataKey { key, context, plaintext });
    Ok(reply)
}

fn decrypt(call: &Call) -> Result<Value, Refusal> {
    let (blob, context) = (call.required("CiphertextBlob")?, context(call)?);
    let state = call.cloud.state();
    let named = call.param("KeyId").map(|name| find(&state, name)).transpose()?;
    let Some(data) = state.data_keys.get(blob).filter(|data| data.context == context) else {
        return refuse("InvalidCiphertextException", "");
    };
    if named.is_some_and(|named| named.key.arn != data.key) {
        return refuse("IncorrectKeyException", "The key ID in the request does not identify the ciphertext's key.");
    }
    let key = usable(find(&state, &data.key)?)?;
    Ok(json!({"KeyId": key, "Plaintext": data.plaintext, "EncryptionAlgorithm": "SYMMETRIC_DEFAULT"}))
}

fn find<'a>(state: &'a State, name: &str) -> Result<&'a KeyRecord, Refusal> {
    state.key(name).ok_or_else(|| Refusal::new(400, "NotFoundException", format!("Key '{name}' does not exist")))
}

/// The key's ARN, if its state allows cryptography.
fn usable(record: &KeyRecord) -> Result<&str, Refusal> {
    let arn = &record.key.arn;
    match record.state.as_str() {
        "Enabled" => Ok(arn),
        "Disabled" => refuse("DisabledException", format!("{arn} is disabled.")),
        "PendingDeletion" => refuse("KMSInvalidStateException", format!("{arn} is pending deletion.")),
        other => refuse("KMSInvalidStateException", format!("{arn} is in the state {other}.")),
    }
}

fn context(call: &Call) -> Result<BTreeMap<String, String>, Refusal> {
    serde_json::from_str(call.param("EncryptionContext").unwrap_or("{}"))
        .or_else(|_| refuse("SerializationException", "EncryptionContext must map strings to strings"))
}

fn random_base64(length: usize) -> Result<String, Refusal> {
    let mut bytes = vec![0; length];
    File::open("/dev/urandom")
        .and_then(|mut source| source.read_exact(&mut bytes))
        .map_err(|error| Refusal::new(500, "KMSInternalException", error.to_string()))?;
    Ok(BASE64_STANDARD.encode(bytes))
}
