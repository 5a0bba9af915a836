//! Requests to one repository of an OCI registry, which asks for credentials when it wants them.

use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::{Response, StatusCode};
use serde::Deserialize;
use url::Url;

use super::credentials::Credential;
use crate::registry::shown;
use crate::{InstallResult, Registries};

const QUOTED_CHARS: usize = 400;

pub struct Session<'a> {
    registries: &'a Registries,
    host: &'a str,
    repository: &'a str,
    authorization: Option<String>,
}

/// A registry may use either name.
#[derive(Deserialize)]
struct IssuedToken {
    access_token: Option<String>,
    token: Option<String>,
}

/// A parameter of a challenge such as `Bearer realm="URL",service="NAME"`.
fn parameter<'a>(challenge: &'a str, name: &str) -> Option<&'a str> {
    let (_, rest) = challenge.split_once(&format!("{name}="))?;
    match rest.strip_prefix('"') {
        Some(quoted) => quoted.split('"').next(),
        None => rest.split([',', ' ']).next(),
    }
}

impl<'a> Session<'a> {
    pub fn new(registries: &'a Registries, host: &'a str, repository: &'a str) -> Self {
        Self { registries, host, repository, authorization: None }
    }

    pub fn get(&mut self, path: &str, accepted: &str) -> InstallResult<Response> {
        let server = if self.host == "docker.io" { "registry-1.docker.io" } else { self.host };
        let url = Url::parse(&format!("https://{server}/v2/{}/{path}", self.repository))?;
        let mut answer = self.send(&url, accepted)?;
        // A challenge from where a redirect has led gets no credentials.
        if answer.status() == StatusCode::UNAUTHORIZED && answer.url().origin() == url.origin() {
            let challenge =
                answer.headers().get("www-authenticate").and_then(|it| it.to_str().ok());
            self.authorization = self.authorize(challenge.unwrap_or_default())?;
            answer = self.send(&url, accepted)?;
        }
        self.succeeded(answer)
    }

    fn send(&self, url: &Url, accepted: &str) -> InstallResult<Response> {
        self.registries.send(url, |client| {
            let request = client.get(url.clone()).header("accept", accepted);
            self.authorization.iter().fold(request, |it, value| it.header("authorization", value))
        })
    }

    /// `answer` if it reports success, and otherwise an error with the registry's reason.
    fn succeeded(&self, answer: Response) -> InstallResult<Response> {
        let (url, status) = (shown(answer.url()), answer.status());
        if status.is_success() {
            return Ok(answer);
        }
        let body = self.registries.bytes(answer).unwrap_or_default();
        let said = String::from_iter(String::from_utf8_lossy(&body).chars().take(QUOTED_CHARS));
        Err(format!("{url} answered {status} {said}").trim_end().into())
    }

    /// The `Authorization` header that meets `challenge`.
    fn authorize(&self, challenge: &str) -> InstallResult<Option<String>> {
        let credential = self.registries.config.oci.find(self.host, self.repository)?;
        let basic = match &credential {
            Some(Credential::Password { name, password }) => {
                Some(format!("Basic {}", BASE64_STANDARD.encode(format!("{name}:{password}"))))
            }
            Some(Credential::AccessToken(token)) => return Ok(Some(format!("Bearer {token}"))),
            None => None,
        };
        if !challenge.to_lowercase().starts_with("bearer") {
            return Ok(basic);
        }
        let realm =
            parameter(challenge, "realm").ok_or("the registry names no server for tokens")?;
        let mut url = Url::parse(realm).map_err(|why| format!("the registry's realm: {why}"))?;
        let own_scope = format!("repository:{}:pull", self.repository);
        url.query_pairs_mut()
            .extend_pairs(parameter(challenge, "service").map(|name| ("service", name)))
            .append_pair("scope", parameter(challenge, "scope").unwrap_or(&own_scope));
        let answer = self.registries.send(&url, |client| {
            basic
                .iter()
                .fold(client.get(url.clone()), |it, value| it.header("authorization", value))
        })?;
        let issued: IssuedToken = self.registries.json(self.succeeded(answer)?)?;
        let token =
            issued.access_token.or(issued.token).ok_or("the registry has given no token")?;
        Ok(Some(format!("Bearer {token}")))
    }
}
