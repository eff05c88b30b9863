//! `discover` on a compute or login node: which instance this is, and what the head has published.

use std::net::IpAddr;

use super::{Action, Description, Plan, Step};
use crate::aws::imds::Imds;
use crate::cluster;
use crate::config::Host;
use crate::failure::{Cause, Failure, Result};
use crate::host::activity;
use crate::host::files::Snapshot;
use crate::host::mounts::Mounts;
use crate::host::programs::{MOUNT, MOUNT_NFS, Program};
use crate::host::retry::Pace;
use crate::storage::network::{self, NetworkMount};

pub struct Join {
    pub head: Host,
    pub imds: Imds,
}

pub struct Facts {
    head: IpAddr,
    mounted_from: Option<IpAddr>,
    is_ready: bool,
}

pub enum JoinAction {
    Mount(NetworkMount),
    AwaitHead,
}

/// Whether the head has published all that the later steps read.
async fn is_ready() -> Result<bool> {
    let _wait = activity::wait_for("the head to answer over NFS");
    let Some(config) = Snapshot::take(cluster::path(cluster::CONFIG)).await?.content else { return Ok(false) };
    let has_slurm =
        serde_json::from_slice::<serde_json::Value>(&config).is_ok_and(|config| config.get("slurm").is_some());
    Ok(!has_slurm || Snapshot::take(cluster::path(cluster::ACCESS)).await?.content.is_some())
}

impl Step for Join {
    type Facts = Facts;
    type Action = JoinAction;

    fn programs(&self) -> Vec<Program> {
        vec![MOUNT, MOUNT_NFS]
    }

    async fn observe(&self) -> Result<Facts> {
        let ((), head, mounts) = tokio::try_join!(
            super::discover::introduce(&self.imds),
            network::resolve_patiently(&self.head),
            Mounts::read()
        )?;
        let mounted_from = cluster::mounted_from(&mounts);
        Ok(Facts { head, mounted_from, is_ready: mounted_from == Some(head) && is_ready().await? })
    }

    fn plan(&self, Facts { head, mounted_from, is_ready }: Facts) -> Result<Plan<JoinAction>> {
        if let Some(other) = mounted_from.filter(|other| *other != head) {
            return Err(Failure::new(
                Cause::MountConflict,
                format!("this node has joined the head at {other}, not {head}."),
            )
            .fix("correct `head`, or launch a new node for the other head."));
        }
        let mount = mounted_from.is_none().then(|| JoinAction::Mount(cluster::mount(head)));
        Ok(Plan::of(mount.into_iter().chain((!is_ready).then_some(JoinAction::AwaitHead))))
    }

    async fn apply(&self, action: &JoinAction) -> Result<()> {
        if let JoinAction::Mount(mount) = action {
            return mount.mount().await;
        }
        let failure = Failure::new(Cause::HeadNotReady, format!("the head at {} has not finished booting.", self.head));
        let (_wait, mut pace) = (activity::wait_or(failure.fix("see `pcboot status` on the head.")), Pace::new());
        while !is_ready().await? {
            pace.pause().await;
        }
        Ok(())
    }
}

impl Action for JoinAction {
    fn describe(&self) -> Description {
        match self {
            Self::Mount(mount) => mount.describe(),
            Self::AwaitHead => Description::new("read the head's config, which decides the remaining steps"),
        }
    }
}

impl Action for NetworkMount {
    fn describe(&self) -> Description {
        Description::new(format!("{}: mount {}", self.path, self.source())).with([self.command()])
    }
}
