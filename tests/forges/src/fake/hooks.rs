//! Webhooks: sent in the background, in order, once.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use hmac::{Hmac, KeyInit, Mac};
use sha2::Sha256;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::forge::{FakeForge, Note, Pipeline, PullIndex};
use super::{github, gitlab};

const TIMEOUT: Duration = Duration::from_secs(10);

pub enum Event<'a> {
    Push {
        branch: &'a str,
        before: &'a str,
        after: &'a str,
    },
    Pull(PullIndex, PullAction),
    Note(PullIndex, &'a Note, NoteAction),
    /// A pipeline, with its merge request unless it is a branch pipeline.
    Pipeline(&'a Pipeline, Option<PullIndex>),
    MergeGroup {
        git_ref: &'a str,
        commit: &'a str,
        parent: &'a str,
    },
}

impl Event<'_> {
    /// The name by which a webhook subscribes to the event.
    fn name(&self, is_gitlab: bool) -> &'static str {
        let (on_gitlab, on_github) = match self {
            Self::Push { .. } => ("push_events", "push"),
            Self::Pull(..) => ("merge_requests_events", "pull_request"),
            Self::Note(..) => ("note_events", "issue_comment"),
            Self::Pipeline(..) | Self::MergeGroup { .. } => ("pipeline_events", "merge_group"),
        };
        if is_gitlab { on_gitlab } else { on_github }
    }
}

pub enum PullAction {
    Opened,
    Pushed { before: String },
    Described { before: String },
    Retargeted { before: String },
    Ready,
    Closed,
    Reopened,
    Merged,
    Reviewed { approves: bool },
}

pub enum NoteAction {
    Created,
    Edited,
    Deleted,
}

#[derive(Clone)]
pub struct Hook {
    pub url: String,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

impl FakeForge {
    pub fn emit(&mut self, repo: usize, user: &str, event: &Event) {
        let Some(webhook) = &self.repos[repo].webhook else { return };
        let name = event.name(self.is_gitlab());
        if webhook.events.as_ref().is_some_and(|events| !events.iter().any(|it| it == name)) {
            return;
        }
        let hook = if self.is_gitlab() {
            gitlab::hook(self, webhook, repo, user, event)
        } else {
            Some(github::hook(self, webhook, repo, user, event))
        };
        if let Some(hook) = hook.filter(|_| !self.faults.drops_webhooks) {
            self.sent.push(hook.clone());
            match &mut self.faults.held_webhooks {
                Some(held) => held.push(hook),
                None => self.outbox.send(hook),
            }
        }
    }
}

/// The webhooks on their way.
pub struct Outbox {
    queue: UnboundedSender<Hook>,
    unanswered: Arc<AtomicUsize>,
}

impl Outbox {
    /// Also returns the task that delivers the webhooks.
    pub fn new() -> (Self, impl Future<Output = ()> + Send + 'static) {
        let (queue, hooks) = unbounded_channel();
        let unanswered = Arc::new(AtomicUsize::new(0));
        (Self { queue, unanswered: unanswered.clone() }, deliver(hooks, unanswered))
    }

    pub fn send(&self, hook: Hook) {
        self.unanswered.fetch_add(1, SeqCst);
        _ = self.queue.send(hook);
    }

    pub fn is_empty(&self) -> bool {
        self.unanswered.load(SeqCst) == 0
    }
}

async fn deliver(mut hooks: UnboundedReceiver<Hook>, unanswered: Arc<AtomicUsize>) {
    let client = crate::http_client();
    while let Some(hook) = hooks.recv().await {
        let mut request = client.post(hook.url).header("content-type", "application/json");
        for (name, value) in hook.headers {
            request = request.header(name, value);
        }
        _ = request.body(hook.body).timeout(TIMEOUT).send().await;
        unanswered.fetch_sub(1, SeqCst);
    }
}

pub fn hmac_sha256(key: &[u8], message: &str) -> Vec<u8> {
    let mac = Hmac::<Sha256>::new_from_slice(key).unwrap();
    mac.chain_update(message).finalize().into_bytes().to_vec()
}
