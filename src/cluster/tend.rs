//! The head's part in a node's failure.

use super::claims;
use super::notices::{self, Notice};
use crate::failure::Result;
use crate::ids::NodeName;
use crate::slurm::control::{self, Controller};

/// Takes each node that has failed out of service, with its cause as the reason. Returns their names.
pub async fn act_on_notices(controller: &Controller) -> Result<Vec<NodeName>> {
    let mut taken_out = Vec::new();
    for (name, notice) in notices::pending().await? {
        match act_on(controller, &name, notice).await {
            Ok(acted) => {
                // Whatever a node has left that cannot be removed must not keep the others' notices from being read.
                let _ = notices::dismiss(&name).await;
                taken_out.extend(acted.then_some(name));
            }
            Err(failure) => {
                tracing::warn!("warning: {name} has failed, and Slurm is still to be told: {}", failure.message);
                notices::ring(&name).await?;
            }
        }
    }
    Ok(taken_out)
}

async fn act_on(controller: &Controller, name: &NodeName, notice: Option<Notice>) -> Result<bool> {
    let Some(Notice { instance, reason, in_service }) = notice else { return Ok(false) };
    // The name may have passed to a new instance since, and an administrator's own reason is worth more.
    if claims::verify(name, &instance).await.is_err() || controller.node(name).await?.is_none_or(|node| node.is_held())
    {
        return Ok(false);
    }
    let reason = control::our_reason(&reason);
    controller.update(&[name.to_string()], &[if in_service { "State=DRAIN" } else { "State=DOWN" }, &reason]).await?;
    Ok(true)
}
