//! A server's settings.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::builder::BoolishValueParser;
use secrecy::{ExposeSecret, SecretString};
use sluice_config::ServerConfig;
use sluice_model::identity::{Audience, SubjectParts};
use sluice_server::Tls;
use url::Url;

use super::forges::ForgeArgs;
use super::notifications::NotifyArgs;
use super::{
    as_error, check_token, duration, read_file, retention, secret, web_url, without_slash,
};
use crate::atlantis::{self, Flags};

#[derive(clap::Args, Default)]
pub struct DatabaseArgs {
    /// The URL of the Postgres database
    #[arg(long, env = "DATABASE_URL", value_name = "URL", value_parser = secret)]
    #[arg(hide_env_values = true)]
    pub database_url: Option<SecretString>,
    /// The key that encrypts state, plans and logs: 32 bytes, as from `openssl rand -hex 32`
    #[arg(long, env = "SLUICE_MASTER_KEY", value_name = "KEY", value_parser = secret)]
    #[arg(hide_env_values = true)]
    pub master_key: Option<SecretString>,
    /// More master keys, separated by commas, that are used only to decrypt during a key rotation
    #[arg(long, env = "SLUICE_MASTER_KEY_FALLBACKS", value_name = "KEYS", value_parser = secret)]
    #[arg(hide_env_values = true)]
    pub master_key_fallbacks: Option<SecretString>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Server")]
pub struct ServerArgs {
    /// The address to listen on
    #[arg(long, env = "SLUICE_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1:4141")]
    pub listen: SocketAddr,
    /// A certificate chain in PEM, with which the listener speaks TLS. It is read again when it
    /// changes
    #[arg(long, env = "SLUICE_TLS_CERT_FILE", value_name = "FILE")]
    tls_cert_file: Option<PathBuf>,
    /// The certificate's private key in PEM
    #[arg(long, env = "SLUICE_TLS_KEY_FILE", value_name = "FILE")]
    tls_key_file: Option<PathBuf>,
    /// The address for Prometheus's /metrics, which is served without authentication
    #[arg(long, env = "SLUICE_METRICS_LISTEN", value_name = "ADDRESS")]
    pub metrics_listen: Option<SocketAddr>,
    /// The URL at which people reach Sluice, for links in comments [default: the --listen address]
    #[arg(long, env = "SLUICE_URL", value_parser = web_url)]
    url: Option<Url>,
    #[command(flatten)]
    pub database: DatabaseArgs,
    /// A token that signs in to the dashboard and the API as an admin of every repository
    #[arg(long, env = "SLUICE_ADMIN_TOKEN", value_name = "TOKEN", value_parser = secret)]
    #[arg(hide_env_values = true)]
    pub admin_token: Option<SecretString>,
    /// Each pool of workers and its token: default=TOKEN,prod=TOKEN
    #[arg(long, env = "SLUICE_POOL_TOKENS", value_name = "PAIRS", value_parser = secret)]
    #[arg(hide_env_values = true)]
    pool_tokens: Option<SecretString>,
    /// The repositories to serve, as host/owner/repo; `*` matches anything, and `!` excludes
    #[arg(long, env = "SLUICE_REPO_ALLOWLIST", value_name = "PATTERNS", value_delimiter = ',')]
    repo_allowlist: Vec<String>,
    /// The operator's rules for repositories (repos.yaml)
    #[arg(long, env = "SLUICE_REPO_CONFIG", value_name = "FILE")]
    repo_config: Option<PathBuf>,
    /// How often to poll the forge for missed webhooks, in each repository with an open merge
    /// request
    #[arg(long, env = "SLUICE_POLL_INTERVAL", value_name = "TIME", value_parser = duration)]
    #[arg(default_value = "60s")]
    poll_interval: Duration,
    /// How long a run's log is kept, once its merge request has ended
    #[arg(long, env = "SLUICE_KEEP_LOGS", value_name = "TIME")]
    #[arg(value_parser = retention, default_value = "90d")]
    keep_logs: Duration,
    /// How long a saved plan can be applied
    #[arg(long, env = "SLUICE_KEEP_PLANS", value_name = "TIME")]
    #[arg(value_parser = retention, default_value = "30d")]
    keep_plans: Duration,
    /// Give each run a short-lived OIDC token for each of these audiences: aws, azure,
    /// gcp=PROVIDER, or NAME=AUDIENCE
    #[arg(long, env = "SLUICE_OIDC_AUDIENCES", value_name = "LIST", value_delimiter = ',')]
    oidc_audiences: Vec<String>,
    /// The parts of the subject, for each audience that should not have them all:
    /// azure=repo:pool:stage:phase
    #[arg(long, env = "SLUICE_OIDC_SUBJECTS", value_name = "LIST", value_delimiter = ',')]
    oidc_subjects: Vec<String>,
    /// The URL at which cloud providers find Sluice's /.well-known documents [default: SLUICE_URL]
    #[arg(long, env = "SLUICE_OIDC_ISSUER", value_name = "URL", value_parser = web_url)]
    oidc_issuer: Option<Url>,
    /// Another word that starts a command, such as `atlantis`. Commands must then start with it or
    /// with `sluice`
    #[arg(long, env = "SLUICE_COMMAND_NAME", value_name = "WORD", value_parser = word)]
    command_name: Option<String>,
    /// The name of the commit statuses, in place of `sluice`. Setting it also gives each project
    /// its own status
    #[arg(long, env = "SLUICE_STATUS_NAME", value_name = "NAME", value_parser = status_name)]
    status_name: Option<String>,
    /// The secret for Atlantis's /api/plan, /api/apply and /api/locks
    #[arg(long, env = "SLUICE_API_SECRET", value_name = "SECRET", value_parser = secret)]
    #[arg(hide_env_values = true)]
    api_secret: Option<SecretString>,
    /// Let /api/apply apply plans that nobody has read
    #[arg(long, env = "SLUICE_ALLOW_API_APPLY", value_parser = BoolishValueParser::new())]
    allow_api_apply: bool,
    /// Let a workflow apply something other than the plan that was shown
    #[arg(long, env = "SLUICE_ALLOW_UNSAVED_PLANS", value_parser = BoolishValueParser::new())]
    allow_unsaved_plans: bool,
    /// Take the rules from the ATLANTIS_* variables. `atlantis server` passes this flag
    #[arg(long, hide = true)]
    atlantis: bool,
    #[command(flatten)]
    forges: ForgeArgs,
    #[command(flatten)]
    notify: NotifyArgs,
}

fn word(text: &str) -> Result<String, String> {
    let is_word = (1..=30).contains(&text.len())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./".contains(c));
    is_word.then(|| text.to_lowercase()).ok_or_else(|| {
        "give one word of up to 30 letters, digits, `-`, `_`, `.` and `/`".to_owned()
    })
}

fn status_name(text: &str) -> Result<String, String> {
    let name =
        Some(text.trim()).filter(|name| (1..=100).contains(&name.len()) && !name.contains(": "));
    name.map(str::to_owned).ok_or_else(|| "give up to 100 characters, without `: `".to_owned())
}

fn audiences(entries: &[String]) -> anyhow::Result<Vec<Audience>> {
    let mut audiences: Vec<Audience> = Vec::new();
    for entry in entries.iter().filter(|entry| !entry.trim().is_empty()) {
        let audience = Audience::parse(entry)
            .map_err(|fix| anyhow::anyhow!("SLUICE_OIDC_AUDIENCES has `{entry}`: {fix}"))?;
        let is_new = audiences.iter().all(|other| other.name != audience.name);
        ensure!(
            is_new,
            "SLUICE_OIDC_AUDIENCES names {} twice. Give each its own name",
            audience.name
        );
        audiences.push(audience);
    }
    Ok(audiences)
}

fn with_subjects(
    audiences: Vec<Audience>,
    entries: &[String],
) -> anyhow::Result<Vec<(Audience, SubjectParts)>> {
    let mut all = Vec::from_iter(audiences.into_iter().map(|it| (it, SubjectParts::ALL)));
    for entry in entries.iter().filter(|entry| !entry.trim().is_empty()) {
        let wrong = |fix: &str| anyhow::anyhow!("SLUICE_OIDC_SUBJECTS has `{entry}`: {fix}");
        let (name, parts) = entry.split_once('=').unwrap_or((entry, ""));
        let named = all.iter_mut().find(|(it, _)| it.name.eq_ignore_ascii_case(name.trim()));
        let named = named.ok_or_else(|| wrong("start it with a name in SLUICE_OIDC_AUDIENCES"))?;
        named.1 = SubjectParts::parse(parts).map_err(|fix| wrong(&fix))?;
    }
    Ok(all)
}

impl ServerArgs {
    /// The listener's certificate, if it is to speak TLS.
    pub fn tls(&self) -> anyhow::Result<Option<Tls>> {
        match (self.tls_cert_file.clone(), self.tls_key_file.clone()) {
            (Some(certificate), Some(key)) => Tls::open(certificate, key).map(Some),
            (None, None) => Ok(None),
            _ => anyhow::bail!(
                "only one of SLUICE_TLS_CERT_FILE and SLUICE_TLS_KEY_FILE is set. Set both for \
                 TLS, or neither"
            ),
        }
    }

    /// `address` is where the server really listens.
    pub fn into_settings(self, address: SocketAddr) -> anyhow::Result<sluice_server::Settings> {
        let forges = self.forges.connect()?;
        let allowlist: Vec<_> = self
            .repo_allowlist
            .iter()
            .map(|pattern| pattern.trim().to_owned())
            .filter(|pattern| !pattern.is_empty())
            .collect();
        ensure!(
            !allowlist.is_empty(),
            "SLUICE_REPO_ALLOWLIST is not set. Name the repositories that may run code \
             here, as in github.com/acme/*"
        );
        if let Some(pattern) = allowlist.iter().find(|pattern| pattern.contains(':')) {
            anyhow::bail!(
                "SLUICE_REPO_ALLOWLIST has `{pattern}`, which would never match. Write \
                 host/owner/repo, with no scheme and no port"
            );
        }
        let pairs = self.pool_tokens.iter().flat_map(|pairs| pairs.expose_secret().split(','));
        let pool_tokens = pairs.map(|pair| {
            pair.split_once('=')
                .and_then(|(pool, token)| Some((pool.trim().to_owned(), secret(token).ok()?)))
        });
        let pool_tokens: Vec<(String, SecretString)> = pool_tokens
            .collect::<Option<_>>()
            .context("SLUICE_POOL_TOKENS must be pairs such as default=TOKEN,prod=TOKEN")?;
        for (pool, token) in &pool_tokens {
            check_token(&format!("the token of the pool {pool} in SLUICE_POOL_TOKENS"), token)?;
        }
        if let Some(token) = &self.admin_token {
            check_token("SLUICE_ADMIN_TOKEN", token)?;
        }
        if let Some(secret) = &self.api_secret {
            check_token("SLUICE_API_SECRET", secret)?;
        }
        let mut repos = if self.atlantis {
            atlantis::repos(
                &Flags::read(&[], &atlantis::environment())?,
                self.repo_config.as_deref(),
            )?
        } else {
            read_repo_config(self.repo_config.as_deref())?
        };
        let base = repos.base();
        base.command_settings.command_name = self.command_name;
        base.command_settings.status_name = self.status_name;
        base.allow_unsaved_plans = self.allow_unsaved_plans;
        let scheme = if self.tls_cert_file.is_some() { "https" } else { "http" };
        let url = self.url.as_ref().map_or_else(|| format!("{scheme}://{address}"), without_slash);
        Ok(sluice_server::Settings {
            issuer: self.oidc_issuer.as_ref().map_or_else(|| url.clone(), without_slash),
            url,
            audiences: with_subjects(audiences(&self.oidc_audiences)?, &self.oidc_subjects)?,
            keep_logs: self.keep_logs,
            keep_plans: self.keep_plans,
            allowlist,
            subscribers: self.notify.into_subscribers(&repos)?,
            repos,
            api_secret: self.api_secret,
            allows_api_apply: self.allow_api_apply,
            admin_token: self.admin_token,
            pool_tokens,
            poll_interval: self.poll_interval,
            forges,
        })
    }
}

pub fn read_repo_config(file: Option<&Path>) -> anyhow::Result<ServerConfig> {
    let Some(file) = file else { return Ok(ServerConfig::default()) };
    ServerConfig::parse(&file.display().to_string(), &read_file(file, "SLUICE_REPO_CONFIG")?)
        .map_err(as_error)
}
