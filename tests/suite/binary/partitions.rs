use crate::support::{
    audit::*,
    objects::{files, numbers_in},
    process::Sandbox,
    *,
};

#[tokio::test]
async fn values_are_escaped_as_hive_does_and_never_leave_the_prefix() {
    let values = [
        r#""../../up""#,
        r#""..""#,
        r#""a=b%c:d\n""#,
        r#""é +""#,
        r#""""#,
        "null",
        "true",
        "9007199254740993",
        "[1]",
    ];
    let mut data: Vec<_> = values.iter().map(|value| format!(r#"{{"v":{value}}}"#)).collect();
    data.push(format!(r#"{{"v":"{}"}}"#, "x".repeat(300)));
    // A variable gives several, a line each.
    let sandbox =
        Sandbox::offline().with("KINESIS_FANOUT_PARTITION_BY", "day=.arrived_at[:10]\r\nv=.data\n  | .v\n");
    let (_, reasons) = sandbox.replay(&data, &["--sink", "./lake"]).await;
    assert_reasons(&reasons, &["an array", "too long"]);
    let files = files(&sandbox.path("lake"));
    let folders = files
        .iter()
        .map(|file| file.strip_prefix("orders/day=2026-01-02/v=").unwrap().split_once('/').unwrap().0);
    assert_eq!(
        folders.collect::<Vec<_>>(),
        [
            "..%2F..%2Fup",
            "..",
            "9007199254740993",
            "__HIVE_DEFAULT_PARTITION__",
            "a%3Db%25c%3Ad%0A",
            "true",
            "é +"
        ]
    );
}

#[tokio::test]
async fn more_values_than_can_be_open_at_once_all_get_their_folder() {
    let sandbox = Sandbox::offline();
    let data: Vec<_> = (0..2100).map(data).collect();
    sandbox.replay(&data, &["--sink", "./lake", "--partition-by", "n=.data", "--max-memory", "1MiB"]).await;
    let mut numbers = numbers_in(&sandbox.path("lake"));
    numbers.sort_unstable();
    assert_exactly_once(&numbers, 2100);
    assert_eq!(std::fs::read_dir(sandbox.path("lake/orders")).unwrap().count(), 2100);
}
