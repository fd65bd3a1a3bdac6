//! The `stdout` and `null` sinks.

use std::io::{self, Write};

use anyhow::Context;
use futures::{TryStreamExt, executor::block_on};
use kinesis_fanout::{Batch, Consumer};

use super::{Lines, Pulled};

/// Small enough to stay in the processor's cache, and to keep another stream's wait for a slow
/// reader short.
pub(super) const PIECE_BYTES: usize = 128 << 10;

pub(super) async fn write(consumer: Consumer, lines: Lines) -> anyhow::Result<Pulled> {
    #[cfg(unix)]
    let _watch = tokio_util::task::AbortOnDropHandle::new(tokio::spawn(stop_when_closed(consumer.handle())));
    on_own_thread(consumer, lines, || io::stdout().lock()).await
}

/// On a quiet stream no write would find out that `head` has left.
#[cfg(unix)]
async fn stop_when_closed(handle: kinesis_fanout::Handle) {
    use std::os::fd::AsFd;

    use tokio::{io::Interest, net::unix::pipe::Receiver};
    // As a receiver it wakes on errors alone, and stays blocking. A file cannot be watched, and has
    // no reader to lose.
    if let Ok(stdout) = io::stdout().as_fd().try_clone_to_owned().and_then(Receiver::from_owned_fd_unchecked)
        && stdout.ready(Interest::ERROR).await.is_ok()
    {
        handle.shutdown();
    }
}

/// Records are still decoded where they could turn out to be poison.
pub(super) async fn discard(mut consumer: Consumer, lines: Lines) -> anyhow::Result<Pulled> {
    if lines.format.decodes() {
        return on_own_thread(consumer, lines, io::sink).await;
    }
    let draining = tokio::spawn(async move {
        let outcome = (&mut consumer).try_for_each(async |batch| {
            batch.ack();
            Ok(())
        });
        let outcome = outcome.await;
        (consumer, outcome.map_err(Into::into))
    });
    Ok(draining.await?)
}

/// The thread takes a batch only when it is free to write, so no queue forms outside the budget.
async fn on_own_thread<W: Write + 'static>(
    mut consumer: Consumer,
    lines: Lines,
    open: fn() -> W,
) -> anyhow::Result<Pulled> {
    let writing = tokio::task::spawn_blocking(move || {
        let outcome = copy(&mut consumer, &lines, &mut open());
        (consumer, outcome)
    });
    Ok(writing.await?)
}

fn copy(consumer: &mut Consumer, lines: &Lines, out: &mut impl Write) -> anyhow::Result<()> {
    let mut piece = Vec::new();
    while let Some(batch) = block_on(consumer.try_next())? {
        // Stopping first keeps the dropped batch from being read again.
        write_batch(&batch, lines, &mut piece, out).inspect_err(|_| consumer.handle().shutdown())?;
        batch.ack();
    }
    Ok(())
}

fn write_batch(
    batch: &Batch,
    lines: &Lines,
    piece: &mut Vec<u8>,
    out: &mut impl Write,
) -> anyhow::Result<()> {
    let mut pieces = lines.of(batch);
    while pieces.next_into(piece, PIECE_BYTES)? {
        out.write_all(piece).and_then(|()| out.flush()).context("cannot write to stdout")?;
    }
    piece.shrink_to(4 * PIECE_BYTES);
    Ok(())
}
