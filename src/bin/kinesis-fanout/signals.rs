//! The first SIGTERM or Ctrl-C asks for a clean stop; the second exits at once.

use std::{io, time::Duration};

use kinesis_fanout::CancellationToken;
use tokio::time::Instant;

/// `timeout` and shells signal a process and then its group, which is one request to stop.
const HUMAN_PAUSE: Duration = Duration::from_millis(400);

pub(crate) fn stop_token() -> io::Result<CancellationToken> {
    let (stop, mut next_signal) = (CancellationToken::new(), listen()?);
    let token = stop.clone();
    tokio::spawn(async move {
        next_signal.recv().await;
        stop.cancel();
        let first = Instant::now();
        while first.elapsed() < HUMAN_PAUSE {
            next_signal.recv().await;
        }
        tracing::error!("a second signal: exiting without the last checkpoints");
        crate::stderr::flush();
        std::process::exit(1);
    });
    Ok(token)
}

#[cfg(unix)]
struct Signals(Vec<tokio::signal::unix::Signal>);

#[cfg(unix)]
impl Signals {
    async fn recv(&mut self) {
        futures::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}

#[cfg(unix)]
fn listen() -> io::Result<Signals> {
    use tokio::signal::unix::{SignalKind, signal};
    // A terminal that closes stops us cleanly too. Under `nohup` there is none, and SIGHUP stays ignored.
    let hangup = io::IsTerminal::is_terminal(&io::stderr()).then(SignalKind::hangup);
    let kinds = [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup);
    kinds.map(signal).collect::<Result<_, _>>().map(Signals)
}

#[cfg(windows)]
use tokio::signal::windows::ctrl_c as listen;

/// Calls `action` at each SIGHUP. In a terminal, that signal means that it has closed, and is a stop.
#[cfg(unix)]
pub(crate) fn on_hangup(action: impl Fn() + Send + 'static) -> io::Result<()> {
    if !io::IsTerminal::is_terminal(&io::stderr()) {
        let mut hangups = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::hangup())?;
        tokio::spawn(async move {
            while hangups.recv().await.is_some() {
                action();
            }
        });
    }
    Ok(())
}
