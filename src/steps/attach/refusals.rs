//! Why a volume cannot be attached, in the user's terms.

use crate::aws::ec2::{Attachment, Volume};
use crate::aws::kms::KeyState;
use crate::failure::{Cause, Failure, Result};
use crate::ids::{InstanceId, VolumeId};

/// The faults that are certain before any request is made.
pub fn check(volume: &Volume, zone: &str, key: &KeyState) -> Result<()> {
    let Volume { id, state, .. } = volume;
    if volume.zone != zone {
        return Err(wrong_zone(volume, zone));
    }
    if ["deleting", "deleted", "error"].contains(&state.as_str()) {
        return Err(Failure::new(Cause::VolumeUnusable, format!("{id} is in the state `{state}`."))
            .fix("restore it from a snapshot, and put the new id in the config."));
    }
    match (key, &volume.origin.key) {
        (KeyState::Unusable(why), Some(arn)) => {
            Err(Failure::new(Cause::KmsKeyUnusable, format!("{id} cannot be attached: its KMS key {arn} {why}."))
                .fix("enable the key, or cancel its deletion, then run again."))
        }
        _ => Ok(()),
    }
}

pub fn other_holder<'a>(volume: &'a Volume, own: &InstanceId) -> Option<&'a Attachment> {
    volume.attachments.iter().find(|attachment| attachment.instance != **own)
}

pub fn in_use(volume: &Volume, holder: &Attachment) -> Failure {
    let holder = if holder.instance.is_empty() { "an AWS service" } else { &holder.instance };
    let shared =
        if volume.origin.multi_attach { " Sharing it by Multi-Attach would corrupt its filesystem." } else { "" };
    Failure::new(Cause::VolumeInUse, format!("{} is attached to {holder}.{shared}", volume.id))
        .fix("unmount and detach it there, or terminate that instance. pcboot never takes a volume away.")
}

pub fn not_found(id: &VolumeId, region: &str) -> Failure {
    Failure::new(Cause::VolumeNotFound, format!("{id} does not exist in {region}."))
        .detail("EC2 also discards a new volume whose KMS key it could not use.")
        .fix("check the volume id, the region and the account.")
}

pub fn wrong_zone(volume: &Volume, zone: &str) -> Failure {
    Failure::new(Cause::WrongZone, format!("{} is in {}, and this instance is in {zone}.", volume.id, volume.zone))
        .fix(format!("launch the head in {}, or restore a snapshot of the volume in {zone}.", volume.zone))
}

pub fn no_room(id: &VolumeId) -> Failure {
    Failure::new(Cause::AttachmentLimit, format!("this instance has no room to attach {id}."))
        .fix("use fewer, larger volumes, or an instance type that takes more.")
}

/// EC2 gives one answer, or none at all, for a missing permission and for a disabled key.
pub fn key_refused(volume: &Volume, key: &KeyState, principal: &str, how: &str) -> Failure {
    let arn = volume.origin.key.as_deref().unwrap_or("(not named by EC2)");
    let why = match key {
        KeyState::Enabled => format!("The key is enabled, so the likely cause is that {principal} may not use it."),
        _ => format!("Either {principal} may not use the key, or the key is disabled."),
    };
    Failure::new(Cause::KmsKeyUnusable, format!("EC2 {how} {}: it cannot use KMS key {arn}.", volume.id))
        .detail(why)
        .fix(format!("allow kms:CreateGrant on that key for {principal}, in its own policy or the key's."))
}
