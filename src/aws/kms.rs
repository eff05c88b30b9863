//! KMS.

use std::time::Duration;

use super::Session;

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

impl Kms {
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
