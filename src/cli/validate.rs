//! `pcboot validate`.

use super::output;
use super::source::{self, Choice};
use crate::aws::Session;
use crate::failure::Result;

pub async fn run(choice: Choice, json: bool) -> Result<u8> {
    let document = choice.find(&Session::default()).await?.ok_or_else(source::not_found)?;
    let config = choice.parse(&document)?;
    if json {
        output::json(&serde_json::json!({"source": document.origin, "config": config.redacted()}));
    } else {
        let entries = format!("{} for storage", output::count(config.storage().len(), "path"));
        let targets = output::count(config.signal.len(), "signal target");
        output::text(&format!("Valid: a {} node with {entries} and {targets}.", config.node_type()));
    }
    Ok(0)
}
