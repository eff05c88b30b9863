//! Finding and checking a config, and the commands that only report.

use crate::support::{BINARY, Checks, Result, Sandbox, assert_has};

#[test]
fn validate_needs_nothing_but_the_file() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let config = "storage: [{path: /shared/, volume: vol-0a1b2c3d4e5f60001}]\nsignal: [{handle: 'https://h/?secret'}]";
    let output = sandbox.pcboot("validate --json", config)?;

    assert_eq!(output.json()["config"]["storage"][0]["path"], "/shared");
    assert!(!output.succeeds().contains("secret"));
    assert!(sandbox.cloud.requests().is_empty());
    Ok(())
}

#[test]
fn a_bad_config_exits_2_and_shows_its_line() -> Result<()> {
    let sandbox = Sandbox::new()?;
    for command in ["validate", "run", "run --dry-run", "step raid"] {
        let output = sandbox.pcboot(command, "cluster: wx\nstorge: []\n")?;
        output.fails(
            2,
            &["/etc/pcboot/config.yaml, line 2: unknown key `storge`: did you mean `storage`?", "2 | storge"],
        );
    }
    sandbox.pcboot("step riad", "cluster: wx")?.fails(2, &["did you mean `raid`?"]);
    sandbox.run("validate absent.yaml")?.fails(2, &["cannot read absent.yaml"]);
    sandbox.run("validate /dev/urandom")?.fails(2, &["larger than 1 MiB"]);
    Ok(())
}

#[test]
fn every_command_says_which_config_it_found() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let source = |arguments: &str| Ok::<_, anyhow::Error>(sandbox.run(arguments)?.json()["source"].to_string());
    sandbox.instance.set_user_data("#!/bin/sh\npcboot run mine.yaml\n");
    sandbox.run("validate")?.fails(2, &["there is no config"]);

    sandbox.write("mine.yaml", "cluster: wx")?;
    sandbox.run("run mine.yaml")?.succeeds();
    assert_has(&source("validate --json")?, &[&format!("instances/{}/config.yaml", sandbox.instance.id)]);

    sandbox.instance.set_user_data("#!/usr/bin/pcboot run\r\ncluster: wx\r\n");
    assert_eq!(source("validate --json")?, "\"user-data\"");

    sandbox.write("etc/pcboot/config.yaml", "cluster: wx")?;
    assert_has(&sandbox.run("steps")?.stderr, &["config: /etc/pcboot/config.yaml"]);

    sandbox.cloud.put_object("bucket", "a+b/wx.yaml", "cluster: wx");
    assert_eq!(source("validate --json s3://bucket/a+b/wx.yaml")?, "\"s3://bucket/a+b/wx.yaml\"");
    sandbox.run("validate s3://bucket/absent")?.fails(1, &["cannot download s3://bucket/absent", "NoSuchKey"]);
    Ok(())
}

#[test]
fn a_record_baked_into_an_image_is_not_the_new_instances() -> Result<()> {
    let mut sandbox = Sandbox::new()?;
    sandbox.cloud.add_resource("wx", "Head", 2);
    let config = "signal: [{stack: wx, resource: Head}]";
    sandbox.pcboot("run", config)?.succeeds();
    let record = sandbox.read("var/lib/pcboot/last-run.json");
    let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id")?;
    sandbox.write("var/lib/pcboot/last-run.json", record.replace(boot_id.trim(), "an-earlier-boot"))?;
    assert_has(sandbox.run("status")?.succeeds(), &["`pcboot run` succeeded", &sandbox.instance.id]);

    sandbox.env = sandbox.cloud.add_instance(Default::default())?.env();

    sandbox.run("status")?.fails(1, &["has not run on this instance"]);
    sandbox.run("run")?.succeeds();
    assert_eq!(sandbox.cloud.resource_status("wx", "Head"), "CREATE_COMPLETE");
    Ok(())
}

#[test]
fn every_config_in_the_docs_is_valid_and_fits_the_schema() -> Result<()> {
    let (sandbox, root) = (Sandbox::new()?, std::path::Path::new(env!("CARGO_MANIFEST_DIR")));
    let pages = std::fs::read_dir(root.join("docs"))?.map(|entry| entry.unwrap().path());
    let (mut schemas, mut compiler) = (boon::Schemas::new(), boon::Compiler::new());
    compiler.add_resource("urn:pcboot", sandbox.run("schema")?.json()).unwrap();
    let schema = compiler.compile("urn:pcboot", &mut schemas).unwrap();
    let fits_schema =
        |yaml: &str| schemas.validate(&serde_saphyr::from_str(yaml).unwrap(), schema).map_err(|e| format!("{e:#}"));
    assert!(
        ["storge: []", "storage: [{path: /a, raid: {level: 5, volumes: []}}]"]
            .iter()
            .all(|bad| fits_schema(bad).is_err())
    );
    let mut checked = 0;
    for page in pages.chain([root.join("README.md")]).filter(|page| page.extension().is_some_and(|kind| kind == "md")) {
        let text = std::fs::read_to_string(&page)?;
        let examples = text.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap());
        for example in examples.filter(|example| !example.contains("Type: AWS::")) {
            let output = sandbox.pcboot("validate", example)?;
            assert_eq!(output.code, 0, "{}: {}", page.display(), output.stderr);
            assert_eq!(fits_schema(example), Ok(()), "{example}");
            checked += 1;
        }
    }
    assert!(checked >= 3);
    Ok(())
}

#[test]
fn the_terraform_example_has_valid_user_data() -> Result<()> {
    let (sandbox, example) = (Sandbox::new()?, include_str!("../../../packaging/terraform/main.tf"));
    let example = example
        .replace("${aws_ebs_volume.shared.id}", "vol-0123abcd")
        .replace("${aws_instance.head.private_ip}", "10.0.0.10");
    let configs: Vec<_> = example.split("<<-END\n").skip(1).map(|rest| rest.split("  END").next().unwrap()).collect();
    assert_eq!(configs.len(), 2);
    configs.iter().try_for_each(|config| sandbox.pcboot("validate", config).map(|output| _ = output.succeeds()))
}

#[test]
fn the_unit_and_cloud_init_share_one_run_of_the_same_user_data() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let (config, script) = (
        "#!/usr/bin/pcboot run\nhooks: {on_start: [{script: /etc/hook}]}\n",
        "var/lib/cloud/instance/scripts/part-001",
    );
    sandbox.write("etc/hook", "echo >>/run/runs; until test -e /run/go; do sleep 0.05; done; test -e /run/works")?;
    sandbox.write(script, config)?;
    let runs = || sandbox.read("run/runs").len();

    sandbox.instance.set_user_data("#!/bin/sh\npcboot run\n");
    sandbox.run("run --at-boot")?.fails(0, &["no config to boot from"]);
    assert!(!sandbox.path("var/lib/pcboot").exists());

    sandbox.instance.set_user_data(config.replace('\n', "\r\n"));
    let unit = sandbox.spawn("run --at-boot")?;
    pcboot_lab::wait_for("the hook", || runs() == 1)?;
    let cloud_init = sandbox.spawn(&format!("run /{script}"))?;
    pcboot_lab::wait_for("cloud-init to wait", || sandbox.read("var/log/pcboot.log").contains("waiting for another"))?;
    sandbox.write("run/go", "")?;
    [unit.wait()?, cloud_init.wait()?].iter().for_each(|output| output.fails(1, &["on-start failed [hook-failed]"]));
    assert_eq!(runs(), 1);

    sandbox.write("run/works", "")?;
    sandbox.run(&format!("run /{script}"))?.succeeds();
    assert_eq!(runs(), 2, "a person's retry is a real run");
    sandbox.run("run --at-boot")?.fails(0, &["no config to boot from"]);
    Ok(())
}

#[test]
fn a_missing_program_is_named_by_its_package_in_this_family() -> Result<()> {
    let sandbox = Sandbox::new()?;
    for (os_release, package) in [("ID=ubuntu", "nfs-common in"), ("ID=rocky", "nfs-utils in")] {
        sandbox.write("etc/os-release", os_release)?;
        sandbox.write("etc/pcboot/config.yaml", "node_type: login\nhead: 127.0.0.1")?;
        let hidden = format!("mount -t tmpfs none /usr/sbin; ! {BINARY} run --dry-run 2>&1");
        assert_has(&sandbox.sh(&hidden)?, &["`mount.nfs` is not installed", package]);
    }
    Ok(())
}
