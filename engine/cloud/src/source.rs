//! The one source of credentials that was chosen for a cloud.

use std::sync::Arc;

use reqsign_core::{Context, Error, ProvideCredential, ProvideCredentialDyn, Result};
use sluice_net::explain;

use crate::host::Host;

/// A source whose failure names it, and quotes the cloud.
pub struct CredentialSource<C> {
    /// What the source is, as in "the web identity".
    name: String,
    provider: Arc<dyn ProvideCredentialDyn<Credential = C>>,
    host: Host,
}

impl<C> std::fmt::Debug for CredentialSource<C> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}

impl Host {
    pub fn source<P: ProvideCredential>(
        &self,
        name: impl Into<String>,
        provider: P,
    ) -> CredentialSource<P::Credential> {
        CredentialSource { name: name.into(), provider: Arc::new(provider), host: self.clone() }
    }
}

impl<C: Send + Sync + Unpin + 'static> ProvideCredential for CredentialSource<C> {
    type Credential = C;

    async fn provide_credential(&self, context: &Context) -> Result<Option<C>> {
        let provided = self.provider.provide_credential_dyn(context).await;
        // The library leaves the cloud's own words out of most of its errors.
        let why = match (provided, self.host.take_refusal()) {
            (Ok(Some(credential)), _) => return Ok(Some(credential)),
            (_, Some(refusal)) => refusal,
            (Ok(None), None) => "it has none".to_owned(),
            (Err(why), None) => explain(&why),
        };
        Err(Error::credential_invalid(format!("no credentials from {}: {why}", self.name)))
    }
}

/// Runs a program that prints credentials. If it fails, the error quotes it.
pub async fn output_of(command: &mut tokio::process::Command) -> Result<Vec<u8>> {
    let program = command.as_std().get_program().display().to_string();
    let output = command.stdin(std::process::Stdio::null()).kill_on_drop(true).output().await;
    let output =
        output.map_err(|why| Error::unexpected(format!("{program} cannot be run: {why}")))?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let said = String::from_utf8_lossy(&output.stderr);
    Err(Error::credential_invalid(format!("{program} has failed: {}", said.trim())))
}
