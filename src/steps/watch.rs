//! The units by which the head acts on its nodes' reports.

use std::path::Path;

use crate::host::systemd;

pub const TRIGGER: &str = "pcboot-watch.path";

/// The doorbell is a level and not an edge, so a ring during the service starts it again. The pause lets nodes
/// that boot together share one pass.
/// Of pcboot's `commands`, only the last one's failure counts.
pub fn texts(doorbell: &Path, commands: &[&str]) -> [String; 2] {
    let (quoted, doorbell) = (systemd::quote(doorbell.display()), doorbell.display().to_string().replace('%', "%%"));
    let description = "Description=Act on what Slurm's nodes report";
    let line = |(index, command): (usize, &&str)| {
        format!("ExecStart={}{}\n", if index + 1 < commands.len() { "-" } else { "" }, systemd::call_pcboot(command))
    };
    let path = format!(
        "[Unit]\n{description}\nDefaultDependencies=no\nAfter=basic.target\nConflicts=shutdown.target\nBefore=shutdown.target\n\
         [Path]\nDirectoryNotEmpty={doorbell}\n[Install]\nWantedBy=multi-user.target\n"
    );
    let service = format!(
        "[Unit]\n{description}\nAfter=slurmctld.service\n[Service]\nType=oneshot\nStartLimitInterval=0\nExecStart=/bin/sleep 1\n\
         ExecStart=/usr/bin/find {quoted} -mindepth 1 -delete\n{}",
        String::from_iter(commands.iter().enumerate().map(line))
    );
    [path, service]
}
