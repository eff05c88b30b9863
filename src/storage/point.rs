//! Attachment points: the names under which EC2 attaches volumes.

use std::collections::BTreeMap;
use std::fmt;

use super::inventory::Inventory;
use crate::aws::ec2::Instance;

/// One slot, however it is spelled: `sdf`, `/dev/sdf`, `xvdf` and `sdf1` are the same point.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct AttachmentPoint {
    letters: String,
}

impl AttachmentPoint {
    pub fn parse(name: &str) -> Option<Self> {
        let name = name.trim_matches(|c: char| c.is_whitespace() || c == '\0');
        let name = name.strip_prefix("/dev/").unwrap_or(name);
        let letters = ["sd", "xvd", "hd"].iter().find_map(|prefix| name.strip_prefix(prefix))?;
        let letters = letters.trim_end_matches(|c: char| c.is_ascii_digit());
        let valid = matches!(letters.len(), 1 | 2) && letters.bytes().all(|byte| byte.is_ascii_lowercase());
        valid.then(|| Self { letters: letters.into() })
    }

    /// The name to give EC2.
    pub fn device(&self) -> String {
        format!("/dev/{self}")
    }

    /// The points that pcboot asks for, best first: those that AWS recommends, then those that it documents, then
    /// those that it is known to accept. `sda` is root's and `sdb` to `sde` are instance store's on older types.
    fn candidates() -> impl Iterator<Item = Self> {
        let pairs = [('b', 'z'), ('c', 'z'), ('a', 'z'), ('d', 'x')];
        let pairs = pairs.into_iter().flat_map(|(first, last)| ('a'..=last).map(move |c| format!("{first}{c}")));
        ('f'..='z').map(String::from).chain(pairs).map(|letters| Self { letters })
    }
}

impl fmt::Display for AttachmentPoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", if self.letters.len() == 1 { "sd" } else { "xvd" }, self.letters)
    }
}

/// The points in use, each with what uses it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Taken(BTreeMap<AttachmentPoint, String>);

impl Taken {
    /// Neither EC2 nor the disks show every point, so this is the union of both.
    pub fn new(instance: &Instance, inventory: &Inventory) -> Self {
        let mut taken = Self::default();
        if let Some(root) = &instance.root_device {
            taken.add(root, "root");
        }
        for (name, volume) in &instance.mapping {
            taken.add(name, volume.as_deref().unwrap_or("in use"));
        }
        for disk in &inventory.disks {
            taken.add(disk.attachment.as_deref().unwrap_or_default(), disk);
            taken.add(&disk.device.name, disk);
        }
        taken
    }

    pub fn add(&mut self, name: &str, user: impl fmt::Display) {
        if let Some(point) = AttachmentPoint::parse(name) {
            self.0.entry(point).or_insert_with(|| user.to_string());
        }
    }

    pub fn free(&self) -> impl Iterator<Item = AttachmentPoint> {
        AttachmentPoint::candidates().filter(|point| !self.0.contains_key(point))
    }

    /// Deals the free points out to `count` requests. No two share a point, so they can run at once, and each can
    /// go on to its next point when EC2 refuses one that it does not list.
    pub fn deal(&self, count: usize) -> Vec<Vec<AttachmentPoint>> {
        (0..count).map(|hand| self.free().skip(hand).step_by(count).collect()).collect()
    }
}

impl fmt::Display for Taken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&crate::failure::list(self.0.iter().map(|(point, user)| format!("{point} {user}"))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn every_spelling_is_one_point() {
        for name in ["sdf", "/dev/sdf", "xvdf", "/dev/xvdf", "sdf1", "/dev/sdf        ", "sdf\0\0"] {
            assert_eq!(AttachmentPoint::parse(name).unwrap().device(), "/dev/sdf");
        }
        for name in ["", "nvme0n1", "/dev/sd", "vda", "sdabc"] {
            assert_eq!(AttachmentPoint::parse(name), None);
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn dealt_points_are_free_distinct_and_valid(
            used in prop::collection::vec(("(/dev/)?(sd|xvd)", "[a-z]|[a-d][a-z]", "[1-9]? {0,3}"), 0..60),
            count in 1..40_usize,
        ) {
            let mut taken = Taken::default();
            for (prefix, letters, suffix) in &used {
                taken.add(&format!("{prefix}{letters}{suffix}"), "a disk");
            }
            let hands = taken.deal(count);
            prop_assert!(hands.iter().all(|hand| !hand.is_empty()));
            let mut seen = std::collections::HashSet::new();
            for name in hands.iter().flatten().map(AttachmentPoint::device) {
                let letters = name.strip_prefix("/dev/sd").or(name.strip_prefix("/dev/xvd")).unwrap().to_owned();
                prop_assert!(!["a", "dy", "dz"].contains(&letters.as_str()));
                prop_assert!(used.iter().all(|(_, used, _)| *used != letters));
                prop_assert!(seen.insert(letters));
            }
        }
    }
}
