//! Ways to run pcboot and to check what it said.

pub mod cluster;
pub mod controller;
pub mod helpers;
mod node;
mod sandbox;

pub use anyhow::Result;
pub use node::Node;
pub use sandbox::{Running, Sandbox};

use anyhow::Context;
use pcboot_lab::{Cloud, Output, Volume};

pub const BINARY: &str = env!("CARGO_BIN_EXE_pcboot");

pub trait Checks {
    /// Asserts exit code 0, and returns stdout.
    fn succeeds(&self) -> &str;

    /// Asserts the exit code, and that stderr has every one of `words`.
    fn fails(&self, code: i32, words: &[&str]);

    fn json(&self) -> serde_json::Value;

    /// Asserts that a run with `--json` succeeded and found nothing to do.
    fn changes_nothing(&self);
}

impl Checks for Output {
    #[track_caller]
    fn succeeds(&self) -> &str {
        assert_eq!(self.code, 0, "{}{}", self.stdout, self.stderr);
        &self.stdout
    }

    #[track_caller]
    fn fails(&self, code: i32, words: &[&str]) {
        assert_eq!(self.code, code, "{}{}", self.stdout, self.stderr);
        assert_has(&self.stderr, words);
    }

    #[track_caller]
    fn changes_nothing(&self) {
        self.succeeds();
        assert!(
            self.json()["steps"].as_array().unwrap().iter().all(|step| step["outcome"] == "unchanged"),
            "{}",
            self.stderr
        );
    }

    #[track_caller]
    fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|error| panic!("{error}: {}{}", self.stdout, self.stderr))
    }
}

#[track_caller]
pub fn assert_has(text: &str, words: &[&str]) {
    for word in words {
        assert!(text.contains(word), "`{word}` is missing from:\n{text}");
    }
}

/// One of several cases that share a boot.
pub fn case(name: &str, body: impl FnOnce() -> Result<()>) -> Result<()> {
    let start = std::time::Instant::now();
    println!("case: {name}");
    let result = std::panic::catch_unwind(std::panic::AssertUnwindSafe(body));
    if !matches!(result, Ok(Ok(()))) && std::env::var_os("PCBOOT_LAB_HOLD").is_some() {
        println!("failed, and holding its guests until interrupted: {result:?}");
        std::thread::park();
    }
    result.unwrap_or_else(|panic| std::panic::resume_unwind(panic)).context(name.to_owned())?;
    println!("  passed in {:.1} s", start.elapsed().as_secs_f64());
    Ok(())
}

/// What a resource of the stack `wx` has heard, as `STATUS id`, sorted.
pub fn heard(cloud: &Cloud, resource: &str) -> Vec<String> {
    let mut signals: Vec<_> =
        cloud.signals("wx", resource).iter().map(|s| format!("{} {}", s.status, s.unique_id)).collect();
    signals.sort();
    signals
}

/// A storage entry for one volume. `more` is further keys, each after a comma.
pub fn volume_entry(path: &str, volume: &Volume, more: &str) -> String {
    format!("  - {{path: {path}, volume: {}{more}}}\n", volume.id)
}

pub fn raid_entry(path: &str, level: u8, volumes: &[&Volume], more: &str) -> String {
    let ids: Vec<_> = volumes.iter().map(|volume| volume.id.as_str()).collect();
    format!("  - {{path: {path}, raid: {{level: {level}, volumes: [{}]}}{more}}}\n", ids.join(", "))
}

pub fn storage(entries: &[String]) -> String {
    format!("storage:\n{}", entries.concat())
}
