//! The records of the event that Lambda makes of Kinesis's, each followed by a comma.

use super::{Encode, Encoded, Output, TextBuilder};
use crate::codec::{Content, Edit, FormatError, JsonLines, Line, escape::escape_into};

pub(crate) struct EventRecords {
    /// All that follows the id.
    closing: Vec<u8>,
    /// All between the data and the id's sequence number, which neighbours often share, with its millisecond.
    middle: (Option<u64>, Vec<u8>),
    lines: JsonLines,
}

impl EventRecords {
    pub(crate) fn new(source_arn: &str, region: &str, role_arn: &str) -> Box<Self> {
        let mut closing = br#"","eventName":"aws:kinesis:record""#.to_vec();
        for (name, text) in
            [("invokeIdentityArn", role_arn), ("awsRegion", region), ("eventSourceARN", source_arn)]
        {
            closing.extend_from_slice(format!(",\"{name}\":").as_bytes());
            escape_into(text, &mut closing);
        }
        closing.extend_from_slice(b"},");
        Box::new(Self { closing, middle: Default::default(), lines: JsonLines::default() })
    }

    fn note_arrival(&mut self, line: &Line<'_>) {
        let (millis, (known, out)) = (line.record.arrival_millis().unwrap_or(0), &mut self.middle);
        if known.replace(millis) == Some(millis) {
            return;
        }
        let mut digits = itoa::Buffer::new();
        out.clear();
        out.extend_from_slice(br#"","approximateArrivalTimestamp":"#);
        out.extend_from_slice(digits.format(millis / 1000).as_bytes());
        out.push(b'.');
        out.extend_from_slice(&digits.format(1000 + millis % 1000).as_bytes()[1..]);
        out.extend_from_slice(br#"},"eventSource":"aws:kinesis","eventVersion":"1.0","eventID":"#);
        escape_into(line.shard.shard_id().as_str(), out);
        out.pop();
        out.push(b':');
    }
}

impl Encode for EventRecords {
    fn push(
        &mut self,
        line: &Line<'_>,
        output: Output<'_>,
        _: Edit<'_>,
        into: &mut TextBuilder,
    ) -> Result<Encoded<'_>, FormatError> {
        let record = line.record;
        let number = record.sequence_number().as_bytes();
        into.tail.extend_from_slice(br#"{"kinesis":{"kinesisSchemaVersion":"1.0","partitionKey":"#);
        escape_into(record.partition_key().unwrap_or_default(), &mut into.tail);
        [br#","sequenceNumber":""#, number, br#"","data":""#]
            .iter()
            .for_each(|part| into.tail.extend_from_slice(part));
        match (output, &line.content) {
            (Output::Json(json), _) => into.push_base64(json),
            (Output::Line, Content::Payload(data)) => into.push_base64(data),
            (Output::Line, Content::Doc(doc)) => into.push_base64(doc.json()),
            (Output::Line, Content::LogEvent(_)) => {
                let mut whole = TextBuilder::default();
                self.lines.write_members(line, &mut whole);
                into.push_base64(&[&whole.tail[..], b"}"].concat());
            }
        }
        self.note_arrival(line);
        [&self.middle.1, number, &self.closing].iter().for_each(|part| into.tail.extend_from_slice(part));
        Ok(Encoded::default())
    }

    fn is_light(&self) -> bool {
        true
    }
}
