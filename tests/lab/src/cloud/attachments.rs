//! Attaching and detaching: what EC2 refuses, and the change of hardware that follows what it accepts.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

use super::faults::Fault;
use super::instance::{Instance, InstanceRecord};
use super::volumes::{Volume, VolumeRecord};
use super::{Cloud, Refusal, State, refuse};

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Status {
    Attaching,
    Attached,
    Detaching,
}

#[derive(Clone)]
pub(crate) struct Attachment {
    /// Tells this attachment from a later one of the same volume and instance.
    pub number: u64,
    pub instance: String,
    pub device: String,
    pub status: Status,
    pub time: Timestamp,
}

impl Attachment {
    pub(super) fn new(number: u64, instance: &str, device: &str, status: Status) -> Self {
        Self { number, instance: instance.into(), device: device.into(), status, time: Timestamp::now() }
    }
}

/// Where EC2's behaviour varies, the choice that the test made.
pub(crate) struct Behaviour {
    latency: Duration,
    silent_kms_refusal: bool,
    accept_aliases: bool,
}

impl Default for Behaviour {
    fn default() -> Self {
        Self { latency: Duration::from_millis(100), silent_kms_refusal: false, accept_aliases: false }
    }
}

/// How an accepted request ends.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Ending {
    Attached,
    Stuck,
    Removed,
}

/// A request that EC2 has accepted and not yet carried out.
pub(crate) struct Change {
    volume: String,
    pub attachment: Attachment,
    ending: Ending,
}

fn bare(device: &str) -> &str {
    device.strip_prefix("/dev/").unwrap_or(device)
}

/// The letters that every spelling of one attachment point shares.
fn slot(device: &str) -> &str {
    let name = bare(device);
    name.strip_prefix("xvd").or(name.strip_prefix("sd")).unwrap_or(name).trim_end_matches(char::is_numeric)
}

fn is_valid_name(device: &str) -> bool {
    matches!(
        bare(device).as_bytes(),
        [b's', b'd', b'a'..=b'z']
            | [b's', b'd', b'a', b'1' | b'2']
            | [b'x', b'v', b'd', b'a'..=b'z']
            | [b'x', b'v', b'd', b'a'..=b'c', b'a'..=b'z']
            | [b'x', b'v', b'd', b'd', b'a'..=b'x']
    )
}

fn check_instance(instance: &InstanceRecord) -> Result<(), Refusal> {
    let message = format!("Instance '{}' is not 'running'.", instance.id);
    match instance.state.as_str() {
        "running" | "stopped" => Ok(()),
        "pending" => refuse("IncorrectState", message),
        _ => refuse("IncorrectInstanceState", message),
    }
}

fn check_volume(volume: &VolumeRecord, instance: &str) -> Result<(), Refusal> {
    let (id, holders) = (&volume.id, &volume.attachments);
    if volume.spec.zone != super::ZONE {
        let message = format!("The volume '{id}' is not in the same availability zone as instance '{instance}'");
        return refuse("InvalidVolume.ZoneMismatch", message);
    }
    let most = if volume.spec.multi_attach { 16 } else { 1 };
    if holders.len() >= most || holders.iter().any(|holder| holder.instance == instance) {
        return refuse("VolumeInUse", format!("{id} is already attached to an instance"));
    }
    if volume.spec.state != "available" {
        return refuse("IncorrectState", format!("{id} is not 'available'."));
    }
    Ok(())
}

impl State {
    /// An instance's attachments with their volumes, oldest first.
    pub fn attachments(&self, instance: &str, stale: bool) -> Vec<(&Attachment, &VolumeRecord)> {
        let all = self.volumes.values().flat_map(|volume| volume.view(stale).iter().map(move |each| (each, volume)));
        let mut found: Vec<_> = all.filter(|(attachment, _)| attachment.instance == instance).collect();
        found.sort_by_key(|(attachment, _)| attachment.number);
        found
    }

    /// `may_grant` says whether the caller has `kms:CreateGrant`.
    pub fn begin_attach(
        &mut self,
        volume: &str,
        instance: &str,
        device: &str,
        may_grant: bool,
        fault: Option<Fault>,
    ) -> Result<Change, Refusal> {
        let (record, target) = (self.volume(volume)?, self.instance(instance)?);
        check_instance(target)?;
        check_volume(record, instance)?;
        let ending = match (self.check_name(target, device)?, self.check_key(record, may_grant)?, fault) {
            (_, Ending::Removed, _) | (_, _, Some(Fault::DroppedAttach)) => Ending::Removed,
            (_, _, Some(Fault::StuckAttaching)) => Ending::Stuck,
            (ending, _, _) => ending,
        };
        let attachment = Attachment::new(self.number(), instance, device, Status::Attaching);
        self.edit_attachments(volume).push(attachment.clone());
        Ok(Change { volume: volume.into(), attachment, ending })
    }

    fn check_name(&self, instance: &InstanceRecord, device: &str) -> Result<Ending, Refusal> {
        if !is_valid_name(device) {
            let message =
                format!("Value ({device}) for parameter device is invalid. {device} is not a valid EBS device name.");
            return refuse("InvalidParameterValue", message);
        }
        let attached = self.attachments(&instance.id, false);
        if attached.len() >= instance.spec.attachment_limit {
            let message = format!("Instance '{}' has reached its volume attachment limit.", instance.id);
            return refuse("AttachmentLimitExceeded", message);
        }
        let mut taken = attached.iter().map(|(attachment, _)| &attachment.device).chain(&instance.reserved_names);
        match taken.find(|name| slot(name) == slot(device)) {
            None => Ok(Ending::Attached),
            Some(name) if self.attach.accept_aliases && bare(name) != bare(device) => Ok(Ending::Stuck),
            Some(_) => refuse(
                "InvalidParameterValue",
                format!("Invalid value '{device}' for unixDevice. Attachment point {device} is already in use"),
            ),
        }
    }

    fn check_key(&self, volume: &VolumeRecord, may_grant: bool) -> Result<Ending, Refusal> {
        let enabled = |arn| self.key(arn).is_some_and(|key| key.state == "Enabled");
        if volume.spec.key.as_ref().is_none_or(|key| may_grant && enabled(&key.arn)) {
            Ok(Ending::Attached)
        } else if self.attach.silent_kms_refusal {
            Ok(Ending::Removed)
        } else {
            let cause = "The encrypted volume was unable to access the KMS key.";
            refuse("CustomerKeyHasBeenRevoked", format!("Volume {} cannot be attached. {cause}", volume.id))
        }
    }

    pub fn begin_detach(
        &mut self,
        volume: &str,
        instance: Option<&str>,
        device: Option<&str>,
    ) -> Result<Change, Refusal> {
        let record = self.volume(volume)?;
        if record.attachments.is_empty() {
            return refuse("IncorrectState", format!("Volume '{volume}' is in the '{}' state.", record.spec.state));
        }
        if record.spec.multi_attach && instance.is_none() {
            return refuse("MissingParameter", "The request must contain the parameter InstanceId");
        }
        let Some(index) = record.attachments.iter().position(|each| {
            instance.is_none_or(|id| each.instance == id) && device.is_none_or(|name| bare(name) == bare(&each.device))
        }) else {
            return refuse("InvalidAttachment.NotFound", format!("The volume {volume} has no such attachment"));
        };
        let holder = self.instance(&record.attachments[index].instance)?;
        if record.attachments[index].device == holder.spec.root_name {
            let message = format!("Unable to detach root volume '{volume}' from instance '{}'", holder.id);
            return refuse("IncorrectState", message);
        }
        let attachment = &mut self.edit_attachments(volume)[index];
        attachment.status = Status::Detaching;
        Ok(Change { volume: volume.into(), attachment: attachment.clone(), ending: Ending::Removed })
    }

    fn edit_attachments(&mut self, volume: &str) -> &mut Vec<Attachment> {
        let volume = self.volumes.get_mut(volume).expect("checked by the caller");
        volume.former_attachments = volume.attachments.clone();
        &mut volume.attachments
    }
}

impl VolumeRecord {
    pub fn view(&self, stale: bool) -> &[Attachment] {
        if stale { &self.former_attachments } else { &self.attachments }
    }
}

impl Cloud {
    /// Attaches as an administrator would, before or after boot. A running guest sees the disk a moment later.
    pub fn attach(&self, volume: &Volume, instance: &Instance, device: &str) -> Result<()> {
        let change = self.state().begin_attach(&volume.id, &instance.id, device, true, None)?;
        self.finish(&change)
    }

    /// Detaches from every instance, even if the volume is mounted, and returns once their guests have lost it.
    pub fn detach(&self, volume: &Volume) -> Result<()> {
        let holders = self.state().volume(&volume.id)?.attachments.clone();
        anyhow::ensure!(!holders.is_empty(), "{} is not attached", volume.id);
        holders.iter().try_for_each(|holder| {
            let change = self.state().begin_detach(&volume.id, Some(&holder.instance), None)?;
            self.finish(&change)
        })
    }

    /// Device names and volume ids in any state of attachment, oldest first. The first is the root volume.
    pub fn attachments(&self, instance: &Instance) -> Vec<(String, String)> {
        let state = self.state();
        let attachments = state.attachments(&instance.id, false);
        attachments.iter().map(|(attachment, volume)| (attachment.device.clone(), volume.id.clone())).collect()
    }

    /// How long AttachVolume and DetachVolume take to have their effect. The default is 100 ms.
    pub fn set_attach_latency(&self, latency: Duration) {
        self.state().attach.latency = latency;
    }

    /// Makes EC2 accept an attach whose key is unusable and then drop it, instead of answering with an error.
    pub fn set_silent_kms_refusal(&self, silent: bool) {
        self.state().attach.silent_kms_refusal = silent;
    }

    /// Makes EC2 accept `xvdf` beside `sdf` and never finish, instead of answering with an error.
    pub fn set_accept_aliases(&self, accept: bool) {
        self.state().attach.accept_aliases = accept;
    }

    pub(crate) fn finish_later(&self, change: Change) {
        let (cloud, latency) = (self.downgrade(), self.state().attach.latency);
        std::thread::spawn(move || {
            std::thread::sleep(latency);
            if let Some(Err(error)) = cloud.upgrade().map(|cloud| cloud.finish(&change)) {
                eprintln!("lab: {} is stuck: {error:#}", change.volume);
            }
        });
    }

    fn finish(&self, change: &Change) -> Result<()> {
        let is_ours = |each: &Attachment| each.number == change.attachment.number;
        let monitor = self.state().instance(&change.attachment.instance)?.monitor.clone();
        let mut monitor = monitor.lock().unwrap();
        monitor.take_if(|monitor| !monitor.is_connected());
        let disk = {
            let state = self.state();
            let volume = state.volume(&change.volume)?;
            // A detach may have overtaken this change.
            if !volume.attachments.iter().any(|each| is_ours(each) && each.status == change.attachment.status) {
                return Ok(());
            }
            volume.disk.clone()
        };
        match (change.ending, monitor.as_mut()) {
            (Ending::Stuck, _) => return Ok(()),
            (Ending::Attached, Some(monitor)) => monitor.plug(&disk)?,
            (Ending::Removed, Some(monitor)) => monitor.unplug(&disk)?,
            (_, None) => {}
        }
        let mut state = self.state();
        let attachments = &mut state.volumes.get_mut(&change.volume).expect("volumes are never removed").attachments;
        if change.ending == Ending::Removed {
            attachments.retain(|each| !is_ours(each));
        } else if let Some(ours) = attachments.iter_mut().find(|each| is_ours(each) && each.status == Status::Attaching)
        {
            ours.status = Status::Attached;
        }
        Ok(())
    }
}
