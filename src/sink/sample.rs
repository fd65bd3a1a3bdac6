use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;

use super::{Link, Sink, SinkError};
use crate::{
    codec::{
        Content, Edit, Format, FormatError, JsonLines, Line,
        encode::{Encode, Encoded, Output, TextBuilder},
        rows::{Column, Inference, as_text},
    },
    delivery::{
        CpuPool,
        chunked::{Chunked, Chunker, Cuts, Destination, SendError, Shape, Slice},
    },
};

const CHUNK_BYTES: usize = 256 << 10;

/// Writes nothing, and finds the columns that take every row that it was given. A row is a line's `.data`, or
/// what the format's filter makes of the line. Clones share their findings.
#[derive(Clone, Debug)]
pub struct Sample {
    chunker: Chunker,
    findings: Arc<Mutex<Findings>>,
}

#[derive(Debug, Default)]
struct Findings {
    inference: Inference,
    rows: u64,
    rows_without_fields: u64,
}

impl Sample {
    /// A sink that looks at rows in `format`.
    pub fn new(format: Format) -> Self {
        Self { chunker: Chunker::new(format), findings: Arc::default() }
    }

    /// In the order in which their fields first came.
    pub fn columns(&self) -> Vec<Column> {
        self.findings.lock().inference.columns()
    }

    /// How many rows it has seen.
    pub fn rows(&self) -> u64 {
        self.findings.lock().rows
    }

    /// How many of those no columns can take, as they are empty or not objects.
    pub fn rows_without_fields(&self) -> u64 {
        self.findings.lock().rows_without_fields
    }
}

impl Sink for Sample {
    type Writer = Chunked;

    async fn open(&self, link: Link) -> Result<Chunked, SinkError> {
        let looker = Looker(self.findings.clone(), link.pool().clone());
        self.chunker.writer(link, Box::new(Rows::default()), looker)
    }
}

#[derive(Default)]
struct Rows(JsonLines);

impl Encode for Rows {
    fn push(
        &mut self,
        line: &Line<'_>,
        output: Output<'_>,
        _: Edit<'_>,
        into: &mut TextBuilder,
    ) -> Result<Encoded<'_>, FormatError> {
        match (output, &line.content) {
            (Output::Json(json), _) => into.push(json),
            (Output::Line, Content::Doc(doc)) => into.push(doc.json()),
            (Output::Line, Content::Payload(data)) => {
                into.push(as_text(data)?.trim_start_matches('\u{feff}').as_bytes())
            }
            (Output::Line, Content::LogEvent(_)) => {
                self.0.write_members(line, into);
                into.tail.push(b'}');
            }
        }
        Ok(Encoded::default())
    }

    fn may_pack(&self) -> bool {
        false
    }
}

struct Looker(Arc<Mutex<Findings>>, Arc<CpuPool>);

#[async_trait]
impl Destination for Looker {
    fn shape(&self) -> Shape {
        Shape::new(CHUNK_BYTES, Cuts::Anywhere)
    }

    async fn send(&mut self, items: Slice<'_>) -> Result<(), SendError> {
        let (findings, rows) =
            (self.0.clone(), Vec::from_iter(items.pieces().map(|piece| piece.text.in_one_piece().cloned())));
        let look = move || {
            let findings = &mut *findings.lock();
            for row in rows {
                let has_fields =
                    row.is_some_and(|row| as_text(&row).is_ok_and(|row| findings.inference.add(row)));
                findings.rows += 1;
                findings.rows_without_fields += u64::from(!has_fields);
            }
        };
        Ok(self.1.run(look).await?)
    }
}
