//! Real Chromium, through the W3C WebDriver protocol.

use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use sluice_local::free_port;
use tempfile::TempDir;

use super::{PASSWORD, Process, eventually, temp_dir, tools, until};

const ELEMENT: &str = "element-6066-11e4-a52e-4f735466cecf";

pub struct Browser {
    http: reqwest::Client,
    session: String,
    _driver: Process,
    _dir: TempDir,
}

impl Browser {
    pub async fn start() -> Self {
        let (dir, port) = (temp_dir(), free_port().unwrap());
        let mut driver = Command::new("chromedriver");
        driver.arg(format!("--port={port}")).env("HOME", dir.path());
        let driver = Process::spawn(driver, dir.path().join("driver.log"));
        let root = format!("http://127.0.0.1:{port}");
        until("chromedriver", async || reqwest::get(format!("{root}/status")).await.is_ok()).await;
        let path = std::env::var_os("PATH").unwrap();
        let binary =
            std::env::split_paths(&path).map(|dir| dir.join("chromium")).find(|it| it.exists());
        let mut args = vec![
            "--headless",
            "--disable-gpu",
            "--disable-quic",
            "--disable-background-networking",
            "--disable-component-update",
            "--disable-sync",
            "--disable-dev-shm-usage",
            "--hide-scrollbars",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            // It then ends with the driver.
            "--remote-debugging-pipe",
        ];
        args.extend(rustix::process::geteuid().is_root().then_some("--no-sandbox"));
        let options = json!({"binary": binary.expect("no chromium on PATH: run scripts/test"), "args": args, "prefs": {"credentials_enable_service": false}});
        let wanted = json!({"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "SEVERE"}, "timeouts": {"script": 180_000}});
        let mut browser =
            Self { http: reqwest::Client::new(), session: root, _driver: driver, _dir: dir };
        let session = browser
            .call("session", json!({"capabilities": {"alwaysMatch": wanted}}))
            .await
            .unwrap();
        browser.session += &format!("/session/{}", session["sessionId"].as_str().unwrap());
        browser.look_like(1280, 800, "light").await;
        browser
    }

    async fn call(&self, path: &str, body: Value) -> Result<Value, String> {
        let answer =
            self.http.post(format!("{}/{path}", self.session)).json(&body).send().await.unwrap();
        let is_ok = answer.status().is_success();
        let value = answer.json::<Value>().await.unwrap()["value"].take();
        if is_ok { Ok(value) } else { Err(value["message"].to_string()) }
    }

    async fn devtools(&self, command: &str, params: Value) -> Value {
        self.call("goog/cdp/execute", json!({"cmd": command, "params": params})).await.unwrap()
    }

    pub async fn look_like(&self, width: u32, height: u32, scheme: &str) {
        let size =
            json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", size).await;
        let features = json!([{"name": "prefers-color-scheme", "value": scheme}, {"name": "prefers-reduced-motion", "value": "reduce"}]);
        self.devtools("Emulation.setEmulatedMedia", json!({"features": features})).await;
    }

    pub async fn go(&self, url: &str) {
        self.call("url", json!({"url": url})).await.unwrap();
    }

    pub async fn eval(&self, script: &str) -> Value {
        eventually("a script to run", async || {
            self.call("execute/sync", json!({"script": script, "args": []})).await
        })
        .await
    }

    /// Waits, without reloading, until what `selector` finds shows `text`.
    pub async fn sees(&self, selector: &str, text: &str) {
        let script = format!(
            "return [...document.querySelectorAll({})].map(it => it.innerText).join('\\n')",
            json!(selector)
        );
        eventually(&format!("{selector} to show {text:?}"), async || {
            match self.eval(&script).await.as_str() {
                Some(shown) if shown.contains(text) => Ok(()),
                _ => Err(self
                    .eval("return location.href + '\\n' + document.body.innerText")
                    .await
                    .as_str()
                    .unwrap()
                    .to_owned()),
            }
        })
        .await;
    }

    async fn act_on(&self, using: &str, finder: &str, deed: &str, body: Value) {
        eventually(finder, async || {
            let element = self.call("element", json!({"using": using, "value": finder})).await?;
            self.call(
                &format!("element/{}/{deed}", element[ELEMENT].as_str().unwrap()),
                body.clone(),
            )
            .await
        })
        .await;
    }

    /// The first link, button or fold whose text starts so.
    pub async fn click(&self, text: &str) {
        let finder = format!(
            "//*[self::a or self::button or self::summary][starts-with(normalize-space(), '{text}')]"
        );
        self.act_on("xpath", &finder, "click", json!({})).await;
    }

    /// A line break presses Enter.
    pub async fn type_in(&self, selector: &str, text: &str) {
        self.act_on("css selector", selector, "value", json!({"text": text})).await;
    }

    /// From Sluice's sign-in page, through Gitea's.
    pub async fn sign_in_through_gitea(&self, user: &str) {
        self.click("Sign in with Gitea").await;
        self.type_in("#user_name", user).await;
        self.type_in("#password", &format!("{PASSWORD}\n")).await;
        self.click("Authorize Application").await;
        self.sees(".account", user).await;
        self.complaints().await;
    }

    /// Opens `url`, with the admin token.
    pub async fn sign_in_as_operator(&self, url: &str) {
        self.go(url).await;
        self.eval("document.querySelector('#sign-in details')?.setAttribute('open', '')").await;
        self.type_in("[name=token]", &format!("{}\n", super::ADMIN_TOKEN)).await;
        self.sees(".account", "admin token").await;
    }

    /// Errors in the console since the last call, such as breaches of the content policy.
    pub async fn complaints(&self) -> Vec<String> {
        let entries = self.call("se/log", json!({"type": "browser"})).await.unwrap();
        let messages = entries.as_array().unwrap().iter().map(|entry| entry["message"].to_string());
        messages.filter(|message| !message.contains("Failed to load resource")).collect()
    }

    /// What axe-core finds on the page, of any impact.
    pub async fn barriers(&self) -> Vec<String> {
        let axe = std::fs::read_to_string(tools().join("axe.js")).unwrap();
        let report = "return axe.run({resultTypes: ['violations']}).then(found => found.violations.map(it => `${it.impact} ${it.id}: ${it.nodes[0].html} ${it.nodes[0].failureSummary}`))";
        serde_json::from_value(self.eval(&format!("if (!window.axe) {{ {axe}\n }} {report}")).await)
            .unwrap()
    }

    /// A PNG of the page, down to `max_height`.
    pub async fn screenshot(&self, max_height: u32) -> Vec<u8> {
        let height = self
            .eval(&format!("return Math.min({max_height}, document.documentElement.scrollHeight)"))
            .await;
        let clip = json!({"x": 0, "y": 0, "scale": 1, "width": self.eval("return innerWidth").await, "height": height});
        let shot = self
            .devtools(
                "Page.captureScreenshot",
                json!({"captureBeyondViewport": true, "clip": clip}),
            )
            .await;
        BASE64_STANDARD.decode(shot["data"].as_str().unwrap()).unwrap()
    }
}
