//! RunInstances' parameters, and what they add to an instance's description.

use super::Call;
use super::wire::{leaf, node};
use crate::cloud::launches::{Order, Origin};
use crate::cloud::{Refusal, refuse};

pub fn order<'a>(call: &'a Call) -> Result<Order<'a>, Refusal> {
    let count = |name| call.required(name)?.parse().or_else(|_| refuse("InvalidParameterValue", name));
    let is = |name: &str, value: &str| call.param(name) == Some(value);
    let template = call.required("LaunchTemplate.LaunchTemplateId")?;
    let tag = |index: usize| {
        let part = |name: &str| call.param(&format!("TagSpecification.1.Tag.{index}.{name}")).map(String::from);
        part("Key").zip(part("Value")).filter(|_| is("TagSpecification.1.ResourceType", "instance"))
    };
    let origin = Origin {
        token: call.required("ClientToken")?.into(),
        tags: (1..).map_while(tag).chain([("aws:ec2launchtemplate:id".into(), template.into())]).collect(),
        tags_in_metadata: is("MetadataOptions.InstanceMetadataTags", "enabled"),
        spot: is("InstanceMarketOptions.MarketType", "spot"),
        shutdown_terminates: is("InstanceInitiatedShutdownBehavior", "terminate"),
        ..Origin::default()
    };
    Ok(Order {
        template,
        version: call.param("LaunchTemplate.Version").unwrap_or("$Default"),
        instance_type: call.required("InstanceType")?,
        least: count("MinCount")?,
        most: count("MaxCount")?,
        origin,
        whole: &call.params,
    })
}

pub fn origin_fields(origin: &Origin) -> String {
    let tags = origin.tags.iter().map(|(key, value)| node("item", [leaf("key", key), leaf("value", value)]));
    [leaf("clientToken", &origin.token), leaf("amiLaunchIndex", origin.index), node("tagSet", tags)].concat()
}
