//! The log of a guest's serial console, over all its boots.

use std::path::PathBuf;

use anyhow::{Result, anyhow};

#[derive(Clone)]
pub(super) struct Console(pub PathBuf);

impl Console {
    pub fn text(&self) -> String {
        // The file is missing only before QEMU has written anything.
        String::from_utf8_lossy(&std::fs::read(&self.0).unwrap_or_default()).replace('\r', "")
    }

    /// How many times the guest has announced that sshd is listening.
    pub fn ssh_starts(&self) -> usize {
        self.text().matches("lab: ssh is ready").count()
    }

    /// Adds the console's last lines to an error.
    pub fn explain<T>(&self, result: Result<T>) -> Result<T> {
        result.map_err(|error| {
            let text = self.text();
            let lines: Vec<_> = text.lines().collect();
            anyhow!("{error:#}\n--- end of the console\n{}", lines[lines.len().saturating_sub(40)..].join("\n"))
        })
    }
}
