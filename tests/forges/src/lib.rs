//! Real Gitea, and stateful fakes of GitLab and GitHub, behind one API, so that one test runs on
//! all three. Every method panics on failure.

mod backend;
mod fake;
mod git;
mod gitea;
mod gitea_browser;
mod handles;

use std::sync::Arc;
use std::time::{Duration, Instant};

use backend::Backend;
pub use fake::{
    BotSettings, CheckRun, FakeControl, HalfMerged, Interception, MergeQueue, PipelineJob,
    RepoSettings,
};
pub use git::{Edit, delete, rename, run as run_git, write};
pub use handles::{TestMr, TestRepo};

pub const ADMIN: &str = "maintainer";
pub const WRITER: &str = "writer";
/// The reviewer has write access too.
pub const REVIEWER: &str = "reviewer";
pub const READER: &str = "reader";
/// The outsider has an account, but no access to any repository.
pub const OUTSIDER: &str = "outsider";
/// As a GitHub App, the bot's login is `sluice-bot[bot]`.
pub const BOT: &str = "sluice-bot";
/// A team or a group whose one person is the reviewer. On Gitea, [`TestRepo::add_team`] makes it.
pub const TEAM: &str = "infra";
/// On the fake GitHub, the id of the [`TEAM`].
pub const TEAM_ID: u64 = 31;
/// The password of every user on Gitea.
pub const PASSWORD: &str = "open-the-sluice-gate";

const TIMEOUT: Duration = Duration::from_secs(120);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flavor {
    Gitea,
    Gitlab,
    Github,
    GithubApp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// A running status counts as pending.
    Pending,
    Success,
    Failure,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Status {
    pub state: State,
    pub description: String,
    pub url: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BotComment {
    pub id: u64,
    pub body: String,
}

/// A forge as one test sees it. Each test starts its own.
pub struct TestForge {
    flavor: Flavor,
    backend: Arc<dyn Backend>,
    fake: Option<FakeControl>,
}

impl TestForge {
    /// Starts a new fake, or creates a new organisation in the one Gitea that the process shares.
    pub async fn start(flavor: Flavor) -> Self {
        match flavor {
            Flavor::Gitea => Self::gitea(&format!("acme-{}", &random_hex()[..8])).await,
            _ => Self::start_fake(flavor, false),
        }
    }

    /// Creates an organisation on Gitea. No other test may use its name.
    pub async fn gitea(organisation: &str) -> Self {
        Self {
            flavor: Flavor::Gitea,
            backend: Arc::new(gitea::Organisation::create(organisation).await),
            fake: None,
        }
    }

    /// A fake that speaks https, with a private CA.
    pub async fn start_tls(flavor: Flavor) -> Self {
        assert_ne!(flavor, Flavor::Gitea, "only the fakes speak TLS");
        Self::start_fake(flavor, true)
    }

    fn start_fake(flavor: Flavor, tls: bool) -> Self {
        let fake = fake::Fake::start(flavor, tls);
        Self { flavor, fake: Some(fake.control()), backend: Arc::new(fake) }
    }

    pub fn flavor(&self) -> Flavor {
        self.flavor
    }

    /// The forge's URL, without a slash at the end.
    pub fn url(&self) -> String {
        self.backend.url()
    }

    pub fn route(&self) -> &'static str {
        match self.flavor {
            Flavor::Gitea => "gitea",
            Flavor::Gitlab => "gitlab",
            Flavor::Github | Flavor::GithubApp => "github",
        }
    }

    /// The `SLUICE_<FORGE>_*` variables that connect Sluice to this forge.
    pub fn sluice_env(&self) -> Vec<(String, String)> {
        self.variables([("URL", self.url())].into_iter().chain(self.backend.settings()))
    }

    /// Registers an OAuth application, and returns the variables that name it to Sluice.
    pub async fn oauth_env(&self, callback: &str) -> Vec<(String, String)> {
        let (id, secret) = self.backend.register_app(callback).await;
        self.variables([("OAUTH_CLIENT_ID", id), ("OAUTH_CLIENT_SECRET", secret)].into_iter())
    }

    fn variables(
        &self,
        settings: impl Iterator<Item = (&'static str, String)>,
    ) -> Vec<(String, String)> {
        let forge = self.route().to_uppercase();
        settings.map(|(name, value)| (format!("SLUICE_{forge}_{name}"), value)).collect()
    }

    /// Logs in and agrees, as `user` would in a browser. Returns the URL that the forge redirects
    /// to, unfollowed.
    pub async fn authorize(&self, user: &str, authorize_url: &str) -> String {
        self.backend.authorize(user, authorize_url).await
    }

    /// As `user`, takes back what they granted this test's applications.
    pub async fn revoke_grants(&self, user: &str) {
        self.backend.revoke_grants(user).await;
    }

    /// A user without access whom no other test shares. Each test has one.
    pub async fn spare_user(&self) -> String {
        self.backend.spare_user().await
    }

    /// Suspends the account. On Gitea, only that of the [`TestForge::spare_user`].
    pub async fn block(&self, user: &str) {
        self.backend.block(user).await;
    }

    /// Empty private repositories, outside the allowlist, that the [`TestForge::spare_user`] owns.
    pub async fn create_own_repos(&self, user: &str, count: usize) {
        self.backend.create_own_repos(user, count).await;
    }

    /// An allowlist that admits this test's repositories only.
    pub fn allowlist(&self) -> String {
        format!("127.0.0.1/{}/*", self.backend.owner())
    }

    /// Every token that the bot has had so far.
    pub fn secrets(&self) -> Vec<String> {
        self.backend.secrets()
    }

    /// On Gitea, another token of the bot's.
    pub async fn bot_token_with(&self, scopes: &[&str]) -> String {
        self.backend.bot_token_with(scopes).await
    }

    /// A private repository with the branch `main`, in which the five users have their roles.
    pub async fn create_repo(&self, name: &str, files: &[(&str, &str)]) -> TestRepo {
        TestRepo::create(self.backend.clone(), name, files).await
    }

    pub fn fake(&self) -> &FakeControl {
        self.fake.as_ref().expect("Gitea is real and has no controls")
    }

    /// Whether a webhook is on its way. Only a fake can tell.
    pub fn is_sending_webhooks(&self) -> bool {
        self.fake.as_ref().is_some_and(FakeControl::is_sending_webhooks)
    }
}

/// Repeats `ask` until it returns a value.
async fn eventually<T, F: Future<Output = Option<T>>>(what: &str, mut ask: impl FnMut() -> F) -> T {
    let started = Instant::now();
    loop {
        if let Some(answer) = ask().await {
            return answer;
        }
        assert!(started.elapsed() < TIMEOUT, "gave up waiting for {what}");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

fn random_hex() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

fn http_client() -> reqwest::Client {
    http_builder().build().unwrap()
}

fn http_builder() -> reqwest::ClientBuilder {
    // Connections are not pooled, since a connection belongs to the runtime that made it.
    let builder = reqwest::Client::builder().no_proxy().pool_max_idle_per_host(0);
    builder.tls_certs_only([]).timeout(TIMEOUT)
}
