//! The lines that pcboot adds to someone else's slurm.conf. Their comments are all the state that it keeps.

use crate::ids::Mib;
use crate::slurm::memory::{Choice, Estimate};
use crate::slurm::syntax::Statement;

const PREFIX: &str = "pcboot:";

pub fn is_ours(statement: &Statement) -> bool {
    statement.is_node_default() && statement.comment.starts_with(PREFIX)
}

/// Sets a value for the groups that follow, each named by its first node.
pub fn open(choice: &Choice, groups: &[&str]) -> String {
    let basis = if choice.measured { "measured" } else { "estimated" };
    let estimate = choice.estimate.iter().map(|e| format!(" type={} estimate={}", e.instance_type, e.memory));
    line(choice.memory, &format!("{basis} for={}{}", groups.join(","), estimate.collect::<String>()))
}

/// Puts back the value that was in force, so that ours reaches no other group.
pub fn close(restored: Mib) -> String {
    line(restored, "end")
}

fn line(memory: Mib, note: &str) -> String {
    format!("NodeName=DEFAULT RealMemory={memory} # {PREFIX} {note}")
}

/// What an opening line records, for each group that it names.
pub fn choices(statement: &Statement) -> Vec<(String, Choice)> {
    let field = |key: &str| statement.comment.split_whitespace().find_map(|word| word.strip_prefix(key));
    let estimate = || {
        Some(Estimate { instance_type: field("type=")?.parse().ok()?, memory: Mib(field("estimate=")?.parse().ok()?) })
    };
    let recorded = || {
        let memory = Mib(statement.get("realmemory").filter(|_| is_ours(statement))?.parse().ok()?);
        let choice = Choice { memory, measured: field("measured").is_some(), estimate: estimate() };
        Some(field("for=")?.split(',').map(|name| (name.to_owned(), choice.clone())).collect())
    };
    recorded().unwrap_or_default()
}
