//! Nodes' addresses, and their lines in /etc/hosts.
//!
//! Each node keeps an empty file called `<name>=<address>`, so one listing of the directory gives them all.

use std::net::IpAddr;
use std::time::Duration;

use super::ADDRESSES;
use crate::config::Slurm;
use crate::failure::Result;
use crate::host::files::{self, Edit, Snapshot};
use crate::host::{blocking, retry};
use crate::ids::NodeName;

const MARK: &str = " # pcboot";

pub async fn registered() -> Result<Vec<(NodeName, IpAddr)>> {
    let parse = |file: &String| file.split_once('=').and_then(|(name, ip)| name.parse().ok().zip(ip.parse().ok()));
    let mut all: Vec<_> =
        blocking(|| files::names_in(&super::path(ADDRESSES))).await?.iter().filter_map(parse).collect();
    all.sort();
    Ok(all)
}

fn file((name, address): &(NodeName, IpAddr)) -> std::path::PathBuf {
    super::path(ADDRESSES).join(format!("{name}={address}"))
}

/// Withdraws the entries that `outdated` picks.
pub async fn withdraw(outdated: impl Fn(&NodeName, IpAddr) -> bool) -> Result<()> {
    let files: Vec<_> =
        registered().await?.iter().filter(|(name, address)| outdated(name, *address)).map(file).collect();
    blocking(move || files.iter().try_for_each(|file| files::remove(file))).await
}

pub async fn register(name: &NodeName, address: IpAddr) -> Result<()> {
    withdraw(|other, at| other == name && at != address).await?;
    let file = file(&(name.clone(), address));
    blocking(move || files::write(&file, b"", 0o644)).await
}

/// The edit that gives /etc/hosts these nodes. Only a queue's names count, so a node cannot capture any other.
pub fn edit(hosts: &Snapshot, slurm: &Slurm, nodes: &[(NodeName, IpAddr)]) -> Option<Edit> {
    let known =
        nodes.iter().filter(|(name, _)| slurm.queue_of(name).is_some() || slurm.node_name.as_ref() == Some(name));
    let lines: Vec<_> = known.map(|(name, address)| format!("{address} {name}{MARK}")).collect();
    let our_key = |line: &str| Some(line.strip_suffix(MARK)?.split_once(' ')?.1.to_owned());
    hosts.edit(files::with_own_lines(hosts.bytes(), our_key, &lines))
}

pub async fn snapshot() -> Result<Snapshot> {
    Snapshot::take("/etc/hosts").await
}

/// The edit that /etc/hosts needs now, if any.
pub async fn pending(slurm: &Slurm) -> Result<Option<Edit>> {
    Ok(edit(&snapshot().await?, slurm, &registered().await?))
}

/// Brings /etc/hosts up to date, and returns the lines that changed. Several of these can run at once.
pub async fn refresh(slurm: &Slurm) -> Result<Vec<String>> {
    let attempt = || async {
        let Some(edit) = pending(slurm).await? else { return Ok(Vec::new()) };
        edit.apply().await.map(|()| edit.diff())
    };
    retry::persist(Duration::from_secs(1), attempt, |_| true).await
}
