//! `make bench`: times pcboot beside scripts that do the same work. `docs/performance.md` has the method.

mod cfn;
mod commands;
mod compute;
mod disks;
mod enclosure;
mod head;

use std::time::Duration;

use anyhow::{Context, Result};

/// Medians of `rounds` runs of each contender, taken in turn so that a busy machine slows them alike.
fn medians<const N: usize>(rounds: usize, mut run: impl FnMut(usize) -> Result<Duration>) -> Result<[Duration; N]> {
    let mut times = [const { Vec::new() }; N];
    for contender in (0..rounds).flat_map(|_| 0..N) {
        times[contender].push(run(contender)?);
    }
    Ok(times.map(|mut times| {
        times.sort();
        times[times.len() / 2]
    }))
}

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let binary = arguments.next().context("usage: bench PATH-TO-PCBOOT ROUNDS [PART...]")?;
    let rounds = arguments.next().context("how many rounds?")?.parse()?;
    let parts: Vec<_> = arguments.collect();
    let wanted = |part: &str| parts.is_empty() || parts.iter().any(|name| name == part);
    if wanted("commands") {
        enclosure::enclosed(&binary, "commands", || commands::report(&binary))?;
    }
    if wanted("cfn") {
        enclosure::enclosed(&binary, "cfn", || cfn::report(&binary))?;
    }
    for (part, members) in [("head-3", 2), ("head-6", 5), ("head-20", 19)] {
        if wanted(part) {
            head::report(&binary, rounds, members)?;
        }
    }
    if wanted("disks") {
        disks::report(&binary, rounds)?;
    }
    if wanted("compute") {
        compute::report(&binary, rounds)?;
    }
    if wanted("serial") {
        head::report_serial(&binary, rounds)?;
    }
    Ok(())
}
