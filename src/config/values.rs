//! The scalar types of a config, each as forgiving as it can be without guessing.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::path::Path;
use std::time::Duration;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{self, Deserializer};
use serde::{Deserialize, Serialize, Serializer};

use crate::ids::{checked_string, word, written_as};

/// A value and the line that it was read from, so that later checks can point at it.
#[derive(Debug, Clone)]
pub struct At<T> {
    pub value: T,
    pub line: u64,
}

impl<T> Deref for At<T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.value
    }
}

impl<T: PartialEq> PartialEq for At<T> {
    fn eq(&self, other: &Self) -> bool {
        self.value == other.value
    }
}

impl<T: fmt::Display> fmt::Display for At<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.value.fmt(f)
    }
}

impl<T: Serialize> Serialize for At<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.value.serialize(serializer)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for At<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let spanned = serde_saphyr::Spanned::deserialize(deserializer)?;
        Ok(Self { value: spanned.value, line: spanned.referenced.line() })
    }
}

impl<T: JsonSchema> JsonSchema for At<T> {
    fn schema_name() -> Cow<'static, str> {
        T::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        T::json_schema(generator)
    }
}

/// Reads a key with nothing after it, as left by commenting out its contents, as empty.
pub fn or_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(deserializer: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(deserializer)?.unwrap_or_default())
}

/// Reads a section that is there but empty as one with every default.
pub fn present<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(d: D) -> Result<Option<T>, D::Error> {
    or_default(d).map(Some)
}

pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// `false`, or `true` for the default settings, or the settings.
#[derive(Debug, Clone, PartialEq)]
pub struct Switch<T>(pub Option<T>);

impl<T: JsonSchema> JsonSchema for Switch<T> {
    fn schema_name() -> Cow<'static, str> {
        T::schema_name() + "OrBoolean"
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({"anyOf": [{"type": "boolean"}, generator.subschema_for::<T>()]})
    }
}

impl<T: Serialize> Serialize for Switch<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match &self.0 {
            Some(settings) => settings.serialize(serializer),
            None => serializer.serialize_bool(false),
        }
    }
}

impl<'de, T: Deserialize<'de> + Default> Deserialize<'de> for Switch<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor<T>(PhantomData<T>);
        impl<'de, T: Deserialize<'de> + Default> de::Visitor<'de> for Visitor<T> {
            type Value = Switch<T>;
            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("true, false or a map of settings")
            }
            fn visit_bool<E: de::Error>(self, on: bool) -> Result<Self::Value, E> {
                Ok(Switch(on.then(T::default)))
            }
            fn visit_str<E: de::Error>(self, text: &str) -> Result<Self::Value, E> {
                let on = text.to_ascii_lowercase().parse();
                self.visit_bool(on.map_err(|_| E::custom("expected true, false or a map of settings"))?)
            }
            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<Self::Value, A::Error> {
                T::deserialize(de::value::MapAccessDeserializer::new(map)).map(|settings| Switch(Some(settings)))
            }
        }
        deserializer.deserialize_any(Visitor(PhantomData))
    }
}

checked_string!(
    /// An address or a host name.
    Host,
    |text| text.parse::<std::net::IpAddr>().map(|ip| ip.to_string()).or_else(|_| word(text, ".-", "an address or host name"))
);

checked_string!(ClusterName, |text| word(text, "-_", "a cluster name"));

checked_string!(
    /// An absolute path with no repeated or trailing slash, so that equal paths are equal strings.
    AbsolutePath,
    |text| {
        let parts: Vec<_> = text.split('/').filter(|part| !matches!(*part, "" | ".")).collect();
        if !text.starts_with('/') {
            Err(format!("the path `{text}` must start with `/`"))
        } else if parts.contains(&"..") {
            Err(format!("the path `{text}` must not contain `..`"))
        } else if text.chars().any(char::is_control) {
            Err("a path must not contain control characters".into())
        } else if text.len() > 1000 || parts.iter().any(|part| part.len() > 255) {
            Err("this path is too long".into())
        } else {
            Ok(format!("/{}", parts.join("/")))
        }
    }
);

impl AbsolutePath {
    pub fn as_path(&self) -> &Path {
        Path::new(&self.0)
    }
}

impl AsRef<Path> for AbsolutePath {
    fn as_ref(&self) -> &Path {
        self.as_path()
    }
}

/// Permission bits. Always octal, whether or not they are quoted or start with a zero.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Mode(pub u32);

written_as!(Mode, {"type": ["string", "integer"], "description": "Octal, such as 0755."});

impl TryFrom<String> for Mode {
    type Error = String;
    fn try_from(text: String) -> Result<Self, String> {
        match u32::from_str_radix(text.trim().trim_start_matches("0o"), 8) {
            Ok(bits) if bits <= 0o7777 => Ok(Self(bits)),
            _ => Err(format!("`{text}` is not an octal mode such as 0755")),
        }
    }
}

impl From<Mode> for String {
    fn from(mode: Mode) -> String {
        mode.to_string()
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04o}", self.0)
    }
}

/// A length of time with its unit, such as `90s` or `1h 30m`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Timeout(pub Duration);

written_as!(Timeout, {"type": "string", "description": "A time with its unit, such as 90s or 5m."});

impl Timeout {
    pub const fn minutes(minutes: u64) -> Self {
        Self(Duration::from_secs(60 * minutes))
    }
}

impl TryFrom<String> for Timeout {
    type Error = String;
    fn try_from(text: String) -> Result<Self, String> {
        // Lower case first: to humantime, `5M` is five months.
        match humantime::parse_duration(&text.trim().to_ascii_lowercase()) {
            Ok(time) if !time.is_zero() && time <= Duration::from_secs(7 * 24 * 3600) => Ok(Self(time)),
            Ok(_) => Err(format!("`{text}` is out of range: a time is above zero and at most 7 days")),
            Err(_) => Err(format!("`{text}` is not a time with a unit, such as 90s, 5m or 1h")),
        }
    }
}

impl From<Timeout> for String {
    fn from(timeout: Timeout) -> String {
        timeout.to_string()
    }
}

impl fmt::Display for Timeout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        humantime::format_duration(self.0).fmt(f)
    }
}
