//! AWS. No SDK type leaves this module, and nothing is set up before its first use.

pub mod cloudformation;
pub mod download;
pub mod ec2;
mod error;
mod http;
pub mod imds;
pub mod instances;
pub mod kms;
pub mod s3;
mod session;
mod sign;

pub use error::ApiError;
pub use http::Proxies;
pub use session::Session;
pub use sign::Keys;
