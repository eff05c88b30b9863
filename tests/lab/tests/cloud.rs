//! The simulated cloud refuses what AWS refuses, and counts signals as CloudFormation does.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use pcboot_lab::{Cloud, Fault, Instance, InstanceSpec, Volume, VolumeSpec, wait_for};
use serde_json::{Value, json};

/// Returns the status and the body.
fn http(method: &str, url: &str, headers: &str, body: &str) -> Result<(u16, String)> {
    let (address, target) = url.trim_start_matches("http://").split_once('/').context("a URL with a path")?;
    let mut stream = TcpStream::connect(address)?;
    stream.set_read_timeout(Some(Duration::from_secs(60)))?;
    let length = body.len();
    write!(
        stream,
        "{method} /{target} HTTP/1.1\r\nConnection: close\r\nContent-Length: {length}\r\n{headers}\r\n{body}"
    )?;
    let mut reply = String::new();
    stream.read_to_string(&mut reply)?;
    Ok((reply[9..12].parse()?, reply.split_once("\r\n\r\n").context("a body")?.1.into()))
}

/// An instance, with just enough of a client to call the cloud as it.
struct Node {
    cloud: Cloud,
    instance: Instance,
}

impl Node {
    fn new() -> Result<Self> {
        let cloud = Cloud::start()?;
        Ok(Self { instance: cloud.add_instance(InstanceSpec::default())?, cloud })
    }

    fn metadata(&self, path: &str) -> Result<String> {
        let base = self.instance.imds_url() + "/latest";
        let ttl = "X-aws-ec2-metadata-token-ttl-seconds: 600\r\n";
        let (_, token) = http("PUT", &format!("{base}/api/token"), ttl, "")?;
        Ok(http("GET", &format!("{base}/{path}"), &format!("X-aws-ec2-metadata-token: {token}\r\n"), "")?.1)
    }

    fn post(&self, scope: &str, form: &str) -> Result<String> {
        self.post_with(scope, "", form)
    }

    fn kms(&self, action: &str, request: &Value) -> Result<Value> {
        let target = format!("X-Amz-Target: TrentService.{action}\r\n");
        Ok(serde_json::from_str(&self.post_with("eu-west-1/kms", &target, &request.to_string())?)?)
    }

    fn post_with(&self, scope: &str, headers: &str, body: &str) -> Result<String> {
        let role = self.metadata("meta-data/iam/security-credentials/")?;
        let keys: Value = serde_json::from_str(&self.metadata(&format!("meta-data/iam/security-credentials/{role}"))?)?;
        let [key, token] = ["AccessKeyId", "Token"].map(|name| keys[name].as_str().unwrap_or_default());
        let headers = format!(
            "Authorization: AWS4-HMAC-SHA256 Credential={key}/20270101/{scope}/aws4_request, Signature=0\r\n\
             X-Amz-Security-Token: {token}\r\n{headers}"
        );
        Ok(http("POST", &(self.instance.aws_url() + "/"), &headers, body)?.1)
    }

    fn attach(&self, volume: &Volume, device: &str) -> Result<String> {
        let names = format!("VolumeId={}&InstanceId={}&Device={device}", volume.id, self.instance.id);
        self.post("eu-west-1/ec2", &format!("Action=AttachVolume&Version=2016-11-15&{names}"))
    }

    fn signal(&self, id: &str, status: &str) -> Result<String> {
        self.post("eu-west-1/cloudformation", &signal_form(id, status))
    }
}

fn signal_form(id: &str, status: &str) -> String {
    format!(
        "Action=SignalResource&Version=2010-05-15&StackName=wx&LogicalResourceId=Head&UniqueId={id}&Status={status}"
    )
}

#[track_caller]
fn assert_says(reply: String, expected: &str) {
    assert!(reply.contains(expected), "expected {expected} in {reply}");
}

#[test]
fn calls_need_a_token_or_the_right_scope_and_permission() -> Result<()> {
    let node = Node::new()?;
    let describe = "Action=DescribeVolumes&Version=2016-11-15";
    assert_eq!(http("GET", &(node.instance.imds_url() + "/latest/meta-data/instance-id"), "", "")?.0, 401);
    assert_says(node.post("eu-west-1/ec2", describe)?, &node.instance.root_volume);
    assert_says(node.post("us-east-1/ec2", describe)?, "AuthFailure");
    assert_says(node.post("eu-west-1/ec2", "Action=AttachVolume&Version=2016-11-15")?, "MissingParameter");
    node.instance.deny("ec2:*");
    assert_says(node.post("eu-west-1/ec2", describe)?, "UnauthorizedOperation");
    Ok(())
}

#[test]
fn attach_refuses_taken_names_in_any_spelling_and_unusable_volumes() -> Result<()> {
    let node = Node::new()?;
    let volume = node.cloud.add_volume(VolumeSpec::default())?;
    let elsewhere = node.cloud.add_volume(VolumeSpec { zone: "eu-west-1b", ..Default::default() })?;
    node.instance.reserve_name("/dev/sdf");

    assert_says(node.attach(&volume, "/dev/xvda")?, "already in use");
    assert_says(node.attach(&volume, "xvdf")?, "already in use");
    assert_says(node.attach(&volume, "/dev/sdi1")?, "not a valid EBS device name");
    assert_says(node.attach(&elsewhere, "/dev/sdg")?, "InvalidVolume.ZoneMismatch");
    node.cloud.inject("AttachVolume", 1, Fault::ErrorAfterEffect { status: 503, code: "Unavailable", message: "" });
    assert_says(node.attach(&volume, "/dev/sdg")?, "Unavailable");
    assert_says(node.attach(&volume, "/dev/sdh")?, "VolumeInUse");
    Ok(())
}

#[test]
fn an_encrypted_volume_needs_a_grant() -> Result<()> {
    let node = Node::new()?;
    let volume =
        node.cloud.add_volume(VolumeSpec { key: Some(node.cloud.add_key("alias/wx")), ..Default::default() })?;
    node.instance.deny("kms:CreateGrant");
    assert_says(node.attach(&volume, "/dev/sdf")?, "CustomerKeyHasBeenRevoked");

    node.cloud.set_silent_kms_refusal(true);
    assert_says(node.attach(&volume, "/dev/sdf")?, "attaching");
    wait_for("the attachment to vanish", || node.cloud.attachments(&node.instance).len() == 1)
}

#[test]
fn a_data_key_comes_back_only_with_its_context_and_a_usable_key() -> Result<()> {
    let node = Node::new()?;
    let (key, other) = (node.cloud.add_key("alias/wx"), node.cloud.add_key("alias/other"));
    let generate = json!({"KeyId": key.alias, "NumberOfBytes": 1024, "EncryptionContext": {"cluster": "wx"}});
    let made = node.kms("GenerateDataKey", &generate)?;
    assert_eq!(made["KeyId"], key.arn);
    assert_eq!(BASE64_STANDARD.decode(made["Plaintext"].as_str().context("a plaintext")?)?.len(), 1024);
    let decrypt = json!({"CiphertextBlob": made["CiphertextBlob"], "EncryptionContext": {"cluster": "wx"}});
    assert_eq!(node.kms("Decrypt", &decrypt)?["Plaintext"], made["Plaintext"]);

    for (action, valid, name, value, code) in [
        ("GenerateDataKey", &generate, "NumberOfBytes", json!(1025), "ValidationException"),
        ("GenerateDataKey", &generate, "KeySpec", json!("AES_256"), "ValidationException"),
        ("GenerateDataKey", &generate, "KeyId", json!("alias/none"), "NotFoundException"),
        ("Decrypt", &decrypt, "EncryptionContext", json!({}), "InvalidCiphertextException"),
        ("Decrypt", &decrypt, "CiphertextBlob", json!("AAAA"), "InvalidCiphertextException"),
        ("Decrypt", &decrypt, "KeyId", json!(other.id), "IncorrectKeyException"),
    ] {
        let mut request = valid.clone();
        request[name] = value;
        assert_eq!(node.kms(action, &request)?["__type"], code, "{action} with another {name}");
    }
    for (state, code) in [("Disabled", "DisabledException"), ("PendingDeletion", "KMSInvalidStateException")] {
        node.cloud.set_key_state(&key, state);
        assert_eq!(node.kms("GenerateDataKey", &generate)?["__type"], code);
        assert_eq!(node.kms("Decrypt", &decrypt)?["__type"], code);
    }
    node.instance.deny("kms:Decrypt");
    assert_eq!(node.kms("Decrypt", &decrypt)?["__type"], "AccessDeniedException");
    Ok(())
}

#[test]
fn a_resource_completes_on_its_count_of_distinct_signals() -> Result<()> {
    let node = Node::new()?;
    node.cloud.add_resource("wx", "Head", 2);

    assert_says(node.signal("a", "SUCCESS")?, "SignalResourceResponse");
    assert_says(node.signal("a", "SUCCESS")?, "already exists");
    assert_says(node.signal(&"b".repeat(65), "SUCCESS")?, "ValidationError");
    assert_eq!(node.cloud.resource_status("wx", "Head"), "CREATE_IN_PROGRESS");

    node.signal("b", "SUCCESS")?;
    assert_says(node.signal("c", "FAILURE")?, "is in CREATE_COMPLETE state and cannot be signaled");
    Ok(())
}

#[test]
fn the_identity_document_can_turn_a_success_into_a_failure() -> Result<()> {
    let node = Node::new()?;
    node.cloud.add_resource("wx", "Head", 2);
    node.signal("a", "SUCCESS")?;
    node.instance.set_role(false);

    let document = BASE64_STANDARD.encode(node.metadata("dynamic/instance-identity/document")?);
    let signature = node.metadata("dynamic/instance-identity/signature")?.replace('\n', "");
    let url = format!("{}/?{}&ContentType=JSON", node.instance.aws_url(), signal_form("a", "FAILURE"));
    assert_eq!(http("GET", &url, &format!("Authorization: CFN_V1 e30=:{signature}\r\n"), "")?.0, 403);
    assert_eq!(http("GET", &url, &format!("Authorization: CFN_V1 {document}:{signature}\r\n"), "")?.0, 200);
    assert_eq!(node.cloud.resource_status("wx", "Head"), "CREATE_FAILED");
    Ok(())
}

#[test]
fn a_handle_takes_only_the_request_that_was_signed() -> Result<()> {
    let node = Node::new()?;
    let url = node.cloud.add_handle(&node.instance, "wx", "Wait", 1);
    let body = r#"{"Status": "FAILURE", "UniqueId": "a", "Reason": "no disk", "Data": ""}"#;

    assert_eq!(http("PUT", &url, "Content-Type: application/json\r\n", body)?.0, 403);
    assert_eq!(http("PUT", &url.replace("%3A", ":"), "", body)?.0, 403);
    assert_eq!(http("PUT", &url, "", body)?.0, 200);
    assert_eq!(node.cloud.signals("wx", "Wait")[0].reason, "no disk");

    node.cloud.expire_handle(&url);
    assert_says(http("PUT", &url, "", body)?.1, "Request has expired");
    Ok(())
}
