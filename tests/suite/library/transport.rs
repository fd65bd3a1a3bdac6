//! Connections that die quietly, or are told to go away.

use kinesis_fanout::{
    observe::ResubscribeCause,
    sim::{Fault, Injection, Operation},
};
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
};

use crate::support::{audit::*, *};

#[tokio::test]
async fn a_connection_that_answers_no_ping_is_replaced() {
    let (kinesis, relay) = (Kinesis::new(1).await, TcpListener::bind("127.0.0.1:0").await.unwrap());
    let aws = kinesis
        .sim
        .sdk_config()
        .to_builder()
        .endpoint_url(format!("https://{}", relay.local_addr().unwrap()))
        .build();
    let (target, freeze) = (kinesis.sim.endpoint().replace("https://", ""), watch::Sender::new(()));
    let freezes = freeze.clone();
    tokio::spawn(async move {
        loop {
            let (mut near, mut far) =
                (relay.accept().await.unwrap().0, TcpStream::connect(&target).await.unwrap());
            let mut frozen = freezes.subscribe();
            tokio::spawn(async move {
                tokio::select! {
                    _ = tokio::io::copy_bidirectional(&mut near, &mut far) => {}
                    _ = frozen.changed() => std::future::pending().await,
                }
            });
        }
    });
    let builder = kinesis_fanout::Consumer::builder(&aws)
        .stream(STREAM)
        .trust_certificate(kinesis.sim.certificate().unwrap());
    let mut consumer = builder.idle_timeout(millis(3_600_000)).start().await.unwrap();
    kinesis.put(0..5);
    let first = read(&mut consumer, 5).await;
    freeze.send_replace(());
    kinesis.put(5..10);
    assert_exactly_once(&[first, read(&mut consumer, 5).await].concat(), 10);
    assert!(readings(&consumer.handle())[0].resubscribes.contains_key(&ResubscribeCause::Network));
}

#[tokio::test]
async fn after_goaway_subscriptions_run_on_and_new_ones_take_another_connection() {
    let kinesis = Kinesis::with(2, |rules| rules.streams_per_connection = 100).await;
    let mut consumer = kinesis.consumer().subscribe_pool_size(1).start().await.unwrap();
    kinesis.put(0..20);
    let first = read(&mut consumer, 20).await;
    kinesis.sim.go_away();
    kinesis.put(20..40);
    let second = read(&mut consumer, 20).await;
    assert_eq!(kinesis.sim.calls(Operation::SubscribeToShard), 2);
    kinesis.sim.inject(Injection::on_event(Fault::Cut).shard(&kinesis.shards[0]));
    kinesis.put(40..60);
    assert_exactly_once(&[first, second, read(&mut consumer, 20).await].concat(), 60);
    assert_eq!(kinesis.sim.calls(Operation::SubscribeToShard), 3);
}
