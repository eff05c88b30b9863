//! What the unit tests share.

use proptest::test_runner::{Config, RngSeed};

/// Property tests explore the same inputs on every machine.
pub fn seeded() -> Config {
    Config { cases: 256, rng_seed: RngSeed::Fixed(0x7063_626f_6f74), failure_persistence: None, ..Config::default() }
}
