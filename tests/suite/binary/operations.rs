//! `streams`, `retire`, and the resets that leave some checkpoints alone.

use kinesis_fanout::{
    ShardId,
    sim::Exception,
    store::{LeaseStore, Sqlite},
};
use serde_json::Value;

use super::range::sequence_numbers;
use crate::support::{audit::*, process::Sandbox, *};

fn sandbox(kinesis: &Kinesis) -> Sandbox {
    Sandbox::new(kinesis).with("KINESIS_FANOUT_LEASE_DURATION", "1500ms")
}

const TARGET: &str = "orders --app billing --checkpoints ./leases.db";

async fn read_on(sandbox: &Sandbox) -> Vec<u64> {
    let line = format!("consume {TARGET} --from trim-horizon --until-caught-up");
    let mut numbers = find(sandbox.run(&line).await.success());
    numbers.sort();
    numbers
}

async fn reset(sandbox: &Sandbox, options: &str) {
    sandbox.run(&format!("reset {TARGET} --yes {options}")).await.success();
}

/// In the order of the shards.
async fn generations(sandbox: &Sandbox) -> Vec<u64> {
    let mut leases = Sqlite::new(sandbox.path("leases.db")).list(&store::scope()).await.unwrap();
    leases.sort_by_key(|lease| lease.key.clone());
    leases.iter().map(|lease| lease.counter >> 32).collect()
}

#[tokio::test]
async fn streams_lists_every_page_and_describes_one() {
    let kinesis = Kinesis::new(1).await;
    (0..120).for_each(|number| drop(kinesis.sim.create_stream(&format!("s{number:03}"), 1).unwrap()));
    kinesis.sim.split(STREAM, &kinesis.shards[0]).unwrap();
    let sandbox = sandbox(&kinesis);
    read_on(&sandbox).await;
    let json = async |line| serde_json::from_str::<Value>(&sandbox.run(line).await.success()).unwrap();
    let names = sandbox.run("streams").await.success();
    assert_eq!((names.lines().count(), names.lines().last()), (121, Some("s119")));
    assert_eq!(json("streams --json").await["streams"][0], "orders");
    assert_mentions(
        sandbox.run("streams orders").await.success(),
        &["2 open shards", "closed", "50.00%", "billing"],
    );
    let report = json("streams orders --json").await;
    assert!(report["retention_hours"] == 24 && report["consumers"][0]["name"] == "billing", "{report}");
    assert!(
        report["shards"][0]["open"] == false
            && report["shards"][2]["parents"][0] == report["shards"][0]["shard_id"]
    );
    assert_mentions(sandbox.run("streams missing").await.failure(1), &["does not exist"]);
}

#[tokio::test]
async fn one_shard_is_moved_to_a_record_or_past_one_in_a_new_generation() {
    let kinesis = Kinesis::new(2).await;
    kinesis.put_bulk(0, 0..5, 0);
    kinesis.put_bulk(1, 5..10, 0);
    let sandbox = sandbox(&kinesis);
    let numbers = sequence_numbers(&sandbox, 0).await;
    let to_third = format!("reset {TARGET} --shard 0 --to {}", numbers[2]);
    assert_mentions(sandbox.run(&to_third).await.failure(1), &["no checkpoints here"]);
    assert_eq!(read_on(&sandbox).await.len(), 10);

    let declined = sandbox.run_with_input(&to_third, "n\n").await;
    assert!(declined.stdout.contains(&numbers[1]) && declined.stdout.lines().count() == 2, "{declined:?}");
    declined.failure(1);
    assert_eq!(generations(&sandbox).await, [0, 0]);
    sandbox.run_with_input(&to_third, "y\n").await.success();
    assert_eq!((read_on(&sandbox).await, generations(&sandbox).await), (vec![2, 3, 4], vec![1, 0]));
    reset(&sandbox, &format!("--shard 0 --to {}:1", numbers[3])).await;
    assert_eq!(read_on(&sandbox).await, [4]);
    reset(&sandbox, &format!("--shard 0 --to {}", numbers[0])).await;
    assert_eq!(read_on(&sandbox).await, [0, 1, 2, 3, 4]);
    reset(&sandbox, "--shard shardId-000000000001 --to trim-horizon").await;
    assert_eq!((read_on(&sandbox).await, generations(&sandbox).await), (vec![5, 6, 7, 8, 9], vec![3, 4]));

    for (options, code, complaint) in [
        (format!("--to {}", numbers[0]), 2, "--shard"),
        (format!("--shard 1 --to {}", numbers[0]), 1, "did not come from"),
        ("--shard 7 --to latest".into(), 1, "no shard"),
        ("--shard= --to latest".into(), 1, "no shard"),
        ("--shard 0".into(), 2, "--to"),
        ("--generation 4294967296".into(), 2, "at most"),
    ] {
        assert_mentions(
            sandbox.run(&format!("reset {TARGET} --yes {options}")).await.failure(code),
            &[complaint],
        );
    }
    assert_eq!(generations(&sandbox).await, [3, 4]);
}

#[tokio::test]
async fn moving_a_shard_that_has_no_lease_neither_repeats_nor_skips_its_relatives() {
    let kinesis = Kinesis::new(1).await;
    let sandbox = sandbox(&kinesis);
    let put = |shard: &ShardId, number| kinesis.sim.put_to_shard(STREAM, shard, None, data(number)).unwrap();
    let split = |shard: &ShardId, first: u64| {
        let children = kinesis.sim.split(STREAM, shard).unwrap();
        children.iter().zip(first..).for_each(|(child, number)| put(child, number));
        children[0].clone()
    };
    put(&kinesis.shards[0], 0);
    let grandchild = split(&split(&kinesis.shards[0], 1), 3);
    let worker = sandbox.spawn(&format!("consume {TARGET} --from trim-horizon"));
    sandbox.until_output(5).await;
    until_some("the finished leases are gone", async || {
        (generations(&sandbox).await.len() == 3).then_some(())
    })
    .await;
    worker.terminate().await;

    for generation in [1, 2] {
        reset(&sandbox, "--shard 0 --to trim-horizon").await;
        assert_eq!(read_on(&sandbox).await, [0]);
        // A later run would clear the finished lease away, and with it the memory of its generation.
        assert_eq!((read_on(&sandbox).await, generations(&sandbox).await[0]), (vec![], generation));
    }
    let unseen = split(&split(&grandchild, 5), 7);
    reset(&sandbox, &format!("--shard {unseen} --to latest")).await;
    assert_eq!(read_on(&sandbox).await, [5, 6, 8]);
}

#[tokio::test]
async fn a_generation_is_reached_with_or_without_leases_and_alone_it_moves_no_checkpoint() {
    let kinesis = Kinesis::new(2).await;
    let sandbox = sandbox(&kinesis);
    kinesis.put(0..10);
    reset(&sandbox, "--generation 3").await;
    assert_eq!((read_on(&sandbox).await.len(), generations(&sandbox).await), (10, vec![3, 3]));
    for (options, expected) in [
        ("--generation 5", [5, 5]),
        ("--generation 5", [5, 5]),
        ("--generation 6 --shard 1", [5, 6]),
        ("--generation 2 --to latest", [7, 7]),
        ("--generation 9 --to latest", [9, 9]),
    ] {
        reset(&sandbox, options).await;
        assert_eq!(
            (read_on(&sandbox).await, generations(&sandbox).await),
            (vec![], expected.into()),
            "{options}"
        );
    }
    for (options, expected) in [("--generation 9 --to latest", 9), ("--to latest", 1)] {
        sandbox.run(&format!("retire {TARGET} --yes")).await.success();
        reset(&sandbox, options).await;
        assert_eq!((read_on(&sandbox).await, generations(&sandbox).await), (vec![], vec![expected; 2]));
    }
}

#[tokio::test]
async fn raising_the_generation_undoes_a_start_at_latest_that_nothing_was_read_from() {
    let kinesis = Kinesis::new(2).await;
    let sandbox = sandbox(&kinesis);
    kinesis.put_bulk(0, 0..2, 0);
    kinesis.put_bulk(1, 2..4, 0);
    kinesis.sim.split(STREAM, &kinesis.shards[0]).unwrap();
    reset(&sandbox, "--to latest").await;
    reset(&sandbox, "--generation 3").await;
    assert_eq!(read_on(&sandbox).await, [0, 1, 2, 3]);
    reset(&sandbox, "--shard 1 --to latest").await;
    reset(&sandbox, "--generation 7").await;
    assert_eq!(read_on(&sandbox).await, [2, 3]);
}

#[tokio::test]
async fn retire_refuses_a_live_worker_asks_first_and_removes_only_its_own() {
    let kinesis = Kinesis::new(2).await;
    let sandbox = sandbox(&kinesis);
    let retire = format!("retire {TARGET}");
    assert_mentions(sandbox.run(&retire).await.stderr, &["nothing to retire"]);
    assert!(!sandbox.path("leases.db").exists());
    kinesis.put(0..10);
    let other = "consume orders --app other --checkpoints ./leases.db --from trim-horizon --until-caught-up";
    sandbox.run(other).await.success();
    let worker = sandbox.spawn(&format!("consume {TARGET} --from trim-horizon --worker-id me"));
    sandbox.until_output(10).await;
    assert_mentions(sandbox.run(&format!("{retire} --yes")).await.failure(1), &["worker me", "live lease"]);
    worker.kill().await;

    let unanswered = sandbox.run(&retire).await;
    assert_mentions(&unanswered.stdout, &["orders/billing", "orders/shardId-000000000001"]);
    assert_mentions(unanswered.failure(1), &["nothing was changed"]);
    assert_eq!((kinesis.sim.consumers(STREAM).unwrap().len(), generations(&sandbox).await.len()), (2, 2));
    sandbox.run_with_input(&retire, "yes\n").await.success();
    assert_eq!(
        (kinesis.sim.consumers(STREAM).unwrap(), generations(&sandbox).await),
        (vec!["other".into()], vec![])
    );
    assert_eq!(sandbox.run(other).await.success(), "");
    assert_eq!(read_on(&sandbox).await.len(), 10);
}

#[tokio::test]
async fn every_tool_works_under_the_doctors_policy_for_operators() {
    for mode in ["efo", "polling"] {
        let kinesis = Kinesis::new(1).await;
        kinesis.put(0..2);
        let sandbox = sandbox(&kinesis);
        let number = sequence_numbers(&sandbox, 0).await.remove(1);
        read_on(&sandbox).await;
        let policy =
            sandbox.run(&format!("doctor {TARGET} --policy --operator --mode {mode}")).await.success();
        kinesis.sim.set_policy(Some(policy.parse().unwrap()));
        for line in [
            "streams".into(),
            "streams orders".into(),
            format!("consume orders --mode {mode} --shard 0 --from {number} --until now"),
            format!("reset {TARGET} --shard 0 --to {number} --yes"),
            format!("retire {TARGET} --yes"),
        ] {
            sandbox.run(&line).await.success();
        }
        assert_eq!(
            (kinesis.sim.refusals(Exception::AccessDenied), kinesis.sim.consumers(STREAM).unwrap().len()),
            (0, 0)
        );
    }
}
