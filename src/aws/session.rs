//! What every AWS client shares: region, credentials, timeouts and retries.

use std::sync::{Arc, OnceLock};
use std::time::{Duration, SystemTime};

use aws_config::environment::EnvironmentVariableCredentialsProvider;
use aws_config::retry::RetryConfig;
use aws_config::timeout::TimeoutConfig;
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::error::CredentialsError;
use aws_credential_types::provider::{ProvideCredentials, future};
use aws_sdk_ec2::config::http::HttpResponse;
use aws_sdk_ec2::error::{ProvideErrorMetadata, SdkError};
use serde::Deserialize;
use tokio::sync::{Mutex, OnceCell};

use super::imds::Imds;
use super::{ApiError, Keys};
use crate::failure::{Cause, Failure, Result};
use crate::host::{activity, retry};

/// A role's credentials can reach metadata after user-data has started, which looks just like having no role.
const CREDENTIALS_PATIENCE: Duration = Duration::from_secs(20);
/// A policy made by the same stack takes a moment to reach every endpoint.
const DENIAL_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, Default)]
pub struct Session {
    pub imds: Imds,
    config: Arc<OnceCell<SdkConfig>>,
    role: Arc<OnceLock<String>>,
    credentials: Arc<Mutex<Option<Credentials>>>,
}

impl Session {
    /// Who makes the calls, for messages.
    pub fn principal(&self) -> String {
        self.role.get().map_or_else(|| "this instance's principal".into(), |role| format!("role {role}"))
    }

    /// The environment's credentials, or else the instance role's, or `None` while there is no role.
    async fn credentials(&self) -> Result<Option<Credentials>> {
        match EnvironmentVariableCredentialsProvider::new().provide_credentials().await {
            Ok(credentials) => Ok(Some(credentials)),
            Err(_) => self.role_credentials().await,
        }
    }

    pub async fn keys(&self) -> Result<Option<Keys>> {
        Ok(self.credentials().await?.map(Keys))
    }

    /// Those of the instance's role, which must be the one with this name.
    pub async fn keys_of(&self, name: &str) -> Result<Keys> {
        let credentials = once_there(|| self.role_credentials()).await?;
        let wrong = format!("this instance has {}, not {name}.", self.principal());
        self.role
            .get()
            .filter(|role| *role == name)
            .map(|_| Keys(credentials))
            .ok_or(Failure::new(Cause::NoCredentials, wrong))
    }

    async fn role_credentials(&self) -> Result<Option<Credentials>> {
        let mut cached = self.credentials.lock().await;
        let soon = SystemTime::now() + Duration::from_secs(120);
        if cached.as_ref().is_none_or(|credentials| credentials.expiry().is_some_and(|expiry| expiry < soon)) {
            *cached = self.fetch_role_credentials().await?;
        }
        Ok(cached.clone())
    }

    async fn fetch_role_credentials(&self) -> Result<Option<Credentials>> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Served {
            access_key_id: String,
            secret_access_key: String,
            token: String,
            expiration: jiff::Timestamp,
        }
        const PATH: &str = "meta-data/iam/security-credentials/";
        let Some(role) = self.imds.text(PATH).await?.filter(|role| !role.is_empty()) else { return Ok(None) };
        let role = self.role.get_or_init(|| role);
        // When EC2 cannot assume the role, the document has a code and no keys.
        let keys = self.imds.text(&format!("{PATH}{role}")).await?.and_then(|json| serde_json::from_str(&json).ok());
        Ok(keys.map(|Served { access_key_id, secret_access_key, token, expiration }| {
            Credentials::new(access_key_id, secret_access_key, Some(token), expiration.try_into().ok(), "instance role")
        }))
    }

    /// Has another thread read the system's certificates, which takes longer than all else before the first call.
    /// The SDK reads them when it first makes a client, and never again.
    pub fn read_certificates_early() {
        let config = aws_sdk_ec2::Config::builder().behavior_version(behaviour());
        tokio::task::spawn_blocking(|| aws_sdk_ec2::Client::from_conf(config.build()));
    }

    /// The SDK's settings for this instance's region, once there are credentials.
    pub(super) async fn config(&self) -> Result<&SdkConfig> {
        self.config.get_or_try_init(|| async { self.config_in(&self.imds.identity().await?.region).await }).await
    }

    pub(super) async fn config_in(&self, region: &str) -> Result<SdkConfig> {
        once_there(|| self.credentials()).await?;
        let timeouts = TimeoutConfig::builder().operation_attempt_timeout(Duration::from_secs(10));
        Ok(aws_config::defaults(behaviour())
            .region(Region::new(region.to_owned()))
            .credentials_provider(Provider(self.clone()))
            .retry_config(RetryConfig::standard().with_max_attempts(10).with_max_backoff(Duration::from_secs(5)))
            .timeout_config(timeouts.operation_timeout(Duration::from_secs(90)).build())
            .load()
            .await)
    }

    /// Makes one SDK call. `action` is its IAM name, such as `ec2:AttachVolume`.
    pub(super) async fn call<T, E>(
        &self,
        action: &str,
        request: impl Future<Output = std::result::Result<T, SdkError<E, HttpResponse>>>,
    ) -> std::result::Result<T, ApiError>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
    {
        let _wait = activity::wait_or(ApiError::unanswered(action, "the request is still open").into());
        let result = request.await.map_err(|error| ApiError::from_sdk(action, &error, &self.principal()));
        tracing::debug!("{action}: {}", result.as_ref().map_or_else(|error| error.message.as_str(), |_| "ok"));
        result
    }

    /// Makes a call that the boot cannot do without, and so gives a new policy time to take effect.
    pub(super) async fn call_patiently<T, E, F>(
        &self,
        action: &str,
        request: impl Fn() -> F,
    ) -> std::result::Result<T, ApiError>
    where
        E: ProvideErrorMetadata + std::error::Error + 'static,
        F: Future<Output = std::result::Result<T, SdkError<E, HttpResponse>>>,
    {
        let too_new = |error: &ApiError| error.cause() == Cause::AccessDenied || error.is("AuthFailure");
        retry::persist(DENIAL_PATIENCE, || self.call(action, request()), too_new).await
    }
}

fn behaviour() -> BehaviorVersion {
    BehaviorVersion::v2026_12_14()
}

async fn once_there<F: Future<Output = Result<Option<Credentials>>>>(fetch: impl Fn() -> F) -> Result<Credentials> {
    let no_role = Failure::new(Cause::NoCredentials, "this instance has no IAM role that EC2 can assume.")
        .fix("launch it with an instance profile.");
    let _wait = activity::wait_or(no_role.clone());
    let attempt = || async { fetch().await?.ok_or_else(|| no_role.clone()) };
    retry::persist(CREDENTIALS_PATIENCE, attempt, |failure| failure.cause == Cause::NoCredentials).await
}

/// The SDK's own metadata provider would send metadata requests through the proxy.
struct Provider(Session);

impl std::fmt::Debug for Provider {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Provider")
    }
}

impl ProvideCredentials for Provider {
    fn provide_credentials<'a>(&'a self) -> future::ProvideCredentials<'a>
    where
        Self: 'a,
    {
        future::ProvideCredentials::new(async {
            let credentials = self.0.credentials().await.map_err(CredentialsError::provider_error)?;
            credentials.ok_or_else(CredentialsError::not_loaded_no_source)
        })
    }
}
