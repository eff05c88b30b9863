//! Instance metadata, version 2 only.

use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use ipnet::IpNet;
use reqwest::StatusCode;
use serde::Deserialize;
use tokio::sync::{Mutex, OnceCell};

use super::http;
use crate::failure::{Cause, Failure, Result};
use crate::host::{activity, retry};
use crate::ids::InstanceId;

/// Metadata is throttled and drops packets, and early in a boot the network may not be up.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Clone, Default)]
pub struct Imds(Arc<Inner>);

#[derive(Default)]
struct Inner {
    client: OnceCell<reqwest::Client>,
    token: Mutex<Option<String>>,
    identity: OnceCell<Identity>,
}

#[derive(Debug, Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Identity {
    pub instance_id: InstanceId,
    pub instance_type: String,
    /// Absent in an IPv6-only subnet.
    pub private_ip: Option<IpAddr>,
    pub region: String,
    pub availability_zone: String,
    /// The document as it was served, which is what its signature covers.
    #[serde(skip)]
    pub(super) document: String,
}

enum Miss {
    Passing(String),
    Final(String),
}

impl From<reqwest::Error> for Miss {
    fn from(error: reqwest::Error) -> Self {
        Self::Passing(http::explain(error))
    }
}

fn unreachable(why: &str) -> Failure {
    Failure::new(Cause::NoMetadata, format!("cannot read instance metadata: {why}."))
        .fix("run as root on an EC2 instance whose metadata endpoint is enabled.")
}

impl Imds {
    pub async fn identity(&self) -> Result<&Identity> {
        let fetch = || async {
            let document = self.required("dynamic/instance-identity/document").await?;
            let identity: Identity = serde_json::from_str(&document).map_err(|e| unreachable(&e.to_string()))?;
            Ok(Identity { document, ..identity })
        };
        self.0.identity.get_or_try_init(fetch).await
    }

    /// The identity, if something has already needed it.
    pub fn known_identity(&self) -> Option<&Identity> {
        self.0.identity.get()
    }

    /// The address at which the cluster's other nodes reach this one.
    pub async fn address(&self) -> Result<IpAddr> {
        match self.identity().await?.private_ip {
            Some(address) => Ok(address),
            None => self.required("meta-data/ipv6").await?.parse().map_err(|_| unreachable("it has no address")),
        }
    }

    /// Every IPv4 and IPv6 network of the VPC that the primary interface is in.
    pub async fn vpc_networks(&self) -> Result<Vec<IpNet>> {
        let interface = self.interface().await?;
        let (v4, v6) = (format!("{interface}/vpc-ipv4-cidr-blocks"), format!("{interface}/vpc-ipv6-cidr-blocks"));
        let (v4, v6) = tokio::try_join!(self.required(&v4), self.text(&v6))?;
        let networks = v4.split_whitespace().chain(v6.iter().flat_map(|text| text.split_whitespace()));
        networks.map(|text| text.parse().map_err(|_| unreachable(&format!("`{text}` is not a network")))).collect()
    }

    pub async fn vpc_id(&self) -> Result<String> {
        self.required(&format!("{}/vpc-id", self.interface().await?)).await
    }

    async fn interface(&self) -> Result<String> {
        Ok(format!("meta-data/network/interfaces/macs/{}", self.required("meta-data/mac").await?))
    }

    /// `None` too where the instance's tags are not in its metadata.
    pub async fn tag(&self, key: &str) -> Result<Option<String>> {
        self.text(&format!("meta-data/tags/instance/{key}")).await
    }

    /// Its place among the instances that one call launched.
    pub async fn launch_index(&self) -> Result<usize> {
        self.required("meta-data/ami-launch-index")
            .await?
            .parse()
            .map_err(|_| unreachable("its launch index is no number"))
    }

    pub async fn user_data(&self) -> Result<Option<Vec<u8>>> {
        self.get("user-data").await
    }

    pub(super) async fn required(&self, path: &str) -> Result<String> {
        self.text(path).await?.ok_or_else(|| unreachable(&format!("it has no {path}")))
    }

    pub(super) async fn text(&self, path: &str) -> Result<Option<String>> {
        Ok(self.get(path).await?.map(|bytes| String::from_utf8_lossy(&bytes).trim_end().to_owned()))
    }

    async fn get(&self, path: &str) -> Result<Option<Vec<u8>>> {
        if std::env::var("AWS_EC2_METADATA_DISABLED").is_ok_and(|value| value.eq_ignore_ascii_case("true")) {
            return Err(unreachable("AWS_EC2_METADATA_DISABLED is set"));
        }
        let _wait = activity::wait_or(unreachable("it does not answer"));
        // Never through a proxy, and plain HTTP needs no certificates loaded.
        let build = || async { http::build(|b| b.no_proxy().tls_certs_only([]).timeout(Duration::from_secs(2))) };
        let client = self.0.client.get_or_try_init(build).await?;
        let result = retry::persist(PATIENCE, || self.attempt(client, path), |miss| matches!(miss, Miss::Passing(_)));
        result.await.map_err(|(Miss::Passing(why) | Miss::Final(why))| unreachable(&why))
    }

    async fn attempt(&self, client: &reqwest::Client, path: &str) -> std::result::Result<Option<Vec<u8>>, Miss> {
        let token = self.token(client).await?;
        let response = client.get(url(path)).header("X-aws-ec2-metadata-token", token).send().await?;
        match response.status() {
            StatusCode::OK => Ok(Some(response.bytes().await?.into())),
            StatusCode::NOT_FOUND => Ok(None),
            status => {
                if status == StatusCode::UNAUTHORIZED {
                    *self.0.token.lock().await = None;
                }
                Err(refusal(status))
            }
        }
    }

    async fn token(&self, client: &reqwest::Client) -> std::result::Result<String, Miss> {
        let mut token = self.0.token.lock().await;
        if let Some(token) = &*token {
            return Ok(token.clone());
        }
        let request = client.put(url("api/token")).header("X-aws-ec2-metadata-token-ttl-seconds", "21600");
        let response = request.header("Content-Length", "0").send().await?;
        match response.status() {
            StatusCode::OK => Ok(token.insert(response.text().await?).clone()),
            status => Err(refusal(status)),
        }
    }
}

fn refusal(status: StatusCode) -> Miss {
    let why = format!("it answered {status}");
    if status.is_server_error() || matches!(status.as_u16(), 401 | 408 | 429) {
        Miss::Passing(why)
    } else {
        Miss::Final(why)
    }
}

fn url(path: &str) -> String {
    let ipv6 = std::env::var("AWS_EC2_METADATA_SERVICE_ENDPOINT_MODE").is_ok_and(|m| m.eq_ignore_ascii_case("ipv6"));
    let default = if ipv6 { "http://[fd00:ec2::254]" } else { "http://169.254.169.254" };
    let endpoint = std::env::var("AWS_EC2_METADATA_SERVICE_ENDPOINT").unwrap_or_else(|_| default.into());
    format!("{}/latest/{path}", endpoint.trim_end_matches('/'))
}
