//! The command line. Results go to stdout, progress and errors to stderr.

mod cfn;
mod collect_logs;
mod convert;
mod devices;
mod fleet;
mod iam_policy;
mod logging;
mod output;
mod progress;
mod reference;
mod refresh;
mod run;
mod source;
mod status;
mod steps;
mod timeline;
mod unattended;
mod validate;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{CommandFactory, Parser, Subcommand};

use crate::failure::{Cause, Failure, Result};

/// Turns a new EC2 instance into a node of a Slurm cluster.
#[derive(Parser)]
#[command(version, after_help = "Exit codes: 0 done, 1 a step failed, 2 bad usage or config with nothing changed.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print the result as JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Boot this node, and signal the result
    Run(run::Boot),
    /// Run one step and the steps that it needs
    Step(run::Step),
    /// List this node type's steps, and the wait condition that hears them all
    Steps(source::Choice),
    /// Check a config; needs no root, AWS or disks
    Validate(source::Choice),
    /// List disks with their volumes, contents and mounts, and the next free attachment points
    Devices,
    /// Show how the last run went, and exit as it did
    Status(status::Status),
    /// Chart the last run, with the steps that decided how long it took
    Timeline(timeline::Timeline),
    /// Launch and terminate compute nodes
    Fleet(fleet::Arguments),
    /// Print the native config for ParallelCluster's files
    Convert(convert::Convert),
    /// Write one archive of logs and state, with secrets hidden
    CollectLogs(collect_logs::CollectLogs),
    /// Print the least IAM policy that a config needs
    IamPolicy(source::Choice),
    /// Print a shell's completions
    Completions { shell: clap_complete::Shell },
    /// Print the config's JSON Schema, for editors
    Schema,
    /// Write the manual pages
    Manual { directory: std::path::PathBuf },
    /// Bring /etc/hosts up to date with the cluster; on the head, also take failed nodes out of service
    Refresh(refresh::Refresh),
    #[command(flatten)]
    Helper(Box<cfn::Helper>),
}

impl Command {
    async fn run(self, json: bool) -> Result<u8> {
        match self {
            Self::Run(args) => args.run(json).await,
            Self::Step(args) => args.run(json).await,
            Self::Steps(args) => steps::run(args, json).await,
            Self::Validate(args) => validate::run(args, json).await,
            Self::Devices => devices::run(json).await,
            Self::Status(args) => args.run(json).await,
            Self::Timeline(args) => args.run(json).await,
            Self::Fleet(args) => args.run(json).await,
            Self::Convert(args) => args.run(json).await,
            Self::CollectLogs(args) => args.run(json).await,
            Self::IamPolicy(args) => iam_policy::run(args).await,
            Self::Completions { shell } => reference::completions(Cli::command(), shell),
            Self::Schema => reference::schema(),
            Self::Manual { directory } => reference::manual(Cli::command(), &directory),
            Self::Refresh(args) => args.run(json).await,
            Self::Helper(helper) => Ok(helper.run().await),
        }
    }
}

fn require_root(purpose: &str) -> Result<()> {
    let refusal = || Failure::new(Cause::NotRoot, format!("only root can {purpose}.")).fix("run it with sudo.");
    nix::unistd::geteuid().is_root().then_some(()).ok_or_else(refusal)
}

/// The kernel passes everything after the program in a `#!` line as one argument, with the `\r` of a CRLF file.
fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    let program = arguments.first().and_then(|path| std::path::Path::new(path).file_name()).unwrap_or_default();
    if let Some(helper) = cfn::NAMES.into_iter().find(|name| program == *name) {
        arguments.splice(..1, ["pcboot".into(), helper.into()]);
    } else if let Some(first) = arguments.get(1).and_then(|first| first.to_str()).map(str::to_owned) {
        arguments.splice(1..2, first.split_whitespace().map(OsString::from));
    }
    arguments
}

pub fn main() -> ExitCode {
    let Cli { command, json } = Cli::parse_from(arguments());
    // CloudFormation's helpers keep the caller's mask, and have logs of their own.
    if !matches!(command, Command::Helper(_)) {
        // Files and directories get the modes that pcboot asks for.
        nix::sys::stat::umask(nix::sys::stat::Mode::from_bits_truncate(0o022));
        logging::start();
    }
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().build().expect("an event loop can be made");
    let result = tokio::task::LocalSet::new().block_on(&runtime, command.run(json));
    // A thread may be stuck on a dead disk or server.
    runtime.shutdown_background();
    ExitCode::from(result.unwrap_or_else(|failure| {
        tracing::error!("{}", failure.report("pcboot"));
        if json {
            output::json(&serde_json::json!({"failure": failure}));
        }
        failure.exit_code()
    }))
}
