//! Carrying verdicts out in someone else's files, changing as little as possible.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use super::{Group, UNSET, Verdict, marker};
use crate::host::files::Edit;
use crate::ids::Mib;
use crate::slurm::conf::Conf;
use crate::slurm::memory::Choice;

pub fn edits(conf: &Conf, verdicts: &[(&Group, Verdict)]) -> Vec<Edit> {
    let mut splices = Splices::new(conf);
    for entry in conf.entries.iter().filter(|entry| marker::is_ours(&entry.statement)) {
        splices.by_file[entry.file].push((entry.statement.bytes.clone(), String::new()));
    }
    lower(&mut splices, verdicts);
    supply(&mut splices, verdicts);
    splices.finish()
}

/// Lowers a value where it stands, unless it is a default that other groups rely on.
fn lower(splices: &mut Splices, verdicts: &[(&Group, Verdict)]) {
    let mut users: HashMap<usize, usize> = HashMap::new();
    verdicts.iter().filter_map(|(group, _)| group.given).for_each(|(_, entry)| *users.entry(entry).or_default() += 1);
    for (group, verdict) in verdicts {
        let (Verdict::Lower(memory), Some((_, setter))) = (verdict, group.given) else { continue };
        let (setting, node) = (&splices.conf.entries[setter], &splices.conf.entries[group.entry]);
        let end = node.statement.end_of_text;
        match setting.statement.pair("realmemory").filter(|_| users[&setter] == 1) {
            Some(pair) => splices.by_file[setting.file].push((pair.value_bytes.clone(), memory.to_string())),
            None => splices.by_file[node.file].push((end..end, format!(" RealMemory={memory}"))),
        }
    }
}

/// Wraps each group that lacks a value in a pair of our lines. Where it can, it wraps slurm.conf's `Include`
/// instead, because tools regenerate included files; only groups that differ from that value are wrapped inside.
fn supply(splices: &mut Splices, verdicts: &[(&Group, Verdict)]) {
    let entries = &splices.conf.entries;
    let sets_default = |entry: &&crate::slurm::conf::Entry| {
        entry.statement.is_node_default()
            && !marker::is_ours(&entry.statement)
            && entry.statement.get("realmemory").is_some()
    };
    // Our closing line would undo a default set inside, and our opening line would reach a group with no value.
    let mut unwrappable: HashSet<_> = entries.iter().filter(sets_default).filter_map(|entry| entry.via).collect();
    let mut by_include: BTreeMap<Option<usize>, Vec<(&Group, &Choice)>> = BTreeMap::new();
    for (group, verdict) in verdicts {
        let via = entries[group.entry].via;
        match verdict {
            Verdict::Supply(choice) => by_include.entry(via).or_default().push((group, choice)),
            Verdict::Leave if group.given.is_none() => unwrappable.extend(via),
            Verdict::Leave | Verdict::Lower(_) => {}
        }
    }
    let mut wraps = Vec::new();
    for (via, groups) in by_include {
        let lowest = groups.iter().map(|(_, choice)| *choice).min_by_key(|choice| choice.memory);
        let outer = via.filter(|via| !unwrappable.contains(via)).zip(lowest);
        let (same, different): (Vec<_>, Vec<_>) =
            groups.iter().partition(|(_, choice)| outer.is_some_and(|(_, outer)| outer == *choice));
        if let Some((include, choice)) = outer {
            let names: Vec<_> = same.iter().map(|(group, _): &(&Group, &Choice)| group.names[0].as_str()).collect();
            wraps.push((include, marker::open(choice, &names), UNSET));
        }
        let around = outer.map_or(UNSET, |(_, choice)| choice.memory);
        wraps.extend(
            different.iter().map(|(group, choice)| (group.entry, marker::open(choice, &[&group.names[0]]), around)),
        );
    }
    wraps.sort();
    wraps.into_iter().for_each(|(entry, opening, restored)| splices.wrap(entry, &opening, restored));
}

/// Replacements of byte ranges, for each file.
struct Splices<'a> {
    conf: &'a Conf,
    by_file: Vec<Vec<(Range<usize>, String)>>,
}

impl<'a> Splices<'a> {
    fn new(conf: &'a Conf) -> Self {
        Self { conf, by_file: vec![Vec::new(); conf.files.len()] }
    }

    fn wrap(&mut self, entry: usize, opening: &str, restored: Mib) {
        let entry = &self.conf.entries[entry];
        let Range { start, end } = entry.statement.bytes;
        let file = self.conf.files[entry.file].bytes();
        let (text, first_line) = (&file[start..end], file.split_inclusive(|byte| *byte == b'\n').next());
        let newline = if first_line.is_some_and(|line| line.ends_with(b"\r\n")) { "\r\n" } else { "\n" };
        // At the end of a file, a line may be unfinished or may continue into nothing.
        let unfinished = if text.ends_with(b"\n") { "" } else { newline };
        let continued = if entry.statement.dangles { newline } else { "" };
        let splices = &mut self.by_file[entry.file];
        splices.push((start..start, format!("{opening}{newline}")));
        splices.push((end..end, format!("{unfinished}{continued}{}{newline}", marker::close(restored))));
    }

    fn finish(self) -> Vec<Edit> {
        let edit = |(file, mut splices): (&crate::host::files::Snapshot, Vec<(Range<usize>, String)>)| {
            splices.sort_by_key(|(range, _)| (range.start, range.end));
            let (mut content, mut done) = (Vec::new(), 0);
            for (range, text) in splices {
                content.extend(&file.bytes()[done..range.start]);
                content.extend(text.bytes());
                done = range.end;
            }
            content.extend(&file.bytes()[done..]);
            file.edit(content)
        };
        self.conf.files.iter().zip(self.by_file).filter_map(edit).collect()
    }
}
