//! `files`.

use std::fs::{self, File, Permissions};
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink};
use std::path::Path;

use base64::Engine;
use base64::engine::{DecodePaddingMode, GeneralPurpose, GeneralPurposeConfig};
use serde::Deserialize;
use serde_json::Value;

use super::build::Build;
use super::{accounts, mustache};
use crate::cfn::{json, mistake};
use crate::config::Mode;
use crate::failure::{IoContext, Result};
use crate::host::draft::{self, Draft};
use crate::host::files::{self, Snapshot};

/// A dry run shows the changed lines of text files up to this size.
const MAX_DIFF: u64 = 1 << 20;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Entry {
    content: Value,
    source: String,
    encoding: String,
    mode: Value,
    owner: Option<String>,
    group: Option<String>,
    context: Option<Value>,
    authentication: Option<String>,
}

impl Entry {
    /// With the bits that say what kind of file it is.
    fn mode(&self) -> Result<Option<u32>> {
        let parsed = self.mode.as_str().and_then(|text| u32::from_str_radix(text.trim(), 8).ok());
        // YAML has already taken a bare 0644 for the number 420.
        let refusal = || mistake(format!("the mode {} is not octal digits in quotes, such as \"000644\"", self.mode));
        if self.mode.is_null() { Ok(None) } else { parsed.map(Some).ok_or_else(refusal) }
    }

    fn ids(&self) -> Result<(Option<u32>, Option<u32>)> {
        let id = |name: &Option<String>, find: fn(&str) -> Result<u32>| {
            name.as_deref().filter(|name| !name.is_empty()).map(find).transpose()
        };
        Ok((id(&self.owner, accounts::user_id)?, id(&self.group, accounts::group_id)?))
    }

    fn render(&self, text: &str) -> Result<Vec<u8>> {
        let rendered = self.context.as_ref().map_or_else(|| Ok(text.into()), |context| mustache::render(text, context));
        rendered
            .map(String::into_bytes)
            .map_err(|why| mistake(format!("Failed to render content as a Mustache template: {why}")))
    }

    /// Puts its content in a fresh sink.
    async fn fill<W: Write>(&self, path: &Path, build: &Build, sink: impl Fn() -> io::Result<W>) -> Result<W> {
        let name = self.authentication.as_deref();
        let bytes = match &self.content {
            empty if json::is_empty(empty) && self.source.is_empty() => {
                return Err(mistake("File specified without source or content"));
            }
            empty if json::is_empty(empty) && self.context.is_none() => {
                return build.auth.download(&self.source, name, None, sink).await;
            }
            empty if json::is_empty(empty) => {
                let bytes =
                    build.auth.download(&self.source, name, Some(mustache::MAX_BYTES), || Ok(Vec::new())).await?;
                let text = Some(bytes)
                    .filter(|bytes| bytes.len() <= mustache::MAX_BYTES)
                    .and_then(|bytes| String::from_utf8(bytes).ok());
                self.render(&text.ok_or_else(|| mistake("a template must be UTF-8, and at most 64 MiB"))?)?
            }
            Value::String(text) if self.encoding == "base64" => decode(text)?,
            Value::String(text) => self.render(text)?,
            other => json::one_line(other).into(),
        };
        sink().and_then(|mut sink| sink.write_all(&bytes).map(|()| sink)).while_trying("write", path)
    }
}

fn decode(text: &str) -> Result<Vec<u8>> {
    let lenient = GeneralPurposeConfig::new()
        .with_decode_allow_trailing_bits(true)
        .with_decode_padding_mode(DecodePaddingMode::Indifferent);
    let decoded =
        GeneralPurpose::new(&base64::alphabet::STANDARD, lenient).decode(text.replace(char::is_whitespace, ""));
    decoded.map_err(|error| mistake(format!("Malformed base64: {error}")))
}

/// Whether the regular file at `path` has the content of `new`.
fn has_content(path: &Path, mut new: &File) -> io::Result<bool> {
    let length = new.metadata()?.len();
    if !path.symlink_metadata().is_ok_and(|old| old.is_file() && old.len() == length) {
        return Ok(false);
    }
    new.rewind()?;
    let (mut old, mut new, mut expected) = (BufReader::with_capacity(1 << 16, File::open(path)?), new, Vec::new());
    loop {
        let chunk = old.fill_buf()?;
        expected.resize(chunk.len(), 0);
        new.read_exact(&mut expected)?;
        if chunk.is_empty() || chunk != expected {
            return Ok(chunk.is_empty());
        }
        old.consume(expected.len());
    }
}

/// Keeps what is at `path` as `path.bak`. An earlier backup is worth more than a copy of a file that is not changing.
fn back_up(path: &Path, changes: bool) -> io::Result<()> {
    let backup = path.with_added_extension("bak");
    match files::if_exists(path.symlink_metadata())? {
        Some(old) if old.is_dir() => fs::rename(path, backup),
        // By a second name, so that there is no moment without the file.
        Some(_) if changes || backup.symlink_metadata().is_err() => {
            Ok(draft::beside(path, |name| fs::hard_link(path, name))?.persist(backup).map_err(|error| error.error)?)
        }
        _ => Ok(()),
    }
}

/// Returns whether its content changed. A new mode or owner does not count.
pub async fn write(name: &str, entry: &Entry, build: &mut Build) -> Result<bool> {
    let path = Path::new(name);
    let parent = path.parent().filter(|_| path.is_absolute());
    let parent = parent.ok_or_else(|| mistake(format!("File specified with non-absolute path: {name}")))?;
    let old = path.metadata().ok().filter(|old| old.is_file());
    let mode = entry.mode()?.or(old.map(|old| old.mode())).unwrap_or(0o664 & !build.umask);
    let (is_link, mode) = (mode & nix::libc::S_IFMT == nix::libc::S_IFLNK, mode & 0o7777);
    if !build.is_dry() {
        fs::create_dir_all(parent).while_trying("create", parent)?;
        build.wrote_in(parent)?;
    }
    if is_link {
        return link(path, entry, mode, build);
    } else if build.is_dry() {
        return plan(path, entry, mode, build).await;
    }
    let ((owner, group), draft) = (entry.ids()?, entry.fill(path, build, || Draft::new(path)).await?);
    let finish = || {
        let changes = !has_content(path, draft.file())?;
        draft.set_access(mode, owner, group)?;
        back_up(path, changes)?;
        draft.finish().map(|()| changes)
    };
    finish().while_trying("write", path)
}

async fn plan(path: &Path, entry: &Entry, mode: u32, build: &Build) -> Result<bool> {
    let mut new = entry.fill(path, build, || tempfile::tempfile_in("/var/tmp")).await?;
    let (old, changes) = (path.metadata().ok(), !has_content(path, &new).while_trying("read", path)?);
    let own = (nix::unistd::geteuid().as_raw(), nix::unistd::getegid().as_raw());
    let ids = entry.ids().ok().map(|(owner, group)| (owner.unwrap_or(own.0), group.unwrap_or(own.1)));
    if changes || old.as_ref().is_some_and(|old| old.mode() & 0o7777 != mode || Some((old.uid(), old.gid())) != ids) {
        let diff = || {
            let mut text = String::new();
            let is_small =
                old.is_none_or(|old| old.is_file() && old.len() <= MAX_DIFF) && new.metadata().ok()?.len() <= MAX_DIFF;
            (is_small && new.rewind().is_ok() && new.read_to_string(&mut text).is_ok()).then_some(())?;
            Some(Snapshot::read(path.into()).ok()?.edit(text).map_or_else(Vec::new, |edit| edit.diff()))
        };
        let owner = [&entry.owner, &entry.group].map(|name| name.as_deref().unwrap_or("root")).join(":");
        let summary = format!("{} with mode {} for {owner}", if changes { "write" } else { "keep" }, Mode(mode));
        build.proceeds(&summary, || diff().unwrap_or_else(|| vec!["(large or not text)".into()]));
    }
    Ok(changes)
}

fn link(path: &Path, entry: &Entry, mode: u32, build: &Build) -> Result<bool> {
    let target = entry.content.as_str().filter(|target| !target.is_empty());
    let target = target.ok_or_else(|| mistake("Symbolic link specified without a destination"))?;
    let resolved = path.with_file_name(target).canonicalize().ok();
    if path.read_link().is_ok_and(|now| now == Path::new(target))
        || resolved.is_some() && resolved == path.canonicalize().ok()
    {
        tracing::info!("Symbolic link {} already exists", path.display());
        return Ok(false);
    }
    if build.proceeds(&format!("link to {target}, which gets mode {}", Mode(mode)), Vec::new) {
        let (owner, group) = entry.ids()?;
        let attempt = || {
            let link = draft::beside(path, |name| symlink(target, name))?;
            lchown(link.path(), owner, group)?;
            back_up(path, true)?;
            link.persist(path).map_err(|error| error.error)?;
            files::if_exists(fs::set_permissions(path, Permissions::from_mode(mode)))
        };
        attempt().while_trying("link", path)?;
    }
    Ok(true)
}
