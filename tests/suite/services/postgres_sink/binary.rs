//! COPY's binary format gives the rows that its text gives.

use super::Database;
use crate::support::{process::Sandbox, *};

const COLUMNS: &str = "line serial, t text, v varchar(8), c char(8), j json, b jsonb, yes boolean, s smallint, i int, \
    l bigint, r real, d float8, n numeric, price numeric(12, 3), u uuid, day date, local timestamp(3), at timestamptz";

/// A table `events`, each of whose rows says in which format it came.
async fn database(columns: &str) -> Database {
    Database::with(&format!(
        "CREATE TABLE events ({columns}, is_binary boolean DEFAULT (current_query() LIKE '%FORMAT binary%'));
        DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET TimeZone = ''Asia/Tokyo''', current_database()); END $$"
    ))
    .await
}

fn random_row(rng: &mut fastrand::Rng) -> String {
    let mut digits = |most| String::from_iter((0..rng.usize(1..=most)).map(|_| rng.digit(10)));
    let (whole, fraction, price) = (digits(30), digits(30), format!("1{}.{}", digits(8), digits(3)));
    let whole = Some(whole.trim_start_matches('0')).filter(|it| !it.is_empty()).unwrap_or("0");
    let text = String::from_iter(
        (0..rng.usize(..8)).map(|_| rng.choice(['a', ' ', '\\', '\t', '\n', '"', '😀']).unwrap()),
    );
    let (text, sign) = (serde_json::to_string(&text).unwrap(), rng.choice(["", "-"]).unwrap());
    let day = format!("{:04}-{:02}-{:02}", rng.u16(2..9999), rng.u8(1..=12), rng.u8(1..=28));
    let time = format!("{day}T{:02}:59:59.{:06}", rng.u8(..24), rng.u32(..1_000_000));
    let id = format!("{:032x}", rng.u128(..));
    let fields = [
        ("t", text.clone()),
        ("v", text.clone()),
        ("c", text.clone()),
        ("j", format!("[{text},1.0]")),
        ("b", format!("{{{text}:null}}")),
        ("yes", rng.bool().to_string()),
        ("s", rng.i16(..).to_string()),
        ("i", rng.i32(..).to_string()),
        ("l", format!("\"{}\"", rng.i64(..))),
        ("r", format!("{sign}0.1{fraction}e-{}", rng.u8(..30))),
        ("d", format!("{sign}0.1{fraction}e-{}", rng.u16(..300))),
        ("n", format!("{sign}{whole}{}", rng.choice(["", ".0", &format!(".{fraction}")]).unwrap())),
        ("price", price),
        ("u", format!("\"{}-{}-{}-{}-{}\"", &id[..8], &id[8..12], &id[12..16], &id[16..20], &id[20..])),
        ("day", format!("\"{day}\"")),
        ("local", format!("\"{time}{}\"", rng.choice(["", "-07:00"]).unwrap())),
        ("at", format!("\"{time}{}\"", rng.choice(["Z", "+05:30"]).unwrap())),
    ];
    let given = fields.iter().filter(|_| rng.u8(..8) > 0).map(|(name, json)| format!("\"{name}\":{json}"));
    format!("{{{}}}", Vec::from_iter(given).join(","))
}

/// A column of a type that has no binary form keeps a table to text.
async fn one_of_each_format() -> [Database; 2] {
    [database(COLUMNS).await, database(&format!("{COLUMNS}, other inet DEFAULT '::1'")).await]
}

async fn values(database: &Database) -> Vec<String> {
    database
        .rows(
            "SELECT t, v, c, j, b, yes, s, i, l, r, d, n, price, u, day, local, at FROM events ORDER BY line",
        )
        .await
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn usual_values_go_in_binary_and_are_stored_as_their_text_is() {
    let ([binary, text], mut rng) = (one_of_each_format().await, fastrand::Rng::with_seed(1));
    let mut rows = Vec::from_iter((0..2000).map(|_| random_row(&mut rng)));
    rows.extend(
        [r#"{"n":-0.00,"r":-0.0,"d":0e5,"l":-0}"#, r#"{"n":0.00001,"price":10000,"t":null}"#]
            .map(String::from),
    );
    for (database, is_binary) in [(&binary, "t"), (&text, "f")] {
        assert_reasons(&database.load(&rows, &[]).await, &[]);
        assert_eq!(database.rows("SELECT DISTINCT is_binary FROM events").await, [is_binary]);
    }
    let stored = values(&binary).await;
    assert_eq!((stored.len(), stored), (rows.len(), values(&text).await));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_unusual_value_is_stored_or_refused_as_its_text_is() {
    let [binary, text] = one_of_each_format().await;
    let unusual = [
        (r#"{"at":"2026-03-01T12:00:00"}"#, None),
        (r#"{"at":"infinity","day":"0000-01-01"}"#, None),
        (r#"{"yes":"on"}"#, None),
        (r#"{"n":1.50e1}"#, None),
        (r#"{"n":"NaN","d":"-Infinity"}"#, None),
        (r#"{"d":5e-324}"#, None),
        (r#"{"u":"urn:uuid:67e55044-10b1-426f-9247-bb680e5fe0c8"}"#, Some("the column u: invalid input")),
        (r#"{"d":1e-999}"#, Some("the column d: \"…\" is out of range")),
        (r#"{"r":1.5e99}"#, Some("the column r: \"…\" is out of range")),
        (r#"{"s":32768}"#, Some("the column s: value \"…\" is out of range")),
        (r#"{"t":"\u0000"}"#, Some("the column t: PostgreSQL cannot store a NUL")),
        (r#"{"v":"hunter2 hunter2"}"#, Some("the column v: value too long")),
        (r#"{"price":1234567890}"#, Some("the column price: numeric field overflow")),
        (r#"{"b":"\u0000"}"#, Some("the column b: unsupported Unicode")),
    ];
    for (row, reason) in unusual {
        for database in [&binary, &text] {
            assert_reasons(&database.load(&[r#"{"i":1}"#, row, r#"{"i":2}"#], &[]).await, reason.as_slice());
        }
    }
    let stored = values(&binary).await;
    let taken = unusual.iter().filter(|(_, reason)| reason.is_none()).count();
    assert_eq!((stored.len(), stored), (2 * unusual.len() + taken, values(&text).await));
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_type_that_changes_while_rows_wait_for_the_table_does_not_change_their_values() {
    let (kinesis, database) = (Kinesis::new(1).await, database("n bigint").await);
    let sandbox = Sandbox::new(&kinesis);
    let _worker = sandbox
        .spawn(&format!("consume orders --from 1h --decode json --sink {} --table events", database.url));
    kinesis.sim.put(STREAM, "key", r#"{"n":1}"#).unwrap();
    database.until_rows("SELECT n, is_binary FROM events", &["1|t"]).await;
    database.rows("BEGIN; ALTER TABLE events ALTER n TYPE float8").await;
    kinesis.sim.put(STREAM, "key", r#"{"n":2}"#).unwrap();
    database
        .until_rows(
            "SELECT count(*) FROM pg_locks WHERE relation = 'events'::regclass AND NOT granted",
            &["1"],
        )
        .await;
    database.rows("COMMIT").await;
    database.until_rows("SELECT n FROM events ORDER BY n", &["1", "2"]).await;
}
