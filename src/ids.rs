//! Names and quantities, parsed once at the edge.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Tells editors how a value is written, where its type does not show that.
macro_rules! written_as {
    ($name:ident, $schema:tt) => {
        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    };
}
pub(crate) use written_as;

/// Declares a string that has passed `$check`, which returns its clean form or says what is wrong.
macro_rules! checked_string {
    ($(#[$doc:meta])* $name:ident, $check:expr) => {
        checked_string!($(#[$doc])* $name, $check, "string");
    };
    ($(#[$doc:meta])* $name:ident, $check:expr, $json_types:tt) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize, serde::Deserialize)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl std::str::FromStr for $name {
            type Err = String;
            fn from_str(text: &str) -> std::result::Result<Self, String> {
                let check: fn(&str) -> std::result::Result<String, String> = $check;
                check(text.trim()).map(Self)
            }
        }

        impl TryFrom<String> for $name {
            type Error = String;
            fn try_from(text: String) -> std::result::Result<Self, String> {
                text.parse()
            }
        }

        $crate::ids::written_as!($name, {"type": $json_types});

        impl std::ops::Deref for $name {
            type Target = str;
            fn deref(&self) -> &str {
                &self.0
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}
pub(crate) use checked_string;

pub fn resource_id(text: &str, prefix: &str, what: &str) -> Result<String, String> {
    let id = text.to_ascii_lowercase();
    match id.strip_prefix(prefix) {
        Some(hex) if matches!(hex.len(), 8 | 17) && hex.bytes().all(|b| b.is_ascii_hexdigit()) => Ok(id),
        _ => Err(format!("`{text}` is not {what}: expected `{prefix}` and 17 (or 8) hexadecimal digits")),
    }
}

/// Accepts a word of letters, digits and `extra` that no program could take for an option.
pub fn word(text: &str, extra: &str, what: &str) -> Result<String, String> {
    let allowed = |c: char| c.is_ascii_alphanumeric() || extra.contains(c);
    if text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.chars().all(allowed) {
        Ok(text.to_owned())
    } else {
        Err(format!("`{text}` is not {what}: start with a letter or digit, then use only those and `{extra}`"))
    }
}

checked_string!(VolumeId, |text| resource_id(text, "vol-", "a volume id"));
checked_string!(InstanceId, |text| resource_id(text, "i-", "an instance id"));
checked_string!(InstanceType, |text| match word(&text.to_ascii_lowercase(), ".-", "an instance type")? {
    name if name.contains('.') => Ok(name),
    _ => Err(format!("`{text}` is not an instance type such as m5.xlarge")),
});

checked_string!(
    /// A Slurm node's name. It also serves as a host name and a file name.
    NodeName,
    |text| match word(text, "-_.", "a node name")? {
        name if name.len() <= 63 => Ok(name),
        _ => Err("a node name has at most 63 characters".into()),
    }
);

impl VolumeId {
    /// An EBS disk's NVMe serial is its volume id, usually without the hyphen.
    pub fn from_serial(serial: &str) -> Option<Self> {
        let hex = serial.trim().strip_prefix("vol")?;
        format!("vol-{}", hex.strip_prefix('-').unwrap_or(hex)).parse().ok()
    }
}

/// The domain of a region's endpoints.
pub fn domain(region: &str) -> &'static str {
    if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" }
}

/// The address in one of EC2's own host names, such as `ip-10-0-0-25.ec2.internal`.
pub fn address_in_name(host: &str) -> Option<std::net::Ipv4Addr> {
    host.split('.').next()?.strip_prefix("ip-")?.replace('-', ".").parse().ok()
}

/// Mebibytes, Slurm's unit of memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Mib(pub u64);

impl Mib {
    pub fn percent(self, percent: u64) -> Self {
        Self(self.0.saturating_mul(percent) / 100)
    }
}

impl fmt::Display for Mib {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", try_from = "String")]
pub enum NodeType {
    Head,
    Compute,
    Login,
}

written_as!(NodeType, {"enum": ["head", "compute", "login"]});

impl NodeType {
    pub const ALL: [Self; 3] = [Self::Head, Self::Compute, Self::Login];
}

impl FromStr for NodeType {
    type Err = String;

    /// Also takes ParallelCluster's names.
    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "head" | "headnode" | "masterserver" => Ok(Self::Head),
            "compute" | "computefleet" => Ok(Self::Compute),
            "login" | "loginnode" => Ok(Self::Login),
            _ => Err(format!("`{text}` is not a node type: expected head, compute or login")),
        }
    }
}

impl TryFrom<String> for NodeType {
    type Error = String;
    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for NodeType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Head => "head",
            Self::Compute => "compute",
            Self::Login => "login",
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_serial_names_its_volume_with_or_without_hyphen_and_padding() {
        let id: VolumeId = "vol-0a1b2c3d4e5f60001".parse().unwrap();
        for serial in ["vol0a1b2c3d4e5f60001", "vol-0a1b2c3d4e5f60001", "vol0a1b2c3d4e5f60001  \n"] {
            assert_eq!(VolumeId::from_serial(serial), Some(id.clone()));
        }
        assert_eq!(VolumeId::from_serial("AWS1A2B3C4D5E6F70001"), None);
        assert_eq!(VolumeId::from_serial("volume"), None);
    }
}
