//! `identity`: this instance, and no other, is its Slurm node, and is known by that name.

use std::net::IpAddr;
use std::time::Duration;

use super::change::{Change, wraps_change};
use super::{Action, Description, Plan, Step};
use crate::aws::imds::Imds;
use crate::cluster::claims::{self, Claim};
use crate::cluster::{self, Access, assigned, hosts, notices};
use crate::config::Slurm;
use crate::failure::{Cause, Failure, IoContext, Result, list};
use crate::host::files::Snapshot;
use crate::host::programs::Program;
use crate::host::short_host_name;
use crate::ids::{InstanceId, NodeName};

pub struct Identity {
    pub slurm: Option<Slurm>,
    pub imds: Imds,
    /// The longest that another node can be booting.
    pub boot_time: Duration,
}

pub struct Facts {
    own: Member,
    instance_type: String,
    claim: Option<Claim>,
    is_taken: bool,
    registered: Vec<(NodeName, IpAddr)>,
    hosts: Snapshot,
    host_name: String,
    host_name_file: Snapshot,
}

#[derive(Clone)]
pub struct Member {
    name: NodeName,
    instance: InstanceId,
    address: IpAddr,
}

pub enum IdentityAction {
    Claim(Member, Option<Claim>),
    Register(Member),
    SetHostName(NodeName),
    Change(Change),
}
wraps_change!(IdentityAction);

impl Step for Identity {
    type Facts = Option<Facts>;
    type Action = IdentityAction;

    fn programs(&self) -> Vec<Program> {
        Vec::new()
    }

    async fn observe(&self) -> Result<Option<Facts>> {
        let Some(slurm) = &self.slurm else { return Ok(None) };
        let (name, identity, address) =
            (cluster::node_name(slurm)?, self.imds.identity().await?, self.imds.address().await?);
        let (claim, registered, hosts, host_name_file) = tokio::try_join!(
            claims::holder(&name),
            hosts::registered(),
            hosts::snapshot(),
            Snapshot::take("/etc/hostname")
        )?;
        let is_taken = match claim.as_ref().filter(|claim| claim.instance != identity.instance_id) {
            Some(other) => {
                let port = Access::load().await?.slurmd_port;
                match other.predates_boot() && assigned::own_name(&self.imds).await?.as_ref() == Some(&name) {
                    true => other.outlasts_termination(&name, address, port).await?,
                    false => other.is_live(&name, address, port, self.boot_time).await?,
                }
            }
            None => false,
        };
        let (own, instance_type) =
            (Member { name, instance: identity.instance_id.clone(), address }, identity.instance_type.clone());
        Ok(Some(Facts {
            own,
            instance_type,
            claim,
            is_taken,
            registered,
            hosts,
            host_name: short_host_name(),
            host_name_file,
        }))
    }

    fn plan(&self, facts: Option<Facts>) -> Result<Plan<IdentityAction>> {
        let mut plan = Plan::default();
        let (Some(mut facts), Some(slurm)) = (facts, &self.slurm) else { return Ok(plan) };
        let Member { name, instance, address } = facts.own.clone();
        check_queue(slurm, &name, &facts.instance_type)?;
        match &facts.claim {
            Some(claim) if facts.is_taken => return Err(claims::duplicate(&name, claim)),
            Some(claim) if (&claim.instance, claim.address) == (&instance, address) => {}
            previous => plan.then([IdentityAction::Claim(facts.own.clone(), previous.clone())]),
        }
        let register =
            (!facts.registered.contains(&(name.clone(), address))).then(|| IdentityAction::Register(facts.own.clone()));
        facts.registered.retain(|(other, at)| *other != name && *at != address);
        facts.registered.push((name.clone(), address));
        let mut local: Vec<_> =
            hosts::edit(&facts.hosts, slurm, &facts.registered).into_iter().map(IdentityAction::from).collect();
        if name.split('.').next() != Some(&facts.host_name) {
            local.extend(facts.host_name_file.edit(format!("{name}\n")).map(IdentityAction::from));
            local.push(IdentityAction::SetHostName(name));
        }
        plan.together([register.into_iter().collect(), local]);
        Ok(plan)
    }

    async fn apply(&self, action: &IdentityAction) -> Result<()> {
        match action {
            IdentityAction::Claim(Member { name, instance, address }, previous) => {
                // Whoever had this address before is gone.
                hosts::withdraw(|other, at| at == *address && other != name).await?;
                claims::take(name, previous.as_ref(), instance, *address).await
            }
            IdentityAction::Register(Member { name, address, .. }) => {
                hosts::register(name, *address).await?;
                notices::ring(name).await
            }
            IdentityAction::SetHostName(name) => nix::unistd::sethostname(&**name).while_trying("set", "the host name"),
            IdentityAction::Change(change) => change.apply().await,
        }
    }
}

fn check_queue(slurm: &Slurm, name: &NodeName, instance_type: &str) -> Result<()> {
    match slurm.queue_of(name) {
        Some(queue) if queue.instance_types.iter().all(|known| **known != *instance_type) => {
            let message = format!("{name} is a {instance_type}, and its queue has {}.", list(&queue.instance_types));
            Err(Failure::new(Cause::WrongHardware, message)
                .fix("launch that type, or add this one to `instance_types` on the head."))
        }
        _ => Ok(()),
    }
}

impl Action for IdentityAction {
    fn describe(&self) -> Description {
        match self {
            Self::Claim(own, Some(old)) => {
                Description::new(format!("take the name {} over from {}", own.name, old.instance))
            }
            Self::Claim(own, None) => Description::new(format!("claim the name {}", own.name)),
            Self::Register(own) => {
                Description::new(format!("tell the cluster that {} is at {}", own.name, own.address))
            }
            Self::SetHostName(name) => Description::new(format!("set the host name to {name}")),
            Self::Change(change) => change.describe(),
        }
    }
}
