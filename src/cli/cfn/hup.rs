//! `cfn-hup`.

use std::path::PathBuf;

use clap::Args;

use crate::aws::Session;
use crate::cfn::hup::{self, Conf, daemon};
use crate::cfn::log;
use crate::failure::Result;

#[derive(Args)]
pub struct Hup {
    /// The directory of cfn-hup.conf and the hooks
    #[arg(short, long, value_name = "DIRECTORY", default_value = "/etc/cfn")]
    config: PathBuf,
    /// Poll once, and exit
    #[arg(long)]
    no_daemon: bool,
    /// Keep polling, without leaving the caller
    #[arg(long, conflicts_with = "no_daemon")]
    foreground: bool,
    /// Log more
    #[arg(short, long)]
    verbose: bool,
}

impl Hup {
    pub async fn run(self) -> Result<()> {
        let conf = Conf::read(&self.config);
        log::start("cfn-hup", self.verbose || conf.as_ref().is_ok_and(|conf| conf.verbose));
        let conf = conf?;
        conf.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        if self.no_daemon {
            hup::poll(&conf, &Session::default()).await
        } else if self.foreground || daemon::stays_in_foreground().await {
            daemon::serve(&conf).await
        } else {
            daemon::detach(&self.config, self.verbose).await
        }
    }
}
