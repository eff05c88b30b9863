//! `pcboot iam-policy`.

use super::output;
use super::source::{self, Choice};
use crate::aws::Session;
use crate::engine::policy::{compute_roles, policy};
use crate::failure::Result;

pub async fn run(choice: Choice) -> Result<u8> {
    let document = choice.find(&Session::default()).await?.ok_or_else(source::not_found)?;
    let config = choice.parse(&document)?;
    let policy = policy(&config);
    if policy["Statement"][0].is_null() {
        tracing::info!("a {} node needs no permission for this config", config.node_type());
    }
    if policy.to_string().contains("iam:PassRole") {
        tracing::info!(
            "the launch templates' roles must be named {}, or put theirs in the policy",
            compute_roles(&config)
        );
    }
    output::json(&policy);
    Ok(0)
}
