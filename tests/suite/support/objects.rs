//! Reading back what the file and S3 sinks wrote.

use std::io::Read;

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
