//! pcboot's own NFS exports file, and the server's table of what is in effect.

use std::collections::{BTreeMap, BTreeSet};

use uuid::Uuid;

use crate::host::mounts::{escape, unescape};

pub const PATH: &str = "/etc/exports.d/pcboot.exports";
/// The administrator's own.
pub const SYSTEM_PATH: &str = "/etc/exports";
/// What exportfs last gave the server.
pub const LIVE_TABLE: &str = "/var/lib/nfs/etab";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Share {
    pub path: String,
    pub clients: Vec<String>,
    /// Spelled as the live table spells them.
    pub options: Vec<String>,
}

impl Share {
    /// `volume` is the mount point at or above the path. The path is served only while something is mounted there.
    pub fn new(path: &str, clients: Vec<String>, read_only: bool, root_squash: bool, volume: Option<&str>) -> Self {
        let access = if read_only { "ro" } else { "rw" };
        let root = if root_squash { "root_squash" } else { "no_root_squash" };
        // A plain directory shares its filesystem with files that are not exported, so the server must check.
        let scope = if volume == Some(path) { "no_subtree_check" } else { "subtree_check" };
        let guard =
            volume.map(|volume| if volume == path { "mountpoint".into() } else { format!("mountpoint={volume}") });
        let options = [access, "sync", root, scope].into_iter().map(str::to_owned).chain(guard).chain([fsid(path)]);
        Self { path: path.into(), clients, options: options.collect() }
    }

    /// With these options in place of pcboot's, but for the one that guards against an empty mount point.
    pub fn with_options(mut self, options: &str) -> Self {
        self.options.retain(|option| option.starts_with("mountpoint"));
        self.options.extend(options.split(',').map(str::to_owned));
        self
    }

    /// Gives clients' root an identity of its own, which no one on the server has.
    pub fn with_root_as(mut self, id: u32) -> Self {
        self.options.extend([format!("anonuid={id}"), format!("anongid={id}")]);
        self
    }
}

/// Clients' file handles contain this. It depends on the path alone, so that they outlive device numbers, reboots
/// and the head itself.
fn fsid(path: &str) -> String {
    format!("fsid={}", Uuid::new_v5(&Uuid::NAMESPACE_URL, format!("pcboot:{path}").as_bytes()))
}

pub fn render(shares: &[Share]) -> String {
    let line = |share: &Share| {
        let options = share.options.join(",");
        let clients: String = share.clients.iter().map(|client| format!(" {client}({options})")).collect();
        format!("{}{clients}\n", escape(&share.path))
    };
    shares.iter().map(line).collect()
}

/// The shares of an exports file or table, taking each line's options from its first client.
pub fn shares(table: &str) -> Vec<Share> {
    let share = |line: &str| {
        let mut fields = line.split_ascii_whitespace();
        let path = fields.next().filter(|path| !path.starts_with('#')).map(unescape)?;
        let (clients, options): (Vec<_>, Vec<_>) =
            fields.filter_map(|field| field.strip_suffix(')')?.split_once('(')).unzip();
        let clients = clients.into_iter().map(str::to_owned).collect();
        Some(Share { path, clients, options: options.first()?.split(',').map(str::to_owned).collect() })
    };
    table.lines().filter_map(share).collect()
}

/// Whether an exports file or table has this path, however it spells it.
pub fn has(table: &str, path: &str) -> bool {
    let mut paths = table.lines().filter_map(|line| line.split_ascii_whitespace().next());
    paths.any(|found| std::path::Path::new(&unescape(found.trim_matches('"'))) == std::path::Path::new(path))
}

/// Options by path and client.
fn by_client(shares: &[Share]) -> BTreeMap<(&str, String), BTreeSet<&str>> {
    let entries =
        shares.iter().flat_map(|share| share.clients.iter().map(move |client| (share, client.to_ascii_lowercase())));
    entries
        .map(|(share, client)| ((share.path.as_str(), client), share.options.iter().map(String::as_str).collect()))
        .collect()
}

/// A path that the live table serves otherwise than `shares` say, or still serves for pcboot when they do not.
pub fn out_of_date(live_table: &str, shares: &[Share]) -> Option<String> {
    let served = self::shares(live_table);
    let (live, wanted) = (by_client(&served), by_client(shares));
    let missing = wanted.iter().find(|(key, options)| live.get(*key).is_none_or(|live| !options.is_subset(live)));
    let stale = || live.iter().find(|(key, options)| options.contains(&*fsid(key.0)) && !wanted.contains_key(*key));
    missing.or_else(stale).map(|((path, _), _)| path.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn shares() -> impl Strategy<Value = Vec<Share>> {
        let settings = (prop::collection::btree_set("10\\.[0-2]\\.0\\.0/16", 1..3), any::<[bool; 2]>());
        prop::collection::btree_map(r##"/shared(2| \*\(rw\)|"#\\)?"##, settings, 0..3).prop_map(|all| {
            let share = |(path, (clients, [read_only, squash])): (String, (BTreeSet<String>, [bool; 2]))| {
                Share::new(&path, clients.into_iter().collect(), read_only, squash, Some(&path))
            };
            all.into_iter().map(share).collect()
        })
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn a_table_is_up_to_date_exactly_when_it_holds_our_shares(served in shares(), wanted in shares()) {
            let table = format!("/theirs\t*(rw,fsid=1)\n{}", render(&served));
            prop_assert_eq!(out_of_date(&table, &wanted).is_none(), served == wanted);
            prop_assert_eq!(super::shares(&render(&served)), served);
        }
    }
}
