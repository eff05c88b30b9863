//! One run of cfn-init: where it is in the metadata, and whether it only plans.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::auth::Authentication;
use crate::cfn::shell;
use crate::failure::{Failure, IoContext, Result};
use crate::host::command::Command;

pub struct Build {
    pub auth: Authentication,
    plan: Option<fn(&str)>,
    config: String,
    key: String,
    /// A directory on each filesystem that has been written to.
    written: BTreeMap<u64, PathBuf>,
    /// As the caller had it.
    pub umask: u32,
}

/// What one config has changed, for its services' triggers.
#[derive(Default)]
pub struct Changes {
    /// Sections and names.
    pub entries: BTreeSet<(&'static str, String)>,
    /// By manager.
    pub packages: BTreeMap<String, Vec<String>>,
}

impl Build {
    pub fn new(auth: Authentication, plan: Option<fn(&str)>) -> Self {
        use nix::sys::stat::{Mode, umask};
        // It can be read only by setting it.
        let mask = umask(Mode::all());
        umask(mask);
        Self { auth, plan, config: String::new(), key: String::new(), written: BTreeMap::new(), umask: mask.bits() }
    }

    pub fn enter(&mut self, config: &str) {
        (self.config, self.key) = (config.into(), String::new());
    }

    pub fn at(&mut self, section: &str, name: &str) {
        self.key = format!("{section} {name}").trim_end().into();
    }

    pub fn locate(&self, mut failure: Failure) -> Failure {
        failure.details.insert(0, format!("In config {}: {}", self.config, self.key));
        failure
    }

    pub fn is_dry(&self) -> bool {
        self.plan.is_some()
    }

    /// Announces a change, and returns whether to make it. Only a dry run shows `details`, which may hold secrets.
    pub fn proceeds(&self, summary: &str, details: impl FnOnce() -> Vec<String>) -> bool {
        match self.plan {
            Some(show) => {
                show(&format!("{}: {}: {summary}", self.config, self.key));
                details().iter().for_each(|line| show(&format!("  {line}")));
            }
            None => tracing::debug!("{}: {summary}", self.key),
        }
        !self.is_dry()
    }

    /// Runs one of the system's programs, which must succeed.
    pub async fn change(&self, command: Command, failure: impl Into<String>) -> Result<()> {
        let title = crate::config::Secrets::new([]).hide_in_log(&command.to_string());
        if self.proceeds(&title, Vec::new) {
            shell::run(&title, command.prepare()?).await?.or_fail(failure)
        } else {
            Ok(())
        }
    }

    pub fn wrote_in(&mut self, directory: &Path) -> Result<()> {
        self.written.insert(directory.metadata().while_trying("read", directory)?.dev(), directory.into());
        Ok(())
    }

    /// One sync for each filesystem, where one for each file would take most of the run.
    pub fn sync(&self) -> Result<()> {
        // A later command may have removed the directory.
        let mut open = self
            .written
            .values()
            .filter_map(|path| Some((path, path.ancestors().find_map(|above| File::open(above).ok())?)));
        open.try_for_each(|(path, directory)| nix::unistd::syncfs(directory).while_trying("sync", path))
    }
}
