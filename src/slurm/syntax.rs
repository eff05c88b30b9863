//! The statements of one slurm.conf file, with their places in its bytes.

use std::ops::Range;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Statement {
    /// Whole lines, continuations included.
    pub bytes: Range<usize>,
    /// Just past the last character that is not space or comment.
    pub end_of_text: usize,
    pub pairs: Vec<Pair>,
    pub include: Option<String>,
    pub comment: String,
    /// It ends the file with a backslash, so that it would take in a line added after it.
    pub dangles: bool,
    pub has_open_quote: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Pair {
    /// In lower case.
    pub key: String,
    pub value: String,
    pub value_bytes: Range<usize>,
}

impl Statement {
    /// The last one wins.
    pub fn pair(&self, key: &str) -> Option<&Pair> {
        self.pairs.iter().rev().find(|pair| pair.key == key)
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.pair(key).map(|pair| pair.value.as_str())
    }

    /// The value of a leading `NodeName`.
    pub fn node_names(&self) -> Option<&str> {
        self.pairs.first().filter(|pair| pair.key == "nodename").map(|pair| pair.value.as_str())
    }

    pub fn is_node_default(&self) -> bool {
        self.node_names().is_some_and(|names| names.eq_ignore_ascii_case("default"))
    }
}

/// A byte of a statement, and its offset in the file.
type Placed = (u8, usize);

pub fn statements(content: &[u8]) -> Vec<Statement> {
    let (mut result, mut text) = (Vec::new(), Vec::<Placed>::new());
    let (mut start, mut offset) = (0, 0);
    for line in content.split_inclusive(|byte| *byte == b'\n') {
        // `#` starts a comment even inside quotes, unless a backslash escapes it.
        let mut escaped = false;
        let mut is_comment = |byte: &u8| {
            let was_escaped = escaped;
            escaped = *byte == b'\\' && !was_escaped;
            *byte == b'#' && !was_escaped
        };
        let (code, comment) = line.split_at(line.iter().position(&mut is_comment).unwrap_or(line.len()));
        let code = code.trim_ascii_end();
        let continued = code.iter().rev().take_while(|byte| **byte == b'\\').count() % 2 == 1;
        text.extend(code[..code.len() - usize::from(continued)].iter().copied().zip(offset..));
        offset += line.len();
        if !continued || offset == content.len() {
            result.extend(statement(&text, start..offset, comment, continued));
            text.clear();
            start = offset;
        }
    }
    result
}

fn string(text: &[Placed]) -> String {
    String::from_utf8_lossy(&text.iter().map(|(byte, _)| *byte).collect::<Vec<_>>()).into_owned()
}

/// Splits off the bytes at the front that `matches` accepts.
fn take<'a>(text: &mut &'a [Placed], matches: impl Fn(u8) -> bool) -> &'a [Placed] {
    let (taken, rest) = text.split_at(text.iter().position(|(byte, _)| !matches(*byte)).unwrap_or(text.len()));
    *text = rest;
    taken
}

fn statement(mut text: &[Placed], bytes: Range<usize>, comment: &[u8], dangles: bool) -> Option<Statement> {
    let space = |byte: u8| byte.is_ascii_whitespace();
    let end_of_text = text.iter().rev().find(|(byte, _)| !space(*byte))?.1 + 1;
    let (mut pairs, mut include, mut has_open_quote) = (Vec::new(), None, false);
    while !text.is_empty() {
        take(&mut text, space);
        let key = string(take(&mut text, |byte| !space(byte) && byte != b'=')).to_ascii_lowercase();
        take(&mut text, space);
        if take(&mut text, |byte| byte == b'=').is_empty() {
            if key == "include" && pairs.is_empty() {
                include = Some(string(take(&mut text, |byte| !space(byte))));
            }
            continue;
        }
        take(&mut text, space);
        let quoted = text.split_first().filter(|((byte, _), _)| *byte == b'"').map(|(_, rest)| rest);
        text = quoted.unwrap_or(text);
        let value = take(&mut text, |byte| if quoted.is_some() { byte != b'"' } else { !space(byte) });
        has_open_quote |= take(&mut text, |byte| byte == b'"').is_empty() && quoted.is_some();
        let value_bytes = value.first().zip(value.last()).map_or(0..0, |(first, last)| first.1..last.1 + 1);
        pairs.push(Pair { key, value: string(value), value_bytes });
    }
    let comment = String::from_utf8_lossy(comment).trim_start_matches('#').trim().to_owned();
    Some(Statement { bytes, end_of_text, pairs, include, comment, dangles, has_open_quote })
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    #[test]
    fn quotes_spaces_case_comments_and_continuations_read_as_slurm_reads_them() {
        let text = "# only a comment \\\nnodename = n[1-2] Feature=\"a b\" \\\r\n  REALMEMORY=\"64\" # RealMemory=1\r\n\
                    Comment=a\\#b\nINCLUDE  other.conf";
        let [node, comment, include] = &statements(text.as_bytes())[..] else { panic!("three statements") };
        assert_eq!((node.node_names(), node.get("feature")), (Some("n[1-2]"), Some("a b")));
        assert_eq!(&text[node.pair("realmemory").unwrap().value_bytes.clone()], "64");
        assert_eq!(node.comment, "RealMemory=1");
        assert_eq!(comment.get("comment"), Some("a\\#b"));
        assert_eq!(include.include.as_deref(), Some("other.conf"));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]
        #[test]
        fn statements_never_overlap_or_leave_the_file(text in r##"([a= "#\\\r\né]|include|NodeName){0,40}"##) {
            let mut end = 0;
            for statement in statements(text.as_bytes()) {
                prop_assert!(end <= statement.bytes.start && statement.end_of_text <= statement.bytes.end);
                prop_assert!(statement.pairs.iter().all(|pair| pair.value_bytes.end <= statement.end_of_text));
                end = statement.bytes.end;
            }
            prop_assert!(end <= text.len());
        }
    }
}
