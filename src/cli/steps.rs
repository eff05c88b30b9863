//! `pcboot steps`.

use super::output;
use super::source::Choice;
use crate::aws::Session;
use crate::config::Config;
use crate::engine::dispatch;
use crate::failure::{Result, list};

pub async fn run(choice: Choice, json: bool) -> Result<u8> {
    let config = match choice.find(&Session::default()).await? {
        Some(document) => choice.parse(&document)?,
        None => Config { node_type: choice.node_type, ..Config::default() },
    };
    let (node_type, entries) = (config.node_type(), dispatch::all(&config));
    let count = entries.len() + 1;
    if json {
        output::json(&serde_json::json!({"node_type": node_type, "steps": entries, "count": count}));
        return Ok(0);
    }
    let rows = entries.iter().map(|entry| {
        [entry.stage.into(), entry.name.into(), entry.timeout.to_string(), list(&entry.needs), list(&entry.after)]
    });
    let table = output::table(["STAGE", "STEP", "DEADLINE", "NEEDS", "AFTER"], rows);
    // The stack waits a little longer than pcboot does, so that it hears the cause and does not just time out.
    let minutes = config.run_timeout().0.as_secs().div_ceil(60) + 10;
    output::text(&format!(
        "{table}
To hear every step of one {node_type} node, add this to the template:

  Steps:
    Type: AWS::CloudFormation::WaitCondition
    CreationPolicy:
      ResourceSignal: {{Count: {count}, Timeout: PT{minutes}M}}

and this to `signal`, beside a gate:

  - {{stack: STACK, resource: Steps, count: {count}}}"
    ));
    Ok(0)
}
