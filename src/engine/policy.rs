//! The least IAM policy that a config needs.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::config::{Address, Config, Event, MungeKey, Script};
use crate::ids::NodeType;

/// A config does not say which partition, region or account it will run in.
const ANYWHERE: &str = "arn:*";

fn allow(
    name: &str,
    actions: &[&str],
    resources: impl IntoIterator<Item = String>,
    condition: Option<Value>,
) -> Option<Value> {
    let resources: BTreeSet<_> = resources.into_iter().collect();
    let mut statement = json!({"Sid": name, "Effect": "Allow", "Action": actions, "Resource": resources});
    condition.into_iter().for_each(|condition| statement["Condition"] = condition);
    (!resources.is_empty()).then_some(statement)
}

pub fn policy(config: &Config) -> Value {
    let mut statements =
        if config.node_type() == NodeType::Head { [head(config), fleet(config)].concat() } else { Vec::new() };
    statements.extend([munge(config), scripts(config), signals(config)]);
    json!({"Version": "2012-10-17", "Statement": statements.into_iter().flatten().collect::<Vec<_>>()})
}

fn head(config: &Config) -> Vec<Option<Value>> {
    let entries = config.storage().iter().filter(|entry| entry.attaches());
    let volumes: Vec<_> =
        entries.flat_map(|entry| entry.volumes()).map(|id| format!("{ANYWHERE}:ec2:*:*:volume/{id}")).collect();
    let if_attaching = |resource: String| (!volumes.is_empty()).then_some(resource);
    let any_key = || if_attaching(format!("{ANYWHERE}:kms:*:*:key/*"));
    let attach = ["ec2:AttachVolume", "ec2:DetachVolume"];
    let estimates = config.slurm.iter().filter(|slurm| slurm.instance_type.is_some() || !slurm.queues().is_empty());
    vec![
        // EC2's reads cannot be limited to resources.
        allow("FindVolumes", &["ec2:DescribeInstances", "ec2:DescribeVolumes"], if_attaching("*".into()), None),
        // A request must be allowed for both its volume and its instance, whose id is not known before the launch.
        allow(
            "AttachTheseVolumes",
            &attach,
            volumes.iter().cloned().chain(if_attaching(format!("{ANYWHERE}:ec2:*:*:instance/*"))),
            None,
        ),
        allow(
            "LetEc2UseVolumeKeys",
            &["kms:CreateGrant"],
            any_key(),
            Some(json!({"Bool": {"kms:GrantIsForAWSResource": "true"}})),
        ),
        allow("CheckVolumeKeys", &["kms:DescribeKey"], any_key(), None),
        allow("LookUpInstanceTypes", &["ec2:DescribeInstanceTypes"], estimates.map(|_| "*".into()), None),
    ]
}

fn fleet(config: &Config) -> Vec<Option<Value>> {
    let templates: BTreeSet<_> = config.queues().iter().filter_map(|queue| queue.launch_template.as_deref()).collect();
    if templates.is_empty() {
        return Vec::new();
    }
    let arns: Vec<_> = templates.iter().map(|id| format!("{ANYWHERE}:ec2:*:*:launch-template/{id}")).collect();
    let all = || ["*".to_owned()];
    let equals = |key: &str, value: Value| Some(json!({"StringEquals": {key: value}}));
    vec![
        allow("FindNodes", &["ec2:DescribeInstances"], all(), None),
        allow(
            "LaunchFromTheseTemplates",
            &["ec2:RunInstances"],
            all(),
            Some(json!({"ArnLike": {"ec2:LaunchTemplate": arns}})),
        ),
        // A template may tag volumes and interfaces too.
        allow(
            "TagAtLaunch",
            &["ec2:CreateTags"],
            [format!("{ANYWHERE}:ec2:*:*:*/*")],
            equals("ec2:CreateAction", "RunInstances".into()),
        ),
        // A config does not say which role its templates have. `*` would let the head take on any role in the account.
        allow(
            "GiveNodesTheirRole",
            &["iam:PassRole"],
            [format!("{ANYWHERE}:iam::*:role/{}", compute_roles(config))],
            equals("iam:PassedToService", "ec2.amazonaws.com".into()),
        ),
        allow(
            "EndTheirInstances",
            &["ec2:TerminateInstances"],
            [format!("{ANYWHERE}:ec2:*:*:instance/*")],
            equals("aws:ResourceTag/aws:ec2launchtemplate:id", json!(templates)),
        ),
    ]
}

/// The names of the roles that the policy lets a head give its nodes.
pub fn compute_roles(config: &Config) -> String {
    format!("{}-compute*", config.cluster.as_deref().unwrap_or_default())
}

fn munge(config: &Config) -> Option<Value> {
    let MungeKey::Kms(key) = config.slurm.as_ref()?.munge_key.as_deref()? else { return None };
    let mut condition = json!({"StringEquals": {"kms:EncryptionContext:pcboot:cluster": config.cluster.as_deref()?}});
    // A policy cannot name a key by its alias as a resource.
    let resource = match key.find("alias/") {
        Some(start) => {
            condition["ForAnyValue:StringEquals"] = json!({"kms:ResourceAliases": key[start..]});
            format!("{ANYWHERE}:kms:*:*:key/*")
        }
        None if key.starts_with("arn:") => key.to_string(),
        None => format!("{ANYWHERE}:kms:*:*:key/{key}"),
    };
    let actions: &[&str] =
        if config.node_type() == NodeType::Head { &["kms:Decrypt", "kms:GenerateDataKey"] } else { &["kms:Decrypt"] };
    allow("MungeKey", actions, [resource], Some(condition))
}

fn scripts(config: &Config) -> Option<Value> {
    let objects = Event::ALL.into_iter().flat_map(|event| config.hooks(event)).filter_map(|hook| match hook.script {
        Script::S3(url) => Some(url.replacen("s3://", &format!("{ANYWHERE}:s3:::"), 1)),
        Script::Local(_) | Script::Https(_) => None,
    });
    allow("ReadHooks", &["s3:GetObject"], objects, None)
}

fn signals(config: &Config) -> Option<Value> {
    let stacks = config.targets().into_iter().filter_map(|target| match target.address {
        Address::Resource { stack, .. } if stack.starts_with("arn:") => Some(stack.to_string()),
        Address::Resource { stack, .. } => Some(format!("{ANYWHERE}:cloudformation:*:*:stack/{stack}/*")),
        Address::Handle(_) => None,
    });
    allow("Signal", &["cloudformation:SignalResource"], stacks, None)
}
