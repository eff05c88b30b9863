//! `imds`: only root and chosen users reach instance metadata, and with it the instance's role.

use std::collections::BTreeSet;

use futures_util::future::join_all;

use super::change::{Change, Managed};
use super::{Plan, Step};
use crate::config::{ImdsAccess, Switch};
use crate::failure::{Result, list};
use crate::host;
use crate::host::command::Command;
use crate::host::files::Snapshot;
use crate::host::programs::{NFT, Program, SYSTEMCTL};

const UNIT: &str = "pcboot-imds.service";
const RULES: &str = "/etc/pcboot/imds.nft";
const TABLE: &str = "inet pcboot_imds";

pub struct ImdsGuard {
    pub access: Option<Switch<ImdsAccess>>,
    /// Who runs the fleet's hooks.
    pub slurm_user: String,
}

pub struct Facts {
    /// Each named user, and their id if they exist.
    users: Vec<(String, Option<u32>)>,
    rules: Snapshot,
    service: Managed,
    /// The table as the kernel has it.
    live: String,
    nft: String,
}

impl Step for ImdsGuard {
    type Facts = Option<Facts>;
    type Action = Change;

    fn programs(&self) -> Vec<Program> {
        if matches!(self.access, Some(Switch(Some(_)))) { vec![NFT, SYSTEMCTL] } else { Vec::new() }
    }

    async fn observe(&self) -> Result<Option<Facts>> {
        let Some(Switch(access)) = &self.access else { return Ok(None) };
        let rules = Snapshot::take(RULES).await?;
        if access.is_none() && rules.content.is_none() {
            return Ok(None);
        }
        let names = access.iter().flat_map(|access| &access.allow).map(|name| &**name).chain([&*self.slurm_user]);
        let users =
            join_all(names.map(async |name| (name.to_owned(), host::user(name).await.map(|user| user.uid.as_raw()))))
                .await;
        let listing = Command::new(NFT).args(["list", "table"]).args(TABLE.split(' '));
        let (service, live) = tokio::try_join!(Managed::own(UNIT), listing.output())?;
        Ok(Some(Facts { users, rules, service, live: live.stdout, nft: NFT.find_for_unit()? }))
    }

    fn plan(&self, facts: Option<Facts>) -> Result<Plan<Change>> {
        let mut plan = Plan::default();
        let Some(Facts { users, rules, service, live, nft }) = facts else { return Ok(plan) };
        if self.access == Some(Switch(None)) {
            plan.then(service.withdraw());
            plan.then(
                (!live.is_empty())
                    .then(|| Change::Run(Command::new(NFT).args(["delete", "table"]).args(TABLE.split(' ')))),
            );
            plan.then(rules.edit(""));
            return Ok(plan);
        }
        let unknown = users.iter().filter(|(name, id)| id.is_none() && *name != self.slurm_user);
        plan.warnings.extend(
            unknown.map(|(name, _)| format!("there is no user {name} to allow. Run this step again once there is.")),
        );
        let ids = list(users.iter().filter_map(|(_, id)| *id).chain([0]).collect::<BTreeSet<_>>());
        // The comment is how a later run sees whether the kernel has these very rules.
        let comment = format!("comment \"allow {}\"", &crate::host::state::digest(&ids)[..16]);
        let refuse = format!("meta skuid != {{ {ids} }} reject {comment}");
        let edit = rules.edit(format!(
            "table {TABLE}\ndelete table {TABLE}\ntable {TABLE} {{\n  chain output {{\n    type filter hook output priority 0;\n    \
             ip daddr 169.254.169.254 {refuse}\n    ip6 daddr fd00:ec2::254 {refuse}\n  }}\n}}\n"
        ));
        // nftables.service flushes every table when it starts or reloads, so this follows it.
        let unit = format!(
            "[Unit]\nDescription=Keep ordinary users from instance metadata\nDefaultDependencies=no\n\
             After=local-fs.target nftables.service\nBefore=network-pre.target systemd-user-sessions.service\n\
             PartOf=nftables.service\nReloadPropagatedFrom=nftables.service\n\
             [Service]\nType=oneshot\nRemainAfterExit=yes\nExecStart={nft} -f {RULES}\nExecReload={nft} -f {RULES}\n\
             [Install]\nWantedBy=multi-user.target nftables.service\n"
        );
        plan.then(edit);
        plan.then(service.install(unit));
        plan.then((!live.contains(&comment) || !service.unit.active).then_some(Change::Service("restart", UNIT)));
        Ok(plan)
    }

    async fn apply(&self, change: &Change) -> Result<()> {
        change.apply().await
    }
}
