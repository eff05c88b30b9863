//! Following what a user's command prints.

use std::io;
use std::process::Stdio;

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe::{self, Receiver};
use tokio::process::Command;

use super::command::tail;
use super::lock;
use super::programs::BASH;
use crate::config::Secrets;

/// The most that a pipe holds, and the longest line that is logged whole.
const CHUNK: usize = 1 << 20;

/// Runs a command, and gives `log` each line of its stdout and stderr, without the secrets. `start` spawns it and
/// returns the wait for its end. The result is what that wait gave, and the last lines.
pub async fn run<F: Future>(
    mut command: Command,
    secrets: Secrets,
    log: fn(&str),
    start: impl FnOnce(&mut Command) -> io::Result<F>,
) -> io::Result<(F::Output, String)> {
    let (writer, pipe) = pipe::pipe()?;
    let writer = writer.into_blocking_fd()?;
    let end = start(command.stdout(writer.try_clone()?).stderr(writer))?;
    // It holds the pipe open.
    drop(command);
    Transcript { pipe, pending: Vec::new(), secrets, log, tail: String::new() }.follow(end).await
}

struct Transcript {
    pipe: Receiver,
    /// Read, and not yet logged.
    pending: Vec<u8>,
    secrets: Secrets,
    log: fn(&str),
    tail: String,
}

impl Transcript {
    /// Logs the output as it comes, until `end` is over. Returns that, and the last lines.
    async fn follow<T>(mut self, end: impl Future<Output = T>) -> io::Result<(T, String)> {
        let (mut end, mut buffer, mut is_open) = (std::pin::pin!(end), vec![0; CHUNK], true);
        let result = loop {
            tokio::select! {
                result = &mut end => break result,
                count = self.pipe.read(&mut buffer), if is_open => {
                    let count = count?;
                    is_open = count > 0;
                    self.take(&buffer[..count]);
                }
            }
        };
        let count = nix::unistd::read(&self.pipe, &mut buffer).unwrap_or(0);
        self.take(&buffer[..count]);
        self.take(b"\n");
        if nix::unistd::read(&self.pipe, &mut buffer) != Ok(0) {
            // The command left a daemon, which must neither hold pcboot up nor die of a closed pipe when pcboot ends.
            let mut drain = Command::new(BASH.find().map_err(|failure| io::Error::other(failure.message))?);
            drain.args(["-c", &format!("cat <&0{} &", lock::closing())]).current_dir("/").process_group(0);
            drain.stdin(self.pipe.into_blocking_fd()?).stdout(Stdio::null()).stderr(Stdio::null()).status().await?;
        }
        Ok((result, self.tail))
    }

    /// Logs whole lines.
    fn take(&mut self, bytes: &[u8]) {
        let known = self.pending.len();
        self.pending.extend(bytes);
        let whole = bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| known + last + 1);
        let end = if self.pending.len() - whole >= CHUNK { self.pending.len() } else { whole };
        let text = String::from_utf8_lossy(&self.pending.drain(..end).collect::<Vec<_>>()).into_owned();
        let text = self.secrets.hide(&text);
        text.lines().filter(|line| !line.is_empty()).for_each(self.log);
        self.tail = tail(&format!("{}\n{text}", self.tail));
    }
}
