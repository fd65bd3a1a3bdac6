//! A format's jq filters: which lines are kept, what becomes of them, and in which partition.

use std::sync::OnceLock;

use super::{
    Content, Edit, Format, FormatError, Line,
    encode::{Group, Output},
    filter::{Filter, Member, Reads, Value},
    partition::Partition,
    time::Written,
    walk::{Outline, as_text, is_json},
};
use crate::clock::format_time;

#[derive(Clone, Debug, Default)]
pub(crate) struct Filters {
    condition: Option<Filter>,
    pub(crate) transform: Option<Filter>,
    pub(crate) partitions: Vec<Partition>,
    deletion: Option<Filter>,
    order: Option<Filter>,
    /// As of the first line.
    needs: OnceLock<Needs>,
}

/// Of all the filters together.
#[derive(Clone, Debug)]
struct Needs {
    reads: Reads,
    program: bool,
}

impl Format {
    /// Runs a jq filter on each JSON line, with `.data` parsed where it is JSON. Each output becomes
    /// a line, so a filter with no output drops the record, and one that fails refuses it. With
    /// [`Encoding::Raw`](super::Encoding::Raw), a string is written without its quotes.
    ///
    /// ```
    /// let items = kinesis_fanout::format::Format::default().keep_where(".data.total > 100")?.jq(".data.items[]")?;
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    ///
    /// # Errors
    ///
    /// If the filter is not valid.
    pub fn jq(mut self, filter: &str) -> Result<Self, FormatError> {
        self.filters.transform = Some(Filter::compile(filter)?);
        Ok(self)
    }

    /// Keeps the lines for which a jq filter is true, as they are. It runs before [`jq`](Self::jq).
    ///
    /// # Errors
    ///
    /// If the filter is not valid.
    pub fn keep_where(mut self, filter: &str) -> Result<Self, FormatError> {
        self.filters.condition = Some(Filter::compile(filter)?);
        Ok(self)
    }

    /// With a [`key`](Self::key): a line for which this filter is true deletes its key. Default:
    /// `.change.op == "delete"`.
    ///
    /// # Errors
    ///
    /// If the filter is not valid.
    pub fn delete_when(mut self, filter: &str) -> Result<Self, FormatError> {
        self.filters.deletion = Some(Filter::compile(filter)?);
        Ok(self)
    }

    /// With a [`key`](Self::key): this filter gives a number or a time, and a line that is older than what
    /// its key last saw changes nothing. Default: `.change.version`, and without one the order of the shard.
    ///
    /// # Errors
    ///
    /// If the filter is not valid.
    pub fn order_by(mut self, filter: &str) -> Result<Self, FormatError> {
        self.filters.order = Some(Filter::compile(filter)?);
        Ok(self)
    }
}

impl Filters {
    /// Each with its option.
    fn named(&self) -> impl Iterator<Item = (&'static str, &Filter)> {
        let single = [
            ("--where", &self.condition),
            ("--jq", &self.transform),
            ("--delete-when", &self.deletion),
            ("--order-by", &self.order),
        ];
        let single = single.into_iter().filter_map(|(option, filter)| Some((option, filter.as_ref()?)));
        single.chain(self.partitions.iter().map(|it| ("--partition-by", &it.filter)))
    }

    fn all(&self) -> impl Iterator<Item = &Filter> {
        self.named().map(|(_, filter)| filter)
    }

    pub(super) fn check(&self, members: &[&str]) -> Result<(), FormatError> {
        for (option, filter) in self.named() {
            if let Some(name) =
                filter.expected_members().iter().find(|name| !members.contains(&name.as_str()))
            {
                let advice = if members.contains(&"data") {
                    format!(" For the record's own, write .data.{name}")
                } else {
                    String::new()
                };
                let members = members.join(", ");
                return Err(FormatError(format!(
                    "{option} reads .{name}, which no line has. A line has {members}.{advice}"
                )));
            }
        }
        Ok(())
    }

    pub(super) fn has_order(&self) -> bool {
        self.order.is_some()
    }

    pub(super) fn needs_key(&self) -> bool {
        self.has_order() || self.deletion.is_some()
    }

    /// Without one, a line's time follows its size.
    pub(super) fn has_program(&self) -> bool {
        self.all().count() > usize::from(self.condition.as_ref().is_some_and(Filter::is_formula))
    }

    pub(super) fn is_empty(&self) -> bool {
        self.all().next().is_none()
    }

    /// `room` is what the outputs of the line's record may still take.
    pub(super) fn apply(
        &self,
        line: &Line<'_>,
        usual: Edit<'_>,
        room: &mut usize,
        mut emit: impl FnMut(Output<'_>, Edit<'_>, Option<&Group>) -> Result<(), FormatError>,
    ) -> Result<(), FormatError> {
        if self.is_empty() {
            return emit(Output::Line, usual, None);
        }
        let Needs { reads, program: needs_program } = self.needs.get_or_init(|| Needs {
            reads: self.all().map(Filter::reads).fold(Reads::default(), Reads::and),
            program: self.has_program(),
        });
        let needs_fields = !reads.whole_data || self.condition.as_ref().is_some_and(Filter::is_formula);
        let object = needs_fields.then(|| object_of(line)).flatten();
        let verdict = self.condition.as_ref().map_or(Some(true), |filter| filter.holds_for_data(object?));
        match verdict {
            Some(false) => return Ok(()),
            Some(true) if !needs_program => return emit(Output::Line, usual, None),
            _ => {}
        }
        let (error, object) = (line.record.error(), object.filter(|_| !reads.whole_data));
        let input = value_of(line, object, reads, error)?;
        if let (None, Some(filter)) = (verdict, &self.condition)
            && !filter.holds_for(input.clone())?
        {
            return Ok(());
        }
        // A line with no output needs no partition or version, and so cannot fail for want of one.
        let mut unjudged = (!self.partitions.is_empty() || self.needs_key()).then(|| input.clone());
        let (mut partition, mut is_deletion, mut version) = (None, usual.is_deletion, None);
        let mut emit = |output: Output<'_>| {
            if let Some(input) = unjudged.take() {
                partition = (!self.partitions.is_empty())
                    .then(|| Partition::path_of(&self.partitions, &input))
                    .transpose()?;
                is_deletion = self
                    .deletion
                    .as_ref()
                    .map_or(Ok(is_deletion), |filter| filter.holds_for(input.clone()))?;
                version =
                    self.order.as_ref().map(|filter| version_of(&filter.run_for_one(input)?)).transpose()?;
            }
            emit(
                output,
                Edit { is_deletion, version: version.as_deref().or(usual.version), ..usual },
                partition.as_ref(),
            )
        };
        let Some(transform) = &self.transform else { return emit(Output::Line) };
        // A filter that passes its line on must not add a field to what was once refused.
        let hides_error = error.is_some() && !transform.expected_members().iter().any(|name| name == "error");
        let (input, mut json) =
            (if hides_error { value_of(line, object, reads, None)? } else { input }, Vec::new());
        transform.run(input, |value| {
            json.clear();
            value.write_json(&mut json, *room)?;
            *room = room.saturating_sub(json.len());
            emit(Output::Json(&json))
        })
    }
}

/// A number as it is, and a time in microseconds.
fn version_of(value: &Value) -> Result<String, FormatError> {
    let mut json = Vec::new();
    if value.is_scalar() {
        value.write_json(&mut json, usize::MAX)?;
    }
    match value.as_str().unwrap_or(str::from_utf8(&json).unwrap_or_default()) {
        number if super::decode::is_number(number.as_bytes()) => Ok(number.into()),
        text => Written::parse(text)
            .map(|time| time.micros().unwrap_or(time.local_micros()).to_string())
            .ok_or_else(|| {
                FormatError(format!(
                    "--order-by gives {}, which is neither a number nor a time",
                    value.kind()
                ))
            }),
    }
}

/// The line's data, if that is a JSON object.
fn object_of<'a>(line: &Line<'a>) -> Option<Outline<'a>> {
    match &line.content {
        Content::Doc(doc) if doc.json().first() == Some(&b'{') => Some(doc.outline),
        Content::Payload(data) if data.first() == Some(&b'{') => {
            as_text(data).ok().filter(|text| is_json(text)).map(Into::into)
        }
        _ => None,
    }
}

/// The members that [`JsonLines`](super::JsonLines) writes. Of `object`, only what is read stands for the data.
fn value_of(
    Line { shard, record, content }: &Line<'_>,
    object: Option<Outline<'_>>,
    reads: &Reads,
    error: Option<&str>,
) -> Result<Value, FormatError> {
    let error = error.map(|error| ("error", Member::Text(error)));
    let position = || {
        [
            ("stream", Member::Text(shard.stream().as_str())),
            ("shard_id", Member::Text(shard.shard_id().as_str())),
            ("sequence_number", Member::Text(record.sequence_number())),
            ("sub_sequence_number", Member::Number(record.sub_sequence_number().cast_signed())),
        ]
    };
    let (data, change) = match content {
        Content::Payload(data) => (Member::Payload(data), None),
        Content::Doc(doc) => (Member::Json(doc.outline.json), doc.change),
        Content::LogEvent(event) => {
            let members = [
                ("owner", Member::Text(event.owner)),
                ("log_group", Member::Text(event.log_group)),
                ("log_stream", Member::Text(event.log_stream)),
                ("id", Member::Text(event.id)),
                ("timestamp", Member::Number(event.timestamp)),
                ("message", Member::Text(event.message)),
            ];
            let fields = event.extracted_fields.map(|json| ("extracted_fields", Member::Json(json)));
            return Value::line(position().into_iter().chain(members).chain(fields).chain(error));
        }
    };
    let data = object.map_or(data, |json| Member::Fields(json, &reads.fields));
    if !reads.beyond_data {
        return Value::line([("data", data)]);
    }
    let (arrival, mut change_json) = (record.arrived_at().map(format_time), Vec::new());
    let change = change.map(|change| {
        change.write_json(&mut change_json);
        as_text(&change_json).map(|json| ("change", Member::Json(json)))
    });
    let members = [
        ("partition_key", record.partition_key().map_or(Member::Null, Member::Text)),
        ("arrived_at", arrival.as_deref().map_or(Member::Null, Member::Text)),
        ("data", data),
    ];
    Value::line(position().into_iter().chain(members).chain(change.transpose()?).chain(error))
}
