//! EC2: volumes, their attachments, and instance types.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::SystemTime;

use aws_sdk_ec2::types::{self, Filter};
use serde::{Deserialize, Serialize};
use tokio::sync::OnceCell;

use super::{ApiError, Session};
use crate::failure::{Cause, Failure, Result};
use crate::ids::{InstanceId, InstanceType, Mib, VolumeId};

type ApiResult<T> = std::result::Result<T, ApiError>;

#[derive(Clone)]
pub struct Ec2 {
    pub session: Session,
    client: Arc<OnceCell<aws_sdk_ec2::Client>>,
    /// A volume's origin never changes, so one answer serves every step.
    origins: Arc<Mutex<HashMap<VolumeId, Origin>>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Volume {
    pub id: VolumeId,
    pub gib: i32,
    pub zone: String,
    pub state: String,
    pub attachments: Vec<Attachment>,
    pub origin: Origin,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Origin {
    /// The ARN of the KMS key, for an encrypted volume.
    pub key: Option<String>,
    pub from_snapshot: bool,
    pub created: SystemTime,
    pub multi_attach: bool,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Attachment {
    /// An instance id, or empty for a service that AWS manages.
    pub instance: String,
    pub device: String,
    pub state: String,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Instance {
    pub state: String,
    pub root_device: Option<String>,
    /// Device names, as EC2 spells them, and their volumes.
    pub mapping: Vec<(String, Option<VolumeId>)>,
}

/// What EC2 advertises for an instance type.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hardware {
    pub memory: Mib,
    pub cores: u32,
    pub threads_per_core: u32,
    /// Only NVIDIA's count.
    pub gpus: u32,
}

pub(super) fn text(value: Option<impl AsRef<str>>) -> String {
    value.map(|value| value.as_ref().to_owned()).unwrap_or_default()
}

impl Ec2 {
    pub fn new(session: Session) -> Self {
        Self { session, client: Arc::default(), origins: Arc::default() }
    }

    pub(super) async fn client(&self) -> Result<&aws_sdk_ec2::Client> {
        self.client.get_or_try_init(|| async { Ok(aws_sdk_ec2::Client::new(self.session.config().await?)) }).await
    }

    pub async fn own_id(&self) -> Result<&InstanceId> {
        Ok(&self.session.imds.identity().await?.instance_id)
    }

    /// Those of the volumes that exist. A filter omits unknown ids, where naming them would spoil the whole call.
    pub async fn volumes(&self, ids: &[VolumeId]) -> ApiResult<Vec<Volume>> {
        let client = self.client().await?;
        let mut volumes = Vec::new();
        for ids in ids.chunks(200) {
            let values = ids.iter().map(VolumeId::to_string).collect();
            let filter = Filter::builder().name("volume-id").set_values(Some(values)).build();
            let request = || client.describe_volumes().filters(filter.clone()).send();
            match self.session.call_patiently("ec2:DescribeVolumes", request).await {
                Ok(reply) => volumes.extend(reply.volumes().iter().filter_map(volume)),
                Err(error) if error.is("InvalidVolume.NotFound") => {}
                Err(error) => return Err(error),
            }
        }
        let origins = volumes.iter().map(|volume| (volume.id.clone(), volume.origin.clone()));
        self.origins.lock().unwrap_or_else(PoisonError::into_inner).extend(origins);
        Ok(volumes)
    }

    pub async fn volume(&self, id: &VolumeId) -> ApiResult<Option<Volume>> {
        Ok(self.volumes(std::slice::from_ref(id)).await?.pop())
    }

    /// The origin of a volume that has been described in this run.
    pub fn known_origin(&self, id: &VolumeId) -> Option<Origin> {
        self.origins.lock().unwrap_or_else(PoisonError::into_inner).get(id).cloned()
    }

    /// `None` for an instance that EC2 has forgotten, or does not list yet.
    pub async fn instance(&self, id: &str) -> ApiResult<Option<Instance>> {
        let client = self.client().await?;
        let request = || client.describe_instances().instance_ids(id).send();
        match self.session.call_patiently("ec2:DescribeInstances", request).await {
            Ok(reply) => Ok(reply.reservations().iter().flat_map(|group| group.instances()).map(instance).next()),
            Err(error) if error.is("InvalidInstanceID.NotFound") => Ok(None),
            Err(error) => Err(error),
        }
    }

    pub async fn own_instance(&self) -> ApiResult<Instance> {
        Ok(self.instance(self.own_id().await?).await?.unwrap_or_default())
    }

    pub async fn attach(&self, volume: &VolumeId, device: &str) -> ApiResult<()> {
        let (client, instance) = (self.client().await?, self.own_id().await?);
        let request = || client.attach_volume().volume_id(&**volume).instance_id(&**instance).device(device).send();
        self.session.call_patiently("ec2:AttachVolume", request).await.map(drop)
    }

    /// Withdraws this instance's own attachment. It is never forced, and cannot touch another instance's.
    pub async fn cancel_attach(&self, volume: &VolumeId) -> ApiResult<()> {
        let (client, instance) = (self.client().await?, self.own_id().await?);
        let request = client.detach_volume().volume_id(&**volume).instance_id(&**instance).send();
        match self.session.call("ec2:DetachVolume", request).await {
            Err(error) if error.is("IncorrectState") || error.is("InvalidAttachment.NotFound") => Ok(()),
            other => other.map(drop),
        }
    }

    pub async fn hardware(&self, name: &InstanceType) -> Result<Hardware> {
        let client = self.client().await?;
        let request = || client.describe_instance_types().instance_types((&**name).into()).send();
        let reply = self.session.call_patiently("ec2:DescribeInstanceTypes", request).await?;
        reply.instance_types().first().and_then(hardware).ok_or_else(|| {
            Failure::new(Cause::AwsError, format!("EC2 does not offer the instance type {name} in this region."))
        })
    }
}

fn volume(volume: &types::Volume) -> Option<Volume> {
    let attachment = |attachment: &types::VolumeAttachment| Attachment {
        instance: text(attachment.instance_id()),
        device: text(attachment.device()),
        state: text(attachment.state()),
    };
    Some(Volume {
        id: volume.volume_id()?.parse().ok()?,
        gib: volume.size().unwrap_or_default(),
        zone: text(volume.availability_zone()),
        state: text(volume.state()),
        attachments: volume.attachments().iter().map(attachment).filter(|a| a.state != "detached").collect(),
        origin: Origin {
            key: (volume.encrypted() == Some(true)).then(|| text(volume.kms_key_id())),
            from_snapshot: !text(volume.snapshot_id()).is_empty() || !text(volume.source_volume_id()).is_empty(),
            created: volume.create_time().and_then(|time| (*time).try_into().ok()).unwrap_or(SystemTime::UNIX_EPOCH),
            multi_attach: volume.multi_attach_enabled() == Some(true),
        },
    })
}

fn instance(instance: &types::Instance) -> Instance {
    let entry = |entry: &types::InstanceBlockDeviceMapping| {
        (text(entry.device_name()), entry.ebs().and_then(|ebs| ebs.volume_id()?.parse().ok()))
    };
    Instance {
        state: text(instance.state().and_then(|state| state.name())),
        root_device: instance.root_device_name().map(str::to_owned),
        mapping: instance.block_device_mappings().iter().map(entry).collect(),
    }
}

fn hardware(info: &types::InstanceTypeInfo) -> Option<Hardware> {
    let (cpus, gpus) = (info.v_cpu_info()?, info.gpu_info().into_iter().flat_map(|info| info.gpus()));
    let threads_per_core = cpus.default_threads_per_core().unwrap_or(1).max(1);
    Some(Hardware {
        memory: Mib(info.memory_info()?.size_in_mib()?.try_into().ok()?),
        cores: cpus.default_cores().or(cpus.default_v_cpus().map(|all| all / threads_per_core))?.try_into().ok()?,
        threads_per_core: threads_per_core.try_into().ok()?,
        gpus: gpus
            .filter(|gpu| gpu.manufacturer() == Some("NVIDIA"))
            .filter_map(|gpu| gpu.count())
            .sum::<i32>()
            .try_into()
            .ok()?,
    })
}
