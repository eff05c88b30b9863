//! `sources`.

use std::fs::{self, File};
use std::path::Path;

use super::archive::Target;
use super::build::Build;
use crate::config::without_query;
use crate::failure::{Cause, Failure, IoContext, Result};

/// GitHub's API wraps the tree in a directory whose name no one can know.
fn is_wrapped(url: &str) -> bool {
    let url = url.to_ascii_lowercase();
    let path = url.split_once("://").and_then(|(_, rest)| rest.strip_prefix("github.com/"));
    path.is_some_and(|path| path.contains("/tarball/") || path.contains("/zipball/"))
}

/// It always counts as a change.
pub async fn unpack(directory: &str, source: &String, build: &mut Build) -> Result<bool> {
    let name = without_query(source);
    if !build.proceeds(&format!("unpack {name}"), Vec::new) {
        return Ok(true);
    }
    let archive = match source.contains("://") {
        // Whole before any of it is unpacked, so that a broken download changes nothing. A zip is read from its end.
        true => build.auth.download(source, None, None, || tempfile::tempfile_in("/var/tmp")).await?,
        false => File::open(source).while_trying("read", source)?,
    };
    let root =
        fs::create_dir_all(directory).and_then(|()| fs::canonicalize(directory)).while_trying("create", directory)?;
    build.wrote_in(&root)?;
    Target::new(root, Path::new(directory), usize::from(is_wrapped(source)), build.umask)
        .unpack(archive)
        .map_err(|error| Failure::new(Cause::FileError, format!("cannot unpack {name}: {error}.")))?;
    Ok(true)
}
