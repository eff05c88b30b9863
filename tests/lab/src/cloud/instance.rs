//! Instances as the control plane sees them. A guest is optional.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde_json::Value;

use super::iam::{self, Access};
use super::launches::Origin;
use super::{Cloud, Refusal, State, matches};
use crate::api::{self, Endpoint};
use crate::hotplug::Monitor;
use crate::http::Server;

#[derive(Clone, Debug)]
pub struct InstanceSpec {
    /// What AWS says that the instance is. The guest's real size is `memory_mib` and `cpus`.
    pub instance_type: &'static str,
    pub memory_mib: u64,
    pub cpus: u32,
    /// The root volume's name in the block device mapping.
    pub root_name: &'static str,
    /// How many volumes can be attached, root included.
    pub attachment_limit: usize,
    pub nvme_multipath: bool,
    /// Whether metadata answers without a token.
    pub imds_v1: bool,
    /// Whether cloud-init and pcboot.service run at boot.
    pub cloud_init: bool,
    /// The size of each instance-store disk, in GiB.
    pub instance_store: Vec<u64>,
    /// What IMDS lists as the VPC's IPv6 blocks. With none, that item is missing.
    pub vpc_ipv6_cidrs: Vec<&'static str>,
    /// The private address of an earlier instance, whose guest must be off. The host name and MAC come with it.
    pub ip: Option<String>,
}

impl Default for InstanceSpec {
    fn default() -> Self {
        Self {
            instance_type: "m5.large",
            memory_mib: 1024,
            cpus: 1,
            root_name: "/dev/sda1",
            attachment_limit: 27,
            nvme_multipath: false,
            imds_v1: false,
            cloud_init: false,
            instance_store: Vec::new(),
            vpc_ipv6_cidrs: Vec::new(),
            ip: None,
        }
    }
}

#[derive(Clone)]
pub struct Instance {
    pub id: String,
    pub ip: String,
    /// The default host name, such as `ip-10-0-0-10`.
    pub hostname: String,
    /// The name of its IAM role.
    pub role: String,
    /// The id of its root volume.
    pub root_volume: String,
    pub(crate) cloud: Cloud,
}

pub(crate) struct InstanceRecord {
    pub id: String,
    pub ip: String,
    pub hostname: String,
    pub mac: String,
    pub role: String,
    pub root_volume: String,
    pub spec: InstanceSpec,
    pub launched: Timestamp,
    pub state: String,
    pub user_data: Option<Vec<u8>>,
    pub has_role: bool,
    /// Without one, the role has every permission.
    pub policy: Option<Value>,
    /// Patterns of actions, and whether they are left to the policy or denied. The last match wins.
    overrides: Vec<(String, bool)>,
    pub origin: Option<Origin>,
    pub reserved_names: Vec<String>,
    /// IMDS tokens, with their expiry.
    pub tokens: HashMap<String, Instant>,
    /// The running guest's monitor. Taken before the cloud's state, and held for the whole of a change of disks.
    pub monitor: Arc<Mutex<Option<Monitor>>>,
    /// Metadata, and the other services. Each instance has its own ports, which is how a request's sender is known.
    servers: Option<[Server; 2]>,
}

impl InstanceRecord {
    pub fn may(&self, access: &Access) -> bool {
        self.overrides.iter().rfind(|(pattern, _)| matches(pattern, &access.action)).is_none_or(|(_, allowed)| *allowed)
            && self.policy.as_ref().is_none_or(|policy| iam::allows(policy, access))
    }

    pub fn server(&self, endpoint: Endpoint) -> &Server {
        &self.servers.as_ref().expect("an instance that has a handle has servers")[endpoint as usize]
    }

    pub fn access_key(&self) -> String {
        format!("ASIALAB{}", self.id[6..].to_uppercase())
    }

    pub fn session_token(&self) -> String {
        format!("lab/session+{}==", self.id)
    }
}

pub(super) fn not_found(id: &str) -> Refusal {
    Refusal::new(400, "InvalidInstanceID.NotFound", format!("The instance ID '{id}' does not exist"))
}

fn address(host: usize) -> String {
    format!("10.0.{}.{}", host >> 8, host & 255)
}

impl State {
    pub fn instance(&self, id: &str) -> Result<&InstanceRecord, Refusal> {
        self.instances.get(id).ok_or_else(|| not_found(id))
    }

    pub(super) fn add_instance(&mut self, cloud: &Cloud, spec: InstanceSpec) -> Result<&mut InstanceRecord> {
        let number = 10 + self.instances.len();
        // The MAC follows the address, so other guests' ARP caches stay right across a replacement.
        let host = match &spec.ip {
            Some(ip) => (10..number)
                .find(|host| address(*host) == *ip)
                .with_context(|| format!("{ip} is not the address of an earlier instance"))?,
            None => number,
        };
        let id = self.new_id("i");
        let record = InstanceRecord {
            id: id.clone(),
            ip: address(host),
            hostname: format!("ip-{}", address(host).replace('.', "-")),
            mac: format!("02:00:0a:00:{:02x}:{:02x}", host >> 8, host & 255),
            role: format!("lab-role-{number}"),
            root_volume: self.add_root_volume(cloud.scratch(), &id, spec.root_name),
            spec,
            launched: Timestamp::now(),
            state: "running".into(),
            user_data: None,
            has_role: true,
            policy: None,
            overrides: Vec::new(),
            origin: None,
            reserved_names: Vec::new(),
            tokens: HashMap::new(),
            monitor: Arc::default(),
            servers: None,
        };
        Ok(self.instances.entry(id).or_insert(record))
    }
}

impl Cloud {
    pub fn add_instance(&self, spec: InstanceSpec) -> Result<Instance> {
        let id = self.state().add_instance(self, spec)?.id.clone();
        self.instance(&id)
    }

    /// The handle of an instance, such as one that RunInstances made.
    pub fn instance(&self, id: &str) -> Result<Instance> {
        let mut state = self.state();
        let record = state.instances.get_mut(id).ok_or_else(|| not_found(id))?;
        if record.servers.is_none() {
            record.servers = Some([api::serve(self, id, Endpoint::Imds)?, api::serve(self, id, Endpoint::Aws)?]);
        }
        Ok(Instance {
            id: id.into(),
            ip: record.ip.clone(),
            hostname: record.hostname.clone(),
            role: record.role.clone(),
            root_volume: record.root_volume.clone(),
            cloud: self.clone(),
        })
    }

    /// Changes what EC2 says and allows. A guest keeps running.
    pub fn set_instance_state(&self, instance: &Instance, state: &str) {
        self.state().set_instance_state(&instance.id, state);
    }
}

impl Instance {
    /// The variables that make a program on the host talk to the cloud as this instance.
    pub fn env(&self) -> Vec<(String, String)> {
        vec![("AWS_ENDPOINT_URL".into(), self.aws_url()), ("AWS_EC2_METADATA_SERVICE_ENDPOINT".into(), self.imds_url())]
    }

    pub fn aws_url(&self) -> String {
        self.with_record(|record| record.server(Endpoint::Aws).url())
    }

    pub fn imds_url(&self) -> String {
        self.with_record(|record| record.server(Endpoint::Imds).url())
    }

    pub fn set_user_data(&self, bytes: impl AsRef<[u8]>) {
        self.with_record(|record| record.user_data = Some(bytes.as_ref().into()));
    }

    /// Without a role, IMDS serves no credentials and those served earlier stop working.
    pub fn set_role(&self, present: bool) {
        self.with_record(|record| record.has_role = present);
    }

    /// Limits the role, which starts with every permission, to an IAM policy.
    pub fn set_policy(&self, policy: Value) {
        self.with_record(|record| record.policy = Some(policy));
    }

    /// Takes an action such as `kms:CreateGrant` or `ec2:*` from the role.
    pub fn deny(&self, action: &str) {
        self.with_record(|record| record.overrides.push((action.into(), false)));
    }

    /// Overrides an earlier `deny`.
    pub fn allow(&self, action: &str) {
        self.with_record(|record| record.overrides.push((action.into(), true)));
    }

    /// Makes a device name taken without EC2 listing it, as an AMI's mapping can.
    pub fn reserve_name(&self, device: &str) {
        self.with_record(|record| record.reserved_names.push(device.into()));
    }

    pub(crate) fn with_record<T>(&self, action: impl FnOnce(&mut InstanceRecord) -> T) -> T {
        action(self.cloud.state().instances.get_mut(&self.id).expect("instances are never removed"))
    }
}
