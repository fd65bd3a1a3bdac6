//! All that touches Kinesis: calls, the subscribe pool, the transport and the classes of failure.

mod api;
mod body;
mod buffer;
mod directory;
mod dry_run;
mod fault;
mod feed;
mod pool;
mod reads;
mod reference;
mod registration;
mod stream;
mod transport;

pub(crate) use api::{Api, ApiOptions, StreamInfo};
pub(crate) use directory::Directory;
pub(crate) use fault::{Class, Fault};
pub(crate) use feed::Feed;
pub(crate) use pool::CallPool;
pub(crate) use reads::ReadFrom;
pub(crate) use reference::StreamRef;
pub(crate) use registration::{ConsumerRef, Registration, temporary_name};
pub(crate) use stream::Stream;
#[cfg(feature = "postgres")]
pub(crate) use transport::tls_config;
