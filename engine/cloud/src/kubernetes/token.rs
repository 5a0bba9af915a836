//! The `Authorization` header for an API server, and its renewal.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use http::HeaderValue;
use http::request::Parts;
use reqsign_core::time::Timestamp;
use reqsign_core::{Context, Error, ProvideCredential, Result, SignRequest, SigningCredential};
use serde_json::{Value, json};

use super::kubeconfig::Exec;
use crate::source::output_of;

/// The kubelet replaces a token's file well before the token expires.
const READ_AGAIN_AFTER: Duration = Duration::from_secs(60);
const RENEW_BEFORE: Duration = Duration::from_secs(10);

#[derive(Clone, Debug)]
pub struct Authorization {
    /// `None` if a client certificate stands in for it.
    header: Option<HeaderValue>,
    expiry: Option<Timestamp>,
}

impl SigningCredential for Authorization {
    fn is_valid(&self) -> bool {
        self.expiry.is_none_or(|expiry| Timestamp::now() + RENEW_BEFORE < expiry)
    }
}

pub enum TokenSource {
    Header(Option<String>),
    File(PathBuf),
    Program(Exec),
}

impl fmt::Debug for TokenSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("TokenSource")
    }
}

impl Exec {
    async fn token(&self) -> Result<(String, Option<Timestamp>)> {
        let info = json!({
            "apiVersion": self.api_version,
            "kind": "ExecCredential",
            "spec": { "interactive": false },
        });
        let mut command = tokio::process::Command::new(&self.command);
        command.args(self.args.iter().flatten()).env("KUBERNETES_EXEC_INFO", info.to_string());
        command.envs(self.env.iter().flatten().map(|variable| (&variable.name, &variable.value)));
        let printed: Value =
            serde_json::from_slice(&output_of(&mut command).await?).unwrap_or_default();
        let missing = || Error::unexpected(format!("{} printed no token", self.command.display()));
        let token = printed["status"]["token"].as_str().ok_or_else(missing)?;
        let expiry =
            printed["status"]["expirationTimestamp"].as_str().map(str::parse).transpose()?;
        Ok((token.to_owned(), expiry))
    }
}

impl ProvideCredential for TokenSource {
    type Credential = Authorization;

    async fn provide_credential(&self, context: &Context) -> Result<Option<Authorization>> {
        let bearer =
            |(token, expiry): (String, _)| (Some(format!("Bearer {}", token.trim())), expiry);
        let (header, expiry) = match self {
            Self::Header(header) => (header.clone(), None),
            Self::File(path) => {
                let token = context.file_read_as_string(&path.to_string_lossy()).await?;
                bearer((token, Some(Timestamp::now() + READ_AGAIN_AFTER)))
            }
            Self::Program(exec) => bearer(exec.token().await?),
        };
        let mut header = header.map(HeaderValue::try_from).transpose()?;
        header.iter_mut().for_each(|header| header.set_sensitive(true));
        Ok(Some(Authorization { header, expiry }))
    }
}

#[derive(Debug)]
pub struct HeaderSigner;

impl SignRequest for HeaderSigner {
    type Credential = Authorization;

    async fn sign_request(
        &self,
        _: &Context,
        request: &mut Parts,
        authorization: Option<&Authorization>,
        _: Option<Duration>,
    ) -> Result<()> {
        if let Some(header) = authorization.and_then(|it| it.header.clone()) {
            request.headers.insert("authorization", header);
        }
        Ok(())
    }
}
