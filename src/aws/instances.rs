//! EC2: launching, listing and ending instances.

use std::collections::BTreeMap;
use std::time::Duration;

use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_sdk_ec2::types::{self, Filter, Tag};
use serde::{Deserialize, Serialize};

use super::ApiError;
use super::ec2::{Ec2, text};
use crate::ids::{InstanceId, InstanceType};

/// Every parameter of one RunInstances call. EC2 carries a token out once, however often it is sent.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Order {
    pub token: String,
    pub template: String,
    pub version: String,
    pub instance_type: InstanceType,
    pub spot: bool,
    /// EC2 launches fewer if it has no room for all.
    pub count: usize,
    pub tags: BTreeMap<String, String>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Launched {
    pub id: InstanceId,
    pub state: String,
    /// Why it is in that state, if EC2 says.
    pub reason: String,
    pub address: String,
    pub token: String,
    /// Its place among the instances of its order.
    pub index: usize,
    pub tags: BTreeMap<String, String>,
}

impl Launched {
    pub fn is_live(&self) -> bool {
        ["pending", "running"].contains(&&*self.state)
    }

    /// A stopped instance is neither live nor gone.
    pub fn is_gone(&self) -> bool {
        ["shutting-down", "terminated"].contains(&&*self.state)
    }
}

impl Ec2 {
    /// Sends an order once. The SDK's own retries would hide whether an earlier attempt may have worked, and would
    /// spend half a minute on a lack of capacity, which EC2 reports as a server error.
    pub async fn run_instances(&self, order: &Order) -> Result<Vec<Launched>, ApiError> {
        let template =
            types::LaunchTemplateSpecification::builder().launch_template_id(&order.template).version(&order.version);
        let tags = order.tags.iter().map(|(key, value)| Tag::builder().key(key).value(value).build()).collect();
        let tags = types::TagSpecification::builder().resource_type(types::ResourceType::Instance).set_tags(Some(tags));
        let metadata = types::InstanceMetadataOptionsRequest::builder()
            .http_tokens(types::HttpTokensState::Required)
            .instance_metadata_tags(types::InstanceMetadataTagsState::Enabled);
        let spot = types::InstanceMarketOptionsRequest::builder().market_type(types::MarketType::Spot);
        let once = aws_sdk_ec2::Config::builder()
            .retry_config(RetryConfig::disabled())
            .timeout_config(TimeoutConfig::builder().operation_attempt_timeout(Duration::from_secs(60)).build());
        let request = (self.client().await?.run_instances())
            .client_token(&order.token)
            .launch_template(template.build())
            .instance_type((&*order.instance_type).into())
            .min_count(1)
            .max_count(order.count as i32)
            .tag_specifications(tags.build())
            .metadata_options(metadata.build())
            .instance_initiated_shutdown_behavior(types::ShutdownBehavior::Terminate)
            .set_instance_market_options(order.spot.then(|| spot.build()));
        let reply = self.session.call("ec2:RunInstances", request.customize().config_override(once).send()).await?;
        Ok(reply.instances().iter().filter_map(launched).collect())
    }

    /// Every instance with this tag, including those that ended in about the last hour.
    pub async fn instances_tagged(&self, key: &str, value: &str) -> Result<Vec<Launched>, ApiError> {
        let filter = Filter::builder().name(format!("tag:{key}")).values(value).build();
        let request = self.client().await?.describe_instances().filters(filter).max_results(1000);
        let (mut all, mut token) = (Vec::new(), None);
        loop {
            let page = self.session.call("ec2:DescribeInstances", request.clone().set_next_token(token).send()).await?;
            all.extend(page.reservations().iter().flat_map(|group| group.instances()).filter_map(launched));
            token = page.next_token.filter(|token| !token.is_empty());
            if token.is_none() {
                return Ok(all);
            }
        }
    }

    pub async fn terminate(&self, ids: &[InstanceId]) -> Result<(), ApiError> {
        let ids = ids.iter().map(ToString::to_string).collect();
        let request = self.client().await?.terminate_instances().set_instance_ids(Some(ids));
        self.session.call("ec2:TerminateInstances", request.send()).await.map(drop)
    }
}

fn launched(instance: &types::Instance) -> Option<Launched> {
    Some(Launched {
        id: instance.instance_id()?.parse().ok()?,
        state: text(instance.state().and_then(|state| state.name())),
        reason: text(instance.state_reason().and_then(|reason| reason.message())),
        address: text(instance.private_ip_address().or(instance.ipv6_address())),
        token: text(instance.client_token()),
        index: instance.ami_launch_index().unwrap_or(0) as usize,
        tags: instance.tags().iter().map(|tag| (text(tag.key()), text(tag.value()))).collect(),
    })
}
