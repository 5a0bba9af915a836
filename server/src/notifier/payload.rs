//! What a notification says, as a signed webhook and as a Slack message.

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use sha2::Sha256;
use sluice_model::notifications::NoticeKind;
use sluice_model::text::shorten;
use sluice_model::time::in_utc;
use sluice_store::DueNotice;
use sluice_store::api::Counts;
use uuid::Uuid;

/// The key that signs a webhook as the Standard Webhooks specification describes.
pub struct SigningKey(Hmac<Sha256>);

impl SigningKey {
    /// Takes a key as that specification writes it, `whsec_` and base64, or else any text.
    pub fn parse(secret: &str) -> Option<Self> {
        let key = match secret.strip_prefix("whsec_") {
            Some(encoded) => BASE64_STANDARD.decode(encoded).ok()?,
            None => secret.into(),
        };
        Hmac::new_from_slice(&key).ok().filter(|_| key.len() >= 16).map(Self)
    }

    pub(super) fn sign(&self, id: Uuid, timestamp: i64, body: &str) -> String {
        let mac = self.0.clone().chain_update(format!("{id}.{timestamp}.{body}"));
        format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes()))
    }
}

fn link(due: &DueNotice, public_url: &str) -> String {
    match (due.notice.run, due.notice.event) {
        (Some(run), _) => format!("{public_url}/runs/{run}"),
        (None, NoticeKind::Unlocked) => format!("{public_url}/locks"),
        (None, _) => format!("{public_url}/production"),
    }
}

/// The notification as one sentence of plain text.
fn sentence(DueNotice { notice, repo, mr, .. }: &DueNotice) -> String {
    let whole = if mr.is_some() { "a merge request" } else { "the default branch" };
    let project = shorten(notice.project.as_deref().unwrap_or(whole), 200);
    let by = notice.by.as_deref().unwrap_or_default();
    let to_stage = notice.stage.as_ref().map(|stage| format!(" to {stage}")).unwrap_or_default();
    let until = notice.until.map(|time| format!(" until {}", in_utc(time))).unwrap_or_default();
    let what = match notice.event {
        NoticeKind::PlanFailed => format!("❌ The plan of {project} failed"),
        NoticeKind::ApplySucceeded => format!("✅ Applied {project}"),
        NoticeKind::ApplyFailed => format!("❌ The apply of {project} failed"),
        NoticeKind::ApplyInterrupted => format!("🛑 The apply of {project} was interrupted"),
        NoticeKind::RolledBack => format!("↩️ Rolled back {project}"),
        NoticeKind::ProductionStopped => format!("🚦 The production queue is stopped by {project}"),
        NoticeKind::ProductionRestarted => {
            "🟢 The production queue is no longer stopped".to_owned()
        }
        NoticeKind::Frozen => format!("🧊 {by} froze applies{to_stage}{until}"),
        NoticeKind::Thawed => format!("🟢 Applies{to_stage} are thawed"),
        NoticeKind::Emergency => format!("🚨 {by} declared an emergency"),
        NoticeKind::Unlocked => format!("🔓 {by} freed a lock"),
        NoticeKind::ChangesPending => {
            format!("⚠️ {project} has changes on the default branch that are not applied")
        }
        NoticeKind::DriftFound => format!("⚠️ {project} has drifted"),
        NoticeKind::DriftCleared => format!("✅ {project} matches its code again"),
        NoticeKind::DriftFailed => format!("❌ The check for drift of {project} failed"),
    };
    let mut text = format!("{what} in {repo}");
    text.extend(notice.changes.map(|Counts { add, change, destroy }| match notice.event {
        NoticeKind::ChangesPending | NoticeKind::DriftFound => {
            format!(": {add} to add, {change} to change, {destroy} to destroy")
        }
        _ => format!(": {add} added, {change} changed, {destroy} destroyed"),
    }));
    text.extend(mr.as_ref().map(|mr| format!(" ({})", shorten(&mr.merge_request_title, 200))));
    text.extend(notice.reason.as_ref().map(|reason| format!(". Reason: {reason}")));
    text
}

pub fn webhook(due: &DueNotice, public_url: &str) -> Value {
    let DueNotice { notice, mr, .. } = due;
    json!({
        "type": notice.event,
        "timestamp": due.created_at,
        "data": {
            "text": sentence(due),
            "url": link(due, public_url),
            "repo": due.repo,
            "merge_request": mr.as_ref().map(|mr| mr.merge_request),
            "merge_request_url": mr.as_ref().map(|mr| &mr.merge_request_url),
            "project": notice.project,
            "run": notice.run,
            "changes": notice.changes,
            "by": notice.by,
            "reason": notice.reason,
            "stage": notice.stage,
            "until": notice.until,
        },
    })
}

/// Users' text goes in a plain block, and is escaped in the fallback, so that it can mention nobody.
pub fn slack(due: &DueNotice, public_url: &str) -> Value {
    let escape = |text: &str| text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let text = sentence(due);
    let link = format!("<{}|Open in Sluice>", escape(&link(due, public_url)));
    json!({
        "text": escape(&text),
        "mrkdwn": false,
        "blocks": [
            {"type": "section", "text": {"type": "plain_text", "text": text, "emoji": false}},
            {"type": "context", "elements": [{"type": "mrkdwn", "text": link}]},
        ],
    })
}
