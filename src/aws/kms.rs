//! KMS.

use std::time::Duration;

use aws_sdk_kms::primitives::Blob;

use super::Session;
use crate::failure::{Cause, Failure, Result};

/// A subnet may reach EC2 and not KMS, and the attach does not need the answer.
const CHECK_PATIENCE: Duration = Duration::from_secs(3);

/// What a look at a volume's key showed.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum KeyState {
    Enabled,
    /// No attach can succeed, for the reason given.
    Unusable(String),
    /// The role may not look, KMS is out of reach, or the key is between states.
    Unknown,
}

#[derive(Clone)]
pub struct Kms(pub Session);

/// Binds a ciphertext to its cluster: a policy can require it, and another cluster's name does not open it.
const CONTEXT_KEY: &str = "pcboot:cluster";

impl Kms {
    /// A new secret, and its ciphertext.
    pub async fn generate(&self, key: &str, cluster: &str, bytes: i32) -> Result<(Vec<u8>, Vec<u8>)> {
        let client = aws_sdk_kms::Client::new(self.0.config().await?);
        let request =
            client.generate_data_key().key_id(key).number_of_bytes(bytes).encryption_context(CONTEXT_KEY, cluster);
        let reply = self.0.call_patiently("kms:GenerateDataKey", || request.clone().send()).await?;
        Ok((contents(reply.plaintext)?, contents(reply.ciphertext_blob)?))
    }

    pub async fn decrypt(&self, ciphertext: &[u8], cluster: &str) -> Result<Vec<u8>> {
        let client = aws_sdk_kms::Client::new(self.0.config().await?);
        let request = client.decrypt().ciphertext_blob(Blob::new(ciphertext)).encryption_context(CONTEXT_KEY, cluster);
        contents(self.0.call_patiently("kms:Decrypt", || request.clone().send()).await?.plaintext)
    }

    pub async fn key_state(&self, key: &str) -> KeyState {
        let Ok(config) = self.0.config().await else { return KeyState::Unknown };
        let request = aws_sdk_kms::Client::new(config).describe_key().key_id(key).send();
        match tokio::time::timeout(CHECK_PATIENCE, self.0.call("kms:DescribeKey", request)).await {
            Ok(Ok(reply)) => match reply.key_metadata().and_then(|key| key.key_state()).map(|state| state.as_str()) {
                Some("Enabled") => KeyState::Enabled,
                Some("Disabled") => KeyState::Unusable("is disabled".into()),
                Some("PendingDeletion" | "PendingReplicaDeletion") => KeyState::Unusable("is being deleted".into()),
                Some("PendingImport") => KeyState::Unusable("has no key material".into()),
                _ => KeyState::Unknown,
            },
            Ok(Err(error)) if error.is("NotFoundException") => KeyState::Unusable("no longer exists".into()),
            _ => KeyState::Unknown,
        }
    }
}

fn contents(blob: Option<Blob>) -> Result<Vec<u8>> {
    blob.map(Blob::into_inner).ok_or_else(|| Failure::new(Cause::AwsError, "KMS answered without a key."))
}
