//! `raid`: every array of the config is running, adopted if it exists and created only on blank disks.

pub(super) mod array;
#[cfg(test)]
mod tests;

use futures_util::future::try_join_all;

pub use self::array::{ArrayAction, Spec};
use self::array::{Decision, Found, Member};
use super::change::Change;
use super::{Action, Description, Lane, Plan, Step};
use crate::aws::ec2::Ec2;
use crate::config::{Source, Storage};
use crate::failure::Result;
use crate::host::distro;
use crate::host::files::Snapshot;
use crate::host::programs::{BLKID, MDADM, Program, UDEVADM};
use crate::storage::evidence::Provenance;
use crate::storage::fstab::{self, Line};
use crate::storage::inventory::Inventory;
use crate::storage::md;

pub struct Raid {
    /// `None` leaves mdadm's files alone.
    pub storage: Option<Vec<Storage>>,
    pub ec2: Ec2,
}

pub struct Facts {
    arrays: Vec<(Spec, Option<Found>)>,
    conf: Snapshot,
    rules: Snapshot,
}

pub enum RaidAction {
    Array(Box<ArrayAction>),
    Conf(Change),
    Rules(Change),
}

impl Raid {
    fn arrays(&self) -> impl Iterator<Item = (&Storage, Spec)> {
        self.storage.iter().flatten().filter_map(|entry| match entry.source() {
            Source::Raid(raid) => {
                Some((entry, Spec::new(&entry.path, raid.level, raid.volumes.iter().map(|id| id.to_string()))))
            }
            _ => None,
        })
    }
}

impl Step for Raid {
    type Facts = Option<Facts>;
    type Action = RaidAction;

    fn programs(&self) -> Vec<Program> {
        if self.arrays().any(|(entry, _)| !entry.optional) { vec![MDADM, BLKID, UDEVADM] } else { Vec::new() }
    }

    async fn observe(&self) -> Result<Option<Facts>> {
        if self.storage.is_none() {
            return Ok(None);
        }
        let inventory =
            if self.arrays().next().is_some() { Inventory::scan(&self.ec2).await? } else { Inventory::default() };
        let lines = fstab::lines(Snapshot::take(fstab::PATH).await?.bytes());
        let observe = async |(entry, mut spec): (&Storage, Spec)| -> Result<_> {
            if let Some(device) = lines.iter().find(|line| line.path == spec.path).and_then(Line::numbered_array) {
                (spec.device, spec.is_mounted_by_number) = (device.into(), true);
            }
            let disks: Option<Vec<_>> = entry.volumes().iter().map(|id| inventory.disk(id).cloned()).collect();
            let Some(disks) = disks else { return Ok((spec, None)) };
            Ok((spec, Some(Found::observe(disks, self.ec2.own_id().await?, Provenance::of(entry, &self.ec2)).await?)))
        };
        Ok(Some(Facts {
            arrays: try_join_all(self.arrays().map(observe)).await?,
            conf: Snapshot::take(distro::current().mdadm_conf()).await?,
            rules: Snapshot::take(md::UDEV_RULES).await?,
        }))
    }

    fn plan(&self, facts: Option<Facts>) -> Result<Plan<RaidAction>> {
        let mut plan = Plan::default();
        let Some(Facts { arrays, conf, rules }) = facts else { return Ok(plan) };
        let (mut lanes, mut conf_lines, mut rule_lines) = (Vec::new(), Vec::new(), String::new());
        for ((entry, _), (spec, found)) in self.arrays().zip(&arrays) {
            let decision = array::decide(spec, found.as_ref(), &mut plan.warnings);
            let Decision { uuid, actions } = plan.tolerate(entry, decision)?.unwrap_or_default();
            let is_theirs_and_well = spec.is_mounted_by_number && actions.is_empty();
            lanes.push(Lane::for_entry(entry, actions.into_iter().map(|action| RaidAction::Array(Box::new(action)))));
            // An optional array that is not there keeps the lines that it had.
            let recorded = md::recorded(conf.bytes(), &spec.device);
            let uuid = uuid.or(recorded);
            if uuid.is_none() && entry.optional || is_theirs_and_well && recorded.is_none() {
                continue;
            }
            let serials: Option<Vec<_>> = match found {
                Some(found) => found.members.iter().map(|Member { disk, .. }| disk.serial.clone()).collect(),
                None => Some(spec.names.iter().map(|volume| volume.replace('-', "")).collect()),
            };
            let (for_mdadm, for_udev) =
                uuid.map_or(("<uuid>".into(), "<uuid>".into()), |u| (u.to_string(), u.0.to_string()));
            conf_lines.push((spec.device.clone(), for_mdadm));
            rule_lines.extend(
                serials
                    .filter(|_| !spec.is_mounted_by_number)
                    .map(|serials| md::rule_against_copies(&for_udev, &serials)),
            );
        }
        plan.together(lanes);
        let conf = conf.edit(md::conf_with(conf.bytes(), &conf_lines)).map(|edit| RaidAction::Conf(edit.into()));
        let rules = rules.edit(rule_lines).map(|edit| RaidAction::Rules(edit.into()));
        plan.together([conf, rules].map(Vec::from_iter));
        Ok(plan)
    }

    async fn apply(&self, action: &RaidAction) -> Result<()> {
        match action {
            RaidAction::Array(action) => action.apply().await,
            RaidAction::Conf(change) | RaidAction::Rules(change) => change.apply().await,
        }
    }
}

impl Action for RaidAction {
    fn describe(&self) -> Description {
        match self {
            Self::Array(action) => action.describe(),
            Self::Rules(change) => change.describe(),
            // Rebuilding it takes longer than the whole boot, and a power cut meanwhile can leave the node unbootable.
            Self::Conf(change) => change.describe().with([format!(
                "the initramfs is left as it is, and the array mounts without `{}`",
                distro::current().rebuild_initramfs
            )]),
        }
    }

    fn writes_disk(&self) -> bool {
        matches!(self, Self::Array(_))
    }
}
