//! From lines to rows.

use super::Database;
use crate::support::{process::Sandbox, *};

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn members_fill_their_columns_and_a_row_that_does_not_fit_is_refused_alone() {
    let database = Database::with(
        r#"CREATE SCHEMA "My shop"; CREATE DOMAIN price AS numeric(10, 2);
        CREATE TABLE "My shop"."x""; --" (
            id bigint PRIMARY KEY, "Note "" ;" text, total price, x float8, at timestamp, tags text[], body jsonb, bytes bytea,
            kind text NOT NULL DEFAULT 'usual', twice numeric GENERATED ALWAYS AS (id * 2.0) STORED,
            parent bigint REFERENCES "My shop"."x""; --" DEFERRABLE INITIALLY DEFERRED)"#,
    )
    .await;
    let data = [
        r#"{"id":9007199254740993,"Note \" ;":"a\tb\n\\.\\N","total":1.50,"x":1.9,"at":"2026-01-02T03:04:05+01:00","tags":["a,\"b",null],"body":{"id":9007199254740993},"bytes":"\u0000"}"#,
        r#"{"id":1.9}"#,
        r#"{"id":"hunter2"}"#,
        r#"{"id":9007199254740993}"#,
        r#"{"id":2.0,"kind":"rare","body":"text","total":12e-1}"#,
        r#"{"id":3,"Note \" ;":"\u0000"}"#,
        r#"{"id":4,"body":"\u0000"}"#,
        r#"{"id":5,"total":1.999}"#,
        r#"{"id":6,"x":9007199254740993}"#,
        r#"{"id":7,"kind":null}"#,
        r#"{"id":8,"parent":404}"#,
        r#"{"other":1}"#,
        r#"{"id":9}"#,
    ];
    let options = ["--sink", &database.url, "--table", r#"My shop.x"; --"#, "--jq", ".data"];
    assert_reasons(
        &Sandbox::offline().replay(&data, &options).await.1,
        &[
            "fraction",
            "the column id: the value is a string",
            "23505",
            "NUL",
            "22P05",
            "2 decimal places",
            "exactly",
            "23502",
            "23503",
            "none of its",
        ],
    );
    assert_eq!(
        database.rows(r#"SELECT id, "Note "" ;", total, x, at, tags, body, bytes, kind FROM "My shop"."x""; --" ORDER BY id"#).await,
        [
            "2|NULL|1.20|NULL|NULL|NULL|\"text\"|NULL|rare",
            "9|NULL|NULL|NULL|NULL|NULL|NULL|NULL|usual",
            "9007199254740993|a\tb\n\\.\\N|1.50|1.9|2026-01-02 02:04:05|{\"a,\\\"b\",NULL}|{\"id\": 9007199254740993}|\\x00|usual",
        ]
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_missing_table_gets_a_lines_members_and_takes_nothing_else() {
    let (database, sandbox) = (Database::with("").await, Sandbox::offline());
    sandbox.replay(&["{ }"], &["--sink", &database.url, "--table", "raw"]).await;
    let row = "orders|shardId-000000000000|1|0|key|2026-01-02 03:04:05.678+00|{ }|NULL";
    assert_eq!(database.rows("SELECT * FROM raw").await, [row]);
    for options in
        ["--jq .data", "--decode json", "--column id:bigint", "--decode json --column id:bigint --key di"]
    {
        let stderr = sandbox
            .run(&format!("replay saved --sink {} --table new {options}", database.url))
            .await
            .failure(1);
        assert!(options.contains("--column") || stderr.contains("kinesis-fanout schema"), "{stderr}");
        assert_eq!(database.rows("SELECT to_regclass('new')").await, ["NULL"]);
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn columns_create_a_table_and_say_how_numbers_are_times() {
    let database = Database::with("").await;
    let columns = "id:int,total:decimal(6,2),at:epoch_ms,day:date,tags:array<string>,who:struct<name:string>,blob:binary";
    let row = r#"{"id":1,"total":"9.5","at":1772366400500,"day":"2026-03-01","tags":["a"],"who":{"name":"x"},"blob":"aGk=","late":1}"#;
    assert_reasons(&database.load(&[row, row], &["--column", columns, "--key", "id"]).await, &[]);
    let expected = r#"1|9.50|2026-03-01 12:00:00.5+00|2026-03-01|{a}|{"name": "x"}|\x6869|{"late": 1}"#;
    assert_eq!(database.rows("SELECT * FROM events").await, [expected]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn no_value_is_changed_silently() {
    let database = Database::with(
        "CREATE TABLE events (number serial, user_name text, n bigint, local timestamp, at timestamptz, day date, r real, d float8)",
    )
    .await;
    let refused = [
        (r#"{"at":1772360101}"#, "epoch_s"),
        (r#"{"day":1772360101}"#, "epoch_s"),
        (r#"{"at":"1772360101"}"#, "epoch_s"),
        (r#"{"at":"now"}"#, "no time"),
        (r#"{"local":"March 1 2026 21:00 +09"}"#, "no time"),
        (r#"{"day":"2026-03-01T23:00:00-05:00"}"#, "time of day"),
        (r#"{"r":16777217.0}"#, "exactly"),
        (r#"{"d":9007199254740993.0}"#, "exactly"),
        (r#"{"n":"007"}"#, "not just a number"),
        (r#"{"n":1,"late":1}"#, r#"no column for "late""#),
    ];
    assert_reasons(&database.load(&refused.map(|it| it.0), &[]).await, &refused.map(|it| it.1));
    let times = [
        "2026-03-01 21:00:00 +0900",
        "01/Mar/2026:21:00:00 +0900",
        "Sun, 01 Mar 2026 21:00:00 +0900",
        "2026-03-02T11:59:00+23:59",
    ];
    let rows = times.map(|time| format!(r#"{{"userName":"ann","n":"2","local":"{time}","at":"{time}"}}"#));
    assert_reasons(&database.load(&rows, &[]).await, &[]);
    assert_eq!(
        database.rows("SELECT user_name, n, local, at FROM events").await,
        ["ann|2|2026-03-01 12:00:00|2026-03-01 12:00:00+00"; 4]
    );
    database.rows("TRUNCATE events").await;
    let ends = [
        r#"{"at":"0000-01-01T00:00:00Z","local":"2026-03-01T12:00:00"}"#,
        r#"{"at":"9999-12-31T23:59:59-01:00","late":1}"#,
    ];
    assert_reasons(&database.load(&ends, &["--drop-extra"]).await, &[]);
    assert_eq!(
        database.rows("SELECT at, local FROM events").await,
        ["0001-01-01 00:00:00+00 BC|2026-03-01 12:00:00", "10000-01-01 00:59:59+00|NULL"]
    );
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_column_that_is_added_while_it_runs_is_filled_and_the_printed_table_takes_its_sample() {
    let (kinesis, database) = (Kinesis::new(1).await, Database::with("").await);
    kinesis
        .sim
        .put(STREAM, "key", r#"{"id":1,"total":1.25,"tags":["a"],"at":"2026-03-01T12:00:00Z"}"#)
        .unwrap();
    let sandbox = Sandbox::new(&kinesis);
    database.rows(&sandbox.run("schema orders --as postgres").await.success()).await;
    database.rows("ALTER TABLE orders DROP _extra").await;
    let _worker = sandbox
        .spawn(&format!("consume orders --from 1h --decode json --sink {} --table orders", database.url));
    database.until_rows("SELECT * FROM orders", &["1|1.25|{a}|2026-03-01 12:00:00+00"]).await;
    database.rows("ALTER TABLE orders ADD late text").await;
    kinesis.sim.put(STREAM, "key", r#"{"id":2,"late":"here"}"#).unwrap();
    database.until_rows("SELECT late FROM orders ORDER BY id", &["NULL", "here"]).await;
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn without_dead_letters_it_stops_just_before_the_row_that_is_refused() {
    let (kinesis, database) =
        (Kinesis::new(1).await, Database::with("CREATE TABLE raw (data text CHECK (data <> '<13>'))").await);
    kinesis.put(0..40);
    let line =
        format!("consume orders --app app --from 1h --until-caught-up --sink {} --table raw", database.url);
    let sandbox = Sandbox::new(&kinesis);
    assert_mentions(sandbox.run(&line).await.failure(1), &["refused the record", "raw_data_check"]);
    assert_eq!(database.numbers("SELECT count(*) FROM raw").await, [13]);
    database.rows("ALTER TABLE raw DROP CONSTRAINT raw_data_check").await;
    sandbox.run(&line).await.success();
    assert_eq!(database.rows("SELECT count(*), count(DISTINCT data) FROM raw").await, ["40|40"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_bad_table_is_found_at_start_and_the_doctors_grants_are_enough() {
    let user = format!("user_{}", fastrand::u32(..));
    let database = Database::with(&format!(
        "CREATE TABLE typed (id bigint); CREATE VIEW one AS SELECT 1; CREATE TABLE raw (data text);
         CREATE USER {user} PASSWORD 'hunter2'"
    ))
    .await;
    let (kinesis, url) = (Kinesis::new(1).await, &database.url);
    let (sandbox, limited) = (Sandbox::new(&kinesis), url.replace("//test:", &format!("//{user}:")));
    kinesis.put(0..5);
    for (url, table, complaint) in [
        (url, "typed", "--jq .data"),
        (url, "Raw", r#"Did you mean "raw""#),
        (url, "one", "not a table"),
        (url, "nowhere.raw", "nowhere"),
        (&limited, "raw", "needs INSERT"),
        (&limited, "missing", "may not create"),
    ] {
        let line = format!("orders --app app --sink {url} --table {table}");
        assert_reasons(&[sandbox.run(&format!("consume {line}")).await.failure(1)], &[complaint]);
        assert_reasons(&[sandbox.run(&format!("doctor {line}")).await.stdout], &[complaint]);
    }
    assert_mentions(
        sandbox.run(&format!("doctor orders --app app --sink {url} --table new")).await.success(),
        &["ok    sink"],
    );
    assert_eq!(
        database.rows("SELECT to_regclass('new'), to_regclass('kinesis_fanout_offsets')").await,
        ["NULL|NULL"]
    );
    assert_eq!(kinesis.sim.consumers(STREAM).unwrap().len(), 0);

    let all = "orders --from 1h --until-caught-up --table raw --sink";
    sandbox.run(&format!("consume {all} {url} --app owner")).await.success();
    let report = sandbox.run(&format!("doctor orders --app app --sink {limited} --table raw")).await.stdout;
    database.rows(&report.lines().filter(|line| line.starts_with("GRANT")).collect::<String>()).await;
    sandbox.run(&format!("consume {all} {limited} --app app")).await.success();
    assert_eq!(database.numbers("SELECT count(*) FROM raw").await, [10]);
}
