//! This machine: its programs, files, mounts, services and device events.

pub mod activity;
pub mod command;
pub mod directory;
pub mod distro;
pub mod draft;
pub mod events;
pub mod files;
pub mod lock;
pub mod mounts;
pub mod programs;
pub mod retry;
pub mod script;
pub mod state;
pub mod systemd;
pub mod transcript;

/// What lasts for one boot.
pub const RUN_DIRECTORY: &str = "/run/pcboot";

/// Variables, such as a proxy's, for the calls of pcboot that systemd and Slurm make.
pub const ENVIRONMENT_FILE: &str = "/etc/pcboot/environment";

/// Runs blocking I/O off the runtime's thread, so that a dead disk cannot stop deadlines or signals.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    tokio::task::spawn_blocking(work).await.unwrap_or_else(|error| std::panic::resume_unwind(error.into_panic()))
}

/// This very program, for units and scripts to call.
pub fn own_path() -> std::path::PathBuf {
    std::env::current_exe().unwrap_or("/usr/bin/pcboot".into())
}

/// Looks a user up, in whatever directory the machine uses.
pub async fn user(name: &str) -> Option<nix::unistd::User> {
    let name = name.to_owned();
    blocking(move || nix::unistd::User::from_name(&name).ok().flatten()).await
}

/// The host name up to its first dot, which is the name that Slurm goes by.
pub fn short_host_name() -> String {
    let name = nix::unistd::gethostname().unwrap_or_default();
    name.to_string_lossy().split('.').next().unwrap_or_default().to_owned()
}
