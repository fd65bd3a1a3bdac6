//! One job: records are decoded, filtered and encoded, into a chunk.

use std::borrow::Cow;

use bytes::Bytes;
use serde::de::IgnoredAny;

use super::{
    Content, Edit, Encoding, Format, FormatError, Line,
    decode::{DecodeError, Docs, Op, cloudwatch},
    encode::{Chunk, ChunkBuilder, Encode, Encoded, Output},
};
use crate::model::{Record, ShardKey};

/// A filter that drops nearly everything gives no output to end its job by.
const JOB_INPUT_BYTES: usize = 4 << 20;
/// Of quick records, since a look at the clock takes a good part of one.
const ASKS_EVERY: usize = 16;

/// The way of one shard's records.
pub(crate) struct Pipeline {
    format: Format,
    shard: ShardKey,
    encoder: Box<dyn Encode>,
    /// The encoder has failed on a document of the record in hand.
    has_misfit: bool,
}

impl Pipeline {
    pub(crate) fn new(format: &Format, shard: &ShardKey, encoder: Box<dyn Encode>) -> Self {
        let mut format = format.clone();
        encoder.adapt(&mut format);
        Self { format, shard: shard.clone(), encoder, has_misfit: false }
    }

    /// Whether a job is too little work to be worth another thread.
    pub(crate) fn is_light(&self) -> bool {
        self.format.is_plain() && self.encoder.is_light()
    }

    /// Takes records from the front, until the chunk is full, `goes_on` says no, or one gives an error.
    pub(crate) fn run(
        &mut self,
        records: &[Record],
        mut chunk: ChunkBuilder,
        goes_on: impl Fn() -> bool,
    ) -> Chunk {
        let (mut input_bytes, may_pack, is_plain) = (0, self.encoder.may_pack(), self.format.is_plain());
        let may_be_slow = self.format.filters.has_program()
            || self.format.decoder.as_ref().is_some_and(|it| it.may_be_slow);
        for (index, record) in records.iter().enumerate() {
            chunk.begin_record(may_pack.then_some(record.data().len()));
            let added =
                if is_plain { self.add_plain(record, &mut chunk) } else { self.add(record, &mut chunk) };
            match added {
                Ok(bytes) => {
                    input_bytes += bytes;
                    chunk.end_record();
                }
                Err(error) => {
                    if let Err(obstacle) =
                        chunk.refuse_record(error.misfit_if(std::mem::take(&mut self.has_misfit)))
                    {
                        return chunk.finish_before(obstacle);
                    }
                }
            }
            let asks = may_be_slow || index % ASKS_EVERY == 0;
            if chunk.is_full() || input_bytes >= JOB_INPUT_BYTES || (asks && !goes_on()) {
                break;
            }
        }
        chunk.finish()
    }

    /// With tiny records, the stages that have nothing to do would take a tenth of the time.
    #[inline]
    fn add_plain(&mut self, record: &Record, chunk: &mut ChunkBuilder) -> Result<usize, DecodeError> {
        let line = Line { shard: &self.shard, record, content: Content::Payload(record.data()) };
        let edit = Edit { is_deletion: false, version: None, ordinal: 0 };
        let item = self.encoder.push(&line, Output::Line, edit, &mut chunk.text);
        let item = item.inspect_err(|_| self.has_misfit = is_misfit(Output::Line, &line))?;
        chunk.end_item(item, self.format.max_unpacked)?;
        Ok(record.data().len())
    }

    /// Returns the size of the record's data, unpacked.
    fn add(&mut self, record: &Record, chunk: &mut ChunkBuilder) -> Result<usize, DecodeError> {
        let Self { format, shard, encoder, has_misfit } = self;
        let (limit, unpacked) =
            (format.max_unpacked, format.codec().unpack(record.data(), format.max_unpacked)?);
        let data = match unpacked {
            Cow::Borrowed(_) => Cow::Borrowed(record.data()),
            Cow::Owned(bytes) => Cow::Owned(Bytes::from(bytes)),
        };
        let (mut room, mut ordinal) = (limit, 0);
        let mut add_line = |content: Content<'_>| {
            let (line, mut digits) = (Line { shard, record, content }, itoa::Buffer::new());
            let is_deletion = line.change().is_some_and(|change| change.op == Op::Delete);
            let version =
                line.change().and_then(|change| change.version).map(|version| digits.format(version.0));
            format.filters.apply(
                &line,
                Edit { is_deletion, version, ordinal },
                &mut room,
                |output, edit, partition| {
                    let item = encoder.push(&line, output, Edit { ordinal, ..edit }, &mut chunk.text);
                    let item = item.inspect_err(|_| *has_misfit = is_misfit(output, &line))?;
                    ordinal += 1;
                    chunk.end_item(Encoded { group: item.group.or(partition), ..item }, limit)
                },
            )
        };
        match (&format.decoder, format.encoding) {
            (Some(_), Encoding::CloudWatchLogs) => {
                Err(FormatError("the encoding CloudWatchLogs takes no decoder".into()))?
            }
            (Some(decoder), _) => {
                decoder.decode(&data, &mut Docs::new(limit, &mut |doc| add_line(Content::Doc(doc))))?
            }
            (None, Encoding::CloudWatchLogs) => {
                cloudwatch::each_event(&data, &mut |event| add_line(Content::LogEvent(event)))?
            }
            (None, _) => add_line(Content::Payload(&data))?,
        }
        Ok(data.len())
    }
}

/// An encoder that fails on bare data which is not JSON has failed as its decoder.
fn is_misfit(output: Output<'_>, line: &Line<'_>) -> bool {
    match (output, &line.content) {
        (Output::Line, Content::Payload(data)) => serde_json::from_slice::<IgnoredAny>(data).is_ok(),
        _ => true,
    }
}

#[cfg(all(test, feature = "jq"))]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::{
        codec::{
            decode::{Decode, Decoder},
            encode::{Ending, Lines},
        },
        model::Position,
    };

    struct Own;

    impl Decode for Own {
        fn decode(&self, _: &[u8], docs: &mut Docs<'_>) -> Result<(), DecodeError> {
            docs.push(&1)
        }
    }

    #[test]
    fn a_job_ends_on_time_and_after_any_record_that_may_be_slow() {
        let records = vec![Record::new(Position::new("1".parse().unwrap(), 0), r#"{"a":1}"#); 100];
        let keep = |filter| Format::default().keep_where(filter).unwrap();
        for (format, taken) in [
            (keep(".data.a > 0"), 1 + ASKS_EVERY),
            (keep(".data.a * 9 > 0"), 2),
            (keep(".data.a > 0").jq(".data").unwrap(), 2),
            (Format::default().decode(Decoder::new(Own)), 2),
        ] {
            let (encoder, has_time) = (Lines::encoder(&format, Ending::Newline), Cell::new(true));
            let mut pipeline = Pipeline::new(&format, &ShardKey::new("stream", "shard"), encoder);
            let chunk = pipeline.run(&records, ChunkBuilder::new(usize::MAX, 0), || has_time.take());
            assert_eq!(chunk.records, taken, "{format:?}");
        }
    }
}
