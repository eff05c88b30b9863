//! JSON as the helpers read and write it. CloudFormation hands over numbers and booleans as strings, and a file may not.

use std::io::{self, Write};

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::ser::{Formatter, PrettyFormatter, Serializer};

use super::mistake;
use crate::failure::Result;

pub const MAX_BYTES: usize = 64 << 20;

pub fn parse(origin: &str, bytes: &[u8]) -> Result<Value> {
    let value = match (bytes.len() <= MAX_BYTES).then(|| encoding_rs::UTF_8.decode(bytes)) {
        None => Err("it is larger than 64 MiB".into()),
        Some((.., true)) => Err("save it as UTF-8".into()),
        Some((text, ..)) => serde_json::from_str(&text).map_err(|error| error.to_string()),
    };
    value.map_err(|why| mistake(format!("Error decoding JSON from {origin}: {why}")))
}

/// What Python takes for false.
pub fn is_empty(value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Bool(flag) => !flag,
        Value::Number(number) => number.as_f64() == Some(0.0),
        Value::String(text) => text.is_empty(),
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => members.is_empty(),
    }
}

/// The value at a dotted path, in which `\.` is a dot.
pub fn at<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    let path = path.replace(r"\.", "\0");
    path.split_terminator('.').try_fold(value, |value, key| value.get(key.replace('\0', ".")))
}

fn write(value: &Value, formatter: impl Formatter) -> String {
    let mut bytes = Vec::new();
    value.serialize(&mut Serializer::with_formatter(&mut bytes, formatter)).expect("a value can be written to memory");
    let text = String::from_utf8_lossy(&bytes);
    if text.is_ascii() {
        return text.into();
    }
    let escape = |unit: u16| {
        u8::try_from(unit).ok().filter(u8::is_ascii).map_or(format!("\\u{unit:04x}"), |byte| char::from(byte).into())
    };
    text.encode_utf16().map(escape).collect()
}

/// In ASCII, with a space after each comma and colon.
pub fn one_line(value: &Value) -> String {
    struct Spaced;
    impl Formatter for Spaced {
        fn begin_array_value<W: ?Sized + Write>(&mut self, writer: &mut W, first: bool) -> io::Result<()> {
            writer.write_all(if first { b"" } else { b", " })
        }
        fn begin_object_key<W: ?Sized + Write>(&mut self, writer: &mut W, first: bool) -> io::Result<()> {
            self.begin_array_value(writer, first)
        }
        fn begin_object_value<W: ?Sized + Write>(&mut self, writer: &mut W) -> io::Result<()> {
            writer.write_all(b": ")
        }
    }
    write(value, Spaced)
}

pub fn indented(value: &Value) -> String {
    write(value, PrettyFormatter::with_indent(b"    "))
}

/// A string as it is, and anything else as JSON.
pub fn bare(value: &Value, otherwise: fn(&Value) -> String) -> String {
    value.as_str().map_or_else(|| otherwise(value), str::to_owned)
}

/// A string, a number or a boolean.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Text(pub String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::Array(_) | Value::Object(_) => {
                Err(D::Error::custom("expected text; a file's metadata cannot have functions such as Ref"))
            }
            Value::Null => Ok(Self::default()),
            scalar => Ok(Self(bare(&scalar, one_line))),
        }
    }
}

/// A list of texts, or one alone. Anything empty is an empty list.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Texts(pub Vec<String>);

impl<'de> Deserialize<'de> for Texts {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        let items = match Value::deserialize(deserializer)? {
            Value::Array(items) => items,
            one => vec![one],
        };
        let texts =
            items.into_iter().filter(|item| !is_empty(item)).map(|item| Text::deserialize(item).map(|text| text.0));
        texts.collect::<std::result::Result<_, _>>().map(Self).map_err(D::Error::custom)
    }
}

/// `true`, `yes`, `y` or `1`, in any case. Anything else is false.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Flag(pub bool);

impl<'de> Deserialize<'de> for Flag {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
        let word = bare(&Value::deserialize(deserializer)?, one_line).trim().to_ascii_lowercase();
        Ok(Self(["true", "yes", "y", "1"].contains(&&*word)))
    }
}
