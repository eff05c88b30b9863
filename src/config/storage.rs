//! The `storage` section.

use std::fmt;
use std::net::IpAddr;

use ipnet::IpNet;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::remote::{Efs, Lustre, NfsSource, Remote};
use super::values::{AbsolutePath, At, Mode, Switch, is_default};
use crate::ids::{VolumeId, checked_string, word, written_as};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Storage {
    pub path: At<AbsolutePath>,
    /// One EBS volume.
    #[serde(default, deserialize_with = "source", skip_serializing_if = "Option::is_none")]
    pub(super) volume: Option<At<VolumeId>>,
    #[serde(default, deserialize_with = "source", skip_serializing_if = "Option::is_none")]
    pub(super) raid: Option<Raid>,
    /// Each node's own instance store.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) instance_store: bool,
    #[serde(default, deserialize_with = "source", skip_serializing_if = "Option::is_none")]
    pub(super) nfs: Option<NfsSource>,
    #[serde(default, deserialize_with = "source", skip_serializing_if = "Option::is_none")]
    pub(super) efs: Option<Efs>,
    #[serde(default, deserialize_with = "source", skip_serializing_if = "Option::is_none")]
    pub(super) lustre: Option<Lustre>,
    /// Its failure is a warning.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
    /// For a blank disk only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) filesystem: Option<Filesystem>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub options: Option<MountOptions>,
    /// For a new filesystem or directory only.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) mode: Option<Mode>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) export: Option<Switch<Export>>,
    /// With false, something else attaches the volumes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) attach: Option<bool>,
    /// The user's word that a disk which reads as pseudorandom is a new encrypted volume.
    #[serde(default, skip_serializing_if = "is_default")]
    pub new: bool,
}

/// A source key with no value, as an unset template variable leaves it, must not turn a volume's entry into a
/// directory on the root disk.
fn source<'de, D: serde::Deserializer<'de>, T: Deserialize<'de>>(deserializer: D) -> Result<Option<T>, D::Error> {
    let missing = || serde::de::Error::custom("this key has no value: give it one, or remove it");
    Option::deserialize(deserializer)?.map(Some).ok_or_else(missing)
}

/// Where an entry's files are kept.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Source<'a> {
    /// A directory of the head.
    Directory,
    Volume(&'a At<VolumeId>),
    Raid(&'a Raid),
    /// Each node's own.
    InstanceStore,
    /// A server that each node mounts directly.
    Remote(Remote<'a>),
}

impl Storage {
    /// Every source that the entry names. A checked config has at most one.
    pub(super) fn sources(&self) -> impl Iterator<Item = Source<'_>> {
        let remotes = [
            self.nfs.as_ref().map(Remote::Nfs),
            self.efs.as_ref().map(Remote::Efs),
            self.lustre.as_ref().map(Remote::Lustre),
        ];
        let disks = [
            self.volume.as_ref().map(Source::Volume),
            self.raid.as_ref().map(Source::Raid),
            self.instance_store.then_some(Source::InstanceStore),
        ];
        disks.into_iter().flatten().chain(remotes.into_iter().flatten().map(Source::Remote))
    }

    pub fn source(&self) -> Source<'_> {
        self.sources().next().unwrap_or(Source::Directory)
    }

    pub fn remote(&self) -> Option<Remote<'_>> {
        if let Source::Remote(remote) = self.source() { Some(remote) } else { None }
    }

    /// Whether the files are the head's, so that it can export them.
    pub fn is_on_head(&self) -> bool {
        !matches!(self.source(), Source::InstanceStore | Source::Remote(_))
    }

    /// The EBS volumes behind this entry.
    pub fn volumes(&self) -> &[At<VolumeId>] {
        match self.source() {
            Source::Volume(volume) => std::slice::from_ref(volume),
            Source::Raid(raid) => &raid.volumes,
            Source::Directory | Source::InstanceStore | Source::Remote(_) => &[],
        }
    }

    /// Whether pcboot, and not something else, attaches the volumes.
    pub fn attaches(&self) -> bool {
        self.attach.unwrap_or(true)
    }

    pub fn filesystem(&self) -> Filesystem {
        self.filesystem.unwrap_or(Filesystem::Ext4)
    }

    /// The mode of a new filesystem's root, or of a new directory.
    pub fn mode(&self) -> Mode {
        self.mode.unwrap_or(Mode(if &**self.path == "/home" { 0o755 } else { 0o1777 }))
    }

    pub fn export(&self) -> Option<Export> {
        self.export.clone().map_or_else(|| Some(Export::default()), |switch| switch.0).filter(|_| self.is_on_head())
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Raid {
    pub level: RaidLevel,
    pub volumes: Vec<At<VolumeId>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "u8")]
pub enum RaidLevel {
    Stripe = 0,
    Mirror = 1,
}

written_as!(RaidLevel, {"enum": [0, 1, "0", "1"]});

impl TryFrom<String> for RaidLevel {
    type Error = String;
    fn try_from(text: String) -> Result<Self, String> {
        match text.to_ascii_lowercase().trim_start_matches("raid").trim() {
            "0" => Ok(Self::Stripe),
            "1" => Ok(Self::Mirror),
            _ => Err(format!("RAID level `{text}` is not supported: expected 0 or 1")),
        }
    }
}

impl From<RaidLevel> for u8 {
    fn from(level: RaidLevel) -> u8 {
        level as u8
    }
}

impl fmt::Display for RaidLevel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        u8::from(*self).fmt(f)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase", try_from = "String")]
pub enum Filesystem {
    Ext4,
    Xfs,
}

written_as!(Filesystem, {"enum": ["ext4", "xfs"]});

impl Filesystem {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ext4 => "ext4",
            Self::Xfs => "xfs",
        }
    }
}

impl TryFrom<String> for Filesystem {
    type Error = String;
    fn try_from(text: String) -> Result<Self, String> {
        let known = [Self::Ext4, Self::Xfs].into_iter().find(|kind| text.trim().eq_ignore_ascii_case(kind.name()));
        known.ok_or_else(|| format!("pcboot cannot make a `{text}` filesystem: expected ext4 or xfs"))
    }
}

checked_string!(
    /// Mount options, joined by commas.
    MountOptions,
    |text| {
        let options: Vec<_> = text.split(',').map(str::trim).filter(|option| !option.is_empty()).collect();
        match options.iter().find(|option| option.contains(|c: char| c.is_whitespace() || c.is_control())) {
            Some(option) => Err(format!("`{option}` is not one mount option: separate options with commas")),
            None if options.is_empty() => Ok("defaults".into()),
            None => Ok(options.join(",")),
        }
    }
);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Export {
    /// Absent means every CIDR of the VPC.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub clients: Option<Vec<Client>>,
    pub root_squash: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub read_only: bool,
    /// In place of pcboot's own options for exports(5).
    #[serde(skip_serializing_if = "Option::is_none")]
    pub options: Option<ExportOptions>,
}

checked_string!(ExportOptions, |text| word(&text.replace(", ", ","), ",=_-:/", "a list of export options"));

impl Default for Export {
    fn default() -> Self {
        Self { clients: None, root_squash: true, read_only: false, options: None }
    }
}

checked_string!(
    /// Who may mount an export: a network, an address or a host name.
    Client,
    |text| match (text.parse::<IpNet>(), text.parse::<IpAddr>()) {
        (Ok(network), _) => Ok(network.trunc().to_string()),
        (_, Ok(address)) => Ok(address.to_string()),
        _ if text.contains(|c: char| c.is_ascii_alphabetic()) => word(text, ".-", "a network or host"),
        _ => Err(format!("`{text}` is not a network such as 10.0.0.0/16, an address or a host name")),
    }
);
