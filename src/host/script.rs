//! Running a user's script.

use std::fs::{self, File};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;
use std::time::Duration;

use super::command::{Group, tail};
use super::programs::BASH;
use super::{RUN_DIRECTORY, blocking, files, lock};
use crate::config::Secrets;
use crate::failure::{IoContext, Result};

pub struct Script<'a> {
    /// Where it is on this machine, if it is.
    pub path: Option<&'a Path>,
    pub content: Vec<u8>,
    pub args: &'a [String],
    pub env: &'a [(&'static str, String)],
}

/// What a script has printed.
pub struct Transcript {
    reader: File,
    /// Read, and not yet logged.
    pending: Vec<u8>,
    secrets: Secrets,
    pub tail: String,
}

impl Script<'_> {
    /// Runs it for at most `limit`. No status means that it was killed at the limit.
    pub async fn run(self, limit: Duration) -> Result<(Option<ExitStatus>, Transcript)> {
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
        let closing = lock::inherited().map(|descriptor| format!(" {descriptor}>&-")).unwrap_or_default();
        let mut command = tokio::process::Command::new(BASH.find()?);
        command.args(["-c", &format!("\"$@\"{closing}; exit"), "pcboot"]).arg(program);
        if !is_binary {
            command.args(option).arg(&path);
        }
        let (output, mut transcript) = Transcript::open(self.args)?;
        command.args(self.args).envs(self.env.iter().cloned()).current_dir("/");
        command.stdout(output.try_clone().while_trying("start", program)?).stderr(output);
        let mut group = Group::spawn(&mut command).while_trying("start", program)?;
        let status = tokio::select! {
            status = tokio::time::timeout(limit, group.child.wait()) => status.ok(),
            () = transcript.follow() => None,
        };
        drop(group);
        while transcript.catch_up() {}
        transcript.pending.push(b'\n');
        transcript.catch_up();
        Ok((status.transpose().while_trying("wait for", program)?, transcript))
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

impl Transcript {
    /// A nameless file rather than a pipe, so that a daemon which the script starts outlives pcboot.
    fn open(args: &[String]) -> Result<(File, Self)> {
        use std::os::unix::fs::OpenOptionsExt;
        let file = TemporaryFile(format!("/var/log/.pcboot-output-{}", std::process::id()).into());
        let writer =
            File::options().create(true).append(true).mode(0o600).open(&file.0).while_trying("create", &file.0)?;
        let reader = File::open(&file.0).while_trying("open", &file.0)?;
        let secrets = Secrets::new(args.iter().map(String::as_str));
        Ok((writer, Self { reader, pending: Vec::new(), secrets, tail: String::new() }))
    }

    async fn follow(&mut self) {
        let mut ticks = tokio::time::interval(Duration::from_millis(200));
        loop {
            ticks.tick().await;
            self.catch_up();
        }
    }

    /// Logs whole lines, without the script's arguments. Returns whether there may be more.
    fn catch_up(&mut self) -> bool {
        const CHUNK: usize = 1 << 20;
        let count = (&self.reader).take(CHUNK as u64).read_to_end(&mut self.pending).unwrap_or(0);
        let whole = self.pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
        let end = if self.pending.len() - whole >= CHUNK { self.pending.len() } else { whole };
        let text = String::from_utf8_lossy(&self.pending.drain(..end).collect::<Vec<_>>()).into_owned();
        let text = self.secrets.hide(&text);
        text.lines().filter(|line| !line.is_empty()).for_each(|line| tracing::debug!("| {line}"));
        self.tail = tail(&format!("{}\n{text}", self.tail));
        count == CHUNK
    }
}
