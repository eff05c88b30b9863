//! `pcboot convert`.

use std::path::PathBuf;

use clap::Args;

use super::{output, source};
use crate::config::{self, Document, LaunchTemplateId};
use crate::engine::dispatch;
use crate::failure::Result;

#[derive(Args)]
pub struct Convert {
    /// A dna.json, a cluster-config.yaml of ParallelCluster 3, or both
    #[arg(required = true, num_args = 1..=2)]
    files: Vec<PathBuf>,
    /// The launch template for every queue. Without one, pcboot launches no nodes
    #[arg(long, value_name = "ID")]
    launch_template: Option<LaunchTemplateId>,
}

impl Convert {
    pub async fn run(self, json: bool) -> Result<u8> {
        let documents = futures_util::future::try_join_all(self.files.iter().map(|path| source::read(path))).await?;
        let conversion = config::convert(&documents, self.launch_template.as_ref())?;
        let origin = format!("what {} converts to", documents[0].origin);
        let config = Document::generated(&origin, &conversion.config.into(), dispatch::names)?;
        if json {
            output::json(&serde_json::json!({"config": config, "left_out": conversion.left_out}));
            return Ok(0);
        }
        let yaml = serde_saphyr::to_string(&config).expect("a config has string keys");
        let notes: String = conversion
            .left_out
            .iter()
            .map(|what| format!("#   {}\n", what.escape_debug()).replace("\\'", "'"))
            .collect();
        let heading = if notes.is_empty() { "" } else { "\n# Not carried over:\n" };
        output::text(&format!("#!/usr/bin/pcboot run\n{yaml}{heading}{notes}"));
        if !notes.is_empty() {
            let count = output::count(conversion.left_out.len(), "setting");
            tracing::warn!("warning: the list at the end has {count} that could not be carried over");
        }
        Ok(0)
    }
}
