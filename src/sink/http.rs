use std::{
    fmt,
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, SystemTime},
};

use bytes::Bytes;
use reqwest::{
    Body, Client, Response, StatusCode, Url,
    header::{
        CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER, TRANSFER_ENCODING,
    },
    redirect,
};

use super::{Link, Properties, Records, Sink, SinkError, Writer, body::ChunkBody, pieces::Pieces};
use crate::{
    error::{Error, ErrorKind, describe},
    format::{Encoding, Format, Text},
    model::Record,
};

const BATCH_BYTES: usize = 512 << 10;
/// A body ends with the line that takes it past this.
const BODY_BYTES: usize = 4 << 20;
/// The buffers and the TLS state of a connection. Charging it is what limits the requests in flight.
const CONNECTION_BYTES: usize = 48 << 10;
const IDLE_CONNECTIONS: usize = 256;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);
const QUOTED_BYTES: usize = 300;
const MOST_REPLY_BYTES: usize = 1 << 20;

/// What a request of the [`Http`] sink carries.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum HttpBody {
    /// A batch's lines.
    #[default]
    Lines,
    /// One JSON array of them.
    Array,
    /// One line, without its newline.
    Single,
}

/// POSTs records to a URL. They are safe once the answer is 2xx. Neither the URL nor a header ever
/// appears in a log, an error or `Debug`.
///
/// | Outcome | Counts as |
/// |---|---|
/// | A connection error, a timeout, 408, 429 or 5xx | Unavailable |
/// | 413 for several records | A smaller body, from then on |
/// | A redirect, 401, 403, 404, 405 or 407 | Fatal |
/// | Any other status | Refused |
#[derive(Clone)]
#[must_use]
pub struct Http {
    client: Client,
    settings: Arc<Settings>,
    body_limit: Arc<AtomicUsize>,
}

#[derive(Clone)]
struct Settings {
    url: Url,
    format: Format,
    headers: HeaderMap,
    body: HttpBody,
    timeout: Duration,
    refuses_with_500: bool,
}

pub struct HttpWriter {
    sink: Http,
    pieces: Pieces,
    /// Lowered within one write, to get a record that is too large by itself alone.
    most_records: usize,
}

enum Answer {
    Taken,
    TooLarge(String),
}

fn invalid(message: impl Into<String>) -> Error {
    Error::new(ErrorKind::Config, message)
}

impl Http {
    /// A sink that posts lines in `format` to `url`.
    ///
    /// # Errors
    ///
    /// If the URL is not valid.
    pub fn new(url: &str, format: Format) -> Result<Self, Error> {
        let url = url.parse().map_err(|error| invalid(format!("the sink's URL is not valid: {error}")))?;
        // Following a redirect could turn the POST into a GET, whose success would lose the batch.
        let client =
            Client::builder().redirect(redirect::Policy::none()).pool_max_idle_per_host(IDLE_CONNECTIONS);
        let settings = Settings {
            url,
            format,
            headers: HeaderMap::new(),
            body: HttpBody::default(),
            timeout: Duration::from_secs(30),
            refuses_with_500: false,
        };
        Ok(Self {
            client: client.build().map_err(|error| invalid(describe(&error)))?,
            settings: settings.into(),
            body_limit: Arc::new(BODY_BYTES.into()),
        })
    }

    /// Adds a header to every request.
    ///
    /// # Errors
    ///
    /// If it is not valid, or would set the body's length.
    pub fn header(mut self, name: &str, value: &str) -> Result<Self, Error> {
        let (Ok(name), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) else {
            return Err(invalid("a header's name and value must be in visible ASCII"));
        };
        if [CONTENT_LENGTH, TRANSFER_ENCODING].contains(&name) {
            return Err(invalid(
                "a header cannot set Content-Length or Transfer-Encoding, which would cut the records short",
            ));
        }
        value.set_sensitive(true);
        Arc::make_mut(&mut self.settings).headers.append(name, value);
        Ok(self)
    }

    /// What each request carries.
    pub fn body(mut self, body: HttpBody) -> Self {
        Arc::make_mut(&mut self.settings).body = body;
        self
    }

    /// How long a request may take before it is tried again. Default: 30 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        Arc::make_mut(&mut self.settings).timeout = timeout;
        self
    }

    /// Counts the status 500 as refused, for a server that answers so when a record breaks it.
    pub fn refuses_with_500(mut self, refuses: bool) -> Self {
        Arc::make_mut(&mut self.settings).refuses_with_500 = refuses;
        self
    }

    async fn post(&self, body: Body) -> Result<Answer, SinkError> {
        let Settings { url, format, headers, body: kind, timeout, refuses_with_500 } = &*self.settings;
        let content_type = match (kind, format.encoding) {
            (HttpBody::Lines, _) => "application/x-ndjson",
            (HttpBody::Single, Encoding::Raw) => "application/octet-stream",
            _ => "application/json",
        };
        let request =
            self.client.post(url.clone()).header(CONTENT_TYPE, content_type).headers(headers.clone());
        let response = request.timeout(*timeout).body(body).send().await.map_err(|error| {
            SinkError::unavailable(format!("the HTTP sink failed: {}", describe(&error.without_url())))
        })?;
        let (status, pause) = (response.status(), retry_after(&response).unwrap_or_default());
        let complaint = format!("the HTTP sink answered {status}{}", start_of_reply(response).await);
        match status.as_u16() {
            200..300 => Ok(Answer::Taken),
            413 => Ok(Answer::TooLarge(complaint)),
            500 if *refuses_with_500 => Err(SinkError::refused(complaint)),
            408 | 429 | 500.. => {
                Err(SinkError::unavailable(complaint).retry_after(pause.min(LONGEST_RETRY_AFTER)))
            }
            300..=399 | 404 | 405 => Err(SinkError::fatal(format!("{complaint}. Check the sink's URL"))),
            401 | 403 | 407 => {
                Err(SinkError::fatal(format!("{complaint}. Check the credentials in the sink's headers")))
            }
            _ => Err(SinkError::refused(complaint)),
        }
    }
}

fn retry_after(response: &Response) -> Option<Duration> {
    let text = response.headers().get(RETRY_AFTER)?.to_str().ok()?;
    let until_date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}

/// It reads on past what it quotes, since only a connection whose reply was read is used again.
/// A reply about the URL or the credentials is likely to repeat them, and is not quoted.
async fn start_of_reply(mut response: Response) -> String {
    let status = response.status();
    let is_about_us = status.is_redirection()
        || [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN, StatusCode::NOT_FOUND].contains(&status);
    let (mut start, mut read) = (Vec::new(), 0);
    while read < MOST_REPLY_BYTES
        && let Ok(Some(chunk)) = response.chunk().await
    {
        read += chunk.len();
        start.extend(chunk.iter().take(QUOTED_BYTES - start.len()));
    }
    match String::from_utf8_lossy(&start).replace(char::is_control, " ").trim() {
        text if text.is_empty() || is_about_us => String::new(),
        text => format!(": {text}"),
    }
}

impl Sink for Http {
    type Writer = HttpWriter;

    fn properties(&self) -> Properties {
        let records = if self.settings.body == HttpBody::Single { 1 } else { usize::MAX };
        Properties::default().max_batch_bytes(BATCH_BYTES).max_batch_records(records)
    }

    async fn open(&self, link: Link) -> Result<HttpWriter, SinkError> {
        let encoder = self.settings.format.encoder(link.shard().key());
        let encoder = if self.settings.body == HttpBody::Array { encoder.for_array() } else { encoder };
        Ok(HttpWriter { sink: self.clone(), pieces: Pieces { link, encoder }, most_records: usize::MAX })
    }
}

impl Writer for HttpWriter {
    async fn write(&mut self, records: Records) -> Result<(), SinkError> {
        let mut done = 0;
        self.most_records = usize::MAX;
        while done < records.len() {
            done += self.post_next(&records[done..]).await.map_err(|error| error.after(done))?;
        }
        Ok(())
    }
}

impl HttpWriter {
    /// Returns how many of the records were taken, which is none if the body was too large.
    async fn post_next(&mut self, records: &[Record]) -> Result<usize, SinkError> {
        let (records, limit) =
            (&records[..records.len().min(self.most_records)], self.sink.body_limit.load(Relaxed));
        let (piece, _memory) = self.pieces.next(records, limit, CONNECTION_BYTES).await?;
        for (index, body) in bodies(&piece.text, &self.sink.settings).enumerate() {
            if index > 0 {
                self.pieces.link.may_begin().await?;
            }
            match self.sink.post(body).await? {
                Answer::Taken => {}
                Answer::TooLarge(complaint) if piece.records == 1 => {
                    return Err(SinkError::refused(complaint));
                }
                Answer::TooLarge(_) => {
                    self.halve(&records[..piece.records], piece.text.len(), limit);
                    return Ok(0);
                }
            }
        }
        Ok(piece.records)
    }

    /// A body that is too large for the sake of one record says nothing of the server's limit.
    fn halve(&mut self, records: &[Record], refused_bytes: usize, limit: usize) {
        if refused_bytes / 2 >= limit || records.iter().any(|record| record.data().len() > refused_bytes / 4)
        {
            self.most_records = records.len() / 2;
        } else {
            self.sink.body_limit.fetch_min(refused_bytes / 2, Relaxed);
        }
    }
}

fn bodies(text: &Text, settings: &Settings) -> Box<dyn Iterator<Item = Body> + Send> {
    let Some(without_ending) = text.len().checked_sub(1) else { return Box::new(std::iter::empty()) };
    let first_bytes = |bytes_left| Body::wrap(ChunkBody { chunks: text.chunks(), bytes_left });
    let only = match (settings.body, settings.format.gives_one_line_each()) {
        (HttpBody::Lines, _) => first_bytes(text.len()),
        (HttpBody::Single, true) => first_bytes(without_ending),
        (HttpBody::Single, _) => return Box::new(lines(text).map(Body::from)),
        (HttpBody::Array, _) => {
            let mut bytes_left = without_ending;
            let elements = text.chunks().map(move |mut chunk| {
                chunk.truncate(bytes_left);
                bytes_left -= chunk.len();
                chunk
            });
            let chunks = [Bytes::from("[")].into_iter().chain(elements).chain(["]".into()]);
            Body::wrap(ChunkBody {
                chunks: chunks.filter(|chunk| !chunk.is_empty()),
                bytes_left: without_ending + 2,
            })
        }
    };
    Box::new([only].into_iter())
}

fn lines(text: &Text) -> impl Iterator<Item = Vec<u8>> + Send + use<> {
    let mut bytes = text.chunks().flatten().peekable();
    std::iter::from_fn(move || {
        bytes.peek().is_some().then(|| bytes.by_ref().take_while(|byte| *byte != b'\n').collect())
    })
}

impl fmt::Debug for Http {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Http").finish_non_exhaustive()
    }
}

impl fmt::Debug for HttpWriter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("HttpWriter").field(&self.pieces.link).finish()
    }
}
