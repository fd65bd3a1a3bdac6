//! The decoder against the SDK's own, and against damage.

use aws_sdk_kinesis::{
    Client, Config,
    config::{BehaviorVersion, Credentials, Region},
    types::{SubscribeToShardEvent, SubscribeToShardEventStream},
};
use aws_smithy_eventstream::frame::write_message_to;
use aws_smithy_runtime_api::client::{
    http::{HttpConnector, HttpConnectorFuture, SharedHttpConnector, http_client_fn},
    orchestrator::{HttpRequest, HttpResponse},
};
use aws_smithy_types::event_stream::{Header, HeaderValue, Message};
use base64::{Engine, prelude::BASE64_STANDARD};
use md5::{Digest, Md5};
use proptest::{collection::vec, option, prelude::*, sample::Index};

use super::*;
use crate::{
    clock::to_millis,
    model::{Position, Record},
    testing::seeded,
};

#[path = "../../tests/suite/support/kpl.rs"]
#[allow(unreachable_pub)]
mod aggregation;

const UNPACK: DecodeOptions = DecodeOptions { deaggregate: true, hash_range: None };

/// Made by AWS's aws-kinesis-agg 1.2.3. The third record has the explicit hash key 5.
const AGGREGATE: &str =
    "84mawgoDcGswCgNwazEKA3BrMhIBNRoJCAAaBWRhdGEwGgkIARoFZGF0YTEaCwgCEAAaBWRhdGEyLPyjVbV8TitZKAkJcow2xQ==";

/// An event with all of its records unpacked.
#[derive(Debug)]
struct Unpacked {
    records: Vec<Record>,
    event: Event,
}

impl From<Event> for Unpacked {
    fn from(mut event: Event) -> Self {
        let pieces = std::iter::from_fn(|| Some(event.contents.take(2)).filter(|piece| !piece.is_empty()));
        Self { records: pieces.flatten().collect(), event }
    }
}

impl std::ops::Deref for Unpacked {
    type Target = Event;

    fn deref(&self) -> &Event {
        &self.event
    }
}

fn frame(json: &str) -> Vec<u8> {
    let text = |name, value: &'static str| Header::new(name, HeaderValue::String(value.into()));
    let headers = vec![
        Header::new("unknown", HeaderValue::Int64(7)),
        text(":event-type", "SubscribeToShardEvent"),
        text(":message-type", "event"),
    ];
    let mut bytes = Vec::new();
    write_message_to(&Message::new_from_parts(headers, json.to_owned()), &mut bytes).unwrap();
    bytes
}

fn decode(frame: &[u8]) -> Result<Unpacked, WireError> {
    decode_in_pieces(frame, usize::MAX)
}

fn decode_in_pieces(frame: &[u8], piece_bytes: usize) -> Result<Unpacked, WireError> {
    let (prelude, rest) = frame.split_at(PRELUDE_BYTES.min(frame.len()));
    let mut decoder = FrameDecoder::new(Prelude::parse(prelude)?);
    rest.chunks(piece_bytes).for_each(|piece| decoder.push(piece));
    match decoder.finish(&UNPACK)? {
        Frame::Event(event) => Ok(event.into()),
        _ => Err(WireError::Malformed("kind")),
    }
}

fn decoder_after(json: &[u8], piece_bytes: usize) -> EventDecoder {
    let mut decoder = EventDecoder::new(json.len());
    json.chunks(piece_bytes).for_each(|piece| decoder.push(piece));
    decoder
}

#[derive(Debug)]
struct Canned(Vec<u8>);

impl HttpConnector for Canned {
    fn call(&self, _: HttpRequest) -> HttpConnectorFuture {
        HttpConnectorFuture::ready(Ok(HttpResponse::new(200.try_into().unwrap(), self.0.clone().into())))
    }
}

#[tokio::main(flavor = "current_thread")]
async fn decode_with_sdk(frame: &[u8]) -> SubscribeToShardEvent {
    let connector = SharedHttpConnector::new(Canned(frame.into()));
    let config = Config::builder()
        .behavior_version(BehaviorVersion::latest())
        .region(Region::new("us-east-1"))
        .endpoint_url("http://127.0.0.1")
        .credentials_provider(Credentials::new("test", "test", None, None, "test"))
        .http_client(http_client_fn(move |_, _| connector.clone()));
    let request = Client::from_conf(config.build()).subscribe_to_shard().consumer_arn("arn");
    let mut reply = request.send().await.unwrap();
    match reply.event_stream.recv().await.unwrap() {
        Some(SubscribeToShardEventStream::SubscribeToShardEvent(event)) => event,
        other => panic!("{other:?}"),
    }
}

prop_compose! {
    /// Members in any order, with the escapes and number forms that JSON allows.
    fn record_json()(
        number in "[1-9][0-9]{0,128}",
        data in vec(any::<u8>(), 0..500),
        key in option::of(any::<String>()),
        millis in option::of(0..4_000_000_000_000u64),
        (exponent, escaped, rotation) in (any::<bool>(), any::<bool>(), 0..3usize),
    ) -> String {
        let data = BASE64_STANDARD.encode(data).replace('/', if escaped { "\\/" } else { "/" });
        let mut members = vec![
            format!(r#""SequenceNumber":"{number}""#),
            format!(r#""Data": "{data}""#),
            r#""EncryptionType":"KMS","Future":{"a":[1,null]}"#.to_owned(),
        ];
        members.extend(key.map(|key| format!(r#""PartitionKey":{}"#, serde_json::to_string(&key).unwrap())));
        members.extend(millis.map(|millis| match millis as f64 / 1e3 {
            seconds if exponent => format!(r#""ApproximateArrivalTimestamp":{seconds:E}"#),
            seconds => format!(r#""ApproximateArrivalTimestamp":{seconds}"#),
        }));
        members.rotate_left(rotation);
        format!("{{{}}}", members.join(","))
    }
}

prop_compose! {
    fn event_json()(records in vec(record_json(), 0..8), behind in 0..1u64 << 40, next in option::of("[1-9][0-9]{55}")) -> String {
        let ending = next.map_or(
            r#"null,"ChildShards":[{"ShardId":"c","ParentShards":["a","b"],"HashKeyRange":{"StartingHashKey":"0","EndingHashKey":"9"}}]"#.into(),
            |number| format!("\"{number}\""),
        );
        format!(r#"{{"Records":[{}],"MillisBehindLatest":{behind},"ContinuationSequenceNumber":{ending}}}"#, records.join(","))
    }
}

prop_compose! {
    /// As the service writes it, in any order.
    fn compact_record_json()(
        number in "[1-9][0-9]{0,56}",
        data in vec(any::<u8>(), 0..9),
        key in "[a-z]{0,40}",
        seconds in r"1\.5(5|E9)?",
        rotation in 0..5usize,
    ) -> String {
        let mut members = [
            format!(r#""ApproximateArrivalTimestamp":{seconds}"#),
            format!(r#""Data":"{}""#, BASE64_STANDARD.encode(data)),
            r#""EncryptionType":"KMS""#.into(),
            format!(r#""PartitionKey":"{key}""#),
            format!(r#""SequenceNumber":"{number}""#),
        ];
        members.rotate_left(rotation);
        format!("{{{}}}", members.join(","))
    }
}

prop_compose! {
    fn mixed_event_json()(records in vec(prop_oneof![4 => compact_record_json(), 1 => record_json()], 0..7)) -> String {
        format!(r#"{{"ContinuationSequenceNumber":"7","Records":[{}],"MillisBehindLatest":3}}"#, records.join(","))
    }
}

/// Returns whether the scan took any records. It takes none out of single bytes, which gives the
/// general parser's own verdict.
fn assert_parsers_agree(json: &[u8], piece_bytes: usize) -> bool {
    let [scanned, general] = [piece_bytes, 1].map(|bytes| decoder_after(json, bytes));
    assert_eq!(general.remains(), json);
    let took_records = scanned.remains() != json;
    let [scanned, general] = [scanned, general].map(|decoder| {
        let Unpacked { records, event } = decoder.finish(&UNPACK).ok()?.into();
        let parts = |it: &Record| {
            (it.position(), it.data().clone(), it.partition_key().map(str::to_owned), it.arrived_at())
        };
        Some((records.iter().map(parts).collect::<Vec<_>>(), event.continuation, event.behind))
    });
    assert_eq!(scanned, general, "in pieces of {piece_bytes}: {}", json.escape_ascii());
    took_records
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn the_scan_agrees_with_the_general_parser_after_any_edit(
        json in mixed_event_json(),
        edits in vec((any::<Index>(), 0..3usize, r#"[",:{}\[\]\\ 0.e\n-]?|\},\{"#, 3..1000usize), 50),
    ) {
        assert_parsers_agree(json.as_bytes(), usize::MAX);
        for (at, removed, inserted, piece_bytes) in edits {
            let (before, after) = json.as_bytes().split_at(at.index(json.len() - removed));
            assert_parsers_agree(&[before, inserted.as_bytes(), &after[removed..]].concat(), piece_bytes);
        }
    }

    #[test]
    fn only_the_last_record_is_left_to_the_general_parser(
        mut records in vec(prop_oneof![compact_record_json(), record_json()], 2..20),
        piece_bytes in 3..1000usize,
    ) {
        records.push(r#"{"SequenceNumber":"7","Data":""}"#.into());
        let event = |records: &[String]| format!(r#"{{"Records":[{}],"MillisBehindLatest":3}}"#, records.join(","));
        let (json, last) = (event(&records), event(&records[records.len() - 1..]));
        // The last piece shows where the last record starts.
        let (early, late) = json.as_bytes().split_at(json.rfind("},{").unwrap());
        let mut decoder = decoder_after(early, piece_bytes);
        decoder.push(late);
        prop_assert_eq!(decoder.remains(), last.as_bytes());
    }

    #[test]
    fn each_aggregate_of_an_event_is_checked_against_its_own_digest(
        aggregates in vec((0..120usize, 1..6usize, 0..4u8), 0..60),
    ) {
        let (mut records, mut expected) = (Vec::new(), Vec::new());
        for (bytes, count, kind) in aggregates {
            let payload = vec![kind; bytes];
            let mut data = aggregation::aggregate("key", std::iter::repeat_n(&payload, count));
            match kind {
                0 => data[bytes % 4] ^= 1,
                1 => data[bytes + 4] ^= 1,
                _ => {}
            }
            records.push(format!(r#"{{"SequenceNumber":"7","Data":"{}"}}"#, BASE64_STANDARD.encode(&data)));
            expected.extend(if kind < 2 { vec![data] } else { vec![payload; count] });
        }
        let event = decode(&frame(&format!(r#"{{"Records":[{}]}}"#, records.join(",")))).unwrap();
        prop_assert_eq!(event.records.iter().map(|record| record.data().to_vec()).collect::<Vec<_>>(), expected);
    }
}

#[test]
fn the_scan_is_not_misled_wherever_the_pieces_end() {
    let record = r#"{"SequenceNumber":"7","Data":"AAAA"}"#;
    let two = format!("{record},{record}");
    for (json, is_scanned) in [
        (format!(r#"{{"Inner":{{"Records":[{two}]}},"Records":[]}}"#), false),
        (format!(r#"{{"Records" :[],"a\"Records":[{two}]}}"#), false),
        (format!(r#"{{"Records":[{record}],"Later":[{two}]}}"#), false),
        (format!(r#"{{"Records":[{two},],"Later":[{two}]}}"#), true),
        (format!(r#"{{"Records":[{two}],"Records":[{two}]}}"#), true),
        (
            format!(
                r#"{{"Records":[{two},{{"PartitionKey":"}},{{","SequenceNumber":"8","Data":""}},{two}]}}"#
            ),
            true,
        ),
        (format!(r#"{{"Records":[{two},{{"Data":"\","Data":"","SequenceNumber":"8"}},{two}]}}"#), true),
        (
            format!(
                r#"{{"Records":[{{"SequenceNumber":"1234","Data":""}},{{"SequenceNumber":"12","Data":""}},{two}]}}"#
            ),
            true,
        ),
    ] {
        let sizes = (2..=json.len()).filter(|bytes| assert_parsers_agree(json.as_bytes(), *bytes));
        assert_eq!(sizes.count() > 0, is_scanned, "{json}");
    }
}

#[test]
fn an_event_takes_little_more_memory_than_its_records_however_it_starts() {
    let record =
        |bytes| format!(r#"{{"SequenceNumber":"7","Data":"{}"}}"#, BASE64_STANDARD.encode(vec![1; bytes]));
    let (small, large) = (vec![record(1); 1000].join(","), vec![record(50_000); 4].join(","));
    for records in [format!("{small},{large}"), format!("{large},{small}")] {
        let event = decode_in_pieces(&frame(&format!(r#"{{"Records":[{records}]}}"#)), 4096).unwrap();
        let least: usize = event.records.iter().map(Record::footprint).sum();
        assert!((least..=least + least / 8).contains(&event.memory), "{} for {least}", event.memory);
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn it_decodes_what_the_sdk_decodes(json in event_json(), piece_bytes in 1..2000usize) {
        let (ours, theirs) = (decode_in_pieces(&frame(&json), piece_bytes).unwrap(), decode_with_sdk(&frame(&json)));
        prop_assert_eq!(ours.records.len(), theirs.records.len());
        for (ours, theirs) in ours.records.iter().zip(&theirs.records) {
            prop_assert_eq!(ours.sequence_number(), theirs.sequence_number());
            prop_assert_eq!(&ours.data()[..], theirs.data().as_ref());
            prop_assert_eq!(ours.partition_key(), theirs.partition_key());
            let rounded = theirs.approximate_arrival_timestamp.map(|time| (time.as_secs_f64() * 1e3).round() as i64);
            prop_assert_eq!(ours.arrived_at().map(to_millis), rounded);
        }
        prop_assert_eq!(ours.behind.as_millis() as i64, theirs.millis_behind_latest);
        prop_assert_eq!(ours.continuation.as_ref().map_or("", |number| number.as_str()), theirs.continuation_sequence_number());
        let children: Vec<_> = ours.children.iter().map(|child| child.id.as_str()).collect();
        prop_assert_eq!(children, theirs.child_shards().iter().map(|child| child.shard_id()).collect::<Vec<_>>());
    }

    #[test]
    fn any_damage_to_a_frame_is_refused(
        json in event_json(),
        piece_bytes in prop_oneof![1..8usize, 8..2000usize],
        (at, flip) in (any::<Index>(), 1..=255u8),
    ) {
        let mut bytes = frame(&json);
        prop_assert!(decode_in_pieces(&bytes, piece_bytes).is_ok());
        prop_assert!(decode_in_pieces(&bytes[..at.index(bytes.len())], piece_bytes).is_err());
        *at.get_mut(&mut bytes) ^= flip;
        prop_assert!(matches!(decode_in_pieces(&bytes, piece_bytes), Err(WireError::Checksum)));
    }

    #[test]
    fn a_damaged_aggregate_with_a_good_digest_is_never_dropped(at in any::<Index>(), byte in any::<u8>()) {
        let mut data = BASE64_STANDARD.decode(AGGREGATE).unwrap();
        data.truncate(data.len() - 16);
        *at.get_mut(&mut data[4..]) = byte;
        data.extend(Md5::digest(&data[4..]));
        let event = event_of(&data, &UNPACK);
        prop_assert!(!event.records.is_empty());
        prop_assert_eq!(event.bad_aggregates == 1, event.records[0].data() == &data);
    }
}

fn event_of(data: &[u8], options: &DecodeOptions) -> Unpacked {
    packed_event_of(data, options).into()
}

#[test]
fn an_aggregate_goes_on_after_any_of_its_records() {
    for seen in 0..3 {
        let mut event = packed_event_of(&BASE64_STANDARD.decode(AGGREGATE).unwrap(), &UNPACK);
        event.contents.skip_through(&Position::new("7".parse().unwrap(), seen));
        assert_eq!(event.contents.totals(), (2 - seen as usize, 10 - 5 * seen as usize));
        assert!(Unpacked::from(event).records.iter().map(Record::sub_sequence_number).eq(seen + 1..3));
    }
}

fn packed_event_of(data: &[u8], options: &DecodeOptions) -> Event {
    let record =
        format!(r#"{{"SequenceNumber":"7","PartitionKey":"a","Data":"{}"}}"#, BASE64_STANDARD.encode(data));
    decoder_after(format!(r#"{{"Records":[{record}]}}"#).as_bytes(), usize::MAX).finish(options).unwrap()
}

#[test]
fn an_aggregate_is_unpacked_without_a_copy() {
    let event = event_of(&BASE64_STANDARD.decode(AGGREGATE).unwrap(), &UNPACK);
    let parts = event.records.iter().map(|it| {
        (it.sequence_number(), it.sub_sequence_number(), it.partition_key().unwrap(), &it.data()[..])
    });
    assert_eq!(
        parts.collect::<Vec<_>>(),
        [("7", 0, "pk0", &b"data0"[..]), ("7", 1, "pk1", b"data1"), ("7", 2, "pk2", b"data2")]
    );
    let address = |index: usize| event.records[index].data().as_ptr().addr();
    assert_eq!(address(1) - address(0), 11, "their distance in the protobuf");
}

#[test]
fn a_bad_digest_makes_a_plain_record() {
    let mut data = BASE64_STANDARD.decode(AGGREGATE).unwrap();
    *data.last_mut().unwrap() ^= 1;
    let event = event_of(&data, &UNPACK);
    assert_eq!((event.records.len(), event.bad_aggregates), (1, 1));
    assert_eq!(event.records[0].data(), &data);
}

#[test]
fn sub_records_outside_the_hash_range_are_kept_and_counted() {
    let options = DecodeOptions { hash_range: Some(0..=9), ..UNPACK };
    let event = event_of(&BASE64_STANDARD.decode(AGGREGATE).unwrap(), &options);
    assert_eq!((event.records.len(), event.out_of_range), (3, 2));
}

#[test]
fn an_events_records_share_their_buffers() {
    let record = r#"{"SequenceNumber":"12","PartitionKey":"key","Data":"AAAA"}"#;
    let event = decode(&frame(&format!(r#"{{"Records":[{}]}}"#, [record; 100].join(",")))).unwrap();
    for pair in event.records.windows(2) {
        assert_eq!(pair[1].data().as_ptr().addr() - pair[0].data().as_ptr().addr(), 3);
        assert_eq!(pair[1].sequence_number().as_ptr().addr() - pair[0].sequence_number().as_ptr().addr(), 5);
    }
}

#[test]
fn a_frame_over_32_mib_is_refused_by_its_prelude() {
    let lengths = [(MAX_FRAME_BYTES as u32 + 1).to_be_bytes(), [0; 4]].concat();
    let prelude = [&lengths[..], &crc32fast::hash(&lengths).to_be_bytes()].concat();
    assert!(matches!(decode(&prelude), Err(WireError::TooLarge(_))));
}

#[test]
fn localstacks_continuation_number_zero_is_no_position() {
    assert_eq!(
        decode(&frame(r#"{"Records":[],"ContinuationSequenceNumber":"0"}"#)).unwrap().continuation,
        None
    );
}
