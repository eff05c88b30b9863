//! `AWS::CloudFormation::Init`.

mod accounts;
mod archive;
mod auth;
mod build;
mod commands;
mod files;
pub mod mustache;
mod packages;
mod services;
mod sets;
mod sources;
mod versions;

use std::collections::BTreeMap;

use serde::de::DeserializeOwned;
use serde_json::Value;

use self::auth::Authentication;
use self::build::{Build, Changes};
use self::sets::Sets;
use super::log::COMMANDS;
use super::{json, mistake};
use crate::aws::Session;
use crate::failure::Result;

pub const KEY: &str = "AWS::CloudFormation::Init";

/// Runs the configs of these sets. A dry run changes nothing, and tells `plan` what a real one would do.
pub async fn run(metadata: &Value, wanted: &[&str], session: Session, plan: Option<fn(&str)>) -> Result<()> {
    let sets = Sets::new(&metadata[KEY])?;
    let mut build = Build::new(Authentication::new(metadata, session)?, plan);
    tracing::info!("Running configSets: {}", wanted.join(", "));
    let work = async {
        for set in wanted {
            let configs = sets.configs(set)?;
            tracing::info!("Running configSet {set}");
            tracing::info!(target: COMMANDS, "ConfigSet {set}");
            for name in configs {
                tracing::info!("Running config {name}");
                tracing::info!(target: COMMANDS, "Config {name}");
                build.enter(name);
                config(&metadata[KEY][name], &mut build).await.map_err(|failure| build.locate(failure))?;
            }
        }
        tracing::info!("ConfigSets completed");
        Ok(())
    };
    let result = work.await;
    result.and(build.sync())
}

/// A section's entries, in the order of their names.
fn entries<'a>(config: &'a Value, section: &str, build: &mut Build) -> Result<BTreeMap<&'a str, &'a Value>> {
    build.at(section, "");
    match &config[section] {
        Value::Object(members) => Ok(members.iter().map(|(name, value)| (&**name, value)).collect()),
        other if json::is_empty(other) => Ok(BTreeMap::new()),
        _ => Err(mistake(format!("{section} must be a map"))),
    }
}

/// An entry with nothing in it has every default.
fn typed<T: DeserializeOwned>(value: &Value) -> Result<T> {
    let nothing = Value::Object(serde_json::Map::new());
    T::deserialize(if json::is_empty(value) { &nothing } else { value }).map_err(|error| mistake(error.to_string()))
}

async fn config(config: &Value, build: &mut Build) -> Result<()> {
    if !config.is_object() && !json::is_empty(config) {
        return Err(mistake("a config must be a map"));
    }
    let mut changes = Changes::default();
    let mut managers = Vec::from_iter(entries(config, "packages", build)?);
    managers.sort_by_key(|(manager, _)| packages::turn(manager));
    for (manager, packages) in managers {
        build.at("packages", manager);
        changes.packages.insert(manager.into(), packages::install(manager, &typed(packages)?, build).await?);
    }
    for section in ["groups", "users", "sources", "files", "commands"] {
        for (name, entry) in entries(config, section, build)? {
            build.at(section, name);
            let changed = match section {
                "groups" => accounts::group(name, &typed(entry)?, build).await?,
                "users" => accounts::user(name, &typed(entry)?, build).await?,
                "sources" => sources::unpack(name, &typed(entry)?, build).await?,
                "files" => files::write(name, &typed(entry)?, build).await?,
                _ => commands::run(name, entry, build).await?,
            };
            changes.entries.extend(changed.then(|| (section, name.to_owned())));
        }
    }
    for (manager, services) in entries(config, "services", build)? {
        build.at("services", manager);
        for (name, service) in typed::<BTreeMap<String, Value>>(services)? {
            build.at("services", &format!("{manager}.{name}"));
            services::tend(manager, &name, &typed(&service)?, &changes, build).await?;
        }
    }
    Ok(())
}
