//! One entry on local disks: adopt its filesystem, or make one if the disk is blank, and mount it.

use futures_util::future::try_join_all;
use uuid::Uuid;

use super::place::Place;
use crate::aws::ec2::Ec2;
use crate::config::{AbsolutePath, Mode, Source, Storage};
use crate::failure::{Result, list};
use crate::host::blocking;
use crate::host::command::Command;
use crate::ids::InstanceId;
use crate::steps::Description;
use crate::storage::evidence::{self, Provenance};
use crate::storage::intent::{Intent, IntentFile};
use crate::storage::inventory::{self, Device, Disk, Inventory};
use crate::storage::md::{Array, ArrayUuid, Superblock};
use crate::storage::probe::{self, Content, Filesystem};
use crate::storage::{filesystem, fstab};

/// The device under an entry, and what is on it.
#[derive(Debug, Clone)]
pub struct Backing {
    disks: Vec<Disk>,
    /// The one disk, or the array over them.
    device: Device,
    array: Option<ArrayUuid>,
    content: Content,
    provenance: Provenance,
    intent_file: IntentFile,
    intent: Option<Intent>,
    fresh_uuid: Uuid,
}

impl Backing {
    pub async fn of_volumes(entry: &Storage, inventory: &Inventory, place: &Place, ec2: &Ec2) -> Result<Option<Self>> {
        let disks: Option<Vec<_>> = entry.volumes().iter().map(|id| inventory.disk(id).cloned()).collect();
        let Some(disks) = disks else { return Ok(None) };
        let is_array = matches!(entry.source(), Source::Raid(_));
        Self::observe(disks, is_array, place, ec2.own_id().await?, Provenance::of(entry, ec2)).await
    }

    /// `None` while an array is not running.
    pub async fn observe(
        disks: Vec<Disk>,
        is_array: bool,
        place: &Place,
        instance: &InstanceId,
        provenance: Provenance,
    ) -> Result<Option<Self>> {
        let device = if is_array {
            Array::running_on(&disks).await.map(|array| array.device)
        } else {
            Some(disks[0].device.clone())
        };
        let Some(device) = device else { return Ok(None) };
        let intent_file = IntentFile::new(instance, "filesystem", &disks);
        let array = async {
            let Some(member) = disks.iter().find(|disk| is_array && !disk.device.holders.is_empty()) else {
                return Ok(None);
            };
            match Superblock::read(&member.device).await? {
                Content::RaidMember(superblock) => Ok(Some(superblock.uuid)),
                other => Err(evidence::refusal(&member.to_string(), &member.device, &other)),
            }
        };
        let (array, content, intent) = tokio::try_join!(array, content(&device, place), intent_file.load())?;
        Ok(Some(Self { disks, device, array, content, provenance, intent_file, intent, fresh_uuid: Uuid::new_v4() }))
    }

    fn name(&self) -> String {
        if self.array.is_some() { format!("the array on {}", list(&self.disks)) } else { list(&self.disks) }
    }

    fn stable_path(&self, partition: Option<u32>) -> String {
        self.array.map_or_else(|| self.disks[0].stable_path(partition), |uuid| uuid.stable_path(partition))
    }
}

/// A device that is mounted where it should be needs no probe.
async fn content(device: &Device, place: &Place) -> Result<Content> {
    let mut candidates = std::iter::once(device).chain(&device.partitions);
    let Some((mount, found)) = place.mounted.as_ref().and_then(|m| Some((m, candidates.find(|c| c.is_behind(m))?)))
    else {
        return probe::probe(device).await;
    };
    Ok(Content::Filesystem(Filesystem {
        kind: mount.kind.clone(),
        uuid: None,
        label: None,
        device: found.clone(),
        partition: probe::partition_number(found).filter(|_| found != device),
        unfinished: false,
    }))
}

#[derive(Debug, Clone)]
pub enum DiskAction {
    DecideOnceAttached(Storage),
    Format {
        path: AbsolutePath,
        backing: Box<Backing>,
        intent: Intent,
        kind: &'static str,
        command: Command,
    },
    /// Moves a record on from `Format` before the first mount, or drops one that is not about this filesystem.
    Record {
        path: AbsolutePath,
        intent_file: IntentFile,
        intent: Option<Intent>,
    },
    Fill {
        path: AbsolutePath,
        filesystem: Filesystem,
        uuid: Uuid,
    },
    Mount {
        path: AbsolutePath,
        what: String,
        disks: Vec<Disk>,
        command: Command,
    },
    Finish {
        path: AbsolutePath,
        mode: Mode,
        intent_file: IntentFile,
    },
}

/// The actions for one entry, and its fstab line unless someone else has written one.
pub fn decide(
    entry: &Storage,
    place: &Place,
    backing: Option<&Backing>,
    warnings: &mut Vec<String>,
) -> Result<(Vec<DiskAction>, Option<fstab::Line>)> {
    let path = &place.path;
    let line = |source: String, kind: &str| {
        let options = filesystem::options(kind, entry.options.as_deref());
        place.foreign_line.is_none().then(|| fstab::Line::disk(source, path, kind, &options))
    };
    // `raid` starts an array under the number that someone else's line has for it.
    let awaits_number =
        place.mounted.is_none() && matches!(&place.foreign_line, Some((line, None)) if line.numbered_array().is_some());
    let Some(backing) = backing.filter(|backing| !(awaits_number && backing.array.is_some())) else {
        place.check_free()?;
        let line = line(
            format!("<{}>", if entry.volumes().len() > 1 { "array" } else { "volume" }),
            entry.filesystem().name(),
        );
        return Ok((vec![DiskAction::DecideOnceAttached(entry.clone())], line));
    };
    let (filesystem, mut actions, new) = match &backing.content {
        Content::Filesystem(filesystem) if !filesystem.unfinished => adopt(path, backing, filesystem),
        _ => format(entry, backing)?,
    };
    if !place.mounted.as_ref().is_some_and(|mount| filesystem.device.is_behind(mount)) {
        place.check_free()?;
        if let Some((line, device)) = &place.foreign_line {
            let mut names = filesystem.uuid.as_deref().into_iter().chain(entry.volumes().iter().map(|id| &***id));
            if !names.any(|name| line.source.contains(name)) && *device != Some(filesystem.device.path().into()) {
                return Err(place.foreign_conflict(line));
            }
        }
        match new {
            Some(uuid) if place.has_files || place.is_covered => {
                actions.push(DiskAction::Fill { path: path.clone(), filesystem: filesystem.clone(), uuid })
            }
            None if place.has_files && !place.is_covered => {
                warnings.push(format!("the mount at {path} hides files that the root disk has there."))
            }
            _ => {}
        }
        let options = filesystem::options(&filesystem.kind, entry.options.as_deref());
        let age = if new.is_some() { "new" } else { "existing" };
        actions.push(DiskAction::Mount {
            path: path.clone(),
            what: format!("the {age} {} on {}", Content::Filesystem(filesystem.clone()), backing.name()),
            disks: backing.disks.clone(),
            command: filesystem::mount_command(&filesystem.kind, &options, &filesystem.device.path(), path),
        });
    }
    let finish =
        DiskAction::Finish { path: path.clone(), mode: entry.mode(), intent_file: backing.intent_file.clone() };
    actions.extend(new.map(|_| finish));
    Ok((actions, line(backing.stable_path(filesystem.partition), &filesystem.kind)))
}

/// The filesystem to mount, the actions that come first, and its UUID if it is ours and not yet finished.
type Prepared = (Filesystem, Vec<DiskAction>, Option<Uuid>);

fn adopt(path: &AbsolutePath, backing: &Backing, filesystem: &Filesystem) -> Prepared {
    let ours = |intent: &&Intent| match &filesystem.uuid {
        Some(uuid) => *uuid == intent.uuid().to_string(),
        // Mounted, so pcboot got that far only if the record says so.
        None => matches!(intent, Intent::Fill { .. }),
    };
    let new = backing.intent.as_ref().filter(ours).map(Intent::uuid);
    let intent = new.map(|uuid| Intent::Fill { uuid });
    let changed = intent != backing.intent;
    let record = DiskAction::Record { path: path.clone(), intent_file: backing.intent_file.clone(), intent };
    (filesystem.clone(), changed.then_some(record).into_iter().collect(), new)
}

fn format(entry: &Storage, backing: &Backing) -> Result<Prepared> {
    let Backing { device, content, provenance, .. } = backing;
    let resumed =
        backing.intent.clone().filter(|intent| intent.is_unfinished_format(content) && device.user().is_none());
    let intent = match resumed {
        Some(intent) => intent,
        None => {
            Intent::format(backing.fresh_uuid, &evidence::prove_blank(&backing.name(), device, content, provenance)?)
        }
    };
    let (uuid, kind, path) = (intent.uuid(), entry.filesystem().name(), entry.path.value.clone());
    let command = filesystem::make(entry, &uuid.to_string(), &device.path());
    let filesystem = Filesystem {
        kind: kind.into(),
        uuid: Some(uuid.to_string()),
        label: None,
        device: device.clone(),
        partition: None,
        unfinished: false,
    };
    Ok((
        filesystem,
        vec![DiskAction::Format { path, backing: Box::new(backing.clone()), intent, kind, command }],
        Some(uuid),
    ))
}

impl DiskAction {
    pub fn describe(&self) -> Description {
        match self {
            Self::DecideOnceAttached(entry) => {
                let device = if entry.volumes().len() == 1 { "<volume>" } else { "<array>" };
                Description::new(format!(
                    "{}: mount {}, once it is there",
                    entry.path,
                    match entry.volumes() {
                        [volume] => volume.to_string(),
                        _ => "the array".into(),
                    }
                ))
                .with([
                    format!("if it is blank:          first {}", filesystem::make(entry, "<uuid>", device)),
                    "if it has a filesystem:  mount it as it is".into(),
                    "otherwise:               stop, writing nothing".into(),
                ])
            }
            Self::Format { path, backing, kind, command, .. } => {
                let size = inventory::size(backing.device.bytes);
                Description::new(format!("{path}: new {kind} of {size} on {}, which is blank", backing.name()))
                    .with([command])
            }
            Self::Record { path, .. } => Description::new(format!("{path}: record that it has a filesystem")),
            Self::Fill { path, .. } => {
                Description::new(format!("{path}: copy any files that are there onto the new filesystem"))
            }
            Self::Mount { path, what, command, .. } => {
                Description::new(format!("{path}: mount {what}")).with([command])
            }
            Self::Finish { path, mode, .. } => Description::new(format!("{path}: set mode {mode}")),
        }
    }

    pub async fn apply(&self) -> Result<()> {
        match self {
            Self::DecideOnceAttached(entry) => Err(crate::steps::detached(&entry.path)),
            Self::Format { backing, intent, command, .. } => {
                let _pins = try_join_all(backing.disks.iter().map(Disk::pin)).await?;
                let device = backing.device.path();
                if blocking(move || inventory::is_claimed(&device)).await {
                    return Err(evidence::busy(&backing.name(), "in use by another program"));
                }
                backing.intent_file.save(intent).await?;
                command.run().await?;
                backing.intent_file.save(&Intent::Fill { uuid: intent.uuid() }).await
            }
            Self::Record { intent_file, intent: Some(intent), .. } => intent_file.save(intent).await,
            Self::Record { intent_file, intent: None, .. } => intent_file.retire().await,
            Self::Fill { path, filesystem, uuid } => {
                filesystem::fill(&filesystem.kind, &filesystem.device.path(), *uuid, path.as_path()).await
            }
            Self::Mount { path, disks, command, .. } => {
                let _pins = try_join_all(disks.iter().map(Disk::pin)).await?;
                filesystem::mount(command, path.as_path()).await
            }
            Self::Finish { path, mode, intent_file } => {
                filesystem::set_mode(path.as_path(), *mode).await?;
                intent_file.retire().await
            }
        }
    }
}
