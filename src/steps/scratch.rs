//! `scratch`: instance store is one filesystem, kept over a reboot and made again after a stop.

use futures_util::future::OptionFuture;

use super::change::{Change, Managed, wraps_change};
use super::mount::disk::{self, Backing, DiskAction};
use super::mount::place::Place;
use super::raid::array::{self, ArrayAction, Found, Member, Spec};
use super::{Action, Description, Lane, Plan, Step};
use crate::aws::imds::Imds;
use crate::config::{Config, RaidLevel, Source, Storage};
use crate::failure::Result;
use crate::host::files::Snapshot;
use crate::host::mounts::Mounts;
use crate::host::programs::{BLKID, MDADM, MOUNT, Program};
use crate::host::systemd;
use crate::ids::InstanceId;
use crate::storage::evidence::Provenance;
use crate::storage::filesystem::{self, SCRATCH_LABEL};
use crate::storage::intent::IntentFile;
use crate::storage::inventory::{Disk, Inventory, Kind};
use crate::storage::probe::Content;

const UNIT: &str = "pcboot-scratch.service";
/// Just this entry, so that the unit needs neither the head nor user-data.
const CONFIG: &str = "/etc/pcboot/scratch.json";

pub struct Scratch {
    /// `None` leaves instance store alone.
    pub storage: Option<Vec<Storage>>,
    pub imds: Imds,
}

pub struct Facts {
    store: Option<Result<Store>>,
    config: Snapshot,
    service: Managed,
}

pub struct Store {
    disks: Vec<Disk>,
    /// Why each of the others is not used.
    passed_over: Vec<String>,
    place: Place,
    array: Option<Found>,
    backing: Option<Backing>,
}

pub enum ScratchAction {
    Array(Box<ArrayAction>),
    Disk(Box<DiskAction>),
    /// The filesystem on an array that is still to be started.
    DecideOnceRunning(Box<Storage>, Vec<Disk>),
    Change(Change),
}
wraps_change!(ScratchAction);

impl Scratch {
    fn entry(&self) -> Option<&Storage> {
        self.storage.iter().flatten().find(|entry| entry.source() == Source::InstanceStore)
    }

    async fn place(&self, entry: &Storage) -> Result<(Place, &InstanceId)> {
        let place = async { Place::observe(&entry.path, &Mounts::read().await?, &[]).await };
        let (place, identity) = tokio::try_join!(place, self.imds.identity())?;
        Ok((place, &identity.instance_id))
    }

    async fn store(&self, entry: &Storage, all: Vec<Disk>) -> Result<Store> {
        let ((place, instance), all) = tokio::try_join!(self.place(entry), Member::examine(all))?;
        let (mut ours, mut free, mut passed_over, mut wanted) = (Vec::new(), Vec::new(), Vec::new(), 1);
        for member in all {
            let Member { disk, content } = &member;
            let intent = IntentFile::new(instance, "filesystem", std::slice::from_ref(disk)).load().await?;
            match (content, disk.device.user()) {
                (Content::Filesystem(found), _) if found.label.as_deref() == Some(SCRATCH_LABEL) => ours.push(member),
                (Content::RaidMember(found), _) if found.name == SCRATCH_LABEL => {
                    wanted = found.members;
                    ours.push(member);
                }
                (_, Some(user)) => passed_over.push(format!("{disk} is {user}")),
                _ if intent.is_some_and(|intent| intent.is_unfinished_format(content)) => ours.push(member),
                (Content::Unsigned(sample), _) if sample.uniform().is_ok() => free.push(member),
                _ => passed_over.push(format!("{disk} holds {content}")),
            }
        }
        let members = if ours.len() >= wanted { ours } else { [ours, free].concat() };
        let disks = Vec::from_iter(members.iter().map(|member| member.disk.clone()));
        let (mut array, mut backing) = (None, None);
        if disks.len() > 1 || wanted > 1 {
            array = Some(Found::of(members, instance, provenance()).await?);
        }
        if !disks.is_empty() {
            backing = Backing::observe(disks.clone(), array.is_some(), &place, instance, provenance()).await?;
        }
        Ok(Store { disks, passed_over, place, array, backing })
    }
}

/// Instance store is encrypted by its hardware, with a new key each time that it is wiped.
fn provenance() -> Provenance {
    Provenance::new(true, &[], std::time::SystemTime::now())
}

fn spec(entry: &Storage, disks: &[Disk]) -> Spec {
    let spec = Spec::new(&entry.path, RaidLevel::Stripe, disks.iter().map(Disk::to_string));
    Spec { device: format!("/dev/md/{SCRATCH_LABEL}"), ..spec }
}

fn decide(entry: &Storage, store: &Store, warnings: &mut Vec<String>) -> Result<Vec<ScratchAction>> {
    warnings.extend(store.passed_over.iter().map(|why| format!("{} leaves a disk alone: {why}.", entry.path)));
    let mut actions = Vec::new();
    if let Some(found) = &store.array {
        let decision = array::decide(&spec(entry, &store.disks), Some(found), warnings)?;
        actions.extend(decision.actions.into_iter().map(|action| ScratchAction::Array(Box::new(action))));
    }
    match &store.backing {
        Some(backing) => {
            let (disk_actions, _) = disk::decide(entry, &store.place, Some(backing), warnings)?;
            actions.extend(disk_actions.into_iter().map(|action| ScratchAction::Disk(Box::new(action))));
        }
        None if store.array.is_some() => {
            store.place.check_free()?;
            actions.push(ScratchAction::DecideOnceRunning(Box::new(entry.clone()), store.disks.clone()));
        }
        None => {}
    }
    Ok(actions)
}

impl Step for Scratch {
    type Facts = Option<Facts>;
    type Action = ScratchAction;

    fn programs(&self) -> Vec<Program> {
        let required = self.entry().filter(|entry| !entry.optional);
        required.into_iter().flat_map(|entry| [BLKID, MOUNT, MDADM, filesystem::maker(entry.filesystem())]).collect()
    }

    async fn observe(&self) -> Result<Option<Facts>> {
        if self.storage.is_none() {
            return Ok(None);
        }
        let config = Snapshot::take(CONFIG).await?;
        let mut disks = if self.entry().is_some() { Inventory::local().await?.disks } else { Vec::new() };
        disks.retain(|disk| disk.kind == Kind::InstanceStore);
        if disks.is_empty() && config.content.is_none() {
            return Ok(None);
        }
        let store = OptionFuture::from(self.entry().map(|entry| self.store(entry, disks)));
        let (store, service) = tokio::join!(store, Managed::own(UNIT));
        // Where something else has them all, and has mounted them there, there is nothing to say.
        let is_theirs = matches!(&store, Some(Ok(store)) if store.disks.is_empty() && store.place.mounted.is_some());
        if is_theirs && config.content.is_none() {
            return Ok(None);
        }
        Ok(Some(Facts { store, config, service: service? }))
    }

    fn plan(&self, facts: Option<Facts>) -> Result<Plan<ScratchAction>> {
        let mut plan = Plan::default();
        let Some(Facts { store, config, service }) = facts else { return Ok(plan) };
        let Some((entry, store)) = self.entry().zip(store) else {
            plan.then(service.withdraw());
            plan.then(config.edit(""));
            return Ok(plan);
        };
        let is_used = config.content.is_some() || !store.as_ref().is_ok_and(|store| store.disks.is_empty());
        let actions = store.and_then(|store| decide(entry, &store, &mut plan.warnings));
        let actions = plan.tolerate(entry, actions)?.unwrap_or_default();
        let alone = serde_json::json!(Config { storage: Some(vec![entry.clone()]), ..Config::default() });
        // There is no fstab line: one for a filesystem that a stop has wiped would hold the boot up.
        let unit = format!(
            "[Unit]\nDescription=Mount instance store\nWants=network-online.target\nAfter=network-online.target\n\
             Before=slurmd.service cloud-final.service\n[Service]\nType=oneshot\nExecStart={}\n[Install]\nWantedBy=multi-user.target\n",
            systemd::call_pcboot(&format!("step scratch {CONFIG}"))
        );
        let install =
            config.edit(format!("{alone}\n")).map(Change::Edit).into_iter().chain(service.install_for_next_boot(unit));
        plan.together([
            Lane::for_entry(entry, actions),
            install.filter(|_| is_used).map(ScratchAction::Change).collect::<Vec<_>>().into(),
        ]);
        Ok(plan)
    }

    async fn apply(&self, action: &ScratchAction) -> Result<()> {
        match action {
            ScratchAction::Array(action) => action.apply().await,
            ScratchAction::Disk(action) => action.apply().await,
            ScratchAction::Change(change) => change.apply().await,
            ScratchAction::DecideOnceRunning(entry, disks) => {
                let ((place, instance), disks) = tokio::try_join!(self.place(entry), array::rescan(disks))?;
                let backing = Backing::observe(disks, true, &place, instance, provenance()).await?;
                for action in disk::decide(entry, &place, backing.as_ref(), &mut Vec::new())?.0 {
                    tracing::info!("{}", action.describe().summary);
                    action.apply().await?;
                }
                Ok(())
            }
        }
    }
}

impl Action for ScratchAction {
    fn describe(&self) -> Description {
        match self {
            Self::Array(action) => action.describe(),
            Self::Disk(action) => action.describe(),
            Self::DecideOnceRunning(entry, _) => DiskAction::DecideOnceAttached((**entry).clone()).describe(),
            Self::Change(change) => change.describe(),
        }
    }

    fn writes_disk(&self) -> bool {
        !matches!(self, Self::Change(_))
    }
}
