//! `discover` on a head: which instance this is, and whether the config fits its disks.

use std::convert::Infallible;

use super::{Plan, Step};
use crate::aws::Session;
use crate::aws::ec2::Ec2;
use crate::aws::imds::Imds;
use crate::config::Storage;
use crate::failure::{Cause, Failure, Result};
use crate::host::programs::Program;
use crate::storage::inventory::{Disk, Inventory};

pub struct Discover {
    pub storage: Vec<Storage>,
    pub ec2: Ec2,
    /// Whether `attach` follows with no hook between, which could install a proxy's certificate.
    pub precedes_attach: bool,
}

impl Discover {
    async fn scan(&self) -> Result<Inventory> {
        let volumes = || self.storage.iter().flat_map(Storage::volumes);
        if volumes().next().is_none() {
            return Ok(Inventory::default());
        }
        let inventory = Inventory::scan(&self.ec2).await?;
        if self.precedes_attach && !volumes().all(|id| inventory.has_mounted(id)) {
            Session::read_certificates_early();
        }
        Ok(inventory)
    }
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
        Ok(tokio::try_join!(self.scan(), introduce(&self.ec2.session.imds))?.0)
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
