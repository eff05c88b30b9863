//! AWS. No SDK type leaves this module, and nothing is set up before its first use.

pub mod cloudformation;
pub mod ec2;
mod error;
mod http;
pub mod imds;
pub mod kms;
pub mod s3;
mod session;

pub use error::ApiError;
pub use session::Session;
