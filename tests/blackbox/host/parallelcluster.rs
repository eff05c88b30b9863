//! ParallelCluster's files as configs, and moving over from them.

use serde_json::{Value, json};

use crate::support::{Checks, Result, Sandbox, assert_has};

const CASES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases");

/// Each storage entry in a line.
fn entries(config: &Value) -> Vec<String> {
    let line = |entry: &Value| {
        let mut entry = entry.as_object().unwrap().clone();
        format!("{} {}", entry.remove("path").unwrap(), Value::from(entry)).replace('"', "")
    };
    config["storage"].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn each_dna_json_is_a_config() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let read = |name: &str| {
        sandbox.run(&format!("validate --json {CASES}/dna/{name}.json")).map(|output| output.json()["config"].take())
    };
    let remotes = [
        "/efs {efs:{id:fs-0aaa1111bbbb2222c}}",
        "/secure {efs:{access_point:fsap-0123456789abcdef0,iam:true,id:fs-0ddd3333eeee4444f,tls:true}}",
        "/zfs {nfs:fs-0abc0abc0abc0abc0.fsx.eu-west-1.amazonaws.com:/fsx/projects,options:nfsvers=4.2}",
        "/fsx {lustre:{dns_name:fs-0f5e4d3c2b1a09876.fsx.eu-west-1.amazonaws.com,mount_name:k7qzxbev}}",
    ];
    let head = entries(&read("v3-head")?);
    assert_has(&head[1], &["/apps {", "options:rw,sync,no_root_squash", "volume:vol-0a1b2c3d4e5f60002"]);
    assert_has(&head[2], &["/raid {", "level:0,volumes:[vol-0a1b2c3d4e5f60003,vol-0a1b2c3d4e5f60004]"]);
    assert_eq!(head[3..7], remotes);

    let internal = ["/home", "/opt/parallelcluster/shared", "/opt/parallelcluster/shared_login_nodes", "/opt/slurm"];
    for (name, lacks) in [("v3-compute", internal[2]), ("v3-login", "")] {
        let from_head = |path: &&str| format!("{path} {{nfs:10.0.0.25:{path}}}");
        let mut expected =
            Vec::from_iter(["/shared", "/apps", "/raid"].iter().map(from_head).chain(remotes.map(String::from)));
        expected.extend(
            internal
                .iter()
                .filter(|path| **path != lacks)
                .map(from_head)
                .chain(["/scratch {instance_store:true}".into()]),
        );
        assert_eq!(entries(&read(name)?), expected);
    }
    let old = entries(&read("v2.1.1-compute")?);
    assert_eq!(old[..3], ["/shared", "/raid", "/home"].map(|path| format!("{path} {{nfs:172.31.10.20:{path}}}")));
    assert_has(&entries(&read("v2.1.1-master-raid")?)[1], &["/raid {", "level:0,volumes:[vol-0b1b2c3d4e5f60002,"]);
    Ok(())
}

#[test]
fn a_dna_json_is_found_read_leniently_and_says_what_is_left_undone() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let dna = |keys: Value| {
        let mut cluster = json!({"node_type": "ComputeFleet", "head_node_private_ip": "10.0.0.25", "novel": [{}], "shared_storage_type": "efs"});
        cluster.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
        sandbox.write("etc/chef/dna.json", format!("\u{feff}{:#}", json!({"cluster": cluster})).replace('\n', "\r\n"))
    };
    dna(
        json!({"ebs_shared_dirs": [" data/", "NONE", "scratch"], "ephemeral_dir": "/scratch", "raid_shared_dir": "", "efs_fs_ids": null}),
    )?;
    let output = sandbox.run("validate --json")?;
    assert_eq!(entries(&output.json()["config"]), ["/data {nfs:10.0.0.25:/data}", "/scratch {nfs:10.0.0.25:/scratch}"]);
    assert_has(&output.stderr, &["config: /etc/chef/dna.json"]);

    dna(json!({}))?;
    let run = sandbox.run("run")?;
    run.succeeds();
    assert_has(
        run.stderr.split("discover").next().unwrap(),
        &["does only its storage work", "custom actions", "own directories on EFS"],
    );

    dna(json!({"efs_fs_ids": "fs-0123abcd"}))?;
    sandbox.run("run")?.fails(2, &["/etc/chef/dna.json: fs-0123abcd has no directory"]);
    dna(json!({"ebs_shared_dirs": "etc"}))?;
    sandbox.run("run")?.fails(2, &["/etc/chef/dna.json: /etc is a system directory"]);

    sandbox.run("run --at-boot")?.fails(0, &["there is no config to boot from"]);
    Ok(())
}

#[test]
fn convert_carries_a_cluster_over_and_names_what_it_cannot() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let output =
        sandbox.run(&format!("convert --json --launch-template lt-0123abcd {CASES}/cluster-config.yaml"))?.json();
    let fleet = |mut queue: Value| {
        (queue["launch_template"], queue["idle_time"]) = ("lt-0123abcd".into(), "5m".into());
        queue
    };
    let queues = [
        json!({"name": "cpu-small", "instance_types": ["c5.large"], "min": 2, "max": 8, "threads_per_core": 1}),
        json!({"name": "cpu-large", "instance_types": ["m5.4xlarge", "r5.2xlarge"], "max": 10}),
        json!({"name": "gpu", "instance_types": ["g4dn.xlarge"], "max": 2, "spot": true, "settings": {"MaxTime": "12:00:00"}}),
    ];
    let partition = json!({"name": "cpu", "queues": ["cpu-small", "cpu-large"], "settings": {"Default": "YES", "OverSubscribe": "EXCLUSIVE"}});
    assert_eq!(
        output["config"]["slurm"],
        json!({"queues": queues.map(fleet), "partitions": [partition], "settings": {"KillWait": "60"}})
    );
    assert_eq!(
        entries(&output["config"]).iter().map(|line| line.split(' ').next().unwrap()).collect::<Vec<_>>(),
        ["/data", "/efs", "/home", "/scratch"]
    );
    let left_out = output["left_out"].to_string();
    assert_has(
        &left_out,
        &[
            "/raid, whose ids",
            "the files in /home",
            "OnNodeUpdated",
            "ComputeResources[1].SchedulableMemory",
            "Efa.Enabled",
            "[1].NodeName",
        ],
    );
    assert!(!left_out.contains("Dcv") && !left_out.contains("MaxCount"), "{left_out}");

    for files in [
        "cluster-config.yaml",
        "dna/v3-head.json",
        "dna/v3-login.json",
        "dna/v2.1.1-master-raid.json",
        "cluster-config.yaml dna/v3-head.json",
    ] {
        let paths = Vec::from_iter(files.split(' ').map(|file| format!("{CASES}/{file}"))).join(" ");
        let yaml = sandbox.run(&format!("convert {paths}"))?;
        assert_has(yaml.succeeds(), &["#!/usr/bin/pcboot run\n", "# Not carried over:"]);
        sandbox.pcboot("validate", &yaml.stdout)?.succeeds();
    }
    assert_has(
        &sandbox.read("etc/pcboot/config.yaml"),
        &["cluster: wx", "vol-0a1b2c3d4e5f60004", "cpu-small", "MinCount"],
    );
    sandbox.run("convert /etc/pcboot/config.yaml")?.fails(2, &["neither a dna.json nor"]);
    Ok(())
}

#[test]
fn a_custom_action_runs_unchanged_as_a_hook() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let script = r#"#!/bin/bash
. /etc/parallelcluster/cfnconfig
eval "given=$cfn_postinstall_args"
case $cfn_node_type in
HeadNode) echo "$cfn_cluster_user $cfn_region $cfn_ebs_shared_dirs $cfn_volume|$1|${given[1]}|$3" ;;
ComputeFleet) echo "$cfn_scheduler_queue_name $cfn_head_node" ;;
esac >>/run/said"#;
    sandbox.cloud.put_object("site", "setup.sh", script);
    let source = std::fs::read_to_string(format!("{CASES}/cluster-config.yaml"))?;
    sandbox.write(
        "theirs.yaml",
        source
            .replace("MountDir: data", "MountDir: \"a `touch /run/injected` 'b\"")
            .replace(r#", {Script: "https://example.org/driver.sh"}"#, ""),
    )?;
    let config = sandbox.run("convert theirs.yaml")?.stdout;

    sandbox.pcboot("step on-configured", &config)?.succeeds();
    for name in ["cpu-small-1", "gpu-1"] {
        let node = config.replace(
            "slurm:\n",
            &format!("coexist: true\nnode_type: compute\nhead: 10.0.0.10\nslurm:\n  node_name: {name}\n"),
        );
        sandbox.pcboot("step on-start", &node)?.succeeds();
    }

    let head = "ubuntu eu-west-1 /a `touch /run/injected` 'b vol-0a1b2c3d4e5f60001|two words|$(touch /run/injected)|7";
    assert_eq!(sandbox.read("run/said"), format!("{head}\ngpu ip-10-0-0-10\n"));
    assert!(!sandbox.path("run/injected").exists() && sandbox.path("opt/parallelcluster/cfnconfig").is_symlink());
    Ok(())
}

#[test]
fn the_scripts_of_version_2_get_their_url_first() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let mut dna: Value = serde_json::from_str(include_str!("../../cases/dna/v2.1.1-master-raid.json"))?;
    let keys = json!({"cfn_scheduler": "slurm", "cfn_preinstall": "http://host/a.sh", "cfn_postinstall": "s3://site/b.sh", "cfn_postinstall_args": "\"R curl\""});
    dna["cfncluster"].as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    sandbox.write("dna.json", dna.to_string())?;

    let output = sandbox.run("convert --json dna.json")?.json();

    assert_eq!(output["config"]["hooks"]["on_configured"][0]["args"], json!(["s3://site/b.sh", "R", "curl"]));
    assert_has(&output["left_out"].to_string(), &["preinstall, since", "Slurm and its queues", "the files in /home"]);
    Ok(())
}
