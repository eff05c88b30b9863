//! `pcboot devices`.

use std::time::Duration;

use futures_util::future::try_join_all;
use serde::Serialize;

use super::output;
use crate::aws::Session;
use crate::aws::ec2::{Ec2, Instance};
use crate::failure::{Result, list};
use crate::ids::VolumeId;
use crate::storage::inventory::{self, Disk, Inventory, Kind};
use crate::storage::point::{AttachmentPoint, Taken};
use crate::storage::probe::probe;

/// The listing is useful without EC2's answer.
const EC2_PATIENCE: Duration = Duration::from_secs(5);

#[derive(Serialize)]
struct Row {
    device: String,
    kind: &'static str,
    volume: Option<VolumeId>,
    attachment: Option<String>,
    bytes: u64,
    /// Only root can read a disk.
    content: Option<String>,
    mounts: Vec<String>,
}

impl Row {
    async fn new(disk: &Disk) -> Result<Self> {
        let readable = nix::unistd::geteuid().is_root();
        let content = match (disk.is_root(), readable) {
            (true, _) => Some("the root filesystem".into()),
            (false, true) => Some(probe(&disk.device).await?.to_string()),
            (false, false) => None,
        };
        Ok(Self {
            device: disk.device.path(),
            kind: match disk.kind {
                Kind::Ebs(_) => "ebs",
                Kind::InstanceStore => "instance-store",
                Kind::Other => "other",
            },
            volume: disk.volume().cloned(),
            attachment: disk.attachment.as_deref().and_then(AttachmentPoint::parse).map(|point| point.device()),
            bytes: disk.device.bytes,
            content,
            mounts: disk.device.all_mounts().into_iter().map(str::to_owned).collect(),
        })
    }
}

/// A machine with no disk of EC2's is not on EC2, and is not asked.
async fn ask_ec2(inventory: &Inventory) -> Option<Instance> {
    inventory.disks.iter().find(|disk| disk.volume().is_some() || disk.is_xen())?;
    let ec2 = Ec2::new(Session::default());
    let answer = tokio::time::timeout(EC2_PATIENCE, ec2.own_instance()).await;
    let instance =
        answer.map_err(|_| "it did not answer".into()).and_then(|answer| answer.map_err(|error| error.message));
    instance.inspect_err(|why: &String| tracing::warn!("warning: going by the disks alone, without EC2: {why}")).ok()
}

pub async fn run(json: bool) -> Result<u8> {
    let mut inventory = Inventory::local().await?.with_attachment_names().await;
    let instance = ask_ec2(&inventory).await.unwrap_or_default();
    inventory.identify(&instance);
    let rows = try_join_all(inventory.disks.iter().map(Row::new)).await?;
    let free: Vec<_> = Taken::new(&instance, &inventory).free().take(5).map(|point| point.device()).collect();
    if json {
        output::json(&serde_json::json!({"disks": rows, "free": free}));
        return Ok(0);
    }
    let or_dash = |text: Option<String>| text.filter(|text| !text.is_empty()).unwrap_or("-".into());
    let cells = rows.into_iter().map(|row| {
        let content = row.content.unwrap_or("(needs root)".into());
        let (volume, mounts) = (or_dash(row.volume.map(|id| id.to_string())), or_dash(Some(list(row.mounts))));
        [row.device, row.kind.into(), volume, or_dash(row.attachment), inventory::size(row.bytes), mounts, content]
    });
    let table = output::table(["DEVICE", "KIND", "VOLUME", "ATTACHED AS", "SIZE", "MOUNTED AT", "CONTENT"], cells);
    output::text(&format!("{table}\nNext free attachment points: {}", list(free)));
    Ok(0)
}
