//! The one error type: a short cause for stack events, a sentence for people, and what to do next.

use std::fmt;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

pub type Result<T> = std::result::Result<T, Failure>;

macro_rules! causes {
    ($($variant:ident = $name:literal,)*) => {
        /// Why something failed. Run records store these names, so none is ever renamed or removed.
        #[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
        pub enum Cause {
            $(#[serde(rename = $name)] $variant,)*
        }

        impl Cause {
            #[cfg(test)]
            const ALL: &[Cause] = &[$(Cause::$variant,)*];

            pub fn name(self) -> &'static str {
                match self {
                    $(Cause::$variant => $name,)*
                }
            }
        }
    };
}

causes! {
    BadConfig = "bad-config",
    BadUsage = "bad-usage",
    NotRoot = "not-root",
    MissingProgram = "missing-program",
    CommandFailed = "command-failed",
    FileError = "file-error",
    DiskFull = "disk-full",
    ReadOnly = "read-only-filesystem",
    Deadline = "deadline",
    Interrupted = "interrupted",
    Panic = "panic",
    Locked = "another-run",
    NoRun = "no-run",
    NoMetadata = "metadata-unreachable",
    NoCredentials = "no-credentials",
    AccessDenied = "access-denied",
    AwsUnreachable = "aws-unreachable",
    AwsError = "aws-error",
    DownloadFailed = "download-failed",
    VolumeNotFound = "volume-not-found",
    VolumeInUse = "volume-in-use",
    VolumeUnusable = "volume-unusable",
    WrongZone = "wrong-zone",
    AttachmentLimit = "attachment-limit",
    AttachStuck = "attach-stuck",
    NotAttached = "not-attached",
    KmsKeyUnusable = "kms-key-unusable",
    UnknownContent = "unknown-content",
    DiskBusy = "disk-busy",
    DiskChanged = "disk-changed",
    ArrayMismatch = "array-mismatch",
    ArrayBroken = "array-broken",
    MountConflict = "mount-conflict",
    MountFailed = "mount-failed",
    NameUnresolved = "name-does-not-resolve",
    ServerUnreachable = "server-unreachable",
    NotExported = "not-exported",
    HeadNotReady = "head-not-ready",
    StateDirectory = "state-directory",
    MungeKey = "munge-key",
    DuplicateNode = "duplicate-node",
    UnknownNode = "unknown-node",
    WrongHardware = "wrong-hardware",
    NodeNotReady = "node-not-ready",
    GpuDriver = "gpu-driver",
    FabricManager = "fabric-manager",
    HookFailed = "hook-failed",
    ServiceFailed = "service-failed",
    SlurmConf = "slurm-conf",
    LaunchFailed = "launch-failed",
    SignalUndelivered = "signal-undelivered",
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub cause: Cause,
    /// One sentence that names the resource. Stack events cut long text, so this comes first.
    pub message: String,
    pub details: Vec<String>,
    pub fix: Option<String>,
}

impl Failure {
    pub fn new(cause: Cause, message: impl Into<String>) -> Self {
        Self { cause, message: message.into(), details: Vec::new(), fix: None }
    }

    pub fn detail(mut self, text: impl AsRef<str>) -> Self {
        self.details.extend(text.as_ref().lines().filter(|line| !line.trim().is_empty()).map(str::to_owned));
        self
    }

    pub fn fix(mut self, fix: impl Into<String>) -> Self {
        self.fix = Some(fix.into());
        self
    }

    /// Restates a low-level failure in the user's terms, keeping its words as detail.
    pub fn because(self, inner: &Failure) -> Self {
        self.detail(&inner.message).detail(inner.details.join("\n"))
    }

    pub fn io(verb: &str, path: impl AsRef<Path>, error: &io::Error) -> Self {
        let message = format!("cannot {verb} {}: {error}.", path.as_ref().display());
        match error.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => {
                Self::new(Cause::DiskFull, message).fix("free some space on that filesystem, then run again.")
            }
            io::ErrorKind::ReadOnlyFilesystem => Self::new(Cause::ReadOnly, message)
                .fix("see `dmesg` for why it is read-only, remount it writable, then run again."),
            _ => Self::new(Cause::FileError, message),
        }
    }

    /// 2 for a mistake that stopped pcboot before it changed anything, otherwise 1.
    pub fn exit_code(&self) -> u8 {
        if matches!(self.cause, Cause::BadConfig | Cause::BadUsage | Cause::NotRoot) { 2 } else { 1 }
    }

    /// The whole report, as `attach failed [cause]: …`.
    pub fn report(&self, what: &str) -> String {
        format!("{what} failed {self}")
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "[{}]: {}", self.cause.name(), self.message)?;
        self.details.iter().try_for_each(|line| write!(f, "\n  {line}"))?;
        self.fix.iter().try_for_each(|fix| write!(f, "\n  Fix: {fix}"))
    }
}

impl std::error::Error for Failure {}

/// Names the file behind an I/O error.
pub trait IoContext<T> {
    fn while_trying(self, verb: &str, path: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: Into<io::Error>> IoContext<T> for std::result::Result<T, E> {
    fn while_trying(self, verb: &str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|error| Failure::io(verb, path, &error.into()))
    }
}

/// Joins items with commas, for messages.
pub fn list<T: fmt::Display>(items: impl IntoIterator<Item = T>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cause_has_a_row_in_the_troubleshooting_table() {
        let page = include_str!("../docs/troubleshooting.md");
        let missing: Vec<_> = Cause::ALL.iter().filter(|c| !page.contains(&format!("| `{}` |", c.name()))).collect();
        assert!(missing.is_empty(), "{missing:?}");
    }

    #[test]
    fn every_cause_fits_a_signal_id() {
        let prefix = "i-0123456789abcdef0-on-configured-";
        assert!(Cause::ALL.iter().all(|cause| prefix.len() + cause.name().len() <= 64));
    }
}
