//! The client for provider registries, module registries and network mirrors.

use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use reqwest::{Client, RequestBuilder, Response, StatusCode};
use semver::Version;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use sluice_engine_module::ProviderSource;
use tokio::runtime::Handle;
use url::Url;

use crate::netrc::{self, Login};
use crate::{CliConfig, InstallResult, platform};

const TRIES: u32 = 3;
const DOCUMENT_BYTES: u64 = 32 << 20;
const ARCHIVE_BYTES: u64 = 4 << 30;

/// A host's list of services, with the URL that it came from. `None` if the host has no such list.
type Services = Option<(Url, serde_json::Value)>;

/// The outcome of asking one host for its services.
type Discovered = OnceLock<Result<Services, String>>;

/// Every call blocks on the runtime that is given. Several threads may share one client.
pub struct Registries {
    pub(crate) config: CliConfig,
    pub(crate) runtime: Handle,
    /// A registry's origin, with `{host}` in place of its host name.
    origin_template: String,
    tries: u32,
    /// The limit for a whole request, if there is one.
    timeout: Option<Duration>,
    /// Building the client reads the system's certificates, which a directory mirror does not need.
    client: OnceLock<Client>,
    /// Each host is asked for its services once, and a failure is remembered too.
    discovered: Mutex<HashMap<String, Arc<Discovered>>>,
}

/// A URL without the parts that may hold a credential.
pub fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

fn failed(url: &Url, why: reqwest::Error) -> sluice_net::Failure {
    format!("{}: {}", shown(url), sluice_net::explain(&why.without_url())).into()
}

impl Registries {
    /// The origin of every real registry.
    pub const HTTPS_ORIGIN: &str = "https://{host}";

    pub fn new(config: CliConfig, runtime: Handle) -> Self {
        Self {
            config,
            runtime,
            origin_template: Self::HTTPS_ORIGIN.to_owned(),
            tries: TRIES,
            timeout: None,
            client: OnceLock::new(),
            discovered: Mutex::default(),
        }
    }

    /// A client for look-ups that may be left unanswered. It sends no token and never retries.
    pub fn for_look_ups(origin_template: &str, timeout: Duration, runtime: Handle) -> Self {
        Self {
            origin_template: origin_template.to_owned(),
            tries: 1,
            timeout: Some(timeout),
            ..Self::new(CliConfig::anonymous(), runtime)
        }
    }

    fn client(&self) -> InstallResult<&Client> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let mut builder = sluice_net::client().user_agent("sluice");
        if let Some(timeout) = self.timeout {
            builder = builder.timeout(timeout);
        }
        let client = builder.build()?;
        Ok(self.client.get_or_init(|| client))
    }

    /// Sends the request that `build` makes for `url`, and again after a passing failure.
    pub(crate) fn send(
        &self,
        url: &Url,
        build: impl Fn(&Client) -> RequestBuilder,
    ) -> InstallResult<Response> {
        let client = self.client()?;
        let send = || self.runtime.block_on(async { build(client).send().await });
        let mut answer = send();
        for _ in 1..self.tries {
            if answer.as_ref().ok().map(Response::status).is_none_or(sluice_net::is_passing) {
                std::thread::sleep(Duration::from_millis(500));
                answer = send();
            }
        }
        answer.map_err(|why| failed(url, why))
    }

    /// Gets `url` with the token of `host`. Returns `None` for a 404.
    pub(crate) fn get(&self, url: &Url, host: Option<&str>) -> InstallResult<Option<Response>> {
        let token = host.and_then(|host| self.config.token(host));
        let answer = self.send(url, |client| {
            token.iter().fold(client.get(url.clone()), RequestBuilder::bearer_auth)
        })?;
        if answer.status() == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        answer.error_for_status().map(Some).map_err(|why| failed(url, why))
    }

    pub(crate) fn need(&self, url: &Url, host: Option<&str>) -> InstallResult<Response> {
        Ok(self.get(url, host)?.ok_or_else(|| format!("{} is not found", shown(url)))?)
    }

    fn copy<W: Write>(&self, mut answer: Response, mut to: W, limit: u64) -> InstallResult<W> {
        let mut length = 0;
        while let Some(chunk) = self
            .runtime
            .block_on(async { answer.chunk().await })
            .map_err(reqwest::Error::without_url)?
        {
            length += chunk.len() as u64;
            if length > limit {
                return Err(format!("{} is over {} MB", shown(answer.url()), limit >> 20).into());
            }
            to.write_all(&chunk)?;
        }
        Ok(to)
    }

    pub(crate) fn bytes(&self, answer: Response) -> InstallResult<Vec<u8>> {
        self.copy(answer, Vec::new(), DOCUMENT_BYTES)
    }

    pub(crate) fn json<T: DeserializeOwned>(&self, answer: Response) -> InstallResult<T> {
        let url = shown(answer.url());
        let parsed = serde_json::from_slice(&self.bytes(answer)?);
        Ok(parsed
            .map_err(|why| format!("the answer of {url} is not that of a registry ({why})"))?)
    }

    pub(crate) fn file(&self, answer: Response) -> InstallResult<File> {
        self.copy(answer, tempfile::tempfile()?, ARCHIVE_BYTES)
    }

    pub(crate) fn download(&self, url: &Url, host: Option<&str>) -> InstallResult<File> {
        self.file(self.need(url, host)?)
    }

    /// Downloads `url` with the login that `.netrc` has for it, if any.
    pub(crate) fn download_with_netrc(&self, url: &Url) -> InstallResult<File> {
        let Some(Login { name, password }) = netrc::login_for(url)? else {
            return self.download(url, None);
        };
        let answer =
            self.send(url, |client| client.get(url.clone()).basic_auth(&name, Some(&password)))?;
        self.file(answer.error_for_status().map_err(|why| failed(url, why))?)
    }

    /// The URL of `service` on `host`, ending in a slash. `None` if the host does not offer it.
    pub(crate) fn service(&self, host: &str, service: &str) -> InstallResult<Option<Url>> {
        let origin = self.origin_template.replace("{host}", host);
        let home = Url::parse(&format!("{origin}/.well-known/terraform.json"))?;
        let found = match self.config.services.get(host) {
            Some(fixed) => {
                let path = fixed.get(service).and_then(|path| path.as_str());
                path.map(|path| (home, path.to_owned()))
            }
            None => self
                .discover(host, &home)?
                .and_then(|(base, services)| Some((base, services[service].as_str()?.to_owned()))),
        };
        let Some((base, path)) = found else { return Ok(None) };
        Ok(Some(base.join(&format!("{}/", path.trim_end_matches('/')))?))
    }

    fn discover(&self, host: &str, home: &Url) -> Result<Services, String> {
        let ask = || -> InstallResult<Services> {
            let Some(answer) = self.get(home, Some(host))? else { return Ok(None) };
            Ok(Some((answer.url().clone(), self.json(answer)?)))
        };
        let mut discovered = self.discovered.lock().unwrap_or_else(PoisonError::into_inner);
        let services = discovered.entry(host.to_owned()).or_default().clone();
        // A slow host must not hold up the threads that ask another.
        drop(discovered);
        services.get_or_init(|| ask().map_err(|why| sluice_net::explain(&*why))).clone()
    }

    pub(crate) fn provider_url(&self, source: &ProviderSource, rest: &str) -> InstallResult<Url> {
        let ProviderSource { host, namespace, name } = source;
        let base = self.service(host, "providers.v1")?;
        let base = base.ok_or_else(|| format!("{host} offers no provider registry"))?;
        Ok(base.join(&format!("{namespace}/{name}/{rest}"))?)
    }

    /// The versions of a provider in its own registry. Empty if the registry does not have it.
    pub fn published_versions(
        &self,
        source: &ProviderSource,
    ) -> InstallResult<Vec<PublishedVersion>> {
        match self.get(&self.provider_url(source, "versions")?, Some(&source.host))? {
            Some(answer) => Ok(self.json::<VersionList>(answer)?.versions),
            None => Ok(Vec::new()),
        }
    }
}

#[derive(Deserialize)]
pub struct VersionList {
    pub versions: Vec<PublishedVersion>,
}

/// One version of a provider or a module, as a registry lists it.
#[derive(Deserialize)]
pub struct PublishedVersion {
    /// The version as the registry writes it, which may start with `v`.
    #[serde(rename = "version")]
    pub(crate) text: String,
    protocols: Option<Vec<String>>,
    platforms: Option<Vec<Platform>>,
}

#[derive(Deserialize)]
struct Platform {
    os: String,
    arch: String,
}

impl PublishedVersion {
    pub fn version(&self) -> Option<Version> {
        self.text.trim_start_matches('v').parse().ok()
    }

    /// Whether the provider runs on this machine's platform with one of these major versions of the
    /// plugin protocol. A registry need not list either, and then any is assumed to work.
    pub fn runs_with(&self, majors: &[&str]) -> bool {
        let protocols = self.protocols.as_deref().unwrap_or_default();
        let platforms = self.platforms.as_deref().unwrap_or_default();
        let is_known =
            |protocol: &String| majors.contains(&protocol.split('.').next().unwrap_or(""));
        let is_this = |Platform { os, arch }: &Platform| format!("{os}_{arch}") == platform();
        (protocols.is_empty() || protocols.iter().any(is_known))
            && (platforms.is_empty() || platforms.iter().any(is_this))
    }
}
