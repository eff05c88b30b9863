//! CloudFormation stacks, as far as their resources wait for signals.

use std::collections::BTreeMap;

use super::instance::Instance;
use super::{ACCOUNT, Cloud, REGION, Refusal, State, refuse};

const NOT_STARTED: &str = "NOT_STARTED";
const IN_PROGRESS: &str = "CREATE_IN_PROGRESS";
const COMPLETE: &str = "CREATE_COMPLETE";
const FAILED: &str = "CREATE_FAILED";

/// What every handle's path begins with.
pub(crate) const HANDLE_BUCKET: &str = "/cloudformation-waitcondition-";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signal {
    pub unique_id: String,
    /// `SUCCESS` or `FAILURE`.
    pub status: String,
    /// Empty unless it came through a handle.
    pub reason: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StackEvent {
    pub resource: String,
    pub status: String,
    pub reason: String,
}

#[derive(Default)]
pub(crate) struct Stack {
    resources: BTreeMap<String, Resource>,
    events: Vec<StackEvent>,
    forced_status: Option<String>,
}

struct Resource {
    count: usize,
    status: &'static str,
    signals: Vec<Signal>,
    /// What its handle has stored and it has not read yet.
    inbox: Vec<Signal>,
    metadata: Option<String>,
    updates: u64,
}

pub(crate) struct Handle {
    /// The path and query, which must arrive byte for byte.
    pub target: String,
    pub stack: String,
    pub resource: String,
    pub expired: bool,
}

pub(crate) fn stack_arn(name: &str) -> String {
    format!("arn:aws:cloudformation:{REGION}:{ACCOUNT}:stack/{name}/5b918d10-cd98-11ea-90d5-0a9cd3354c18")
}

impl Signal {
    fn failed(&self) -> bool {
        self.status == "FAILURE"
    }

    fn announcement(&self) -> String {
        format!("Received {} signal with UniqueId {}", self.status, self.unique_id)
    }
}

impl Stack {
    fn status(&self) -> &str {
        let statuses = || self.resources.values().map(|resource| resource.status);
        match &self.forced_status {
            Some(status) => status,
            None if statuses().any(|status| status == FAILED) => FAILED,
            None if statuses().all(|status| status == COMPLETE) => COMPLETE,
            None => IN_PROGRESS,
        }
    }

    /// CloudFormation takes some seconds to act on a failure, and other resources hear signals meanwhile. Here
    /// that time lasts until the test sets the stack's status, so that no test depends on a race.
    fn is_open(&self) -> bool {
        matches!(self.status(), IN_PROGRESS | "UPDATE_IN_PROGRESS" | "UPDATE_ROLLBACK_IN_PROGRESS")
            || (self.status() == FAILED && self.forced_status.is_none())
    }

    fn resource(&mut self, name: &str) -> &mut Resource {
        self.resources.get_mut(name).unwrap_or_else(|| panic!("the stack has no resource {name}"))
    }

    fn record(&mut self, resource: &str, status: &'static str, reason: String) {
        self.resource(resource).status = status;
        self.events.push(StackEvent { resource: resource.into(), status: status.into(), reason });
    }

    fn count(&mut self, name: &str, signal: Signal, failure_reason: String) {
        let resource = self.resource(name);
        resource.signals.push(signal.clone());
        let complete = resource.signals.len() >= resource.count;
        if signal.failed() {
            return self.record(name, FAILED, failure_reason);
        }
        self.record(name, IN_PROGRESS, signal.announcement());
        if complete {
            self.record(name, COMPLETE, String::new());
        }
    }

    /// A handle's signals wait until their wait condition starts. Repeats, and all after its end, are ignored.
    fn read_inbox(&mut self, name: &str) {
        while self.is_open() && self.resource(name).status == IN_PROGRESS && !self.resource(name).inbox.is_empty() {
            let resource = self.resource(name);
            let signal = resource.inbox.remove(0);
            if resource.signals.iter().all(|known| known.unique_id != signal.unique_id) {
                let Signal { reason, unique_id, .. } = &signal;
                let failure = format!("WaitCondition received failed message: '{reason}' for uniqueId: {unique_id}");
                self.count(name, signal, failure);
            }
        }
    }
}

impl State {
    /// By its name or ARN.
    fn find_stack(&mut self, name: &str) -> Result<(&String, &mut Stack), Refusal> {
        let found = self.stacks.iter_mut().find(|(known, _)| *known == name || stack_arn(known) == name);
        found.ok_or_else(|| Refusal::new(400, "ValidationError", format!("Stack with id {name} does not exist")))
    }

    /// The `StackResourceDetail`, as the JSON protocol has it.
    pub fn describe_resource(&mut self, stack: &str, name: &str) -> Result<serde_json::Value, Refusal> {
        let (stack_name, stack) = self.find_stack(stack)?;
        let Some(resource) = stack.resources.get(name) else {
            return refuse("ValidationError", format!("Resource {name} does not exist for stack {stack_name}"));
        };
        Ok(serde_json::json!({
            "StackName": stack_name,
            "StackId": stack_arn(stack_name),
            "LogicalResourceId": name,
            "PhysicalResourceId": format!("{stack_name}-{name}"),
            "ResourceType": "AWS::EC2::Instance",
            "ResourceStatus": resource.status,
            "ResourceStatusReason": null,
            "Description": null,
            "LastUpdatedTimestamp": 1_798_761_600.25 + resource.updates as f64,
            "Metadata": resource.metadata,
        }))
    }

    pub fn signal_resource(&mut self, stack: &str, name: &str, signal: Signal) -> Result<(), Refusal> {
        let invalid = |message| refuse("ValidationError", message);
        let (stack_name, stack) = self.find_stack(stack)?;
        if !stack.is_open() {
            let (arn, status) = (stack_arn(stack_name), stack.status());
            return invalid(format!("Stack {arn} is in {status} state and cannot be signaled"));
        }
        let Some(resource) = stack.resources.get(name).filter(|resource| resource.status != NOT_STARTED) else {
            return invalid(format!("Resource {name} does not exist for stack {stack_name}"));
        };
        if resource.status != IN_PROGRESS {
            return invalid(format!("Resource {name} is in {} state and cannot be signaled", resource.status));
        }
        if !signal.failed() && resource.signals.iter().any(|known| known.unique_id == signal.unique_id) {
            return invalid(format!(
                "Signal with ID {} for resource {name} already exists.  \
                 Signals may only be updated with a FAILURE status.",
                signal.unique_id
            ));
        }
        let announcement = signal.announcement();
        stack.count(name, signal, announcement);
        Ok(())
    }

    pub fn signal_handle(&mut self, stack: &str, resource: &str, signal: Signal) {
        let stack = self.stack(stack);
        stack.resource(resource).inbox.push(signal);
        stack.read_inbox(resource);
    }

    fn stack(&mut self, name: &str) -> &mut Stack {
        self.stacks.get_mut(name).unwrap_or_else(|| panic!("there is no stack {name}"))
    }
}

impl Cloud {
    /// Adds a resource that is waiting for `count` signals, and its stack if that is new.
    pub fn add_resource(&self, stack: &str, resource: &str, count: usize) {
        self.add_pending_resource(stack, resource, count);
        self.start_resource(stack, resource);
    }

    /// Adds a resource whose creation has not begun.
    pub fn add_pending_resource(&self, stack: &str, resource: &str, count: usize) {
        let pending =
            Resource { count, status: NOT_STARTED, signals: Vec::new(), inbox: Vec::new(), metadata: None, updates: 0 };
        self.state().stacks.entry(stack.into()).or_default().resources.insert(resource.into(), pending);
    }

    /// Gives a resource this metadata, as a stack update would.
    pub fn set_metadata(&self, stack: &str, resource: &str, metadata: &serde_json::Value) {
        let mut state = self.state();
        let resource = state.stack(stack).resource(resource);
        (resource.metadata, resource.updates) = (Some(metadata.to_string()), resource.updates + 1);
    }

    pub fn complete_resource(&self, stack: &str, resource: &str) {
        self.state().stack(stack).record(resource, COMPLETE, String::new());
    }

    pub fn start_resource(&self, stack: &str, resource: &str) {
        let mut state = self.state();
        let stack = state.stack(stack);
        stack.record(resource, IN_PROGRESS, "Resource creation Initiated".into());
        stack.read_inbox(resource);
    }

    /// Returns the URL of a handle, which works in the instance's guest and on the host. Adds its wait condition,
    /// with `count`, unless the stack has that resource already.
    pub fn add_handle(&self, instance: &Instance, stack: &str, resource: &str, count: usize) -> String {
        let exists = self.state().stacks.get(stack).is_some_and(|stack| stack.resources.contains_key(resource));
        if !exists {
            self.add_resource(stack, resource, count);
        }
        let target = format!(
            "{HANDLE_BUCKET}{REGION}/{}/{resource}Handle?X-Amz-Algorithm=AWS4-HMAC-SHA256&X-Amz-SignedHeaders=host\
             &X-Amz-Expires=86399&X-Amz-Credential=AKIALAB%2F20270101%2F{REGION}%2Fs3%2Faws4_request\
             &X-Amz-Signature=bGFi%2Bc2ln%2F{:08x}%3D",
            stack_arn(stack).replace(':', "%3A"),
            self.state().number(),
        );
        let url = instance.aws_url() + &target;
        self.state().handles.push(Handle { target, stack: stack.into(), resource: resource.into(), expired: false });
        url
    }

    pub fn expire_handle(&self, url: &str) {
        let handles = &mut self.state().handles;
        handles.iter_mut().find(|handle| url.ends_with(&handle.target)).expect("a handle of this cloud").expired = true;
    }

    /// The events of the stack's resources, oldest first.
    pub fn events(&self, stack: &str) -> Vec<StackEvent> {
        self.state().stack(stack).events.clone()
    }

    /// The signals that counted, oldest first. Refused and ignored ones are only in the request log.
    pub fn signals(&self, stack: &str, resource: &str) -> Vec<Signal> {
        self.state().stack(stack).resource(resource).signals.clone()
    }

    /// `CREATE_IN_PROGRESS`, `CREATE_COMPLETE`, `CREATE_FAILED`, or the lab's own `NOT_STARTED`.
    pub fn resource_status(&self, stack: &str, resource: &str) -> String {
        self.state().stack(stack).resource(resource).status.into()
    }

    /// Follows from the resources' statuses until it is set.
    pub fn stack_status(&self, stack: &str) -> String {
        self.state().stack(stack).status().into()
    }

    /// Puts the stack in a state such as `UPDATE_COMPLETE` or `ROLLBACK_IN_PROGRESS`.
    pub fn set_stack_status(&self, stack: &str, status: &str) {
        self.state().stack(stack).forced_status = Some(status.into());
    }
}
