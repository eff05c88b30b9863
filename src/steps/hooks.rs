//! `on-start` and `on-configured`: the user's scripts, once for each instance.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::cfnconfig::{self, Variables};
use super::change::Change;
use super::{Action, Description, Plan, Step};
use crate::aws::{Session, download, s3};
use crate::config::{Event, Hook, Script};
use crate::failure::{Cause, Failure, IoContext, Result};
use crate::host::mounts::Mounts;
use crate::host::programs::{BASH, Program};
use crate::host::{activity, blocking, lock, script, state};
use crate::storage::network::NetworkMount;

const MAX_BYTES: usize = 64 << 20;

pub struct Hooks {
    pub event: Event,
    pub hooks: Vec<Hook>,
    /// The step was asked for by name, so hooks that have run are run again.
    pub repeat: bool,
    /// What the config tells scripts.
    pub env: Vec<(String, String)>,
    pub cfnconfig: Option<Variables>,
    /// Under ParallelCluster, even the first scripts of a node see the head's /home.
    pub needs_home: bool,
    pub session: Session,
}

/// A script leaves nothing that pcboot could observe, so here alone a record says what is done.
#[derive(Default, Serialize, Deserialize)]
pub struct Done {
    hooks: BTreeSet<String>,
}

pub struct Facts {
    done: Done,
    cfnconfig: Vec<Change>,
    home: Option<NetworkMount>,
}

pub enum HookAction {
    Change(Change),
    Mount(NetworkMount),
    /// With what the record knows it by.
    Run(Hook, String),
}

impl Hooks {
    async fn record(&self) -> Result<PathBuf> {
        Ok(state::instance_file(&self.session.imds.identity().await?.instance_id, "hooks.json"))
    }

    async fn done(&self) -> Result<Done> {
        if self.hooks.is_empty() {
            return Ok(Done::default());
        }
        Ok(state::load(&self.record().await?).await?.unwrap_or_default())
    }

    async fn cfn_variables(&self) -> Result<Option<Variables>> {
        let Some(variables) = self.cfnconfig.clone() else { return Ok(None) };
        cfnconfig::complete(variables, &self.session.imds).await.map(Some)
    }

    async fn mark(&self, key: &str, is_done: bool) -> Result<()> {
        let mut done = self.done().await?;
        let changed = if is_done { done.hooks.insert(key.into()) } else { done.hooks.remove(key) };
        if changed { state::save(&self.record().await?, &done).await } else { Ok(()) }
    }

    async fn fetch(&self, script: &Script) -> Result<Vec<u8>> {
        let _wait = activity::wait_for(format_args!("{script} to be read"));
        let content = match script.clone() {
            Script::S3(url) => s3::read(&self.session, &url, MAX_BYTES).await?,
            Script::Https(url) => {
                let download = download::Download { url: &url, limit: Some(MAX_BYTES), ..Default::default() };
                download.save(&script.to_string(), || Ok(Vec::new())).await?
            }
            Script::Local(path) => {
                blocking(move || {
                    let mut bytes = Vec::new();
                    let read = std::fs::File::open(&path)
                        .and_then(|file| file.take(MAX_BYTES as u64 + 1).read_to_end(&mut bytes));
                    read.while_trying("read", &path).map(|_| bytes)
                })
                .await?
            }
        };
        if content.len() > MAX_BYTES {
            return Err(Failure::new(Cause::HookFailed, format!("{script} is larger than 64 MiB.")));
        }
        Ok(content)
    }
}

impl Step for Hooks {
    type Facts = Facts;
    type Action = HookAction;

    fn programs(&self) -> Vec<Program> {
        self.hooks.iter().map(|_| BASH).collect()
    }

    async fn observe(&self) -> Result<Facts> {
        // Without hooks the two events run side by side, and only one may write the file.
        let cfnconfig =
            match self.cfn_variables().await?.filter(|_| self.event == Event::Start || !self.hooks.is_empty()) {
                Some(variables) => cfnconfig::changes(&variables).await?,
                None => Vec::new(),
            };
        let mut home = None;
        if self.needs_home && !self.hooks.is_empty() {
            let mounts = Mounts::read().await?;
            let head = crate::cluster::mounted_from(&mounts).filter(|_| mounts.at(Path::new("/home")).is_none());
            home = head.map(|head| NetworkMount::from_head(head, "/home"));
        }
        Ok(Facts { done: self.done().await?, cfnconfig, home })
    }

    fn plan(&self, Facts { done, cfnconfig, home }: Facts) -> Result<Plan<HookAction>> {
        // A hook is known by its script and arguments, not its place, so adding one does not repeat the others.
        let same = |a: &Hook, b: &Hook| a.script.to_string() == b.script.to_string() && a.args == b.args;
        let action = |(index, hook): (usize, &Hook)| {
            let repeats = self.hooks[..index].iter().filter(|earlier| same(earlier, hook)).count();
            let identity = serde_json::json!([self.event.step(), hook.script.to_string(), hook.args, repeats]);
            let key = state::digest(identity.to_string());
            (self.repeat || !done.hooks.contains(&key)).then(|| HookAction::Run(hook.clone(), key))
        };
        Ok(Plan::of(
            cfnconfig
                .into_iter()
                .map(HookAction::Change)
                .chain(home.map(HookAction::Mount))
                .chain(self.hooks.iter().enumerate().filter_map(action)),
        ))
    }

    async fn apply(&self, action: &HookAction) -> Result<()> {
        let (hook, key) = match action {
            HookAction::Change(change) => return change.apply().await,
            HookAction::Mount(mount) => return mount.mount().await,
            HookAction::Run(hook, key) => (hook, key),
        };
        let (name, identity) = (&hook.script, self.session.imds.identity().await?);
        let mut env = self.env.clone();
        env.extend(
            [
                ("PCBOOT_EVENT", self.event.step().into()),
                ("PCBOOT_INSTANCE_ID", identity.instance_id.to_string()),
                ("PCBOOT_INSTANCE_TYPE", identity.instance_type.clone()),
                ("PCBOOT_REGION", identity.region.clone()),
                (lock::HOLDER_VARIABLE, std::process::id().to_string()),
            ]
            .map(|(name, value)| (name.to_owned(), value)),
        );
        env.extend(
            self.cfn_variables()
                .await?
                .into_iter()
                .flat_map(|all| all.into_iter().chain(cfnconfig::of_hook(self.event, hook))),
        );
        let content = self.fetch(name).await?;
        self.mark(key, false).await?;
        let path = if let Script::Local(path) = name { Some(path.as_path()) } else { None };
        let _wait = activity::wait_for(name);
        let (status, tail) =
            script::Script { path, content, args: &hook.args, env: &env }.run(hook.timeout().0).await?;
        let failure = match status {
            Some(status) if status.success() => return self.mark(key, true).await,
            Some(status) => Failure::new(Cause::HookFailed, format!("{name} ended with {status}.")),
            None => Failure::new(
                Cause::Deadline,
                format!("{name} was still running at its `timeout` of {}.", hook.timeout()),
            ),
        };
        Err(failure.detail(tail).fix("its whole output is in /var/log/pcboot.log. Mend it, then run again."))
    }
}

impl Action for HookAction {
    fn describe(&self) -> Description {
        let hook = match self {
            Self::Change(change) => return change.describe(),
            Self::Mount(mount) => return mount.describe(),
            Self::Run(hook, _) => hook,
        };
        let arguments = match hook.args.len() {
            0 => String::new(),
            1 => " with 1 argument".into(),
            count => format!(" with {count} arguments"),
        };
        Description::new(format!("run {}{arguments}", hook.script))
    }
}
