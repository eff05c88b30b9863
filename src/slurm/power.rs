//! The settings and programs by which Slurm's power saving calls `pcboot fleet`.

use std::path::Path;
use std::time::Duration;

use super::control::Version;
use super::own::HEADING;
use crate::config::{Queue, Slurm};
use crate::host::ENVIRONMENT_FILE;

/// Slurm's programs take no arguments of their own, so each is a script, named `fleet-` and one of these.
pub const HOOKS: [&str; 2] = ["resume", "suspend"];

/// How long Slurm waits for a node: its boot's deadline, and time for EC2 and the kernel to get that far.
pub fn resume_timeout(boot: Duration) -> Duration {
    // Slurm keeps it in 16 bits.
    (boot + Duration::from_secs(600)).min(Duration::from_secs(65_000))
}

pub fn script_name(hook: &str) -> String {
    format!("fleet-{hook}")
}

/// Newer versions of Slurm pass on none of their own environment.
pub fn script(hook: &str, pcboot: &Path) -> String {
    let pcboot = pcboot.to_string_lossy().replace('\'', r"'\''");
    format!(
        "#!/bin/sh\n{HEADING}\nset -a\n[ ! -r {ENVIRONMENT_FILE} ] || . {ENVIRONMENT_FILE}\nexec '{pcboot}' fleet {hook} \"$1\"\n"
    )
}

/// The cluster-wide lines. `theirs` gives the administrator's value for a key, in lower case.
///
/// Without power saving, a controller that restarts forgets which cloud nodes are off, and stalls trying to resolve
/// their names. So where there is no fleet, it is turned on with nothing to do.
pub fn settings(
    slurm: &Slurm,
    boot: Duration,
    directory: &Path,
    theirs: impl Fn(&str) -> Option<String>,
) -> Vec<String> {
    if slurm.fleet().next().is_none() {
        return vec!["ResumeProgram=/bin/true".into(), "SuspendProgram=/bin/true".into()];
    }
    let [resume, suspend] = HOOKS.map(|hook| directory.join(script_name(hook)).display().to_string());
    let longer = theirs("resumetimeout").and_then(|seconds| seconds.parse().ok()).unwrap_or(0);
    let mut lines = vec![
        format!("ResumeProgram={resume}"),
        format!("SuspendProgram={suspend}"),
        format!("ResumeFailProgram={suspend}"),
        format!("ResumeTimeout={}", resume_timeout(boot).as_secs().max(longer)),
    ];
    // Slurm's own rates would take four minutes to start a thousand nodes, and seventeen to end them. A name rests for
    // two of `keep`'s rounds, so that a lost suspend is made good before the next power-up.
    let defaults = [("ResumeRate", 0), ("SuspendRate", 0), ("SuspendTimeout", 70)];
    let unset = defaults.into_iter().filter(|(key, _)| theirs(&key.to_ascii_lowercase()).is_none());
    lines.extend(unset.map(|(key, value)| format!("{key}={value}")));
    // By name: given a number, Slurm may keep nodes that are down and end those that work.
    let kept = slurm.fleet().filter(|queue| queue.min > 0).map(|queue| queue.host_list(queue.min));
    // Theirs first, since it may end with a number, which would take in the names before it.
    let kept: Vec<_> = theirs("suspendexcnodes").into_iter().chain(kept).collect();
    lines.extend((!kept.is_empty()).then(|| format!("SuspendExcNodes={}", kept.join(","))));
    lines
}

/// The line that an older Slurm needs, to show `keep` the nodes that are off.
pub fn unhiding(version: Version, private_data: Option<&str>) -> Option<String> {
    let is_hidden =
        version < Version(23, 2) && !private_data.is_some_and(|list| list.to_ascii_lowercase().contains("cloud"));
    is_hidden.then(|| format!("PrivateData={}", Vec::from_iter(private_data.into_iter().chain(["cloud"])).join(",")))
}

/// In seconds. Slurm has no word for never that leaves power saving on.
pub fn suspend_time(queue: &Queue) -> u64 {
    const TEN_YEARS: u64 = 315_360_000;
    if queue.launch_template.is_some() { queue.idle_time().as_secs().max(1) } else { TEN_YEARS }
}
