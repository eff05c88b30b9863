//! Faults of AWS that do not pass fail at once, and name the resource and the fix.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use pcboot_lab::{Fault, InstanceSpec, Volume, VolumeSpec};

use crate::support::{Checks, Result, Sandbox, assert_has, storage, volume_entry};

fn config(volume: &Volume) -> String {
    storage(&[volume_entry("/var/lib/data", volume, ", export: false")])
}

/// Asserts the words of the failure, and how often AttachVolume was called.
fn assert_fails(
    spec: VolumeSpec,
    arrange: impl Fn(&Sandbox, &Volume) -> Result<()>,
    attaches: usize,
    words: &[&str],
) -> Result<()> {
    let sandbox = Sandbox::new()?;
    let volume = sandbox.cloud.add_volume(spec)?;
    arrange(&sandbox, &volume)?;
    let output = sandbox.pcboot("step attach", &config(&volume))?;
    output.fails(1, words);
    assert_has(output.stderr.split("attach failed").nth(1).unwrap(), &[&volume.id, "Fix: "]);
    assert_eq!([sandbox.cloud.count("AttachVolume"), sandbox.cloud.count("DetachVolume")], [attaches, 0], "{words:?}");
    Ok(())
}

#[test]
fn a_volume_that_cannot_be_attached_is_refused_before_any_request() -> Result<()> {
    let nothing = |_: &Sandbox, _: &Volume| Ok(());
    assert_fails(
        VolumeSpec { zone: "eu-west-1b", ..Default::default() },
        nothing,
        0,
        &["[wrong-zone]", "eu-west-1b", "eu-west-1a"],
    )?;
    assert_fails(VolumeSpec { state: "error", ..Default::default() }, nothing, 0, &["[volume-unusable]"])?;
    for (multi_attach, state) in [(false, "running"), (false, "stopped"), (true, "running")] {
        let hold = |sandbox: &Sandbox, volume: &Volume| {
            let holder = sandbox.cloud.add_instance(InstanceSpec::default())?;
            sandbox.cloud.attach(volume, &holder, "/dev/sdf")?;
            sandbox.cloud.set_instance_state(&holder, state);
            Ok(())
        };
        assert_fails(
            VolumeSpec { multi_attach, ..Default::default() },
            hold,
            0,
            &["[volume-in-use]", "is attached to i-"],
        )?;
    }
    Ok(())
}

#[test]
fn a_final_refusal_is_not_repeated() -> Result<()> {
    for (code, cause) in [
        ("AttachmentLimitExceeded", "[attachment-limit]"),
        ("InvalidVolume.ZoneMismatch", "[wrong-zone]"),
        ("CustomerKeyHasBeenRevoked", "[kms-key-unusable]"),
        ("UnsupportedOperationException", "[aws-error]"),
        ("InvalidVolumeID.Malformed", "[aws-error]"),
        ("InvalidParameterValue", "[aws-error]"),
        ("DryRunOperation", "[aws-error]"),
    ] {
        let refuse = |sandbox: &Sandbox, _: &Volume| {
            sandbox.cloud.inject("AttachVolume", 99, Fault::Error { status: 400, code, message: "Scripted." });
            Ok(())
        };
        assert_fails(VolumeSpec::default(), refuse, 1, &[cause])?;
    }
    Ok(())
}

#[test]
fn a_missing_permission_is_named_after_a_short_wait() -> Result<()> {
    for action in ["AttachVolume", "DescribeVolumes", "DescribeInstances"] {
        let sandbox = Sandbox::new()?;
        sandbox.instance.deny(&format!("ec2:{action}"));
        let output = sandbox.pcboot("step attach", &config(&sandbox.cloud.add_volume(VolumeSpec::default())?))?;
        output.fails(1, &["[access-denied]", &format!("allow ec2:{action} for role {}", sandbox.instance.role)]);
        assert!((2..=15).contains(&sandbox.cloud.count(action)));
    }
    Ok(())
}

#[test]
fn an_instance_whose_every_name_is_refused_tries_each_once() -> Result<()> {
    let message = "Value (/dev/sdf) for parameter device is invalid. /dev/sdf is not a valid EBS device name.";
    let refuse = |sandbox: &Sandbox, _: &Volume| {
        sandbox.cloud.inject("AttachVolume", 999, Fault::Error { status: 400, code: "InvalidParameterValue", message });
        Ok(())
    };
    assert_fails(VolumeSpec::default(), refuse, 123, &["[attachment-limit]"])
}

#[test]
fn an_endpoint_that_never_answers_is_named_at_the_deadline() -> Result<()> {
    for (action, words) in
        [("DescribeVolumes", "ec2:DescribeVolumes got no answer"), ("AttachVolume", "ec2:AttachVolume got no answer")]
    {
        let sandbox = Sandbox::new()?;
        sandbox.cloud.inject(action, 99, Fault::Hang);
        let config = config(&sandbox.cloud.add_volume(VolumeSpec::default())?) + "timeouts: {attach: 3s}";
        sandbox.pcboot("step attach", &config)?.fails(1, &["[aws-unreachable]", words, "VPC endpoint"]);
    }
    Ok(())
}

#[test]
fn a_signal_outlasts_throttling_and_silence_but_not_an_expired_handle() -> Result<()> {
    let sandbox = Sandbox::new()?;
    sandbox.cloud.add_resource("wx", "Head", 1);
    let [good, expired] = ["Good", "Expired"].map(|name| sandbox.cloud.add_handle(&sandbox.instance, "wx", name, 1));
    sandbox.cloud.inject(
        "SignalResource",
        2,
        Fault::Error { status: 400, code: "Throttling", message: "Rate exceeded" },
    );
    sandbox.cloud.inject("Handle", 1, Fault::Hang);
    sandbox.pcboot("run", &format!("signal: [{{stack: wx, resource: Head}}, {{handle: '{good}'}}]"))?.succeeds();
    assert!(["Head", "Good"].iter().all(|name| sandbox.cloud.resource_status("wx", name) == "CREATE_COMPLETE"));

    sandbox.cloud.expire_handle(&expired);
    let before = sandbox.cloud.count("Handle");
    sandbox
        .pcboot("run", &format!("signal: [{{handle: '{expired}'}}]"))?
        .fails(1, &["[signal-undelivered]", "has expired"]);
    assert_eq!(sandbox.cloud.count("Handle"), before + 1);
    Ok(())
}

/// A web proxy that alone knows where `aws.invalid` is. Returns its URL and all that is sent to it.
fn proxy(target: &str) -> Result<(String, Arc<Mutex<String>>)> {
    let (listener, target) = (TcpListener::bind("127.0.0.1:0")?, target.trim_start_matches("http://").to_owned());
    let (url, seen) = (format!("http://{}", listener.local_addr()?), Arc::<Mutex<String>>::default());
    let log = seen.clone();
    std::thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            let (mut server, log) = (TcpStream::connect(&target).unwrap(), log.clone());
            let (mut replies, mut back) = (server.try_clone().unwrap(), client.try_clone().unwrap());
            std::thread::spawn(move || std::io::copy(&mut replies, &mut back));
            std::thread::spawn(move || {
                let mut buffer = [0; 1 << 16];
                while let Ok(count @ 1..) = client.read(&mut buffer) {
                    let text = String::from_utf8_lossy(&buffer[..count]);
                    log.lock().unwrap().push_str(&text);
                    server.write_all(text.replace("http://aws.invalid", "").as_bytes()).unwrap();
                }
            });
        }
    });
    Ok((url, seen))
}

#[test]
fn every_call_but_metadata_goes_through_the_proxy() -> Result<()> {
    let mut sandbox = Sandbox::new()?;
    let (url, seen) = proxy(&sandbox.instance.aws_url())?;
    sandbox.env.extend([("AWS_ENDPOINT_URL".into(), "http://aws.invalid".into()), ("http_proxy".into(), url)]);
    sandbox.cloud.add_resource("wx", "Head", 1);
    sandbox.instance.deny("cloudformation:SignalResource");
    let handle = sandbox
        .cloud
        .add_handle(&sandbox.instance, "wx", "Wait", 1)
        .replace(&sandbox.instance.aws_url(), "http://aws.invalid");
    let volume = sandbox.cloud.add_volume(VolumeSpec { zone: "eu-west-1b", ..Default::default() })?;

    let output = sandbox.pcboot(
        "run",
        &format!("{}signal: [{{stack: wx, resource: Head}}, {{handle: '{handle}'}}]", config(&volume)),
    )?;

    output.fails(1, &["[wrong-zone]"]);
    assert!(["Head", "Wait"].iter().all(|name| sandbox.cloud.resource_status("wx", name) == "CREATE_FAILED"));
    assert!(!seen.lock().unwrap().contains("/latest/"));
    Ok(())
}

#[test]
fn a_missing_program_is_named_before_any_change() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let lustre = "  - {path: /var/lib/fsx, lustre: {dns_name: fsx.invalid, mount_name: a}}";
    sandbox.program("exportfs", "")?;
    sandbox.program("sysctl", "")?;
    sandbox.program("systemctl", "")?;

    let output = sandbox.pcboot("run", &(config(&sandbox.cloud.add_volume(VolumeSpec::default())?) + lustre))?;

    output.fails(1, &["mount failed [missing-program]", "lustre-client"]);
    assert_eq!(sandbox.cloud.count("AttachVolume"), 0);
    Ok(())
}
