//! One stream that is being read: that it still exists, and which shards it has.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::Notify, time::Instant};

use super::{Api, Directory, StreamInfo, StreamRef};
use crate::{
    error::{Error, ErrorKind},
    model::StreamName,
};

const LISTING_INTERVAL: Duration = Duration::from_secs(60);
const LISTING_PAUSE: Duration = Duration::from_millis(200);

#[derive(Debug)]
pub(crate) struct Stream {
    pub(crate) info: StreamInfo,
    pub(crate) directory: Arc<Directory>,
    api: Arc<Api>,
    reference: StreamRef,
    retention: Mutex<Duration>,
    verified: tokio::sync::Mutex<Instant>,
}

impl Stream {
    /// `observer` is told when new shards appear.
    pub(crate) async fn open(
        api: Arc<Api>,
        reference: StreamRef,
        observer: Arc<Notify>,
    ) -> Result<Arc<Self>, Error> {
        let asked = Instant::now();
        let info = api.describe_stream(&reference).await?;
        let listing = api.list_shards(&info).await?;
        Ok(Arc::new(Self {
            directory: Directory::new(listing, asked, observer),
            retention: Mutex::new(info.retention),
            verified: asked.into(),
            info,
            api,
            reference,
        }))
    }

    pub(crate) fn retention(&self) -> Duration {
        *self.retention.lock()
    }

    /// Checks that this very stream still exists, and learns its retention. Concurrent callers
    /// share a call: the whole account has only 20 a second.
    pub(crate) async fn verify(&self) -> Result<(), Error> {
        let now = Instant::now();
        let mut verified = self.verified.lock().await;
        if *verified >= now {
            return Ok(());
        }
        let asked = Instant::now();
        let info = self.api.describe_stream(&self.reference).await?;
        if info.created != self.info.created {
            return Err(StreamInfo::recreated(&self.info.name));
        }
        *self.retention.lock() = info.retention;
        *verified = asked;
        Ok(())
    }

    /// Keeps the directory current.
    pub(crate) async fn discover(&self) -> Error {
        loop {
            let requested = self.directory.refresh_requested();
            let _either = tokio::time::timeout(LISTING_INTERVAL, requested).await;
            let asked = Instant::now();
            match self.api.list_shards(&self.info).await {
                Ok(listing) => self.directory.publish(listing, asked),
                Err(error) => return error,
            }
            tokio::time::sleep(LISTING_PAUSE).await;
        }
    }
}

impl StreamInfo {
    pub(crate) fn recreated(stream: &StreamName) -> Error {
        let message = "it was deleted and created again, so its checkpoints no longer apply. \
                       Choose where to start with `kinesis-fanout reset`";
        Error::new(ErrorKind::StreamRecreated, message).in_stream(stream)
    }
}
