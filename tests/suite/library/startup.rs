use std::time::{Duration, SystemTime};

use futures::future::join_all;
use kinesis_fanout::{
    ErrorKind, StartAt,
    sim::{Exception, Fault, Injection, Operation, Transport},
    store::Memory,
};

use crate::support::{audit::*, *};

const STREAM_ARN: &str = "arn:aws:kinesis:us-east-1:000000000000:stream/orders";

async fn register(kinesis: &Kinesis, name: &str) -> String {
    let request = aws_sdk_kinesis::Client::new(kinesis.sim.sdk_config()).register_stream_consumer();
    request.stream_arn(STREAM_ARN).consumer_name(name).send().await.unwrap().consumer.unwrap().consumer_arn
}

async fn deregister(kinesis: &Kinesis, name: &str) {
    let request = aws_sdk_kinesis::Client::new(kinesis.sim.sdk_config()).deregister_stream_consumer();
    request.stream_arn(STREAM_ARN).consumer_name(name).send().await.unwrap();
}

#[tokio::test]
async fn several_streams_are_read_by_name_and_arn_over_each_transport() {
    for transport in [Transport::Tls, Transport::TlsHttp1, Transport::Plain] {
        let kinesis = Kinesis::with(3, |rules| rules.transport = transport).await;
        kinesis.put(0..200);
        kinesis.sim.create_stream("refunds", 1).unwrap();
        kinesis.sim.put("refunds", "key", data(1000)).unwrap();
        let builder =
            kinesis.sim.consumer().stream(STREAM_ARN).stream("refunds").start_at(StartAt::TrimHorizon);
        let (orders, refunds): (Vec<_>, Vec<_>) =
            catch_up(builder).await.unwrap().into_iter().partition(|number| *number < 1000);
        assert_exactly_once(&orders, 200);
        assert_eq!(refunds, [1000]);
        assert!(kinesis.sim.consumers(STREAM).unwrap().is_empty(), "the temporary consumer is removed");
    }
}

#[tokio::test]
async fn it_waits_for_a_new_consumer_and_retries_one_more_refusal() {
    let kinesis = Kinesis::with(1, |rules| rules.activation = millis(300)).await;
    kinesis.put(0..5);
    kinesis
        .sim
        .inject(Injection::on_call(Operation::SubscribeToShard, Fault::Exception(Exception::ResourceInUse)));
    assert_exactly_once(&catch_up(kinesis.consumer().app("app")).await.unwrap(), 5);
    assert_eq!(kinesis.sim.refusals(Exception::ResourceInUse), 0, "it subscribed too early");
    assert_eq!(kinesis.sim.consumers(STREAM).unwrap(), ["app"]);
}

#[tokio::test]
async fn fifty_workers_start_at_once_under_the_rate_limits_and_share_one_registration() {
    let (kinesis, store) = (Kinesis::with(2, |rules| rules.call_rates = true).await, Memory::new());
    let starts = (0..50).map(|_| kinesis.consumer().app("app").checkpoints(store.clone()).start());
    assert!(soon(join_all(starts)).await.iter().all(Result::is_ok));
    assert!(kinesis.sim.refusals(Exception::LimitExceeded) > 0);
    assert_eq!(kinesis.sim.consumers(STREAM).unwrap(), ["app"]);
}

#[tokio::test]
async fn a_consumer_that_disappears_is_registered_again() {
    let kinesis = Kinesis::new(2).await;
    let mut consumer = kinesis.consumer().app("app").start().await.unwrap();
    kinesis.put(0..50);
    let before = read(&mut consumer, 50).await;
    deregister(&kinesis, "app").await;
    kinesis.put(50..100);
    assert_exactly_once(&[before, read(&mut consumer, 50).await].concat(), 100);
}

#[tokio::test]
async fn a_consumer_given_by_arn_is_never_registered_or_removed() {
    let kinesis = Kinesis::new(1).await;
    let arn = register(&kinesis, "theirs").await;
    kinesis.put(0..5);
    assert_exactly_once(&catch_up(kinesis.consumer().consumer_arn(&arn)).await.unwrap(), 5);
    deregister(&kinesis, "theirs").await;
    assert_eq!(
        catch_up(kinesis.consumer().consumer_arn(&arn)).await.unwrap_err().kind(),
        ErrorKind::ConsumerNotFound
    );
    assert_eq!(kinesis.sim.calls(Operation::RegisterStreamConsumer), 1);
}

#[tokio::test]
async fn what_needs_a_person_ends_the_consumer_with_the_cause_and_the_remedy() {
    let refuse = |operation, exception| Injection::on_call(operation, Fault::Exception(exception));
    for (injection, kind, remedy) in [
        (
            refuse(Operation::DescribeStreamSummary, Exception::ResourceNotFound),
            ErrorKind::StreamNotFound,
            "check its name",
        ),
        (
            refuse(Operation::DescribeStreamSummary, Exception::UnrecognizedClient),
            ErrorKind::Credentials,
            "credentials",
        ),
        (
            refuse(Operation::ListShards, Exception::AccessDenied),
            ErrorKind::AccessDenied,
            "kinesis:ListShards",
        ),
        (
            refuse(Operation::SubscribeToShard, Exception::AccessDenied),
            ErrorKind::AccessDenied,
            "kinesis:SubscribeToShard",
        ),
        (
            Injection::on_event(Fault::Exception(Exception::KmsDisabled)),
            ErrorKind::Kms,
            "shardId-000000000000",
        ),
    ] {
        let kinesis = Kinesis::new(1).await;
        kinesis.sim.inject(injection);
        let error = drain(kinesis.consumer()).await.unwrap_err();
        assert_eq!(error.kind(), kind);
        assert_mentions(error, &[STREAM, remedy]);
    }
}

#[tokio::test]
async fn a_full_consumer_quota_points_to_polling() {
    let kinesis = Kinesis::with(1, |rules| rules.consumer_quota = 1).await;
    register(&kinesis, "other").await;
    let error = drain(kinesis.consumer().call_timeout(millis(1000))).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::ConsumerQuota);
    assert_mentions(error, &["polling", "doctor"]);
}

#[tokio::test]
async fn bad_options_are_refused_by_name() {
    let kinesis = Kinesis::new(1).await;
    let tomorrow = SystemTime::now() + Duration::from_secs(86_400);
    for (builder, complaint) in [
        (kinesis.sim.consumer(), "no stream"),
        (kinesis.consumer().stream(STREAM_ARN), "twice"),
        (kinesis.consumer().stream("a b"), "\"a b\""),
        (kinesis.consumer().stream(STREAM_ARN.replace("us-east-1", "eu-west-1")), "eu-west-1"),
        (kinesis.consumer().app("a/b"), "application name"),
        (kinesis.consumer().prefetch(0), "prefetch"),
        (kinesis.consumer().max_shards(1).until_caught_up(true), "max_shards"),
        (kinesis.consumer().idle_timeout(Duration::MAX), "idle_timeout"),
        (kinesis.consumer().checkpoints(Memory::new()), "application"),
        (kinesis.consumer().consumer_arn("nonsense"), "nonsense"),
        (kinesis.consumer().start_at(StartAt::Time(tomorrow)), "future"),
        (kinesis_fanout::Consumer::builder(kinesis.sim.sdk_config()).stream(STREAM), "SSL_CERT_FILE"),
    ] {
        let error = drain(builder).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Config, "{error}");
        assert_mentions(error, &[complaint]);
    }
}
