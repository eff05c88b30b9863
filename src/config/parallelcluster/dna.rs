//! dna.json, of ParallelCluster 2 and 3.

use std::path::Path;

use serde_json::{Value, json};

use super::settings::Settings;
use super::{Conversion, HOME_FILES, cookbook_export, directory, pruned};
use crate::config::Script;
use crate::config::check::is_system_directory;
use crate::ids::{NodeType, domain};

type Result<T> = std::result::Result<T, String>;

const SHARED: &str = "/opt/parallelcluster/shared";
const SHARED_WITH_LOGIN: &str = "/opt/parallelcluster/shared_login_nodes";
/// Where the cookbook mounts its own EFS for a moment, to fill it.
const INTERNAL_EFS: &str = "/opt/parallelcluster/init_shared";

pub struct Dna {
    settings: Settings,
    is_v2: bool,
    /// In place of its own.
    pub node_type: Option<NodeType>,
}

/// What both uses of a dna.json read.
struct Node {
    node_type: NodeType,
    cluster: Option<String>,
    head: Option<String>,
    storage: Vec<Value>,
    /// It keeps /home and its own directories on EFS, and not on the head.
    is_on_efs: bool,
    uses_slurm: bool,
}

fn has(storage: &[Value], path: &str) -> bool {
    storage.iter().any(|entry| entry["path"] == path)
}

impl Node {
    /// Adds something of the head's: with `source` there, and over NFS on other nodes.
    fn share(&mut self, path: String, mut source: Value) -> Result<()> {
        if self.node_type == NodeType::Head {
            source["export"] = cookbook_export();
        } else {
            source = json!({"nfs": format!("{}:{path}", self.head.as_ref().ok_or("it does not name the head")?)});
        }
        source["path"] = path.into();
        self.storage.push(source);
        Ok(())
    }

    fn share_directory(&mut self, path: &str) -> Result<()> {
        if has(&self.storage, path) { Ok(()) } else { self.share(path.into(), json!({"mode": "0755"})) }
    }
}

/// The address in a name such as `ip-10-0-0-25.ec2.internal`, so that no DNS is needed.
fn address(host: String) -> String {
    crate::ids::address_in_name(&host).map_or(host, |address| address.to_string())
}

impl Dna {
    pub fn of(value: &Value) -> Option<Self> {
        let mut found = [("cluster", "node_type"), ("cfncluster", "cfn_node_type")].into_iter();
        let (key, _) = found.find(|(key, node_type)| !value[key][node_type].is_null())?;
        Some(Self { settings: Settings::new(value[key].clone()), is_v2: key == "cfncluster", node_type: None })
    }

    /// The key in this version's spelling. Version 2's is mostly version 3's after `cfn_`.
    fn key(&self, name: &str) -> String {
        match name {
            _ if !self.is_v2 => name.into(),
            "ebs_shared_dirs" => "cfn_shared_dir".into(),
            "head_node_private_ip" => "cfn_master".into(),
            "efs_fs_ids" => "cfn_efs".into(),
            "fsx_fs_ids" | "fsx_dns_names" | "fsx_mount_names" => format!("cfn_{}", name.trim_end_matches('s')),
            // These are lists of options, of which the directory is the first.
            "raid_shared_dir" => "cfn_raid_parameters".into(),
            "efs_shared_dirs" => "cfn_efs_shared_dir".into(),
            "fsx_shared_dirs" => "cfn_fsx_options".into(),
            _ => format!("cfn_{name}"),
        }
    }

    fn text(&mut self, name: &str) -> Option<String> {
        self.settings.text(&self.key(name))
    }

    fn list(&mut self, name: &str) -> super::settings::Column {
        self.settings.list(&self.key(name))
    }

    fn node(&mut self) -> Result<Node> {
        let mut node = Node {
            node_type: self.node_type.map_or_else(|| self.text("node_type").unwrap_or_default().parse(), Ok)?,
            cluster: self.settings.text("cluster_name").or(self.settings.text("stack_name")),
            head: self.text("head_node_private_ip").map(address),
            storage: Vec::new(),
            is_on_efs: self.text("shared_storage_type").is_some_and(|kind| kind.eq_ignore_ascii_case("efs")),
            uses_slurm: self.text("scheduler").is_some_and(|name| name == "slurm"),
        };
        self.volumes(&mut node)?;
        self.efs(&mut node)?;
        self.fsx(&mut node)?;
        Ok(node)
    }

    fn volumes(&mut self, node: &mut Node) -> Result<()> {
        let (ids, paths, is_head) =
            (self.list("volume"), self.list("ebs_shared_dirs"), node.node_type == NodeType::Head);
        // Version 2 has a default directory for a volume that it may not have.
        for (index, _) in if is_head { ids.filled() } else { paths.filled() } {
            let path = paths.at(index).ok_or_else(|| format!("volume {} has no directory", index + 1))?;
            node.share(directory(path), json!({"volume": ids.at(index)}))?;
        }
        let (raid, members) = (self.list("raid_shared_dir"), self.list("raid_vol_ids"));
        let level = self.text("raid_type").or(raid.at(1).map(str::to_owned));
        let source = json!({"raid": {"level": level, "volumes": Vec::from_iter(members.filled().map(|(_, id)| id))}});
        raid.at(0).map_or(Ok(()), |path| node.share(directory(path), source))
    }

    fn efs(&mut self, node: &mut Node) -> Result<()> {
        let [ids, paths, tls, iam, points] = [
            "efs_fs_ids",
            "efs_shared_dirs",
            "efs_encryption_in_transits",
            "efs_iam_authorizations",
            "efs_access_point_ids",
        ]
        .map(|key| self.list(key));
        for (index, id) in ids.filled() {
            let path = directory(paths.at(index).ok_or_else(|| format!("{id} has no directory"))?);
            // The cookbook uses the other two only with TLS.
            let efs = match tls.is_true(index) {
                true => {
                    json!({"id": id, "tls": true, "iam": iam.is_true(index).then_some(true), "access_point": points.at(index)})
                }
                false => json!({"id": id}),
            };
            node.storage.extend((path != INTERNAL_EFS).then(|| json!({"path": path, "efs": efs})));
        }
        Ok(())
    }

    fn fsx(&mut self, node: &mut Node) -> Result<()> {
        let region = self.text("region").unwrap_or_default();
        let [ids, kinds, paths, hosts, mount_names, junctions] = [
            "fsx_fs_ids",
            "fsx_fs_types",
            "fsx_shared_dirs",
            "fsx_dns_names",
            "fsx_mount_names",
            "fsx_volume_junction_paths",
        ]
        .map(|key| self.list(key));
        for (index, id) in ids.filled() {
            let path = directory(paths.at(index).ok_or_else(|| format!("{id} has no directory"))?);
            let host = hosts.at(index).map_or_else(|| format!("{id}.fsx.{region}.{}", domain(&region)), str::to_owned);
            // The first Lustre systems all had one mount name.
            let lustre = json!({"dns_name": host, "mount_name": mount_names.at(index).unwrap_or("fsx")});
            let nfs = format!("{host}:{}", directory(junctions.at(index).unwrap_or_default()));
            node.storage.push(match kinds.at(index).unwrap_or("LUSTRE") {
                "LUSTRE" => json!({"path": path, "lustre": lustre}),
                "FILECACHE" => json!({"path": path, "lustre": lustre, "options": "x-systemd.requires=network.service"}),
                "OPENZFS" => json!({"path": path, "nfs": nfs, "options": "nfsvers=4.2"}),
                "ONTAP" => json!({"path": path, "nfs": nfs}),
                other => return Err(format!("{id} is of the unknown type {other}")),
            });
        }
        Ok(())
    }

    /// Adds instance store, unless it is in another entry's way or the system's. Then it returns a word on that.
    fn scratch(&mut self, node: &mut Node) -> Option<String> {
        let path = directory(&self.text("ephemeral_dir")?);
        let mut others = node.storage.iter().filter_map(|entry| entry["path"].as_str()).map(Path::new);
        if others.any(|other| other.starts_with(&path) || Path::new(&path).starts_with(other))
            || is_system_directory(Path::new(&path))
        {
            return Some(format!("instance store at {path}"));
        }
        node.storage.push(json!({"path": path, "instance_store": true}));
        self.settings.flag("cfn_encrypted_ephemeral").filter(|on| *on).map(|_| "LUKS on instance store".into())
    }

    /// The config for working inside ParallelCluster's cluster, and the cookbook's work that it does not cover.
    pub fn config(mut self) -> Result<(Value, Vec<String>)> {
        // Heads from before login nodes, in 3.7, have no directory for them. This key is the first sign of a later one.
        let has_login_directory = !self.settings.peek("shared_storage_type").is_null();
        let mut node = self.node()?;
        let prefix = self.settings.text("slurm/install_dir").unwrap_or("/opt/slurm".into());
        let with_login = node.node_type == NodeType::Login || node.node_type == NodeType::Head && has_login_directory;
        let own = [(true, "/home"), (!self.is_v2, SHARED), (with_login, SHARED_WITH_LOGIN), (node.uses_slurm, &prefix)];
        for (_, path) in own.into_iter().filter(|(is_shared, _)| *is_shared && !node.is_on_efs).collect::<Vec<_>>() {
            node.share_directory(path)?;
        }
        let always = [
            "the scheduler's configuration and daemons, munge and the fleet",
            "custom actions and cfnconfig",
            "host names, DNS, ssh keys and the metadata lockdown",
            "CloudWatch, DCV, directory services, NVIDIA and EFA",
            "/opt/intel",
            "DynamoDB records and the signal to CloudFormation",
        ];
        let on_efs = node.is_on_efs.then(|| "/home and the cluster's own directories on EFS".into());
        let left_out = always.map(String::from).into_iter().chain(on_efs).chain(self.scratch(&mut node)).collect();
        let reports = format!("{}/pcboot-memory", if self.is_v2 { &prefix } else { SHARED });
        let instance_type = self.settings.text("compute_instance_type");
        let slurm = node.uses_slurm.then(
            || json!({"conf": format!("{prefix}/etc/slurm.conf"), "reports": reports, "instance_type": instance_type}),
        );
        let Node { node_type, cluster, head, storage, .. } = node;
        let config = json!({"coexist": true, "node_type": node_type, "cluster": cluster, "head": head, "storage": storage, "slurm": slurm});
        Ok((pruned(config), left_out))
    }

    fn hooks(&mut self, key: &str, left_out: &mut Vec<String>) -> Result<Value> {
        let (Some(script), arguments) = (self.text(key), self.text(&format!("{key}_args"))) else {
            return Ok(Value::Null);
        };
        if let Err(why) = Script::try_from(script.clone()) {
            left_out.push(format!("{key}, since {why}"));
            return Ok(Value::Null);
        }
        let split = |text: &str| shlex::split(text).ok_or_else(|| format!("the arguments of {key} have an open quote"));
        // The cookbook writes them inside quotes, and so users' own outer quotes only hold the list together.
        let mut arguments = match &split(arguments.as_deref().unwrap_or_default())?[..] {
            [whole] if arguments.is_some_and(|text| text.starts_with('"')) => split(whole)?,
            several => several.into(),
        };
        if self.is_v2 {
            // Its scripts get their own URL as $1.
            arguments.insert(0, script.clone());
        }
        Ok(json!([{"script": script, "args": arguments, "timeout": "30m"}]))
    }

    /// `is_alone` if no cluster-config.yaml comes with it.
    pub(super) fn convert(mut self, is_alone: bool) -> Result<Conversion> {
        let (user, mut node) = (self.text("cluster_user"), self.node()?);
        let mut left_out = Vec::from_iter((!node.uses_slurm).then(|| "the scheduler, which is not Slurm".into()));
        let mut config = json!({"node_type": node.node_type, "head": node.head});
        if node.node_type == NodeType::Head {
            left_out.extend((!has(&node.storage, "/home")).then(|| HOME_FILES.into()));
            node.share_directory("/home")?;
            if is_alone && node.uses_slurm {
                left_out.push(match self.is_v2 {
                    true => "Slurm and its queues: add `slurm`".into(),
                    false => "Slurm, its queues and the custom actions: give cluster-config.yaml too".into(),
                });
            }
            left_out.extend(self.scratch(&mut node));
            // pcboot's own options also keep clients' file handles over a reboot.
            node.storage
                .iter_mut()
                .filter_map(|entry| entry.get_mut("export"))
                .for_each(|export| *export = json!({"root_squash": false}));
            config = json!({
                "cluster": node.cluster,
                "storage": node.storage,
                "hooks": {"on_start": self.hooks("preinstall", &mut left_out)?, "on_configured": self.hooks("postinstall", &mut left_out)?},
                "imds": self.settings.flag("head_node_imds_secured").map(|on| if on { json!({"allow": [user]}) } else { json!(false) }),
                "cfnconfig": {"version": if self.is_v2 { 2 } else { 3 }, "cluster_user": user},
            });
        } else {
            left_out
                .push("storage and hooks, which this node takes from its head: convert the head's dna.json too".into());
        }
        left_out.extend(self.settings.unread());
        Ok(Conversion { config: pruned(config).as_object().cloned().unwrap_or_default(), left_out })
    }
}
