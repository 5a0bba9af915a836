//! Delivers notifications, at least once.

mod payload;

use std::sync::Arc;
use std::time::Duration;

use axum::http::header;
use secrecy::{ExposeSecret, SecretString};
use sluice_model::notifications::{NoticeKind, Route};
use sluice_store::{Channel, DueNotice, Fault, Result};

pub use self::payload::SigningKey;
use crate::app::App;
use crate::dispatch::{contain, dispatch};

const TIMEOUT: Duration = Duration::from_secs(10);
/// With waits that double up to an hour, this is about a day.
const MAX_ATTEMPTS: i32 = 35;

pub struct Subscriber {
    /// The name under which its notifications wait.
    pub name: String,
    /// The URL is a secret, since it may hold a token, as Slack's does.
    pub url: SecretString,
    pub format: Format,
    pub events: Vec<NoticeKind>,
    pub route: Route,
}

pub enum Format {
    Signed(SigningKey),
    Slack,
}

impl Subscriber {
    fn wants(&self, due: &DueNotice) -> bool {
        let (notice, repo) = (&due.notice, format!("{}/{}", due.host, due.repo));
        self.name == due.subscriber
            && self.events.contains(&notice.event)
            && self.route.takes(&repo, notice.project.is_some(), notice.stage.as_deref())
    }
}

pub async fn run(app: &Arc<App>) {
    if app.settings.subscribers.is_empty() {
        return;
    }
    match sluice_forge::http_client(None) {
        Ok(http) => {
            let work = |due| deliver(app.clone(), http.clone(), due);
            dispatch(app, Channel::Notices, || app.store.next_notice(), work).await;
        }
        Err(error) => tracing::error!(%error, "no notification can be sent"),
    }
}

async fn deliver(app: Arc<App>, http: reqwest::Client, due: DueNotice) {
    let postpone = |fault| app.store.postpone_notice(due.id, Duration::from_secs(60), fault);
    contain(send_and_finish(&app, &http, &due), postpone).await;
}

async fn send_and_finish(app: &App, http: &reqwest::Client, due: &DueNotice) -> Result<()> {
    if let Some(subscriber) = app.settings.subscribers.iter().find(|it| it.wants(due))
        && let Err(SendError { why, retry_after }) =
            send(http, subscriber, due, &app.settings.url).await
    {
        if due.attempts < MAX_ATTEMPTS {
            tracing::warn!(to = due.subscriber, why, "a notification waits");
            let wait = retry_after.unwrap_or(0).max(1 << (due.attempts - 1).min(12)).min(3600);
            let fault = Fault::waiting(format!("the {} receiver failed: {why}", due.subscriber));
            return app.store.postpone_notice(due.id, Duration::from_secs(wait), fault).await;
        }
        tracing::error!(to = due.subscriber, why, "a notification is dropped");
    }
    app.store.delete_notice(due.id).await
}

/// Why a receiver did not take a notification.
struct SendError {
    why: String,
    /// The seconds of the receiver's `Retry-After`.
    retry_after: Option<u64>,
}

async fn send(
    http: &reqwest::Client,
    subscriber: &Subscriber,
    due: &DueNotice,
    public_url: &str,
) -> Result<(), SendError> {
    let request = http.post(subscriber.url.expose_secret()).timeout(TIMEOUT);
    let request = match &subscriber.format {
        Format::Slack => request.json(&payload::slack(due, public_url)),
        Format::Signed(key) => {
            let body = payload::webhook(due, public_url).to_string();
            let now = chrono::Utc::now().timestamp();
            request
                .header("webhook-id", due.id.to_string())
                .header("webhook-timestamp", now)
                .header("webhook-signature", key.sign(due.id, now, &body))
                .header(header::CONTENT_TYPE, "application/json")
                .body(body)
        }
    };
    let answer = request
        .send()
        .await
        .map_err(|error| SendError { why: error.without_url().to_string(), retry_after: None })?;
    if answer.status().is_success() {
        return Ok(());
    }
    let retry_after = answer
        .headers()
        .get(header::RETRY_AFTER)
        .and_then(|value| value.to_str().ok()?.parse().ok());
    Err(SendError { why: answer.status().to_string(), retry_after })
}
