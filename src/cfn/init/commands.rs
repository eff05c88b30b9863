//! `commands`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::Deserialize;
use serde_json::Value;
use tokio::process::Command;

use super::build::Build;
use crate::cfn::json::{self, Flag, Text};
use crate::cfn::{mistake, shell};
use crate::failure::{Cause, Failure, IoContext, Result};
use crate::host::command::tail;

#[derive(Deserialize)]
#[serde(untagged, expecting = "a command is text or a list of text")]
enum Line {
    /// Run directly.
    Words(Vec<Text>),
    Script(Text),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    command: Option<Line>,
    test: Option<Line>,
    /// Unless it is empty, the whole environment.
    env: Option<BTreeMap<String, Text>>,
    cwd: Option<String>,
    ignore_errors: Flag,
    runas: Option<String>,
    /// Prints JSON that supplies the keys which the entry lacks.
    defaults: Option<Line>,
}

impl Line {
    fn command(&self) -> Command {
        match self {
            Self::Script(text) => shell::script(&text.0),
            Self::Words(words) => {
                let mut command = Command::new(words.first().map_or("", |word| &word.0));
                command.args(words.iter().skip(1).map(|word| &word.0));
                command
            }
        }
    }

    /// The command goes after `su -c` as it is, so templates quote it themselves.
    fn run_as(&self, user: &str) -> Self {
        match self {
            Self::Script(text) => {
                Self::Script(Text(format!("su {} -c {}", shlex::try_quote(user).unwrap_or_default(), text.0)))
            }
            Self::Words(words) => {
                Self::Words(["su", user, "-c"].map(|word| Text(word.into())).into_iter().chain(words.clone()).collect())
            }
        }
    }

    fn describe(&self, label: &str) -> Vec<String> {
        let text = match self {
            Self::Script(text) => text.0.clone(),
            Self::Words(words) => shlex::try_join(words.iter().map(|word| &*word.0)).unwrap_or_default(),
        };
        format!("{label}{text}").lines().map(str::to_owned).collect()
    }
}

impl Entry {
    fn prepare(&self, line: &Line) -> Command {
        let mut command = line.command();
        if let Some(env) = self.env.as_ref().filter(|env| !env.is_empty()) {
            command.env_clear().envs(env.iter().map(|(name, value)| (name, &value.0)));
        }
        self.cwd.iter().for_each(|cwd| _ = command.current_dir(expand_home(cwd)));
        command
    }
}

/// Expands `~` and `~user`.
fn expand_home(path: &str) -> PathBuf {
    use nix::unistd::{User, getuid};
    let Some(rest) = path.strip_prefix('~') else { return path.into() };
    let (name, rest) = rest.split_once('/').unwrap_or((rest, ""));
    let own = || std::env::var_os("HOME").map(PathBuf::from).or_else(|| Some(User::from_uid(getuid()).ok()??.dir));
    let home = if name.is_empty() { own() } else { User::from_name(name).ok().flatten().map(|user| user.dir) };
    home.map_or(path.into(), |home| home.join(rest))
}

async fn with_defaults(name: &str, mut own: Entry, line: &Line, written: &Value) -> Result<Entry> {
    let output = line.command().output().await.while_trying("start", "its defaults")?;
    if !output.status.success() {
        let failure = Failure::new(Cause::CommandFailed, format!("Defaults script for command {name} failed"));
        return Err(failure.detail(tail(&String::from_utf8_lossy(&output.stderr))));
    }
    let mut all: serde_json::Map<_, _> = super::typed(&json::parse("its defaults", &output.stdout)?)?;
    let env: BTreeMap<_, _> = super::typed(all.get("env").unwrap_or(&Value::Null))?;
    all.extend(written.as_object().cloned().unwrap_or_default());
    let env = env.into_iter().chain(own.env.take().unwrap_or_default()).collect();
    Ok(Entry { env: Some(env), ..super::typed(&all.into())? })
}

/// Returns whether it ran.
pub async fn run(name: &str, written: &Value, build: &Build) -> Result<bool> {
    let mut entry: Entry = super::typed(written)?;
    let lines = [("with the defaults from: ", &entry.defaults), ("if: ", &entry.test), ("", &entry.command)];
    let details = || lines.iter().flat_map(|(label, line)| line.iter().flat_map(|line| line.describe(label))).collect();
    if (entry.command.is_some() || entry.defaults.is_some()) && !build.proceeds("run", details) {
        return Ok(true);
    }
    if let Some(line) = entry.defaults.take() {
        entry = with_defaults(name, entry, &line, written).await?;
    }
    let line = entry
        .command
        .as_ref()
        .ok_or_else(|| mistake(format!("{name} does not specify the 'command' attribute, which is required")))?;
    if let Some(directory) = entry.cwd.as_deref().map(expand_home) {
        directory.metadata().while_trying("enter", directory)?;
    }
    if let Some(test) = &entry.test {
        let status = shell::run(&format!("Test for Command {name}"), entry.prepare(test)).await?.status;
        if !status.success() {
            tracing::info!("Test failed with code {}", status.code().unwrap_or(-1));
            return Ok(false);
        }
    }
    let switched = entry.runas.as_ref().map(|user| line.run_as(user));
    let ended = shell::run(&format!("Command {name}"), entry.prepare(switched.as_ref().unwrap_or(line))).await?;
    match ended.or_fail(format!("Command {name} failed")) {
        Ok(()) => tracing::info!("Command {name} succeeded"),
        Err(_) if entry.ignore_errors.0 => {
            tracing::warn!("Command {name} failed; ignoreErrors set to true, continuing build")
        }
        Err(failure) => return Err(failure),
    }
    Ok(true)
}
