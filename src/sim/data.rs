//! The calls that put records, and those that poll for them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{
    Exception, Fault, Operation, Refusal,
    control::hash_key,
    messages::{Input, Output, Page, PutResult, Start, required},
    service::Service,
    shard::Offset,
    stream::{Placement, Stream},
};
use crate::model::ShardId;

const MAX_PUT_RECORDS: usize = 500;

pub(super) fn put(stream: &mut Stream, record: &Input, now: i64) -> Result<PutResult, Refusal> {
    let explicit = record.explicit_hash_key.as_deref().map(hash_key).transpose()?;
    let data = required(&record.data, "Data")?.0.clone();
    stream.put(
        explicit.map_or(Placement::ByKey, Placement::HashKey),
        record.partition_key.as_deref(),
        data,
        now,
    )
}

pub(super) fn put_many(service: &Service, input: &Input, throttles_some: bool) -> Result<Output, Refusal> {
    if !(1..=MAX_PUT_RECORDS).contains(&input.records.len()) {
        return Err(Exception::InvalidArgument.because(format!("A call has 1 to {MAX_PUT_RECORDS} records")));
    }
    service.with_stream(input.stream()?, |stream, now| {
        let put_or_throttle = |(index, record)| match throttles_some && index % 2 == 0 {
            false => put(stream, record, now),
            true => Ok(PutResult::Failed {
                error_code: Exception::ProvisionedThroughputExceeded.to_string(),
                error_message: "Rate exceeded".into(),
            }),
        };
        let records = input.records.iter().enumerate().map(put_or_throttle).collect::<Result<Vec<_>, _>>()?;
        let failed_record_count =
            records.iter().filter(|result| matches!(result, PutResult::Failed { .. })).count();
        Ok(Output::PutMany { failed_record_count, records })
    })
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) struct ShardIterator {
    pub(super) stream: String,
    stream_created: i64,
    pub(super) shard: ShardId,
    from: Offset,
    issued: i64,
    empty_pages_left: usize,
}

impl ShardIterator {
    pub(super) fn of(input: &Input) -> Result<Self, Refusal> {
        let text = required(&input.shard_iterator, "ShardIterator")?;
        serde_json::from_str(text).map_err(|_| Exception::InvalidArgument.because("Invalid ShardIterator"))
    }

    fn text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

pub(super) fn iterator(service: &Service, input: &Input) -> Result<Output, Refusal> {
    let (name, shard) = (input.stream()?, required(&input.shard_id, "ShardId")?.clone());
    service.pace(Operation::GetShardIterator, &format!("{name}/{shard}"))?;
    let start = Start {
        r#type: *required(&input.shard_iterator_type, "ShardIteratorType")?,
        sequence_number: input.starting_sequence_number.clone(),
        timestamp: input.timestamp,
    };
    service.with_stream(name, |stream, now| {
        let from = stream.shard(&shard, now)?.locate(&start, now)?;
        let iterator = ShardIterator {
            stream: name.into(),
            stream_created: stream.created,
            shard,
            from,
            issued: now,
            empty_pages_left: service.rules.empty_pages,
        };
        input.refuse_dry_run().map(|()| Output::Iterator { shard_iterator: iterator.text() })
    })
}

pub(super) fn page(service: &Service, input: &Input, fault: Option<&Fault>) -> Result<Output, Refusal> {
    let (iterator, rules) = (ShardIterator::of(input)?, &service.rules);
    input.refuse_dry_run()?;
    service.pace(Operation::GetRecords, &format!("{}/{}", iterator.stream, iterator.shard))?;
    service.with_stream(&iterator.stream.clone(), |stream, now| {
        if stream.created != iterator.stream_created {
            return Err(Exception::ResourceNotFound.because("The iterator's stream was deleted"));
        }
        if now.saturating_sub(iterator.issued).max(0) as u128 > rules.lifetime.as_millis() {
            return Err(Exception::ExpiredIterator.because("The iterator has expired"));
        }
        let has_news = stream.shard(&iterator.shard, now)?.has_news(iterator.from);
        let lag = match fault {
            Some(Fault::EmptyWithLag(lag)) => Some(*lag),
            _ => (has_news && iterator.empty_pages_left > 0).then_some(Duration::from_secs(1)),
        };
        if let Some(lag) = lag {
            let empty_pages_left = iterator.empty_pages_left.saturating_sub(1);
            let next = ShardIterator { issued: now, empty_pages_left, ..iterator };
            return Ok(Output::Page(Page { next_shard_iterator: Some(next.text()), ..Page::empty(lag) }));
        }
        let limit = rules.event_records.min(input.limit.unwrap_or(usize::MAX));
        let mut read = stream.read(&iterator.shard, iterator.from, limit, rules.event_bytes, now)?;
        read.page.continuation_sequence_number = None;
        read.page.next_shard_iterator = read
            .next
            .filter(|_| fault != Some(&Fault::NoIterator))
            .map(|from| ShardIterator { from, issued: now, ..iterator }.text());
        Ok(Output::Page(read.page))
    })
}
