//! On a terminal, one live line for each step.

use std::collections::HashMap;
use std::io::IsTerminal;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use indicatif::{MultiProgress, ProgressBar, ProgressStyle};
use tracing::{Level, Metadata};

use crate::engine::STEP_ENDED;

pub struct Progress {
    all: MultiProgress,
    steps: Mutex<HashMap<String, ProgressBar>>,
}

impl Progress {
    /// `None` where stderr is not a terminal that can redraw.
    pub fn on_terminal() -> Option<Self> {
        let all = MultiProgress::new();
        (std::io::stderr().is_terminal() && !all.is_hidden()).then(|| Self { all, steps: Mutex::default() })
    }

    /// Shows one log event. `print` writes it as a lasting line.
    pub fn show(&self, step: Option<&str>, event: &Metadata, message: &str, print: impl FnOnce()) {
        match step {
            Some(step) if event.name() == STEP_ENDED => self.end(step),
            Some(step) if *event.level() == Level::INFO => return self.update(step, message),
            _ => {}
        }
        self.all.suspend(print);
    }

    fn update(&self, step: &str, doing: &str) {
        let mut steps = self.steps.lock().unwrap_or_else(PoisonError::into_inner);
        let line = steps.entry(step.into()).or_insert_with(|| {
            let style = ProgressStyle::with_template("{prefix:14}{spinner} {elapsed:>3} {wide_msg}")
                .expect("the template is valid");
            let line = self.all.add(ProgressBar::new_spinner().with_style(style).with_prefix(step.to_owned()));
            line.enable_steady_tick(Duration::from_millis(100));
            line
        });
        line.set_message(doing.to_owned());
    }

    fn end(&self, step: &str) {
        if let Some(line) = self.steps.lock().unwrap_or_else(PoisonError::into_inner).remove(step) {
            line.finish_and_clear();
            self.all.remove(&line);
        }
    }
}
