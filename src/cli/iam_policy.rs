//! `pcboot iam-policy`.

use super::output;
use super::source::{self, Choice};
use crate::aws::Session;
use crate::engine::policy::policy;
use crate::failure::Result;

pub async fn run(choice: Choice) -> Result<u8> {
    let document = choice.find(&Session::default()).await?.ok_or_else(source::not_found)?;
    let config = choice.parse(&document)?;
    let policy = policy(&config);
    if policy["Statement"][0].is_null() {
        tracing::info!("a {} node needs no permission for this config", config.node_type());
    }
    output::json(&policy);
    Ok(0)
}
