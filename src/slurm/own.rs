//! The slurm.conf and cgroup.conf that pcboot writes where there is none.

use std::net::IpAddr;
use std::path::Path;

use super::conf::Conf;
use super::control::Version;
use crate::config::Settings;

pub const HEADING: &str = "# pcboot writes this file from its config, and undoes any other change to it.";
pub const SPOOL: &str = "/var/spool/slurmd";

pub const SLURM_CONF: &str = "slurm.conf";
pub const NODES_CONF: &str = "nodes.conf";
pub const CGROUP_CONF: &str = "cgroup.conf";
pub const GRES_CONF: &str = "gres.conf";
pub const PROLOG: &str = "prolog";

pub fn is_ours(conf: &Conf) -> bool {
    conf.files[0].bytes().starts_with(HEADING.as_bytes())
}

pub struct Site<'a> {
    pub cluster: &'a str,
    pub head: IpAddr,
    /// Where these files are, on every node.
    pub directory: &'a Path,
    pub state: &'a Path,
    pub version: Version,
}

pub fn slurm_conf(site: &Site, settings: &Settings) -> String {
    let at = |name: &str| site.directory.join(name).display().to_string();
    let fixed = [
        ("SlurmUser", "slurm"),
        ("AuthType", "auth/munge"),
        ("SlurmdSpoolDir", SPOOL),
        ("SlurmctldParameters", "cloud_reg_addrs,node_reg_mem_percent=100"),
        ("ReturnToService", "2"),
        ("SelectType", "select/cons_tres"),
        ("SelectTypeParameters", "CR_CPU_Memory"),
        ("ProctrackType", "proctrack/cgroup"),
        ("TaskPlugin", "task/cgroup,task/affinity"),
        ("LaunchParameters", "enable_nss_slurm"),
        // A job keeps slurmd's unlimited locked memory, which EFA needs, whatever the submitting shell has.
        ("PropagateResourceLimitsExcept", "MEMLOCK"),
        // Nodes do not know one another's addresses, so they must not be asked to pass messages on.
        ("TreeWidth", "65533"),
        ("PrologFlags", "Alloc"),
    ];
    let mut ours = vec![
        ("ClusterName", site.cluster.to_ascii_lowercase()),
        // Slurm reads `localhost` as whatever the machine is called, so a new host name does not stop the controller.
        ("SlurmctldHost", format!("localhost({})", site.head)),
        ("StateSaveLocation", site.state.display().to_string()),
        ("Prolog", at(PROLOG)),
    ];
    ours.extend(fixed.map(|(key, value)| (key, value.to_owned())));
    // Later versions show cloud nodes that are off without being asked.
    ours.extend((site.version < Version(23, 2)).then(|| ("PrivateData", "cloud".into())));
    format!("{HEADING}\n{}\nInclude {}\n", with_settings(ours, settings).join("\n"), at(NODES_CONF))
}

pub fn cgroup_conf() -> String {
    format!("{HEADING}\nConstrainCores=yes\nConstrainDevices=yes\nConstrainRAMSpace=yes\nConstrainSwapSpace=yes\n")
}

/// Gives a job's nodes one another's names. A prolog that fails would drain the node.
pub fn prolog() -> String {
    format!("#!/bin/sh\n{HEADING}\nPATH=/usr/local/bin:/usr/bin:/bin timeout 20 pcboot refresh\nexit 0\n")
}

/// `Key=value` for our settings and the user's. Theirs replace ours, except that they add to a list of options.
pub fn with_settings(ours: Vec<(&str, String)>, theirs: &Settings) -> Vec<String> {
    const LISTS: [&str; 4] = ["SlurmctldParameters", "LaunchParameters", "PrologFlags", "PrivateData"];
    let mut all = ours;
    for (key, value) in theirs {
        match all.iter_mut().find(|(own, _)| own.eq_ignore_ascii_case(key)) {
            Some((own, list)) if LISTS.contains(own) => {
                let name = |option: &str| option.split('=').next().unwrap_or(option).to_ascii_lowercase();
                let kept = list.split(',').filter(|option| value.split(',').all(|given| name(given) != name(option)));
                *list = kept.chain([&**value]).collect::<Vec<_>>().join(",");
            }
            Some((_, old)) => *old = value.to_string(),
            None => all.push((key, value.to_string())),
        }
    }
    all.iter().map(|(key, value)| format!("{key}={}", quote(value))).collect()
}

fn quote(value: &str) -> String {
    let escaped = value.replace('\\', "\\\\").replace('#', "\\#");
    if value.contains(char::is_whitespace) { format!("\"{escaped}\"") } else { escaped }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_setting_replaces_ours_or_adds_to_our_list() {
        let theirs = [
            ("treewidth", "30"),
            ("SlurmctldParameters", "node_reg_mem_percent=90,enable_configless"),
            ("KillWait", "9"),
        ];
        let theirs = theirs.map(|(key, value)| (key.parse().unwrap(), value.parse().unwrap())).into();
        let ours = vec![
            ("TreeWidth", "65533".into()),
            ("SlurmctldParameters", "cloud_reg_addrs,node_reg_mem_percent=100".into()),
        ];
        assert_eq!(
            with_settings(ours, &theirs),
            [
                "TreeWidth=30",
                "SlurmctldParameters=cloud_reg_addrs,node_reg_mem_percent=90,enable_configless",
                "KillWait=9"
            ]
        );
    }
}
