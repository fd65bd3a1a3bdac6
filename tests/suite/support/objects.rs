//! Reading back what the file and S3 sinks wrote.

use std::{io::Read, path::Path};

use futures::TryStreamExt;
use object_store::{ObjectStore, ObjectStoreExt};

/// Every object's name and text, in the order of the names. Each must be whole.
pub async fn read_all(store: &dyn ObjectStore) -> Vec<(String, String)> {
    let mut objects = Vec::new();
    for object in store.list(None).try_collect::<Vec<_>>().await.unwrap() {
        let (bytes, mut text) =
            (store.get(&object.location).await.unwrap().bytes().await.unwrap(), String::new());
        match object.location.extension().unwrap() {
            "gz" => flate2::read::GzDecoder::new(&*bytes).read_to_string(&mut text),
            "zst" => zstd::Decoder::new(&*bytes).unwrap().read_to_string(&mut text),
            _ => (&*bytes).read_to_string(&mut text),
        }
        .unwrap();
        assert!(text.ends_with("}\n"), "{} is not whole", object.location);
        objects.push((object.location.to_string(), text));
    }
    objects.sort();
    objects
}

pub async fn numbers(store: &dyn ObjectStore) -> Vec<u64> {
    read_all(store).await.iter().flat_map(|(_, text)| super::audit::find(text)).collect()
}

/// The paths of all files under a folder, relative to it and in order.
pub fn files(folder: &Path) -> Vec<String> {
    let mut files = Vec::new();
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name().into_string().unwrap();
        match entry.path().is_dir() {
            true => files.extend(self::files(&entry.path()).iter().map(|file| format!("{name}/{file}"))),
            false => files.push(name),
        }
    }
    files.sort();
    files
}

/// The numbers in the files that a reader's `**/*.jsonl` finds. Each must be whole.
pub fn numbers_in(folder: &Path) -> Vec<u64> {
    let texts = files(folder)
        .into_iter()
        .filter(|file| file.ends_with(".jsonl"))
        .map(|file| std::fs::read(folder.join(file)).unwrap());
    texts.inspect(|text| assert!(text.ends_with(b"}\n"))).flat_map(super::audit::find).collect()
}
