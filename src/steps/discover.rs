//! `discover` on a head: which instance this is, and whether the config fits its disks.

use std::convert::Infallible;

use super::{Plan, Step};
use crate::aws::ec2::Ec2;
use crate::aws::imds::Imds;
use crate::config::Storage;
use crate::failure::{Cause, Failure, Result};
use crate::host::programs::Program;
use crate::storage::inventory::{Disk, Inventory};

pub struct Discover {
    pub storage: Vec<Storage>,
    pub ec2: Ec2,
}

/// Fetches the instance's identity, and says what it is.
pub(super) async fn introduce(imds: &Imds) -> Result<()> {
    let identity = imds.identity().await?;
    tracing::info!("{}, {}, in {}", identity.instance_id, identity.instance_type, identity.availability_zone);
    Ok(())
}

impl Step for Discover {
    type Facts = Inventory;
    type Action = Infallible;

    fn programs(&self) -> Vec<Program> {
        Vec::new()
    }

    async fn observe(&self) -> Result<Inventory> {
        introduce(&self.ec2.session.imds).await?;
        if self.storage.iter().all(|entry| entry.volumes().is_empty()) {
            return Ok(Inventory::default());
        }
        Inventory::scan(&self.ec2).await
    }

    fn plan(&self, inventory: Inventory) -> Result<Plan<Infallible>> {
        let mut volumes = self.storage.iter().flat_map(Storage::volumes);
        match volumes.find(|volume| inventory.disk(volume).is_some_and(Disk::is_root)) {
            Some(root) => {
                let message = format!("config line {}: {root} is this instance's root volume", root.line);
                Err(Failure::new(Cause::BadConfig, message).fix("name a data volume instead."))
            }
            None => Ok(Plan::default()),
        }
    }

    async fn apply(&self, action: &Infallible) -> Result<()> {
        match *action {}
    }
}
