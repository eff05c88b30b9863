//! Who is calling, and whether they may.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::{Call, Service, access, imds, sigv4};
use crate::cloud::faults::Auth;
use crate::cloud::iam::Access;
use crate::cloud::{ACCOUNT, REGION, Refusal, SECRET_KEY, USER_KEY};
use crate::http::HttpRequest;

pub fn presented(http: &HttpRequest) -> Auth {
    match http.header("authorization") {
        Some(header) if header.starts_with("AWS4-HMAC-SHA256 ") => Auth::SigV4,
        Some(header) if header.starts_with("CFN_V1 ") => Auth::IdentityDocument,
        _ if http.header(imds::TOKEN_HEADER).is_some() => Auth::ImdsToken,
        _ if http.query().contains("X-Amz-Signature=") => Auth::Presigned,
        _ => Auth::None,
    }
}

/// Checks that the call is signed with the caller's role, and that the role may make it.
pub fn check_role(call: &Call) -> Result<(), Refusal> {
    let (unauthenticated, (status, denied)) = match call.service {
        Service::Ec2 => ((401, "AuthFailure"), (403, "UnauthorizedOperation")),
        Service::Kms => ((400, "UnrecognizedClientException"), (400, "AccessDeniedException")),
        Service::S3 if call.auth == Auth::None => return Err(Refusal::new(403, "AccessDenied", "Access Denied")),
        Service::S3 => ((403, "InvalidAccessKeyId"), (403, "AccessDenied")),
        _ => ((403, "InvalidClientTokenId"), (403, "AccessDenied")),
    };
    let reject = |message: String| Err(Refusal::new(unauthenticated.0, unauthenticated.1, message));
    let header = call.http.header("authorization").filter(|header| header.contains("Signature=")).unwrap_or_default();
    let credential = header.strip_prefix("AWS4-HMAC-SHA256 Credential=").and_then(|rest| rest.split(',').next());
    let [key, _date, region, service, "aws4_request"] =
        credential.unwrap_or_default().split('/').collect::<Vec<_>>()[..]
    else {
        return reject("Request is missing Authentication Token".into());
    };

    let state = call.cloud.state();
    let caller = state.instance(call.caller)?;
    let token = call.http.header("x-amz-security-token");
    let is_user = key == USER_KEY && token.is_none();
    if !is_user && (!caller.has_role || key != caller.access_key() || token != Some(&caller.session_token())) {
        return reject("The security token included in the request is invalid.".into());
    }
    if (region, service) != (REGION, call.service.name()) {
        return reject(format!("Credential should be scoped to {REGION}/{}.", call.service.name()));
    }
    if state.checks_digests && !sigv4::is_genuine(call.http, header, SECRET_KEY) {
        let message = "The request signature we calculated does not match the signature you provided.";
        return Err(Refusal::new(403, "SignatureDoesNotMatch", message));
    }
    if let Some(Access { action, .. }) =
        access::needed(call, &state).iter().find(|access| !is_user && !caller.may(access))
    {
        let user = format!("arn:aws:sts::{ACCOUNT}:assumed-role/{}/{}", caller.role, caller.id);
        let message = format!(
            "User: {user} is not authorized to perform: {action} because no identity-based policy allows the \
             {action} action"
        );
        return Err(Refusal::new(status, denied, message));
    }
    Ok(())
}

/// Checks that a `CFN_V1` header holds the caller's identity document, exactly as it was served, and its signature.
pub fn check_identity_document(call: &Call) -> Result<(), Refusal> {
    let document = imds::identity_document(call.cloud.state().instance(call.caller)?);
    let signature = imds::signature(&document).replace('\n', "");
    let expected = format!("CFN_V1 {}:{signature}", BASE64_STANDARD.encode(document));
    if call.http.header("authorization") == Some(&expected) {
        Ok(())
    } else {
        Err(Refusal::new(403, "AccessDenied", "The instance identity document could not be verified"))
    }
}
