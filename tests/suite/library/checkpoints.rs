use kinesis_fanout::{Ack, Mode, store::Checkpoint};

use crate::support::{audit::*, store::TestStore, *};

#[tokio::test]
async fn clean_restarts_repeat_nothing_even_when_the_mode_changes() {
    let (kinesis, store) = (Kinesis::new(3).await, TestStore::default());
    kinesis.put(0..300);
    let mut numbers = Vec::new();
    for mode in [Mode::EnhancedFanOut, Mode::Polling, Mode::EnhancedFanOut, Mode::Polling] {
        numbers.extend(drain(store.worker(&kinesis, "a").mode(mode).max_records(75)).await.unwrap());
    }
    assert_exactly_once(&numbers, 300);
}

#[tokio::test]
async fn only_the_contiguous_acknowledged_prefix_is_stored() {
    let (kinesis, store) = (Kinesis::new(1).await, TestStore::default());
    kinesis.put(0..4);
    let mut consumer = store.worker(&kinesis, "a").max_batch_records(1).start().await.unwrap();
    let (mut acks, mut positions) = (Vec::<Option<Ack>>::new(), Vec::new());
    for _ in 0..4 {
        let batch = next_batch(&mut consumer).await;
        positions.push(batch.records()[0].sequence_number().to_owned());
        acks.push(Some(batch.defer()));
    }
    for (acknowledged, stored) in
        [(2, Checkpoint::TrimHorizon.to_string()), (0, positions[0].clone()), (1, positions[2].clone())]
    {
        acks[acknowledged].take().unwrap().ack();
        let counter = store.leases()[0].counter;
        until("the lease is renewed", || store.leases()[0].counter > counter).await;
        assert_eq!(store.leases()[0].checkpoint.to_string(), stored);
    }
}
