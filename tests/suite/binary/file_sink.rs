use std::fs;

use object_store::local::LocalFileSystem;

use crate::support::{audit::*, kills::kill_under_load, process::Sandbox, *};

const INTO_FOLDER: &str = "consume orders --app app --from trim-horizon --sink file://out";

fn folder(sandbox: &Sandbox) -> LocalFileSystem {
    fs::create_dir_all(sandbox.path("out")).unwrap();
    LocalFileSystem::new_with_prefix(sandbox.path("out")).unwrap()
}

#[tokio::test]
async fn objects_are_rolled_by_size_under_their_stream_and_date() {
    for (option, suffix) in
        [("", ".jsonl"), ("--compress gzip", ".jsonl.gz"), ("--compress zstd", ".jsonl.zst")]
    {
        let kinesis = Kinesis::new(1).await;
        kinesis.put(0..100);
        kinesis.sim.split(STREAM, &kinesis.shards[0]).unwrap();
        kinesis.put(100..200);
        let sandbox = Sandbox::new(&kinesis);
        sandbox
            .run(&format!("{INTO_FOLDER} --until-caught-up --roll-size 10kb --roll-age 1h {option}"))
            .await
            .success();
        for (name, text) in objects::read_all(&folder(&sandbox)).await {
            let [STREAM, date, file] = name.split('/').collect::<Vec<_>>()[..] else { panic!("{name}") };
            assert!(
                date.parse::<jiff::civil::Date>().is_ok() && file.ends_with(suffix) && text.len() < 21_000,
                "{name}"
            );
        }
        assert_exactly_once(&objects::numbers(&folder(&sandbox)).await, 200);
    }
}

#[tokio::test]
async fn a_folder_that_cannot_be_written_is_retried_visibly_and_objects_roll_by_age() {
    let kinesis = Kinesis::new(1).await;
    kinesis.put(0..10);
    let sandbox = Sandbox::new(&kinesis);
    let (out, obstacle) = (folder(&sandbox), sandbox.path("out/orders"));
    fs::write(&obstacle, "a file where the folder belongs").unwrap();
    let line = format!("{INTO_FOLDER} --roll-age 50ms --shutdown-timeout 500ms");
    let given_up = sandbox.spawn(&line);
    given_up.until_says("retrying").await;
    given_up.signal(nix::sys::signal::Signal::SIGTERM);
    assert_mentions(given_up.wait().await.failure(1), &["cannot write orders/", "Nothing is lost"]);

    let worker = sandbox.spawn(&format!("{line} --listen 0"));
    worker.until_says("retrying").await;
    assert_mentions(&worker.snapshot().await["summary"], &["failing", "cannot write orders/"]);
    fs::remove_file(obstacle).unwrap();
    let numbers = until_some("an object appears", async || {
        Some(objects::numbers(&out).await).filter(|all| !all.is_empty())
    })
    .await;
    assert_exactly_once(&numbers, 10);
}

#[tokio::test]
async fn kills_lose_nothing_and_leave_no_partial_object() {
    let kinesis = Kinesis::new(2).await;
    let sandbox = Sandbox::new(&kinesis);
    let written =
        kill_under_load(&kinesis, &sandbox, 12, "--sink file://out --roll-age 60ms --compress gzip").await;
    assert_at_least_once(&objects::numbers(&folder(&sandbox)).await, written);
}
