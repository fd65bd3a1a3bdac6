//! Lines as values: filtered by jq, sorted into partitions, or laid out as rows.

mod filter;
pub(crate) mod parse;
mod partition;
pub(super) mod value;

use std::{borrow::Cow, collections::HashSet, fmt, sync::Arc};

use bytes::Bytes;
pub(super) use filter::Filter;
use jaq_json::{Map, Val};
use parse::parse;
pub(crate) use partition::Partition;
use value::Output;

use super::{Encoder, Encoding, FormatError, Group, TextBuilder, cloudwatch::Events, groups::MOST_GROUPS};
use crate::model::Record;

/// What is done with each line, where that is more than writing it.
#[derive(Clone, Debug, Default)]
pub(crate) struct Shape {
    pub(super) filter: Option<Filter>,
    pub(crate) partitions: Vec<Partition>,
    pub(crate) rows: Option<Arc<dyn RowLayout>>,
}

/// Writes an object's members as one row of a table, or refuses it.
pub(crate) trait RowLayout: fmt::Debug + Send + Sync {
    /// It may return a group, if rows of different groups cannot be sent together. With `is_as_read`,
    /// no filter has run and so `data` is still text.
    fn write(
        &self,
        members: &Map,
        is_as_read: bool,
        out: &mut Output<'_>,
    ) -> Result<Option<Group>, FormatError>;
}

/// One record's output, while it can still be taken back.
struct Shaping<'a> {
    shape: &'a Shape,
    out: Output<'a>,
    writes_bare_strings: bool,
    ending: u8,
    /// Where each run of lines of one group ends.
    runs: Vec<(Group, usize)>,
}

enum Input {
    Line(Val),
    /// The line's `.data` alone, for a filter that reads nothing else.
    Data(Val),
}

impl Shape {
    pub(super) fn is_plain(&self) -> bool {
        self.filter.is_none() && self.partitions.is_empty() && self.rows.is_none()
    }

    #[cfg(any(feature = "parquet", feature = "postgres-table"))]
    pub(super) fn has_filter(&self) -> bool {
        self.filter.is_some()
    }

    fn partition_of(&self, line: impl FnOnce() -> Result<Val, FormatError>) -> Result<Group, FormatError> {
        let mut path = String::new();
        if !self.partitions.is_empty() {
            let line = line()?;
            self.partitions.iter().try_for_each(|partition| partition.add_folder(line.clone(), &mut path))?;
        }
        Ok(Group(path))
    }
}

impl Shaping<'_> {
    fn write(&mut self, output: &Val) -> Result<Option<Group>, FormatError> {
        let mut group = None;
        match (&self.shape.rows, output) {
            (Some(rows), Val::Obj(members)) => {
                group = rows.write(members, self.shape.filter.is_none(), &mut self.out)?
            }
            (Some(_), _) => {
                return Err(FormatError(format!(
                    "a row must be an object, and this is {}",
                    value::kind_of(output)
                )));
            }
            (None, Val::TStr(text) | Val::BStr(text)) if self.writes_bare_strings => {
                self.out.bytes.extend_from_slice(text)
            }
            (None, _) => self.out.json(output)?,
        }
        self.out.bytes.push(self.ending);
        self.out.check_length().map(|()| group)
    }

    fn end_run(&mut self, group: Cow<'_, Group>) {
        match self.runs.last_mut() {
            Some((last, end)) if *last == *group => *end = self.out.bytes.len(),
            _ => self.runs.push((group.into_owned(), self.out.bytes.len())),
        }
    }

    /// A line that the filter drops needs no partition, and so cannot fail for want of one.
    fn add(
        &mut self,
        input: Input,
        parsed: impl Fn() -> Result<Val, FormatError>,
    ) -> Result<(), FormatError> {
        let (shape, mut partition) = (self.shape, None);
        let mut add_output = |output: Val| {
            let group = self.write(&output)?;
            if partition.is_none() {
                partition = Some(shape.partition_of(&parsed)?);
            }
            let group = group.map(Cow::Owned).or(partition.as_ref().map(Cow::Borrowed));
            if let Some(group) = group.filter(|group| !group.0.is_empty()) {
                self.end_run(group);
            }
            Ok(())
        };
        match (&shape.filter, input) {
            (Some(filter), Input::Line(line)) => filter.run(line, add_output),
            (Some(filter), Input::Data(data)) => filter.run_program(data, add_output),
            (None, Input::Line(value) | Input::Data(value)) => add_output(value),
        }
    }
}

impl Encoder {
    pub(super) fn append_shaped(
        &mut self,
        record: &Record,
        data: Cow<'_, [u8]>,
        text: &mut TextBuilder,
    ) -> Result<(), FormatError> {
        let data = match data {
            Cow::Borrowed(_) => record.data().clone(),
            Cow::Owned(unpacked) => unpacked.into(),
        };
        let Shape { filter, rows, .. } = &self.format.shape;
        if filter.is_none() && rows.is_none() && self.format.encoding != Encoding::CloudWatchLogs {
            let partition = self.format.shape.partition_of(|| self.line(record, &data, true))?;
            let mut groups = std::mem::take(&mut self.groups);
            let outcome = groups.add_to(partition, |lines| self.append_plain(record, data[..].into(), lines));
            self.groups = groups;
            return outcome;
        }
        let start = text.tail.len();
        let runs =
            self.shape_into(record, &data, &mut text.tail).inspect_err(|_| text.tail.truncate(start))?;
        let mut run_start = start;
        for (group, end) in runs {
            self.groups.add_to(group, |lines| lines.tail.extend_from_slice(&text.tail[run_start..end]));
            run_start = end;
        }
        if run_start > start {
            text.tail.truncate(start);
        }
        Ok(())
    }

    fn shape_into(
        &self,
        record: &Record,
        data: &Bytes,
        bytes: &mut Vec<u8>,
    ) -> Result<Vec<(Group, usize)>, FormatError> {
        let (shape, encoding) = (&self.format.shape, self.format.encoding);
        let mut shaping = Shaping {
            shape,
            out: Output { start: bytes.len(), bytes, limit: self.format.max_unpacked },
            writes_bare_strings: encoding == Encoding::Raw && !self.makes_elements,
            ending: self.ending(),
            runs: Vec::new(),
        };
        match encoding {
            Encoding::CloudWatchLogs => {
                for line in Events::parse(&self.lines, record, data)?.lines() {
                    let line =
                        parse(&line.into())?.ok_or_else(|| FormatError("a log event is not JSON".into()))?;
                    shaping.add(Input::Line(line.clone()), || Ok(line.clone()))?;
                }
            }
            _ if shape.filter.is_none() => {
                shaping.add(Input::Line(self.line(record, data, false)?), || self.line(record, data, true))?
            }
            _ if shape.partitions.is_empty()
                && shape.filter.as_ref().is_some_and(|it| it.reads_only_data) =>
            {
                let (name, value) = data_member(data, true)?;
                shaping.add(Input::Data(if name == "data" { value } else { Val::Null }), || Ok(Val::Null))?
            }
            _ => {
                let line = self.line(record, data, true)?;
                let for_partitions = if shape.partitions.is_empty() { Val::Null } else { line.clone() };
                shaping.add(Input::Line(line), || Ok(for_partitions.clone()))?;
            }
        }
        let runs = shaping.runs;
        if runs.len() > MOST_GROUPS
            && runs.iter().map(|(group, _)| group).collect::<HashSet<_>>().len() > MOST_GROUPS
        {
            return Err(FormatError(format!("its lines fall into more than {MOST_GROUPS} partitions")));
        }
        Ok(runs)
    }

    /// The members of the record's JSON line.
    fn line(&self, record: &Record, data: &Bytes, parses_data: bool) -> Result<Val, FormatError> {
        let text = |text: &str| Val::utf8_str(text.to_owned());
        let arrival = record.arrived_at().and_then(|time| jiff::Timestamp::try_from(time).ok());
        Ok(object([
            ("stream", text(self.shard.stream().as_str())),
            ("shard_id", text(self.shard.shard_id().as_str())),
            ("sequence_number", text(record.sequence_number())),
            ("sub_sequence_number", Val::from(record.sub_sequence_number() as usize)),
            ("partition_key", record.partition_key().map(text).unwrap_or_default()),
            ("arrived_at", arrival.map(|time| Val::utf8_str(format!("{time:.3}"))).unwrap_or_default()),
            data_member(data, parses_data)?,
        ]))
    }
}

fn data_member(data: &Bytes, parses_data: bool) -> Result<(&'static str, Val), FormatError> {
    Ok(match parses_data.then(|| parse(data)).transpose()?.flatten() {
        Some(parsed) => ("data", parsed),
        None if simdutf8::basic::from_utf8(data).is_ok() => ("data", Val::utf8_str(data.clone())),
        None => ("data_base64", Val::utf8_str(base64_simd::STANDARD.encode_to_string(data))),
    })
}

fn object<const N: usize>(members: [(&'static str, Val); N]) -> Val {
    Val::obj(members.into_iter().map(|(name, value)| (Val::utf8_str(name), value)).collect())
}
