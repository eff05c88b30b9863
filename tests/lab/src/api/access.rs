//! The permissions that each call needs, as AWS's Service Authorization Reference lists them.

use super::Call;
use super::ec2::list;
use crate::cloud::iam::Access;
use crate::cloud::stacks::stack_arn;
use crate::cloud::{ACCOUNT, REGION, State};

fn ec2_arn(kind: &str, id: &str) -> String {
    format!("arn:aws:ec2:{REGION}:{ACCOUNT}:{kind}/{id}")
}

pub fn needed(call: &Call, state: &State) -> Vec<Access> {
    let action = format!("{}:{}", call.service.name(), call.action);
    let (on, param) = (|resource: String| Access::new(&action, resource), |name| call.param(name).unwrap_or_default());
    let on_instance = |id: &str| {
        let tags = state.instances.get(id).and_then(|record| record.origin.as_ref()).into_iter().flat_map(|o| &o.tags);
        tags.fold(on(ec2_arn("instance", id)), |access, (key, value)| {
            access.with(format!("aws:ResourceTag/{key}"), value)
        })
    };
    match action.as_str() {
        "ec2:AttachVolume" | "ec2:DetachVolume" => {
            vec![on(ec2_arn("volume", param("VolumeId"))), on_instance(param("InstanceId"))]
        }
        "ec2:TerminateInstances" => list(call, "InstanceId").into_iter().map(on_instance).collect(),
        "ec2:RunInstances" => {
            let id = param("LaunchTemplate.LaunchTemplateId");
            let template = ec2_arn("launch-template", id);
            let kinds = ["instance", "volume", "network-interface", "subnet", "security-group"];
            let resources = kinds.map(|kind| ec2_arn(kind, "new")).into_iter().chain([template.clone()]);
            let tagging =
                Access::new("ec2:CreateTags", ec2_arn("instance", "new")).with("ec2:CreateAction", "RunInstances");
            let role = state.launches.templates.get(id).and_then(|template| template.role.as_ref()).map(|(role, _)| {
                Access::new("iam:PassRole", format!("arn:aws:iam::{ACCOUNT}:role/{role}"))
                    .with("iam:PassedToService", "ec2.amazonaws.com")
            });
            let launching = resources.map(|resource| on(resource).with("ec2:LaunchTemplate", &template));
            launching.chain([tagging]).chain(role).collect()
        }
        "s3:GetObject" => vec![on(format!("arn:aws:s3:::{}/{}", param("Bucket"), param("Key")))],
        "cloudformation:SignalResource" | "cloudformation:DescribeStackResource" => {
            let stack = param("StackName");
            vec![on(if stack.starts_with("arn:") { stack.into() } else { stack_arn(stack) })]
        }
        "kms:DescribeKey" | "kms:GenerateDataKey" | "kms:Decrypt" => {
            let name = state.data_keys.get(param("CiphertextBlob")).map_or(param("KeyId"), |data| &data.key);
            let access = state.key(name).map_or_else(
                || on(name.into()),
                |record| on(record.key.arn.clone()).with("kms:ResourceAliases", &record.key.alias),
            );
            let context: super::Params = serde_json::from_str(param("EncryptionContext")).unwrap_or_default();
            vec![
                context
                    .iter()
                    .fold(access, |access, (key, value)| access.with(format!("kms:EncryptionContext:{key}"), value)),
            ]
        }
        _ => vec![on("*".into())],
    }
}

/// What EC2 needs of the caller to attach an encrypted volume.
pub fn grant(key: &str) -> Access {
    Access::new("kms:CreateGrant", key).with("kms:GrantIsForAWSResource", "true")
}
