//! The fleet's directory: its lock, the cluster's id and the ledger. It belongs to Slurm's user, who runs the hooks.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::unistd::{geteuid, setgid, setgroups, setuid};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::ledger::Ledger;
use crate::aws::imds::Imds;
use crate::cluster;
use crate::config::Slurm;
use crate::failure::{Cause, Failure, IoContext, Result};
use crate::host::{files, lock, state};
use crate::slurm::control::Controller;
use crate::slurm::{conf, own};

/// Slurm starts hooks whenever it likes, and each may wait minutes for EC2.
const LOCK_PATIENCE: Duration = Duration::from_secs(900);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
}

pub struct Store {
    saved: Ledger,
    _lock: Option<File>,
}

#[derive(Serialize, Deserialize)]
struct Seed {
    id: Uuid,
}

fn path(name: &str) -> PathBuf {
    cluster::path(cluster::FLEET).join(name)
}

/// Root takes on the owner's identity, so that it can neither leave files that the hooks cannot replace, nor be misled
/// by what is in the directory.
pub fn become_owner() -> Result<()> {
    let directory = cluster::path(cluster::FLEET);
    let Some(found) = files::if_exists(directory.metadata()).while_trying("read", &directory)? else {
        return Err(Failure::new(Cause::BadUsage, "this machine has no fleet.")
            .fix("on the head, give a queue a `launch_template`, and use `pcboot run`."));
    };
    if geteuid().is_root() {
        let switched =
            setgroups(&[]).and_then(|()| setgid(found.gid().into())).and_then(|()| setuid(found.uid().into()));
        switched.while_trying("become the owner of", &directory)?;
    }
    let refusal =
        Failure::new(Cause::NotRoot, "only root and Slurm's user can use the fleet.").fix("run it with sudo.");
    if geteuid() == found.uid().into() { Ok(()) } else { Err(refusal) }
}

/// Whether ParallelCluster's daemon is running here. It would fight any other keeper.
pub fn is_managed_by_parallelcluster() -> bool {
    let commands = fs::read_dir("/proc")
        .into_iter()
        .flatten()
        .flatten()
        .filter_map(|process| files::attribute(process.path().join("cmdline")));
    // It is a script, and so may come after its interpreter.
    commands.into_iter().any(|command| {
        match command.split('\0').map(|word| Path::new(word).file_name()?.to_str()).collect::<Vec<_>>()[..] {
            [Some("clustermgtd"), ..] => true,
            [Some(interpreter), Some("clustermgtd"), ..] => interpreter.starts_with("python"),
            _ => false,
        }
    })
}

pub async fn controller(slurm: &Slurm) -> Result<Controller> {
    let path = conf::path(slurm);
    let conf = conf::Conf::load(path.clone(), cluster::path(cluster::SLURM).join(own::NODES_CONF)).await?;
    Ok(Controller::new(&conf.ok_or_else(|| conf::missing(&path))?))
}

impl Store {
    pub async fn open(imds: &Imds, access: Access) -> Result<(Self, Ledger)> {
        let lock =
            if access == Access::Write { Some(lock::exclusive(&path("lock"), LOCK_PATIENCE).await?) } else { None };
        let found = state::load(&path("id.json")).await?;
        let is_new = found.is_none();
        let seed = found.unwrap_or(Seed { id: Uuid::new_v4() });
        if is_new && access == Access::Write {
            state::save(&path("id.json"), &seed).await?;
        }
        // An image or a snapshot of the directory must not give a second cluster the first one's instances. A head
        // that takes a cluster over has the old one's address.
        let (vpc, address) = tokio::try_join!(imds.vpc_id(), imds.address())?;
        let cluster_id = Uuid::new_v5(&seed.id, format!("{vpc} {address}").as_bytes()).to_string();
        let saved = state::load(&path("ledger.json")).await?.filter(|ledger: &Ledger| ledger.cluster_id == cluster_id);
        let saved = saved.unwrap_or(Ledger { cluster_id, ..Ledger::default() });
        Ok((Self { saved: saved.clone(), _lock: lock }, saved))
    }

    pub async fn save(&mut self, ledger: &Ledger) -> Result<()> {
        if *ledger != self.saved {
            state::save(&path("ledger.json"), ledger).await?;
            self.saved = ledger.clone();
        }
        Ok(())
    }
}
