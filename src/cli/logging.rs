//! Where progress goes: always stderr, and in a real run also the log file, the journal and the serial console.

use std::fs::File;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::sync::OnceLock;

use tracing::field::Field;
use tracing::{Event, Level, Subscriber, span};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::{Context, Layer, SubscriberExt};
use tracing_subscriber::registry::LookupSpan;

use super::progress::Progress;

pub const FILE: &str = "/var/log/pcboot.log";

/// Each is absent where the machine lacks it. A boot never fails for want of a log.
struct Lasting {
    file: Option<File>,
    console: Option<File>,
    journal: Option<tracing_journald::Layer>,
    /// As under a unit, where writing to both would show each line twice.
    stderr_is_journal: bool,
    progress: Option<Progress>,
}

static LASTING: OnceLock<Lasting> = OnceLock::new();

pub fn start() {
    // The SDK's own events can hold URLs and headers.
    let ours = Targets::new().with_target("pcboot", Level::DEBUG);
    let _ = tracing::subscriber::set_global_default(tracing_subscriber::registry().with(ours).with(Lines));
}

/// Adds the places that outlast the process. A dry run never calls this.
pub fn keep() {
    // Not blocking, so that a console with no reader cannot stall the boot.
    let console_flags = nix::libc::O_NOCTTY | nix::libc::O_NONBLOCK;
    LASTING.get_or_init(|| Lasting {
        file: File::options().create(true).append(true).mode(0o600).open(FILE).ok(),
        console: File::options().append(true).custom_flags(console_flags).open("/dev/console").ok(),
        ..journal_only()
    });
}

/// For a command that runs too often to fill a file or the console with.
pub fn keep_in_journal() {
    LASTING.get_or_init(journal_only);
}

fn journal_only() -> Lasting {
    Lasting {
        file: None,
        console: None,
        stderr_is_journal: nix::sys::stat::fstat(std::io::stderr())
            .is_ok_and(|stream| std::env::var("JOURNAL_STREAM") == Ok(format!("{}:{}", stream.st_dev, stream.st_ino))),
        progress: Progress::on_terminal(),
        journal: tracing_journald::layer().ok().map(|layer| layer.with_syslog_identifier("pcboot".into())),
    }
}

struct Lines;

struct StepName(String);

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Lines {
    fn on_new_span(&self, attributes: &span::Attributes<'_>, id: &span::Id, context: Context<'_, S>) {
        let mut name = String::new();
        attributes.record(&mut |_: &Field, value: &dyn std::fmt::Debug| name = format!("{value:?}").replace('"', ""));
        context.span(id).into_iter().for_each(|span| span.extensions_mut().insert(StepName(name.clone())));
        if let Some(journal) = LASTING.get().and_then(|lasting| lasting.journal.as_ref()) {
            journal.on_new_span(attributes, id, context);
        }
    }

    fn on_event(&self, event: &Event<'_>, context: Context<'_, S>) {
        let step = context.event_span(event).and_then(|span| Some(span.extensions().get::<StepName>()?.0.clone()));
        let mut message = String::new();
        event.record(&mut |_: &Field, value: &dyn std::fmt::Debug| message += &format!("{value:?}"));
        let line = step.as_ref().map_or_else(|| message.clone(), |step| format!("{step:14}{message}"));
        let is_progress = *event.metadata().level() <= Level::INFO;
        let print = || drop(std::io::stderr().write_all(format!("{line}\n").as_bytes()));
        match (LASTING.get(), step) {
            _ if !is_progress => {}
            (Some(Lasting { journal: Some(_), stderr_is_journal: true, .. }), _) => {}
            (Some(Lasting { progress: Some(progress), .. }), step) => {
                progress.show(step.as_deref(), event.metadata(), &message, print);
            }
            _ => print(),
        }
        let Some(Lasting { file, console, journal, .. }) = LASTING.get() else { return };
        if let Some(mut file) = file.as_ref() {
            let _ = file.write_all(format!("{:.3} {line}\n", jiff::Timestamp::now()).as_bytes());
        }
        if let Some(mut console) = console.as_ref().filter(|_| is_progress) {
            let _ = console.write_all(format!("pcboot: {line}\n").as_bytes());
        }
        if let Some(journal) = journal.as_ref().filter(|_| is_progress) {
            journal.on_event(event, context);
        }
    }
}
