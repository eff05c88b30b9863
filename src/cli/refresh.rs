//! `pcboot refresh`. Units and Slurm's prolog call it, so it takes no lock and leaves no record.

use clap::Args;

use super::output;
use crate::aws::imds::Imds;
use crate::cluster::{self, Access, claims, hosts, tend};
use crate::engine::published;
use crate::failure::Result;
use crate::host::mounts::Mounts;
use crate::ids::NodeName;

#[derive(Args)]
pub struct Refresh {
    /// Fail unless this instance still holds this Slurm name
    #[arg(long = "as", value_name = "NODE")]
    name: Option<NodeName>,
}

impl Refresh {
    pub async fn run(self, json: bool) -> Result<u8> {
        if let Some(name) = &self.name {
            let instance = match crate::host::state::firmware_instance_id() {
                Some(instance) => instance,
                None => Imds::default().identity().await?.instance_id.clone(),
            };
            claims::verify(name, &instance).await?;
        }
        let (mut changes, mut taken_out) = (Vec::new(), Vec::new());
        if let Some(mut slurm) = published::read(cluster::CONFIG).await?.and_then(|config| config.slurm) {
            slurm.node_name = self.name;
            let mounts = Mounts::read().await?;
            if cluster::mounted_from(&mounts).is_none() {
                taken_out = tend::act_on_notices(&Access::load().await?.controller(&slurm, &mounts)).await?;
            }
            changes = hosts::refresh(&slurm).await?;
        }
        if json {
            output::json(&serde_json::json!({"hosts": changes, "taken_out": taken_out}));
        } else {
            changes.iter().for_each(|line| output::text(&format!("/etc/hosts: {line}")));
            taken_out.iter().for_each(|name| output::text(&format!("{name} has failed, and is out of service")));
        }
        Ok(0)
    }
}
