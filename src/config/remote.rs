//! Storage that each node mounts from a server of its own.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::{AbsolutePath, Host, is_default};
use crate::ids::{checked_string, word, written_as};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Remote<'a> {
    Nfs(&'a NfsSource),
    Efs(&'a Efs),
    Lustre(&'a Lustre),
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct NfsSource {
    pub host: Host,
    pub path: AbsolutePath,
}

written_as!(NfsSource, {"type": "string", "pattern": ":/", "description": "host:/path"});

impl TryFrom<String> for NfsSource {
    type Error = String;
    fn try_from(text: String) -> Result<Self, String> {
        let (host, path) = text.split_once(":/").ok_or_else(|| format!("`{text}` is not `host:/path`"))?;
        Ok(Self { host: host.trim().trim_matches(['[', ']']).parse()?, path: format!("/{path}").parse()? })
    }
}

impl From<NfsSource> for String {
    fn from(NfsSource { host, path }: NfsSource) -> String {
        if host.contains(':') { format!("[{host}]:{path}") } else { format!("{host}:{path}") }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Efs {
    pub id: FileSystemId,
    #[serde(default, skip_serializing_if = "is_default")]
    tls: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub iam: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub access_point: Option<AccessPointId>,
}

impl Efs {
    /// IAM and access points work only over TLS, which takes efs-utils.
    pub fn uses_tls(&self) -> bool {
        self.tls || self.iam || self.access_point.is_some()
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Lustre {
    pub dns_name: Host,
    pub mount_name: MountName,
}

checked_string!(FileSystemId, |text| crate::ids::resource_id(text, "fs-", "a file system id"));
checked_string!(AccessPointId, |text| crate::ids::resource_id(text, "fsap-", "an access point id"));
checked_string!(MountName, |text| word(text.trim_matches('/'), "-_", "a Lustre mount name"));
