//! `munge`: this node can talk to Slurm. It has the cluster's key, and off the head also Slurm's configuration.

mod client;
mod key;

use self::client::Client;
use self::key::{Install, Keys};
use super::change::{Change, wraps_change};
use super::{Action, Description, Plan, Step};
use crate::aws::kms::Kms;
use crate::config::{ClusterName, Slurm};
use crate::failure::Result;
use crate::host::programs::{MUNGED, Program, SYSTEMCTL};
use crate::host::systemd::Unit;
use crate::ids::NodeType;

const UNIT: &str = "munge.service";

pub struct Munge {
    pub slurm: Option<Slurm>,
    pub cluster: Option<ClusterName>,
    pub node_type: NodeType,
    pub kms: Kms,
}

pub struct Facts {
    keys: Keys,
    daemon: Unit,
    client: Option<Client>,
}

pub enum MungeAction {
    Install(Install),
    Change(Change),
}
wraps_change!(MungeAction);

impl Step for Munge {
    type Facts = Option<Facts>;
    type Action = MungeAction;

    fn programs(&self) -> Vec<Program> {
        self.slurm.iter().flat_map(|_| [MUNGED, SYSTEMCTL]).collect()
    }

    async fn observe(&self) -> Result<Option<Facts>> {
        let Some(slurm) = &self.slurm else { return Ok(None) };
        let client = async {
            if self.node_type == NodeType::Head {
                Ok(None)
            } else {
                Client::observe(slurm, self.node_type).await.map(Some)
            }
        };
        let (keys, daemon, client) =
            tokio::try_join!(Keys::observe(slurm.munge_key.as_deref(), &self.kms.0.imds), Unit::observe(UNIT), client)?;
        Ok(Some(Facts { keys, daemon, client }))
    }

    fn plan(&self, facts: Option<Facts>) -> Result<Plan<MungeAction>> {
        let mut plan = Plan::default();
        let Some(Facts { keys, daemon, client }) = facts else { return Ok(plan) };
        let (republish, install) = keys.decide(self.node_type == NodeType::Head)?;
        let start = Change::start(&daemon).filter(|_| install.is_none());
        let changes = [republish, start, Change::enable(&[&daemon], false)].into_iter().flatten();
        let key = install.map(MungeAction::Install).into_iter().chain(changes.map(MungeAction::Change));
        let client = client.map(Client::decide).transpose()?.into_iter().flatten().map(MungeAction::Change);
        plan.together([key.collect::<Vec<_>>(), client.collect()]);
        Ok(plan)
    }

    async fn apply(&self, action: &MungeAction) -> Result<()> {
        match action {
            MungeAction::Install(install) => {
                install.apply(&self.kms, self.cluster.as_deref().unwrap_or_default()).await
            }
            MungeAction::Change(change) => change.apply().await,
        }
    }
}

impl Action for MungeAction {
    fn describe(&self) -> Description {
        match self {
            Self::Install(install) => install.describe(),
            Self::Change(change) => change.describe(),
        }
    }
}
