//! What CloudFormation hears.

use pcboot_lab::{Auth, Fault, wait_for};

use crate::support::{Checks, Result, Sandbox, assert_has, heard};

/// Fails in `attach`.
const MISSING_VOLUME: &str = "storage: [{path: /var/lib/data, volume: vol-00000000000000bad, export: false}]\n";

/// A stack with a gate, and a wait condition for every step. Returns the `signal` section and the step names.
fn stack(sandbox: &Sandbox) -> Result<(String, Vec<String>)> {
    let listing = sandbox.pcboot("steps --json", "cluster: wx")?.json();
    let names = listing["steps"].as_array().unwrap().iter().map(|step| step["name"].as_str().unwrap().to_owned());
    sandbox.cloud.add_resource("wx", "Head", 1);
    sandbox.cloud.add_resource("wx", "Steps", listing["count"].as_u64().unwrap() as usize);
    let section = format!(
        "signal:\n- {{stack: wx, resource: Head}}\n- {{stack: wx, resource: Steps, count: {}}}\n",
        listing["count"]
    );
    Ok((section, names.collect()))
}

#[test]
fn a_gate_hears_one_answer_and_a_wait_condition_every_step_and_only_once() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let ((config, steps), id) = (stack(&sandbox)?, &sandbox.instance.id);

    sandbox.pcboot("run", &config)?.succeeds();

    let mut expected: Vec<_> =
        steps.iter().map(|step| format!("SUCCESS {id}-{step}")).chain([format!("SUCCESS {id}")]).collect();
    expected.sort();
    assert_eq!(heard(&sandbox.cloud, "Steps"), expected);
    assert_eq!(heard(&sandbox.cloud, "Head"), [format!("SUCCESS {id}")]);
    assert_eq!(sandbox.cloud.stack_status("wx"), "CREATE_COMPLETE");

    let sent = sandbox.cloud.count("SignalResource");
    sandbox.pcboot("run", &config)?.succeeds();
    sandbox.pcboot("run", &format!("{config}oops: 1"))?.fails(2, &["unknown key"]);
    assert_eq!(sandbox.cloud.count("SignalResource"), sent);
    Ok(())
}

#[test]
fn no_steps_success_can_complete_the_stack() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let (config, steps) = stack(&sandbox)?;
    sandbox.pcboot("step attach", &config)?.succeeds();
    assert_eq!(sandbox.cloud.count("SignalResource"), 0);

    for step in &steps {
        sandbox.run(&format!("step {step} --signal"))?.succeeds();
    }

    assert_eq!(heard(&sandbox.cloud, "Steps").len(), steps.len());
    assert_eq!(sandbox.cloud.resource_status("wx", "Steps"), "CREATE_IN_PROGRESS");
    assert!(heard(&sandbox.cloud, "Head").is_empty());
    Ok(())
}

#[test]
fn a_failure_reaches_every_target_and_the_cause_goes_first() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let ((config, _), id) = (stack(&sandbox)?, &sandbox.instance.id);
    let handle = sandbox.cloud.add_handle(&sandbox.instance, "wx", "Wait", 1);

    let output = sandbox.pcboot("run", &format!("{config}- {{handle: '{handle}'}}\n{MISSING_VOLUME}"))?;

    let cause = "attach failed [volume-not-found]: vol-00000000000000bad does not exist";
    output.fails(1, &[cause]);
    let failures: Vec<_> =
        sandbox.cloud.events("wx").into_iter().filter(|event| event.status == "CREATE_FAILED").collect();
    assert_eq!(failures.len(), 3);
    assert_has(&failures[0].reason, &[&format!("{id}-attach-volume-not-found")]);
    assert!(sandbox.cloud.signals("wx", "Wait")[0].reason.starts_with(cause));
    for place in ["dev/console", "var/log/pcboot.log"] {
        let text = sandbox.read(place);
        assert!(text.find(cause).unwrap() < text.find("sent FAILURE").unwrap(), "{text}");
    }
    Ok(())
}

#[test]
fn a_bad_config_is_signalled_if_its_signal_section_can_be_read() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let handle = sandbox.cloud.add_handle(&sandbox.instance, "wx", "Wait", 1);

    sandbox
        .pcboot("run", &format!("storage: [{{path: /a\nsignal:\n  - handle: {handle}\n"))?
        .fails(2, &["[bad-config]"]);

    assert_has(&sandbox.cloud.signals("wx", "Wait")[0].reason, &["config failed [bad-config]", "line "]);
    assert_eq!(sandbox.run("status")?.code, 2);
    Ok(())
}

#[test]
fn the_identity_document_serves_when_the_role_is_missing_or_denied() -> Result<()> {
    for has_role in [false, true] {
        let sandbox = Sandbox::new()?;
        let (config, _) = stack(&sandbox)?;
        sandbox.instance.set_role(has_role);
        sandbox.instance.deny("cloudformation:SignalResource");

        sandbox.pcboot("run", &config)?.succeeds();

        assert_eq!(sandbox.cloud.stack_status("wx"), "CREATE_COMPLETE");
        let mut accepted =
            sandbox.cloud.requests().into_iter().filter(|r| r.action == "SignalResource" && r.status == 200);
        assert!(accepted.all(|request| request.auth == Auth::IdentityDocument));
    }
    Ok(())
}

#[test]
fn a_settled_stack_is_routine() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let (config, steps) = stack(&sandbox)?;
    sandbox.cloud.set_stack_status("wx", "UPDATE_COMPLETE");

    sandbox.pcboot("run", &config)?.succeeds();

    assert_eq!(sandbox.cloud.count("SignalResource"), steps.len() + 2);
    Ok(())
}

#[test]
fn a_resource_that_has_not_started_is_tried_again_without_holding_up_the_gate() -> Result<()> {
    let sandbox = Sandbox::new()?;
    sandbox.cloud.add_resource("wx", "Head", 1);
    sandbox.cloud.add_pending_resource("wx", "Steps", 3);
    sandbox.write("wx.yaml", "signal: [{stack: wx, resource: Head}, {stack: wx, resource: Steps, count: 3}]")?;

    let run = sandbox.spawn("run wx.yaml")?;
    wait_for("the gate", || sandbox.cloud.resource_status("wx", "Head") == "CREATE_COMPLETE")?;
    sandbox.cloud.start_resource("wx", "Steps");

    run.wait()?.succeeds();
    assert_eq!(sandbox.cloud.stack_status("wx"), "CREATE_COMPLETE");
    Ok(())
}

#[test]
fn an_undelivered_signal_is_an_error_and_the_next_run_sends_it() -> Result<()> {
    let sandbox = Sandbox::new()?;
    let (config, _) = stack(&sandbox)?;
    sandbox.cloud.inject("SignalResource", 1, Fault::Error { status: 400, code: "OptInRequired", message: "No." });

    sandbox.pcboot("run", &config)?.fails(1, &["[signal-undelivered]", "OptInRequired"]);
    assert_eq!(sandbox.run("status")?.code, 1);
    assert_eq!(sandbox.cloud.stack_status("wx"), "CREATE_IN_PROGRESS");

    sandbox.run("run")?.succeeds();
    assert_eq!(sandbox.cloud.stack_status("wx"), "CREATE_COMPLETE");
    Ok(())
}
