//! The dashboard in headless Chromium. `SCREENSHOTS` names a folder to keep pictures in.

use std::{path::Path, process::Stdio};

use base64::{Engine, prelude::BASE64_STANDARD};
use kinesis_fanout::{Batch, CancellationToken};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdout, Command},
};

use crate::support::{http::Server, *};

/// Speaks the DevTools protocol over a pipe. The browser exits when that closes.
struct Browser {
    child: Child,
    replies: BufReader<ChildStdout>,
    session: Option<Value>,
    _profile: TempDir,
}

impl Browser {
    async fn open(url: &str) -> Self {
        let profile = TempDir::new().unwrap();
        let mut command = Command::new("sh");
        command.args(["-c", r#"exec "${CHROMIUM:-chromium}" "$@" 3<&0 4>&1 >/dev/null 2>&1"#, "sh"]);
        command.args([
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--no-first-run",
            "--disable-sync",
            "--remote-debugging-pipe",
        ]);
        command.args([
            "--disable-background-networking",
            "--disable-component-update",
            "--no-proxy-server",
            "--window-size=1280,1080",
        ]);
        command.arg(format!("--user-data-dir={}", profile.path().display()));
        // Chromium refuses to run as root with its sandbox on.
        command.args(
            std::os::unix::fs::MetadataExt::uid(&profile.path().metadata().unwrap())
                .eq(&0)
                .then_some("--no-sandbox"),
        );
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
        let mut browser = Self {
            replies: BufReader::new(child.stdout.take().unwrap()),
            child,
            session: None,
            _profile: profile,
        };
        let target = browser.call("Target.createTarget", json!({"url": url})).await;
        let attached = browser
            .call("Target.attachToTarget", json!({"targetId": target["targetId"], "flatten": true}))
            .await;
        browser.session = Some(attached["sessionId"].clone());
        browser
    }

    async fn call(&mut self, method: &str, params: Value) -> Value {
        let mut request = json!({"id": 1, "method": method, "params": params});
        self.session.iter().for_each(|session| request["sessionId"] = session.clone());
        self.child.stdin.as_mut().unwrap().write_all(format!("{request}\0").as_bytes()).await.unwrap();
        loop {
            let mut message = Vec::new();
            soon(self.replies.read_until(0, &mut message)).await.unwrap();
            message.pop().expect("Chromium has exited, or is not installed");
            let mut message: Value = serde_json::from_slice(&message).unwrap();
            if message["id"] == 1 {
                return message["result"].take();
            }
        }
    }

    async fn evaluate(&mut self, expression: &str) -> Value {
        self.call("Runtime.evaluate", json!({"expression": expression})).await["result"]["value"].take()
    }

    async fn until(&mut self, condition: &str) {
        until_some(condition, async || (self.evaluate(condition).await == true).then_some(())).await;
    }

    async fn screenshot(&mut self, name: &str) {
        if let Ok(folder) = std::env::var("SCREENSHOTS") {
            let picture = self.call("Page.captureScreenshot", json!({})).await;
            std::fs::write(
                Path::new(&folder).join(name),
                BASE64_STANDARD.decode(picture["data"].as_str().unwrap()).unwrap(),
            )
            .unwrap();
        }
    }
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn a_slow_shard_changes_colour_and_opens_its_detail_and_text_stays_text() {
    const MARKUP: &str = "<img src=x onerror=alert(1)>";
    let kinesis = Kinesis::with(4, |rules| rules.event_records = 1).await;
    let consumer = kinesis.consumer().worker_id(MARKUP).start().await.unwrap();
    let server = Server::serve(axum::Router::new().nest("/kinesis", consumer.handle().router())).await;
    let failing = async |_: Batch| Err(kinesis_fanout::Unavailable::new(MARKUP).into());
    tokio::spawn(consumer.run(failing, CancellationToken::new()));

    let mut browser = Browser::open(&format!("{}/kinesis", server.url)).await;
    let cell = r#"document.querySelector('.cell[data-shard="orders/shardId-000000000002"]')"#;
    browser.until(&format!("{cell}.dataset.level === 'calm'")).await;
    let calm = browser.evaluate(&format!("getComputedStyle({cell}).borderTopColor")).await;
    kinesis.put_bulk(2, 0..10, 10);
    browser
        .until(&format!(
            "{cell}.dataset.level === 'full' && getComputedStyle({cell}).borderTopColor !== {calm}"
        ))
        .await;
    browser.evaluate(&format!("{cell}.click()")).await;
    let detail = browser.evaluate("document.getElementById('detail').innerText").await;
    assert_mentions(
        detail,
        &["shardId-000000000002", "Rate", "Lag", "Backpressure", "room for 0 of 2", MARKUP],
    );
    assert_mentions(
        browser.evaluate("document.querySelector('#pipeline .bottleneck').innerText").await,
        &["Handler"],
    );
    assert_eq!(browser.evaluate("document.images.length").await, 0);
    browser.screenshot("failing.png").await;

    browser.call("Network.enable", json!({})).await;
    browser.call("Network.setBlockedURLs", json!({"urls": ["*"]})).await;
    browser.until("document.body.innerText.includes('does not answer')").await;
    browser.screenshot("offline.png").await;
}

#[tokio::test]
#[ignore = "needs Chromium"]
async fn a_thousand_shards_fit_on_one_screen() {
    let kinesis =
        Kinesis::with(1000, |rules| (rules.heartbeat, rules.event_records) = (millis(5000), 1)).await;
    (0..1000).step_by(37).for_each(|shard| kinesis.put_bulk(shard, 0..3, 10));
    let consumer = kinesis.consumer().start().await.unwrap();
    let server = Server::serve(consumer.handle().router()).await;
    let mut browser = Browser::open(&server.url).await;
    browser.until("document.querySelectorAll('#heatmap .cell[data-level=full]').length === 28").await;
    browser.until("document.getElementById('heatmap').offsetHeight < 500").await;
    browser.evaluate("document.getElementById('theme').click()").await;
    browser.screenshot("thousand.png").await;
}
