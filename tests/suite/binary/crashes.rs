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
