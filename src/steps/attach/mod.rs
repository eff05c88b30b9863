//! `attach`: every EBS volume of the config becomes a disk of this machine.

mod arrivals;
mod refusals;
mod request;

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use futures_util::future::join_all;

pub use self::arrivals::Arrivals;
use super::nfs::Nfs;
use super::{Action, Description, Lane, Plan, Step};
use crate::aws::ec2::{Ec2, Instance, Volume};
use crate::aws::imds::Identity;
use crate::aws::kms::{KeyState, Kms};
use crate::config::{Filesystem, Source, Storage};
use crate::failure::{Cause, Failure, Result};
use crate::host::command::Command;
use crate::host::programs::{MODPROBE, Program};
use crate::host::retry;
use crate::ids::VolumeId;
use crate::storage::inventory::Inventory;
use crate::storage::point::{AttachmentPoint, Taken};

/// EC2's reads lag its writes, so a volume made moments ago may not be listed yet.
const LISTING_LAG: Duration = Duration::from_secs(3);

pub struct Attach {
    pub storage: Vec<Storage>,
    pub ec2: Ec2,
    pub kms: Kms,
    pub arrivals: Arrivals,
    pub deadline: Duration,
    /// The `nfs` step, if this run has it and can do some of it early.
    pub nfs: Option<Nfs>,
}

pub struct Facts {
    identity: Identity,
    inventory: Inventory,
    instance: Instance,
    volumes: Vec<Volume>,
    keys: HashMap<String, KeyState>,
    /// Volumes that EC2 would not describe, or that another instance is keeping.
    obstacles: HashMap<VolumeId, Failure>,
}

pub enum AttachAction {
    Attach(Box<Request>),
    /// Something else attaches it.
    Await(VolumeId),
    /// Uses the wait for EC2 to load what later steps would otherwise load one after another.
    LoadModules(Command),
    PrepareNfs,
}

pub struct Request {
    path: String,
    volume: Volume,
    key: KeyState,
    /// The first is the plan; the others are for when EC2 refuses it.
    points: Vec<AttachmentPoint>,
    /// An earlier request for it is still in progress.
    under_way: bool,
    /// Shown once, on the first request.
    taken: Option<Taken>,
}

impl Attach {
    fn managed(&self) -> impl Iterator<Item = &VolumeId> {
        self.storage.iter().filter(|entry| entry.attaches()).flat_map(Storage::volumes).map(|volume| &volume.value)
    }

    fn modules(&self) -> Option<Command> {
        let mut modules = BTreeSet::new();
        for entry in self.storage.iter().filter(|entry| !entry.volumes().is_empty()) {
            if let Source::Raid(raid) = entry.source() {
                modules.insert(format!("raid{}", raid.level));
            }
            modules.extend((entry.filesystem() == Filesystem::Xfs).then(|| "xfs".into()));
            modules.extend(entry.export().map(|_| "nfsd".into()));
        }
        (!modules.is_empty()).then(|| Command::new(MODPROBE).arg("--all").args(modules))
    }

    async fn describe(&self, ids: &[VolumeId]) -> Result<Vec<Volume>> {
        let attempt = || async {
            let volumes = self.ec2.volumes(ids).await.map_err(|error| Err(error.into()))?;
            if volumes.len() == ids.len() { Ok(volumes) } else { Err(Ok(volumes)) }
        };
        retry::persist(LISTING_LAG, attempt, Result::is_ok).await.or_else(|partial| partial)
    }

    fn check(&self, id: &VolumeId, facts: &Facts) -> Result<Option<(Volume, KeyState)>> {
        let Identity { instance_id, availability_zone, region, .. } = &facts.identity;
        let volume = facts.volumes.iter().find(|volume| volume.id == *id);
        facts.obstacles.get(id).cloned().map_or(Ok(()), Err)?;
        if facts.inventory.disk(id).is_some() {
            // Only Multi-Attach can be in two places. For any other volume, EC2's answer is merely stale.
            let shared = volume.filter(|volume| volume.origin.multi_attach);
            let other = shared.and_then(|volume| Some((volume, refusals::other_holder(volume, instance_id)?)));
            return other.map_or(Ok(None), |(volume, holder)| Err(refusals::in_use(volume, holder)));
        }
        let volume = volume.ok_or_else(|| refusals::not_found(id, region))?;
        let key = volume.origin.key.as_ref().and_then(|key| facts.keys.get(key)).cloned().unwrap_or(KeyState::Unknown);
        refusals::check(volume, availability_zone, &key)?;
        Ok(Some((volume.clone(), key)))
    }
}

impl Step for Attach {
    type Facts = Facts;
    type Action = AttachAction;

    fn programs(&self) -> Vec<Program> {
        Vec::new()
    }

    async fn observe(&self) -> Result<Self::Facts> {
        let identity = self.ec2.session.imds.identity().await?.clone();
        let mut inventory = if self.storage.iter().any(|entry| !entry.volumes().is_empty()) {
            Inventory::scan(&self.ec2).await?
        } else {
            Inventory::default()
        };
        let wanted: Vec<_> = self.managed().filter(|id| !inventory.has_mounted(id)).cloned().collect();
        let (mut instance, mut volumes, mut obstacles) = (Instance::default(), Vec::new(), HashMap::new());
        if wanted.iter().any(|id| inventory.disk(id).is_none()) {
            inventory = inventory.with_attachment_names().await;
            match tokio::try_join!(self.describe(&wanted), async { Ok(self.ec2.own_instance().await?) }) {
                Ok(answers) => (volumes, instance) = answers,
                Err(failure) => obstacles.extend(wanted.into_iter().map(|id| (id, Failure::clone(&failure)))),
            }
        } else if !wanted.is_empty() {
            // Volumes attached at launch need no permission. If there is one, EC2 can tell that they are shared or new.
            match self.describe(&wanted).await {
                Ok(answer) => volumes = answer,
                Err(failure) if matches!(failure.cause, Cause::AccessDenied | Cause::NoCredentials) => {}
                Err(failure) => obstacles.extend(wanted.into_iter().map(|id| (id, failure.clone()))),
            }
        }
        let absent: Vec<_> = volumes.iter().filter(|volume| inventory.disk(&volume.id).is_none()).collect();
        let keys: BTreeSet<_> = absent.iter().filter_map(|volume| volume.origin.key.clone()).collect();
        let keys = join_all(keys.iter().map(|key| async { (key.clone(), self.kms.key_state(key).await) }));
        let holders = join_all(absent.iter().map(|volume| self.check_holder(volume)));
        let (keys, holders) = tokio::join!(keys, holders);
        obstacles
            .extend(absent.iter().zip(holders).filter_map(|(volume, held)| Some((volume.id.clone(), held.err()?))));
        Ok(Facts { identity, inventory, instance, volumes, keys: keys.into_iter().collect(), obstacles })
    }

    fn plan(&self, facts: Facts) -> Result<Plan<AttachAction>> {
        let own = |volume: &Volume| {
            let mut attachments = volume.attachments.iter();
            attachments.find(|a| a.instance == *facts.identity.instance_id && a.state.starts_with("attach")).cloned()
        };
        let mut taken = Taken::new(&facts.instance, &facts.inventory);
        facts.volumes.iter().filter_map(|v| Some((own(v)?, &v.id))).for_each(|(a, id)| taken.add(&a.device, id));
        let mut hands = taken.deal(self.managed().filter(|id| facts.inventory.disk(id).is_none()).count()).into_iter();
        let mut taken = Some(taken);
        let mut decide = |entry: &Storage, id: &VolumeId| {
            if !entry.attaches() {
                return Ok(facts.inventory.disk(id).is_none().then(|| AttachAction::Await(id.clone())));
            }
            let Some((volume, key)) = self.check(id, &facts)? else { return Ok(None) };
            let points = hands.next().filter(|hand| !hand.is_empty()).ok_or_else(|| refusals::no_room(id))?;
            let (path, under_way) = (entry.path.to_string(), own(&volume).is_some());
            Ok(Some(AttachAction::Attach(Box::new(Request {
                path,
                volume,
                key,
                points,
                under_way,
                taken: taken.take(),
            }))))
        };
        let (mut plan, mut lanes) = (Plan::default(), Vec::new());
        for entry in &self.storage {
            let actions: Result<Vec<_>> = entry.volumes().iter().map(|id| decide(entry, id)).collect();
            let actions = plan.tolerate(entry, actions)?.into_iter().flatten().flatten();
            lanes.extend(actions.map(|action| Lane::for_entry(entry, [action])));
        }
        if !lanes.is_empty() {
            lanes.extend(self.modules().map(|command| vec![AttachAction::LoadModules(command)].into()));
            lanes.extend(self.nfs.as_ref().map(|_| vec![AttachAction::PrepareNfs].into()));
        }
        plan.together(lanes);
        Ok(plan)
    }

    async fn apply(&self, action: &AttachAction) -> Result<()> {
        match action {
            AttachAction::Attach(request) => self.attach(request).await,
            AttachAction::LoadModules(command) => {
                // Each loads by itself when it is first used, or is built in, so a failure here means nothing.
                let _ = command.output().await;
                Ok(())
            }
            AttachAction::PrepareNfs => {
                // If this fails, the `nfs` step tries again and says why.
                let _ = self.nfs.as_ref().expect("planned from it").prepare_server().await;
                Ok(())
            }
            AttachAction::Await(id) => {
                let failure = Failure::new(Cause::NotAttached, format!("nothing attached {id} to this instance."))
                    .fix("attach it from the template or Terraform, or remove `attach: false`.");
                let _wait = crate::host::activity::wait_or(failure);
                self.arrivals.of(id).await
            }
        }
    }
}

impl Action for AttachAction {
    fn describe(&self) -> Description {
        match self {
            Self::LoadModules(command) => Description::new(format!("meanwhile: {command}")),
            Self::PrepareNfs => Description::new("meanwhile: have the NFS server start at boot, and start its helpers"),
            Self::Await(id) => Description::new(format!("{id}: wait for something else to attach it")),
            Self::Attach(request) => {
                let Request { path, volume, points, under_way, taken, .. } = &**request;
                let encrypted = if volume.origin.key.is_some() { ", encrypted" } else { "" };
                let what = format!("{} ({} GiB{encrypted}, for {path})", volume.id, volume.gib);
                let how = if *under_way {
                    ": wait for the attach in progress".into()
                } else {
                    format!(" at {}", points[0].device())
                };
                Description::new(format!("{what}{how}")).with(taken.iter().map(|taken| format!("taken: {taken}")))
            }
        }
    }
}
