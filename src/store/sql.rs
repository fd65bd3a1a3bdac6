//! The table that SQLite and PostgreSQL share. `docs/stored-format.md` describes it.
//!
//! Both accept `$1`; SQLite numbers such parameters in the order that they first appear.

use super::{Checkpoint, Lease, StoreError};
use crate::{
    clock::{from_millis, to_millis},
    model::{ShardId, ShardInfo, ShardKey, WorkerId},
};

pub(super) const VERSION: i64 = 1;

pub(super) const CREATE_SCHEMA: &str = "
    CREATE TABLE kinesis_fanout_format (version BIGINT NOT NULL);
    INSERT INTO kinesis_fanout_format VALUES (1);
    CREATE TABLE kinesis_fanout_leases (
        app TEXT NOT NULL,
        stream TEXT NOT NULL,
        shard_id TEXT NOT NULL,
        counter BIGINT NOT NULL,
        owner TEXT,
        fencing_token BIGINT NOT NULL,
        requested_by TEXT,
        checkpoint TEXT NOT NULL,
        sub_sequence_number BIGINT NOT NULL,
        start_ms BIGINT,
        checkpoint_ms BIGINT,
        stream_created_ms BIGINT,
        parents TEXT NOT NULL,
        children TEXT NOT NULL,
        starting_hash_key TEXT,
        ending_hash_key TEXT,
        PRIMARY KEY (app, stream, shard_id)
    );";
pub(super) const READ_VERSION: &str = "SELECT version FROM kinesis_fanout_format";
pub(super) const LIST: &str = "SELECT * FROM kinesis_fanout_leases WHERE app = $1 AND stream = $2";
pub(super) const GET: &str =
    "SELECT * FROM kinesis_fanout_leases WHERE app = $1 AND stream = $2 AND shard_id = $3";
pub(super) const DELETE: &str =
    "DELETE FROM kinesis_fanout_leases WHERE app = $1 AND stream = $2 AND shard_id = $3 AND counter = $4";
pub(super) const CREATE: &str = "
    INSERT INTO kinesis_fanout_leases (
        counter, owner, fencing_token, requested_by, checkpoint, sub_sequence_number, start_ms,
        checkpoint_ms, stream_created_ms, parents, children, starting_hash_key, ending_hash_key,
        app, stream, shard_id
    ) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, $14, $15, $16)
    ON CONFLICT DO NOTHING";
pub(super) const UPDATE: &str = "
    UPDATE kinesis_fanout_leases SET
        counter = $1, owner = $2, fencing_token = $3, requested_by = $4, checkpoint = $5,
        sub_sequence_number = $6, start_ms = $7, checkpoint_ms = $8, stream_created_ms = $9,
        parents = $10, children = $11, starting_hash_key = $12, ending_hash_key = $13
    WHERE app = $14 AND stream = $15 AND shard_id = $16 AND counter = $17";

#[derive(Clone, Debug)]
pub(super) enum Parameter {
    Text(Option<String>),
    Number(Option<i64>),
}

/// One row of a result, in either driver.
pub(super) trait Columns {
    fn text(&self, column: &str) -> Result<Option<String>, StoreError>;
    fn number(&self, column: &str) -> Result<Option<i64>, StoreError>;
}

pub(super) fn text(value: &str) -> Parameter {
    Parameter::Text(Some(value.to_owned()))
}

/// Counters never get near 2^63, and the cast goes back unchanged even there.
pub(super) fn count(value: u64) -> Parameter {
    Parameter::Number(Some(value as i64))
}

pub(super) fn check_version(found: i64) -> Result<(), String> {
    match found {
        VERSION => Ok(()),
        _ => Err(format!(
            "the checkpoints are in format version {found}, and this release reads only version {VERSION}. \
             Upgrade kinesis-fanout"
        )),
    }
}

/// The parameters of [`GET`], and the first of [`DELETE`].
pub(super) fn key_parameters(app: &str, key: &ShardKey) -> Vec<Parameter> {
    vec![text(app), text(key.stream().as_str()), text(key.shard_id().as_str())]
}

/// The parameters of [`CREATE`] or, with `expected`, of [`UPDATE`].
pub(super) fn lease_parameters(app: &str, lease: &Lease, expected: Option<u64>) -> Vec<Parameter> {
    let worker = |id: &Option<WorkerId>| Parameter::Text(id.as_ref().map(ToString::to_string));
    let time = |time: Option<_>| Parameter::Number(time.map(to_millis));
    let ids = |ids: &[ShardId]| text(&ids.iter().map(ShardId::as_str).collect::<Vec<_>>().join(","));
    let (checkpoint, sub_sequence, start) = lease.checkpoint.to_stored();
    let range = lease.hash_range.as_ref();
    let mut parameters = vec![
        count(lease.counter),
        worker(&lease.owner),
        count(lease.fencing_token),
        worker(&lease.requested_by),
        text(checkpoint),
        count(sub_sequence),
        time(start),
        time(lease.checkpoint_time),
        time(lease.stream_created),
        ids(&lease.parents),
        ids(&lease.children),
        Parameter::Text(range.map(|range| range.start().to_string())),
        Parameter::Text(range.map(|range| range.end().to_string())),
    ];
    parameters.extend(key_parameters(app, &lease.key));
    parameters.extend(expected.map(count));
    parameters
}

pub(super) fn read_lease(row: &impl Columns) -> Result<Lease, StoreError> {
    let text = |column| row.text(column).map(Option::unwrap_or_default);
    let count = |column| row.number(column).map(|value| value.unwrap_or_default() as u64);
    let time = |column| row.number(column).map(|value| value.map(from_millis));
    let ids = |column| text(column).map(|ids| ids.split_terminator(',').map(Into::into).collect());
    let key = ShardKey::new(text("stream")?, text("shard_id")?);
    let checkpoint = Checkpoint::from_stored(
        &key,
        &text("checkpoint")?,
        count("sub_sequence_number")?,
        time("start_ms")?,
    )?;
    Ok(Lease {
        counter: count("counter")?,
        owner: row.text("owner")?.map(Into::into),
        fencing_token: count("fencing_token")?,
        requested_by: row.text("requested_by")?.map(Into::into),
        checkpoint_time: time("checkpoint_ms")?,
        stream_created: time("stream_created_ms")?,
        parents: ids("parents")?,
        children: ids("children")?,
        hash_range: ShardInfo::parse_range(&text("starting_hash_key")?, &text("ending_hash_key")?),
        ..Lease::new(key, checkpoint)
    })
}
