//! Stateful fakes of GitLab and GitHub Enterprise that follow those services' docs, serve real git
//! and really merge. The bot comes in over HTTP; the test's users act on the state directly.

mod actions;
mod admin;
mod call;
mod control;
mod forge;
mod github;
mod gitlab;
mod hooks;
mod merge_queue;
mod oauth;
mod quota;
mod server;
mod settings;
mod smart_http;

use std::fs;
use std::net::TcpListener;
use std::sync::MutexGuard;

use async_trait::async_trait;
use tempfile::TempDir;
use tokio::sync::oneshot;

pub use self::control::{FakeControl, Interception, PipelineJob};
pub use self::forge::CheckRun;
use self::forge::{
    Access, FakeForge, Job, MEMBERS, PullIndex, PullState, Repo, Webhook, known_user,
};
use self::hooks::PullAction;
pub use self::settings::{BotSettings, HalfMerged, MergeQueue, RepoSettings};
use crate::backend::{Backend, Change, NewMergeRequest};
use crate::git::{Remote, init_bare};
use crate::{ADMIN, BOT, BotComment, Flavor, OUTSIDER, READER, State, Status, WRITER, random_hex};

pub struct Fake {
    control: FakeControl,
    settings: Vec<(&'static str, String)>,
    _stops_server: oneshot::Sender<()>,
    _dir: TempDir,
}

impl Fake {
    pub fn start(flavor: Flavor, tls: bool) -> Self {
        let dir = TempDir::with_prefix("sluice-test-fake-").unwrap();
        let file = |name: &str, text: &str| {
            fs::write(dir.path().join(name), text).unwrap();
            dir.path().join(name).to_str().unwrap().to_owned()
        };
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let scheme = if tls { "https" } else { "http" };
        let prefix = if flavor == Flavor::Gitlab { gitlab::PREFIX } else { "" };
        let (outbox, deliveries) = hooks::Outbox::new();
        let mut forge = FakeForge {
            flavor,
            url: format!("{scheme}://{}{prefix}", listener.local_addr().unwrap()),
            dir: dir.path().to_owned(),
            webhook_secret: random_hex(),
            tokens: Vec::new(),
            oauth: Default::default(),
            repos: Vec::new(),
            faults: Default::default(),
            bot: BotSettings::new(flavor == Flavor::Gitlab),
            quota: Default::default(),
            manifests: Default::default(),
            quick_actions: Vec::new(),
            api_calls: 0,
            git_calls: 0,
            sent: Vec::new(),
            outbox,
            // Ids start above 32 bits, as GitHub's do.
            last_id: 5_000_000_000,
            last_time: Default::default(),
        };
        let mut settings = match flavor {
            Flavor::GithubApp => vec![
                ("APP_ID", github::APP_ID.to_string()),
                ("APP_KEY_FILE", file("app.pem", &github::app_key_pem())),
            ],
            Flavor::Gitlab => vec![("TOKEN", forge.issue_token("glpat-", None).text.clone())],
            _ => vec![("TOKEN", forge.issue_token("ghp_", None).text.clone())],
        };
        let (ca_pem, acceptor) = tls.then(server::private_ca).unzip();
        settings.extend(ca_pem.map(|pem| ("CA_FILE", file("ca.pem", &pem))));
        let control = FakeControl::new(forge);
        let stop = server::spawn(listener, acceptor, control.clone(), deliveries);
        Self { control, settings, _stops_server: stop, _dir: dir }
    }

    pub fn control(&self) -> FakeControl {
        self.control.clone()
    }

    fn repo(&self, path: &str) -> (MutexGuard<'_, FakeForge>, usize) {
        let forge = self.control.forge();
        let repo = forge.find_repo(path).unwrap();
        (forge, repo)
    }

    fn with_repo<T>(&self, path: &str, act: impl FnOnce(&mut Repo) -> T) -> T {
        let (mut forge, repo) = self.repo(path);
        act(&mut forge.repos[repo])
    }

    fn pull(&self, path: &str, number: u64) -> (MutexGuard<'_, FakeForge>, PullIndex) {
        let (forge, repo) = self.repo(path);
        let at = forge.find_pull(repo, &number.to_string()).unwrap();
        (forge, at)
    }
}

fn local(dir: &std::path::Path) -> Remote {
    Remote { url: dir.to_str().unwrap().to_owned(), token: None }
}

#[async_trait]
impl Backend for Fake {
    fn url(&self) -> String {
        self.control.forge().url.clone()
    }

    fn owner(&self) -> String {
        if self.control.forge().is_gitlab() { "acme/plat/net" } else { "acme" }.to_owned()
    }

    fn settings(&self) -> Vec<(&'static str, String)> {
        let secret = ("WEBHOOK_SECRET", self.control.forge().webhook_secret.clone());
        self.settings.iter().cloned().chain([secret]).collect()
    }

    fn secrets(&self) -> Vec<String> {
        self.control.forge().tokens.iter().map(|token| token.text.clone()).collect()
    }

    fn mr_url(&self, repo: &str, number: u64) -> String {
        self.control.forge().pull_url(repo, number)
    }

    fn remote(&self, repo: &str, _: &str) -> Remote {
        self.with_repo(repo, |repo| local(&repo.dir))
    }

    async fn register_app(&self, callback: &str) -> (String, String) {
        self.control.forge().oauth.register(callback)
    }

    async fn authorize(&self, user: &str, url: &str) -> String {
        oauth::authorize(&mut self.control.forge(), user, url)
    }

    async fn revoke_grants(&self, user: &str) {
        self.control.forge().oauth.grants.retain(|grant| grant.consent.user != user);
    }

    async fn spare_user(&self) -> String {
        OUTSIDER.into()
    }

    async fn block(&self, user: &str) {
        self.control.forge().oauth.blocked.insert(user.into());
    }

    async fn create_own_repos(&self, user: &str, count: usize) {
        let mut forge = self.control.forge();
        for number in 0..count {
            let (id, path) = (forge.next_id(), format!("{user}/own-{number}"));
            let members = [(known_user(user), Access::Admin)].into();
            forge.repos.push(Repo { id, path, members, ..Repo::default() });
        }
    }

    async fn create_repo(&self, name: &str) {
        let path = format!("{}/{name}", self.owner());
        let mut forge = self.control.forge();
        assert!(forge.find_repo(&path).is_none(), "{path} exists");
        let id = forge.next_id();
        let dir = forge.dir.join(format!("{id}.git"));
        init_bare(&dir);
        forge.repos.push(Repo { id, path, dir, members: MEMBERS.into(), ..Repo::default() });
    }

    async fn make_public(&self, repo: &str) {
        self.with_repo(repo, |repo| repo.is_public = true);
    }

    async fn add_guest(&self, repo: &str, user: &str) {
        assert!(self.control.forge().is_gitlab(), "on GitHub every member may read the code");
        self.with_repo(repo, |repo| repo.members.insert(known_user(user), Access::Guest));
    }

    async fn remove_member(&self, repo: &str, user: &str) {
        self.with_repo(repo, |repo| repo.members.remove(user));
    }

    async fn fork(&self, repo: &str) -> Remote {
        let (mut forge, repo) = self.repo(repo);
        let dir = forge.repos[repo].fork_dir();
        if forge.repos[repo].fork_id.is_none() {
            forge.repos[repo].fork_id = Some(forge.next_id());
            init_bare(&dir);
        }
        local(&dir)
    }

    async fn delete_fork(&self, repo: &str) {
        self.with_repo(repo, |repo| repo.fork_id = None);
    }

    async fn pushed(&self, repo: &str, branch: &str, to_fork: bool) {
        let (mut forge, repo) = self.repo(repo);
        forge.pushed(repo, branch, to_fork, if to_fork { READER } else { WRITER });
    }

    async fn set_webhook(&self, repo: &str, url: Option<&str>) {
        let secret = self.control.forge().webhook_secret.clone();
        let webhook = url.map(|url| Webhook { url: url.to_owned(), secret, events: None });
        self.with_repo(repo, |repo| repo.webhook = webhook);
    }

    async fn require_statuses(&self, repo: &str, names: &[&str]) {
        let (mut forge, repo) = self.repo(repo);
        forge.repos[repo].required_statuses = names.iter().map(ToString::to_string).collect();
        if forge.is_gitlab() {
            (0..forge.repos[repo].pulls.len())
                .for_each(|pull| forge.start_ci(PullIndex { repo, pull }));
        }
    }

    async fn require_approvals(&self, repo: &str, count: usize) {
        self.with_repo(repo, |repo| repo.required_approvals = count);
    }

    async fn allow_only_squash(&self, repo: &str) {
        self.with_repo(repo, |repo| repo.only_squash = true);
    }

    async fn post_status(&self, repo: &str, sha: &str, name: &str, state: State) {
        let (mut forge, repo) = self.repo(repo);
        let state = match state {
            State::Pending => "pending",
            State::Success => "success",
            State::Failure if forge.is_gitlab() => "failed",
            State::Failure => "failure",
        };
        let pipeline = if forge.is_gitlab() { forge.pipeline_for(repo, sha) } else { 0 };
        let (id, sha, name, state) = (forge.next_id(), sha.into(), name.into(), state.into());
        forge.repos[repo].add_job(Job { id, pipeline, sha, name, state, ..Job::default() });
        forge.follow_statuses(repo);
    }

    async fn open(&self, repo: &str, new_mr: &NewMergeRequest) -> u64 {
        let (mut forge, repo) = self.repo(repo);
        forge.open(repo, new_mr)
    }

    async fn head(&self, repo: &str, number: u64) -> String {
        let (forge, at) = self.pull(repo, number);
        forge.pull(at).head().to_owned()
    }

    async fn is_merged(&self, repo: &str, number: u64) -> bool {
        let (forge, at) = self.pull(repo, number);
        forge.pull(at).state == PullState::Merged
    }

    async fn change(&self, repo: &str, number: u64, change: Change<'_>) {
        use std::mem::replace;
        let (mut forge, at) = self.pull(repo, number);
        let pull = forge.pull_mut(at);
        let action = match change {
            Change::Description(text) => {
                PullAction::Described { before: replace(&mut pull.description, text.into()) }
            }
            Change::Target(branch) => {
                pull.is_checked = false;
                PullAction::Retargeted { before: replace(&mut pull.target, branch.into()) }
            }
            Change::Label(name) => return pull.labels.push(name.into()),
            Change::Ready => {
                pull.draft = false;
                PullAction::Ready
            }
            Change::Close => {
                pull.state = PullState::Closed;
                PullAction::Closed
            }
            Change::Reopen => {
                pull.state = PullState::Open;
                forge.follow_source(at);
                PullAction::Reopened
            }
            Change::Merge => {
                forge.merge(at, ADMIN, false);
                return;
            }
        };
        forge.emit_pull_event(at, ADMIN, action);
    }

    async fn review(&self, repo: &str, number: u64, user: &str, approves: bool) {
        let (mut forge, at) = self.pull(repo, number);
        forge.review(at, user, approves);
    }

    async fn status(&self, repo: &str, number: u64, name: &str) -> Option<Status> {
        let (forge, at) = self.pull(repo, number);
        let jobs = forge.repos[at.repo].current_jobs();
        let pull = forge.pull(at);
        let jobs = jobs.filter(|job| job.sha == pull.head() && job.name == name);
        let job = jobs.max_by_key(|job| Some(job.pipeline) == pull.head_pipeline)?;
        let state = match job.state.as_str() {
            // Sluice cancels a GitLab job only to replace it with a pending one.
            "pending" | "running" | "canceled" => State::Pending,
            "success" => State::Success,
            _ => State::Failure,
        };
        let description = job.description.clone().unwrap_or_default();
        Some(Status { state, description, url: job.url.clone() })
    }

    async fn comment(&self, repo: &str, number: u64, user: &str, body: &str) -> u64 {
        let (mut forge, at) = self.pull(repo, number);
        forge.add_note(at, user, body).id
    }

    async fn edit_comment(&self, repo: &str, number: u64, id: u64, body: &str) {
        let (mut forge, at) = self.pull(repo, number);
        forge.edit_note(at, &id.to_string(), body).expect("no such comment");
    }

    async fn delete_comment(&self, repo: &str, number: u64, id: u64) {
        let (mut forge, at) = self.pull(repo, number);
        forge.delete_note(at, id);
    }

    async fn bot_comments(&self, repo: &str, number: u64) -> Vec<BotComment> {
        let (forge, at) = self.pull(repo, number);
        let own = forge.pull(at).notes.iter().filter(|note| note.author == BOT && !note.system);
        own.map(|note| BotComment { id: note.id, body: note.body.clone() }).collect()
    }

    async fn reactions(&self, repo: &str, number: u64, comment: u64) -> usize {
        let (mut forge, at) = self.pull(repo, number);
        forge.pull_mut(at).note_mut(&comment.to_string()).expect("no such comment").reactions.len()
    }
}
