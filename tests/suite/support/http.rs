//! A client for the consumer's routes, and a server for its HTTP sink.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use axum::{
    Router,
    extract::DefaultBodyLimit,
    http::HeaderMap,
    response::{IntoResponse, Response},
};
use futures::future::OptionFuture;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

pub fn client() -> reqwest::Client {
    reqwest::Client::builder().no_proxy().build().unwrap()
}

pub async fn get(url: impl AsRef<str>) -> (u16, String) {
    let response = client().get(url.as_ref()).send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

pub struct Server {
    pub url: String,
    _task: AbortOnDropHandle<std::io::Result<()>>,
}

impl Server {
    pub async fn serve(router: Router) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        Self { url, _task: AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, router).into_future())) }
    }

    /// `answer` gets each request's headers and body, and returns `None` to leave it hanging.
    pub async fn answering(
        answer: impl Fn(&HeaderMap, &str) -> Option<Response> + Send + Sync + 'static,
    ) -> Self {
        Self::answering_later(move |headers, body| {
            let response = answer(&headers, &body);
            async {
                OptionFuture::from(response.is_none().then(std::future::pending::<()>)).await;
                response.unwrap()
            }
        })
        .await
    }

    pub async fn answering_later<F: Future<Output = Response> + Send>(
        answer: impl Fn(HeaderMap, String) -> F + Send + Sync + 'static,
    ) -> Self {
        let answer = Arc::new(answer);
        let router =
            Router::new().fallback(async move |headers: HeaderMap, body: String| answer(headers, body).await);
        Self::serve(router.layer(DefaultBodyLimit::disable())).await
    }
}

pub fn status(code: u16) -> Option<Response> {
    Some(axum::http::StatusCode::from_u16(code).unwrap().into_response())
}

const SKEW: Duration = Duration::from_secs(20 * 60);

/// The `Date` of a server whose clock is ahead of ours.
pub fn date_ahead() -> String {
    httpdate::fmt_http_date(SystemTime::now() + SKEW)
}

/// Whether that server would accept the time of the request's signature.
pub fn is_signed_ahead(headers: &HeaderMap) -> bool {
    let earliest = jiff::Timestamp::try_from(SystemTime::now() + SKEW * 3 / 4).unwrap();
    *headers["x-amz-date"].to_str().unwrap() > *earliest.strftime("%Y%m%dT%H%M%SZ").to_string()
}
