//! Wakes waiters when a block device comes, goes or changes. Events carry nothing: a waiter looks again.

use std::os::fd::AsFd;
use std::sync::OnceLock;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use tokio::sync::watch;

/// Covers an event that was lost, or that came before the monitor was listening.
const FALLBACK: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct BlockEvents(watch::Receiver<()>);

impl BlockEvents {
    /// Subscribe first and look second, so that nothing falls between the two.
    pub fn subscribe() -> Self {
        static SENDER: OnceLock<watch::Sender<()>> = OnceLock::new();
        let sender = SENDER.get_or_init(|| {
            let sender = watch::Sender::new(());
            let waker = sender.clone();
            std::thread::spawn(move || {
                if let Err(error) = monitor(&waker) {
                    tracing::debug!("no device events, so polling: {error}");
                }
            });
            sender
        });
        Self(sender.subscribe())
    }

    pub async fn next(mut self) {
        let _ = tokio::time::timeout(FALLBACK, self.0.changed()).await;
    }
}

/// Listens to the kernel's side of udev. The device node exists by then, and pcboot needs none of the links that
/// rule processing adds, which takes several times as long.
fn monitor(waker: &watch::Sender<()>) -> std::io::Result<()> {
    let socket = udev::MonitorBuilder::new_kernel()?.match_subsystem("block")?.listen()?;
    loop {
        socket.iter().for_each(drop);
        waker.send_replace(());
        match poll(&mut [PollFd::new(socket.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE) {
            Ok(_) | Err(nix::Error::EINTR) => {}
            Err(error) => return Err(error.into()),
        }
    }
}
