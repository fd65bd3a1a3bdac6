//! The `http(s)://` sink: a handler, so that shards post in parallel, each in order.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use clap::Args;
use kinesis_fanout::{Batch, BoxError, ConsumerBuilder, DeadLetter, FailurePolicy, Handler, Unavailable};
use reqwest::{
    Client, Response, StatusCode,
    header::{
        CONTENT_LENGTH, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue, RETRY_AFTER, TRANSFER_ENCODING,
    },
    redirect,
};
use tokio::sync::Semaphore;
use url::Url;

use super::DeadLetters;
use crate::{
    format::FormatOptions,
    logging::describe,
    options::{Usage, values::duration},
};

const BATCH_BYTES: usize = 512 << 10;
/// A body ends with the line that takes it past this.
const BODY_BYTES: usize = 4 << 20;
const MOST_REQUESTS: usize = 64;
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(300);

#[derive(Args)]
pub(super) struct HttpOptions {
    /// A header for the HTTP sink, as 'Name: value'; may be repeated
    #[arg(
        long = "header",
        env = "KINESIS_FANOUT_HEADER",
        value_name = "HEADER",
        value_delimiter = '\n',
        hide_env_values = true
    )]
    headers: Vec<String>,
    /// How long a request of the HTTP sink may take before it is tried again
    #[arg(long, env = "KINESIS_FANOUT_HTTP_TIMEOUT", default_value = "30s", value_name = "TIME", value_parser = duration)]
    http_timeout: Duration,
}

#[derive(Clone)]
pub(crate) struct Poster {
    client: Client,
    url: Url,
    format: FormatOptions,
    /// Keeps the bodies within the sink's share of the budget.
    requests: Arc<Semaphore>,
}

/// A refusal is final, so it gets one attempt. All else is [`Unavailable`], and retried.
pub(super) fn configure(builder: ConsumerBuilder, dead_letters: Option<DeadLetters>) -> ConsumerBuilder {
    let policy = dead_letters.into_iter().fold(FailurePolicy::default().attempts(1), |policy, file| {
        policy.dead_letter(move |DeadLetter { shard, record, error, .. }| {
            let file = file.clone();
            let appending =
                tokio::task::spawn_blocking(move || file.append(&shard, &record, &describe(&*error)));
            async move { Ok(appending.await??) }
        })
    });
    builder.max_batch_bytes(BATCH_BYTES).on_failure(policy)
}

fn parse_header(text: &str) -> Option<(HeaderName, HeaderValue)> {
    let (name, value) = text.split_once(':')?;
    let mut value = HeaderValue::try_from(value.trim()).ok()?;
    value.set_sensitive(true);
    Some((name.trim().parse().ok()?, value))
}

impl Poster {
    pub(super) fn new(
        url: Url,
        options: &HttpOptions,
        format: FormatOptions,
        memory: usize,
    ) -> anyhow::Result<Self> {
        let headers = options.headers.iter().filter(|text| !text.trim().is_empty());
        let headers = headers.map(|text| parse_header(text)).collect::<Option<HeaderMap>>();
        let mut headers =
            headers.ok_or_else(|| Usage::error("write each --header as 'Name: value', in visible ASCII"))?;
        if headers.contains_key(CONTENT_LENGTH) || headers.contains_key(TRANSFER_ENCODING) {
            return Err(Usage::error(
                "--header cannot set Content-Length or Transfer-Encoding, which would cut the records short",
            ));
        }
        headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static("application/x-ndjson"));
        // Following a redirect could turn the POST into a GET, whose success would lose the batch.
        let client = Client::builder()
            .default_headers(headers)
            .timeout(options.http_timeout)
            .redirect(redirect::Policy::none());
        let requests = Arc::new(Semaphore::new((memory / BODY_BYTES).clamp(1, MOST_REQUESTS)));
        Ok(Self { client: client.build()?, url, format, requests })
    }

    async fn post(&self, body: Vec<u8>) -> Result<(), BoxError> {
        let sent = self.client.post(self.url.clone()).body(body).send().await;
        let mut response = sent.map_err(|error| {
            Unavailable::new(format!("the HTTP sink failed: {}", describe(&error.without_url())))
        })?;
        let (status, pause) = (response.status(), retry_after(&response).unwrap_or_default());
        // Only a connection whose reply has been read is used again.
        while let Ok(Some(_)) = response.chunk().await {}
        let complaint = format!("the HTTP sink answered {status}");
        match status {
            _ if status.is_success() => Ok(()),
            _ if status.is_server_error()
                || [StatusCode::REQUEST_TIMEOUT, StatusCode::TOO_MANY_REQUESTS].contains(&status) =>
            {
                Err(Unavailable::new(complaint).retry_after(pause.min(LONGEST_RETRY_AFTER)).into())
            }
            _ => Err(complaint.into()),
        }
    }
}

fn retry_after(response: &Response) -> Option<Duration> {
    let text = response.headers().get(RETRY_AFTER)?.to_str().ok()?;
    let until_date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
    text.parse().ok().map(Duration::from_secs).or_else(until_date)
}

impl Handler for Poster {
    async fn handle(&mut self, batch: Batch) -> Result<(), BoxError> {
        let _turn = self.requests.acquire().await?;
        let (mut encoder, mut body) = (self.format.encoder(batch.shard()), Vec::new());
        for record in &batch {
            encoder
                .encode(record, &mut body)
                .map_err(|error| format!("a record does not decode: {}", describe(error.as_ref())))?;
            if body.len() >= BODY_BYTES {
                self.post(std::mem::take(&mut body)).await?;
            }
        }
        if body.is_empty() { Ok(()) } else { self.post(body).await }
    }
}
