//! A text as the body of a request.

use std::{
    convert::Infallible,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use http_body::{Body, Frame, SizeHint};

pub(super) struct ChunkBody<I> {
    pub(super) chunks: I,
    /// The body ends after this many, even if there are more chunks.
    pub(super) bytes_left: usize,
}

impl<I: Iterator<Item = Bytes> + Unpin> Body for ChunkBody<I> {
    type Data = Bytes;
    type Error = Infallible;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        _: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, Infallible>>> {
        let Some(mut chunk) = (self.bytes_left > 0).then(|| self.chunks.next()).flatten() else {
            return Poll::Ready(None);
        };
        chunk.truncate(self.bytes_left);
        self.bytes_left -= chunk.len();
        Poll::Ready(Some(Ok(Frame::data(chunk))))
    }

    fn is_end_stream(&self) -> bool {
        self.bytes_left == 0
    }

    fn size_hint(&self) -> SizeHint {
        SizeHint::with_exact(self.bytes_left as u64)
    }
}
