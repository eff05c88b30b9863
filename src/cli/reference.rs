//! What pcboot says of itself: `completions`, `manual` and `schema`.

use std::path::Path;

use clap::Command;

use super::output;
use crate::config::Config;
use crate::failure::{IoContext, Result};

pub fn completions(mut command: Command, shell: clap_complete::Shell) -> Result<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "pcboot", &mut script);
    output::text(&String::from_utf8_lossy(&script));
    Ok(0)
}

pub fn manual(command: Command, directory: &Path) -> Result<u8> {
    clap_mangen::generate_to(command, directory).while_trying("write in", directory).map(|()| 0)
}

pub fn schema() -> Result<u8> {
    // The draft that editors' YAML support knows best.
    output::json(&schemars::generate::SchemaSettings::draft07().into_generator().into_root_schema_for::<Config>());
    Ok(0)
}
