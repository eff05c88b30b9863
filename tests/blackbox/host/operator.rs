//! The commands for finding out what a boot did, and what it needs.

use std::process::Command;

use pcboot_lab::wait_for;

use crate::support::{BINARY, Checks, Result, Sandbox, assert_has};

#[test]
fn status_waits_for_a_run_and_timeline_shows_what_held_it_up() -> Result<()> {
    let sandbox = Sandbox::new()?;
    sandbox.write("etc/first", "touch /run/started; until test -e /run/go; do sleep 0.05; done")?;
    sandbox.write("etc/last", "exit 1")?;
    sandbox.write("wx.yaml", "hooks: {on_start: [{script: /etc/first}], on_configured: [{script: /etc/last}]}")?;
    let early = sandbox.spawn("status --wait")?;
    let run = sandbox.spawn("run wx.yaml")?;
    wait_for("the hook", || sandbox.path("run/started").exists())?;
    let late = sandbox.spawn("status --wait")?;

    sandbox.write("run/go", "")?;

    assert_eq!(run.wait()?.code, 1);
    for status in [early.wait()?, late.wait()?] {
        assert_eq!(status.code, 1);
        assert_has(&status.stdout, &["failed after", "on-configured failed [hook-failed]"]);
    }
    assert_has(
        sandbox.run("timeline --svg boot.svg")?.succeeds(),
        &["█", "Critical path: discover → ", "on-start → ", "→ on-configured"],
    );
    assert_has(&sandbox.read("boot.svg"), &["<svg ", ">on-start</text>", "#cf222e", "</svg>"]);
    let timeline = sandbox.run("timeline --json")?.json();
    assert_eq!(timeline["critical_path"].as_array().unwrap().last().unwrap(), "on-configured");
    Ok(())
}

#[test]
fn a_terminal_gets_live_lines_and_a_pipe_plain_ones() -> Result<()> {
    let sandbox = Sandbox::new()?;
    sandbox.write("etc/hook", "true")?;
    sandbox.write("wx.yaml", "hooks: {on_start: [{script: /etc/hook}]}")?;
    let plain = sandbox.run("step on-start wx.yaml")?.stderr;
    assert!(plain.contains("on-start      run /etc/hook\n") && !plain.contains('\x1b'), "{plain}");

    let terminal = nix::pty::openpty(&nix::pty::Winsize { ws_row: 24, ws_col: 100, ws_xpixel: 0, ws_ypixel: 0 }, None)?;
    let run = sandbox
        .spawn_with("step on-start wx.yaml", |command| _ = command.env("TERM", "xterm").stderr(terminal.slave))?;
    let mut screen = Vec::new();
    // Reading ends with an error, once the last writer has gone.
    let _ = std::io::Read::read_to_end(&mut std::fs::File::from(terminal.master), &mut screen);

    run.wait()?.succeeds();
    assert_has(&String::from_utf8_lossy(&screen), &["\x1b[2K", "0s run /etc/hook", "on-start      changed ("]);
    Ok(())
}

#[test]
fn the_support_archive_has_the_story_and_no_secret() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let handle = sandbox.cloud.add_handle(&sandbox.instance, "wx", "Wait", 1);
    let config =
        format!("signal: [{{handle: '{handle}'}}]\nhooks: {{on_start: [{{script: /absent, args: [hunter2-token]}}]}}");
    sandbox.write("var/log/cloud-init-output.log", format!("+ site-setup hunter2-token {handle}\n"))?;
    sandbox.pcboot("run", &config)?.fails(1, &["cannot read /absent"]);
    // Stand-ins, so that nothing of the host's is read.
    ["dmesg", "journalctl", "lsblk", "systemctl"].iter().try_for_each(|name| sandbox.program(name, "echo said $0"))?;

    sandbox.run("collect-logs")?.succeeds();

    let unpacked = Command::new("tar").arg("-xzOf").arg(sandbox.path("pcboot-logs.tar.gz")).output()?.stdout;
    let text = String::from_utf8_lossy(&unpacked);
    assert_has(&text, &["on-start failed", "+ site-setup (hidden) (hidden)", "\"script\": \"/absent\"", "/dmesg"]);
    assert!(!text.contains("hunter2") && !text.contains("Signature"), "{text}");
    Ok(())
}

#[test]
fn a_policy_names_only_what_that_node_type_uses() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let config = "cluster: wx\nnode_type: head\nhead: 10.0.0.10\nsignal: [{stack: wx, resource: Head}]
storage: [{path: /a, volume: vol-0000000a}, {path: /b, volume: vol-0000000b, attach: false}]
slurm: {munge_key: {kms: alias/wx}}\nhooks: {on_start: [{script: 's3://site/gpu.sh', node_types: [compute]}]}";

    let head = sandbox.pcboot("iam-policy", config)?;
    assert_has(
        head.succeeds(),
        &["volume/vol-0000000a", "kms:CreateGrant", "kms:GenerateDataKey", "stack/wx/*", "alias/wx"],
    );
    assert!(["vol-0000000b", "s3:", "DescribeInstanceTypes"].iter().all(|unused| !head.stdout.contains(unused)));

    let compute = sandbox.run("iam-policy --node-type compute")?.json();
    let statements = compute["Statement"].as_array().unwrap();
    let granted: Vec<_> = statements.iter().map(|each| format!("{} {}", each["Action"], each["Resource"])).collect();
    assert_eq!(
        granted,
        [r#"["kms:Decrypt"] ["arn:*:kms:*:*:key/*"]"#, r#"["s3:GetObject"] ["arn:*:s3:::site/gpu.sh"]"#]
    );
    Ok(())
}

#[test]
fn bash_completes_commands() -> Result<()> {
    let script = r#"eval "$("$0" completions bash)"; COMP_WORDS=(pcboot time); COMP_CWORD=1; _pcboot pcboot time pcboot; echo $COMPREPLY"#;
    assert_eq!(Command::new("bash").args(["-c", script, BINARY]).output()?.stdout, b"timeline\n");
    Ok(())
}
