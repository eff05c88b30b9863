//! The helpers' log files in /var/log.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::{Mutex, PoisonError};

use jiff::tz::TimeZone;
use tracing::field::Field;
use tracing::{Event, Level, Subscriber};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};

/// The target of events that belong in the log of commands and their output.
pub const COMMANDS: &str = "pcboot::commands";
const MAX_BYTES: u64 = 5 << 20;
const KEPT: u32 = 5;

struct Logs {
    main: &'static str,
    verbose: bool,
    zone: TimeZone,
    /// Each with its length. One that cannot be opened is `None`.
    open: Mutex<HashMap<&'static str, Option<(File, u64)>>>,
}

/// `main` is a file's name, without `.log`.
pub fn start(main: &'static str, verbose: bool) {
    // Not by the zone's name, which would mean searching the whole database.
    let zone = fs::read("/etc/localtime").ok().and_then(|bytes| TimeZone::tzif("local", &bytes).ok());
    let logs = Logs { main, verbose, zone: zone.unwrap_or(TimeZone::UTC), open: Mutex::default() };
    let ours = Targets::new().with_target("pcboot", Level::DEBUG);
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(ours).with(logs));
}

fn open(name: &str) -> io::Result<(File, u64)> {
    let path =
        |number: u32| format!("/var/log/{name}.log{}", if number > 0 { format!(".{number}") } else { String::new() });
    if fs::metadata(path(0)).is_ok_and(|file| file.len() >= MAX_BYTES) {
        (0..KEPT).rev().for_each(|number| drop(fs::rename(path(number), path(number + 1))));
    }
    let file = File::options().create(true).append(true).mode(0o644).open(path(0))?;
    let length = file.metadata()?.len();
    Ok((file, length))
}

impl<S: Subscriber> Layer<S> for Logs {
    fn on_event(&self, event: &Event<'_>, _: Context<'_, S>) {
        let (level, target) = (*event.metadata().level(), event.metadata().target());
        let (name, process) = match target {
            COMMANDS => ("cfn-init-cmd", format!("P{} ", std::process::id())),
            _ if target.starts_with("pcboot::aws") => ("cfn-wire", String::new()),
            _ if level == Level::DEBUG && !self.verbose => return,
            _ => (self.main, String::new()),
        };
        let now = self.zone.to_datetime(jiff::Timestamp::now());
        let level = if level == Level::WARN { "WARNING" } else { level.as_str() };
        let mut line = format!("{} {process}[{level}] ", now.strftime("%F %T,%3f"));
        event.record(&mut |_: &Field, value: &dyn std::fmt::Debug| line += &format!("{value:?}\n"));
        let mut logs = self.open.lock().unwrap_or_else(PoisonError::into_inner);
        logs.retain(|_, log| log.as_ref().is_none_or(|(_, length)| *length < MAX_BYTES));
        let _ = match logs.entry(name).or_insert_with(|| open(name).ok()) {
            Some((file, length)) => file.write_all(line.as_bytes()).map(|()| *length += line.len() as u64),
            None if name == self.main => io::stderr().write_all(line.as_bytes()),
            None => Ok(()),
        };
    }
}
