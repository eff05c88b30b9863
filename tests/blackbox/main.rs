//! The shipped binary, used as a user would use it.

mod guest;
mod host;
mod support;
