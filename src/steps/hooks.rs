//! `on-start` and `on-configured`: the user's scripts, once for each instance.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Action, Description, Plan, Step};
use crate::aws::{Session, download, s3};
use crate::config::{Event, Hook, Script};
use crate::failure::{Cause, Failure, IoContext, Result};
use crate::host::programs::{BASH, Program};
use crate::host::{activity, blocking, lock, script, state};

const MAX_BYTES: usize = 64 << 20;

pub struct Hooks {
    pub event: Event,
    pub hooks: Vec<Hook>,
    /// The step was asked for by name, so hooks that have run are run again.
    pub repeat: bool,
    /// What the config tells scripts.
    pub env: Vec<(&'static str, String)>,
    pub session: Session,
}

/// A script leaves nothing that pcboot could observe, so here alone a record says what is done.
#[derive(Default, Serialize, Deserialize)]
pub struct Done {
    hooks: BTreeSet<String>,
}

pub struct RunHook {
    hook: Hook,
    key: String,
}

impl Hooks {
    async fn record(&self) -> Result<PathBuf> {
        Ok(state::instance_file(&self.session.imds.identity().await?.instance_id, "hooks.json"))
    }

    async fn mark(&self, key: &str, is_done: bool) -> Result<()> {
        let mut done = self.observe().await?;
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
    type Facts = Done;
    type Action = RunHook;

    fn programs(&self) -> Vec<Program> {
        self.hooks.iter().map(|_| BASH).collect()
    }

    async fn observe(&self) -> Result<Done> {
        if self.hooks.is_empty() {
            return Ok(Done::default());
        }
        Ok(state::load(&self.record().await?).await?.unwrap_or_default())
    }

    fn plan(&self, done: Done) -> Result<Plan<RunHook>> {
        // A hook is known by its script and arguments, not its place, so adding one does not repeat the others.
        let same = |a: &Hook, b: &Hook| a.script.to_string() == b.script.to_string() && a.args == b.args;
        let action = |(index, hook): (usize, &Hook)| {
            let repeats = self.hooks[..index].iter().filter(|earlier| same(earlier, hook)).count();
            let identity = serde_json::json!([self.event.step(), hook.script.to_string(), hook.args, repeats]);
            RunHook { hook: hook.clone(), key: state::digest(identity.to_string()) }
        };
        Ok(Plan::of(
            self.hooks.iter().enumerate().map(action).filter(|run| self.repeat || !done.hooks.contains(&run.key)),
        ))
    }

    async fn apply(&self, RunHook { hook, key }: &RunHook) -> Result<()> {
        let (name, identity) = (&hook.script, self.session.imds.identity().await?);
        let mut env = self.env.clone();
        env.extend([
            ("PCBOOT_EVENT", self.event.step().into()),
            ("PCBOOT_INSTANCE_ID", identity.instance_id.to_string()),
            ("PCBOOT_INSTANCE_TYPE", identity.instance_type.clone()),
            ("PCBOOT_REGION", identity.region.clone()),
            (lock::HOLDER_VARIABLE, std::process::id().to_string()),
        ]);
        let content = self.fetch(name).await?;
        self.mark(key, false).await?;
        let path = if let Script::Local(path) = name { Some(path.as_path()) } else { None };
        let _wait = activity::wait_for(name);
        let (status, transcript) =
            script::Script { path, content, args: &hook.args, env: &env }.run(hook.timeout().0).await?;
        let failure = match status {
            Some(status) if status.success() => return self.mark(key, true).await,
            Some(status) => Failure::new(Cause::HookFailed, format!("{name} ended with {status}.")),
            None => Failure::new(
                Cause::Deadline,
                format!("{name} was still running at its `timeout` of {}.", hook.timeout()),
            ),
        };
        Err(failure.detail(transcript.tail).fix("its whole output is in /var/log/pcboot.log. Mend it, then run again."))
    }
}

impl Action for RunHook {
    fn describe(&self) -> Description {
        let arguments = match self.hook.args.len() {
            0 => String::new(),
            1 => " with 1 argument".into(),
            count => format!(" with {count} arguments"),
        };
        Description::new(format!("run {}{arguments}", self.hook.script))
    }
}
