//! The first SIGTERM or Ctrl-C asks for a clean stop; the second exits at once.

use std::io;

use kinesis_fanout::CancellationToken;

pub(crate) fn stop_token() -> io::Result<CancellationToken> {
    let (stop, mut next_signal) = (CancellationToken::new(), listen()?);
    let token = stop.clone();
    tokio::spawn(async move {
        next_signal.recv().await;
        stop.cancel();
        next_signal.recv().await;
        tracing::error!("a second signal: exiting without the last checkpoints");
        std::process::exit(1);
    });
    Ok(token)
}

#[cfg(unix)]
struct Signals([tokio::signal::unix::Signal; 2]);

#[cfg(unix)]
impl Signals {
    async fn recv(&mut self) {
        let [interrupt, terminate] = &mut self.0;
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    }
}

#[cfg(unix)]
fn listen() -> io::Result<Signals> {
    use tokio::signal::unix::{SignalKind, signal};
    Ok(Signals([signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?]))
}

#[cfg(windows)]
use tokio::signal::windows::ctrl_c as listen;
