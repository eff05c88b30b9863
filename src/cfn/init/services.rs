//! `services`.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use super::build::{Build, Changes};
use crate::cfn::json::{Flag, Texts};
use crate::cfn::mistake;
use crate::failure::Result;
use crate::host::command::Command;
use crate::host::programs::{CHKCONFIG, ENV, SERVICE, UPDATE_RC_D};
use crate::host::systemd::systemctl;

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Service {
    enabled: Option<Flag>,
    ensure_running: Option<Flag>,
    files: Texts,
    sources: Texts,
    commands: Texts,
    users: Texts,
    groups: Texts,
    packages: BTreeMap<String, Texts>,
}

impl Service {
    fn is_triggered(&self, changes: &Changes) -> bool {
        let Self { files, sources, commands, users, groups, packages, .. } = self;
        let sections =
            [("files", files), ("sources", sources), ("commands", commands), ("users", users), ("groups", groups)];
        let is_changed = |manager, name| changes.packages.get(manager).is_some_and(|changed| changed.contains(name));
        sections
            .iter()
            .any(|(section, names)| names.0.iter().any(|name| changes.entries.contains(&(section, name.clone()))))
            || packages.iter().any(|(manager, names)| names.0.iter().any(|name| is_changed(manager, name)))
    }
}

#[derive(Clone, Copy)]
enum Manager {
    /// With the verb for a trigger.
    Systemd(&'static str),
    InitScript,
}

impl Manager {
    fn control(self, name: &str, verb: &str) -> Command {
        match self {
            Self::Systemd(_) => systemctl([if verb == "status" { "is-active" } else { verb }, name]),
            Self::InitScript if SERVICE.find().is_ok() => Command::new(SERVICE).args([name, verb]),
            Self::InitScript => Command::new(ENV).args([&format!("/etc/init.d/{name}"), verb]),
        }
    }

    fn enable(self, name: &str, on: bool) -> Vec<Command> {
        let verb = if on { "enable" } else { "disable" };
        match self {
            Self::Systemd(_) => vec![systemctl([verb, name])],
            Self::InitScript if CHKCONFIG.find().is_ok() => {
                vec![Command::new(CHKCONFIG).args([name, if on { "on" } else { "off" }])]
            }
            // A script that is new has no links to enable.
            Self::InitScript if UPDATE_RC_D.find().is_ok() => {
                ["defaults", verb].map(|verb| Command::new(UPDATE_RC_D).args([name, verb])).into()
            }
            Self::InitScript => {
                tracing::error!("Could not {verb} {name}: there is neither chkconfig nor update-rc.d");
                Vec::new()
            }
        }
    }
}

pub async fn tend(manager: &str, name: &str, service: &Service, changes: &Changes, build: &Build) -> Result<()> {
    let is_unit = || Path::new("/run/systemd/system").is_dir() && !Path::new("/etc/init.d").join(name).exists();
    let manager = match manager {
        _ if name.starts_with('-') => return Err(mistake(format!("`{name}` is not a service"))),
        "systemd" => Manager::Systemd("reload-or-restart"),
        "sysvinit" if is_unit() => Manager::Systemd("restart"),
        "sysvinit" => Manager::InitScript,
        _ => {
            tracing::warn!("Unsupported service manager: {manager}");
            return Ok(());
        }
    };
    for command in service.enabled.into_iter().flat_map(|Flag(on)| manager.enable(name, on)) {
        build.change(command, format!("Could not enable or disable service {name}")).await?;
    }
    let is_running = async || manager.control(name, "status").output().await.map(|output| output.status.success());
    let verb = match (manager, service.ensure_running) {
        (Manager::Systemd(verb), _) if service.is_triggered(changes) => {
            build.change(systemctl(["daemon-reload"]), "Could not reload systemd").await?;
            verb
        }
        _ if service.is_triggered(changes) => "restart",
        (_, Some(Flag(true))) if !is_running().await? => "start",
        (_, Some(Flag(false))) if is_running().await? => "stop",
        _ => return Ok(()),
    };
    build.change(manager.control(name, verb), format!("Could not {verb} {name}")).await
}
