//! `nfs`: the head's storage is exported to the cluster.

use ipnet::IpNet;

use super::change::Change;
use super::{Action, Description, Plan, Step};
use crate::aws::imds::Imds;
use crate::config::Storage;
use crate::failure::{Cause, Failure, Result};
use crate::host::command::Command;
use crate::host::files::Snapshot;
use crate::host::programs::{EXPORTFS, Program, SYSTEMCTL};
use crate::host::systemd::{self, Unit};
use crate::storage::exports::{self, Share};

const UNIT: &str = "nfs-server.service";

pub struct Nfs {
    /// `None` leaves exports alone.
    pub storage: Option<Vec<Storage>>,
    pub imds: Imds,
}

pub struct Facts {
    networks: Vec<IpNet>,
    file: Snapshot,
    live_table: Snapshot,
    drop_in: Snapshot,
    server: Unit,
}

pub enum NfsAction {
    Change(Change),
    /// Starts or reloads the server, and checks that it serves these.
    Serve(Change, Vec<Share>),
}

impl Nfs {
    fn exported(&self) -> impl Iterator<Item = &Storage> {
        self.storage.iter().flatten().filter(|entry| entry.export().is_some())
    }

    /// The volume that an entry's files are on, if they are not on the root disk.
    fn volume_under(&self, entry: &Storage) -> Option<&Storage> {
        let volumes = self.storage.iter().flatten().filter(|other| !other.volumes().is_empty());
        volumes.filter(|other| entry.path.as_path().starts_with(&other.path.value)).max_by_key(|other| other.path.len())
    }

    fn shares(&self, networks: &[IpNet]) -> Vec<Share> {
        let share = |entry: &Storage| {
            let export = entry.export()?;
            let clients = match export.clients {
                Some(clients) => clients.iter().map(ToString::to_string).collect(),
                None => networks.iter().map(ToString::to_string).collect(),
            };
            Some(Share::new(&entry.path, clients, export.read_only, export.root_squash, !entry.volumes().is_empty()))
        };
        self.exported().filter_map(share).collect()
    }
}

impl Step for Nfs {
    type Facts = Option<Facts>;
    type Action = NfsAction;

    fn programs(&self) -> Vec<Program> {
        if self.exported().next().is_some() { vec![EXPORTFS, SYSTEMCTL] } else { Vec::new() }
    }

    async fn observe(&self) -> Result<Option<Facts>> {
        if self.storage.is_none() {
            return Ok(None);
        }
        let (file, live_table, drop_in) = tokio::try_join!(
            Snapshot::take(exports::PATH),
            Snapshot::take(exports::LIVE_TABLE),
            Snapshot::take(systemd::drop_in(UNIT))
        )?;
        let never_used = file.content.is_none() && exports::out_of_date(&live_table.text(), &[]).is_none();
        if never_used && self.exported().next().is_none() {
            return Ok(None);
        }
        let (networks, server) = tokio::try_join!(self.imds.vpc_networks(), Unit::observe(UNIT))?;
        Ok(Some(Facts { networks, file, live_table, drop_in, server }))
    }

    fn plan(&self, facts: Option<Facts>) -> Result<Plan<NfsAction>> {
        let mut plan = Plan::default();
        let Some(Facts { networks, file, live_table, drop_in, server }) = facts else { return Ok(plan) };
        let shares = self.shares(&networks);
        // After the mounts, so that no client is told its handles are stale. Not requiring them, so that one missing
        // volume does not take the other exports down.
        let mounts: std::collections::BTreeSet<_> =
            self.exported().filter_map(|entry| self.volume_under(entry)).map(|entry| &**entry.path).collect();
        let ordering = drop_in
            .edit(systemd::section("Unit", mounts.iter().map(|path| format!("After={}", systemd::mount_unit(path)))));
        let edit = file.edit(exports::render(&shares));
        let stale = edit.is_some() || exports::out_of_date(&live_table.text(), &shares).is_some();
        // Never a restart: that would stall every client for the grace period.
        let serve = match server.active {
            true => stale.then(|| Change::Run(Command::new(EXPORTFS).arg("-r"))),
            false => Change::start(&server).filter(|_| !shares.is_empty()),
        };
        let enable = Change::enable(&[&server], ordering.is_some()).filter(|_| !shares.is_empty());
        let serving = edit
            .map(|edit| NfsAction::Change(Change::Edit(edit)))
            .into_iter()
            .chain(serve.map(|how| NfsAction::Serve(how, shares)));
        plan.together([
            serving.collect(),
            ordering.map(Change::Edit).into_iter().chain(enable).map(NfsAction::Change).collect(),
        ]);
        Ok(plan)
    }

    async fn apply(&self, action: &NfsAction) -> Result<()> {
        let (how, shares) = match action {
            NfsAction::Change(change) => return change.apply().await,
            NfsAction::Serve(how, shares) => (how, shares),
        };
        // exportfs fails for a fault in anyone's export, and the unit succeeds despite one in ours.
        let said = match how.apply().await {
            Err(failure) if failure.cause != Cause::CommandFailed => return Err(failure),
            other => other.err(),
        };
        let Some(path) = exports::out_of_date(&Snapshot::take(exports::LIVE_TABLE).await?.text(), shares) else {
            return Ok(());
        };
        let failure =
            Failure::new(Cause::ServiceFailed, format!("the NFS server does not export {path} as configured."))
                .fix("see `exportfs -rv`, and remove any other export of that path from /etc/exports.");
        Err(said.iter().fold(failure, Failure::because))
    }
}

impl Action for NfsAction {
    fn describe(&self) -> Description {
        let (Self::Change(change) | Self::Serve(change, _)) = self;
        change.describe()
    }
}
