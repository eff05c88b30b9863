//! No secret reaches a log, a report or a file that others can read.

use std::process::Command;

use crate::support::{Result, Sandbox};

#[test]
fn handles_credentials_and_hook_arguments_stay_private() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let handle = sandbox.cloud.add_handle(&sandbox.instance, "wx", "Wait", 1);
    sandbox.write("var/lib/hook", "set -x; : \"$1\"; echo \"bad token $1\" >&2; test -e /run/mended")?;
    let config = format!(
        "signal: [{{handle: '{handle}'}}]\nhooks:\n  on_start: [{{script: /var/lib/hook, args: [hunter2-token]}}]\n"
    );
    let mut shown = String::new();
    let mut run = |command: &str, config: &str| -> Result<()> {
        let output = sandbox.pcboot(command, config)?;
        shown += &(output.stdout + &output.stderr);
        Ok(())
    };
    run("run", &config.replace("handle:", "handel:"))?;
    run("run", &config.replace("script:", "skript:"))?;
    run("run", &config.replace("[hunter2-token]", "hunter2-token"))?;
    for command in ["validate --json", "run --dry-run", "run --dry-run --json", "run --json", "status", "status --json"]
    {
        run(command, &config)?;
    }
    sandbox.write("run/mended", "")?;
    run("run", &config)?;

    let public = "find var run dev/console -type f -perm -o+r ! -name hook -exec cat {} +; cat var/log/pcboot.log";
    let files = Command::new("sh").args(["-c", public]).current_dir(sandbox.path("")).output()?.stdout;
    let reasons: String = sandbox.cloud.events("wx").into_iter().map(|event| event.reason).collect();
    let everything = format!("{shown}{}{reasons}", String::from_utf8_lossy(&files));
    assert!(everything.contains("bad token (hidden)") && everything.contains("\"signals\""));
    for secret in [handle.split('?').nth(1).unwrap(), "Signature", "hunter2", "ASIALAB", "lab/session"] {
        assert!(
            !everything.contains(secret),
            "{secret}: {}",
            everything.lines().find(|line| line.contains(secret)).unwrap()
        );
    }
    Ok(())
}
