//! Which instance has each Slurm name. Slurm itself accepts a second slurmd under a name, and requeues the first's job.
//!
//! A claim is a link whose text names the instance. Claims on a name are numbered, and the highest holds it. Making a
//! link is exclusive, over NFS too, so of any number of contenders for the next number one wins.

use std::io::ErrorKind;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::{CLAIMS, hosts, notices};
use crate::failure::{Cause, Failure, IoContext, Result};
use crate::host::retry::Pace;
use crate::host::{blocking, files};
use crate::ids::{InstanceId, NodeName};
use crate::storage::network;

/// Long enough for a lost packet to be sent again twice.
const PROBE_PATIENCE: Duration = Duration::from_secs(4);
/// And once.
const QUICK_PROBE: Duration = Duration::from_millis(1200);
const TERMINATION_PATIENCE: Duration = Duration::from_secs(90);

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Claim {
    pub number: u64,
    pub instance: InstanceId,
    pub address: IpAddr,
    age: Duration,
}

fn directory(name: &NodeName) -> PathBuf {
    super::path(CLAIMS).join(&**name)
}

pub async fn holder(name: &NodeName) -> Result<Option<Claim>> {
    let directory = directory(name);
    blocking(move || read(&directory)).await
}

fn read(directory: &Path) -> Result<Option<Claim>> {
    if !directory.symlink_metadata().is_ok_and(|found| found.is_dir()) {
        return Ok(None);
    }
    let parse = |name: &String| {
        let link = directory.join(name);
        let text = link.read_link().ok()?.into_os_string().into_string().ok()?;
        let (instance, address) = text.split_once(' ')?;
        let age = link.symlink_metadata().ok()?.modified().ok()?.elapsed().unwrap_or_default();
        Some(Claim {
            number: name.parse().ok()?,
            instance: instance.parse().ok()?,
            address: address.parse().ok()?,
            age,
        })
    };
    Ok(files::names_in(directory)?.iter().filter_map(parse).max_by_key(|claim| claim.number))
}

/// Takes the name over from `previous`, unless another instance has done so first.
pub async fn take(name: &NodeName, previous: Option<&Claim>, instance: &InstanceId, address: IpAddr) -> Result<()> {
    let (directory, number) = (directory(name), previous.map_or(1, |claim| claim.number + 1));
    let text = format!("{instance} {address}");
    blocking(move || {
        files::create_directories(&directory).while_trying("create", &directory)?;
        match std::os::unix::fs::symlink(text, directory.join(number.to_string())) {
            Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error).while_trying("write in", &directory),
            _ => files::remove(&directory.join(number.saturating_sub(2).to_string())),
        }
    })
    .await?;
    verify(name, instance).await
}

pub async fn verify(name: &NodeName, instance: &InstanceId) -> Result<()> {
    match holder(name).await? {
        Some(claim) if claim.instance == *instance => Ok(()),
        Some(claim) => Err(duplicate(name, &claim)),
        None => Err(Failure::new(Cause::UnknownNode, format!("this instance has not claimed the name {name}."))
            .fix("use `pcboot run`.")),
    }
}

pub fn duplicate(name: &NodeName, claim: &Claim) -> Failure {
    let message = format!("{name} is already {} at {}, which was left untouched.", claim.instance, claim.address);
    Failure::new(Cause::DuplicateNode, message)
        .fix("terminate one of the two, or give this one another `slurm.node_name`.")
}

impl Claim {
    /// Whether it was made before this machine started.
    pub fn predates_boot(&self) -> bool {
        nix::sys::sysinfo::sysinfo().is_ok_and(|machine| machine.uptime() < self.age)
    }

    /// Whether the holder is working as this node, or may be about to. This asks the holder and not EC2, whose rate
    /// limits a thousand booting nodes share.
    pub async fn is_live(
        &self,
        name: &NodeName,
        own_address: IpAddr,
        slurmd_port: u16,
        boot_time: Duration,
    ) -> Result<bool> {
        Ok(match self.probe(name, own_address, slurmd_port, PROBE_PATIENCE).await? {
            Ok(()) => true,
            // Something is there without slurmd: the holder still booting, or whatever has its address now.
            Err(ErrorKind::ConnectionRefused) => {
                self.age < boot_time && !notices::has_failed(name, &self.instance).await
            }
            Err(_) => false,
        })
    }

    /// For the instance that the fleet launched to succeed the holder, which should be gone or going.
    pub async fn outlasts_termination(&self, name: &NodeName, own_address: IpAddr, slurmd_port: u16) -> Result<bool> {
        let (start, mut pace) = (Instant::now(), Pace::new());
        while self.probe(name, own_address, slurmd_port, QUICK_PROBE).await?.is_ok() {
            if start.elapsed() > TERMINATION_PATIENCE {
                return Ok(true);
            }
            pace.pause().await;
        }
        Ok(false)
    }

    /// Connects to the holder's slurmd, unless its address has passed to another node.
    async fn probe(
        &self,
        name: &NodeName,
        own_address: IpAddr,
        port: u16,
        patience: Duration,
    ) -> Result<std::result::Result<(), ErrorKind>> {
        let reused =
            hosts::registered().await?.iter().any(|(other, address)| *address == self.address && other != name);
        if reused || self.address == own_address {
            return Ok(Err(ErrorKind::AddrNotAvailable));
        }
        Ok(network::connect(SocketAddr::new(self.address, port), patience)
            .await
            .map(drop)
            .map_err(|error| error.kind()))
    }
}
