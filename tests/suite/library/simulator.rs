//! The simulator as the SDK's own client sees it.

use aws_sdk_kinesis::{
    Client,
    error::ProvideErrorMetadata,
    types::{ShardIteratorType, StartingPosition},
};

use crate::support::*;

#[tokio::test]
async fn the_sdk_subscribes_under_the_services_rules() {
    let kinesis = Kinesis::with(1, |rules| rules.subscribe_spacing = millis(3_600_000)).await;
    let client = Client::new(kinesis.sim.sdk_config());
    let put = client
        .put_record()
        .stream_name(STREAM)
        .partition_key("key")
        .data(b"hello".to_vec().into())
        .send()
        .await
        .unwrap();
    kinesis.sim.split(STREAM, &kinesis.shards[0]).unwrap();
    let summary = client
        .describe_stream_summary()
        .stream_name(STREAM)
        .send()
        .await
        .unwrap()
        .stream_description_summary
        .unwrap();
    let registered = client
        .register_stream_consumer()
        .stream_arn(summary.stream_arn)
        .consumer_name("sdk")
        .send()
        .await
        .unwrap();
    let subscribe = (client.subscribe_to_shard())
        .consumer_arn(registered.consumer.unwrap().consumer_arn)
        .shard_id(put.shard_id)
        .starting_position(
            StartingPosition::builder().r#type(ShardIteratorType::TrimHorizon).build().unwrap(),
        );

    let mut events = subscribe.clone().send().await.unwrap().event_stream;
    let last = events.recv().await.unwrap().unwrap().as_subscribe_to_shard_event().unwrap().clone();
    assert_eq!(
        (last.records[0].data.as_ref(), &last.records[0].sequence_number),
        (&b"hello"[..], &put.sequence_number)
    );
    assert_eq!((last.continuation_sequence_number(), last.child_shards().len()), ("", 2));
    assert!(events.recv().await.unwrap().is_none());
    assert_eq!(subscribe.send().await.unwrap_err().code(), Some("LimitExceededException"));
}

#[tokio::test]
async fn a_page_token_must_come_alone() {
    let kinesis = Kinesis::with(3, |rules| rules.shards_per_page = 2).await;
    let list = Client::new(kinesis.sim.sdk_config()).list_shards();
    let token = list.clone().stream_name(STREAM).send().await.unwrap().next_token;
    let rest = list.set_next_token(token);
    assert_eq!(
        rest.clone().stream_name(STREAM).send().await.unwrap_err().code(),
        Some("InvalidArgumentException")
    );
    assert_eq!(rest.send().await.unwrap().shards().len(), 1);
}
