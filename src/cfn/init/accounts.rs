//! `groups` and `users`.

use std::collections::BTreeSet;
use std::ffi::CString;
use std::path::Path;

use nix::unistd::{self, getgrouplist};
use serde::Deserialize;

use super::build::Build;
use crate::cfn::json::{Text, Texts};
use crate::cfn::mistake;
use crate::failure::Result;
use crate::host::command::Command;
use crate::host::programs::{GROUPADD, USERADD, USERMOD};

#[derive(Deserialize)]
pub struct Group {
    gid: Option<Text>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct User {
    uid: Option<Text>,
    groups: Texts,
    home_dir: Option<Text>,
}

pub fn user_id(name: &str) -> Result<u32> {
    let user = unistd::User::from_name(name).ok().flatten();
    user.map(|user| user.uid.as_raw()).ok_or_else(|| mistake(format!("{name} is not a valid user name")))
}

pub fn group_id(name: &str) -> Result<u32> {
    let group = unistd::Group::from_name(name).ok().flatten();
    group.map(|group| group.gid.as_raw()).ok_or_else(|| mistake(format!("{name} is not a valid group name")))
}

fn given(value: &Option<Text>) -> Option<&str> {
    value.as_ref().map(|text| &*text.0).filter(|text| !text.is_empty())
}

fn option(flag: &'static str, value: Option<impl Into<String>>) -> Vec<String> {
    value.map_or_else(Vec::new, |value| vec![flag.into(), value.into()])
}

fn check_id(kind: &str, name: &str, id: &str, found: u32, wanted: Option<&str>) -> Result<()> {
    match wanted.filter(|wanted| wanted.parse() != Ok(found)) {
        Some(wanted) => {
            Err(mistake(format!("{kind} {name} exists with {id} {found}, but {id} {wanted} was requested")))
        }
        None => Ok(()),
    }
}

pub async fn group(name: &str, group: &Group, build: &Build) -> Result<bool> {
    if let Ok(found) = group_id(name) {
        return check_id("Group", name, "gid", found, given(&group.gid)).map(|()| false);
    }
    let command = Command::new(GROUPADD).arg("-r").args(option("-g", given(&group.gid))).args(["--", name]);
    build.change(command, format!("Failed to create group {name}")).await.map(|()| true)
}

pub async fn user(name: &str, user: &User, build: &Build) -> Result<bool> {
    let wanted = user.groups.0.iter().map(|group| group_id(group)).collect::<Result<BTreeSet<_>>>();
    // In a dry run, the groups may be still to be made.
    let wanted = if build.is_dry() { wanted.ok() } else { Some(wanted?) };
    let mut groups = Some(user.groups.0.join(",")).filter(|list| !list.is_empty());
    let mut home = given(&user.home_dir);
    let (command, failure) = match unistd::User::from_name(name).ok().flatten() {
        None => {
            let command = Command::new(USERADD).args(["-M", "-r", "--shell", "/sbin/nologin"]);
            (command.args(option("-u", given(&user.uid))), "add")
        }
        Some(found) => {
            check_id("User", name, "uid", found.uid.as_raw(), given(&user.uid))?;
            let current =
                CString::new(name).ok().and_then(|name| getgrouplist(&name, found.gid).ok()).unwrap_or_default();
            let current: BTreeSet<_> = current.iter().map(|gid| gid.as_raw()).collect();
            let with_own = wanted.map(|wanted| wanted.into_iter().chain([found.gid.as_raw()]).collect());
            groups = groups.filter(|_| with_own != Some(current));
            home = home.filter(|home| Path::new(home) != found.dir);
            if groups.is_none() && home.is_none() {
                return Ok(false);
            }
            (Command::new(USERMOD), "modify")
        }
    };
    let command = command.args(option("-d", home)).args(option("-G", groups)).args(["--", name]);
    build.change(command, format!("Failed to {failure} user {name}")).await.map(|()| true)
}
