//! The CloudFormation helpers beside AWS's own, against the same loopback server.

use std::fs;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use pcboot_lab::{Cloud, InstanceSpec};
use serde_json::{Map, Value, json};

use crate::enclosure::{serve_metadata_at_its_address, timed};

struct Work {
    helper: &'static str,
    size: String,
    /// The resource's config for cfn-init.
    config: Value,
    /// For cfn-hup.
    hooks: usize,
    /// A file that shows that the work was done, if it leaves one.
    proof: Option<String>,
}

fn work(helper: &'static str, size: impl ToString) -> Work {
    Work { helper, size: size.to_string(), config: json!({}), hooks: 0, proof: None }
}

fn files(helper: &'static str, count: usize) -> Work {
    let path = |n| format!("/srv/files/{}/{n}.conf", n % 20);
    let file = |n| (path(n), json!({"content": "setting = value\n".repeat(20), "mode": "000640"}));
    let config = json!({"files": Map::from_iter((0..count).map(file))});
    Work { config, proof: (helper == "cfn-init").then(|| path(count - 1)), ..work(helper, format!("{count} files")) }
}

fn commands(count: usize) -> Work {
    let command = |n| (format!("{n:03}"), json!({"command": format!("echo done >/srv/files/{n}")}));
    let config = json!({"commands": Map::from_iter((0..count).map(command))});
    Work { config, proof: Some(format!("/srv/files/{}", count - 1)), ..work("cfn-init", format!("{count} commands")) }
}

fn hooks(count: usize) -> Work {
    Work { hooks: count, proof: Some(format!("/srv/files/{}", count - 1)), ..work("cfn-hup", format!("{count} hooks")) }
}

fn shell(script: &str, arguments: &[&str]) -> Result<()> {
    timed(Command::new("sh").args(["-ec", script, "sh"]).args(arguments)).map(drop)
}

impl Work {
    /// Empties the machine, and returns the helper's arguments.
    fn prepare(&self, stack: &str, url: &str) -> Result<Vec<String>> {
        shell("rm -rf /srv/files /var/lib/cfn-hup; mkdir /srv/files; sync -f /srv", &[])?;
        let hook =
            |n| format!("[h{n}]\ntriggers=post.add\npath=Resources.Head.Metadata\naction=echo >/srv/files/{n}\n");
        fs::write("/srv/hooks.conf", String::from_iter((0..self.hooks).map(hook)))?;
        fs::write("/srv/cfn-hup.conf", format!("[main]\nstack={stack}\nregion=eu-west-1\nurl={url}\n"))?;
        let words = match self.helper {
            "cfn-hup" => "--no-daemon --config /srv".into(),
            _ => format!("--stack {stack} --resource Head --region eu-west-1 --url {url}"),
        };
        Ok(words.split(' ').map(str::to_owned).collect())
    }
}

pub fn report(binary: &str) -> Result<()> {
    let originals = std::env::var("TOOLS").context("TOOLS")? + "/python2/bin";
    // Both start as on a new instance. A file that was just written is cached in larger pieces, which count as memory.
    let forget = r#"sync; find "$@" -type f '(' -name 'python*' -o -name '*.so*' -o -name pcboot ')' -exec dd if={} iflag=nocache count=0 ';'"#;
    shell(forget, &[binary, &format!("{originals}/..")])?;
    let cloud = Cloud::start()?;
    let instance = cloud.add_instance(InstanceSpec { imds_v1: true, ..Default::default() })?;
    serve_metadata_at_its_address(&instance)?;
    shell("mkdir /srv/tree; cd /srv/tree; seq 6000000 | split -l 3000 -a 4 -d; tar czf ../tree.tar.gz .", &[])?;
    let sources =
        json!({"sources": {"/srv/files": cloud.serve(&instance, "tree.tar.gz", fs::read("/srv/tree.tar.gz")?)}});
    let archive =
        Work { config: sources, proof: Some("/srv/files/x1999".into()), ..work("cfn-init", "a tar.gz of 2,000 files") };
    let all = [
        work("cfn-signal", "one signal"),
        files("cfn-init", 5),
        files("cfn-init", 500),
        commands(100),
        archive,
        files("cfn-get-metadata", 5),
        files("cfn-get-metadata", 500),
        hooks(1),
        hooks(100),
    ];
    let mut stacks = 0..;
    for work in all {
        let Work { helper, size, .. } = &work;
        let programs = [vec![format!("{originals}/{helper}")], vec![binary.into(), helper.to_string()]];
        let mut run = |turn: usize, wrapper: &[&str]| {
            let stack = format!("wx{}", stacks.next().unwrap());
            cloud.add_resource(&stack, "Head", 1);
            if *helper != "cfn-signal" {
                // cfn-hup passes over a resource that still awaits a signal.
                cloud.complete_resource(&stack, "Head");
            }
            cloud.set_metadata(&stack, "Head", &json!({"AWS::CloudFormation::Init": {"config": work.config}}));
            let arguments = work.prepare(&stack, &instance.aws_url())?;
            let mut words = wrapper.iter().copied().chain(programs[turn].iter().chain(&arguments).map(String::as_str));
            let took = timed(Command::new(words.next().unwrap()).env_clear().env("PATH", "/usr/bin").args(words))?;
            let is_done = work.proof.as_ref().map_or(Ok(true), fs::exists)?;
            ensure!(is_done && cloud.stack_status(&stack) == "CREATE_COMPLETE", "{helper} did nothing");
            Ok(took)
        };
        let [theirs, ours] = super::medians(15, |turn| run(turn, &[]))?.map(|time| time.as_secs_f64() * 1000.0);
        let mut peak = |turn| -> Result<f64> {
            run(turn, &["time", "-f", "%M", "-o", "/run/peak"])?;
            Ok(fs::read_to_string("/run/peak")?.trim().parse::<f64>()? / 1024.0)
        };
        println!(
            "{helper}, {size}: {ours:.1} ms, {:.1} times faster than {theirs:.1} ms; {:.1} MiB against {:.1}",
            theirs / ours,
            peak(1)?,
            peak(0)?
        );
    }
    Ok(())
}
