//! Instances as the control plane sees them. A guest is optional.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use super::{Cloud, Refusal, State, matches};
use crate::api;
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
    /// Whether cloud-init runs the user-data.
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
    pub spec: InstanceSpec,
    pub launched: Timestamp,
    pub state: String,
    pub user_data: Option<Vec<u8>>,
    pub has_role: bool,
    /// Patterns of actions, and whether they are allowed. The last match wins.
    policy: Vec<(String, bool)>,
    pub reserved_names: Vec<String>,
    /// IMDS tokens, with their expiry.
    pub tokens: HashMap<String, Instant>,
    /// The running guest's monitor. Taken before the cloud's state, and held for the whole of a change of disks.
    pub monitor: Arc<Mutex<Option<Monitor>>>,
    // Each instance has its own ports, which is how a request's sender is known.
    pub imds: Server,
    pub aws: Server,
}

impl InstanceRecord {
    pub fn may(&self, action: &str) -> bool {
        self.policy.iter().rfind(|(pattern, _)| matches(pattern, action)).is_none_or(|(_, allowed)| *allowed)
    }

    pub fn access_key(&self) -> String {
        format!("ASIALAB{}", self.id[6..].to_uppercase())
    }

    pub fn session_token(&self) -> String {
        format!("lab/session+{}==", self.id)
    }
}

impl State {
    pub fn instance(&self, id: &str) -> Result<&InstanceRecord, Refusal> {
        self.instances.get(id).ok_or_else(|| {
            Refusal::new(400, "InvalidInstanceID.NotFound", format!("The instance ID '{id}' does not exist"))
        })
    }
}

fn address(host: usize) -> String {
    format!("10.0.0.{host}")
}

impl Cloud {
    pub fn add_instance(&self, spec: InstanceSpec) -> Result<Instance> {
        let mut state = self.state();
        let number = 10 + state.instances.len();
        ensure!(number < 255, "the subnet is full");
        // The MAC follows the address, so other guests' ARP caches stay right across a replacement.
        let host = match &spec.ip {
            Some(ip) => (10..number)
                .find(|host| address(*host) == *ip)
                .with_context(|| format!("{ip} is not the address of an earlier instance"))?,
            None => number,
        };
        let id = state.new_id("i");
        let instance = Instance {
            ip: address(host),
            hostname: format!("ip-10-0-0-{host}"),
            role: format!("lab-role-{number}"),
            root_volume: state.add_root_volume(self.scratch(), &id, spec.root_name),
            cloud: self.clone(),
            id: id.clone(),
        };
        let record = InstanceRecord {
            id: id.clone(),
            ip: instance.ip.clone(),
            hostname: instance.hostname.clone(),
            mac: format!("02:00:0a:00:00:{host:02x}"),
            role: instance.role.clone(),
            spec,
            launched: Timestamp::now(),
            state: "running".into(),
            user_data: None,
            has_role: true,
            policy: Vec::new(),
            reserved_names: Vec::new(),
            tokens: HashMap::new(),
            monitor: Arc::default(),
            imds: api::serve(self, &id, api::Endpoint::Imds)?,
            aws: api::serve(self, &id, api::Endpoint::Aws)?,
        };
        state.instances.insert(id, record);
        Ok(instance)
    }

    /// Changes what EC2 says and allows. A guest keeps running.
    pub fn set_instance_state(&self, instance: &Instance, state: &str) {
        instance.with_record(|record| record.state = state.into());
    }
}

impl Instance {
    /// The variables that make a program on the host talk to the cloud as this instance.
    pub fn env(&self) -> Vec<(String, String)> {
        vec![("AWS_ENDPOINT_URL".into(), self.aws_url()), ("AWS_EC2_METADATA_SERVICE_ENDPOINT".into(), self.imds_url())]
    }

    pub fn aws_url(&self) -> String {
        self.with_record(|record| record.aws.url())
    }

    pub fn imds_url(&self) -> String {
        self.with_record(|record| record.imds.url())
    }

    pub fn set_user_data(&self, bytes: impl AsRef<[u8]>) {
        self.with_record(|record| record.user_data = Some(bytes.as_ref().into()));
    }

    /// Without a role, IMDS serves no credentials and those served earlier stop working.
    pub fn set_role(&self, present: bool) {
        self.with_record(|record| record.has_role = present);
    }

    /// Takes an action such as `kms:CreateGrant` or `ec2:*` from the role, which starts with every permission.
    pub fn deny(&self, action: &str) {
        self.with_record(|record| record.policy.push((action.into(), false)));
    }

    /// Overrides an earlier `deny`.
    pub fn allow(&self, action: &str) {
        self.with_record(|record| record.policy.push((action.into(), true)));
    }

    /// Makes a device name taken without EC2 listing it, as an AMI's mapping can.
    pub fn reserve_name(&self, device: &str) {
        self.with_record(|record| record.reserved_names.push(device.into()));
    }

    pub(crate) fn with_record<T>(&self, action: impl FnOnce(&mut InstanceRecord) -> T) -> T {
        action(self.cloud.state().instances.get_mut(&self.id).expect("instances are never removed"))
    }
}
