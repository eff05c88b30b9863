//! `make bench`: times pcboot beside scripts that do the same work. `docs/performance.md` has the method.

mod cfn;
mod commands;
mod compute;
mod disks;
mod enclosure;
mod fleet;
mod head;
mod scratch;

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use pcboot_lab::InstanceSpec;

/// What the parts that boot guests are given.
struct Setting {
    binary: String,
    rounds: usize,
    cpus: u32,
}

impl Setting {
    fn instance(&self) -> InstanceSpec {
        InstanceSpec { cpus: self.cpus, ..Default::default() }
    }
}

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

type Part = fn(&Setting) -> Result<()>;

const PARTS: [(&str, Part); 11] = [
    ("commands", |setting| enclosure::enclosed(&setting.binary, "commands", commands::report)),
    ("fleet", |setting| enclosure::enclosed(&setting.binary, "fleet", fleet::report)),
    ("cfn", |setting| enclosure::enclosed(&setting.binary, "cfn", cfn::report)),
    ("head-3", |setting| head::report(setting, 2)),
    ("head-6", |setting| head::report(setting, 5)),
    ("head-20", |setting| head::report(setting, 19)),
    ("serial", head::report_serial),
    ("whole", head::report_whole),
    ("disks", disks::report),
    ("scratch", scratch::report),
    ("compute", compute::report),
];

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let mut next = || arguments.next().context("usage: bench PATH-TO-PCBOOT ROUNDS CPUS [PART...]");
    let setting = Setting { binary: next()?, rounds: next()?.parse()?, cpus: next()?.parse()? };
    let (wanted, names) = (Vec::from_iter(arguments), PARTS.map(|(name, _)| name));
    ensure!(wanted.iter().all(|name| names.contains(&&**name)), "the parts are {}", names.join(", "));
    let mut parts = PARTS.iter().filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|other| other == name));
    parts.try_for_each(|(_, report)| report(&setting))
}
