//! ParallelCluster's files, as native configs in JSON. Those then pass the same checks as any other.

mod cluster_config;
mod dna;
mod settings;

use serde_json::{Map, Value};

pub use self::dna::Dna;
use self::settings::Settings;
use super::{Document, LaunchTemplateId};
use crate::failure::{Cause, Failure, Result};

const HOME_FILES: &str = "the files in /home, which are deleted with the old stack: copy them first";

/// A config for a cluster that pcboot runs, and what it does not carry over.
#[derive(Default)]
pub struct Conversion {
    pub config: Map<String, Value>,
    pub left_out: Vec<String>,
}

/// Converts a dna.json, a 3.x cluster-config.yaml, or both. Only the first knows the ids of what the stack created.
pub fn convert(documents: &[Document], template: Option<&LaunchTemplateId>) -> Result<Conversion> {
    let (mut dna, mut cluster) = (None, None);
    for document in documents {
        let value = document.value()?;
        let is_repeat = match Dna::of(&value) {
            Some(found) => dna.replace((found, document)).is_some(),
            None if value["Scheduling"].is_object() => cluster.replace((Settings::new(value), document)).is_some(),
            None => {
                return Err(bad(
                    document,
                    "it is neither a dna.json nor a cluster-config.yaml of ParallelCluster 3".into(),
                ));
            }
        };
        if is_repeat {
            return Err(bad(document, "give at most one file of each kind".into()));
        }
    }
    let mut conversion = Conversion::default();
    if let Some((dna, document)) = dna {
        conversion = dna.convert(cluster.is_none()).map_err(|why| bad(document, why))?;
    }
    if let Some((settings, document)) = cluster {
        cluster_config::add(&mut conversion, settings, template).map_err(|why| bad(document, why))?;
    }
    Ok(conversion)
}

pub(super) fn bad(document: &Document, why: String) -> Failure {
    Failure::new(Cause::BadConfig, format!("{}: {why}", document.origin))
}

/// A directory as users type it, perhaps without its first slash.
fn directory(text: &str) -> String {
    format!("/{}", text.trim().trim_matches('/'))
}

/// The cookbook's export, to every network of the VPC.
fn cookbook_export() -> Value {
    serde_json::json!({"options": "rw,sync,no_root_squash"})
}

/// Drops what is null or empty, at every depth.
fn pruned(value: Value) -> Value {
    let is_empty = |value: &Value| {
        value.is_null() || value.as_array().is_some_and(Vec::is_empty) || value.as_object().is_some_and(Map::is_empty)
    };
    match value {
        Value::Array(items) => items.into_iter().map(pruned).filter(|item| !is_empty(item)).collect(),
        Value::Object(map) => {
            map.into_iter().map(|(key, item)| (key, pruned(item))).filter(|(_, item)| !is_empty(item)).collect()
        }
        scalar => scalar,
    }
}
