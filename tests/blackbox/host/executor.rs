//! Deadlines, the lock and interruptions. A scripted systemctl stands for any program that hangs.

use pcboot_lab::wait_for;

use crate::support::{Checks, Result, Sandbox, assert_has, heard};

const CONFIG: &str = "storage: [{path: /var/lib/data}]\nsignal: [{stack: wx, resource: Head}]\n";

/// A sandbox in which the `nfs` step starts a process that has a child, and neither ends.
fn hanging() -> Result<Sandbox> {
    let sandbox = Sandbox::new()?;
    sandbox.cloud.add_resource("wx", "Head", 1);
    sandbox.program("exportfs", "")?;
    sandbox.program("sysctl", "")?;
    sandbox.program("systemctl", "sleep 600 & echo $! >/run/child; wait")?;
    Ok(sandbox)
}

fn child(sandbox: &Sandbox) -> Result<String> {
    wait_for("the child to start", || sandbox.read("run/child").ends_with('\n'))?;
    Ok(sandbox.read("run/child").trim().to_owned())
}

fn wait_for_end(pid: &str) -> Result<()> {
    let is_gone = || std::fs::read_to_string(format!("/proc/{pid}/stat")).map_or(true, |stat| stat.contains(") Z"));
    wait_for("the child to end", is_gone)
}

#[test]
fn a_deadline_names_what_was_running_and_ends_its_process_group() -> Result<()> {
    for (limit, words) in [("timeouts: {nfs: 2s}", "`timeouts.nfs`"), ("timeout: 8s", "the run's deadline of 8s")] {
        let sandbox = hanging()?;

        let output = sandbox.pcboot("run", &format!("{CONFIG}{limit}"))?;

        output.fails(1, &["nfs failed [deadline]: still waiting for `systemctl show", words]);
        wait_for_end(&child(&sandbox)?)?;
        assert_eq!(heard(&sandbox.cloud, "Head"), [format!("FAILURE {}", sandbox.instance.id)]);
        let status = sandbox.run("status")?;
        assert_eq!(status.code, 1);
        assert_has(&status.stdout, &["nfs failed [deadline]", "failed after"]);
    }
    Ok(())
}

#[test]
fn a_second_run_waits_for_the_first_and_sigterm_is_a_failure() -> Result<()> {
    let sandbox = hanging()?;
    sandbox.write("etc/pcboot/config.yaml", CONFIG)?;
    let first = sandbox.spawn("run")?;
    let (pid, child) = (first.pid(), child(&sandbox)?);
    let second = sandbox.spawn("step discover")?;
    wait_for("the second run to queue", || sandbox.read("var/log/pcboot.log").contains("waiting for another run"))?;
    assert_has(&sandbox.run("status")?.stdout, &["is still running"]);

    first.signal("TERM")?;

    first.wait()?.fails(1, &["[interrupted]: pcboot received SIGTERM"]);
    wait_for_end(&child)?;
    assert_eq!(sandbox.cloud.resource_status("wx", "Head"), "CREATE_FAILED");
    second.wait()?.fails(0, &[&format!("pcboot (pid {pid})")]);
    Ok(())
}

#[test]
fn the_children_of_a_killed_run_keep_its_lock() -> Result<()> {
    let sandbox = hanging()?;
    sandbox.write("etc/pcboot/config.yaml", CONFIG)?;
    let first = sandbox.spawn("run")?;
    let child = child(&sandbox)?;

    drop(first);

    let (status, second) = (sandbox.run("status")?, sandbox.pcboot("run", &format!("{CONFIG}timeout: 1s"))?);
    assert!(std::process::Command::new("sh").arg("-c").arg(format!("kill {child}")).status()?.success());
    assert_eq!(status.code, 1);
    assert_has(&status.stdout, &["[interrupted]: pcboot was killed"]);
    second.fails(1, &["[another-run]"]);
    assert_eq!(sandbox.cloud.count("SignalResource"), 0);
    sandbox.pcboot("step discover", "cluster: wx")?.succeeds();
    Ok(())
}
