//! Creating a stack from a CloudFormation template, as far as a boot can tell.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail};
use serde_json::Value;

use super::instance::{Instance, InstanceSpec};
use super::launches::LaunchTemplate;
use super::stacks::stack_arn;
use super::volumes::VolumeSpec;
use super::{ACCOUNT, Cloud, REGION};

struct Creation<'a> {
    cloud: &'a Cloud,
    stack: &'a str,
    template: &'a Value,
    spec: InstanceSpec,
    /// What `Ref` gives for `Name`, and `Fn::GetAtt` for `Name.Attribute`.
    values: BTreeMap<String, String>,
    /// The resources that are being created, to catch a circle.
    open: Vec<String>,
    /// By the address of their network interface.
    interfaces: BTreeMap<String, Instance>,
}

fn text(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}

impl Creation<'_> {
    fn value(&mut self, name: &str) -> Result<String> {
        let resource = name.split('.').next().unwrap_or(name);
        if !self.values.contains_key(resource) {
            anyhow::ensure!(!self.open.iter().any(|open| open == resource), "{resource} depends on itself");
            self.open.push(resource.into());
            self.create(resource).with_context(|| format!("creating {resource}"))?;
        }
        self.values.get(name).cloned().with_context(|| format!("{name} is not defined"))
    }

    /// Evaluates the intrinsic functions, in their long forms. User-data is left as plain text.
    fn resolve(&mut self, value: &Value) -> Result<Value> {
        Ok(match value {
            Value::Array(items) => items.iter().map(|item| self.resolve(item)).collect::<Result<_>>()?,
            Value::Object(map) => match map.iter().next().map(|(key, argument)| (key.as_str(), argument)) {
                Some(("Ref", name)) => self.value(&text(name))?.into(),
                Some(("Fn::GetAtt", path)) => self.value(&format!("{}.{}", text(&path[0]), text(&path[1])))?.into(),
                Some(("Fn::Base64", inner)) => self.resolve(inner)?,
                Some(("Fn::Sub", pattern)) => self.substitute(&text(pattern))?.into(),
                _ => map.iter().map(|(key, item)| Ok((key.clone(), self.resolve(item)?))).collect::<Result<_>>()?,
            },
            scalar => scalar.clone(),
        })
    }

    fn substitute(&mut self, pattern: &str) -> Result<String> {
        let mut parts = pattern.split("${");
        let start = parts.next().unwrap_or_default().to_owned();
        parts.try_fold(start, |done, part| {
            let (name, rest) = part.split_once('}').context("an open brace")?;
            Ok(done + &self.value(name)? + rest)
        })
    }

    /// The name and policy of the role behind an instance profile, whose ARN here is that name.
    fn role(&mut self, profile: &Value) -> Result<(String, Value)> {
        let name = text(profile);
        let policy = self.resolve(&self.template["Resources"][&name]["Properties"]["Policies"][0]["PolicyDocument"])?;
        Ok((name, policy))
    }

    fn create(&mut self, name: &str) -> Result<()> {
        let (cloud, resource) = (self.cloud, &self.template["Resources"][name]);
        let properties = self.resolve(&resource["Properties"])?;
        let (id, attribute) = match text(&resource["Type"]).as_str() {
            "AWS::KMS::Key" => {
                let key = cloud.add_key(&format!("alias/{name}"));
                (key.id, Some(("Arn", key.arn)))
            }
            "AWS::EC2::Volume" => {
                let key = cloud.state().key(&text(&properties["KmsKeyId"])).map(|record| record.key.clone());
                (
                    cloud
                        .add_volume(VolumeSpec { gib: text(&properties["Size"]).parse()?, key, ..Default::default() })?
                        .id,
                    None,
                )
            }
            "AWS::EC2::NetworkInterface" => {
                let instance = cloud.add_instance(self.spec.clone())?;
                let address = instance.ip.clone();
                self.interfaces.insert(address.clone(), instance);
                (address.clone(), Some(("PrimaryPrivateIpAddress", address)))
            }
            "AWS::IAM::Role" => (name.into(), Some(("Arn", format!("arn:aws:iam::{ACCOUNT}:role/{name}")))),
            "AWS::IAM::InstanceProfile" => {
                (text(&properties["Roles"][0]), Some(("Arn", text(&properties["Roles"][0]))))
            }
            "AWS::EC2::LaunchTemplate" => {
                let data = &properties["LaunchTemplateData"];
                let role = Some(self.role(&data["IamInstanceProfile"]["Arn"])?);
                (cloud.add_launch_template(LaunchTemplate { user_data: Some(text(&data["UserData"])), role }), None)
            }
            "AWS::EC2::Instance" => {
                let (_, policy) = self.role(&properties["IamInstanceProfile"])?;
                let instance = &self.interfaces[&text(&properties["NetworkInterfaces"][0]["NetworkInterfaceId"])];
                instance.set_user_data(text(&properties["UserData"]));
                instance.set_policy(policy);
                (instance.id.clone(), None)
            }
            "AWS::EC2::SecurityGroup" | "AWS::EC2::SecurityGroupIngress" | "AWS::CloudFormation::WaitCondition" => {
                (name.into(), None)
            }
            other => bail!("the lab cannot create a {other}"),
        };
        if let Some(signal) = resource["CreationPolicy"].get("ResourceSignal") {
            cloud.add_resource(self.stack, name, signal["Count"].as_u64().unwrap_or(1) as usize);
        }
        self.values.insert(name.into(), id);
        self.values.extend(attribute.map(|(attribute, value)| (format!("{name}.{attribute}"), value)));
        Ok(())
    }
}

impl Cloud {
    /// Creates a template's resources, and returns its instances for guests to play. Each must have a network
    /// interface of its own. A parameter with neither a value nor a default stands for itself.
    pub fn create_stack(
        &self,
        stack: &str,
        yaml: &str,
        parameters: &[(&str, &str)],
        spec: InstanceSpec,
    ) -> Result<Vec<Instance>> {
        let template: Value = serde_saphyr::from_str(yaml)?;
        let declared = template["Parameters"].as_object().into_iter().flatten();
        let defaults =
            declared.map(|(name, parameter)| (name.clone(), parameter.get("Default").map_or(name.clone(), text)));
        let arn = stack_arn(stack);
        let pseudo = [
            ("AWS::StackName", stack),
            ("AWS::StackId", &arn),
            ("AWS::Partition", "aws"),
            ("AWS::Region", REGION),
            ("AWS::AccountId", ACCOUNT),
        ];
        let values =
            defaults.chain(pseudo.iter().chain(parameters).map(|&(name, value)| (name.into(), value.into()))).collect();
        let mut creation = Creation {
            cloud: self,
            stack,
            template: &template,
            spec,
            values,
            open: Vec::new(),
            interfaces: BTreeMap::new(),
        };
        for name in template["Resources"].as_object().context("a template has resources")?.keys() {
            creation.value(name)?;
        }
        Ok(creation.interfaces.into_values().collect())
    }
}
