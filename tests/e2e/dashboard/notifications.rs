//! Signed webhooks, and messages in Slack's format.

use std::sync::{Arc, Mutex};

use axum::extract::Path;
use axum::http::{HeaderMap, StatusCode};
use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use rustix::process::Signal;

use super::*;

const KEY: &[u8] = b"a key that signs notifications";

#[derive(Default)]
struct Receiver {
    is_up: bool,
    refused: Vec<String>,
    /// The path, the headers and the body.
    taken: Vec<(String, HeaderMap, String)>,
}

async fn listen(receiver: Arc<Mutex<Receiver>>) -> String {
    let take = async move |Path(path), headers: HeaderMap, body| {
        let mut receiver = receiver.lock().unwrap();
        if !receiver.is_up {
            receiver
                .refused
                .extend(headers.get("webhook-id").map(|id| id.to_str().unwrap().to_owned()));
            return StatusCode::SERVICE_UNAVAILABLE;
        }
        receiver.taken.push((path, headers, body));
        StatusCode::OK
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(
        axum::serve(listener, axum::Router::new().route("/{path}", axum::routing::post(take)))
            .into_future(),
    );
    url
}

#[tokio::test]
async fn notifications_are_signed_and_outlast_an_outage_and_a_restart() {
    let receiver = Arc::<Mutex<Receiver>>::default();
    let url = listen(receiver.clone()).await;
    let rules = "notifications:
  - {name: prod, url_env: PROD_URL, stages: [prod], events: [apply_succeeded, apply_failed, frozen]}
  - {name: other, url_env: OTHER_URL, repos: ['*/other/*']}
";
    let setup = Setup::new()
        .await
        .rules(rules)
        .env("PROD_URL", format!("{url}/prod"))
        .env("OTHER_URL", format!("{url}/other"))
        .env("SLUICE_NOTIFY_WEBHOOK_URL", format!("{url}/hook"))
        .env("SLUICE_NOTIFY_SLACK_URL", format!("{url}/slack-secret"));
    let mut rig = setup
        .env("SLUICE_NOTIFY_WEBHOOK_SECRET", format!("whsec_{}", BASE64_STANDARD.encode(KEY)))
        .start()
        .await;
    let edits =
        [write("dev/main.tf", thing("a", "1")), write("prod/main.tf", on_apply("a", "exit 1"))];
    let mr = rig.open("app", &edits).await;
    mr.summary("ready to apply").await;
    assert_has(&mr.command("apply").await, &["Apply failed"]);
    mr.say(ADMIN, "sluice freeze --reason '<!channel> wait'").await;
    until("a refusal", async || !receiver.lock().unwrap().refused.is_empty()).await;

    let sluice = rig.sluice.as_mut().unwrap();
    sluice.signal(Signal::KILL);
    sluice.await_end().await;
    assert!(!sluice.log().contains("slack-secret"));
    receiver.lock().unwrap().is_up = true;
    // Only to save waiting for it.
    sqlx::query("update notices set not_before = now()").execute(&rig.db).await.unwrap();
    rig.start().await;
    until("every notification to be sent", async || {
        let is_done = "select not exists (select from notices)";
        sqlx::query_scalar(is_done).fetch_one(&rig.db).await.unwrap()
    })
    .await;

    let receiver = receiver.lock().unwrap();
    let [hooks, slack, prod, other] = ["hook", "slack-secret", "prod", "other"]
        .map(|path| Vec::from_iter(receiver.taken.iter().filter(|it| it.0 == path)));
    assert_eq!([slack.len(), prod.len(), other.len()], [4, 2, 0]);
    assert!(!prod.iter().any(|it| it.2.contains("Applied dev")));
    let mut events = Vec::new();
    for (_, headers, body) in &hooks {
        let [id, timestamp, signature] = ["id", "timestamp", "signature"]
            .map(|name| headers[format!("webhook-{name}")].to_str().unwrap());
        let mac = Hmac::<sha2::Sha256>::new_from_slice(KEY)
            .unwrap()
            .chain_update([id, timestamp, body].join("."));
        mac.verify_slice(&BASE64_STANDARD.decode(signature.strip_prefix("v1,").unwrap()).unwrap())
            .unwrap();
        let event: Value = serde_json::from_str(body).unwrap();
        events.push(format!("{} {}", event["type"].as_str().unwrap(), event["data"]["project"]));
    }
    events.sort();
    assert_eq!(
        events,
        [
            "apply_failed \"prod\"",
            "apply_succeeded \"dev\"",
            "frozen null",
            "line_stopped \"prod\""
        ]
    );
    assert!(hooks.iter().any(|it| it.1["webhook-id"] == receiver.refused[0]));
    let frozen: Value =
        serde_json::from_str(&slack.iter().find(|it| it.2.contains("froze")).unwrap().2).unwrap();
    assert_has(frozen["text"].as_str().unwrap(), &["&lt;!channel&gt; wait"]);
    assert_eq!(frozen["blocks"][0]["text"]["type"], "plain_text");
}
