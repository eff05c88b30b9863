//! Reading a file from a web server, or from S3 by its web address.

use std::io::{self, Write};
use std::time::Duration;

use md5::{Digest, Md5};
use reqwest::{Response, Url};
use tokio::time::Instant;

use super::http::{self, Proxies};
use super::sign::Keys;
use crate::failure::{Cause, Failure, Result};
use crate::host::{retry, state};

const PATIENCE: Duration = Duration::from_secs(30);
const MAX_REDIRECTS: usize = 10;

#[derive(Clone, Default)]
pub enum Auth {
    #[default]
    Anonymous,
    /// A user and a password, for the first server only.
    Basic(String, String),
    /// For S3 only.
    S3(Keys),
}

#[derive(Default)]
pub struct Download<'a> {
    pub url: &'a str,
    pub auth: Auth,
    pub allows_plain_http: bool,
    /// How long a file that is not there is waited for.
    pub absence_patience: Duration,
    /// Reading stops once more than this many bytes have arrived.
    pub limit: Option<usize>,
}

struct Miss {
    why: String,
    patience: Duration,
}

impl Miss {
    fn last(why: impl ToString) -> Self {
        Self { why: why.to_string(), patience: Duration::ZERO }
    }
}

impl From<reqwest::Error> for Miss {
    fn from(error: reqwest::Error) -> Self {
        let (is_unsent, why) = (error.is_builder(), http::explain(error));
        if is_unsent || why.contains("certificate") { Self::last(why) } else { Self { why, patience: PATIENCE } }
    }
}

#[derive(Debug, PartialEq, Eq)]
struct S3Address {
    bucket: String,
    region: Option<String>,
}

impl S3Address {
    /// Knows `BUCKET.s3.REGION.amazonaws.com`, with or without its first and third parts, and the older `s3-REGION`.
    fn of(url: &Url) -> Option<Self> {
        let host = url.host_str()?;
        let labels: Vec<_> =
            host.strip_suffix(".cn").unwrap_or(host).strip_suffix(".amazonaws.com")?.split('.').collect();
        let service = labels.iter().rposition(|label| *label == "s3" || label.starts_with("s3-"))?;
        let is_region = |word: &&str| word.matches('-').count() >= 2 && word.ends_with(|c: char| c.is_ascii_digit());
        let region = labels[service..].iter().map(|label| label.trim_start_matches("s3-")).find(is_region);
        let bucket = if service > 0 { labels[..service].join(".") } else { url.path_segments()?.next()?.into() };
        Some(Self { bucket, region: region.map(str::to_owned) })
    }
}

/// The bucket that a URL is in, if it is S3's.
pub fn bucket(url: &str) -> Option<String> {
    Some(S3Address::of(&url.parse().ok()?)?.bucket)
}

fn header<'a>(response: &'a Response, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// S3's ETag is the content's MD5, unless it was uploaded in parts or has a key of its own.
fn promised_digest(response: &Response) -> Option<String> {
    S3Address::of(response.url())?;
    let has_key = header(response, "x-amz-server-side-encryption").is_some_and(|kind| kind.starts_with("aws:kms"));
    Some(header(response, "etag")?.trim_matches('"').to_owned()).filter(|tag| tag.len() == 32 && !has_key)
}

/// S3 signs a path in one spelling, with every reserved character escaped. To it, a bare `+` is a space.
fn spell_for_s3(url: &mut Url) {
    let escape = |c: char| match c {
        '+' => "%20".into(),
        _ if c.is_ascii_alphanumeric() || "/%-._~".contains(c) => c.to_string(),
        _ => format!("%{:02X}", c as u8),
    };
    url.set_path(&url.path().chars().map(escape).collect::<String>());
}

impl Download<'_> {
    /// Streams it into a sink, of which each attempt gets a fresh one. Errors call it `name`.
    pub async fn save<W: Write>(&self, name: &str, sink: impl Fn() -> io::Result<W>) -> Result<W> {
        let start = Instant::now();
        let attempt = || async {
            let (mut response, mut sink) = (self.open().await?, sink().map_err(Miss::last)?);
            let (mut check, mut count) = (promised_digest(&response).map(|promised| (promised, Md5::new())), 0);
            while let Some(chunk) = response.chunk().await? {
                sink.write_all(&chunk).map_err(Miss::last)?;
                check.iter_mut().for_each(|(_, digest)| digest.update(&chunk));
                count += chunk.len();
                if self.limit.is_some_and(|limit| count > limit) {
                    return Ok(sink);
                }
            }
            match check.is_none_or(|(promised, digest)| state::hex(&digest.finalize()) == promised) {
                true => Ok(sink),
                false => Err(Miss { why: "it does not match its ETag".into(), patience: PATIENCE }),
            }
        };
        let result = retry::persist(PATIENCE, attempt, |miss| start.elapsed() < miss.patience).await;
        result.map_err(|miss| Failure::new(Cause::DownloadFailed, format!("cannot download {name}: {}.", miss.why)))
    }

    async fn open(&self) -> std::result::Result<Response, Miss> {
        let first: Url = self.url.parse().map_err(Miss::last)?;
        let (mut url, mut region) = (first.clone(), None);
        for _ in 0..MAX_REDIRECTS {
            if url.scheme() != "https" && !self.allows_plain_http {
                return Err(Miss::last("it redirects to plain HTTP"));
            }
            let response = self.send(url.clone(), url.origin() == first.origin(), region.as_deref()).await?;
            let status = response.status();
            tracing::debug!("GET {}{}: {status}", url.origin().ascii_serialization(), url.path());
            let s3 = S3Address::of(&url).filter(|s3| s3.region.is_none() && region.is_none());
            if status.is_success() {
                return Ok(response);
            } else if let Some(location) = header(&response, "location").filter(|_| status.is_redirection()) {
                url = url.join(location).map_err(Miss::last)?;
            } else if let Some(home) = s3.and(header(&response, "x-amz-bucket-region")) {
                // An address without a region was a guess at us-east-1.
                let host =
                    url.host_str().unwrap_or_default().replace("s3.amazonaws.com", &format!("s3.{home}.amazonaws.com"));
                url.set_host(Some(&host)).map_err(Miss::last)?;
                region = Some(home.to_owned());
            } else {
                let patience = match status.as_u16() {
                    404 => self.absence_patience,
                    408 | 429 | 500.. => PATIENCE,
                    _ => Duration::ZERO,
                };
                return Err(Miss { why: format!("the server answered {status}"), patience });
            }
        }
        Err(Miss::last("it redirects without end"))
    }

    async fn send(
        &self,
        mut url: Url,
        is_first_server: bool,
        region: Option<&str>,
    ) -> std::result::Result<Response, Miss> {
        let client = http::client(url.as_str(), &Proxies::default()).map_err(|failure| Miss::last(failure.message))?;
        // One that is presigned has its credentials already.
        let s3 = S3Address::of(&url).filter(|_| !url.query().is_some_and(|query| query.contains("Signature=")));
        let request = match (&self.auth, s3) {
            (Auth::Basic(user, password), _) if is_first_server => {
                client.get(url).basic_auth(user, Some(password)).build()?
            }
            (Auth::S3(keys), Some(s3)) => {
                spell_for_s3(&mut url);
                let mut request = client.get(url).build()?;
                let region = s3.region.as_deref().or(region).unwrap_or("us-east-1");
                keys.sign(&mut request, "s3", region).map_err(|failure| Miss::last(failure.message))?;
                request
            }
            _ => client.get(url).build()?,
        };
        Ok(client.execute(request).await?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_form_of_s3_address_is_known_and_no_other() {
        for (url, expected) in [
            ("https://s3.amazonaws.com/b/k", Some(("b", None))),
            ("https://a.s3.b.s3.amazonaws.com/k", Some(("a.s3.b", None))),
            ("https://s3-eu-west-1.amazonaws.com/b/k", Some(("b", Some("eu-west-1")))),
            ("https://b.s3.dualstack.us-gov-west-1.amazonaws.com/k", Some(("b", Some("us-gov-west-1")))),
            ("https://b.s3.cn-north-1.amazonaws.com.cn/k", Some(("b", Some("cn-north-1")))),
            ("https://b.s3-external-1.amazonaws.com/k", Some(("b", None))),
            ("https://b.s3.amazonaws.com.example.org/k", None),
            ("https://ec2-1-2-3-4.compute-1.amazonaws.com/b/k", None),
        ] {
            let expected =
                expected.map(|(bucket, region)| S3Address { bucket: bucket.into(), region: region.map(String::from) });
            assert_eq!(S3Address::of(&url.parse().unwrap()), expected, "{url}");
        }
    }
}
