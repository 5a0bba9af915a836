//! Making a fake misbehave, and inspecting its state.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use chrono::Utc;

use super::forge::{FakeForge, PullIndex};
use super::hooks::Hook;

/// Calls that were on their way when a rate limit began are not held against the caller.
const GRACE: Duration = Duration::from_millis(300);

/// What a proxy in front of the forge does with a call.
#[derive(Clone, Copy, Debug)]
pub enum Interception {
    Answer(u16),
    /// The proxy holds the call for as long as the rule returns this.
    Stall,
}

type Rule = dyn FnMut(&str) -> Option<Interception> + Send;

#[derive(Default)]
pub struct Faults {
    pub rule: Option<Box<Rule>>,
    pub keeps_checking: bool,
    pub is_down: bool,
    pub loses_next_comment_response: bool,
    pub rejects_statuses: bool,
    pub rejects_comments: bool,
    pub drops_webhooks: bool,
    pub held_webhooks: Option<Vec<Hook>>,
    pub omits_approval_times: bool,
    pub next_ref_lag: Option<usize>,
    pub app_token_secs: Option<i64>,
    next_throttle: Option<Duration>,
    throttle: Option<(Instant, Duration)>,
    calls_while_throttled: usize,
}

impl Faults {
    /// The seconds that an API call which arrives now must wait, if any.
    pub fn throttled_for(&mut self) -> Option<u64> {
        if let Some(window) = self.next_throttle.take() {
            self.throttle = Some((Instant::now(), window));
        }
        let (start, window) = self.throttle?;
        let left = window.checked_sub(start.elapsed())?;
        self.calls_while_throttled += usize::from(start.elapsed() > GRACE);
        Some(left.as_secs_f64().ceil() as u64)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PipelineJob {
    pub pipeline: u64,
    pub git_ref: String,
    pub sha: String,
    pub name: String,
    pub state: String,
}

#[derive(Clone)]
pub struct FakeControl(Arc<Mutex<FakeForge>>);

impl FakeControl {
    /// Whether any repository has the branch.
    pub fn has_branch(&self, name: &str) -> bool {
        self.forge().repos.iter().any(|repo| repo.resolve(&format!("refs/heads/{name}")).is_some())
    }

    pub(super) fn new(forge: FakeForge) -> Self {
        Self(Arc::new(Mutex::new(forge)))
    }

    pub(super) fn forge(&self) -> MutexGuard<'_, FakeForge> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// API, OAuth and git calls get 503. The users' actions and their webhooks go on.
    pub fn set_down(&self, down: bool) {
        self.forge().faults.is_down = down;
    }

    /// `rule` sees each call as `METHOD path`, and replaces the rule before.
    pub fn intercept(&self, rule: impl FnMut(&str) -> Option<Interception> + Send + 'static) {
        self.forge().faults.rule = Some(Box::new(rule));
    }

    /// GitLab: whether a merge request can be merged stays undecided.
    pub fn keep_checking(&self, keeps_checking: bool) {
        self.forge().faults.keeps_checking = keeps_checking;
    }

    /// The next API call starts a rate-limit window.
    pub fn throttle_next(&self, retry_after_secs: u64) {
        self.forge().faults.next_throttle = Some(Duration::from_secs(retry_after_secs));
    }

    pub fn calls_while_throttled(&self) -> usize {
        self.forge().faults.calls_while_throttled
    }

    /// Stores the bot's next new comment, but answers 502.
    pub fn lose_next_comment_response(&self) {
        self.forge().faults.loses_next_comment_response = true;
    }

    /// GitLab only: the bot's comments and edits get 503.
    pub fn reject_comments(&self, reject: bool) {
        self.forge().faults.rejects_comments = reject;
    }

    /// The bot's statuses get 403.
    pub fn reject_statuses(&self, reject: bool) {
        self.forge().faults.rejects_statuses = reject;
    }

    pub(crate) fn is_sending_webhooks(&self) -> bool {
        !self.forge().outbox.is_empty()
    }

    pub fn drop_webhooks(&self, drop: bool) {
        self.forge().faults.drops_webhooks = drop;
    }

    /// Sends every webhook that was not dropped again, with the same delivery id.
    pub fn redeliver_all(&self) {
        self.redeliver_last(usize::MAX);
    }

    pub fn redeliver_last(&self, count: usize) {
        let forge = self.forge();
        let again = forge.sent.iter().skip(forge.sent.len().saturating_sub(count));
        again.for_each(|hook| forge.outbox.send(hook.clone()));
    }

    /// Holds webhooks back until it is turned off, and then sends the last one first.
    pub fn reverse_webhooks(&self, hold: bool) {
        let mut forge = self.forge();
        let held = std::mem::replace(&mut forge.faults.held_webhooks, hold.then(Vec::new));
        held.into_iter().flatten().rev().for_each(|hook| forge.outbox.send(hook));
    }

    /// After the next open or push, the head ref is missing or stale for that many git fetches.
    pub fn lag_head_ref(&self, fetches: usize) {
        self.forge().faults.next_ref_lag = Some(fetches);
    }

    pub fn api_calls(&self) -> usize {
        self.forge().api_calls
    }

    /// GitLab: the quick actions that the bot's notes have run, such as `/merge`.
    pub fn quick_actions(&self) -> Vec<String> {
        self.forge().quick_actions.clone()
    }

    /// GitLab: someone else's pipeline, in the repository that has the commit.
    pub fn add_pipeline(&self, sha: &str, git_ref: &str) -> u64 {
        let mut forge = self.forge();
        let repo = forge.repos.iter().position(|repo| repo.resolve(sha).is_some());
        forge.add_pipeline(repo.expect("no repository has that commit"), sha, git_ref, "push")
    }

    /// GitLab: a merged-results pipeline, for the newest merge request of the first repository.
    pub fn add_merged_results_pipeline(&self) -> u64 {
        let mut forge = self.forge();
        let pull = forge.repos[0].pulls.len() - 1;
        forge.add_merged_results_pipeline(PullIndex { repo: 0, pull })
    }

    /// GitLab: the jobs as the pipelines show them, so without those that a later one replaced.
    pub fn pipeline_jobs(&self) -> Vec<PipelineJob> {
        let forge = self.forge();
        let jobs = forge.repos.iter().flat_map(|repo| {
            repo.current_jobs().map(|job| PipelineJob {
                pipeline: job.pipeline,
                git_ref: repo.pipeline(job.pipeline).git_ref.clone(),
                sha: job.sha.clone(),
                name: job.name.clone(),
                state: job.state.clone(),
            })
        });
        jobs.collect()
    }

    /// GitLab: signs webhooks instead of sending the secret. Call it before `sluice_env`.
    pub fn use_signing_token(&self) {
        self.forge().webhook_secret =
            format!("whsec_{}", BASE64_STANDARD.encode(crate::random_hex()));
    }

    /// GitLab: leaves out `approved_at`, as older versions do.
    pub fn omit_approval_times(&self) {
        self.forge().faults.omits_approval_times = true;
    }

    /// GitHub App: how long new tokens last, instead of an hour.
    pub fn set_app_token_lifetime(&self, seconds: i64) {
        self.forge().faults.app_token_secs = Some(seconds);
    }

    /// GitLab and GitHub App: how long people's new access tokens last.
    pub fn set_grant_lifetime(&self, seconds: i64) {
        self.forge().oauth.token_secs = Some(seconds);
    }

    /// Expires people's access tokens so far, but not their refresh tokens.
    pub fn expire_grants(&self) {
        self.forge().oauth.grants.iter_mut().for_each(|grant| grant.expires = Some(Utc::now()));
    }

    /// Revokes every token that the bot has had so far.
    pub fn revoke_tokens(&self) {
        self.forge().tokens.iter_mut().for_each(|token| token.expires = Some(Utc::now()));
    }
}
