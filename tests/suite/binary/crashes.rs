use std::path::Path;

use rusqlite::Connection;
use tokio::time::sleep;

use crate::support::{audit::*, kills::kill_under_load, process::Sandbox, *};

#[tokio::test]
async fn forty_kills_under_load_and_resharding_lose_nothing() {
    let kinesis = Kinesis::new(3).await;
    let sandbox = Sandbox::new(&kinesis);
    let written = kill_under_load(&kinesis, &sandbox, 40, "--format raw").await;
    let repeated = assert_at_least_once(&sandbox.output(), written);
    assert!(repeated < 5 * written as usize, "{repeated} repeats of {written}: checkpoints did not move");
}

#[tokio::test]
async fn a_fleet_on_sqlite_survives_joins_and_exits() {
    fleet::survives_joins_and_exits("sqlite://leases.db", |sandbox| sandbox).await;
}

#[tokio::test]
async fn the_sqlite_example_applies_each_record_once_across_kills() {
    let kinesis = Kinesis::with(2, |rules| rules.subscribe_spacing = millis(1)).await;
    let mut sandbox = Sandbox::new(&kinesis);
    sandbox.program = Path::new(&sandbox.program).with_file_name("examples/exactly_once");
    assert!(sandbox.program.exists(), "build the examples first, as a plain `cargo test` does");
    let total = || {
        let database = Connection::open(sandbox.path("totals.db")).ok()?;
        database.query_row("SELECT sum(records) FROM totals", [], |row| row.get::<_, i64>(0)).ok()
    };
    for round in 1..=5 {
        let worker = sandbox.spawn("orders totals.db");
        kinesis.put(round * 100 - 100..round * 100);
        until("the round is counted", || total() >= Some(round as i64 * 100)).await;
        // Mostly before its checkpoint is stored, so that the next run gets the records again.
        sleep(millis(round * 7)).await;
        worker.kill().await;
        assert_eq!(total(), Some(round as i64 * 100));
    }
    assert_mentions(std::fs::read_to_string(sandbox.path("stdout")).unwrap(), &["had been applied before"]);
}
