//! The command lines of CloudFormation's helpers, which keep the originals' flags, output and exit codes.

mod get_metadata;
mod hup;
mod init;
mod options;
mod signal;

use clap::Subcommand;

use crate::failure::Failure;

/// A link with one of these names runs that command.
pub const NAMES: [&str; 4] = ["cfn-init", "cfn-signal", "cfn-get-metadata", "cfn-hup"];

#[derive(Subcommand)]
pub enum Helper {
    /// Apply a resource's AWS::CloudFormation::Init
    #[command(name = NAMES[0], infer_long_args = true, args_override_self = true)]
    Init(init::Init),
    /// Signal a resource or a wait condition handle
    #[command(name = NAMES[1], infer_long_args = true, args_override_self = true)]
    Signal(signal::Arguments),
    /// Print a resource's metadata
    #[command(name = NAMES[2], infer_long_args = true, args_override_self = true)]
    GetMetadata(get_metadata::GetMetadata),
    /// Run hooks when a stack's resources change
    #[command(name = NAMES[3], infer_long_args = true, args_override_self = true)]
    Hup(hup::Hup),
}

impl Helper {
    pub async fn run(self) -> u8 {
        let result = match self {
            Self::Init(arguments) => arguments.run().await,
            Self::Signal(arguments) => arguments.run().await,
            Self::GetMetadata(arguments) => arguments.run().await,
            Self::Hup(arguments) => arguments.run().await,
        };
        let Err(Failure { message, details, fix, .. }) = result else { return 0 };
        let lines: Vec<_> = [message].into_iter().chain(details).chain(fix.map(|fix| format!("Fix: {fix}"))).collect();
        lines.iter().for_each(|line| tracing::error!("{line}"));
        eprintln!("{}", lines.join("\n  "));
        1
    }
}
