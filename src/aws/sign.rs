//! Signing a request that the SDK does not make.

use std::time::SystemTime;

use aws_credential_types::Credentials;
use aws_sigv4::http_request::{
    PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SigningSettings, UriPathNormalizationMode,
};
use aws_sigv4::sign::v4::SigningParams;

use crate::failure::{Cause, Failure, Result};

#[derive(Clone)]
pub struct Keys(pub(super) Credentials);

impl Keys {
    pub fn new(id: &str, secret: &str) -> Self {
        Self(Credentials::new(id, secret, None, None, "the caller"))
    }

    /// Adds the headers of Signature Version 4 to a request that has no body.
    pub(super) fn sign(&self, request: &mut reqwest::Request, service: &str, region: &str) -> Result<()> {
        let mut settings = SigningSettings::default();
        if service == "s3" {
            settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
            settings.percent_encoding_mode = PercentEncodingMode::Single;
            settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
        }
        let identity = self.0.clone().into();
        let attempt = || -> std::result::Result<(), Box<dyn std::error::Error>> {
            let builder = SigningParams::builder().identity(&identity).region(region).name(service);
            let params = builder.time(SystemTime::now()).settings(settings).build()?.into();
            let (method, url) = (request.method().as_str(), request.url().as_str());
            let signable = SignableRequest::new(method, url, std::iter::empty(), SignableBody::empty())?;
            for header in aws_sigv4::http_request::sign(signable, &params)?.into_parts().0.into_parts().0 {
                request.headers_mut().insert(header.name(), header.value().parse()?);
            }
            Ok(())
        };
        attempt().map_err(|error| Failure::new(Cause::NoCredentials, format!("cannot sign with these keys: {error}.")))
    }
}
