//! A server for the HTTP and S3 sinks.

use axum::Router;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

pub struct Destination {
    pub url: String,
    _task: AbortOnDropHandle<std::io::Result<()>>,
}

impl Destination {
    pub async fn serve(router: Router) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        Self { url, _task: AbortOnDropHandle::new(tokio::spawn(axum::serve(listener, router).into_future())) }
    }
}
