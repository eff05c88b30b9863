//! Following what a user's command prints.

use std::fs::File;
use std::io::{self, Read, Seek};
use std::time::Duration;

use super::command::tail;
use crate::config::Secrets;

const CHUNK: usize = 1 << 20;

/// It goes to a nameless file rather than a pipe, so that a daemon which the command starts neither holds pcboot up
/// nor dies when pcboot ends.
pub struct Transcript {
    reader: File,
    /// Read, and not yet logged.
    pending: Vec<u8>,
    secrets: Secrets,
    log: fn(&str),
    pub tail: String,
}

impl Transcript {
    /// Takes the command's stdout and stderr. `log` gets each line, without the secrets.
    pub fn attach(command: &mut tokio::process::Command, secrets: Secrets, log: fn(&str)) -> io::Result<Self> {
        // Not /tmp, which may be memory.
        let file = tempfile::Builder::new().prefix(".pcboot-output.").append(true).tempfile_in("/var/tmp")?;
        let (reader, writer) = (File::open(file.path())?, file.into_file());
        command.stdout(writer.try_clone()?).stderr(writer);
        Ok(Self { reader, pending: Vec::new(), secrets, log, tail: String::new() })
    }

    /// Logs the output as it comes, until `end` is over.
    pub async fn follow<T>(&mut self, end: impl Future<Output = T>) -> T {
        let mut end = std::pin::pin!(end);
        let result = loop {
            match tokio::time::timeout(Duration::from_millis(200), &mut end).await {
                Ok(result) => break result,
                Err(_) => self.catch_up(),
            };
        };
        while self.catch_up() {}
        self.pending.push(b'\n');
        self.catch_up();
        result
    }

    /// Logs whole lines. Returns whether there may be more.
    fn catch_up(&mut self) -> bool {
        // `echo >/dev/stderr` empties the file.
        if self.reader.metadata().map(|file| file.len()).ok() < self.reader.stream_position().ok() {
            let _ = self.reader.rewind();
        }
        let count = (&self.reader).take(CHUNK as u64).read_to_end(&mut self.pending).unwrap_or(0);
        let whole = self.pending.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
        let end = if self.pending.len() - whole >= CHUNK { self.pending.len() } else { whole };
        let text = String::from_utf8_lossy(&self.pending.drain(..end).collect::<Vec<_>>()).into_owned();
        let text = self.secrets.hide(&text);
        text.lines().filter(|line| !line.is_empty()).for_each(self.log);
        self.tail = tail(&format!("{}\n{text}", self.tail));
        count == CHUNK
    }
}
