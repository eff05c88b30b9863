//! `cfn-init`.

use std::io::Write;
use std::path::{Path, PathBuf};

use clap::Args;
use serde_json::Value;

use super::options::{Subject, given};
use crate::aws::Session;
use crate::cfn::{init, json, log, mistake};
use crate::cli::{output, source};
use crate::failure::{Failure, IoContext, Result};
use crate::host::draft::Draft;

const DATA: &str = "/var/lib/cfn-init/data";

#[derive(Args)]
pub struct Init {
    /// A JSON file that holds the metadata, or - for stdin, in place of a stack and resource
    file: Vec<PathBuf>,
    #[command(flatten)]
    subject: Subject,
    /// The configSets to run, with commas [default: default]
    #[arg(short, long, value_name = "SETS")]
    configsets: Option<String>,
    /// Print what would be done, with the files' diffs, and change nothing
    #[arg(long)]
    dry_run: bool,
}

impl Init {
    /// The metadata, and where it came from.
    async fn metadata(&self, session: &Session) -> Result<(Value, String)> {
        let Subject { stack, resource, .. } = &self.subject;
        match (&self.file[..], given(stack).or(given(resource))) {
            ([], Some(_)) => Ok((
                self.subject.metadata(session).await?,
                format!("metadata for {}", given(resource).unwrap_or_default()),
            )),
            ([path], None) => {
                let (origin, bytes) = source::read_input(path, json::MAX_BYTES)?;
                Ok((json::parse(&origin, &bytes)?, origin))
            }
            ([], None) => Err(mistake(
                "Error: You must specify an input source for metadata: a stack name and logical resource id, or a file",
            )),
            _ => Err(mistake("Error: You cannot specify more than one input source for metadata")),
        }
    }

    pub async fn run(self) -> Result<()> {
        if !self.dry_run {
            log::start("cfn-init", self.subject.verbose);
        }
        let session = Session::default();
        let (metadata, origin) = self.metadata(&session).await?;
        if !self.dry_run {
            save(&metadata).while_trying("write in", DATA)?;
        }
        if json::is_empty(&metadata[init::KEY]) {
            eprintln!("Could not find '{}' key in {origin}.", init::KEY);
            return Ok(());
        }
        let sets = given(&self.configsets).unwrap_or("default".into());
        tracing::info!("{:-^60}", "Starting build");
        match init::run(&metadata, &Vec::from_iter(sets.split(',')), session, self.dry_run.then_some(output::line))
            .await
        {
            Ok(()) if self.dry_run => output::line("Nothing was changed."),
            Ok(()) => tracing::info!("{:-^60}", "Build complete"),
            Err(failure) => {
                tracing::error!("{:-^60}", "BUILD FAILED!");
                return Err(Failure {
                    message: format!("Error occurred during build: {}", failure.message),
                    ..failure
                });
            }
        }
        Ok(())
    }
}

/// For root alone, since it can hold passwords and keys.
fn save(metadata: &Value) -> std::io::Result<()> {
    std::fs::create_dir_all(DATA)?;
    let mut draft = Draft::new(&Path::new(DATA).join("metadata.json"))?;
    draft.write_all(json::indented(metadata).as_bytes())?;
    draft.finish()
}
