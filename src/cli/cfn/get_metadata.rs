//! `cfn-get-metadata`.

use clap::Args;

use super::options::Subject;
use crate::aws::Session;
use crate::cfn::{json, log, mistake};
use crate::cli::output;
use crate::failure::Result;

#[derive(Args)]
pub struct GetMetadata {
    #[command(flatten)]
    subject: Subject,
    /// Only the value at this dotted path; `\.` is a dot in a name
    #[arg(short, long, default_value = "", hide_default_value = true)]
    key: String,
}

impl GetMetadata {
    pub async fn run(self) -> Result<()> {
        log::start("cfn-init", self.subject.verbose);
        let metadata = self.subject.metadata(&Session::default()).await?;
        let value = json::at(&metadata, &self.key).filter(|value| !json::is_empty(value)).ok_or_else(|| {
            mistake(format!(
                "Error: {} is not present in the metadata for {}",
                self.key,
                self.subject.resource.unwrap_or_default()
            ))
        })?;
        output::line(&json::bare(value, json::indented));
        Ok(())
    }
}
