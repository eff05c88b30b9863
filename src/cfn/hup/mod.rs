//! cfn-hup: running hooks when a stack's resources change.

mod conf;
pub mod daemon;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::Path;

use serde_json::Value;

pub use self::conf::Conf;
use self::conf::{Hook, Watched};
use super::{json, shell};
use crate::aws::cloudformation::{Client, Resource};
use crate::aws::{Proxies, Session};
use crate::failure::Result;
use crate::host::files::{self, Snapshot};

/// What each hook last saw, in the original's format.
const SEEN: &str = "/var/lib/cfn-hup/data/metadata_db.json";

impl Hook {
    /// The end of the names of its action's variables, and the value now.
    fn observe(&self, resource: &Resource) -> Result<(&'static str, Value)> {
        let exists = resource.resource_status.as_deref() != Some("DELETE_COMPLETE");
        let time = |seconds: f64| {
            let time = jiff::Timestamp::from_millisecond((seconds * 1000.0).round() as i64).ok()?;
            Some(time.strftime("%FT%T%.6f").to_string().replace(".000000", ""))
        };
        Ok(match &self.watches {
            Watched::Metadata(path) => ("METADATA", json::at(&super::metadata_of(resource)?, path).cloned().into()),
            Watched::PhysicalId => {
                ("PHYSICAL_RESOURCE_ID", resource.physical_resource_id.clone().filter(|_| exists).into())
            }
            Watched::LastUpdated => {
                ("LAST_UPDATED", resource.last_updated_timestamp.filter(|_| exists).and_then(time).into())
            }
        })
    }

    /// Runs its action if it is due. Returns the value to remember, or `None` to try again at the next poll.
    async fn check(&self, resource: &Resource, old: &Value) -> Result<Option<Value>> {
        if resource.resource_status.as_ref().is_some_and(|status| status.ends_with("_IN_PROGRESS")) {
            return Ok(None);
        }
        let (suffix, new) = self.observe(resource)?;
        let event = match (json::is_empty(old), json::is_empty(&new)) {
            (true, false) => "post.add",
            (false, true) => "post.remove",
            (false, false) if *old != new => "post.update",
            _ => return Ok(Some(new)),
        };
        if !self.triggers.iter().any(|trigger| trigger == event) {
            return Ok(Some(new));
        }
        let mut command = shell::script(&self.action);
        if let Some(user) = &self.runas {
            command = tokio::process::Command::new("su");
            command.args([user, "-c", &self.action]);
        }
        for (age, value) in [("OLD", old), ("NEW", &new)].into_iter().filter(|(_, value)| !json::is_empty(value)) {
            // The kernel would refuse to start the action at all.
            const MAX_VARIABLE: usize = 131_000;
            let text = Some(json::bare(value, json::one_line)).filter(|text| text.len() < MAX_VARIABLE);
            command.envs(text.map(|text| (format!("CFN_{age}_{suffix}"), text)));
        }
        tracing::info!("Running action for {}, after {event}", self.name);
        let status = shell::run(&format!("Action for {}", self.name), command).await?.status;
        if !status.success() {
            tracing::warn!("Action for {} ended with {status}; will retry on next iteration", self.name);
        }
        Ok(status.success().then_some(new))
    }
}

/// Looks at each hook once. One hook's failure is logged, and does not hold up the others.
pub async fn poll(conf: &Conf, session: &Session) -> Result<()> {
    let (region, endpoint, keys) = (conf.region.clone(), conf.url.clone(), conf.credentials.keys(session).await?);
    let client = Client { session: session.clone(), region, endpoint, keys, proxies: Proxies::default() };
    let stored = Snapshot::read(SEEN.into())?.content.map(|bytes| json::parse(SEEN, &bytes)).transpose()?;
    let mut seen = stored.and_then(|stored| stored.as_object().cloned()).unwrap_or_default();
    let mut resources = BTreeMap::new();
    for hook in &conf.hooks {
        let resource = match resources.entry(&hook.resource) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(slot) => slot.insert(super::describe(&client, &conf.stack, &hook.resource).await),
        };
        let key = format!("{}|{}", hook.name, hook.path);
        let old = seen.get(&key).cloned().unwrap_or_default();
        match async { hook.check(resource.as_ref().map_err(Clone::clone)?, &old).await }.await {
            Ok(Some(new)) if new != old => {
                seen.insert(key, new);
                files::write(Path::new(SEEN), json::indented(&seen.clone().into()).as_bytes(), 0o600)?;
            }
            Ok(_) => {}
            Err(failure) => tracing::error!("The hook {} could not be checked: {}", hook.name, failure.message),
        }
    }
    Ok(())
}
