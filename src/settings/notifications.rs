//! Who is notified, and of what.

use anyhow::{Context, ensure};
use secrecy::{ExposeSecret, SecretString};
use sluice_config::ServerConfig;
use sluice_model::notifications::{NoticeKind, Route};
use sluice_server::{Format, SigningKey, Subscriber};

use super::{secret, web_url};

const DEFAULT_EVENTS: &str = "apply_succeeded,apply_failed,apply_interrupted,rolled_back,\
    line_stopped,line_restarted,frozen,thawed,emergency,unlocked,changes_pending,\
    drift_found,drift_cleared,drift_failed";

#[derive(clap::Args)]
#[command(next_help_heading = "Notifications")]
pub struct NotifyArgs {
    /// A URL that receives each event as signed JSON
    #[arg(long, env = "SLUICE_NOTIFY_WEBHOOK_URL", value_name = "URL")]
    #[arg(value_parser = secret, hide_env_values = true, requires = "notify_webhook_secret")]
    notify_webhook_url: Option<SecretString>,
    /// The secret that signs the webhook's events, of at least 16 bytes
    #[arg(long, env = "SLUICE_NOTIFY_WEBHOOK_SECRET", value_name = "SECRET")]
    #[arg(value_parser = secret, hide_env_values = true, requires = "notify_webhook_url")]
    notify_webhook_secret: Option<SecretString>,
    /// An incoming webhook of Slack, or of another chat service that takes its format
    #[arg(long, env = "SLUICE_NOTIFY_SLACK_URL", value_name = "URL")]
    #[arg(value_parser = secret, hide_env_values = true)]
    notify_slack_url: Option<SecretString>,
    /// The events to send. plan_failed is also available, but is off by default
    #[arg(long, env = "SLUICE_NOTIFY_EVENTS", value_name = "EVENTS")]
    #[arg(value_delimiter = ',', value_parser = NoticeKind::parse, default_value = DEFAULT_EVENTS)]
    notify_events: Vec<NoticeKind>,
}

/// Each setting comes with its name, for an error. With a `secret`, the events are signed JSON.
fn destination(
    (url_setting, url): (&str, SecretString),
    secret: Option<(&str, SecretString)>,
) -> anyhow::Result<(SecretString, Format)> {
    ensure!(
        web_url(url.expose_secret()).is_ok(),
        "{url_setting} must start with https:// or http://"
    );
    let Some((setting, secret)) = secret else { return Ok((url, Format::Slack)) };
    let key = SigningKey::parse(secret.expose_secret()).with_context(|| {
        format!("{setting} must be at least 16 bytes, as text or as whsec_ and base64")
    })?;
    Ok((url, Format::Signed(key)))
}

fn variable(name: &str) -> anyhow::Result<(&str, SecretString)> {
    let value = std::env::var(name).ok().and_then(|value| secret(&value).ok());
    Ok((name, value.with_context(|| format!("{name} is not set. Give it to every server"))?))
}

impl NotifyArgs {
    /// The receivers of these settings, which get every repository's events, and those of `repos.yaml`.
    pub fn into_subscribers(self, config: &ServerConfig) -> anyhow::Result<Vec<Subscriber>> {
        let mut subscribers = Vec::new();
        let mut add = |name: &str, (url, format), events: Option<Vec<_>>, route| {
            let events = events.unwrap_or_else(|| self.notify_events.clone());
            subscribers.push(Subscriber { name: name.to_owned(), url, format, events, route });
        };
        if let Some((url, secret)) = self.notify_webhook_url.zip(self.notify_webhook_secret) {
            let secret = Some(("SLUICE_NOTIFY_WEBHOOK_SECRET", secret));
            add(
                "webhook",
                destination(("SLUICE_NOTIFY_WEBHOOK_URL", url), secret)?,
                None,
                Route::default(),
            );
        }
        if let Some(url) = self.notify_slack_url {
            add(
                "slack",
                destination(("SLUICE_NOTIFY_SLACK_URL", url), None)?,
                None,
                Route::default(),
            );
        }
        for receiver in config.receivers() {
            let read = || {
                let secret = receiver.secret_env.as_deref().map(variable).transpose()?;
                destination(variable(&receiver.url_env)?, secret)
            };
            let cannot = || format!("the receiver {} in repos.yaml cannot be used", receiver.name);
            let destination = read().with_context(cannot)?;
            add(&receiver.name, destination, receiver.events.clone(), receiver.route.clone());
        }
        Ok(subscribers)
    }
}
