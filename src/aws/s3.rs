//! Reading objects from S3.

use aws_sdk_s3::primitives::ByteStream;

use super::{Session, http};
use crate::failure::{Cause, Failure, Result};

/// Reads the object at an `s3://` URL, stopping once more than `limit` bytes have arrived.
pub async fn read(session: &Session, url: &str, limit: usize) -> Result<Vec<u8>> {
    let failed = || Failure::new(Cause::DownloadFailed, format!("cannot download {url}."));
    let location = url.strip_prefix("s3://").and_then(|rest| rest.split_once('/'));
    let (bucket, key) = location.ok_or_else(|| failed().detail("Expected s3://BUCKET/KEY."))?;
    let mut body = open(session, bucket, key)
        .await
        .map_err(|inner| Failure { fix: inner.fix.clone(), ..failed().because(&inner) })?;
    let mut bytes = Vec::new();
    while bytes.len() <= limit
        && let Some(chunk) = body.try_next().await.map_err(|error| failed().detail(http::root_cause(&error)))?
    {
        bytes.extend(chunk);
    }
    Ok(bytes)
}

async fn open(session: &Session, bucket: &str, key: &str) -> Result<ByteStream> {
    let region = match std::env::var("AWS_REGION") {
        Ok(region) => region,
        Err(_) => session.imds.identity().await?.region.clone(),
    };
    let get = async |region: &str| -> Result<_> {
        let client = aws_sdk_s3::Client::new(&session.config_in(region).await?);
        Ok(client.get_object().bucket(bucket).key(key).send().await)
    };
    let mut reply = get(&region).await?;
    // The SDK does not follow S3's redirect to a bucket's own region.
    let home = reply.as_ref().err().and_then(|error| error.raw_response()?.headers().get("x-amz-bucket-region"));
    if let Some(home) = home.filter(|home| *home != region).map(str::to_owned) {
        reply = get(&home).await?;
    }
    Ok(session.call("s3:GetObject", async { reply }).await?.body)
}
