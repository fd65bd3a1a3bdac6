//! A folder as an object store: a file appears whole, and is durable once a call returns.

use std::{
    fs::{self, File},
    io::{self, BufWriter, ErrorKind},
    path::{Path, PathBuf},
};

use async_trait::async_trait;
use bytes::Bytes;
use tokio::task::spawn_blocking;

use super::place::{Creation, Listed, Place};
use crate::{codec::encode::Text, sink::SinkError};

const BLOCK_BYTES: usize = 64 << 10;

#[derive(Clone, Debug)]
pub(super) struct Folder(pub(super) PathBuf);

fn if_found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

#[async_trait]
impl Place for Folder {
    async fn check(&self) -> Result<(), SinkError> {
        fs::create_dir_all(&self.0).map_err(|error| {
            SinkError::fatal(format!("cannot create the sink's folder {}: {error}", self.0.display()))
        })
    }

    async fn put(&self, name: &str, content: &Text) -> Result<(), SinkError> {
        let content = content.clone();
        self.in_background("write", name, move |folder, name| {
            folder.write_and_then(name, &content, |draft, path| fs::rename(draft, path))
        })
        .await
    }

    async fn create(&self, name: &str, content: &Text) -> Result<Creation, SinkError> {
        let content = content.clone();
        self.in_background("write", name, move |folder, name| folder.link_new(name, &content)).await
    }

    async fn read(&self, name: &str) -> Result<Option<Bytes>, SinkError> {
        self.in_background("read", name, |folder, name| {
            if_found(fs::read(folder.0.join(name)).map(Bytes::from))
        })
        .await
    }

    async fn list(&self, parent: &str, _: &str) -> Result<Vec<Listed>, SinkError> {
        let list = |folder: &Self, parent: &str| {
            let entries = if_found(fs::read_dir(folder.0.join(parent)))?.into_iter().flatten();
            entries
                .map(|entry| Ok(Listed { name: entry?.file_name().to_string_lossy().into(), etag: None }))
                .collect()
        };
        self.in_background("list", parent, list).await
    }

    async fn rename(&self, parent: &str, from: &Listed, to: &str) -> Result<(), SinkError> {
        let from = format!("{parent}/{}", from.name);
        self.in_background("publish", to, move |folder, to| folder.move_durably(&from, to)).await
    }

    async fn settle(&self, name: &str) -> Result<(), SinkError> {
        self.in_background("publish", name, |folder, name| {
            if_found(folder.sync_folders(&folder.0.join(name))).map(drop)
        })
        .await
    }

    async fn remove(&self, name: &str) -> Result<(), SinkError> {
        self.in_background("remove", name, |folder, name| {
            if_found(fs::remove_file(folder.0.join(name))).map(drop)
        })
        .await
    }
}

impl Folder {
    async fn in_background<T: Send + 'static>(
        &self,
        verb: &str,
        name: &str,
        action: impl FnOnce(&Self, &str) -> io::Result<T> + Send + 'static,
    ) -> Result<T, SinkError> {
        let (folder, owned_name) = (self.clone(), name.to_owned());
        let outcome = spawn_blocking(move || action(&folder, &owned_name)).await.map_err(SinkError::fatal)?;
        outcome.map_err(|error| SinkError::unavailable(format!("cannot {verb} {name}: {error}")))
    }

    fn link_new(&self, name: &str, content: &Text) -> io::Result<Creation> {
        let mut creation = Creation::Created;
        // Unlike a rename, a link never replaces a file.
        self.write_and_then(name, content, |draft, path| {
            match fs::hard_link(draft, path) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => creation = Creation::Exists,
                outcome => outcome?,
            }
            if_found(fs::remove_file(draft)).map(drop)
        })?;
        Ok(creation)
    }

    fn move_durably(&self, from: &str, to: &str) -> io::Result<()> {
        let (from, to) = (self.0.join(from), self.0.join(to));
        if from.try_exists()? {
            fs::create_dir_all(to.parent().unwrap_or(&to))?;
        }
        match fs::rename(&from, &to) {
            Err(error) if from.try_exists()? => Err(error),

            _ => if_found(self.sync_folders(&to)).map(drop),
        }
    }

    fn write_and_then(
        &self,
        name: &str,
        content: &Text,
        reveal: impl FnOnce(&Path, &Path) -> io::Result<()>,
    ) -> io::Result<()> {
        let path = self.0.join(name);
        // Readers skip either a name that begins with a dot, or one that their `*.jsonl` does not match.
        let draft = path.with_file_name(format!(
            ".{}#{}",
            name.rsplit('/').next().unwrap_or(name),
            fastrand::u64(..)
        ));
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        let write = || {
            let mut file = BufWriter::with_capacity(BLOCK_BYTES, File::create(&draft)?);
            content.write_to(&mut file)?;
            let file = file.into_inner()?;
            file.sync_all()?;
            // The next object then takes the same pages, and an archive does not fill the machine's cache.
            #[cfg(target_os = "linux")]
            let _ = rustix::fs::fadvise(&file, 0, None, rustix::fs::Advice::DontNeed);
            drop(file);
            reveal(&draft, &path)
        };
        write().inspect_err(|_| drop(fs::remove_file(&draft)))?;
        self.sync_folders(&path)
    }

    /// The file's entry, and those of its folders, which may be new.
    fn sync_folders(&self, path: &Path) -> io::Result<()> {
        let mut folders =
            path.ancestors().skip(1).take_while(|folder| cfg!(unix) && folder.starts_with(&self.0));
        folders.try_for_each(|folder| File::open(folder)?.sync_all())
    }
}
