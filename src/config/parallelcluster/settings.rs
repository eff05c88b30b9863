//! Settings that are taken out as they are read, so that those which remain are the ones not carried over.

use serde_json::Value;

pub struct Settings(Value);

fn text(value: &Value) -> Option<String> {
    let text = match value {
        Value::String(text) => text.trim().to_owned(),
        Value::Number(_) | Value::Bool(_) => value.to_string(),
        Value::Array(items) => Vec::from_iter(items.iter().map(|item| text(item).unwrap_or_default())).join(","),
        Value::Null | Value::Object(_) => String::new(),
    };
    Some(text).filter(|text| !text.is_empty() && !text.eq_ignore_ascii_case("none"))
}

impl Settings {
    pub fn new(value: Value) -> Self {
        Self(value)
    }

    /// `path` is keys and indexes, with `/` between.
    pub fn peek(&self, path: &str) -> &Value {
        self.0.pointer(&format!("/{path}")).unwrap_or(&Value::Null)
    }

    pub fn take(&mut self, path: &str) -> Value {
        self.0.pointer_mut(&format!("/{path}")).map(Value::take).unwrap_or_default()
    }

    /// `None` for nothing, or `NONE`.
    pub fn text(&mut self, path: &str) -> Option<String> {
        text(&self.take(path))
    }

    pub fn flag(&mut self, path: &str) -> Option<bool> {
        self.text(path).map(|text| text.eq_ignore_ascii_case("true"))
    }

    /// A list with commas. Its blanks keep their places.
    pub fn list(&mut self, path: &str) -> Column {
        let all = self.text(path);
        Column(all.iter().flat_map(|all| all.split(',')).map(|item| text(&item.into())).collect())
    }

    /// The paths of a list's items.
    pub fn items(&self, path: &str) -> Vec<String> {
        (0..self.peek(path).as_array().map_or(0, Vec::len)).map(|index| format!("{path}/{index}")).collect()
    }

    /// The names of the settings that were not read, and say something. Their values may be secrets.
    pub fn unread(&self) -> Vec<String> {
        fn walk(value: &Value, name: String, found: &mut Vec<String>) {
            match value {
                Value::Object(map) => map.iter().for_each(|(key, item)| walk(item, format!("{name}.{key}"), found)),
                Value::Array(items) if items.iter().any(Value::is_object) => {
                    items.iter().enumerate().for_each(|(index, item)| walk(item, format!("{name}[{index}]"), found));
                }
                _ if text(value).is_some_and(|text| text != "false") => found.push(name.trim_start_matches('.').into()),
                _ => {}
            }
        }
        let mut found = Vec::new();
        walk(&self.0, String::new(), &mut found);
        found
    }
}

/// One of several lists that are matched by position.
pub struct Column(Vec<Option<String>>);

impl Column {
    /// Past its end it is blank.
    pub fn at(&self, index: usize) -> Option<&str> {
        self.0.get(index)?.as_deref()
    }

    pub fn is_true(&self, index: usize) -> bool {
        self.at(index).is_some_and(|text| text.eq_ignore_ascii_case("true"))
    }

    /// What is not blank, with its place.
    pub fn filled(&self) -> impl Iterator<Item = (usize, &str)> {
        (0..self.0.len()).filter_map(|index| Some((index, self.at(index)?)))
    }
}
