//! cfn-hup.conf, and its hooks.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use crate::cfn::{Credentials, mistake};
use crate::failure::Result;
use crate::host::files::{self, Snapshot};

type Section = BTreeMap<String, String>;

pub struct Conf {
    pub stack: String,
    pub region: String,
    pub url: Option<String>,
    pub credentials: Credentials,
    pub interval: Duration,
    pub verbose: bool,
    pub umask: u32,
    pub hooks: Vec<Hook>,
    pub warnings: Vec<String>,
}

pub struct Hook {
    pub name: String,
    pub triggers: Vec<String>,
    pub path: String,
    pub resource: String,
    pub watches: Watched,
    pub action: String,
    pub runas: Option<String>,
}

pub enum Watched {
    LastUpdated,
    PhysicalId,
    /// With a dotted path inside it.
    Metadata(String),
}

/// Sections of the same name merge, and later values win.
fn read_into(sections: &mut BTreeMap<String, Section>, path: &Path) -> Result<()> {
    let file = Snapshot::read(path.into())?;
    let text = encoding_rs::UTF_8.decode(file.bytes()).0.replace("\r\n", "\n");
    let options = ini::ParseOption {
        enabled_quote: false,
        enabled_escape: false,
        enabled_indented_mutiline_value: true,
        ..Default::default()
    };
    let parsed =
        ini::Ini::load_from_str_opt(&text, options).map_err(|error| mistake(format!("{}: {error}", path.display())))?;
    for (name, settings) in parsed.iter().filter_map(|(name, settings)| Some((name?, settings))) {
        sections
            .entry(name.into())
            .or_default()
            .extend(settings.iter().map(|(key, value)| (key.to_lowercase(), value.trim().into())));
    }
    Ok(())
}

/// Applies `[DEFAULT]`, `%(name)s` and `%%`.
fn interpolate(mut sections: BTreeMap<String, Section>) -> BTreeMap<String, Section> {
    let defaults = sections.remove("DEFAULT").unwrap_or_default();
    for section in sections.values_mut() {
        let written: Section = defaults.clone().into_iter().chain(section.clone()).collect();
        let fill = |text: &str| {
            written.iter().fold(text.to_owned(), |text, (key, value)| text.replace(&format!("%({key})s"), value))
        };
        *section = written
            .iter()
            .map(|(key, value)| (key.clone(), Vec::from_iter(value.split("%%").map(fill)).join("%")))
            .collect();
    }
    sections
}

impl Hook {
    /// `None` if a key is missing.
    fn new(name: &str, section: &Section) -> Result<Option<Self>> {
        let [Some(triggers), Some(path), Some(action)] = ["triggers", "path", "action"].map(|key| section.get(key))
        else {
            return Ok(None);
        };
        let parts: Vec<_> = path.splitn(4, '.').collect();
        let is = |index: usize, word: &str| parts.get(index).is_some_and(|part| part.eq_ignore_ascii_case(word));
        let watches = match parts.len() {
            2 if is(0, "Resources") => Watched::LastUpdated,
            _ if is(0, "Resources") && is(2, "PhysicalResourceId") => Watched::PhysicalId,
            _ if is(0, "Resources") && is(2, "Metadata") => Watched::Metadata(parts.get(3).unwrap_or(&"").to_string()),
            _ => {
                return Err(mistake(format!(
                    "the path {path} of {name} is not Resources.NAME, alone or before .Metadata or .PhysicalResourceId"
                )));
            }
        };
        Ok(Some(Self {
            name: name.into(),
            triggers: triggers.split(',').map(|trigger| trigger.trim().into()).collect(),
            path: path.clone(),
            resource: parts[1].into(),
            watches,
            action: action.clone(),
            runas: section.get("runas").filter(|user| !user.is_empty()).cloned(),
        }))
    }
}

fn read_hooks(directory: &Path, warnings: &mut Vec<String>) -> Result<Vec<Hook>> {
    let mut names = files::names_in(&directory.join("hooks.d"))?;
    // cfn-init leaves a hook's former self beside it.
    names.retain(|name| !name.ends_with(".bak"));
    names.sort();
    let paths =
        [directory.join("hooks.conf")].into_iter().chain(names.iter().map(|name| directory.join("hooks.d").join(name)));
    let (mut sections, mut hooks) = (BTreeMap::new(), Vec::new());
    paths.filter(|path| path.is_file()).try_for_each(|path| read_into(&mut sections, &path))?;
    for (name, section) in interpolate(sections) {
        match Hook::new(&name, &section)? {
            Some(hook) => hooks.push(hook),
            None => warnings.push(format!("The hook {name} is skipped: it needs triggers, path and action")),
        }
    }
    if hooks.is_empty() {
        Err(mistake(format!("there is no whole hook in hooks.conf or hooks.d of {}", directory.display())))
    } else {
        Ok(hooks)
    }
}

impl Conf {
    pub fn read(directory: &Path) -> Result<Self> {
        let (path, mut sections, mut warnings) = (directory.join("cfn-hup.conf"), BTreeMap::new(), Vec::new());
        read_into(&mut sections, &path)?;
        let main = interpolate(sections).remove("main").unwrap_or_default();
        let get = |key: &str| main.get(key).filter(|value| !value.is_empty()).cloned();
        let number = |key: &str, radix: u32, range: std::ops::RangeInclusive<u32>, default: u32| {
            let parsed = get(key).map_or(Some(default), |text| u32::from_str_radix(&text, radix).ok());
            parsed
                .filter(|number| range.contains(number))
                .ok_or_else(|| mistake(format!("{}: {key} is not a number in its range", path.display())))
        };
        let by_file = || get("credential-file").map(|path| Credentials::File(path.into()));
        Ok(Self {
            stack: get("stack")
                .ok_or_else(|| mistake(format!("{} must exist, and have `stack` under [main]", path.display())))?,
            region: get("region").unwrap_or("us-east-1".into()),
            url: get("url"),
            credentials: get("role").map(Credentials::Role).or_else(by_file).unwrap_or(Credentials::Instance),
            interval: Duration::from_secs(60 * u64::from(number("interval", 10, 1..=u32::MAX, 15)?)),
            verbose: get("verbose").is_some_and(|word| ["1", "yes", "true", "on"].contains(&&*word.to_lowercase())),
            umask: number("umask", 8, 0..=0o777, 0o022)?,
            hooks: read_hooks(directory, &mut warnings)?,
            warnings,
        })
    }
}
