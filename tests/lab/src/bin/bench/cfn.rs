//! cfn-signal and cfn-init beside AWS's own, against the same loopback server.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use pcboot_lab::{Cloud, InstanceSpec};
use serde_json::{Map, json};

use crate::enclosure::{serve_metadata_at_its_address, timed};

pub fn report(binary: &str) -> Result<()> {
    let originals = std::env::var("TOOLS").context("TOOLS")? + "/python2/bin";
    // Both start as on a new instance. A file that was just written is cached in larger pieces, which count as memory.
    let forget = r#"sync; find "$@" -type f '(' -name 'python*' -o -name '*.so*' -o -name pcboot ')' -exec dd if={} iflag=nocache count=0 ';'"#;
    timed(Command::new("sh").args(["-c", forget, "sh", binary, &format!("{originals}/..")]))?;
    let cloud = Cloud::start()?;
    let instance = cloud.add_instance(InstanceSpec { imds_v1: true, ..Default::default() })?;
    serve_metadata_at_its_address(&instance)?;
    let mut stacks = 0..;
    for (name, files) in [("cfn-signal", 0), ("cfn-init", 5), ("cfn-init", 500)] {
        let file = |n| {
            (
                format!("/srv/files/{}/{n}.conf", n % 20),
                json!({"content": "setting = value\n".repeat(20), "mode": "000640"}),
            )
        };
        let metadata =
            json!({"AWS::CloudFormation::Init": {"config": {"files": Map::from_iter((0..files).map(file))}}});
        let programs = [vec![format!("{originals}/{name}")], vec![binary.into(), name.into()]];
        let mut run = |turn: usize, wrapper: &[&str]| {
            let stack = format!("wx{}", stacks.next().unwrap());
            cloud.add_resource(&stack, "Head", 1);
            cloud.set_metadata(&stack, "Head", &metadata);
            timed(Command::new("sh").args(["-c", "rm -rf /srv/files; mkdir /srv/files; sync -f /srv"]))?;
            let mut words = wrapper.iter().copied().chain(programs[turn].iter().map(String::as_str));
            let mut command = Command::new(words.next().unwrap());
            command.env_clear().env("PATH", "/usr/bin").args(words).args([
                "--stack",
                &stack,
                "--resource",
                "Head",
                "--region",
                "eu-west-1",
            ]);
            let took = timed(command.args(["--url", &instance.aws_url()]))?;
            let last = format!("/srv/files/{}/{}.conf", (files + 19) % 20, files - 1);
            ensure!(cloud.stack_status(&stack) == "CREATE_COMPLETE" || fs::exists(last)?, "{name} did nothing");
            Ok(took)
        };
        let [theirs, ours] = super::medians(15, |turn| run(turn, &[]))?.map(|time| time.as_secs_f64() * 1000.0);
        let mut peak = |turn| -> Result<f64> {
            run(turn, &["time", "-f", "%M", "-o", "/run/peak"])?;
            Ok(fs::read_to_string("/run/peak")?.trim().parse::<f64>()? / 1024.0)
        };
        println!(
            "{name}, {files} files: {ours:.1} ms, {:.1} times faster than {theirs:.1} ms; {:.1} MiB against {:.1}",
            theirs / ours,
            peak(1)?,
            peak(0)?
        );
    }
    Ok(())
}
