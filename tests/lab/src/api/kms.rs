//! KMS's JSON API.

use serde_json::json;

use super::{Answer, Call, auth, wire};
use crate::cloud::{ACCOUNT, refuse};

pub fn answer(call: &Call) -> Answer {
    if call.action != "DescribeKey" {
        return Err(call.unknown_action());
    }
    auth::check_role(call)?;
    let name = call.required("KeyId")?;
    let state = call.cloud.state();
    let Some(record) = state.key(name) else {
        return refuse("NotFoundException", format!("Key '{name}' does not exist"));
    };
    let metadata = json!({
        "AWSAccountId": ACCOUNT,
        "KeyId": record.key.id,
        "Arn": record.key.arn,
        "Enabled": record.state == "Enabled",
        "KeyState": record.state,
        "KeyManager": if record.key.alias.starts_with("alias/aws/") { "AWS" } else { "CUSTOMER" },
        "KeySpec": "SYMMETRIC_DEFAULT",
        "KeyUsage": "ENCRYPT_DECRYPT",
    });
    Ok(wire::json(call, 200, &json!({"KeyMetadata": metadata})))
}
