//! EC2's Query API.

use super::wire::{self, leaf, node};
use super::{Answer, Call, access, auth, imds, launch};
use crate::cloud::attachments::{Attachment, Change, Status};
use crate::cloud::faults::Fault;
use crate::cloud::instance::InstanceRecord;
use crate::cloud::instance_types::InstanceType;
use crate::cloud::volumes::VolumeRecord;
use crate::cloud::{ACCOUNT, Refusal, State, ZONE, refuse};

/// The elements inside a reply.
pub type Fields = Result<String, Refusal>;

pub fn answer(call: &Call) -> Answer {
    let action: fn(&Call) -> Fields = match call.action.as_str() {
        "AttachVolume" => attach_volume,
        "DetachVolume" => detach_volume,
        "DescribeVolumes" => describe_volumes,
        "DescribeInstances" => describe_instances,
        "DescribeInstanceTypes" => describe_instance_types,
        "RunInstances" => run_instances,
        "TerminateInstances" => terminate_instances,
        _ => return Err(call.unknown_action()),
    };
    if call.required("Version")? != "2016-11-15" {
        return refuse("NoSuchVersion", "The requested version of service AmazonEC2 does not exist");
    }
    auth::check_role(call)?;
    if call.param("DryRun") == Some("true") {
        return Err(Refusal::new(412, "DryRunOperation", "Request would have succeeded, but DryRun flag is set."));
    }
    let fields = [leaf("requestId", wire::REQUEST_ID), action(call)?];
    Ok(wire::xml(200, node(&format!("{}Response", call.action), fields)))
}

/// The values of `name.1`, `name.2` and so on.
pub fn list<'a>(call: &'a Call, name: &str) -> Vec<&'a str> {
    (1..).map_while(|index| call.param(&format!("{name}.{index}"))).collect()
}

/// Whether an item passes all the request's filters. `values` gives its values for a filter, if that is a known one.
fn passes<'a>(call: &Call, values: impl Fn(&str) -> Option<Vec<&'a str>>) -> Result<bool, Refusal> {
    let mut passes = true;
    for (index, name) in (1..).map_while(|index| Some((index, call.param(&format!("Filter.{index}.Name"))?))) {
        let Some(values) = values(name) else {
            return refuse("InvalidParameterValue", format!("The filter '{name}' is invalid"));
        };
        passes &= list(call, &format!("Filter.{index}.Value")).iter().any(|wanted| values.contains(wanted));
    }
    Ok(passes)
}

fn is_stale(call: &Call) -> bool {
    call.fault == Some(Fault::StaleRead)
}

fn attach_volume(call: &Call) -> Fields {
    let (volume, instance, device) =
        (call.required("VolumeId")?, call.required("InstanceId")?, call.required("Device")?);
    let mut state = call.cloud.state();
    let caller = state.instance(call.caller)?;
    let may_grant = state.volume(volume)?.spec.key.as_ref().is_none_or(|key| caller.may(&access::grant(&key.arn)));
    let change = state.begin_attach(volume, instance, device, may_grant, call.fault)?;
    drop(state);
    Ok(accept(call, volume, change))
}

fn detach_volume(call: &Call) -> Fields {
    let volume = call.required("VolumeId")?;
    let change = call.cloud.state().begin_detach(volume, call.param("InstanceId"), call.param("Device"))?;
    Ok(accept(call, volume, change))
}

fn accept(call: &Call, volume: &str, change: Change) -> String {
    let fields = volume_attachment(volume, &change.attachment);
    call.cloud.finish_later(change);
    fields
}

fn ebs_fields(volume: &str, attachment: &Attachment) -> String {
    let status = match attachment.status {
        Status::Attaching => "attaching",
        Status::Attached => "attached",
        Status::Detaching => "detaching",
    };
    [leaf("volumeId", volume), leaf("status", status), leaf("attachTime", wire::time(attachment.time))].concat()
}

fn volume_attachment(volume: &str, attachment: &Attachment) -> String {
    [ebs_fields(volume, attachment), leaf("instanceId", &attachment.instance), leaf("device", &attachment.device)]
        .concat()
}

fn describe_volumes(call: &Call) -> Fields {
    let state = call.cloud.state();
    let ids = list(call, "VolumeId");
    // One bad id spoils the whole request, while a filter just matches less.
    ids.iter().try_for_each(|id| state.volume(id).map(drop))?;
    let mut items = Vec::new();
    for volume in state.volumes.values().filter(|volume| ids.is_empty() || ids.contains(&volume.id.as_str())) {
        let attachments = volume.view(is_stale(call));
        let values = |filter: &str| match filter {
            "volume-id" => Some(vec![volume.id.as_str()]),
            "attachment.instance-id" => Some(attachments.iter().map(|each| each.instance.as_str()).collect()),
            _ => None,
        };
        if passes(call, values)? {
            items.push(volume_item(volume, attachments));
        }
    }
    Ok(node("volumeSet", items))
}

fn volume_item(volume: &VolumeRecord, attachments: &[Attachment]) -> String {
    let spec = &volume.spec;
    let fields = [
        leaf("volumeId", &volume.id),
        leaf("size", spec.gib),
        // The element is there, and empty, for a volume that came from no snapshot.
        leaf("snapshotId", if spec.snapshot { "snap-0a1b2c3d4e5f60000" } else { "" }),
        leaf("availabilityZone", spec.zone),
        leaf("status", if attachments.is_empty() { spec.state } else { "in-use" }),
        leaf("createTime", wire::time(volume.created)),
        node("attachmentSet", attachments.iter().map(|each| node("item", [volume_attachment(&volume.id, each)]))),
        leaf("volumeType", if spec.multi_attach { "io2" } else { "gp3" }),
        leaf("encrypted", spec.key.is_some()),
        spec.key.as_ref().map(|key| leaf("kmsKeyId", &key.arn)).unwrap_or_default(),
        leaf("multiAttachEnabled", spec.multi_attach),
    ];
    node("item", fields)
}

fn describe_instances(call: &Call) -> Fields {
    let state = call.cloud.state();
    let ids = list(call, "InstanceId");
    ids.iter().try_for_each(|id| state.listed_instance(id).map(drop))?;
    let (mut reservations, mut next) = (Vec::new(), None);
    let page = call.param("MaxResults").and_then(|most| most.parse().ok()).unwrap_or(usize::MAX);
    let remaining = state.instances.range(call.param("NextToken").unwrap_or_default().to_owned()..);
    for (id, instance) in remaining.filter(|(id, _)| ids.is_empty() || ids.contains(&id.as_str())) {
        let tag =
            |key: &str| instance.origin.iter().filter_map(|origin| Some(origin.tags.get(key)?.as_str())).collect();
        let values = |filter: &str| match filter {
            "instance-id" => Some(vec![instance.id.as_str()]),
            "instance-state-name" => Some(vec![instance.state.as_str()]),
            _ => filter.strip_prefix("tag:").map(tag),
        };
        if reservations.len() == page {
            next = Some(leaf("nextToken", id));
            break;
        } else if passes(call, values)? && state.listed_instance(id).is_ok() {
            reservations.push(node("item", [reservation(&state, &[instance], is_stale(call))]));
        }
    }
    Ok(node("reservationSet", reservations) + &next.unwrap_or_default())
}

fn reservation(state: &State, instances: &[&InstanceRecord], stale: bool) -> String {
    let items = node("instancesSet", instances.iter().map(|instance| instance_item(state, instance, stale)));
    [leaf("reservationId", instances[0].id.replace("i-", "r-")), leaf("ownerId", ACCOUNT), items].concat()
}

fn run_instances(call: &Call) -> Fields {
    let mut state = call.cloud.state();
    let ids = state.run_instances(call.cloud, &launch::order(call)?)?;
    Ok(reservation(&state, &Vec::from_iter(ids.iter().map(|id| &state.instances[id])), false))
}

fn terminate_instances(call: &Call) -> Fields {
    let ids = list(call, "InstanceId");
    if ids.len() > 1000 {
        return refuse("InvalidParameterValue", "The request may have at most 1000 instance IDs");
    }
    call.cloud.state().terminate_instances(&ids)?;
    Ok(node("instancesSet", ids.iter().map(|id| node("item", [leaf("instanceId", id)]))))
}

fn instance_item(state: &State, instance: &InstanceRecord, stale: bool) -> String {
    let states = ["pending", "running", "shutting-down", "terminated", "stopping", "stopped"];
    let code = states.iter().position(|name| *name == instance.state).unwrap_or_default() * 16;
    // Looking through every volume for each of a thousand nodes would be slow, and they have only their roots.
    let attachments = if instance.origin.is_some() { Vec::new() } else { state.attachments(&instance.id, stale) };
    let mapping = attachments.into_iter().map(|(attachment, volume)| {
        node("item", [leaf("deviceName", &attachment.device), node("ebs", [ebs_fields(&volume.id, attachment)])])
    });
    let fields = [
        leaf("instanceId", &instance.id),
        leaf("imageId", imds::IMAGE_ID),
        node("instanceState", [leaf("code", code), leaf("name", &instance.state)]),
        leaf("instanceType", instance.spec.instance_type),
        leaf("launchTime", wire::time(instance.launched)),
        node("placement", [leaf("availabilityZone", ZONE)]),
        leaf("privateIpAddress", &instance.ip),
        leaf("rootDeviceType", "ebs"),
        leaf("rootDeviceName", instance.spec.root_name),
        node("blockDeviceMapping", mapping),
        instance.origin.as_ref().map(launch::origin_fields).unwrap_or_default(),
    ];
    node("item", fields)
}

fn describe_instance_types(call: &Call) -> Fields {
    let types = &call.cloud.state().instance_types;
    let names = list(call, "InstanceType");
    if let Some(name) = names.iter().find(|name| types.iter().all(|known| known.name != **name)) {
        return refuse("InvalidInstanceType", format!("The following supplied instance types do not exist: [{name}]"));
    }
    let mut items = Vec::new();
    for each in types.iter().filter(|each| names.is_empty() || names.contains(&each.name)) {
        if passes(call, |filter| (filter == "instance-type").then(|| vec![each.name]))? {
            items.push(instance_type_item(each));
        }
    }
    Ok(node("instanceTypeSet", items))
}

fn instance_type_item(&InstanceType { name, memory_mib, cores, threads_per_core, gpus }: &InstanceType) -> String {
    let processors = [
        leaf("defaultVCpus", cores * threads_per_core),
        leaf("defaultCores", cores),
        leaf("defaultThreadsPerCore", threads_per_core),
    ];
    let gpu = node("item", [leaf("manufacturer", "NVIDIA"), leaf("count", gpus)]);
    let fields = [
        leaf("instanceType", name),
        node("vCpuInfo", processors),
        node("memoryInfo", [leaf("sizeInMiB", memory_mib)]),
        if gpus > 0 { node("gpuInfo", [node("gpus", [gpu])]) } else { String::new() },
    ];
    node("item", fields)
}
