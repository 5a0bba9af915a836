//! The settings, and what every part of the server shares.

use std::sync::Arc;
use std::time::Duration;

use secrecy::SecretString;
use sluice_config::ServerConfig;
use sluice_forge::{Forge, OauthApp, SignIn, TokenStatus};
use sluice_model::forge::{ForgeKind, Repo};
use sluice_model::identity::{Audience, SubjectParts};
use sluice_model::text::repo_matches;
use sluice_store::{ForgeHost, RepoRecord, Store, Wakeups};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::access::RoleChecks;
use crate::inbox::batcher::Batcher;
use crate::metrics::Metrics;
use crate::notifier::Subscriber;
use crate::workers::AdvertisementCache;
use crate::workers::claims::IdleWorkers;

pub struct Settings {
    /// The address at which people reach Sluice, without a slash at the end.
    pub url: String,
    pub allowlist: Vec<String>,
    pub repos: ServerConfig,
    pub admin_token: Option<SecretString>,
    /// The secret for Atlantis's API.
    pub api_secret: Option<SecretString>,
    pub allows_api_apply: bool,
    /// Pools and their tokens. A pool may have several, to rotate them.
    pub pool_tokens: Vec<(String, SecretString)>,
    pub poll_interval: Duration,
    /// There is at most one forge of each kind.
    pub forges: Vec<Connection>,
    /// There is at most one subscriber of each format.
    pub subscribers: Vec<Subscriber>,
    /// A run gets an identity token for each audience.
    pub audiences: Vec<(Audience, SubjectParts)>,
    /// The `iss` of identity tokens, without a slash at the end.
    pub issuer: String,
    pub keep_logs: Duration,
    pub keep_plans: Duration,
}

impl Settings {
    pub(crate) fn pools(&self) -> Vec<&str> {
        self.pool_tokens.iter().map(|(pool, _)| pool.as_str()).collect()
    }

    /// What this server knows of its tokens for the forges.
    pub(crate) fn forge_tokens(&self) -> Vec<TokenStatus> {
        self.forges.iter().flat_map(|forge| forge.api.tokens()).collect()
    }

    pub(crate) fn allows(&self, host: &ForgeHost, repo: &Repo) -> bool {
        repo_matches(&self.allowlist, &format!("{}/{}", host.name, repo.path))
    }
}

/// A configured forge.
pub struct Connection {
    pub(crate) api: Arc<dyn Forge>,
    pub(crate) host: ForgeHost,
    /// The client that the git proxy uses.
    pub(crate) http: reqwest::Client,
    pub(crate) sign_in: Option<SignIn>,
}

impl Connection {
    pub fn open(
        settings: sluice_forge::Settings,
        oauth: Option<OauthApp>,
    ) -> Result<Self, sluice_forge::Error> {
        let name = settings.url.host_str().unwrap_or_default().to_owned();
        let host = ForgeHost { kind: settings.kind, name };
        let http = sluice_forge::http_client(settings.ca_pem.as_deref())?;
        let sign_in = oauth.map(|app| SignIn::new(&settings, app)).transpose()?;
        Ok(Self { api: sluice_forge::connect(settings)?, host, http, sign_in })
    }
}

pub struct App {
    pub settings: Settings,
    pub store: Store,
    pub wakeups: Wakeups,
    pub(crate) advertisements: AdvertisementCache,
    pub hosts: Vec<ForgeHost>,
    pub shutdown: CancellationToken,
    pub(crate) role_checks: RoleChecks,
    pub(crate) batcher: Batcher,
    pub(crate) metrics: Metrics,
    pub(crate) idle_workers: IdleWorkers,
    /// Limits how many requests hold whole states in memory at once.
    pub(crate) state_work: Semaphore,
}

impl App {
    pub fn new(settings: Settings, store: Store, shutdown: CancellationToken) -> Self {
        let hosts = settings.forges.iter().map(|forge| forge.host.clone()).collect();
        let store = store.with_subscribers(
            settings.subscribers.iter().map(|subscriber| subscriber.name.clone()).collect(),
        );
        Self {
            batcher: Batcher::start(store.clone()),
            metrics: Metrics::new(&settings),
            idle_workers: IdleWorkers::new(&settings),
            settings,
            store,
            wakeups: Wakeups::default(),
            advertisements: AdvertisementCache::default(),
            hosts,
            shutdown,
            role_checks: RoleChecks::default(),
            state_work: Semaphore::new(2),
        }
    }

    /// The dashboard's list of runs.
    pub(crate) fn runs_url(&self) -> String {
        format!("{}/runs", self.settings.url)
    }

    pub(crate) fn callback_url(&self, kind: ForgeKind) -> String {
        format!("{}/sign-in/{}/callback", self.settings.url, kind.as_str())
    }

    pub fn forge(&self, kind: ForgeKind) -> Option<&Connection> {
        self.settings.forges.iter().find(|forge| forge.host.kind == kind)
    }

    pub fn forge_of(&self, repo: &RepoRecord) -> Result<&Connection, sluice_forge::Error> {
        let ForgeHost { kind, name } = &repo.host;
        self.forge(*kind).filter(|connection| connection.host == repo.host).ok_or_else(|| {
            sluice_forge::Error::Unavailable(format!(
                "this server has no settings for {kind} at {name}"
            ))
        })
    }

    /// How long to wait after `error`, the latest of `failures`. A rate limit pauses every server.
    pub async fn back_off(
        &self,
        host: &ForgeHost,
        error: &sluice_forge::Error,
        failures: u32,
    ) -> sluice_store::Result<Duration> {
        if let sluice_forge::Error::RateLimited { retry_after, owner } = error {
            self.store.pause_forge(host.kind, owner.as_deref(), *retry_after).await?;
            // The pause itself holds the work up, so that the work goes on if it ends early.
            return Ok(Duration::from_secs(1));
        }
        Ok(sluice_store::back_off(failures))
    }
}
