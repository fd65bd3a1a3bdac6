//! As much of S3 as the sink uses, with answers on cue.

use std::{collections::BTreeMap, sync::Arc};

use axum::{
    Router,
    body::Bytes,
    extract::DefaultBodyLimit,
    http::{HeaderMap, Method, StatusCode, Uri},
    response::{IntoResponse, Response},
};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;

use super::{Kinesis, audit, http::Server, process::Sandbox};

pub struct Call {
    pub method: Method,
    /// `BUCKET/KEY`
    pub path: String,
    pub headers: HeaderMap,
}

pub struct S3 {
    pub server: Server,
    pub objects: Arc<Mutex<BTreeMap<String, Bytes>>>,
}

pub fn error(status: u16, code: &str) -> Option<Response> {
    let body = format!("<Error><Code>{code}</Code><Message>On cue</Message></Error>");
    Some((StatusCode::from_u16(status).unwrap(), body).into_response())
}

impl S3 {
    /// `intercept` may answer a call in S3's place.
    pub async fn new(intercept: impl Fn(&Call) -> Option<Response> + Send + Sync + 'static) -> Self {
        Self::slow(move |call| std::future::ready(intercept(call)).boxed()).await
    }

    pub async fn slow(
        intercept: impl Fn(&Call) -> BoxFuture<'static, Option<Response>> + Send + Sync + 'static,
    ) -> Self {
        let (objects, intercept) = (Arc::new(Mutex::new(BTreeMap::new())), Arc::new(intercept));
        let stored = objects.clone();
        let answer = async move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| {
            let call = Call { method, path: uri.path()[1..].into(), headers };
            if let Some(response) = intercept(&call).await {
                return response;
            }
            if call.method == Method::GET {
                return "<ListBucketResult></ListBucketResult>".into_response();
            }
            // Object Lock demands a checksum.
            assert_eq!(
                call.headers["x-amz-checksum-crc32"],
                BASE64_STANDARD.encode(crc32fast::hash(&body).to_be_bytes())
            );
            assert_eq!(call.headers["if-none-match"], "*");
            stored.lock().insert(call.path, body);
            ().into_response()
        };
        Self {
            server: Server::serve(Router::new().fallback(answer).layer(DefaultBodyLimit::disable())).await,
            objects,
        }
    }

    pub fn sandbox(&self, kinesis: &Kinesis) -> Sandbox {
        Sandbox::new(kinesis).with("AWS_ENDPOINT_URL_S3", &self.server.url)
    }

    pub fn numbers(&self, prefix: &str) -> Vec<u64> {
        self.objects
            .lock()
            .iter()
            .filter(|(name, _)| name.starts_with(prefix))
            .flat_map(|(_, body)| audit::find(body))
            .collect()
    }
}
