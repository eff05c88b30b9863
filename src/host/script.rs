//! Running a user's script.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use super::command::Group;
use super::programs::BASH;
use super::{RUN_DIRECTORY, blocking, files, lock, transcript};
use crate::config::Secrets;
use crate::failure::{IoContext, Result};

pub struct Script<'a> {
    /// Where it is on this machine, if it is.
    pub path: Option<&'a Path>,
    pub content: Vec<u8>,
    pub args: &'a [String],
    pub env: &'a [(String, String)],
}

impl Script<'_> {
    /// Runs it for at most `limit`. No status means that it was killed at the limit.
    pub async fn run(self, limit: Duration) -> Result<(Option<ExitStatus>, String)> {
        let is_binary = self.content.starts_with(b"\x7fELF");
        let clean = if is_binary { self.content.clone() } else { unix_text(&self.content) };
        let first_line =
            clean.split(|byte| *byte == b'\n').next().map(String::from_utf8_lossy).unwrap_or_default().into_owned();
        let copy = TemporaryFile(format!("{RUN_DIRECTORY}/script-{}", std::process::id()).into());
        let path = match self.path.filter(|_| clean == self.content) {
            Some(path) => path.to_owned(),
            None => {
                let path = copy.0.clone();
                blocking(move || files::write(&path, &clean, 0o700).map(|()| path)).await?
            }
        };
        // Through its interpreter, so that neither a missing execute bit nor a noexec mount matters.
        let interpreter = first_line.strip_prefix("#!").unwrap_or("/bin/sh").trim();
        let (program, option) =
            interpreter.split_once([' ', '\t']).map_or((interpreter, None), |(p, o)| (p, Some(o.trim())));
        let program = if is_binary { &path } else { Path::new(program) };
        // A shell holds the run's lock in the script's place, so that a daemon which the script leaves cannot keep it.
        let closing = lock::closing();
        let mut command = tokio::process::Command::new(BASH.find()?);
        command.args(["-c", &format!("\"$@\"{closing}; exit"), "pcboot"]).arg(program);
        if !is_binary {
            command.args(option).arg(&path);
        }
        command.args(self.args).envs(self.env.iter().cloned()).current_dir("/");
        let secrets = Secrets::new(self.args.iter().map(String::as_str));
        // At the limit the group is dropped, and so killed.
        let start = |command: &mut _| Ok(tokio::time::timeout(limit, Group::spawn(command)?.wait()));
        let log = |line: &str| tracing::debug!("| {line}");
        let (status, tail) = transcript::run(command, secrets, log, start).await.while_trying("start", program)?;
        Ok((status.ok().transpose().while_trying("wait for", program)?, tail))
    }
}

/// Drops a byte order mark and CRLF line ends, judging by the first line so that an embedded archive is left alone.
fn unix_text(content: &[u8]) -> Vec<u8> {
    let content = content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(content);
    let mut lines = content.split_inclusive(|byte| *byte == b'\n').peekable();
    if !lines.peek().is_some_and(|first| first.ends_with(b"\r\n")) {
        return content.into();
    }
    lines
        .flat_map(|line| line.strip_suffix(b"\r\n").map_or([line, b""], |text| [text, b"\n"]))
        .flatten()
        .copied()
        .collect()
}

struct TemporaryFile(PathBuf);

impl Drop for TemporaryFile {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}
