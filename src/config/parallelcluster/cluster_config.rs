//! cluster-config.yaml, of ParallelCluster 3.

use serde_json::{Map, Value, json};

use super::settings::Settings;
use super::{Conversion, HOME_FILES, directory, pruned};
use crate::config::{LaunchTemplateId, SettingName};

type Result<T> = std::result::Result<T, String>;

const SLURM: &str = "Scheduling/SlurmSettings";
/// ParallelCluster gives a whole boot this long, and a script no limit of its own.
const BOOT_TIME: &str = "35m";

struct Reader<'a> {
    settings: Settings,
    template: Option<&'a LaunchTemplateId>,
    left_out: &'a mut Vec<String>,
    /// Before storage, and after it.
    hooks: [Vec<Value>; 2],
}

/// Adds to what a dna.json gave, whose storage has the ids that this file may lack.
pub fn add(conversion: &mut Conversion, settings: Settings, template: Option<&LaunchTemplateId>) -> Result<()> {
    let Conversion { config, left_out } = conversion;
    if config.contains_key("node_type") {
        return Err("it goes with the head's dna.json, and not another node's".into());
    }
    let mut reader = Reader { settings, template, left_out, hooks: Default::default() };
    let storage = config.remove("storage").inspect(|_| reader.skip_storage()).unwrap_or_else(|| reader.storage());
    let user = reader.settings.text("Image/Os").map(|os| match &os[..os.find(char::is_numeric).unwrap_or(os.len())] {
        name @ ("ubuntu" | "rocky" | "centos") => name.to_owned(),
        _ => "ec2-user".into(),
    });
    reader.add_hooks("HeadNode", json!({"node_types": ["head"]}));
    reader.add_hooks("LoginNodes/Pools/0", json!({"node_types": ["login"]}));
    let slurm = reader.slurm()?;
    let is_secured = reader.settings.flag("HeadNode/Imds/Secured").unwrap_or(true);
    if !config.contains_key("cluster") {
        reader.left_out.push("the cluster's name, which is not in this file: change `cluster`".into());
    }
    reader.left_out.extend(reader.settings.unread());
    let [on_start, on_configured] = reader.hooks;
    let added = json!({
        "cluster": config.remove("cluster").unwrap_or("cluster".into()),
        "storage": storage,
        "slurm": slurm,
        "hooks": {"on_start": on_start, "on_configured": on_configured},
        "imds": if is_secured { json!({"allow": [user]}) } else { json!(false) },
        "timeout": BOOT_TIME,
        "cfnconfig": {"version": 3, "cluster_user": user},
    });
    config.extend(pruned(added).as_object().cloned().unwrap_or_default());
    Ok(())
}

impl Reader<'_> {
    fn skip_storage(&mut self) {
        ["SharedStorage", "HeadNode/LocalStorage/EphemeralVolume"]
            .into_iter()
            .for_each(|path| drop(self.settings.take(path)));
    }

    fn storage(&mut self) -> Value {
        let (mut entries, mut has_home) = (Vec::new(), false);
        for item in self.settings.items("SharedStorage") {
            let mut text = |key: &str| self.settings.text(&format!("{item}/{key}"));
            let (path, _) = (directory(&text("MountDir").unwrap_or_default()), (text("Name"), text("StorageType")));
            has_home |= path == "/home";
            let tls = text("EfsSettings/EncryptionInTransit").filter(|on| on == "true").map(|_| true);
            match (text("EbsSettings/VolumeId"), text("EfsSettings/FileSystemId")) {
                (Some(id), _) => entries.push(json!({"path": path, "volume": id, "export": {"root_squash": false}})),
                (_, Some(id)) => {
                    let iam = text("EfsSettings/IamAuthorization").filter(|on| on == "true").map(|_| true);
                    let efs =
                        json!({"id": id, "tls": tls, "iam": iam, "access_point": text("EfsSettings/AccessPointId")});
                    entries.push(json!({"path": path, "efs": efs}));
                }
                _ => {
                    self.settings.take(&item);
                    self.left_out
                        .push(format!("{path}, whose ids or names are not in this file: give the head's dna.json too"));
                }
            }
        }
        self.left_out.extend((!has_home).then(|| HOME_FILES.into()));
        entries.extend((!has_home).then(|| json!({"path": "/home", "export": {"root_squash": false}})));
        let scratch = directory(
            &self.settings.text("HeadNode/LocalStorage/EphemeralVolume/MountDir").unwrap_or("scratch".into()),
        );
        let is_free = entries.iter().all(|entry| entry["path"] != scratch);
        entries.into_iter().chain(is_free.then(|| json!({"path": scratch, "instance_store": true}))).collect()
    }

    /// `scope` says which nodes run them.
    fn add_hooks(&mut self, owner: &str, scope: Value) {
        for (event, hooks) in ["OnNodeStart", "OnNodeConfigured"].into_iter().zip(&mut self.hooks) {
            let action = format!("{owner}/CustomActions/{event}");
            for item in [action.clone()].into_iter().chain(self.settings.items(&format!("{action}/Sequence"))) {
                let Some(script) = self.settings.text(&format!("{item}/Script")) else { continue };
                let mut hook = scope.clone();
                (hook["script"], hook["args"], hook["timeout"]) =
                    (script.into(), self.settings.take(&format!("{item}/Args")), BOOT_TIME.into());
                hooks.push(hook);
            }
        }
    }

    /// Those of some CustomSlurmSettings that a config can hold. The rest stay unread.
    fn custom(&mut self, path: &str) -> Map<String, Value> {
        let map = self.settings.peek(path).as_object().cloned().unwrap_or_default();
        let is_own_line = |key: &String| {
            key.parse::<SettingName>().is_err() || ["nodeset", "downnodes"].contains(&&*key.to_lowercase())
        };
        if map.keys().any(is_own_line) {
            Map::new()
        } else {
            self.settings.take(path).as_object().cloned().unwrap_or_default()
        }
    }

    fn slurm(&mut self) -> Result<Value> {
        if self.settings.text("Scheduling/Scheduler").is_none_or(|name| name != "slurm") {
            return Err("`Scheduling.Scheduler` must be `slurm`".into());
        }
        let mut settings = Map::new();
        if self.settings.flag(&format!("{SLURM}/EnableMemoryBasedScheduling")) != Some(true) {
            // Jobs then get no default limit, as before.
            settings.extend([("SelectTypeParameters".into(), "CR_CPU".into()), ("DefMemPerNode".into(), 0.into())]);
        }
        for item in self.settings.items(&format!("{SLURM}/CustomSlurmSettings")) {
            settings.extend(self.custom(&item));
        }
        let idle = format!("{SLURM}/ScaledownIdletime");
        // -1, for never, stays unread.
        let idle = self
            .settings
            .peek(&idle)
            .as_u64()
            .filter(|_| self.template.is_some())
            .and_then(|_| self.settings.text(&idle));
        let (mut queues, mut partitions) = (Vec::new(), Vec::new());
        for (index, item) in self.settings.items("Scheduling/SlurmQueues").iter().enumerate() {
            let name = self.settings.text(&format!("{item}/Name")).ok_or("a queue has no Name")?;
            let mut own = self.custom(&format!("{item}/CustomSlurmSettings"));
            own.extend(
                self.settings
                    .flag(&format!("{item}/JobExclusiveAllocation"))
                    .filter(|on| *on)
                    .map(|_| ("OverSubscribe".into(), "EXCLUSIVE".into())),
            );
            let mut members = self.resources(item, &name, idle.as_deref());
            let names = Vec::from_iter(members.iter().map(|queue| queue["name"].clone()));
            self.add_hooks(item, json!({"node_types": ["compute"], "queues": names}));
            if let [only] = &mut members[..] {
                only["settings"] = own.into();
            } else {
                own.extend((index == 0).then(|| ("Default".into(), "YES".into())));
                partitions.push(json!({"name": name, "queues": names, "settings": own}));
            }
            queues.extend(members);
        }
        self.left_out.extend(self.template.is_none().then(|| "launching nodes: give --launch-template".into()));
        Ok(json!({"queues": queues, "partitions": partitions, "settings": settings}))
    }

    /// Each compute resource becomes a queue, since a queue's nodes are alike.
    fn resources(&mut self, queue: &str, queue_name: &str, idle_minutes: Option<&str>) -> Vec<Value> {
        let (items, launches) = (self.settings.items(&format!("{queue}/ComputeResources")), self.template.is_some());
        let capacity = format!("{queue}/CapacityType");
        let is_spot = self.settings.peek(&capacity) == "SPOT" && launches;
        if is_spot || self.settings.peek(&capacity) == "ONDEMAND" {
            self.settings.take(&capacity);
        }
        let resource = |item: &String| {
            let types = self.settings.items(&format!("{item}/Instances")).into_iter().chain([item.clone()]);
            let types = Vec::from_iter(types.filter_map(|owner| self.settings.text(&format!("{owner}/InstanceType"))));
            let mut text = |key: &str| self.settings.text(&format!("{item}/{key}"));
            let own_name = text("Name").filter(|_| items.len() > 1);
            let count = |text: Option<String>| text.and_then(|text| text.parse::<u32>().ok());
            json!({
                "name": own_name.map_or(queue_name.into(), |own| format!("{queue_name}-{own}")),
                "instance_types": types,
                "min": launches.then(|| count(text("MinCount"))).flatten().filter(|min| *min > 0),
                "max": count(text("MaxCount")).unwrap_or(10),
                "threads_per_core": text("DisableSimultaneousMultithreading").filter(|off| off == "true").map(|_| 1),
                "launch_template": self.template,
                "idle_time": idle_minutes.map(|minutes| if minutes == "0" { "1s".into() } else { format!("{minutes}m") }),
                "spot": is_spot.then_some(true),
            })
        };
        items.iter().map(resource).collect()
    }
}
