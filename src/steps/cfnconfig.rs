//! What ParallelCluster tells its custom actions, for scripts that have moved over.

use std::collections::BTreeMap;
use std::path::Path;

use super::change::Change;
use crate::aws::imds::Imds;
use crate::config::{Config, Event, Hook, Slurm, Source};
use crate::failure::{Result, list};
use crate::host::files::Snapshot;
use crate::ids::NodeType;

const FILE: &str = "/etc/parallelcluster/cfnconfig";
const LINK: &str = "/opt/parallelcluster/cfnconfig";

pub type Variables = BTreeMap<String, String>;

fn quote(text: &str) -> String {
    shlex::try_quote(text).unwrap_or_default().into()
}

/// Those that follow from the config, if it asks for them.
pub fn variables(config: &Config, slurm: Option<&Slurm>, queue: Option<&str>) -> Option<Variables> {
    let (settings, node_type) = (config.cfnconfig.as_ref()?, config.node_type());
    let named = |v2: &'static str, v3: &'static str| if settings.version == 2 { v2 } else { v3 };
    let volumes = || config.storage().iter().filter(|entry| matches!(entry.source(), Source::Volume(_)));
    let scratch = config.storage().iter().find(|entry| entry.source() == Source::InstanceStore);
    let head = config.head.as_ref().filter(|_| node_type != NodeType::Head);
    let head_name = head.map(|head| {
        head.parse::<std::net::Ipv4Addr>().map_or(head.to_string(), |_| format!("ip-{}", head.replace('.', "-")))
    });
    let role = match node_type {
        NodeType::Head => named("MasterServer", "HeadNode"),
        NodeType::Compute => "ComputeFleet",
        NodeType::Login => "LoginNode",
    };
    // One of ParallelCluster's queues with several compute resources has become a partition over `QUEUE-RESOURCE`.
    let queue = queue.map(|queue| {
        let is_origin = |name: &&str| queue.strip_prefix(name).is_some_and(|rest| rest.starts_with('-'));
        let partitions = slurm.into_iter().flat_map(Slurm::partitions);
        let holding = partitions.filter(|partition| partition.queues.iter().any(|member| **member == *queue));
        holding.map(|partition| &*partition.name).find(is_origin).unwrap_or(queue)
    });
    let all = [
        ("stack_name", config.cluster.as_deref().map(str::to_owned)),
        ("cfn_node_type", Some(role.into())),
        ("cfn_cluster_user", settings.cluster_user.as_deref().map(str::to_owned)),
        ("cfn_scheduler", Some("slurm".into())),
        ("cfn_scheduler_slots", Some("vcpus".into())),
        ("cfn_scheduler_queue_name", queue.map(str::to_owned)),
        ("cfn_proxy", Some("NONE".into())),
        ("cfn_ephemeral_dir", scratch.map(|entry| entry.path.to_string())),
        (
            named("cfn_shared_dir", "cfn_ebs_shared_dirs"),
            Some(Vec::from_iter(volumes().map(|entry| &**entry.path)).join(",")),
        ),
        (
            "cfn_volume",
            (node_type == NodeType::Head).then(|| list(volumes().flat_map(|entry| entry.volumes())).replace(' ', "")),
        ),
        (named("cfn_master", "cfn_head_node"), head_name),
        (named("cfn_master_private_ip", "cfn_head_node_private_ip"), head.map(ToString::to_string)),
    ];
    Some(all.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect())
}

/// Adds those that only the machine knows.
pub async fn complete(mut variables: Variables, imds: &Imds) -> Result<Variables> {
    variables.insert("cfn_region".into(), imds.identity().await?.region.clone());
    variables
        .insert("cfn_instance_slots".into(), std::thread::available_parallelism().map_or(1, usize::from).to_string());
    Ok(variables)
}

/// Anyone can read the file, and so these two are only in the script's environment.
pub fn of_hook(event: Event, hook: &Hook) -> [(String, String); 2] {
    let name = match event {
        Event::Start => "cfn_preinstall",
        Event::Configured => "cfn_postinstall",
    };
    let arguments = Vec::from_iter(hook.args.iter().map(|argument| quote(argument))).join(" ");
    [
        (name.into(), format!("\"{}\"", String::from(hook.script.clone()))),
        (format!("{name}_args"), format!("({arguments})")),
    ]
}

pub async fn changes(variables: &Variables) -> Result<Vec<Change>> {
    let text: String = variables.iter().map(|(name, value)| format!("{name}={}\n", quote(value))).collect();
    let (edit, link) = (Snapshot::take(FILE).await?.edit(text), Snapshot::take(LINK).await?);
    let link = link.content.is_none().then(|| Change::Link { link: link.path, target: Path::new(FILE).into() });
    Ok(edit.map(Change::Edit).into_iter().chain(link).collect())
}
