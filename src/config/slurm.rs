//! The `slurm` section.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::values::AbsolutePath;
use crate::ids::InstanceType;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Slurm {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conf: Option<AbsolutePath>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reports: Option<AbsolutePath>,
    /// For nodes in someone else's slurm.conf that have not reported yet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub instance_type: Option<InstanceType>,
}

impl Slurm {
    pub fn reports(&self) -> PathBuf {
        self.reports.as_deref().unwrap_or("/var/lib/pcboot/cluster/memory").into()
    }
}
