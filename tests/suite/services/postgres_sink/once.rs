//! The promise.

use std::path::Path;

use kinesis_fanout::{CancellationToken, ErrorKind, FailurePolicy, sink::Postgres, store::Memory};
use strum::VariantArray;

use super::{
    Database,
    relay::{Relay, Step},
};
use crate::support::{
    audit::*,
    mishaps::{Mishap, Ordeal},
    objects::files,
    process::Sandbox,
    *,
};

const EVENTS: &str = "CREATE TABLE events (id bigint, text text)";
/// An array keeps COPY from its binary format.
const EVENTS_IN_TEXT: &str = "CREATE TABLE events (id bigint, tags text[], text text)";

async fn survives_at_each_step(mishap: Mishap) {
    tokio::join!(survives_with(EVENTS, mishap), survives_with(EVENTS_IN_TEXT, mishap));
}

async fn survives_with(table: &str, mishap: Mishap) {
    let (kinesis, database) = (Kinesis::new(2).await, Database::with(table).await);
    let (sandbox, relay) = (Sandbox::new(&kinesis), Relay::to(&database.url).await);
    let options = format!("--sink {} --table events --jq .data", relay.url);
    let mut ordeal =
        Ordeal::new(&kinesis, &sandbox, &options, async || database.numbers("SELECT id FROM events").await);
    ordeal.at_each_step(mishap, &relay.trap, Step::VARIANTS).await;
    ordeal.finish().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_kill_at_each_step_of_the_transaction_repeats_and_loses_nothing() {
    survives_at_each_step(Mishap::Kill).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_freeze_at_each_step_of_the_transaction_holds_no_successor_up() {
    survives_at_each_step(Mishap::Freeze).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_cut_at_each_step_of_the_transaction_repeats_and_loses_nothing() {
    survives_at_each_step(Mishap::Loss).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_table_gets_each_row_once_through_kills_freezes_handoffs_and_reshards() {
    let (kinesis, database) = (Kinesis::new(3).await, Database::with(EVENTS).await);
    let (sandbox, options) =
        (Sandbox::new(&kinesis), format!("--sink {} --table events --jq .data", database.url));
    let mut ordeal =
        Ordeal::new(&kinesis, &sandbox, &options, async || database.numbers("SELECT id FROM events").await);
    ordeal.at_random(12).await;
    ordeal.finish().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_reset_replays_a_tail_ignores_positions_and_a_lost_store_is_named() {
    let (kinesis, database) = (Kinesis::new(2).await, Database::with("").await);
    kinesis.put(0..20);
    let (sandbox, app) = (Sandbox::new(&kinesis), "orders --app app --checkpoints ./leases.db");
    let options = format!("--from trim-horizon --until-caught-up --sink {} --table raw", database.url);
    let rows_after = async |line: &str| {
        sandbox.run(&format!("consume {line} {options}")).await.success();
        database.numbers("SELECT count(*) FROM raw").await[0]
    };
    assert_eq!([rows_after(app).await, rows_after(app).await, rows_after("orders").await], [20, 20, 40]);
    sandbox.run(&format!("reset {app} --yes --to trim-horizon")).await.success();
    assert_eq!(rows_after(app).await, 60);

    let store = files(&sandbox.path("")).into_iter().filter(|file| file.starts_with("leases.db"));
    store.for_each(|file| std::fs::remove_file(sandbox.path(file)).unwrap());
    kinesis.put(20..25);
    assert_mentions(sandbox.run(&format!("consume {app} {options}")).await.failure(1), &["`--generation 1`"]);
    sandbox.run(&format!("reset {app} --yes --generation 1")).await.success();
    assert_eq!(rows_after(app).await, 65);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_offsets_table_of_the_release_e451106_is_gone_on_from() {
    let kinesis = Kinesis::new(1).await;
    kinesis.put(0..9);
    let sandbox = Sandbox::new(&kinesis);
    let created = created_millis(&sandbox).await;
    let time = jiff::Timestamp::from_millisecond(created.parse().unwrap()).unwrap().to_string();
    let dump = include_str!("../../../fixtures/stored/offsets-1.sql");
    let database =
        Database::with(&dump.replace("1798702401752", &created).replace("2026-12-31 07:33:21.752+00", &time))
            .await;
    sandbox
        .run(&format!(
            "consume orders --app app --from 1h --until-caught-up --sink {} --table raw",
            database.url
        ))
        .await
        .success();
    assert_eq!(database.rows("SELECT data FROM raw").await, ["<6>", "<7>", "<8>"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn slow_transactions_of_many_shards_leave_a_connection_for_a_quick_one() {
    const SLOW: u64 = 12;
    let kinesis = Kinesis::new(SLOW as usize + 1).await;
    let database = Database::with(
        "CREATE TABLE raw (data text); CREATE TABLE gate (is_open boolean); INSERT INTO gate VALUES (false);
         CREATE FUNCTION hold() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             WHILE NEW.data <> '<12>' AND NOT (SELECT is_open FROM gate) LOOP PERFORM pg_sleep(0.05); END LOOP; RETURN NEW; END $$;
         CREATE TRIGGER hold BEFORE INSERT ON raw FOR EACH ROW EXECUTE FUNCTION hold()",
    )
    .await;
    (0..SLOW).for_each(|shard| kinesis.put_bulk(shard as usize, shard..shard + 1, 0));
    let sandbox = Sandbox::new(&kinesis);
    let worker =
        sandbox.spawn(&format!("consume orders --app app --from 1h --sink {} --table raw", database.url));
    let until_count = async |query: &str, least| {
        until_some(query, async || (database.numbers(query).await[0] >= least).then_some(())).await
    };
    until_count(
        "SELECT count(*) FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()",
        6,
    )
    .await;
    kinesis.put_bulk(SLOW as usize, SLOW..SLOW + 1, 0);
    until_count("SELECT count(*) FROM raw", 1).await;
    // A warning would mean that it got its turn only when a statement's time ran out.
    assert_no_warning(worker.stderr());
    database.rows("UPDATE gate SET is_open = true").await;
    until_count("SELECT count(*) FROM raw", SLOW + 1).await;
    worker.terminate().await;
    assert_eq!(database.rows("SELECT count(*), count(DISTINCT data) FROM raw").await, ["13|13"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_shard_that_waits_for_a_lock_holds_no_other_up() {
    let (kinesis, database) =
        (Kinesis::new(2).await, Database::with("CREATE TABLE raw (data text UNIQUE)").await);
    database.rows("BEGIN; INSERT INTO raw VALUES ('<0>')").await;
    kinesis.put_bulk(0, 0..1, 0);
    let sandbox = Sandbox::new(&kinesis);
    let worker =
        sandbox.spawn(&format!("consume orders --app app --from 1h --sink {} --table raw", database.url));
    database
        .until_rows(
            "SELECT count(*) FROM pg_locks WHERE NOT granted AND transactionid = xid(pg_current_xact_id())",
            &["1"],
        )
        .await;
    kinesis.put_bulk(1, 1..10, 0);
    database.until_rows("SELECT count(*) FROM raw", &["10"]).await;
    database.rows("ROLLBACK").await;
    database.until_rows("SELECT count(*) FROM raw", &["10"]).await;
    worker.terminate().await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn the_example_counts_each_record_once_across_kills() {
    let kinesis = Kinesis::with(2, |rules| rules.subscribe_spacing = millis(1)).await;
    let database =
        Database::with("CREATE TABLE totals (key text PRIMARY KEY, records bigint NOT NULL)").await;
    let mut sandbox = Sandbox::new(&kinesis);
    sandbox.program = Path::new(env!("CARGO_BIN_EXE_kinesis-fanout")).with_file_name("examples/exactly_once");
    assert!(sandbox.program.exists(), "build the examples first, as a plain `cargo test` does");
    let total = async || database.numbers("SELECT coalesce(sum(records), 0) FROM totals").await[0];
    for round in 1..=4 {
        let worker = sandbox.spawn(&format!("orders {}", database.url));
        kinesis.put(round * 100 - 100..round * 100);
        until_some("the round is counted", async || (total().await >= round * 100).then_some(())).await;
        // Mostly before its checkpoint is stored, so that the next run gets the records again.
        worker.kill().await;
        assert_eq!(total().await, round * 100);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn what_a_callback_wrote_before_it_failed_is_rolled_back_even_if_it_hides_the_failure() {
    let (kinesis, database) =
        (Kinesis::new(1).await, Database::with("CREATE TABLE seen (id bigint CHECK (id <> 3))").await);
    kinesis.put(0..10);
    let sink = || {
        Postgres::with_callback(&database.url, |transaction, _, records| {
            Box::pin(async move {
                for id in records.iter().flat_map(|record| find(record.data())) {
                    drop(transaction.execute("INSERT INTO seen VALUES ($1)", &[&(id as i64)]).await);
                    if id == 7 {
                        return Err("not this one".into());
                    }
                }
                Ok(())
            })
        })
        .unwrap()
    };
    let policy = FailurePolicy::default().attempts(1).dead_letter(async |_| Ok(()));
    let builder = || {
        kinesis
            .consumer()
            .app("app")
            .checkpoints(Memory::default())
            .until_caught_up(true)
            .on_failure(policy.clone())
    };
    soon(builder().start().await.unwrap().deliver(sink(), CancellationToken::new())).await.unwrap();
    assert_eq!(database.numbers("SELECT id FROM seen ORDER BY id").await, [0, 1, 2, 4, 5, 6, 8, 9]);
    let with_slots =
        builder().key_concurrency(2).start().await.unwrap().deliver(sink(), CancellationToken::new());
    assert_eq!(soon(with_slots).await.unwrap_err().kind(), ErrorKind::Config);
}
