//! Driving headless Chromium. `SCREENSHOTS` names a folder to keep pictures in.

use std::{path::Path, process::Stdio};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use tempfile::TempDir;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStdout, Command},
};

use crate::support::*;

/// Speaks the DevTools protocol over a pipe. The browser exits when that closes.
pub struct Browser {
    child: Child,
    replies: BufReader<ChildStdout>,
    session: Option<Value>,
    _profile: TempDir,
}

impl Browser {
    pub async fn open(url: &str) -> Self {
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

    pub async fn call(&mut self, method: &str, params: Value) -> Value {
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

    pub async fn evaluate(&mut self, expression: &str) -> Value {
        self.call("Runtime.evaluate", json!({"expression": expression})).await["result"]["value"].take()
    }

    pub async fn until(&mut self, condition: &str) {
        until_some(condition, async || (self.evaluate(condition).await == true).then_some(())).await;
    }

    pub async fn text(&mut self, selector: &str) -> String {
        let text = self.evaluate(&format!("document.querySelector({selector:?}).innerText")).await;
        text.as_str().unwrap_or_else(|| panic!("there is no {selector}")).into()
    }

    pub async fn until_shows(&mut self, selector: &str, text: &str) {
        self.until(&format!("document.querySelector({selector:?}).innerText.includes({text:?})")).await;
    }

    pub async fn press(&mut self, key: &str) {
        let (code, text) = match key {
            "Tab" => (9, ""),
            "Enter" => (13, "\r"),
            _ => (0, ""),
        };
        for kind in ["keyDown", "keyUp"] {
            let event = json!({"type": kind, "key": key, "windowsVirtualKeyCode": code, "text": text});
            self.call("Input.dispatchKeyEvent", event).await;
        }
    }

    /// Presses the button on the element, and lets go once `meanwhile` is true.
    pub async fn click(&mut self, selector: &str, meanwhile: &str) {
        let middle = format!(
            "{{ const it = document.querySelector({selector:?}); it.scrollIntoView({{block: 'center'}});
            const {{x, y, width, height}} = it.getClientRects()[0]; JSON.stringify([x + width / 2, y + height / 2]) }}"
        );
        let [x, y]: [f64; 2] = serde_json::from_str(self.evaluate(&middle).await.as_str().unwrap()).unwrap();
        let event = |kind| json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": 1});
        self.call("Input.dispatchMouseEvent", event("mousePressed")).await;
        self.until(meanwhile).await;
        self.call("Input.dispatchMouseEvent", event("mouseReleased")).await;
    }

    /// Of the page's own thread.
    pub async fn cpu_seconds(&mut self) -> f64 {
        self.call("Performance.enable", json!({})).await;
        let all = self.call("Performance.getMetrics", json!({})).await["metrics"].take();
        all.as_array().unwrap().iter().find(|it| it["name"] == "ThreadTime").unwrap()["value"]
            .as_f64()
            .unwrap()
    }

    pub async fn resize(&mut self, width: u32, height: u32) {
        let screen = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width < 600});
        self.call("Emulation.setDeviceMetricsOverride", screen).await;
    }

    pub async fn screenshot(&mut self, name: &str) {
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
