//! Numbered records, and the checks on what came out. It knows nothing of shards or checkpoints.

use std::collections::{HashMap, HashSet};

use kinesis_fanout::Batch;

const KEYS: u64 = 37;

pub fn key(number: u64) -> String {
    format!("key-{}", number % KEYS)
}

/// The brackets make it findable in any output, even after a line that a kill cut short.
pub fn data(number: u64) -> String {
    format!("<{number}>")
}

pub fn find(output: impl AsRef<[u8]>) -> Vec<u64> {
    let text = String::from_utf8_lossy(output.as_ref());
    text.split('<').skip(1).filter_map(|rest| rest.split_once('>')?.0.parse().ok()).collect()
}

pub fn numbers(batch: &Batch) -> Vec<u64> {
    batch.into_iter().flat_map(|record| find(&record.data()[..record.data().len().min(24)])).collect()
}

pub fn distinct(numbers: &[u64]) -> u64 {
    numbers.iter().collect::<HashSet<_>>().len() as u64
}

/// Each of `0..written` came, and first came in its key's order. Returns how many came again.
#[track_caller]
pub fn assert_at_least_once(numbers: &[u64], written: u64) -> usize {
    let (mut seen, mut last_of_key) = (HashSet::new(), HashMap::new());
    for &number in numbers.iter().filter(|number| seen.insert(**number)) {
        assert!(number < written, "{number} was never written");
        let last = last_of_key.insert(number % KEYS, number);
        assert!(last < Some(number), "{number} came after {last:?}, which has the same key");
    }
    let missing: Vec<_> = (0..written).filter(|number| !seen.contains(number)).take(20).collect();
    assert!(missing.is_empty(), "missing: {missing:?}");
    numbers.len() - seen.len()
}

#[track_caller]
pub fn assert_exactly_once(numbers: &[u64], written: u64) {
    assert_eq!(assert_at_least_once(numbers, written), 0, "records were repeated");
}
