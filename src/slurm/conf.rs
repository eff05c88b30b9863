//! A slurm.conf and the files that it includes, in the order that Slurm reads them.

use std::path::{Path, PathBuf};

use super::syntax::{self, Statement};
use crate::config::Slurm;
use crate::failure::{Cause, Failure, Result};
use crate::host::files::Snapshot;
use crate::host::programs::SCONTROL;
use crate::host::{blocking, distro};

/// These stop a loop of includes, and one that fans out.
const MAX_DEPTH: usize = 16;
const MAX_FILES: usize = 20_000;

/// The configured file, or else where this Slurm looks.
pub fn path(slurm: &Slurm) -> PathBuf {
    let configured = slurm.conf.as_ref().map(|conf| conf.as_path().to_owned());
    configured.or_else(|| std::env::var_os("SLURM_CONF").map(PathBuf::from)).unwrap_or_else(default_path)
}

/// Where Slurm looks when nothing tells it otherwise.
pub fn default_path() -> PathBuf {
    // A Slurm built with a prefix, such as /opt/slurm, keeps its configuration under that prefix.
    let scontrol = SCONTROL.find().ok().and_then(|path| path.canonicalize().ok());
    let prefix = scontrol
        .as_deref()
        .and_then(|path| path.ancestors().nth(2))
        .filter(|prefix| ![Path::new("/"), Path::new("/usr")].contains(prefix));
    // A wrapper that someone has put on `PATH` is no sign of a prefix.
    let prefix =
        prefix.filter(|prefix| ["lib/slurm", "lib64/slurm"].iter().any(|plugins| prefix.join(plugins).is_dir()));
    prefix.map_or_else(|| distro::current().slurm_conf(), |prefix| prefix.join("etc/slurm.conf"))
}

#[derive(Debug, Clone)]
pub struct Conf {
    /// slurm.conf itself is the first.
    pub files: Vec<Snapshot>,
    pub(super) entries: Vec<Entry>,
}

#[derive(Debug, Clone)]
pub(super) struct Entry {
    pub file: usize,
    pub statement: Statement,
    /// The entry of slurm.conf's own `Include` that leads here.
    pub via: Option<usize>,
}

type Reader<'a> = &'a mut dyn FnMut(PathBuf) -> Result<Snapshot>;

impl Conf {
    /// `None` if there is no such file. The include `generated` reads as empty until it is written.
    pub async fn load(path: PathBuf, generated: PathBuf) -> Result<Option<Self>> {
        blocking(move || {
            let main = Snapshot::read(path)?;
            let mut read = |path: PathBuf| {
                let unwritten = (path == generated).then(Vec::new);
                Snapshot::read(path).map(|file| Snapshot { content: file.content.or(unwritten), ..file })
            };
            main.content.is_some().then(|| Self::parse(main, &mut read)).transpose()
        })
        .await
    }

    pub fn parse(main: Snapshot, read: Reader) -> Result<Self> {
        let mut conf = Self { files: Vec::new(), entries: Vec::new() };
        conf.add(main, None, 0, read)?;
        Ok(conf)
    }

    fn add(&mut self, snapshot: Snapshot, via: Option<usize>, depth: usize, read: Reader) -> Result<()> {
        let (file, statements) = (self.files.len(), syntax::statements(snapshot.bytes()));
        self.files.push(snapshot);
        for statement in statements {
            let (index, include) = (self.entries.len(), statement.include.clone());
            self.entries.push(Entry { file, statement, via });
            let Some(mut name) = include else { continue };
            if depth == MAX_DEPTH || self.files.len() == MAX_FILES {
                return Err(self.mistake(index, "its includes loop, or there are too many"));
            }
            if name.contains("%c") {
                name = name.replace("%c", &self.get("clustername").unwrap_or_default().to_ascii_lowercase());
            }
            // Older versions look beside the including file, newer ones beside slurm.conf.
            let beside = |file: usize| self.files[file].path.parent().unwrap_or(Path::new("/")).join(&name);
            let mut included = read(beside(file))?;
            if included.content.is_none() {
                included = read(beside(0))?;
            }
            if included.content.is_none() {
                return Err(self.mistake(index, &format!("the included file {name} does not exist")));
            }
            self.add(included, via.or(Some(index)), depth + 1, read)?;
        }
        Ok(())
    }

    pub fn path(&self) -> &Path {
        &self.files[0].path
    }

    /// A cluster-wide setting, by its key in lower case.
    pub fn get(&self, key: &str) -> Option<&str> {
        self.entries.iter().rev().find_map(|entry| entry.statement.get(key))
    }

    /// A setting as the files but this one have it. A partition's value is not the cluster's.
    pub fn get_outside(&self, key: &str, file: &Path) -> Option<&str> {
        let others = self.entries.iter().filter(|entry| self.files[entry.file].path != file);
        others
            .filter(|entry| entry.statement.get("partitionname").is_none())
            .rev()
            .find_map(|entry| entry.statement.get(key))
    }

    /// One of `SlurmctldParameters`: its value, or nothing for a flag.
    pub fn controller_option(&self, name: &str) -> Option<&str> {
        let mut options =
            self.get("slurmctldparameters")?.split(',').map(|option| option.split_once('=').unwrap_or((option, "")));
        options.find(|(option, _)| option.eq_ignore_ascii_case(name)).map(|(_, value)| value)
    }

    pub fn node_reg_mem_percent(&self) -> Option<u64> {
        self.controller_option("node_reg_mem_percent")?.parse().ok()
    }

    /// A port setting, or the first of its range.
    pub fn port(&self, key: &str) -> Option<u16> {
        self.get(key)?.split('-').next()?.parse().ok()
    }

    pub(super) fn mistake(&self, entry: usize, problem: &str) -> Failure {
        let Entry { file, statement, .. } = &self.entries[entry];
        let file = &self.files[*file];
        let line = file.bytes()[..statement.bytes.start].iter().filter(|byte| **byte == b'\n').count() + 1;
        Failure::new(Cause::SlurmConf, format!("{}, line {line}: {problem}.", file.path.display()))
            .fix("correct that line, then run again.")
    }
}

pub fn missing(path: &Path) -> Failure {
    Failure::new(Cause::SlurmConf, format!("{} does not exist.", path.display()))
        .fix("set `slurm.queues` to have pcboot write one, or `slurm.conf` to where yours is.")
}
