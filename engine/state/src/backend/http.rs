//! The `http` backend: a REST service, such as GitLab's.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response};
use tokio::runtime::Handle;
use url::Url;

use super::{Backend, BackendResult, md5, not_held};
use crate::{BlockSettings, LockInfo, Result};
use sluice_net::{Web, unexpected};

const NO_WORKSPACES: &str = "the http backend has no workspaces";

pub struct HttpBackend {
    web: Web,
    timeout: Option<Duration>,
    headers: HeaderMap,
    update: (Method, Url),
    lock: Option<(Method, Url)>,
    unlock: Option<(Method, Url)>,
}

/// Reads a setting, or else the `TF_HTTP_` environment variable of the same name.
fn setting(settings: &mut BlockSettings, name: &str) -> Result<Option<String>> {
    settings.text(name, &[&format!("TF_HTTP_{}", name.to_uppercase())])
}

fn route(
    settings: &mut BlockSettings,
    [address, method, default]: [&str; 3],
) -> Result<Option<(Method, Url)>> {
    let verb = setting(settings, method)?.unwrap_or(default.into()).parse().ok();
    let Some(url) = setting(settings, address)? else { return Ok(None) };
    let url = Url::parse(&url).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
    let detail = format!("{address} must be an http or https URL, and {method} a method.");
    verb.zip(url).map(Some).ok_or_else(|| settings.invalid(detail))
}

fn headers(settings: &mut BlockSettings) -> Result<HeaderMap> {
    let mut all = settings.map("headers")?;
    let password = setting(settings, "password")?.unwrap_or_default();
    all.extend(setting(settings, "username")?.map(|name| {
        let pair = BASE64_STANDARD.encode(format!("{name}:{password}"));
        ("authorization".to_owned(), format!("Basic {pair}"))
    }));
    let header = |(name, value): (String, String)| {
        let header = HeaderName::try_from(&name).ok().zip(HeaderValue::try_from(value).ok());
        header.ok_or_else(|| settings.invalid(format!("{name:?} cannot be sent as a header.")))
    };
    all.into_iter().map(header).collect()
}

fn client(settings: &mut BlockSettings) -> Result<reqwest::Client> {
    let skips_verification = settings.flag("skip_cert_verification", &[])?;
    let authority = setting(settings, "client_ca_certificate_pem")?;
    let certificate = setting(settings, "client_certificate_pem")?;
    let key = setting(settings, "client_private_key_pem")?.unwrap_or_default();
    let build = || {
        let mut builder = sluice_net::client().tls_danger_accept_invalid_certs(skips_verification);
        if let Some(pem) = authority {
            builder =
                builder.tls_certs_only(reqwest::Certificate::from_pem_bundle(pem.as_bytes())?);
        }
        if let Some(pem) = certificate {
            builder =
                builder.identity(reqwest::Identity::from_pem(format!("{pem}\n{key}").as_bytes())?);
        }
        builder.build()
    };
    build().map_err(|why| {
        settings.invalid(format!("TLS cannot be set up: {}.", sluice_net::explain(&why)))
    })
}

impl HttpBackend {
    pub fn new(settings: &mut BlockSettings, workspace: &str, runtime: &Handle) -> Result<Self> {
        if workspace != "default" {
            return Err(settings
                .invalid(format!("The selected workspace is {workspace}, but {NO_WORKSPACES}.")));
        }
        let mut seconds = |name: &str, default| {
            let number = settings.number(name, &[&format!("TF_HTTP_{}", name.to_uppercase())]);
            number.map(|seconds| Duration::from_secs(seconds.unwrap_or(default).into()))
        };
        let waits = seconds("retry_wait_min", 1)?..=seconds("retry_wait_max", 30)?;
        let retries = settings.number("retry_max", &["TF_HTTP_RETRY_MAX"])?.unwrap_or(2);
        Ok(Self {
            web: Web::new(runtime, client(settings)?, retries, waits),
            timeout: None,
            headers: headers(settings)?,
            update: route(settings, ["address", "update_method", "POST"])?
                .ok_or_else(|| settings.invalid("address must be set."))?,
            lock: route(settings, ["lock_address", "lock_method", "LOCK"])?,
            unlock: route(settings, ["unlock_address", "unlock_method", "UNLOCK"])?,
        })
    }

    fn send(&self, method: &Method, url: &Url, body: Vec<u8>) -> BackendResult<Response<Bytes>> {
        let mut request = Request::builder().method(method).uri(url.as_str());
        if !body.is_empty() {
            request = request
                .header("content-type", "application/json")
                .header("content-md5", BASE64_STANDARD.encode(md5(&body)));
        }
        let mut request = request.body(body.into())?;
        request.headers_mut().extend(self.headers.clone());
        self.web.send_within(self.timeout, request)
    }
}

impl Backend for HttpBackend {
    fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.timeout = timeout;
    }

    fn read(&mut self) -> BackendResult<Option<Vec<u8>>> {
        let response = self.send(&Method::GET, &self.update.1, Vec::new())?;
        match response.status().as_u16() {
            200 => Ok(Some(response.into_body().into())),
            204 | 404 => Ok(None),
            _ => Err(unexpected(&response)),
        }
    }

    fn write(&mut self, bytes: Vec<u8>, held: Option<&LockInfo>) -> BackendResult<()> {
        let mut url = self.update.1.clone();
        if let Some(held) = held.filter(|_| self.lock.is_some()) {
            url.query_pairs_mut().append_pair("ID", &held.id);
        }
        let response = self.send(&self.update.0, &url, bytes)?;
        match response.status().as_u16() {
            200 | 201 | 204 => Ok(()),
            _ => Err(unexpected(&response)),
        }
    }

    fn lock(&mut self, info: &mut LockInfo) -> BackendResult<Option<LockInfo>> {
        let Some((method, url)) = &self.lock else { return Ok(None) };
        let response = self.send(method, url, info.json().into())?;
        match response.status().as_u16() {
            200 => Ok(None),
            // A retry runs into the lock that the first attempt took.
            409 | 423 => {
                Ok(Some(LockInfo::parse(response.body())).filter(|holder| holder.id != info.id))
            }
            _ => Err(unexpected(&response)),
        }
    }

    fn unlock(&mut self, info: &LockInfo) -> BackendResult<()> {
        let Some((method, url)) = &self.unlock else { return Ok(()) };
        let response = self.send(method, url, info.json().into())?;
        match response.status().as_u16() {
            200 => Ok(()),
            409 | 423 => Err(not_held(unexpected(&response))),
            _ => Err(unexpected(&response)),
        }
    }

    fn workspaces(&mut self) -> BackendResult<Vec<String>> {
        Ok(Vec::new())
    }

    fn delete(&mut self) -> BackendResult<()> {
        Err(NO_WORKSPACES.into())
    }
}
