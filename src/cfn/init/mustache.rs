//! Mustache, as the original renders it. No maintained library escapes the same characters, or has the same idea of false.

use serde_json::Value;

use crate::cfn::json;

/// For a template, and for its output.
pub const MAX_BYTES: usize = 64 << 20;
const MAX_DEPTH: usize = 32;
/// Nested lists can repeat without writing anything. A template gets this many steps, and one for each of its bytes.
const SPARE_STEPS: usize = 1_000_000;

enum Part<'a> {
    Text(&'a str),
    Variable { name: &'a str, escaped: bool },
    Section { name: &'a str, inverted: bool, body: Vec<Part<'a>> },
}

struct Parser<'a> {
    text: &'a str,
    at: usize,
    open: &'a str,
    close: &'a str,
}

impl<'a> Parser<'a> {
    /// The text up to the next tag, and that tag's sign and name.
    fn next(&mut self) -> (&'a str, Option<(char, &'a str)>) {
        let (text, from) = (self.text, self.at);
        let found = text[from..].find(self.open).and_then(|offset| {
            let (start, inside) = (from + offset, &text[from + offset + self.open.len()..]);
            let sign = inside.trim_start().chars().next().filter(|sign| "#^/!>={&".contains(*sign));
            let inside = sign.map_or(inside, |_| &inside.trim_start()[1..]);
            let closer = [
                if sign == Some('{') {
                    "}"
                } else if sign == Some('=') {
                    "="
                } else {
                    ""
                },
                self.close,
            ]
            .concat();
            let (name, after) = inside.split_once(&closer)?;
            Some((start, sign.unwrap_or(' '), name.trim(), text.len() - after.len()))
        });
        let Some((mut start, sign, name, mut end)) = found else {
            self.at = text.len();
            return (&text[from..], None);
        };
        // A tag that prints nothing takes its line with it, if it is alone there.
        let indent = from + text[from..start].trim_end_matches([' ', '\t']).len();
        let line_end = ["\r\n", "\n", "\r"].into_iter().find(|ending| text[end..].starts_with(ending));
        if "#^/!>=".contains(sign)
            && (indent == 0 || text[..indent].ends_with(['\n', '\r']))
            && (line_end.is_some() || end == text.len())
        {
            (start, end) = (indent, end + line_end.map_or(0, str::len));
        }
        self.at = end;
        (&text[from..start], Some((sign, name)))
    }

    fn parts(&mut self, section: Option<&str>, depth: usize) -> Result<Vec<Part<'a>>, String> {
        let mut parts = Vec::new();
        loop {
            let (text, tag) = self.next();
            parts.push(Part::Text(text));
            match tag {
                None => return section.map_or(Ok(parts), |name| Err(format!("the section {name} is not closed"))),
                Some(('/', name)) if section == Some(name) => return Ok(parts),
                Some(('/', name)) => return Err(format!("the section {name} is not open")),
                Some(('#' | '^', _)) if depth == MAX_DEPTH => {
                    return Err(format!("sections nest over {MAX_DEPTH} deep"));
                }
                Some((sign @ ('#' | '^'), name)) => {
                    parts.push(Part::Section { name, inverted: sign == '^', body: self.parts(Some(name), depth + 1)? });
                }
                Some(('=', pair)) => match pair.split_whitespace().collect::<Vec<_>>()[..] {
                    [open, close] => (self.open, self.close) = (open, close),
                    _ => return Err(format!("`{pair}` is not two delimiters")),
                },
                Some(('!' | '>', _)) => {}
                Some((sign, name)) => parts.push(Part::Variable { name, escaped: sign == ' ' }),
            }
        }
    }
}

fn look_up<'v>(name: &str, scopes: &[&'v Value]) -> Option<&'v Value> {
    if name == "." {
        return scopes.last().copied();
    }
    let mut keys = name.split('.');
    let first = keys.next()?;
    keys.try_fold(scopes.iter().rev().find_map(|scope| scope.get(first))?, |value, key| value.get(key))
}

struct Output {
    text: String,
    steps_left: usize,
}

impl Output {
    fn write(&mut self, parts: &[Part], scopes: &mut Vec<&Value>) -> Result<(), String> {
        for part in parts {
            let steps_left = self.steps_left.checked_sub(1).filter(|_| self.text.len() <= MAX_BYTES);
            self.steps_left = steps_left.ok_or("it expands too far")?;
            match part {
                Part::Text(text) => self.text += text,
                Part::Variable { name, escaped } => {
                    let text = match look_up(name, scopes) {
                        None | Some(Value::Null) => String::new(),
                        Some(Value::Bool(flag)) => if *flag { "True" } else { "False" }.into(),
                        Some(value) => json::bare(value, json::one_line),
                    };
                    let escape = |text: String| {
                        text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('"', "&quot;")
                    };
                    self.text += &if *escaped { escape(text) } else { text };
                }
                Part::Section { name, inverted, body } => {
                    match look_up(name, scopes).filter(|value| !json::is_empty(value)) {
                        None if *inverted => self.write(body, scopes)?,
                        Some(value) if !inverted => {
                            for item in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
                                scopes.push(item);
                                self.write(body, scopes)?;
                                scopes.pop();
                            }
                        }
                        _ => {}
                    }
                }
            }
        }
        Ok(())
    }
}

pub fn render(template: &str, context: &Value) -> Result<String, String> {
    let (parts, mut output) = (
        Parser { text: template, at: 0, open: "{{", close: "}}" }.parts(None, 0)?,
        Output { text: String::new(), steps_left: SPARE_STEPS + template.len() },
    );
    output.write(&parts, &mut vec![context]).map(|()| output.text)
}
