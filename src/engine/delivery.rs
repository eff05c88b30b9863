//! Delivering one of a boot's signals.

use std::time::Duration;

use crate::aws::cloudformation::{self, Client, Signal};
use crate::aws::{ApiError, Proxies, Session};
use crate::config::Address;
use crate::failure::{Cause, Failure, Result};
use crate::host::retry;

/// Long enough for a wait condition that is created beside the instance to start.
const PATIENCE: Duration = Duration::from_secs(60);

/// A target that has the signal already, or has stopped listening, counts as reached.
pub async fn deliver(session: &Session, address: &Address, signal: &Signal) -> Result<()> {
    let attempt = || async {
        match address {
            Address::Resource { stack, resource } => signal_resource(session, stack, resource, signal).await,
            Address::Handle(url) => cloudformation::signal_handle(url.expose(), signal, &Proxies::default()).await,
        }
    };
    match retry::persist(PATIENCE, attempt, may_pass).await {
        Err(error) if !is_routine(&error) => {
            let inner = Failure::from(error);
            let message = format!("{} {} did not reach {address}.", signal.status(), signal.id);
            Err(Failure { fix: inner.fix.clone(), ..Failure::new(Cause::SignalUndelivered, message).because(&inner) })
        }
        _ => Ok(()),
    }
}

/// CloudFormation gives all of these one code, so only the text tells them apart.
fn is_routine(error: &ApiError) -> bool {
    let says = |text: &str| error.message.contains(text);
    let has_settled = ["_COMPLETE", "_FAILED", "ROLLBACK", "DELETE_"].into_iter().any(says);
    error.is("ValidationError") && (says("already exists") || (says("cannot be signaled") && has_settled))
}

fn may_pass(error: &ApiError) -> bool {
    // Anything but a settled or unknown stack may be a resource that has not started yet.
    let unknown_stack = error.message.starts_with("Stack") && error.message.contains("does not exist");
    cloudformation::may_pass(error) || error.is("ValidationError") && !is_routine(error) && !unknown_stack
}

/// As the role, or if there is none or it is denied, as the instance.
async fn signal_resource(
    session: &Session,
    stack: &str,
    resource: &str,
    signal: &Signal,
) -> std::result::Result<(), ApiError> {
    let (keys, region) = (session.keys().await?, session.imds.identity().await?.region.clone());
    let mut client = Client { session: session.clone(), region, endpoint: None, keys, proxies: Proxies::default() };
    let is_denial = |error: &ApiError| error.cause() == Cause::AccessDenied;
    match client.signal_resource(stack, resource, signal).await {
        Err(denial) if is_denial(&denial) && client.keys.take().is_some() => client
            .signal_resource(stack, resource, signal)
            .await
            .map_err(|error| if is_denial(&error) { denial } else { error }),
        other => other,
    }
}
