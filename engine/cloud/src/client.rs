//! A client that signs each request.

use std::time::Duration;

use bytes::Bytes;
use http::request::{Builder, Parts};
use http::{Request, Response};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqsign_core::{BoxedFuture, Signer, SigningCredential};
use serde::de::DeserializeOwned;
use sluice_net::{Failure, Web, succeeded, within};

const IN_QUERY: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
const IN_PATH: &AsciiSet = &IN_QUERY.remove(b'/');

/// Escapes `text` for a query, or for one segment of a path.
pub fn in_query(text: &str) -> String {
    utf8_percent_encode(text, IN_QUERY).to_string()
}

/// Escapes `text` for a path, and keeps its slashes.
pub fn in_path(text: &str) -> String {
    utf8_percent_encode(text, IN_PATH).to_string()
}

/// A `Signer` for any kind of credential.
trait AnySigner: Send + Sync {
    fn sign<'a>(&'a self, parts: &'a mut Parts) -> BoxedFuture<'a, reqsign_core::Result<()>>;
}

impl<K: SigningCredential> AnySigner for Signer<K> {
    fn sign<'a>(&'a self, parts: &'a mut Parts) -> BoxedFuture<'a, reqsign_core::Result<()>> {
        Box::pin(Signer::sign(self, parts, None))
    }
}

pub struct CloudClient {
    /// With a timeout, each call is made only once, and the caller does the retrying.
    pub timeout: Option<Duration>,
    web: Web,
    signer: Box<dyn AnySigner>,
}

impl CloudClient {
    pub(crate) fn new(web: Web, signer: Signer<impl SigningCredential>) -> Self {
        Self { timeout: None, web, signer: Box::new(signer) }
    }

    pub fn send(&self, request: Builder, body: Vec<u8>) -> Result<Response<Bytes>, Failure> {
        let (mut parts, body) = request.body(Bytes::from(body))?.into_parts();
        // Signing may have to fetch credentials.
        let sign = async { Ok(self.signer.sign(&mut parts).await?) };
        self.web.runtime.block_on(within(self.timeout.unwrap_or(Duration::MAX), sign))?;
        self.web.send_within(self.timeout, Request::from_parts(parts, body))
    }

    /// Posts JSON, and reads JSON from an answer that reports success.
    pub fn post_json<T: DeserializeOwned>(
        &self,
        url: &str,
        body: &serde_json::Value,
    ) -> Result<T, Failure> {
        let request = Request::post(url).header("content-type", "application/json");
        Ok(serde_json::from_slice(&succeeded(self.send(request, body.to_string().into())?)?)?)
    }
}
