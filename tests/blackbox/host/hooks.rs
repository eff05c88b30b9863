//! The user's scripts.

use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use pcboot_lab::wait_for;

use crate::support::{Checks, Result, Sandbox, assert_has};

#[test]
fn scripts_get_their_arguments_as_text_and_run_once() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let script = "\u{feff}#!/bin/bash -e\r\nprintf '[%s]' \"$@\" $PCBOOT_NODE_TYPE $PCBOOT_CLUSTER $PCBOOT_EVENT >>/run/ran\r\necho said it\r\n";
    sandbox.write("etc/start.sh", script)?;
    sandbox.cloud.put_object("bucket", "post.sh", "echo \"[$PCBOOT_INSTANCE_ID]\" >>/run/ran");
    let config = "cluster: wx\nhooks:
  on_start: [{script: /etc/start.sh, args: ['a b', '$(id); x', '', 007]}, {script: /absent, node_types: [compute]}]
  on_configured: [{script: s3://bucket/post.sh}]";
    let start = "[a b][$(id); x][][007][head][wx][on-start]";
    let both = format!("{start}[{}]\n", sandbox.instance.id);

    sandbox.pcboot("step attach", config)?.succeeds();
    assert_eq!(sandbox.read("run/ran"), "");
    sandbox.run("run")?.succeeds();
    assert_eq!(sandbox.read("run/ran"), both);
    assert_has(&sandbox.read("var/log/pcboot.log"), &["| said it"]);

    sandbox.run("run --json")?.changes_nothing();
    sandbox.run("step on-start")?.succeeds();
    assert_eq!(sandbox.read("run/ran"), format!("{both}{start}"));
    Ok(())
}

#[test]
fn a_failed_script_stops_the_boot_with_its_last_words_and_alone_runs_again() -> Result<()> {
    let sandbox = Sandbox::new()?;
    sandbox.write("etc/first", "echo first >>/run/ran")?;
    sandbox.write("etc/second", "seq 100; echo no licence >&2; test -e /run/mended")?;
    let config = "hooks: {on_start: [{script: /etc/first}, {script: /etc/second}]}";

    let output = sandbox.pcboot("run --json", config)?;
    output.fails(1, &["on-start failed [hook-failed]: /etc/second ended with exit status: 1.", "100\n  no licence"]);
    assert!(output.json()["steps"].as_array().unwrap()[3..].iter().all(|step| step["outcome"] == "not-started"));

    sandbox.write("run/mended", "")?;
    sandbox.run("run")?.succeeds();
    assert_eq!(sandbox.read("run/ran"), "first\n");
    Ok(())
}

#[test]
fn a_script_has_a_deadline_but_may_leave_a_daemon_or_call_pcboot() -> Result<()> {
    let sandbox = Sandbox::new()?;
    sandbox.write("etc/slow", "echo starting; sleep 600")?;
    sandbox
        .pcboot("run", "hooks: {on_start: [{script: /etc/slow, timeout: 2s}]}")?
        .fails(1, &["`timeout` of 2s", "starting"]);

    let daemon =
        "(for i in $(seq 1200); do test -e /run/go && break; sleep 0.1; done; echo still here && touch /run/alive) &";
    sandbox.write("etc/nested", format!("{daemon}\n{} step discover", crate::support::BINARY))?;
    sandbox.write("etc/kill", "kill -9 $PCBOOT_RUN_PID")?;
    assert_eq!(sandbox.pcboot("run", "hooks: {on_start: [{script: /etc/nested}, {script: /etc/kill}]}")?.code, -1);
    sandbox.pcboot("step discover", "timeout: 30s")?.succeeds();
    sandbox.write("run/go", "")?;
    wait_for("the daemon to outlive pcboot", || sandbox.path("run/alive").exists())
}

#[test]
fn the_head_takes_in_reports_while_its_last_hook_runs() -> Result<()> {
    let sandbox = Sandbox::new()?;
    sandbox.write("etc/waits", "touch /run/started; until test -e /run/go; do sleep 0.05; done")?;
    sandbox.write("wx.yaml", "hooks: {on_configured: [{script: /etc/waits}]}")?;
    let run = sandbox.spawn("run wx.yaml")?;
    wait_for("the hook", || sandbox.path("run/started").exists())?;

    let beside = sandbox.pcboot("step realmemory", "timeout: 30s")?;

    sandbox.write("run/go", "")?;
    beside.succeeds();
    run.wait()?.succeeds();
    Ok(())
}

#[test]
fn a_script_comes_over_https_only_from_a_trusted_server() -> Result<()> {
    struct Server(std::process::Child);
    impl Drop for Server {
        fn drop(&mut self) {
            let _ = self.0.kill().and_then(|()| self.0.wait());
        }
    }
    let mut sandbox = Sandbox::new()?;
    sandbox.write("hook.sh", "touch /run/ran")?;
    let openssl = |arguments: &str| {
        let mut command = Command::new("openssl");
        command
            .args(arguments.split(' '))
            .current_dir(sandbox.path(""))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
    };
    let extensions = "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE";
    assert!(
        openssl(&format!("req -x509 -newkey ed25519 -nodes -keyout key -out cert -subj /CN=lab {extensions}"))?
            .wait()?
            .success()
    );
    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let _server = Server(openssl(&format!("s_server -WWW -key key -cert cert -accept {address}"))?);
    wait_for("the server", || TcpStream::connect(address).is_ok())?;
    let config = format!("hooks: {{on_start: [{{script: 'https://{address}/hook.sh'}}]}}");

    sandbox.pcboot("run", &config)?.fails(1, &["[download-failed]", "certificate"]);
    assert!(!sandbox.path("run/ran").exists());

    sandbox.env.push(("SSL_CERT_FILE".into(), sandbox.path("cert").display().to_string()));
    sandbox.run("run")?.succeeds();
    assert!(sandbox.path("run/ran").exists());
    Ok(())
}
