//! The calls that a folder and a bucket both answer. Each can be repeated after a failure.

use std::{fs, io};

use bytes::Bytes;
use tokio::task::spawn_blocking;

use super::folder::Folder;
use crate::{format::Text, sink::SinkError};

/// Of one stream or shard.
pub(super) const CALLS_AT_ONCE: usize = 16;

#[derive(Clone, Debug)]
pub(in crate::sink) enum Place {
    Folder(Folder),
    #[cfg(feature = "s3")]
    Bucket(crate::sink::Bucket),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::sink) enum Creation {
    Created,
    Exists,
}

/// A name that is safe in a path. A stream may be called `..`, and one in a replayed file anything.
pub(super) fn escape(name: &str) -> String {
    let is_only_dots = matches!(name, "." | "..");
    let escape = |byte: u8| match byte.is_ascii_alphanumeric() || (b"_-.".contains(&byte) && !is_only_dots) {
        true => char::from(byte).to_string(),
        false => format!("%{byte:02X}"),
    };
    if name.is_empty() { "%".into() } else { name.bytes().map(escape).collect() }
}

async fn in_background<T: Send + 'static>(
    folder: &Folder,
    verb: &str,
    name: &str,
    action: impl FnOnce(&Folder, &str) -> io::Result<T> + Send + 'static,
) -> Result<T, SinkError> {
    let (folder, owned_name) = (folder.clone(), name.to_owned());
    let outcome = spawn_blocking(move || action(&folder, &owned_name)).await.map_err(SinkError::fatal)?;
    outcome.map_err(|error| SinkError::unavailable(format!("cannot {verb} {name}: {error}")))
}

impl Place {
    pub(super) async fn check(&self) -> Result<(), SinkError> {
        match self {
            Self::Folder(Folder(path)) => fs::create_dir_all(path).map_err(|error| {
                SinkError::fatal(format!("cannot create the sink's folder {}: {error}", path.display()))
            }),
            #[cfg(feature = "s3")]
            Self::Bucket(bucket) => bucket.check().await,
        }
    }

    /// The name must be ours alone. An object that is there already is then the work of an attempt
    /// whose reply was lost.
    pub(in crate::sink) async fn put(&self, name: &str, content: &Text) -> Result<(), SinkError> {
        match self {
            Self::Folder(folder) => {
                let content = content.clone();
                in_background(folder, "write", name, move |folder, name| folder.put(name, &content)).await
            }
            #[cfg(feature = "s3")]
            Self::Bucket(bucket) => bucket.create(name, content).await.map(drop),
        }
    }

    /// Of all who try one name, one succeeds.
    pub(super) async fn create(&self, name: &str, content: Bytes) -> Result<Creation, SinkError> {
        let content = Text::from(content);
        match self {
            Self::Folder(folder) => {
                in_background(folder, "write", name, move |folder, name| folder.create(name, &content)).await
            }
            #[cfg(feature = "s3")]
            Self::Bucket(bucket) => bucket.create(name, &content).await,
        }
    }

    pub(super) async fn read(&self, name: &str) -> Result<Option<Bytes>, SinkError> {
        match self {
            Self::Folder(folder) => {
                Ok(in_background(folder, "read", name, Folder::read).await?.map(Bytes::from))
            }
            #[cfg(feature = "s3")]
            Self::Bucket(bucket) => bucket.read(name).await,
        }
    }

    /// The last parts of the names directly under `parent`.
    pub(super) async fn list(&self, parent: &str) -> Result<Vec<String>, SinkError> {
        match self {
            Self::Folder(folder) => in_background(folder, "list", parent, Folder::list).await,
            #[cfg(feature = "s3")]
            Self::Bucket(bucket) => bucket.list(parent).await,
        }
    }

    /// If `from` is not there, it has been renamed before.
    pub(super) async fn rename(&self, from: &str, to: &str) -> Result<(), SinkError> {
        match self {
            Self::Folder(folder) => {
                let from = from.to_owned();
                in_background(folder, "publish", to, move |folder, to| folder.rename(&from, to)).await
            }
            #[cfg(feature = "s3")]
            Self::Bucket(bucket) => bucket.rename(from, to).await,
        }
    }

    pub(super) async fn remove(&self, name: &str) -> Result<(), SinkError> {
        match self {
            Self::Folder(folder) => in_background(folder, "remove", name, Folder::remove).await,
            #[cfg(feature = "s3")]
            Self::Bucket(bucket) => bucket.remove(name).await,
        }
    }
}
