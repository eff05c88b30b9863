//! One array: what its disks hold, what to do about it, and doing it.

use std::time::Duration;

use futures_util::future::try_join_all;
use uuid::Uuid;

use crate::config::RaidLevel;
use crate::failure::{Cause, Failure, Result, list};
use crate::host::command::Command;
use crate::host::programs::UDEVADM;
use crate::host::retry;
use crate::ids::InstanceId;
use crate::steps::Description;
use crate::storage::evidence::{self, Provenance};
use crate::storage::intent::{Intent, IntentFile};
use crate::storage::inventory::{self, Disk, Inventory};
use crate::storage::md::{self, Array, ArrayUuid, Superblock};
use crate::storage::probe::{Content, probe};

/// udev assembles old members by itself, and holds them briefly while it does.
const UDEV_RACE: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Spec {
    pub path: String,
    pub device: String,
    pub level: RaidLevel,
    /// What the user calls the members.
    pub names: Vec<String>,
    /// Someone else's line in fstab needs it to be that very device.
    pub is_mounted_by_number: bool,
}

impl Spec {
    pub fn new(path: &str, level: RaidLevel, names: impl IntoIterator<Item = String>) -> Self {
        Self {
            path: path.into(),
            device: md::device_for(path),
            level,
            names: names.into_iter().collect(),
            is_mounted_by_number: false,
        }
    }
}

#[derive(Debug, Clone)]
pub struct Member {
    pub disk: Disk,
    pub content: Content,
}

#[derive(Debug, Clone)]
pub struct Found {
    pub members: Vec<Member>,
    /// The arrays that hold any member.
    pub arrays: Vec<Array>,
    pub provenance: Provenance,
    pub intent_file: IntentFile,
    pub intent: Option<Intent>,
    pub fresh_uuid: Uuid,
}

impl Found {
    pub async fn observe(disks: Vec<Disk>, instance: &InstanceId, provenance: Provenance) -> Result<Self> {
        Self::of(Member::examine(disks).await?, instance, provenance).await
    }

    pub async fn of(members: Vec<Member>, instance: &InstanceId, provenance: Provenance) -> Result<Self> {
        let disks = Vec::from_iter(members.iter().map(|member| member.disk.clone()));
        let intent_file = IntentFile::new(instance, "array", &disks);
        let (arrays, intent) = (Array::holding(&disks).await, intent_file.load().await?);
        Ok(Self { members, arrays, provenance, intent_file, intent, fresh_uuid: Uuid::new_v4() })
    }

    fn disks(&self) -> Vec<Disk> {
        self.members.iter().map(|member| member.disk.clone()).collect()
    }

    /// The superblock that every member has, if they are one array.
    fn common_superblock(&self) -> Option<&Superblock> {
        let mut superblocks = self.members.iter().map(Member::superblock);
        let first = superblocks.next()??;
        superblocks.all(|other| other.is_some_and(|other| other.uuid == first.uuid)).then_some(first)
    }

    /// Whether this member has just the superblock of our own create, which was cut short.
    fn is_half_made(&self, member: &Member) -> bool {
        let ours = |superblock: &Superblock| self.intent == Some(Intent::Array { uuid: superblock.uuid.0 });
        member.superblock().is_some_and(|superblock| superblock.unused && ours(superblock))
            && member.disk.device.all_mounts().is_empty()
    }
}

impl Member {
    /// A disk that an array holds needs no probe.
    pub async fn examine(disks: Vec<Disk>) -> Result<Vec<Self>> {
        let arrays = Array::holding(&disks).await;
        let examine = async |disk: Disk| {
            let is_held = arrays.iter().any(|array| array.members.contains(&disk.device.name));
            let content = if is_held { Superblock::read(&disk.device).await } else { probe(&disk.device).await }?;
            Ok(Self { disk, content })
        };
        try_join_all(disks.into_iter().map(examine)).await
    }

    fn superblock(&self) -> Option<&Superblock> {
        if let Content::RaidMember(superblock) = &self.content { Some(superblock) } else { None }
    }
}

#[derive(Debug, Clone)]
pub enum ArrayAction {
    DecideOnceAttached(Spec),
    Create {
        spec: Spec,
        uuid: ArrayUuid,
        disks: Vec<Disk>,
        command: Command,
        intent_file: IntentFile,
    },
    Assemble {
        spec: Spec,
        uuid: ArrayUuid,
        disks: Vec<Disk>,
    },
    /// For an idle array that udev has started under another number.
    Renumber {
        spec: Spec,
        uuid: ArrayUuid,
        disks: Vec<Disk>,
        array: Array,
    },
    /// The array is whole, so the record of its making has no further use.
    Retire {
        spec: Spec,
        intent_file: IntentFile,
    },
}

#[derive(Debug, Default)]
pub struct Decision {
    /// Unknown until the disks are there.
    pub uuid: Option<ArrayUuid>,
    pub actions: Vec<ArrayAction>,
}

/// Adopts disks that are one array, creates only when every one is blank, and refuses anything else.
pub fn decide(spec: &Spec, found: Option<&Found>, warnings: &mut Vec<String>) -> Result<Decision> {
    let Some(found) = found else {
        return Ok(Decision { uuid: None, actions: vec![ArrayAction::DecideOnceAttached(spec.clone())] });
    };
    match found.common_superblock() {
        Some(superblock) => adopt(spec, found, superblock, warnings),
        None => create(spec, found),
    }
}

fn adopt(spec: &Spec, found: &Found, superblock: &Superblock, warnings: &mut Vec<String>) -> Result<Decision> {
    let (path, uuid, disks) = (&spec.path, superblock.uuid, found.disks());
    let mirror = superblock.level == "raid1";
    if superblock.members != disks.len() && !mirror {
        return Err(mismatch(spec, found, &format!("{} volumes are listed for {superblock}", disks.len())));
    }
    if let Some((array, stranger)) =
        found.arrays.iter().filter(|a| a.running).find_map(|a| Some((a, a.stranger(&disks)?)))
    {
        let why = format!("{} runs with {stranger}, which is not one of its volumes", array.device.name);
        return Err(mismatch(spec, found, &why));
    }
    if superblock.level != format!("raid{}", spec.level) {
        warnings.push(format!(
            "{path} is adopted as the {} that it is; the config says level {}.",
            superblock.level, spec.level
        ));
    }
    let retire = found
        .intent
        .as_ref()
        .map(|_| ArrayAction::Retire { spec: spec.clone(), intent_file: found.intent_file.clone() });
    let assemble = match found.arrays.iter().find(|array| array.running) {
        Some(array) => {
            warnings.extend(health(spec, array, &disks)?);
            match (spec.is_mounted_by_number && array.device.path() != spec.device, array.device.user()) {
                (true, None) => Some(ArrayAction::Renumber { spec: spec.clone(), uuid, disks, array: array.clone() }),
                (true, Some(user)) => {
                    warnings.push(format!(
                        "/etc/fstab has {path} on {}, but the array is {}, and {user}.",
                        spec.device,
                        array.device.path()
                    ));
                    None
                }
                (false, _) => None,
            }
        }
        None => Some(ArrayAction::Assemble { spec: spec.clone(), uuid, disks }),
    };
    Ok(Decision { uuid: Some(uuid), actions: retire.into_iter().chain(assemble).collect() })
}

/// A warning for an array that works with a member missing, and a failure for one that cannot.
fn health(spec: &Spec, array: &Array, disks: &[Disk]) -> Result<Option<String>> {
    let absent: Vec<_> = disks.iter().filter(|disk| !array.members.contains(&disk.device.name)).collect();
    let (path, device) = (&spec.path, array.device.path());
    if !array.degraded && absent.is_empty() {
        Ok(None)
    } else if array.redundant {
        let without = if absent.is_empty() { String::new() } else { format!(", without {}", list(absent)) };
        Ok(Some(format!("{path} is degraded{without}. pcboot never rebuilds a member: see `mdadm --detail {device}`.")))
    } else {
        Err(Failure::new(Cause::ArrayBroken, format!("{path}: {device} has lost a member while it was running."))
            .fix(format!("unmount it, run `mdadm --stop {device}`, then run again.")))
    }
}

fn create(spec: &Spec, found: &Found) -> Result<Decision> {
    let others: Vec<_> = found.members.iter().filter(|member| !found.is_half_made(member)).collect();
    if others.iter().any(|member| member.superblock().is_some()) {
        return Err(mismatch(spec, found, "its volumes are neither one array nor all blank"));
    }
    let prove = |Member { disk, content }: &&Member| {
        evidence::prove_blank(&disk.to_string(), &disk.device, content, &found.provenance)
    };
    let blanks = others.iter().map(prove).collect::<Result<Vec<_>>>()?;
    if found.members.len() == 1 {
        return Err(mismatch(spec, found, "one volume can be the survivor of a RAID 1, but cannot start one"));
    }
    // Such a stripe would look neither blank nor formatted.
    if spec.level == RaidLevel::Stripe && blanks.iter().any(|blank| blank.is_zeros() != blanks[0].is_zeros()) {
        return Err(mismatch(spec, found, "some of its volumes read as new encrypted ones do, and some do not"));
    }
    let identical = blanks.len() == found.members.len() && blanks.iter().all(evidence::Blank::is_zeros);
    let uuid = ArrayUuid(found.intent.as_ref().map_or(found.fresh_uuid, Intent::uuid));
    let disks = found.disks();
    let command = md::create(&spec.device, spec.level, &uuid.to_string(), &paths(&disks), identical);
    let action =
        ArrayAction::Create { spec: spec.clone(), uuid, disks, command, intent_file: found.intent_file.clone() };
    Ok(Decision { uuid: Some(uuid), actions: vec![action] })
}

fn mismatch(spec: &Spec, found: &Found, why: &str) -> Failure {
    let failure = Failure::new(Cause::ArrayMismatch, format!("{}: {why}; nothing was written.", spec.path));
    let holdings = found
        .members
        .iter()
        .map(|Member { disk, content }| format!("{disk} ({}) holds {content}.", disk.device.path()));
    holdings.fold(failure, Failure::detail).fix(
        "list exactly the volumes of one array, or only new ones. To replace a RAID 1 member, start the array and \
         `mdadm --add` the new disk first.",
    )
}

fn paths(disks: &[Disk]) -> Vec<String> {
    disks.iter().map(|disk| disk.device.path()).collect()
}

impl ArrayAction {
    pub fn describe(&self) -> Description {
        match self {
            Self::DecideOnceAttached(spec) => {
                let members: Vec<_> = spec.names.iter().map(|name| format!("<{name}>")).collect();
                Description::new(format!(
                    "{}: RAID {} over {} volumes, once attached",
                    spec.path,
                    spec.level,
                    members.len()
                ))
                .with([
                    format!(
                        "if all are blank:       {}",
                        md::create(&spec.device, spec.level, "<uuid>", &members, true)
                    ),
                    "if they are one array:  assemble it".into(),
                    "otherwise:              stop, writing nothing".into(),
                ])
            }
            Self::Create { spec, disks, command, .. } => {
                let sizes = disks.iter().map(|disk| disk.device.bytes);
                let bytes = if spec.level == RaidLevel::Stripe { sizes.sum() } else { sizes.min().unwrap_or(0) };
                let size = inventory::size(bytes);
                Description::new(format!("{}: new RAID {} of {size} over blank {}", spec.path, spec.level, list(disks)))
                    .with([command])
            }
            Self::Assemble { spec, uuid, disks } => Description::new(format!(
                "{}: adopt the array on {}",
                spec.path,
                list(disks)
            ))
            .with([md::assemble(&spec.device, *uuid, &paths(disks))]),
            Self::Renumber { spec, uuid, disks, array } => Description::new(format!(
                "{}: stop {}, and start it again as {}",
                spec.path,
                array.device.path(),
                spec.device
            ))
            .with([array.stop(), md::assemble(&spec.device, *uuid, &paths(disks))]),
            Self::Retire { spec, .. } => Description::new(format!("{}: record the array as made", spec.path)),
        }
    }

    pub async fn apply(&self) -> Result<()> {
        match self {
            Self::DecideOnceAttached(spec) => Err(super::super::detached(&spec.path)),
            Self::Create { spec, uuid, disks, command, intent_file } => {
                let _pins = try_join_all(disks.iter().map(Disk::pin)).await?;
                intent_file.save(&Intent::Array { uuid: uuid.0 }).await?;
                // udev may have started to assemble the half that an interrupted create left.
                stop_all(&Array::holding(disks).await).await?;
                let created = command.run().await;
                if created.is_err() || running(disks).await?.is_none() {
                    // udev can win the race for members whose superblocks mdadm has just written.
                    assemble(spec, *uuid, disks).await.map_err(|failure| created.err().unwrap_or(failure))?;
                }
                intent_file.retire().await
            }
            Self::Assemble { spec, uuid, disks } => {
                let _pins = try_join_all(disks.iter().map(Disk::pin)).await?;
                assemble(spec, *uuid, disks).await
            }
            Self::Renumber { spec, uuid, disks, array } => {
                let _pins = try_join_all(disks.iter().map(Disk::pin)).await?;
                // udev holds an array briefly after each event.
                let stop = array.stop();
                retry::persist(UDEV_RACE, || stop.run(), |_| true).await?;
                assemble(spec, *uuid, disks).await
            }
            Self::Retire { intent_file, .. } => intent_file.retire().await,
        }
    }
}

/// The same disks, with whatever holds them now.
pub async fn rescan(disks: &[Disk]) -> Result<Vec<Disk>> {
    let now = Inventory::local().await?.disks;
    let same =
        |disk: &Disk| now.iter().find(|other| other.device.name == disk.device.name && other.serial == disk.serial);
    Ok(disks.iter().filter_map(|disk| Some(Disk { device: same(disk)?.device.clone(), ..disk.clone() })).collect())
}

async fn running(disks: &[Disk]) -> Result<Option<Array>> {
    Ok(Array::running_on(&rescan(disks).await?).await)
}

async fn stop_all(arrays: &[Array]) -> Result<()> {
    try_join_all(arrays.iter().map(|array| async { array.stop().run().await })).await.map(drop)
}

async fn assemble(spec: &Spec, uuid: ArrayUuid, disks: &[Disk]) -> Result<()> {
    let attempt = || async {
        Command::new(UDEVADM).args(["settle", "--timeout=10"]).output().await?;
        let mut said = None;
        if running(disks).await?.is_none() {
            let mut partial = Array::holding(&rescan(disks).await?).await;
            partial.retain(|array| !array.running);
            stop_all(&partial).await?;
            said = md::assemble(&spec.device, uuid, &paths(disks)).run().await.err();
        }
        let failure = Failure::new(Cause::ArrayBroken, format!("{}: the array {uuid} would not start.", spec.path))
            .fix("see `mdadm --examine` on each member, and `dmesg`.");
        running(disks).await?.ok_or_else(|| said.iter().fold(failure, Failure::because))
    };
    let array = retry::persist(UDEV_RACE, attempt, |_| true).await?;
    health(spec, &array, disks)?.into_iter().for_each(crate::host::activity::warn);
    Ok(())
}
