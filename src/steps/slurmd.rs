//! `slurmd`: the controller shows this instance as a node that can take jobs.

use std::net::IpAddr;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::change::{Change, Managed, wraps_change};
use super::{Action, Description, Plan, Step};
use crate::aws::imds::Imds;
use crate::cluster::{self, Access, ConfSource, notices};
use crate::config::Slurm;
use crate::failure::{Cause, Failure, Result};
use crate::host::activity;
use crate::host::directory::Directory;
use crate::host::files::Snapshot;
use crate::host::mounts::Mounts;
use crate::host::programs::{Program, SCONTROL, SLURMD, SYSTEMCTL};
use crate::host::retry::Pace;
use crate::host::systemd::{self, Unit};
use crate::ids::NodeName;
use crate::slurm::control::{Controller, Node};
use crate::slurm::own;

const UNIT: &str = "slurmd.service";
/// Only a slurmd that has not registered by then is asked after.
const USUAL_START: Duration = Duration::from_secs(2);

pub struct Slurmd {
    pub slurm: Option<Slurm>,
    /// A job must never find the empty directory under one of these.
    pub required_mounts: Vec<PathBuf>,
    pub imds: Imds,
}

pub struct Facts {
    own: Own,
    source: ConfSource,
    /// As the controller has it, if it answered.
    node: Option<Node>,
    daemon: Managed,
    spool_amiss: Vec<Directory>,
    nsswitch: Snapshot,
    nss_conf: Snapshot,
}

#[derive(Clone)]
pub struct Own {
    name: NodeName,
    address: IpAddr,
    controller: Controller,
}

pub enum SlurmdAction {
    Change(Change),
    /// Starts or restarts slurmd if there is a command, and waits for the controller's verdict.
    Join {
        own: Own,
        start: Option<Change>,
        /// The drop-in has just been written, and systemd not reloaded.
        is_new: bool,
    },
}
wraps_change!(SlurmdAction);

impl Own {
    /// The controller learns a cloud node's address only from the node.
    fn is_misplaced(&self, node: &Node) -> bool {
        node.is("CLOUD") && node.address != self.address.to_string()
    }

    fn is_usable(&self, node: &Node) -> bool {
        node.is_ready() && !self.is_misplaced(node)
    }

    /// `start` is applied once `loaded` is over.
    async fn join(&self, start: Option<&Change>, loaded: impl Future<Output = Result<()>>) -> Result<()> {
        let (Self { name, address, controller }, mut pace) = (self, Pace::new());
        let names = [name.to_string()];
        let since = start.map(|_| jiff::Timestamp::now().as_second());
        let (mut start, mut previous, wait) = (start, None, activity::wait_for("the controller to answer"));
        // An earlier failure that the head has not acted on is no longer true.
        let look = async {
            notices::dismiss(name).await?;
            Ok(controller.node(name).await)
        };
        let (mut first, began) = (Some(tokio::try_join!(look, loaded)?.0), Instant::now());
        loop {
            let shown = if let Some(first) = first.take() { first } else { controller.node(name).await };
            match shown {
                // It may be restarting, to take in a report.
                Err(inner) => {
                    wait.update(Failure::new(Cause::NodeNotReady, "the controller does not answer.").because(&inner))
                }
                Ok(None) => return Err(cluster::unknown_node(name)),
                Ok(Some(node)) if node.is_held() => {
                    return Err(not_ready(&node)
                        .fix(format!("run `scontrol update NodeName={name} State=RESUME`, then run again.")));
                }
                Ok(Some(node)) => {
                    let registered = start.is_none() && node.slurmd_started >= since;
                    if registered && self.is_usable(&node) {
                        tracing::info!("{name} is in service");
                        return Ok(());
                    }
                    wait.update(not_ready(&node));
                    // A refusal of either is a race with the controller, and shows at the next look.
                    if self.is_misplaced(&node) {
                        let _ = controller
                            .update(&names, &[&format!("NodeAddr={address}"), &format!("NodeHostname={name}")])
                            .await;
                    } else if registered && node.is_out() && !node.is("INVALID_REG") {
                        let _ = controller.update(&names, &[way_back(&node)]).await;
                    }
                    if let Some(change) = start.take() {
                        change.apply().await?;
                    }
                    if previous.replace(node.clone()) != Some(node) {
                        continue;
                    }
                    if began.elapsed() > USUAL_START && Unit::observe(UNIT).await?.stopped {
                        return Err(systemd::failure(UNIT, "slurmd stopped as soon as it was started.").await);
                    }
                }
            }
            pace.pause().await;
        }
    }
}

/// How a node that has just registered returns to service. It must not do so sooner: Slurm would give it a job, power
/// it up, and then ignore an instance that had booted before that.
fn way_back(node: &Node) -> &'static str {
    // RESUME waits for the controller's next round of pings, and IDLE is true only of a node without jobs.
    let is_merely_drained = node.states.iter().all(|state| ["IDLE", "DRAIN", "CLOUD"].contains(&&**state));
    if is_merely_drained { "State=IDLE" } else { "State=RESUME" }
}

fn not_ready(node: &Node) -> Failure {
    Failure::new(Cause::NodeNotReady, format!("Slurm shows {} as {}.", node.name, node.states.join("+")))
        .detail(&node.reason)
        .fix("see `journalctl -u slurmd`, and allow all TCP between the head and its nodes.")
}

/// nsswitch.conf with Slurm as the last source of users and groups. Inside a job it knows the job's owner.
fn with_nss_slurm(content: &[u8]) -> Vec<u8> {
    let extend = |line: &[u8]| {
        let code = line.split(|byte| *byte == b'#').next().unwrap_or(line).trim_ascii_end();
        let mut words = code.split(|byte| byte.is_ascii_whitespace() || *byte == b':');
        let lacks = matches!(words.next(), Some(b"passwd" | b"group")) && words.all(|word| word != b"slurm");
        [code, if lacks { b" slurm" } else { b"" }, &line[code.len()..]].concat()
    };
    content.split_inclusive(|byte| *byte == b'\n').flat_map(extend).collect()
}

impl Step for Slurmd {
    type Facts = Option<Facts>;
    type Action = SlurmdAction;

    fn programs(&self) -> Vec<Program> {
        self.slurm.iter().flat_map(|_| [SLURMD, SCONTROL, SYSTEMCTL]).collect()
    }

    async fn observe(&self) -> Result<Option<Facts>> {
        let Some(slurm) = &self.slurm else { return Ok(None) };
        let (access, mounts, daemon, nsswitch, nss_conf) = tokio::try_join!(
            Access::load(),
            Mounts::read(),
            Managed::extended(UNIT),
            Snapshot::take("/etc/nsswitch.conf"),
            Snapshot::take("/etc/nss_slurm.conf")
        )?;
        let own = Own {
            name: cluster::node_name(slurm)?,
            address: self.imds.address().await?,
            controller: access.controller(slurm, &mounts),
        };
        let node = if daemon.unit.active { own.controller.node(&own.name).await.ok().flatten() } else { None };
        let spool_amiss = Directory::amiss(vec![Directory::new(own::SPOOL, 0o755)]).await;
        Ok(Some(Facts { own, source: access.source, node, daemon, spool_amiss, nsswitch, nss_conf }))
    }

    fn plan(&self, facts: Option<Facts>) -> Result<Plan<SlurmdAction>> {
        let mut plan = Plan::default();
        let Some(Facts { own, source, node, daemon, spool_amiss, nsswitch, nss_conf }) = facts else { return Ok(plan) };
        let (name, (variable, value)) = (&own.name, &own.controller.env);
        let mut files = Vec::new();
        if source == ConfSource::ClusterDirectory {
            files.extend(spool_amiss.into_iter().map(Change::EnforceDirectory));
            files.extend(nss_conf.edit(format!("NodeName={name}\nSlurmdSpoolDir={}\n", own::SPOOL)).map(Change::Edit));
            files.extend(nsswitch.edit(with_nss_slurm(nsswitch.bytes())).map(Change::Edit));
        }
        let mounts =
            self.required_mounts.iter().map(|path| format!("RequiresMountsFor={}", systemd::quote(path.display())));
        let server = if source == ConfSource::Configless { format!(" --conf-server {value}") } else { String::new() };
        let service = [
            format!("Environment={}", systemd::quote(format_args!("SLURMD_OPTIONS=-N {name}{server}"))),
            format!("Environment={}", systemd::quote(format_args!("{variable}={value}"))),
            // An instance that was stopped for a while may have been replaced under its name.
            format!("ExecStartPre={}", systemd::call_pcboot(&format!("refresh --as {name}"))),
            // What MPI over EFA needs.
            "LimitMEMLOCK=infinity\nLimitSTACK=infinity\nLimitNOFILE=131072".into(),
        ];
        let mut install = daemon.install(
            systemd::section("Unit", mounts.chain(["ConditionPathExists=".into()]))
                + &systemd::section("Service", service),
        );
        // Enabling reloads systemd, which takes longer than joining. A unit that has never run can join first.
        let is_new = daemon.file.content.is_none() && daemon.unit.needs_enabling && daemon.unit.stopped;
        let enable = install.pop_if(|_| is_new);
        plan.together([files, install].map(|lane| Vec::from_iter(lane.into_iter().map(SlurmdAction::Change))));
        if !node.as_ref().is_some_and(|node| own.is_usable(node)) {
            // A running slurmd registers only when it starts.
            let lost = node.as_ref().is_some_and(|node| {
                !node.is_held() && (own.is_misplaced(node) || !node.is("DRAIN") || node.is("INVALID_REG"))
            });
            let start = Change::start(&daemon.unit).or(lost.then_some(Change::Service("restart", UNIT)));
            plan.then([SlurmdAction::Join { own, start, is_new }]);
        }
        plan.then(enable);
        Ok(plan)
    }

    async fn apply(&self, action: &SlurmdAction) -> Result<()> {
        match action {
            SlurmdAction::Change(change) => change.apply().await,
            SlurmdAction::Join { own, start, is_new } => {
                let loaded = async {
                    let is_missed = *is_new && !systemd::has_drop_in(UNIT).await?;
                    if is_missed { Change::reload_systemd().apply().await } else { Ok(()) }
                };
                own.join(start.as_ref(), loaded).await
            }
        }
    }
}

impl Action for SlurmdAction {
    fn describe(&self) -> Description {
        match self {
            Self::Change(change) => change.describe(),
            Self::Join { own, start, is_new } => Description::new(format!(
                "join as {} at {}, and wait until Slurm shows it as usable",
                own.name, own.address
            ))
            .with(is_new.then(|| {
                format!("if systemd has not found the drop-in: {}", Change::reload_systemd().describe().summary)
            }))
            .with(start.iter().map(|change| change.describe().summary)),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn nsswitch_gains_slurm_once_and_nothing_else_changes() {
        let before = b"# passwd: db\npasswd:  files sss # theirs\r\ngroup:files\nshadow: files";
        let after = b"# passwd: db\npasswd:  files sss slurm # theirs\r\ngroup:files slurm\nshadow: files";
        assert_eq!(super::with_nss_slurm(before), after);
        assert_eq!(super::with_nss_slurm(after), after);
    }
}
