//! A folder as an object store: a file appears whole, and is durable once a call returns.

use std::{
    fs::{self, File},
    io::{self, BufWriter, ErrorKind},
    path::{Path, PathBuf},
};

use super::place::Creation;
use crate::format::Text;

const BLOCK_BYTES: usize = 64 << 10;

#[derive(Clone, Debug)]
pub(in crate::sink) struct Folder(pub(super) PathBuf);

fn if_found<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}

impl Folder {
    pub(super) fn put(&self, name: &str, content: &Text) -> io::Result<()> {
        self.write_and_then(name, content, |draft, path| fs::rename(draft, path))
    }

    pub(super) fn create(&self, name: &str, content: &Text) -> io::Result<Creation> {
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

    pub(super) fn read(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        if_found(fs::read(self.0.join(name)))
    }

    pub(super) fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let entries = if_found(fs::read_dir(self.0.join(folder)))?.into_iter().flatten();
        entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    pub(super) fn rename(&self, from: &str, to: &str) -> io::Result<()> {
        let (from, to) = (self.0.join(from), self.0.join(to));
        if from.try_exists()? {
            fs::create_dir_all(to.parent().unwrap_or(&to))?;
        }
        match fs::rename(&from, &to) {
            Err(error) if from.try_exists()? => Err(error),
            // Whoever moved it may have died before the move was durable.
            _ => if_found(self.sync_folders(&to)).map(drop),
        }
    }

    pub(super) fn remove(&self, name: &str) -> io::Result<()> {
        if_found(fs::remove_file(self.0.join(name))).map(drop)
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
            file.into_inner()?.sync_all()?;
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
