//! Hiding a config's secrets in text that other programs wrote.

use super::{Address, Config, Event};

const HIDDEN: &str = "(hidden)";
/// Shorter arguments are too common as ordinary text to be worth hiding.
const SHORTEST: usize = 6;

/// Longest first, so that none is left half hidden by a shorter one inside it.
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn new<'a>(texts: impl IntoIterator<Item = &'a str>) -> Self {
        let mut all: Vec<_> =
            texts.into_iter().flat_map(str::lines).filter(|text| text.len() >= SHORTEST).map(str::to_owned).collect();
        all.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Self(all)
    }

    /// Every hook's arguments and every handle, whichever node type they are for.
    pub fn of(config: &Config) -> Self {
        let hooks = config.hooks.iter().flat_map(|hooks| Event::ALL.into_iter().flat_map(|event| hooks.at(event)));
        let handles = config.signal.iter().filter_map(|target| match &target.address {
            Address::Handle(url) => Some(url.expose()),
            Address::Resource { .. } => None,
        });
        Self::new(hooks.flat_map(|hook| &hook.args).map(String::as_str).chain(handles))
    }

    pub fn hide(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, HIDDEN))
    }

    /// Also hides any URL's query, and any value whose name suggests a secret.
    pub fn hide_in_log(&self, text: &str) -> String {
        let word = |word: &str| {
            let lower = word.to_ascii_lowercase();
            let query = lower.find("://").and_then(|start| Some(start + lower[start..].find('?')?));
            let names = |(at, _): &(usize, &str)| {
                ["pass", "secret", "token"]
                    .iter()
                    .any(|name| lower[..*at].rsplit([',', '=']).next().is_some_and(|key| key.contains(name)))
            };
            match query.or(lower.match_indices('=').find(names).map(|(at, _)| at)) {
                Some(mark) => format!("{}{HIDDEN}{}", &word[..=mark], &word[word.trim_end().len()..]),
                None => word.to_owned(),
            }
        };
        self.hide(text).split_inclusive(char::is_whitespace).map(word).collect()
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_log_keeps_its_shape_and_loses_its_secrets() {
        let log = "got hunter2-token from https://a/b?X-Amz-Signature=1\n//s /m cifs rw,password=x,uid=1 0 0\nStoragePass=y a=b\n";
        assert_eq!(
            super::Secrets::new(["hunter2-token", "a"]).hide_in_log(log),
            "got (hidden) from https://a/b?(hidden)\n//s /m cifs rw,password=(hidden) 0 0\nStoragePass=(hidden) a=b\n"
        );
    }
}
