//! One shard's commit log, which makes its objects appear exactly once. It needs nothing of a store
//! but that only one of two writers can create a name. `docs/stored-format.md` has the layout.

use std::time::UNIX_EPOCH;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};

use super::{
    packing::Object,
    place::{CALLS_AT_ONCE, Creation, Place, escape},
};
use crate::{
    model::Position,
    sink::{Link, SinkError, fence},
};

const ROOT: &str = "_commits";
const FORMAT: u32 = 1;
const DIGITS: usize = 20;
/// Only the newest is needed. The others spare a reader from listing again when it is overtaken.
const ENTRIES_KEPT: u64 = 4;
const COMMITS_BETWEEN_SWEEPS: u64 = 16;

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct Entry {
    format: u32,
    fencing_token: u64,
    /// With the next, the last record that the objects stand for.
    sequence_number: String,
    sub_sequence_number: u64,
    objects: Vec<Move>,
    /// The entry is known to be in the log.
    #[serde(skip)]
    is_committed: bool,
}

#[derive(Debug, Serialize, Deserialize)]
struct Move {
    staged: String,
    name: String,
}

#[derive(Debug)]
pub(super) struct Log {
    place: Place,
    folder: String,
    fencing_token: u64,
    /// The number of the newest entry, whose objects are published. It is 0 if there is none.
    newest: u64,
    commits: u64,
}

/// The entry that a file belongs to, be it staged, or a draft that a crash has left.
fn number_of(name: &str) -> Option<u64> {
    name.trim_start_matches('.').get(..DIGITS)?.parse().ok()
}

fn entry_name(number: u64) -> String {
    format!("{number:0DIGITS$}.commit")
}

fn newest_of(names: &[String]) -> u64 {
    names
        .iter()
        .filter_map(|name| number_of(name).filter(|number| *name == entry_name(*number)))
        .max()
        .unwrap_or(0)
}

fn overtaken() -> SinkError {
    SinkError::lost("another worker has written this shard in the meantime")
}

/// Tries each call that a log needs, and refuses a store that lets a name be created twice.
pub(super) async fn probe(place: &Place) -> Result<(), SinkError> {
    let (name, content) =
        (format!("{ROOT}/probe"), Bytes::from_static(b"This name can be created only once.\n"));
    place.create(&name, content.clone()).await?;
    if place.create(&name, content).await? == Creation::Created {
        return Err(SinkError::fatal(
            "this store ignores conditional writes (If-None-Match), so it cannot be written exactly once",
        ));
    }
    place.read(&name).await?;
    place.list(ROOT).await?;
    place.remove(&format!("{name}-of-removal")).await
}

impl Entry {
    fn parse(name: &str, bytes: &[u8]) -> Result<(Self, Position), SinkError> {
        let stays_inside = |path: &str| path.split('/').all(|part| !["", ".", ".."].contains(&part));
        let entry = serde_json::from_slice::<Self>(bytes).ok().filter(|entry| {
            entry.format == FORMAT
                && entry.objects.iter().all(|it| stays_inside(&it.staged) && stays_inside(&it.name))
        });
        let parsed = entry.and_then(|entry| {
            let through = Position::new(entry.sequence_number.parse().ok()?, entry.sub_sequence_number);
            Some((entry, through))
        });
        parsed
            .ok_or_else(|| SinkError::fatal(format!("{name} is damaged, or was written by a later release")))
    }
}

impl Log {
    /// Finishes what the last writer committed, and tells the driver where that ends.
    pub(super) async fn open(place: Place, link: &Link) -> Result<Self, SinkError> {
        let shard = link.shard();
        let application = shard.application.as_ref().ok_or_else(|| {
            SinkError::fatal(
                "exactly once needs an application's name to keep positions under, and a replay has none",
            )
        })?;
        let created = application.stream_created.duration_since(UNIX_EPOCH).unwrap_or_default().as_millis();
        let [app, stream, id] =
            [&application.name, shard.stream().as_str(), shard.shard_id().as_str()].map(escape);
        let folder = format!("{ROOT}/{app}/{stream}/{created}/{id}");
        let mut log = Self { place, folder, fencing_token: shard.fencing_token(), newest: 0, commits: 0 };
        if let Some((entry, through)) = log.read_newest().await? {
            fence::take_over(link, entry.fencing_token).await?;
            log.publish(&entry).await?;
            log.sweep_staged(log.newest).await?;
            if fence::is_same_generation(link, entry.fencing_token) {
                link.skip_to(through);
            }
        }
        Ok(log)
    }

    fn entry_path(&self, number: u64) -> String {
        format!("{}/log/{}", self.folder, entry_name(number))
    }

    async fn list(&self) -> Result<Vec<String>, SinkError> {
        self.place.list(&format!("{}/log", self.folder)).await
    }

    async fn read_newest(&mut self) -> Result<Option<(Entry, Position)>, SinkError> {
        self.newest = newest_of(&self.list().await?);
        if self.newest == 0 {
            return Ok(None);
        }
        let path = self.entry_path(self.newest);
        let bytes = self.place.read(&path).await?.ok_or_else(overtaken)?;
        // It may have been pruned since the listing, and created again by a writer that had slept.
        if newest_of(&self.list().await?) != self.newest {
            return Err(overtaken());
        }
        Entry::parse(&path, &bytes).map(Some)
    }

    /// Gives the objects their staged names, and returns the entry that will publish them.
    pub(super) fn stage(&self, objects: &mut [Object], through: &Position) -> Entry {
        let stage = |object: &mut Object| {
            let staged = format!("{:0DIGITS$}-{:016x}.staged", self.newest + 1, fastrand::u64(..));
            Move { name: std::mem::replace(&mut object.name, self.staged_path(&staged)), staged }
        };
        Entry {
            format: FORMAT,
            fencing_token: self.fencing_token,
            sequence_number: through.sequence_number().to_string(),
            sub_sequence_number: through.sub_sequence_number(),
            objects: objects.iter_mut().map(stage).collect(),
            is_committed: false,
        }
    }

    fn staged_path(&self, name: &str) -> String {
        format!("{}/staged/{name}", self.folder)
    }

    /// The staged objects must be durable. After a failure, call it again with the same entry.
    pub(super) async fn commit(&mut self, entry: &mut Entry) -> Result<(), SinkError> {
        let number = self.newest + 1;
        if !entry.is_committed {
            let (path, bytes) =
                (self.entry_path(number), Bytes::from(serde_json::to_vec(entry).map_err(SinkError::fatal)?));
            // The one that exists is ours if an earlier attempt's reply was lost.
            entry.is_committed = self.place.create(&path, bytes.clone()).await? == Creation::Created
                || self.place.read(&path).await? == Some(bytes);
        }
        let names = self.list().await?;
        // With a higher entry there, either our number was a pruned one, or its writer has published ours.
        if !entry.is_committed || newest_of(&names) > number {
            return Err(overtaken());
        }
        self.publish(entry).await?;
        self.remove_through(number.saturating_sub(ENTRIES_KEPT), "log", names).await?;
        if self.commits.is_multiple_of(COMMITS_BETWEEN_SWEEPS) {
            self.sweep_staged(number).await?;
        }
        (self.newest, self.commits) = (number, self.commits + 1);
        Ok(())
    }

    async fn publish(&self, entry: &Entry) -> Result<(), SinkError> {
        let rename = |index: usize| async move {
            let Move { staged, name } = &entry.objects[index];
            self.place.rename(&self.staged_path(staged), name).await
        };
        stream::iter(0..entry.objects.len()).map(rename).buffer_unordered(CALLS_AT_ONCE).try_collect().await
    }

    /// Once an entry is published, what is still staged for it or an earlier one was never committed.
    async fn sweep_staged(&self, published: u64) -> Result<(), SinkError> {
        let names = self.place.list(&format!("{}/staged", self.folder)).await?;
        self.remove_through(published, "staged", names).await
    }

    async fn remove_through(
        &self,
        last: u64,
        subfolder: &str,
        mut names: Vec<String>,
    ) -> Result<(), SinkError> {
        names.retain(|name| number_of(name).is_some_and(|number| number <= last));
        let remove = |name: String| async move {
            self.place.remove(&format!("{}/{subfolder}/{name}", self.folder)).await
        };
        stream::iter(names).map(remove).buffer_unordered(CALLS_AT_ONCE).try_collect().await
    }
}
