//! Talking to registries and mirrors.

use std::cell::{OnceCell, RefCell};
use std::collections::HashMap;
use std::fs::File;
use std::io::Write;
use std::time::Duration;

use reqwest::{Client, Response, StatusCode};
use serde::de::DeserializeOwned;
use tokio::runtime::Handle;
use url::Url;

use crate::{Answer, CliConfig};

const TRIES: u32 = 3;
const DOCUMENT_BYTES: u64 = 32 << 20;
const ARCHIVE_BYTES: u64 = 4 << 30;

pub struct Registries {
    pub(crate) config: CliConfig,
    runtime: Handle,
    /// Making it reads the system's certificates, which a directory mirror does not need.
    client: OnceCell<Client>,
    discovered: RefCell<HashMap<String, (Url, serde_json::Value)>>,
}

/// Without what may be a credential.
pub fn shown(url: &Url) -> String {
    format!("{}{}", url.origin().ascii_serialization(), url.path())
}

impl Registries {
    pub fn new(config: CliConfig, runtime: Handle) -> Self {
        Self { config, runtime, client: OnceCell::new(), discovered: RefCell::default() }
    }

    /// `None` if it is not found. The token is that of `host`.
    pub(crate) fn get(&self, url: &Url, host: Option<&str>) -> Answer<Option<Response>> {
        let client = match self.client.get() {
            Some(client) => client,
            None => sluice_net::client()
                .user_agent("sluice")
                .build()
                .map(|it| self.client.get_or_init(|| it))?,
        };
        let token = host.and_then(|host| self.config.token(host));
        let send = || {
            let request =
                token.iter().fold(client.get(url.clone()), |it, token| it.bearer_auth(token));
            self.runtime
                .block_on(async { request.send().await })
                .and_then(Response::error_for_status)
        };
        let mut answer = send();
        for _ in 1..TRIES {
            if answer.as_ref().is_err_and(|why| why.status().is_none_or(sluice_net::is_passing)) {
                std::thread::sleep(Duration::from_millis(500));
                answer = send();
            }
        }
        match answer {
            Err(why) if why.status() == Some(StatusCode::NOT_FOUND) => Ok(None),
            Err(why) => {
                Err(format!("{}: {}", shown(url), sluice_net::explain(&why.without_url())).into())
            }
            Ok(answer) => Ok(Some(answer)),
        }
    }

    pub(crate) fn need(&self, url: &Url, host: Option<&str>) -> Answer<Response> {
        Ok(self.get(url, host)?.ok_or_else(|| format!("{} is not found", shown(url)))?)
    }

    fn copy<W: Write>(&self, mut answer: Response, mut to: W, limit: u64) -> Answer<W> {
        let mut length = 0;
        while let Some(chunk) =
            self.runtime.block_on(answer.chunk()).map_err(reqwest::Error::without_url)?
        {
            length += chunk.len() as u64;
            if length > limit {
                return Err(format!("{} is over {} MB", shown(answer.url()), limit >> 20).into());
            }
            to.write_all(&chunk)?;
        }
        Ok(to)
    }

    pub(crate) fn bytes(&self, answer: Response) -> Answer<Vec<u8>> {
        self.copy(answer, Vec::new(), DOCUMENT_BYTES)
    }

    pub(crate) fn json<T: DeserializeOwned>(&self, answer: Response) -> Answer<T> {
        let url = shown(answer.url());
        Ok(serde_json::from_slice(&self.bytes(answer)?).map_err(|why| format!("{url}: {why}"))?)
    }

    pub(crate) fn download(&self, url: &Url, host: Option<&str>) -> Answer<File> {
        self.copy(self.need(url, host)?, tempfile::tempfile()?, ARCHIVE_BYTES)
    }

    /// Where `host` offers `service`, with a slash at the end.
    pub(crate) fn service(&self, host: &str, service: &str) -> Answer<Url> {
        let home = Url::parse(&format!("https://{host}/.well-known/terraform.json"))?;
        let (base, path) = match self.config.services.get(host) {
            Some(fixed) => (home, fixed.get(service).and_then(|it| it.as_str()).map(str::to_owned)),
            None => {
                if !self.discovered.borrow().contains_key(host) {
                    let answer = self.need(&home, Some(host))?;
                    let found = (answer.url().clone(), self.json(answer)?);
                    self.discovered.borrow_mut().insert(host.to_owned(), found);
                }
                let (base, services) = &self.discovered.borrow()[host];
                (base.clone(), services[service].as_str().map(str::to_owned))
            }
        };
        let path = path.ok_or_else(|| format!("{host} does not offer {service}"))?;
        Ok(base.join(&format!("{}/", path.trim_end_matches('/')))?)
    }
}

#[derive(serde::Deserialize)]
pub struct Versions {
    versions: Vec<Listed>,
}

#[derive(serde::Deserialize)]
struct Listed {
    version: String,
}

impl Versions {
    /// Each with how the registry spells it.
    pub fn parsed(self) -> impl Iterator<Item = (semver::Version, String)> {
        let texts = self.versions.into_iter().map(|it| it.version);
        texts.filter_map(|text| Some((text.trim_start_matches('v').parse().ok()?, text)))
    }
}
