//! Launch templates, and the rules of RunInstances and TerminateInstances.

use std::collections::BTreeMap;

use serde_json::Value;

use super::instance::{InstanceRecord, InstanceSpec};
use super::{Cloud, Refusal, State, refuse};

#[derive(Clone, Default)]
pub struct LaunchTemplate {
    pub user_data: Option<String>,
    /// The name of its instances' role, and the policy that limits it.
    pub role: Option<(String, Value)>,
}

/// How an instance came to be, if RunInstances made it.
#[derive(Clone, Debug, Default)]
pub struct Origin {
    pub token: String,
    pub index: usize,
    pub tags: BTreeMap<String, String>,
    pub tags_in_metadata: bool,
    /// When it was launched and terminated, by a clock that every such event advances.
    pub life: std::ops::Range<u64>,
    pub spot: bool,
    pub shutdown_terminates: bool,
}

/// An instance that RunInstances made.
#[derive(Clone, Debug)]
pub struct Launched {
    pub id: String,
    pub ip: String,
    pub state: String,
    pub instance_type: &'static str,
    pub origin: Origin,
}

pub(crate) struct Order<'a> {
    pub template: &'a str,
    pub version: &'a str,
    pub instance_type: &'a str,
    pub least: usize,
    pub most: usize,
    pub origin: Origin,
    /// Every parameter, which a repeat must match.
    pub whole: &'a BTreeMap<String, String>,
}

#[derive(Default)]
pub(crate) struct Launches {
    pub templates: BTreeMap<String, LaunchTemplate>,
    /// How many more of a type there is room for. With no entry, any number.
    capacity: BTreeMap<String, usize>,
    /// The parameters that each client token was first used with.
    tokens: BTreeMap<String, BTreeMap<String, String>>,
    /// The newest instances, which reads do not show yet.
    pub unlisted: Option<Vec<String>>,
}

impl Launched {
    pub fn is_live(&self) -> bool {
        ["pending", "running"].contains(&self.state.as_str())
    }
}

impl State {
    /// Returns the ids of the instances of the order's token, whether this call made them or an earlier one.
    pub fn run_instances(&mut self, cloud: &Cloud, order: &Order) -> Result<Vec<String>, Refusal> {
        let token = &order.origin.token;
        match self.launches.tokens.get(token) {
            Some(first) if first != order.whole => {
                return refuse("IdempotentParameterMismatch", "Arguments on this idempotent request are inconsistent");
            }
            Some(_) => {}
            None => self.launch(cloud, order)?,
        }
        let made = self.instances.values().filter(|each| each.origin.as_ref().is_some_and(|o| o.token == *token));
        Ok(made.map(|each| each.id.clone()).collect())
    }

    fn launch(&mut self, cloud: &Cloud, order: &Order) -> Result<(), Refusal> {
        let Order { template: id, version, instance_type, .. } = *order;
        let Some(template) = self.launches.templates.get(id).cloned() else {
            let message = format!("The specified launch template, with template ID {id}, does not exist.");
            return refuse("InvalidLaunchTemplateId.NotFound", message);
        };
        if !["1", "$Latest", "$Default"].contains(&version) {
            let message = format!("Could not find launch template version {version} for template {id}.");
            return refuse("InvalidLaunchTemplateId.VersionNotFound", message);
        }
        let Some(known) = self.instance_types.iter().find(|known| known.name == instance_type).copied() else {
            return refuse("InvalidParameterValue", format!("Invalid value '{instance_type}' for InstanceType."));
        };
        if order.origin.tags.len() > 50 || order.origin.tags.values().any(|value| value.len() > 256) {
            return refuse("InvalidParameterValue", "Tag value exceeds the maximum length of 256 characters");
        }
        let room = self.launches.capacity.get_mut(instance_type);
        let count = room.as_deref().map_or(order.most, |room| order.most.min(*room));
        if count < order.least {
            let message = format!("We currently do not have sufficient {instance_type} capacity.");
            return Err(Refusal::new(500, "InsufficientInstanceCapacity", message));
        }
        room.into_iter().for_each(|room| *room -= count);
        for index in 0..count {
            let spec = InstanceSpec { instance_type: known.name, cloud_init: true, ..InstanceSpec::default() };
            let life = self.number()..u64::MAX;
            let record = self.add_instance(cloud, spec).expect("it asks for no address");
            record.origin = Some(Origin { index, life, ..order.origin.clone() });
            record.user_data = template.user_data.clone().map(String::into_bytes);
            if let Some((role, policy)) = template.role.clone() {
                (record.role, record.policy) = (role, Some(policy));
            }
            let id = record.id.clone();
            self.launches.unlisted.iter_mut().for_each(|unlisted| unlisted.push(id.clone()));
        }
        self.launches.tokens.insert(order.origin.token.clone(), order.whole.clone());
        Ok(())
    }

    /// An instance that reads show.
    pub fn listed_instance(&self, id: &str) -> Result<&InstanceRecord, Refusal> {
        let is_unlisted = self.launches.unlisted.iter().flatten().any(|unlisted| unlisted == id);
        self.instances.get(id).filter(|_| !is_unlisted).ok_or_else(|| super::instance::not_found(id))
    }

    pub fn set_instance_state(&mut self, id: &str, state: &str) {
        let (now, record) = (self.number(), self.instances.get_mut(id).expect("an instance of this cloud"));
        record.state = state.into();
        record
            .origin
            .iter_mut()
            .filter(|_| state == "terminated")
            .for_each(|origin| origin.life.end = origin.life.end.min(now));
    }

    /// One unknown id spoils the whole request.
    pub fn terminate_instances(&mut self, ids: &[&str]) -> Result<(), Refusal> {
        ids.iter().try_for_each(|id| self.listed_instance(id).map(drop))?;
        ids.iter().for_each(|id| self.set_instance_state(id, "terminated"));
        Ok(())
    }
}

impl Cloud {
    /// Returns its id. It has one version.
    pub fn add_launch_template(&self, template: LaunchTemplate) -> String {
        let mut state = self.state();
        let id = state.new_id("lt");
        state.launches.templates.insert(id.clone(), template);
        id
    }

    /// Leaves room for only `count` more instances of a type.
    pub fn set_capacity(&self, instance_type: &str, count: usize) {
        self.state().launches.capacity.insert(instance_type.into(), count);
    }

    /// While this is on, new instances are unknown to every call but RunInstances, as they can be for a moment in EC2.
    pub fn delay_listing(&self, on: bool) {
        self.state().launches.unlisted = on.then(Vec::new);
    }

    /// Every instance that RunInstances has made, oldest first.
    pub fn launched(&self) -> Vec<Launched> {
        let view = |record: &InstanceRecord| {
            Some(Launched {
                id: record.id.clone(),
                ip: record.ip.clone(),
                state: record.state.clone(),
                instance_type: record.spec.instance_type,
                origin: record.origin.clone()?,
            })
        };
        self.state().instances.values().filter_map(view).collect()
    }
}
