//! The read-only HTTP routes.

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    extract::{RawQuery, State},
    http::{StatusCode, header},
    response::{Html, IntoResponse},
    routing::get,
};
use metrics_exporter_prometheus::PrometheusBuilder;

use super::{Observer, Phase, Snapshot, series};

/// One response, so that the page works under whatever prefix it is mounted.
const DASHBOARD: &str = concat!(
    include_str!("dashboard/page.html"),
    "<style>",
    include_str!("dashboard/style.css"),
    "</style><script>",
    include_str!("dashboard/draw.js"),
    include_str!("dashboard/overview.js"),
    include_str!("dashboard/shards.js"),
    include_str!("dashboard/table.js"),
    include_str!("dashboard/detail.js"),
    include_str!("dashboard/main.js"),
    "</script>",
);
const CONTENT_POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'; connect-src 'self'; img-src data:";

const REFRESH: Duration = Duration::from_secs(1);

type Shared = State<Arc<Observer>>;

pub(crate) fn router<S: Clone + Send + Sync + 'static>(observer: Arc<Observer>) -> Router<S> {
    Router::new()
        .route("/", get(([(header::CONTENT_SECURITY_POLICY, CONTENT_POLICY)], Html(DASHBOARD))))
        .route("/snapshot", get(snapshot))
        .route("/metrics", get(metrics))
        .route("/healthz", get(health))
        .route("/readyz", get(readiness))
        .with_state(observer)
}

/// The dashboard spends its time between snapshots in `?wait`, so that it hears of a shutdown before
/// the process is gone, and can tell that from a crash.
async fn snapshot(observer: Shared, RawQuery(query): RawQuery) -> Json<Snapshot> {
    if query.as_deref() == Some("wait") {
        let _stopping_or_due = tokio::time::timeout(REFRESH, observer.winding_down()).await;
    }
    Json(observer.snapshot())
}

/// A new recorder for each scrape has no series of shards that are gone.
async fn metrics(observer: Shared) -> impl IntoResponse {
    let recorder = PrometheusBuilder::new().build_recorder();
    series::publish(&observer.snapshot(), &recorder);
    ([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], recorder.handle().render())
}

fn verdict(is_well: bool, reason: &str) -> (StatusCode, String) {
    (if is_well { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE }, format!("{reason}\n"))
}

/// A restart cures no outage, so a consumer that is retrying counts as alive.
async fn health(observer: Shared) -> impl IntoResponse {
    let phase = observer.phase();
    verdict(!matches!(phase, Phase::Failed | Phase::Stopped), phase.into())
}

async fn readiness(observer: Shared) -> impl IntoResponse {
    match observer.snapshot().obstacle() {
        Some(obstacle) => verdict(false, obstacle),
        None => verdict(true, Phase::Running.into()),
    }
}
