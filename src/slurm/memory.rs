//! The rule that turns reports and estimates into one RealMemory value.

use serde::{Deserialize, Serialize};

use super::reports::Report;
use crate::ids::{InstanceType, Mib};

/// What an instance type can be expected to report.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Estimate {
    pub instance_type: InstanceType,
    pub memory: Mib,
}

impl Estimate {
    /// The kernel and firmware keep some of the advertised memory, and a larger share of a small machine's.
    pub fn new(instance_type: InstanceType, advertised: Mib) -> Self {
        let memory = Mib(advertised.percent(95).0.saturating_sub(256)).max(advertised.percent(75));
        Self { instance_type, memory }
    }

    /// Why a node of this type cannot really have reported this, if it cannot.
    pub fn objection(&self, report: &Report) -> Option<String> {
        let Self { instance_type, memory } = self;
        let applies = report.instance_type.as_ref().is_none_or(|reported| reported == instance_type);
        let why = || format!("{} MiB is over 10% below the {memory} MiB expected of {instance_type}", report.memory);
        (applies && report.memory < memory.percent(90)).then(why)
    }
}

/// The share of its configured memory, in percent, below which Slurm drains a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tolerance(pub u64);

impl Tolerance {
    pub fn drains(self, reported: Mib, configured: Mib) -> bool {
        u128::from(reported.0) * 100 < u128::from(configured.0) * u128::from(self.0)
    }
}

/// A value that pcboot chose, with what it needs to choose the next.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Choice {
    pub memory: Mib,
    pub measured: bool,
    pub estimate: Option<Estimate>,
}

/// Nodes of one type differ by about 1%, so the lowest seen so far needs a margin.
pub fn with_margin(lowest: Mib) -> Mib {
    lowest.percent(98)
}

/// Once measured, a value moves only down, and only when a node would otherwise drain, so it never oscillates.
pub fn choose(
    previous: Option<&Choice>,
    estimate: Option<Estimate>,
    lowest: Option<Mib>,
    tolerance: Tolerance,
) -> Option<Choice> {
    let (memory, measured) = match (previous, lowest) {
        (Some(old), Some(lowest)) if old.measured && !tolerance.drains(lowest, old.memory) => (old.memory, true),
        (Some(old), Some(lowest)) if lowest >= old.memory => (with_margin(lowest).max(old.memory), true),
        (_, Some(lowest)) => (with_margin(lowest), true),
        (Some(old), None) if old.measured => (old.memory, true),
        (_, None) => (estimate.as_ref()?.memory, false),
    };
    Some(Choice { memory, measured, estimate })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn estimate(advertised: u64) -> Estimate {
        Estimate::new("m5.large".parse().unwrap(), Mib(advertised))
    }

    #[test]
    fn estimates_stay_below_what_real_instances_report() {
        for (advertised, measured) in [(512, 423), (1024, 920), (4096, 3691), (16384, 15516), (65536, 62818)] {
            assert!(estimate(advertised).memory <= Mib(measured));
        }
        assert_eq!(estimate(65536).memory, Mib(62003));
    }

    #[test]
    fn a_first_report_at_or_above_the_estimate_never_lowers_it() {
        let first = choose(None, Some(estimate(65536)), None, Tolerance(100));
        let after = |report| choose(first.as_ref(), None, Some(Mib(report)), Tolerance(100)).unwrap().memory;
        assert_eq!([after(63622), after(62100), after(60000)], [Mib(62349), Mib(62003), Mib(58800)]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn a_measured_value_never_rises_and_never_drains_a_node(
            reports in prop::collection::vec(900..1100_u64, 1..20),
            tolerance in prop::sample::select(vec![Tolerance(90), Tolerance(100)]),
        ) {
            let mut previous: Option<Choice> = None;
            for report in reports.into_iter().map(Mib) {
                let next = choose(previous.as_ref(), None, Some(report), tolerance).unwrap();
                prop_assert!(!tolerance.drains(report, next.memory));
                if let Some(old) = previous {
                    prop_assert!(next.memory == old.memory || tolerance.drains(report, old.memory));
                    prop_assert!(next.memory <= old.memory);
                }
                previous = Some(next);
            }
        }
    }
}
