//! The options that the helpers share.

use std::path::PathBuf;

use clap::Args;

use crate::aws::cloudformation::Client;
use crate::aws::{Keys, Proxies, Session};
use crate::cfn::{Credentials, mistake};
use crate::failure::Result;

#[derive(Args)]
pub struct Connection {
    /// CloudFormation's region
    #[arg(long, default_value = "us-east-1")]
    region: String,
    /// CloudFormation's endpoint
    #[arg(short, long)]
    url: Option<String>,
    /// A file of mode 600 with AWSAccessKeyId and AWSSecretKey. With no credentials, the instance's identity is used
    #[arg(short = 'f', long, value_name = "FILE")]
    credential_file: Option<PathBuf>,
    /// The instance's IAM role
    #[arg(long)]
    role: Option<String>,
    /// An access key's id
    #[arg(long, value_name = "ID")]
    access_key: Option<String>,
    /// Its secret
    #[arg(long, value_name = "SECRET")]
    secret_key: Option<String>,
    /// A proxy for plain HTTP; not for downloads
    #[arg(long, value_name = "URL")]
    http_proxy: Option<String>,
    /// A proxy for HTTPS; not for downloads
    #[arg(long, value_name = "URL")]
    https_proxy: Option<String>,
}

/// An empty value, as an unset variable leaves it, counts as none.
pub fn given(option: &Option<String>) -> Option<String> {
    option.clone().filter(|text| !text.is_empty())
}

impl Connection {
    pub fn proxies(&self) -> Proxies {
        Proxies { http: given(&self.http_proxy), https: given(&self.https_proxy) }
    }

    pub async fn client(&self, session: &Session) -> Result<Client> {
        let credentials =
            match (&self.credential_file, given(&self.role), given(&self.access_key).zip(given(&self.secret_key))) {
                (Some(path), ..) => Credentials::File(path.clone()),
                (_, Some(role), _) => Credentials::Role(role),
                (.., Some((id, secret))) => Credentials::Keys(Keys::new(&id, &secret)),
                _ => Credentials::Instance,
            };
        let (keys, region) = (credentials.keys(session).await?, self.region.clone());
        Ok(Client { session: session.clone(), region, endpoint: given(&self.url), keys, proxies: self.proxies() })
    }
}

/// The resource whose metadata is wanted.
#[derive(Args)]
pub struct Subject {
    /// The stack's name or ARN
    #[arg(short, long)]
    pub stack: Option<String>,
    /// The resource's logical id
    #[arg(short, long)]
    pub resource: Option<String>,
    #[command(flatten)]
    connection: Connection,
    /// Log more
    #[arg(short, long)]
    pub verbose: bool,
}

impl Subject {
    pub async fn metadata(&self, session: &Session) -> Result<serde_json::Value> {
        let both = given(&self.stack).zip(given(&self.resource));
        let (stack, resource) =
            both.ok_or_else(|| mistake("Error: You must specify both a stack name and logical resource id"))?;
        crate::cfn::metadata(&self.connection.client(session).await?, &stack, &resource).await
    }
}
