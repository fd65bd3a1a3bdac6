//! Kinesis on LocalStack or, with `TEST_ENDPOINT=aws`, on the account of the standard AWS chain.

use std::{
    panic::{AssertUnwindSafe, resume_unwind},
    time::SystemTime,
};

use aws_config::{BehaviorVersion, SdkConfig};
use aws_credential_types::provider::ProvideCredentials;
use aws_sdk_kinesis::{
    Client,
    types::{PutRecordsRequestEntry, StreamStatus},
};
use futures::FutureExt;
use kinesis_fanout::{Consumer, ConsumerBuilder, Mode, StartAt};

use super::{localstack, localstack_config, unique_name};
use crate::support::{audit::*, process::Sandbox, *};

struct Stream {
    aws: SdkConfig,
    client: Client,
    name: String,
}

/// The stream has one shard, and is deleted even if the test fails.
async fn with_stream(test: impl AsyncFnOnce(&Stream)) {
    let aws = if localstack() == "aws" {
        aws_config::load_defaults(BehaviorVersion::latest()).await
    } else {
        localstack_config().await
    };
    let stream = Stream { client: Client::new(&aws), aws, name: unique_name() };
    stream.client.create_stream().stream_name(&stream.name).shard_count(1).send().await.unwrap();
    let outcome = AssertUnwindSafe(stream.until_active().then(|()| test(&stream))).catch_unwind().await;
    stream
        .client
        .delete_stream()
        .stream_name(&stream.name)
        .enforce_consumer_deletion(true)
        .send()
        .await
        .unwrap();
    outcome.unwrap_or_else(|panic| resume_unwind(panic));
}

impl Stream {
    async fn until_active(&self) {
        until_some("the stream is active", async || {
            let reply = self.client.describe_stream_summary().stream_name(&self.name).send().await.ok()?;
            (reply.stream_description_summary?.stream_status == StreamStatus::Active).then_some(())
        })
        .await;
    }

    async fn put(&self, records: impl Iterator<Item = (String, String)>) {
        let entry = |(key, data): (_, String)| {
            PutRecordsRequestEntry::builder().partition_key(key).data(data.into_bytes().into()).build()
        };
        let request = self
            .client
            .put_records()
            .stream_name(&self.name)
            .set_records(records.map(|it| entry(it).ok()).collect());
        assert_eq!(request.send().await.unwrap().failed_record_count.unwrap_or(0), 0);
    }

    async fn put_numbers(&self, numbers: std::ops::Range<u64>) {
        self.put(numbers.map(|number| (key(number), data(number)))).await;
    }

    async fn split(&self) {
        let request =
            self.client.split_shard().stream_name(&self.name).shard_to_split("shardId-000000000000");
        request.new_starting_hash_key((1u128 << 127).to_string()).send().await.unwrap();
        self.until_active().await;
    }

    async fn merge(&self) {
        let request =
            self.client.merge_shards().stream_name(&self.name).shard_to_merge("shardId-000000000001");
        request.adjacent_shard_to_merge("shardId-000000000002").send().await.unwrap();
        self.until_active().await;
    }

    fn consumer(&self) -> ConsumerBuilder {
        Consumer::builder(&self.aws).stream(&self.name)
    }

    async fn sandbox(&self) -> Sandbox {
        if localstack() != "aws" {
            return Sandbox::at(&localstack());
        }
        let credentials = self.aws.credentials_provider().unwrap().provide_credentials().await.unwrap();
        (Sandbox::at("").without("AWS_ENDPOINT"))
            .with("AWS_REGION", self.aws.region().unwrap().as_ref())
            .with("AWS_ACCESS_KEY_ID", credentials.access_key_id())
            .with("AWS_SECRET_ACCESS_KEY", credentials.secret_access_key())
            .with("AWS_SESSION_TOKEN", credentials.session_token().unwrap_or_default())
    }
}

/// LocalStack cuts a start time to the second.
async fn a_later_second() -> SystemTime {
    let time = SystemTime::now() + millis(1100);
    until("the clock has moved on", || SystemTime::now() > time).await;
    time
}

#[tokio::test]
#[ignore = "needs LocalStack"]
async fn the_library_reads_from_every_start_position() {
    with_stream(async |stream| {
        stream.put_numbers(0..10).await;
        let between = a_later_second().await;
        stream.put_numbers(10..20).await;
        a_later_second().await;
        let starts = [(StartAt::TrimHorizon, 0), (StartAt::Time(between), 10), (StartAt::Latest, 20)];
        let mut consumers = Vec::new();
        for (mode, (start, first)) in
            BOTH_MODES.into_iter().flat_map(|mode| starts.map(|start| (mode, start)))
        {
            consumers.push((stream.consumer().mode(mode).start_at(start).start().await.unwrap(), first));
        }
        stream.put_numbers(20..30).await;
        for (mut consumer, first) in consumers {
            assert_eq!(read(&mut consumer, 30 - first as usize).await, Vec::from_iter(first..30));
            consumer.shutdown().await.unwrap();
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs LocalStack"]
async fn the_library_follows_a_split_and_a_merge_while_it_runs() {
    with_stream(async |stream| {
        let start = |mode: Mode| stream.consumer().mode(mode).start_at(StartAt::TrimHorizon).start();
        let consumers = futures::future::try_join_all(BOTH_MODES.map(start)).await.unwrap();
        stream.put_numbers(0..100).await;
        stream.split().await;
        stream.put_numbers(100..200).await;
        stream.merge().await;
        stream.put_numbers(200..300).await;
        for mut consumer in consumers {
            assert_exactly_once(&read(&mut consumer, 300).await, 300);
            consumer.shutdown().await.unwrap();
        }
    })
    .await;
}

#[tokio::test]
#[ignore = "needs LocalStack"]
async fn the_binary_gives_back_a_text_file_that_was_put_across_a_reshard() {
    with_stream(async |stream| {
        let text = include_str!("../../../LICENSE-APACHE");
        let lines: Vec<_> = text.lines().map(|line| ("licence".to_owned(), line.to_owned())).collect();
        let mut thirds = lines.chunks(lines.len().div_ceil(3)).map(|third| third.iter().cloned());
        stream.put(thirds.next().unwrap()).await;
        stream.split().await;
        stream.put(thirds.next().unwrap()).await;
        stream.merge().await;
        stream.put(thirds.next().unwrap()).await;
        let (sandbox, line) = (
            stream.sandbox().await,
            format!("consume {} --app app --from trim-horizon --format raw", stream.name),
        );
        let head = sandbox.run(&format!("{line} --max-records 50")).await.success();
        assert_eq!(head + &sandbox.run(&format!("{line} --until-caught-up")).await.success(), text);
    })
    .await;
}

#[tokio::test]
#[ignore = "needs LocalStack"]
async fn the_binary_puts_checks_and_reads_from_every_start_position() {
    with_stream(async |stream| {
        let (sandbox, name) = (stream.sandbox().await, &stream.name);
        sandbox.run_with_input(&format!("put {name}"), "<0>\n").await.success();
        let between = jiff::Timestamp::try_from(a_later_second().await).unwrap().to_string();
        sandbox.run_with_input(&format!("put {name}"), "<1>\n").await.success();
        a_later_second().await;
        let starts = [("trim-horizon", 0), ("1h", 0), (&between, 1), ("latest", 2)];
        let runs = starts.map(async |(start, first)| {
            let stdout =
                sandbox.run(&format!("consume {name} --from {start} --until-caught-up")).await.success();
            assert_eq!(find(stdout), Vec::from_iter(first..2), "from {start}");
        });
        futures::future::join_all(runs).await;
        sandbox.run(&format!("doctor {name} --mode polling")).await.success();
        assert_mentions(sandbox.run("consume no-such-stream").await.failure(1), &["does not exist"]);
    })
    .await;
}
