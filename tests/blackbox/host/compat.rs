//! The helpers do what aws-cfn-bootstrap 1.4-31 did in each recorded case. `make compat` runs that too.

use std::collections::BTreeMap;

use pcboot_lab::Request;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::support::Result;
use crate::support::helpers::Helpers;

const RECORDED: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cases/cfn.recorded");

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Case {
    /// A script to run first. What it leaves in /run/serve is served under `$URL`.
    before: String,
    /// The whole metadata, or its Init key, or that key's one config.
    metadata: Option<Value>,
    init: Option<Value>,
    config: Option<Value>,
    /// Instead of cfn-init on that metadata in a file.
    run: Option<String>,
    /// The script runs again after the metadata has become each of these.
    later: Vec<Value>,
}

fn observe(case: &Case, originals: Option<&str>) -> Result<String> {
    let machine = Helpers::new(originals)?;
    let before = machine.script(&format!("set -e; mkdir /run/serve; {}", case.before))?;
    assert_eq!(before, "exit 0", "{}", case.before);
    for file in std::fs::read_dir(machine.path("run/serve"))?.flatten() {
        machine.cloud.serve(&machine.instance, &file.file_name().to_string_lossy(), std::fs::read(file.path())?);
    }
    let init = case.init.clone().unwrap_or(json!({"config": case.config}));
    let mut seen = Vec::new();
    for metadata in
        [case.metadata.clone().unwrap_or(json!({"AWS::CloudFormation::Init": init}))].iter().chain(&case.later)
    {
        machine.set_metadata(metadata)?;
        seen.push(machine.script(case.run.as_deref().unwrap_or("cfn-init /run/m.json"))?);
    }
    seen.push(machine.files()?);
    let describe = |call: &Request| format!("{} {:?} {} {}", call.action, call.auth, call.status, json!(call.params));
    seen.extend(machine.cloud.requests().iter().filter(|call| call.service != "imds").map(describe));
    Ok(seen.iter().flat_map(|part| part.lines()).map(|line| format!("  {}\n", line.trim_end())).collect())
}

fn observe_all(cases: &BTreeMap<String, Case>, originals: Option<&str>) -> BTreeMap<String, String> {
    let cases = Vec::from_iter(cases);
    std::thread::scope(|scope| {
        let each = |share: &[(&String, &Case)]| {
            Vec::from_iter(share.iter().map(|(name, case)| (name.to_string(), observe(case, originals).unwrap())))
        };
        let threads =
            Vec::from_iter(cases.chunks(cases.len().div_ceil(4)).map(|share| scope.spawn(move || each(share))));
        threads.into_iter().flat_map(|thread| thread.join().unwrap()).collect()
    })
}

#[test]
fn the_helpers_do_what_the_originals_do() -> Result<()> {
    let cases: BTreeMap<String, Case> = serde_saphyr::from_str(include_str!("../../cases/cfn.yaml"))?;
    let mut results = vec![("pcboot", observe_all(&cases, None))];
    if let Ok(directory) = std::env::var("PCBOOT_ORIGINALS") {
        let original = observe_all(&cases, Some(&directory));
        if std::env::var("PCBOOT_RECORD").is_ok_and(|value| !value.is_empty()) {
            std::fs::write(
                RECORDED,
                String::from_iter(original.iter().map(|(name, seen)| format!("{name}:\n{seen}\n"))),
            )?;
        }
        results.push(("the original", original));
    }
    let text = std::fs::read_to_string(RECORDED)?;
    let recorded: BTreeMap<_, _> = text.split_terminator("\n\n").filter_map(|part| part.split_once(":\n")).collect();
    let mut differences = String::new();
    for (who, (name, seen)) in results.iter().flat_map(|(who, all)| all.iter().map(move |each| (who, each))) {
        let expected = recorded.get(&**name).unwrap_or(&"(not recorded)");
        if seen.strip_suffix('\n') != Some(expected) {
            differences += &format!("\n{name}: {who}\n{seen}and the record\n{expected}\n");
        }
    }
    assert!(differences.is_empty(), "{differences}");
    println!("{} cases agree", cases.len());
    Ok(())
}
