//! Services, through systemctl.

use std::path::{Path, PathBuf};

use super::command::{Command, tail};
use super::programs::{JOURNALCTL, SYSTEMCTL};
use crate::failure::{Cause, Failure, Result};

pub fn systemctl<T: std::fmt::Display>(args: impl IntoIterator<Item = T>) -> Command {
    Command::new(SYSTEMCTL).args(args)
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Unit {
    pub name: &'static str,
    pub active: bool,
    /// Not running and not about to.
    pub stopped: bool,
    pub needs_enabling: bool,
    /// Its files have changed since systemd read them, as when a run was killed before it could reload.
    pub needs_reload: bool,
}

impl Unit {
    pub async fn observe(name: &'static str) -> Result<Self> {
        let shown = systemctl(["show", "--property=ActiveState,UnitFileState,NeedDaemonReload", name]).run().await?;
        let has = |property: &str| shown.lines().any(|line| line == property);
        Ok(Self {
            name,
            active: has("ActiveState=active"),
            stopped: has("ActiveState=inactive") || has("ActiveState=failed"),
            needs_reload: has("NeedDaemonReload=yes"),
            // The state is empty for a unit whose file is still to be written.
            needs_enabling: has("UnitFileState=disabled") || has("UnitFileState="),
        })
    }
}

/// The unit's last log lines.
pub async fn journal(unit: &str) -> String {
    let command = Command::new(JOURNALCTL).args(["--boot", "--lines=12", "--output=cat", "--unit", unit]);
    tail(&command.run().await.unwrap_or_default())
}

/// A failure that carries the unit's log, since systemctl itself only points at it.
pub async fn failure(unit: &str, message: impl Into<String>) -> Failure {
    Failure::new(Cause::ServiceFailed, message)
        .detail(journal(unit).await)
        .fix(format!("see `journalctl -u {unit}`, then run again."))
}

/// Where pcboot keeps a unit of its own.
pub fn unit_file(unit: &str) -> PathBuf {
    Path::new("/etc/systemd/system").join(unit)
}

/// A command line for a unit that calls this very program.
pub fn call_pcboot(arguments: &str) -> String {
    format!("{} {arguments}", quote(super::own_path().display()))
}

/// Where pcboot keeps its additions to a unit.
pub fn drop_in(unit: &str) -> PathBuf {
    unit_file(&format!("{unit}.d/pcboot.conf"))
}

/// Whether systemd has read the unit with pcboot's drop-in. It reads a unit afresh while nothing refers to it.
pub async fn has_drop_in(unit: &str) -> Result<bool> {
    let shown = systemctl(["show", "--property=DropInPaths", unit]).run().await?;
    Ok(shown.split(['=', ' ', '\n']).any(|path| drop_in(unit) == Path::new(path)))
}

/// One section of a unit file, or nothing if it has no lines.
pub fn section(name: &str, lines: impl IntoIterator<Item = String>) -> String {
    let body: String = lines.into_iter().map(|line| line + "\n").collect();
    if body.is_empty() { body } else { format!("[{name}]\n{body}") }
}

/// Text as one word of a unit file's setting.
pub fn quote(text: impl std::fmt::Display) -> String {
    format!("\"{}\"", text.to_string().replace('\\', "\\\\").replace('"', "\\\"").replace('%', "%%"))
}

/// The name of the unit that mounts `path`, by the rules of systemd.unit(5).
pub fn mount_unit(path: &str) -> String {
    let escaped = path.trim_matches('/').bytes().enumerate().map(|(index, byte)| match byte {
        b'/' => "-".to_owned(),
        b'.' if index > 0 => ".".to_owned(),
        b':' | b'_' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => char::from(byte).to_string(),
        _ => format!("\\x{byte:02x}"),
    });
    escaped.chain([".mount".to_owned()]).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn mount_units_are_named_as_systemd_escape_names_them() {
        assert_eq!(super::mount_unit("/shared"), "shared.mount");
        assert_eq!(super::mount_unit("/.a/my data-1.0"), r"\x2ea-my\x20data\x2d1.0.mount");
    }
}
