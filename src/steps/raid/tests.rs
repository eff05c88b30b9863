use std::time::SystemTime;

use uuid::Uuid;

use super::array::*;
use crate::config::RaidLevel;
use crate::failure::Cause;
use crate::storage::evidence::Provenance;
use crate::storage::intent::{Intent, IntentFile};
use crate::storage::inventory::{Device, Disk, Kind};
use crate::storage::md::{ArrayUuid, Superblock};
use crate::storage::probe::Content;
use crate::storage::sample::Sample;

fn zeros() -> Content {
    Content::Unsigned(Sample([(0, [0; 4096].into())].into()))
}

fn member(array: u128, members: usize, unused: bool) -> Content {
    Content::RaidMember(Superblock {
        uuid: ArrayUuid(Uuid::from_u128(array)),
        level: "raid0".into(),
        name: String::new(),
        members,
        unused,
    })
}

/// What is done with two disks, given the array that a leftover record names.
fn outcome(contents: [Content; 2], intended: Option<u128>) -> Result<&'static str, Cause> {
    let disk =
        Disk { device: Device::default(), kind: Kind::Other, serial: None, model: String::new(), attachment: None };
    let found = Found {
        members: contents.map(|content| Member { disk: disk.clone(), content }).into(),
        arrays: Vec::new(),
        provenance: Provenance::new(false, &[], SystemTime::now()),
        intent_file: IntentFile::new(&"i-0123456789abcdef0".parse().unwrap(), "array", &[]),
        intent: intended.map(|array| Intent::Array { uuid: Uuid::from_u128(array) }),
        fresh_uuid: Uuid::nil(),
    };
    let decision = decide(&Spec::new("/raid", RaidLevel::Stripe, []), Some(&found), &mut Vec::new());
    Ok(match decision.map_err(|failure| failure.cause)?.actions.last() {
        Some(ArrayAction::Create { .. }) => "create",
        Some(ArrayAction::Assemble { .. }) => "assemble",
        _ => "nothing",
    })
}

#[test]
fn an_array_is_created_only_when_every_disk_is_blank() {
    assert_eq!(outcome([zeros(), zeros()], None), Ok("create"));
    assert_eq!(outcome([member(1, 2, false), member(1, 2, false)], None), Ok("assemble"));
    assert_eq!(outcome([zeros(), Content::Unknown("swap".into())], None), Err(Cause::UnknownContent));
    assert_eq!(outcome([zeros(), member(1, 2, true)], None), Err(Cause::ArrayMismatch));
    assert_eq!(outcome([member(1, 2, false), member(2, 2, false)], None), Err(Cause::ArrayMismatch));
    assert_eq!(outcome([member(1, 3, false), member(1, 3, false)], None), Err(Cause::ArrayMismatch));
}

#[test]
fn a_record_covers_only_its_own_unused_half_of_an_array() {
    assert_eq!(outcome([member(1, 2, true), zeros()], Some(1)), Ok("create"));
    assert_eq!(outcome([member(1, 2, true), member(1, 2, true)], Some(1)), Ok("assemble"));
    assert_eq!(outcome([member(1, 2, false), zeros()], Some(1)), Err(Cause::ArrayMismatch));
    assert_eq!(outcome([member(2, 2, true), zeros()], Some(1)), Err(Cause::ArrayMismatch));
}
