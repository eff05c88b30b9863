//! The one place that decides that a disk is blank.

use std::time::{Duration, SystemTime};

use super::inventory::Device;
use super::probe::Content;
use super::sample::{Look, Sample};
use crate::aws::ec2::{Ec2, Origin};
use crate::config::Storage;
use crate::failure::{Cause, Failure, Result};

const WEEK: Duration = Duration::from_secs(7 * 24 * 3600);

/// What is known about an entry's volumes besides their bytes.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Provenance {
    /// Why pseudorandom content could be someone's ciphertext, if it could.
    doubt: Option<&'static str>,
    multi_attach: bool,
}

impl Provenance {
    pub fn of(entry: &Storage, ec2: &Ec2) -> Self {
        let origins: Vec<_> = entry.volumes().iter().map(|volume| ec2.known_origin(volume)).collect();
        Self::new(entry.new, &origins, SystemTime::now())
    }

    pub fn new(declared_new: bool, origins: &[Option<Origin>], now: SystemTime) -> Self {
        let doubt = |origin: &Option<Origin>| match origin {
            None => Some("EC2 was not asked about it, or did not answer"),
            Some(origin) if origin.key.is_none() => Some("EC2 says that it is not encrypted"),
            Some(origin) if origin.from_snapshot => Some("it was made from a snapshot"),
            Some(origin) if origin.created + WEEK < now => Some("it is over a week old"),
            Some(_) => None,
        };
        Self {
            doubt: origins.iter().find_map(doubt).filter(|_| !declared_new),
            multi_attach: origins.iter().flatten().any(|origin| origin.multi_attach),
        }
    }
}

/// Proof that a device may be written. Only [`prove_blank`] makes one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Blank {
    sample: Sample,
    look: Look,
}

impl Blank {
    pub fn sample(&self) -> &Sample {
        &self.sample
    }

    pub fn is_zeros(&self) -> bool {
        self.look == Look::Zeros
    }
}

/// `name` is what the user calls the device.
pub fn prove_blank(name: &str, device: &Device, content: &Content, provenance: &Provenance) -> Result<Blank> {
    let Content::Unsigned(sample) = content else { return Err(refusal(name, device, content)) };
    let look = sample.uniform().map_err(|_| refusal(name, device, content))?;
    if let Some(user) = device.user() {
        return Err(busy(name, &user));
    }
    if provenance.multi_attach {
        let message = format!("{name} has Multi-Attach enabled, so another instance may be writing to it.");
        return Err(Failure::new(Cause::VolumeInUse, message).fix("use a volume without Multi-Attach."));
    }
    match provenance.doubt {
        Some(doubt) if look == Look::Random => Err(refusal(name, device, content)
            .detail(format!("A new encrypted volume can look like that, and so does ciphertext, and {doubt}."))
            .fix("if it holds nothing, add `new: true` to its entry.")),
        _ => Ok(Blank { sample: sample.clone(), look }),
    }
}

pub fn refusal(name: &str, device: &Device, content: &Content) -> Failure {
    let path = device.path();
    let fix = match content {
        Content::RaidMember(_) => "list it with the array's other volumes under `raid`.".into(),
        _ => format!("check the volume id, and look with `wipefs {path}`. To start empty, use a new volume."),
    };
    Failure::new(Cause::UnknownContent, format!("{name} ({path}) holds {content}; nothing was written.")).fix(fix)
}

pub fn busy(name: &str, user: &str) -> Failure {
    Failure::new(Cause::DiskBusy, format!("{name} is {user}; nothing was written."))
        .fix("see `lsblk`. Release the disk, or take it out of the config.")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::sample::tests::noise;

    #[test]
    fn pseudorandom_content_is_blank_only_on_a_volume_known_to_be_new() {
        let now = SystemTime::now();
        let fresh = Origin { key: Some("arn".into()), from_snapshot: false, created: now, multi_attach: false };
        let content = Content::Unsigned(Sample([(0, noise(1, 4096).into())].into()));
        let blank = |declared_new, origin: Option<Origin>| {
            prove_blank("v", &Device::default(), &content, &Provenance::new(declared_new, &[origin], now)).is_ok()
        };
        assert!(blank(false, Some(fresh.clone())));
        assert!(blank(true, None));
        assert!(!blank(false, None));
        assert!(!blank(false, Some(Origin { key: None, ..fresh.clone() })));
        assert!(!blank(false, Some(Origin { from_snapshot: true, ..fresh.clone() })));
        assert!(!blank(false, Some(Origin { created: now - 2 * WEEK, ..fresh.clone() })));
        assert!(!blank(true, Some(Origin { multi_attach: true, ..fresh })));
    }
}
