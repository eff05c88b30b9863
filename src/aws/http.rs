//! HTTP outside the SDK.

use std::sync::OnceLock;
use std::time::Duration;

use reqwest::{Client, ClientBuilder, Proxy};

use crate::failure::{Cause, Failure, Result};

/// Proxies that take the place of the environment's.
#[derive(Clone, Default)]
pub struct Proxies {
    pub http: Option<String>,
    pub https: Option<String>,
}

/// A client for this URL, which honours the proxy variables and follows no redirect.
///
/// Reading the system's certificates takes longer than a whole plain request, so only https does it.
pub fn client(url: &str, proxies: &Proxies) -> Result<Client> {
    static CLIENTS: [OnceLock<Result<Client>>; 2] = [const { OnceLock::new() }; 2];
    let is_plain = url.starts_with("http://");
    let configure = |builder: ClientBuilder| {
        let builder = builder.connect_timeout(Duration::from_secs(5)).read_timeout(Duration::from_secs(10));
        (if is_plain { builder.tls_certs_only([]) } else { builder }).redirect(reqwest::redirect::Policy::none())
    };
    match if is_plain { &proxies.http } else { &proxies.https } {
        Some(proxy) => {
            let proxy = Proxy::all(proxy)
                .map_err(|error| Failure::new(Cause::BadUsage, format!("bad proxy: {}.", explain(error))))?;
            build(|builder| configure(builder).proxy(proxy))
        }
        None => CLIENTS[usize::from(is_plain)].get_or_init(|| build(configure)).clone(),
    }
}

pub fn build(configure: impl FnOnce(ClientBuilder) -> ClientBuilder) -> Result<Client> {
    configure(Client::builder().user_agent(concat!("pcboot/", env!("CARGO_PKG_VERSION"))))
        .build()
        .map_err(|error| Failure::new(Cause::AwsUnreachable, format!("cannot set up HTTP: {}.", explain(error))))
}

/// The deepest reason for an error, without the URL, which may be a secret.
pub fn explain(error: reqwest::Error) -> String {
    root_cause(&error.without_url())
}

pub fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source()).last().unwrap_or(error).to_string()
}
