//! Scripted faults and the request log.

use std::collections::BTreeMap;

use super::{Cloud, State, matches};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The call is refused, in its service's own error format.
    Error { status: u16, code: &'static str, message: &'static str },
    /// The call takes effect, but the caller is told that it failed.
    ErrorAfterEffect { status: u16, code: &'static str, message: &'static str },
    /// The call has no effect and is never answered.
    Hang,
    /// The call takes effect and is never answered.
    HangAfterEffect,
    /// AttachVolume is accepted, and stays `attaching` until it is detached.
    StuckAttaching,
    /// AttachVolume is accepted, and then the attachment vanishes.
    DroppedAttach,
    /// GetObject sends other bytes than the object's.
    Corrupt,
    /// A Describe call shows each volume as it was before its latest attach or detach.
    StaleRead,
}

/// The credentials that a request presented, valid or not.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Auth {
    None,
    ImdsToken,
    SigV4,
    /// `CFN_V1`.
    IdentityDocument,
    Presigned,
}

#[derive(Clone, Debug)]
pub struct Request {
    /// The caller's id.
    pub instance: String,
    /// `imds`, `ec2`, `kms`, `cloudformation`, `s3`, or `http` for a served file.
    pub service: &'static str,
    /// An API's action, `Handle`, `Download`, `imds:token`, or `imds:` and the path below `/latest/`.
    pub action: String,
    pub params: BTreeMap<String, String>,
    /// 0 for a request that has not been answered.
    pub status: u16,
    pub auth: Auth,
}

pub(crate) struct Injection {
    action: String,
    remaining: usize,
    fault: Fault,
}

impl State {
    pub fn take_fault(&mut self, action: &str) -> Option<Fault> {
        let injection = self.faults.iter_mut().find(|each| each.remaining > 0 && matches(&each.action, action))?;
        injection.remaining -= 1;
        Some(injection.fault)
    }
}

impl Cloud {
    /// Spoils the next `times` calls of `action`, which may end in `*`. Faults on one action queue up in order.
    pub fn inject(&self, action: &str, times: usize, fault: Fault) {
        self.state().faults.push(Injection { action: action.into(), remaining: times, fault });
    }

    pub fn clear_faults(&self) {
        self.state().faults.clear();
    }

    /// Every request so far, in order of arrival.
    pub fn requests(&self) -> Vec<Request> {
        self.state().log.clone()
    }

    /// How often `action`, which may end in `*`, was called, whatever the answer.
    pub fn count(&self, action: &str) -> usize {
        self.state().log.iter().filter(|request| matches(action, &request.action)).count()
    }
}
