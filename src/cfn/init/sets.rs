//! configSets.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::cfn::mistake;
use crate::failure::Result;

/// Sets that name one another can stand for any number of configs.
const MAX_CONFIGS: usize = 10_000;
const MAX_DEPTH: usize = 100;

/// Each set's configs, in order and with repeats.
pub struct Sets<'a>(BTreeMap<&'a str, Vec<&'a str>>);

impl<'a> Sets<'a> {
    /// Checks every set, whether or not it will be used.
    pub fn new(init: &'a Value) -> Result<Self> {
        let mut sets = Self(BTreeMap::new());
        match init.get("configSets") {
            None if init.is_object() => drop(sets.0.insert("default", vec!["config"])),
            Some(Value::Object(all)) => all.keys().try_for_each(|name| sets.resolve(init, name, &mut Vec::new()))?,
            _ => return Err(mistake("configSets should be a mapping of name to list")),
        }
        Ok(sets)
    }

    pub fn configs(&self, set: &str) -> Result<&[&'a str]> {
        self.0.get(set).map(Vec::as_slice).ok_or_else(|| mistake(format!("Error: no ConfigSet named {set} exists")))
    }

    fn resolve(&mut self, init: &'a Value, name: &'a str, open: &mut Vec<&'a str>) -> Result<()> {
        if open.contains(&name) || open.len() > MAX_DEPTH {
            return Err(mistake(format!(
                "configSets refer to one another in a circle, or too deeply: {}",
                open.join(", ")
            )));
        } else if !self.0.contains_key(name) {
            let undefined = || mistake(format!("Configuration set {name} was referenced but not defined"));
            let mut configs = Vec::new();
            open.push(name);
            self.flatten(init, init["configSets"].get(name).ok_or_else(undefined)?, open, &mut configs)?;
            open.pop();
            self.0.insert(name, configs);
        }
        Ok(())
    }

    fn flatten(
        &mut self,
        init: &'a Value,
        item: &'a Value,
        open: &mut Vec<&'a str>,
        configs: &mut Vec<&'a str>,
    ) -> Result<()> {
        match (item, item["ConfigSet"].as_str()) {
            (Value::String(name), _) if init.get(name).is_some() => configs.push(name),
            (Value::String(name), _) => return Err(mistake(format!("No configuration found with name: {name}"))),
            (Value::Array(items), _) => items.iter().try_for_each(|item| self.flatten(init, item, open, configs))?,
            (_, Some(set)) => {
                self.resolve(init, set, open)?;
                configs.extend(&self.0[set]);
            }
            _ => {
                return Err(mistake(format!(
                    "{item} in configSets is neither a config's name nor {{\"ConfigSet\": name}}"
                )));
            }
        }
        if configs.len() > MAX_CONFIGS {
            Err(mistake(format!("a configSet has over {MAX_CONFIGS} configs")))
        } else {
            Ok(())
        }
    }
}
