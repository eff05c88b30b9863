//! From bytes to a checked config, or to an error that points at the line.

use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_saphyr::Error;

use super::check::{self, Mistake, StepNames};
use super::parallelcluster::{self, Dna};
use super::{Config, Target};
use crate::failure::{Cause, Failure, Result};
use crate::ids::NodeType;

pub const MAX_BYTES: usize = 1 << 20;

/// A config's text and where it came from.
pub struct Document {
    pub origin: String,
    pub text: String,
    too_large: bool,
}

impl Document {
    /// A reader need not supply more than one byte past [`MAX_BYTES`].
    pub fn new(origin: impl Into<String>, bytes: &[u8]) -> Self {
        let text = encoding_rs::UTF_8.decode(bytes).0.into_owned();
        Self { origin: origin.into(), text, too_large: bytes.len() > MAX_BYTES }
    }

    /// Whether this user-data is meant for pcboot, judged by its first line.
    pub fn names_pcboot(&self) -> bool {
        let interpreter = self.text.lines().next().and_then(|line| line.strip_prefix("#!"));
        interpreter.is_some_and(|line| line.split_whitespace().any(|word| word.rsplit('/').next() == Some("pcboot")))
    }

    /// `node_type`, when given, replaces the one in the text.
    pub fn parse(&self, node_type: Option<NodeType>, steps: StepNames) -> Result<Config> {
        if let Some(dna) = self.dna(node_type) {
            let (config, _) = dna.config().map_err(|why| parallelcluster::bad(self, why))?;
            return Self::generated(&self.origin, &config, steps);
        }
        let config: Option<Config> = self.read()?;
        let mut config = config.ok_or_else(|| Failure::new(Cause::BadConfig, format!("{} is empty.", self.origin)))?;
        if let Some(named) = config.node_type.filter(|named| node_type.is_some_and(|chosen| chosen != *named)) {
            config.signal.iter_mut().for_each(|target| _ = target.value.node_types.get_or_insert(vec![named]));
        }
        config.node_type = node_type.or(config.node_type);
        self.check_encoding(&config).and_then(|()| check::check(&config, steps)).map_err(|m| self.point_at(m))?;
        Ok(config)
    }

    fn read<T: DeserializeOwned>(&self) -> Result<T> {
        if self.too_large {
            return Err(Failure::new(Cause::BadConfig, format!("{} is larger than 1 MiB.", self.origin)));
        }
        read(&self.text).map_err(|error| self.point_at(explain(&error)))
    }

    pub(super) fn value(&self) -> Result<serde_json::Value> {
        self.read()
    }

    fn dna(&self, node_type: Option<NodeType>) -> Option<Dna> {
        let mut dna = Dna::of(&serde_json::from_str(&self.text).ok().filter(|_| !self.too_large)?)?;
        dna.node_type = node_type;
        Some(dna)
    }

    /// For ParallelCluster's dna.json, the cookbook's work that a run leaves undone.
    pub fn left_undone(&self) -> Vec<String> {
        self.dna(None).and_then(|dna| dna.config().ok()).map(|(_, undone)| undone).unwrap_or_default()
    }

    /// Checks a config that pcboot made from `origin`. Its lines would mean nothing to the user.
    pub fn generated(origin: &str, config: &serde_json::Value, steps: StepNames) -> Result<Config> {
        let checked = read(&config.to_string())
            .map_err(|error| explain(&error))
            .and_then(|config| check::check(&config, steps).map(|()| config));
        checked.map_err(|Mistake { message, .. }| {
            Self::new(origin, b"").point_at(Mistake { line: 0, message: message.replace(" on line 1", "") })
        })
    }

    /// Bytes that are not UTF-8 are harmless in a comment, but in a value they would name the wrong thing.
    fn check_encoding(&self, config: &Config) -> std::result::Result<(), Mistake> {
        let damaged = |text: &str| text.contains(char::REPLACEMENT_CHARACTER);
        if !damaged(&self.text) || !serde_json::to_string(config).is_ok_and(|values| damaged(&values)) {
            return Ok(());
        }
        let line = self.text.lines().position(|line| damaged(line.split('#').next().unwrap_or(line)));
        Err(Mistake { line: line.map_or(0, |index| index as u64 + 1), message: "save the file as UTF-8".into() })
    }

    /// The targets of a config that is otherwise unusable, so that the stack hears of it.
    pub fn salvage_targets(&self, chosen: Option<NodeType>) -> Vec<Target> {
        #[derive(Deserialize)]
        struct Section {
            node_type: Option<String>,
            signal: Vec<serde_json::Value>,
        }
        let mut lines = self.text.lines().skip_while(|line| !line.starts_with("signal:"));
        let heading = lines.next();
        let body = lines.take_while(|line| line.is_empty() || line.starts_with([' ', '-', '#']));
        let node_type = self.text.lines().find(|line| line.starts_with("node_type:"));
        let alone = node_type.into_iter().chain(heading).chain(body).collect::<Vec<_>>().join("\n");
        let Ok(Section { node_type, signal }) = read(&self.text).or_else(|_| read(&alone)) else {
            return Vec::new();
        };
        // A mistake in one target, even in its `count`, must not silence it or the others.
        let address = |target: &serde_json::Value| {
            let pick = |keys: &[&str]| {
                let known = keys.iter().filter_map(|key| Some((key.to_string(), target.get(key)?.clone())));
                serde_json::from_value::<Target>(known.collect::<serde_json::Map<_, _>>().into()).ok()
            };
            let keys = ["stack", "resource", "handle", "node_types", "count"];
            pick(&keys).or_else(|| pick(&keys[..4]))
        };
        let mut signal: Vec<_> = signal.iter().filter_map(address).collect();
        let named = node_type.and_then(|name| name.parse().ok());
        let own = chosen.or(named).unwrap_or(NodeType::Head);
        signal.retain(|target| {
            target.is_for(own) && (target.node_types.is_some() || named.is_none_or(|named| named == own))
        });
        signal
    }

    /// Whether a line follows an `args` key with no other key of the config between, so that it may be a secret.
    fn is_hook_argument(&self, line: u64) -> bool {
        let is_other_key = |text: &str| {
            let key = text.trim_start_matches([' ', '\t', '-', '{', '"']).split([':', '"']).next().unwrap_or_default();
            ["script", "timeout", "node_types", "on_start", "on_configured"].contains(&key)
                || text.starts_with(char::is_alphabetic)
        };
        let lines: Vec<_> = self.text.lines().take(line as usize).collect();
        let opening = lines.iter().rposition(|text| text.contains("args") || is_other_key(text));
        opening.is_some_and(|index| {
            index + 1 < lines.len() && lines[index].contains("args") && !lines[index].contains(']')
        })
    }

    fn point_at(&self, Mistake { line, message }: Mistake) -> Failure {
        if self.is_hook_argument(line) {
            let message =
                format!("{}, line {line}: `args` must be a list of text. Put each argument in quotes", self.origin);
            return Failure::new(Cause::BadConfig, message);
        }
        let message = hide_secrets(&message);
        match line.checked_sub(1).and_then(|index| self.text.lines().nth(index as usize)) {
            Some(text) => Failure::new(Cause::BadConfig, format!("{}, line {line}: {message}", self.origin))
                .detail(format!("{line} | {:.160}", hide_secrets(text).replace(char::is_control, " "))),
            None => Failure::new(Cause::BadConfig, format!("{}: {message}", self.origin)),
        }
    }
}

/// Errors reach logs and the console, so quoted text ends where a URL or a hook's arguments begin.
fn hide_secrets(text: &str) -> String {
    let ends = ["://", "args:", "args\":", "arg:", "arguments:"]
        .into_iter()
        .filter_map(|mark| Some(text.find(mark)? + mark.len()));
    ends.min().map_or_else(|| text.into(), |end| format!("{}…", &text[..end]))
}

fn read<T: DeserializeOwned>(text: &str) -> std::result::Result<T, Box<Error>> {
    let options = serde_saphyr::options! {
        coerce_quoted_scalars: true,
        reject_unsupported_tags: true,
        with_snippet: false,
        budget: serde_saphyr::budget! { max_depth: 16, max_nodes: 300_000, max_total_scalar_bytes: 4 * MAX_BYTES },
    };
    serde_saphyr::from_str_with_options(text, options).map_err(Box::new)
}

fn explain(error: &Error) -> Mistake {
    let line = error.location().map_or(0, |location| location.line());
    let message = match error.original_error() {
        Error::SerdeUnknownField { field, expected, .. } => check::unknown("key", field, expected),
        _ if error.budget_breach().is_some() => "the config nests too deeply, or its aliases expand too far".into(),
        other => {
            let text = other.render_with_formatter(&serde_saphyr::UserMessageFormatter);
            match text.rsplit_once(" at line ").map_or(text.as_str(), |(message, _)| message) {
                "expected mapping start" => "expected `key: value`, with an ordinary space after the colon".into(),
                "expected sequence start" => "expected a list, such as `[a, b]`".into(),
                "invalid u32" | "invalid u64" | "invalid usize" => "expected a whole number".into(),
                message => message.into(),
            }
        }
    };
    Mistake { line, message }
}
