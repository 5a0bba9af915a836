//! What a fake forge holds.

use std::collections::HashMap;
use std::path::PathBuf;

use chrono::{DateTime, SubsecRound, TimeDelta, Utc};

use super::control::Faults;
use super::hooks::{Hook, Outbox};
use super::merge_queue::QueueEntry;
use super::oauth::Oauth;
use super::quota::Quota;
use super::settings::{BotSettings, RepoSettings};
use crate::git::{attempt, git};
use crate::{ADMIN, BOT, Flavor, OUTSIDER, READER, REVIEWER, WRITER};

pub type Time = DateTime<Utc>;

/// A user's id is their index here, plus 101.
pub const USERS: [&str; 6] = [ADMIN, WRITER, REVIEWER, READER, BOT, OUTSIDER];

/// Who is in a new repository.
pub const MEMBERS: [(&str, Access); 5] = [
    (ADMIN, Access::Admin),
    (WRITER, Access::Write),
    (REVIEWER, Access::Write),
    (READER, Access::Read),
    (BOT, Access::Write),
];

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Access {
    /// Only GitLab has this role.
    Guest,
    Read,
    Write,
    Admin,
}

pub fn known_user(login: &str) -> &'static str {
    USERS.into_iter().find(|user| *user == login).expect("no such test user")
}

pub fn user_id(login: &str) -> u64 {
    101 + USERS.iter().position(|user| *user == login).expect("no such test user") as u64
}

/// A merge request, by its repository's index in the forge and its own index in the repository.
#[derive(Clone, Copy)]
pub struct PullIndex {
    pub repo: usize,
    pub pull: usize,
}

pub struct FakeForge {
    pub flavor: Flavor,
    pub url: String,
    pub dir: PathBuf,
    pub webhook_secret: String,
    pub tokens: Vec<Token>,
    pub oauth: Oauth,
    pub repos: Vec<Repo>,
    pub faults: Faults,
    pub bot: BotSettings,
    pub quota: Quota,
    /// GitHub: the manifests that people have confirmed, by the code that each got.
    pub manifests: HashMap<String, serde_json::Value>,
    pub quick_actions: Vec<String>,
    pub api_calls: usize,
    pub git_calls: usize,
    pub sent: Vec<Hook>,
    pub outbox: Outbox,
    pub last_id: u64,
    pub last_time: Time,
}

pub struct Token {
    pub text: String,
    pub expires: Option<Time>,
    /// For a GitHub App's token, the owner of its installation. Otherwise it is empty.
    pub owner: String,
    /// Whether the token is the admin's, and not the bot's.
    pub is_admins: bool,
}

pub struct Webhook {
    pub url: String,
    pub secret: String,
    /// The events that it sends, by the API's names. `None` stands for all.
    pub events: Option<Vec<String>>,
}

/// A check run on GitHub, from a job of a workflow or from another App.
#[derive(Clone)]
pub struct CheckRun {
    pub sha: String,
    pub name: &'static str,
    /// `None` until it ends.
    pub conclusion: Option<&'static str>,
    /// The repository and the path of its workflow's file.
    pub workflow: Option<(String, &'static str)>,
}

#[derive(Default)]
pub struct Repo {
    pub id: u64,
    pub path: String,
    pub dir: PathBuf,
    pub members: HashMap<&'static str, Access>,
    pub is_public: bool,
    pub fork_id: Option<u64>,
    pub webhook: Option<Webhook>,
    pub settings: RepoSettings,
    pub queue: Vec<QueueEntry>,
    pub check_runs: Vec<CheckRun>,
    pub required_statuses: Vec<String>,
    pub required_approvals: usize,
    pub only_squash: bool,
    /// Each branch's commit, as of the last push event.
    pub tips: HashMap<String, String>,
    pub pulls: Vec<Pull>,
    pub pipelines: Vec<Pipeline>,
    pub jobs: Vec<Job>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum PullState {
    Open,
    Closed,
    Merged,
}

pub struct Pull {
    pub number: u64,
    pub author: &'static str,
    pub description: String,
    pub labels: Vec<String>,
    pub source: String,
    pub target: String,
    pub from_fork: bool,
    pub draft: bool,
    pub state: PullState,
    pub created: Time,
    pub updated: Time,
    pub merged: Option<Time>,
    pub merged_by: Option<String>,
    /// Each head so far, and when it arrived.
    pub versions: Vec<(String, Time)>,
    /// The forge works out diffs and conflicts only after the first read.
    pub is_checked: bool,
    /// How many more fetches see the head ref as it was.
    pub ref_lag: Option<usize>,
    pub notes: Vec<Note>,
    pub reviews: Vec<Review>,
    pub head_pipeline: Option<u64>,
    /// GitLab: whether it joins the train once its pipeline has passed.
    pub waits_for_train: bool,
}

#[derive(Clone)]
pub struct Note {
    pub id: u64,
    pub author: String,
    pub body: String,
    pub system: bool,
    pub created: Time,
    pub updated: Time,
    pub reactions: Vec<String>,
}

pub struct Review {
    pub id: u64,
    pub user: String,
    pub approves: bool,
    pub commit: String,
    pub time: Time,
}

#[derive(Clone)]
pub struct Pipeline {
    pub id: u64,
    pub sha: String,
    pub git_ref: String,
    /// `external` if it was made only to hold a commit status.
    pub source: &'static str,
    /// For a merge request's own pipeline, the head that it is for. The API does not show this.
    pub source_sha: Option<String>,
    pub created: Time,
}

/// A commit status. On GitHub it has no pipeline.
#[derive(Clone, Default)]
pub struct Job {
    pub id: u64,
    pub pipeline: u64,
    pub sha: String,
    pub name: String,
    pub state: String,
    pub description: Option<String>,
    pub url: Option<String>,
    /// Whether the job was replaced by a later one of the same name.
    pub retried: bool,
}

impl FakeForge {
    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// The time in whole milliseconds. It is never the same twice.
    pub fn now(&mut self) -> Time {
        while Utc::now().trunc_subsecs(3) == self.last_time {
            std::thread::yield_now();
        }
        self.last_time = Utc::now().trunc_subsecs(3);
        self.last_time
    }

    pub fn is_gitlab(&self) -> bool {
        self.flavor == Flavor::Gitlab
    }

    pub fn issue_token(&mut self, prefix: &str, lifetime: Option<TimeDelta>) -> &mut Token {
        let text = format!("{prefix}{}", crate::random_hex());
        let expires = lifetime.map(|life| Utc::now() + life);
        self.tokens.push(Token { text, expires, owner: String::new(), is_admins: false });
        self.tokens.last_mut().unwrap()
    }

    pub fn has_token_expired(&self) -> bool {
        self.flavor != Flavor::GithubApp && self.bot.token_expires_at <= Utc::now()
    }

    pub fn valid_token(&self, text: &str) -> Option<&Token> {
        let is_valid = |token: &&Token| token.expires.is_none_or(|end| Utc::now() < end);
        let found = self.tokens.iter().find(|token| token.text == text).filter(is_valid);
        found.filter(|_| !self.has_token_expired())
    }

    pub fn find_repo(&self, path: &str) -> Option<usize> {
        self.repos.iter().position(|repo| repo.path.eq_ignore_ascii_case(path))
    }

    pub fn find_pull(&self, repo: usize, number: &str) -> Option<PullIndex> {
        let pull = self.repos[repo].pulls.iter().position(|p| p.number.to_string() == number)?;
        Some(PullIndex { repo, pull })
    }

    pub fn pull(&self, at: PullIndex) -> &Pull {
        &self.repos[at.repo].pulls[at.pull]
    }

    pub fn pull_mut(&mut self, at: PullIndex) -> &mut Pull {
        &mut self.repos[at.repo].pulls[at.pull]
    }

    pub fn pull_url(&self, repo: &str, number: u64) -> String {
        let kind = if self.is_gitlab() { "-/merge_requests" } else { "pull" };
        format!("{}/{repo}/{kind}/{number}", self.url)
    }
}

impl Repo {
    pub fn access(&self, user: &str) -> Option<Access> {
        self.members.get(user).copied()
    }

    pub fn owner(&self) -> &str {
        self.path.split('/').next().unwrap()
    }

    pub fn fork_dir(&self) -> PathBuf {
        self.dir.with_extension("fork")
    }

    /// The commit that `name` stands for.
    pub fn resolve(&self, name: &str) -> Option<String> {
        let args = ["rev-parse", "--verify", "--end-of-options", &format!("{name}^{{commit}}")];
        attempt(git(&self.dir).args(args), b"").ok()
    }

    /// The tree that a merge would produce, or `None` if there are conflicts.
    pub fn merged_tree(&self, pull: &Pull) -> Option<String> {
        let target = format!("refs/heads/{}", pull.target);
        attempt(git(&self.dir).args(["merge-tree", "--write-tree", &target, pull.head()]), b"").ok()
    }

    pub fn current_jobs(&self) -> impl Iterator<Item = &Job> {
        self.jobs.iter().filter(|job| !job.retried)
    }

    pub fn add_job(&mut self, job: Job) {
        for old in &mut self.jobs {
            old.retried |= (old.pipeline, &old.sha) == (job.pipeline, &job.sha)
                && old.name.eq_ignore_ascii_case(&job.name);
        }
        self.jobs.push(job);
    }

    /// Only `main` is protected.
    pub fn statuses_required_of(&self, pull: &Pull) -> &[String] {
        if pull.target == "main" { &self.required_statuses } else { &[] }
    }

    pub fn lacks_approvals(&self, pull: &Pull) -> bool {
        let counted =
            pull.latest_reviews().filter(|review| review.approves && review.user != READER);
        pull.target == "main" && counted.count() < self.required_approvals
    }
}

impl Pull {
    pub fn head(&self) -> &str {
        &self.versions.last().unwrap().0
    }

    pub fn note_mut(&mut self, id: &str) -> Option<&mut Note> {
        self.notes.iter_mut().find(|note| note.id.to_string() == id)
    }

    /// Each user's latest review.
    pub fn latest_reviews(&self) -> impl Iterator<Item = &Review> {
        USERS.iter().filter_map(|user| self.reviews.iter().rfind(|review| review.user == *user))
    }
}
