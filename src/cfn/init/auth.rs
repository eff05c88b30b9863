//! Downloads, with the credentials that `AWS::CloudFormation::Authentication` gives them.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use crate::aws::download::{self, Auth, Download};
use crate::aws::{Keys, Session};
use crate::cfn::json::{Text, Texts};
use crate::cfn::mistake;
use crate::config::without_query;
use crate::failure::Result;

const KEY: &str = "AWS::CloudFormation::Authentication";
/// Another resource of the stack may be about to upload the file.
const ABSENCE_PATIENCE: Duration = Duration::from_secs(15);

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Entry {
    r#type: String,
    access_key_id: Option<String>,
    secret_key: String,
    role_name: Option<String>,
    buckets: Texts,
    username: Text,
    password: Text,
    uris: Texts,
}

pub struct Authentication {
    entries: BTreeMap<String, Entry>,
    session: Session,
}

/// Each item may itself be a list with commas.
fn items(list: &Texts) -> impl Iterator<Item = &str> {
    list.0.iter().flat_map(|text| text.split(',')).map(str::trim).filter(|item| !item.is_empty())
}

/// Whether `uri`, a host or the start of a URL, covers this URL. It ends at a `/`, so that it covers no other host.
fn covers(uri: &str, url: &str) -> bool {
    let url = if uri.contains("://") { url } else { url.split_once("://").map_or(url, |(_, rest)| rest) };
    url.strip_prefix(uri.trim_end_matches('/')).is_some_and(|rest| rest.is_empty() || rest.starts_with(['/', '?']))
}

impl Authentication {
    pub fn new(metadata: &Value, session: Session) -> Result<Self> {
        let entries =
            super::typed(&metadata[KEY]).map_err(|_| mistake(format!("{KEY} must map names to entries of text")))?;
        Ok(Self { entries, session })
    }

    /// The named entry, or else one for the URL's bucket or host. The role is never used unasked.
    async fn choose(&self, url: &str, name: Option<&str>) -> Result<Auth> {
        let bucket = download::bucket(url);
        let is_s3 = |entry: &Entry| entry.r#type.eq_ignore_ascii_case("s3");
        let is_basic = |entry: &Entry| entry.r#type.eq_ignore_ascii_case("basic");
        let fits = |entry: &&Entry| {
            is_s3(entry) && items(&entry.buckets).any(|name| Some(name) == bucket.as_deref())
                || is_basic(entry) && items(&entry.uris).any(|uri| covers(uri, url))
        };
        Ok(match name.and_then(|name| self.entries.get(name)).or_else(|| self.entries.values().find(fits)) {
            Some(entry) if is_basic(entry) => Auth::Basic(entry.username.0.clone(), entry.password.0.clone()),
            Some(entry @ Entry { access_key_id: Some(id), .. }) if is_s3(entry) => {
                Auth::S3(Keys::new(id, &entry.secret_key))
            }
            Some(entry @ Entry { role_name: Some(role), .. }) if is_s3(entry) => {
                Auth::S3(self.session.keys_of(role).await?)
            }
            _ => Auth::Anonymous,
        })
    }

    pub async fn download<W: Write>(
        &self,
        url: &str,
        name: Option<&str>,
        limit: Option<usize>,
        sink: impl Fn() -> io::Result<W>,
    ) -> Result<W> {
        let auth = self.choose(url, name).await?;
        let download = Download { url, auth, allows_plain_http: true, absence_patience: ABSENCE_PATIENCE, limit };
        download.save(&without_query(url), sink).await
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_uri_covers_only_its_own_host_and_path() {
        for (uri, covered) in [
            ("example.org", true),
            ("https://example.org/a/", true),
            ("example.org/a", true),
            ("example.or", false),
            ("https://example.org/a/f", false),
            ("http://example.org", false),
        ] {
            assert_eq!(super::covers(uri, "https://example.org/a/file"), covered, "{uri}");
        }
    }
}
