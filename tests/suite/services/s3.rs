use object_store::aws::{AmazonS3, AmazonS3Builder};

use super::{localstack, unique_name};
use crate::support::{audit::*, kills::kill_under_load, process::Sandbox, *};

pub(super) async fn create_bucket(name: &str) {
    http::client().put(format!("{}/{name}", localstack())).send().await.unwrap().error_for_status().unwrap();
}

pub(super) fn bucket(name: &str) -> AmazonS3 {
    let s3 = AmazonS3Builder::new().with_endpoint(localstack()).with_allow_http(true).with_bucket_name(name);
    s3.with_access_key_id("test").with_secret_access_key("test").build().unwrap()
}

#[tokio::test]
#[ignore = "needs LocalStack"]
async fn a_missing_bucket_a_dead_endpoint_and_kills_lose_nothing() {
    let (kinesis, bucket) = (Kinesis::new(2).await, unique_name());
    let sink = format!("--sink s3://{bucket}/some/prefix --roll-age 60ms --compress zstd");
    let line = format!("consume orders --app app --worker-id only --from trim-horizon {sink}");
    kinesis.sim.put(STREAM, "first", "before the bucket").unwrap();
    let not_listening = tokio::net::TcpSocket::new_v4().unwrap();
    not_listening.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let sandbox = Sandbox::new(&kinesis)
        .with("AWS_ENDPOINT_URL_S3", &format!("http://{}", not_listening.local_addr().unwrap()));
    let worker = sandbox.spawn(&line);
    worker.until_says("Connection refused").await;
    worker.kill().await;

    let sandbox = sandbox.with("AWS_ENDPOINT_URL_S3", &localstack());
    assert_mentions(sandbox.run(&line).await.failure(1), &["NoSuchBucket", "bucket exists"]);
    create_bucket(&bucket).await;
    let written = kill_under_load(&kinesis, &sandbox, 12, &sink).await;

    let s3 = self::bucket(&bucket);
    let all = objects::read_all(&s3).await;
    assert!(
        all.iter().all(|(name, _)| name.starts_with("some/prefix/orders/") && name.ends_with(".jsonl.zst"))
    );
    assert!(all.iter().any(|(_, text)| text.contains("before the bucket")));
    assert_at_least_once(&objects::numbers(&s3).await, written);
}
