//! `nfs`: the head's storage and its cluster directory are exported, and its config is published.

use std::collections::BTreeSet;

use ipnet::IpNet;

use super::change::{Change, Managed, wraps_change};
use super::{Action, Description, Plan, Step};
use crate::aws::imds::Imds;
use crate::cluster;
use crate::config::{Config, Storage};
use crate::failure::{Cause, Failure, Result};
use crate::host::command::Command;
use crate::host::files::Snapshot;
use crate::host::programs::{EXPORTFS, Program, SYSCTL, SYSTEMCTL};
use crate::host::{distro, systemd};
use crate::storage::exports::{self, Share};

const SYSCTL_FILE: &str = "/etc/sysctl.d/60-pcboot.conf";
/// What the server starts for itself, and that answers no client's request for a file.
const HELPERS: [&str; 3] = ["proc-fs-nfsd.mount", "nfsdcld.service", "rpc-statd.service"];

pub struct Nfs {
    /// The config as the nodes get it.
    pub published: Config,
    pub imds: Imds,
}

pub struct Facts {
    networks: Vec<IpNet>,
    file: Snapshot,
    /// The paths that whatever else runs the cluster exports in /etc/exports.
    theirs: Vec<String>,
    live_table: Snapshot,
    server: Managed,
    config: Snapshot,
    sysctl: Snapshot,
    delegates: bool,
}

pub enum NfsAction {
    Change(Change),
    /// Starts or reloads the server, and checks that it serves these shares of ours, and these paths of others.
    Serve(Change, Vec<Share>, Vec<String>),
}
wraps_change!(NfsAction);

impl Nfs {
    fn exported(&self) -> impl Iterator<Item = &Storage> {
        self.published.storage().iter().filter(|entry| entry.export().is_some())
    }

    fn serves(&self) -> bool {
        self.published.shares_cluster_directory() || self.exported().next().is_some()
    }

    /// The path of the volume that an entry's files are on, if they are not on the root disk.
    fn volume_under(&self, entry: &Storage) -> Option<&str> {
        let volumes = self.published.storage().iter().filter(|other| !other.volumes().is_empty());
        volumes
            .map(|other| &**other.path)
            .filter(|path| entry.path.as_path().starts_with(path))
            .max_by_key(|path| path.len())
    }

    fn shares(&self, networks: &[IpNet], file: &Snapshot) -> Vec<Share> {
        let vpc = || networks.iter().map(ToString::to_string).collect();
        let share = |entry: &Storage| {
            let export = entry.export()?;
            let clients = export.clients.map_or_else(vpc, |clients| clients.iter().map(ToString::to_string).collect());
            let share =
                Share::new(&entry.path, clients, export.read_only, export.root_squash, self.volume_under(entry));
            Some(export.options.iter().fold(share, |share, options| share.with_options(options)))
        };
        let mut shares: Vec<_> = match self.published.storage {
            Some(_) => self.exported().filter_map(share).collect(),
            None => {
                exports::shares(&file.text()).into_iter().filter(|share| share.path != cluster::DIRECTORY).collect()
            }
        };
        if self.published.shares_cluster_directory() {
            let share = Share::new(
                cluster::DIRECTORY,
                vpc(),
                false,
                true,
                self.published.state_dir.as_ref().map(|_| cluster::DIRECTORY),
            );
            shares.push(share.with_root_as(cluster::NODES_ID));
        }
        shares
    }

    /// Has the server start at boot after the mounts, so that no client is told its handles are stale. It does not
    /// require them, so that one missing volume does not take the other exports down.
    fn install(&self, server: &Managed, theirs: &[String], has_shares: bool) -> Vec<Change> {
        let ours = self.exported().filter(|entry| !theirs.contains(&entry.path.to_string()));
        let mut mounts: BTreeSet<_> = ours.filter_map(|entry| self.volume_under(entry)).collect();
        mounts.extend(self.published.state_dir.as_ref().map(|_| cluster::DIRECTORY));
        let ordering = match self.published.storage {
            Some(_) => {
                systemd::section("Unit", mounts.iter().map(|path| format!("After={}", systemd::mount_unit(path))))
            }
            None => server.file.text().into(),
        };
        if has_shares { server.install(ordering) } else { Vec::from_iter(server.file.edit(ordering).map(Change::Edit)) }
    }

    /// Whether the server will be wanted, as far as can be told before the volumes are there.
    pub fn can_prepare_early(&self) -> bool {
        self.serves() && !self.published.coexist
    }

    /// The part of the step that needs no volume. Starting the server is not: until it had its exports, it would tell
    /// an earlier head's clients that their handles are stale.
    pub async fn prepare_server(&self) -> Result<()> {
        let server = Managed::extended(distro::current().nfs_unit).await?;
        for change in self.install(&server, &[], true) {
            change.apply().await?;
        }
        if !server.unit.active {
            // Those that a distribution lacks are passed over.
            systemd::systemctl(["start"]).args(HELPERS).output().await?;
        }
        Ok(())
    }
}

/// A path that the server does not serve as it should.
fn amiss(live_table: &str, ours: &[Share], theirs: &[String]) -> Option<String> {
    exports::out_of_date(live_table, ours)
        .or_else(|| theirs.iter().find(|path| !exports::has(live_table, path)).cloned())
}

impl Step for Nfs {
    type Facts = Option<Facts>;
    type Action = NfsAction;

    fn programs(&self) -> Vec<Program> {
        if self.serves() { vec![EXPORTFS, SYSCTL, SYSTEMCTL] } else { Vec::new() }
    }

    async fn observe(&self) -> Result<Option<Facts>> {
        let (file, live_table) = tokio::try_join!(Snapshot::take(exports::PATH), Snapshot::take(exports::LIVE_TABLE))?;
        let never_used = file.content.is_none() && exports::out_of_date(&live_table.text(), &[]).is_none();
        if !self.serves() && (never_used || self.published.storage.is_none()) {
            return Ok(None);
        }
        let (networks, server, config) = tokio::try_join!(
            self.imds.vpc_networks(),
            Managed::extended(distro::current().nfs_unit),
            Snapshot::take(cluster::path(cluster::CONFIG))
        )?;
        let (sysctl, leases) =
            tokio::try_join!(Snapshot::take(SYSCTL_FILE), Snapshot::take("/proc/sys/fs/leases-enable"))?;
        let mut theirs = Vec::new();
        if self.published.coexist {
            let system = Snapshot::take(exports::SYSTEM_PATH).await?;
            let paths = self.exported().map(|entry| entry.path.to_string());
            theirs.extend(paths.filter(|path| exports::has(&system.text(), path)));
        }
        Ok(Some(Facts {
            theirs,
            networks,
            file,
            live_table,
            server,
            config,
            sysctl,
            delegates: leases.bytes().starts_with(b"1"),
        }))
    }

    fn plan(&self, facts: Option<Facts>) -> Result<Plan<NfsAction>> {
        let mut plan = Plan::default();
        let Some(Facts { networks, file, theirs, live_table, server, config, sysctl, delegates }) = facts else {
            return Ok(plan);
        };
        let mut shares = self.shares(&networks, &file);
        shares.retain(|share| !theirs.contains(&share.path));
        let install = self.install(&server, &theirs, !shares.is_empty());
        // Nodes vanish without warning. One that held a delegation would stall each write to that file for 90 s.
        let no_delegations = [
            sysctl.edit("fs.leases-enable = 0\n").map(Change::Edit),
            delegates.then(|| Change::Run(Command::new(SYSCTL).args(["-q", "-p", SYSCTL_FILE]))),
        ];
        let no_delegations = no_delegations
            .into_iter()
            .flatten()
            .filter(|_| self.published.shares_cluster_directory())
            .map(NfsAction::Change)
            .collect();
        let edit = file.edit(exports::render(&shares));
        let stale = edit.is_some() || amiss(&live_table.text(), &shares, &theirs).is_some();
        // Never a restart: that would stall every client for the grace period.
        let serve = match server.unit.active {
            true => stale.then(|| Change::Run(Command::new(EXPORTFS).arg("-r"))),
            false => Change::start(&server.unit).filter(|_| self.serves() || !shares.is_empty()),
        };
        let serving =
            edit.map(NfsAction::from).into_iter().chain(serve.map(|how| NfsAction::Serve(how, shares, theirs)));
        plan.together([
            serving.collect::<Vec<_>>(),
            no_delegations,
            install.into_iter().map(NfsAction::Change).collect(),
        ]);
        // Last, so that whatever a node reads in it is already exported.
        let text = format!("{:#}\n", serde_json::json!(self.published)).into_bytes();
        plan.then(
            (self.published.shares_cluster_directory() && config.bytes() != text)
                .then_some(Change::Publish(cluster::CONFIG, text)),
        );
        Ok(plan)
    }

    async fn apply(&self, action: &NfsAction) -> Result<()> {
        let (how, shares, theirs) = match action {
            NfsAction::Change(change) => return change.apply().await,
            NfsAction::Serve(how, shares, theirs) => (how, shares, theirs),
        };
        // exportfs fails for a fault in anyone's export, and the unit succeeds despite one in ours.
        let said = match how.apply().await {
            Err(failure) if failure.cause != Cause::CommandFailed => return Err(failure),
            other => other.err(),
        };
        let Some(path) = amiss(&Snapshot::take(exports::LIVE_TABLE).await?.text(), shares, theirs) else {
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
        let (Self::Change(change) | Self::Serve(change, ..)) = self;
        change.describe()
    }
}
