//! The sources of Azure credentials that OpenTofu has, and the library lacks.

use std::fmt;

use bytes::Bytes;
use http::Request;
use http::request::Builder;
use reqsign_azure_storage::{Credential, WorkloadIdentityCredentialProvider};
use reqsign_core::time::Timestamp;
use reqsign_core::{Context, Error, ProvideCredential, Result};
use serde_json::Value;

use crate::in_query;
use crate::source::{CredentialSource, output_of};

fn text_at(json: &[u8], pointer: &str) -> Result<String> {
    let json: Value = serde_json::from_slice(json).unwrap_or_default();
    let text = json.pointer(pointer).and_then(Value::as_str).map(str::to_owned);
    text.ok_or_else(|| Error::unexpected(format!("the answer has no {pointer}")))
}

async fn fetch(context: &Context, request: Builder, bearer: &str, pointer: &str) -> Result<String> {
    let request = request.header("authorization", format!("Bearer {bearer}"));
    let request = request.header("content-length", 0).body(Bytes::new())?;
    text_at(context.http_send(request).await?.body(), pointer)
}

/// A token from `az`, for the account that has the subscription.
#[derive(Debug)]
pub struct CliToken {
    pub resource: String,
    pub tenant: Option<String>,
    pub subscription: Option<String>,
}

impl ProvideCredential for CliToken {
    type Credential = Credential;

    async fn provide_credential(&self, _: &Context) -> Result<Option<Credential>> {
        let mut az = tokio::process::Command::new("az");
        az.args(["account", "get-access-token", "-o", "json", "--resource", &self.resource]);
        // `az` takes only one of the two.
        match (&self.subscription, &self.tenant) {
            (Some(subscription), _) => az.args(["--subscription", subscription]),
            (None, Some(tenant)) => az.args(["--tenant", tenant]),
            (None, None) => &mut az,
        };
        let json = output_of(&mut az).await?;
        let seconds =
            serde_json::from_slice::<Value>(&json).unwrap_or_default()["expires_on"].as_i64();
        // An older `az` gives no such time. Its tokens last five more minutes at least.
        let soon = Timestamp::now() + std::time::Duration::from_secs(300);
        let expiry = seconds.map_or(Ok(soon), Timestamp::from_second)?;
        Ok(Some(Credential::with_bearer_token(&text_at(&json, "/accessToken")?, Some(expiry))))
    }
}

/// Asks a CI system for an identity token, and exchanges that.
pub struct RequestedIdentityToken {
    pub url: String,
    pub bearer: String,
    pub audience: &'static str,
    pub exchange: WorkloadIdentityCredentialProvider,
}

impl fmt::Debug for RequestedIdentityToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("RequestedIdentityToken")
    }
}

impl ProvideCredential for RequestedIdentityToken {
    type Credential = Credential;

    async fn provide_credential(&self, context: &Context) -> Result<Option<Credential>> {
        let url = url::Url::parse(&self.url);
        let mut url =
            url.map_err(|why| Error::config_invalid(format!("oidc_request_url: {why}")))?;
        if url.query_pairs().all(|(name, _)| name != "audience") {
            url.query_pairs_mut().append_pair("audience", self.audience);
        }
        let token = fetch(context, Request::get(url.as_str()), &self.bearer, "/value").await?;
        self.exchange.clone().with_subject_token(token).provide_credential(context).await
    }
}

/// A storage account's first key, from the resource manager.
#[derive(Debug)]
pub struct AccountKey {
    pub tokens: CredentialSource<Credential>,
    pub resource_manager: String,
    /// `None` for the subscription that `az` has selected.
    pub subscription: Option<String>,
    pub group: String,
    pub account: String,
}

impl ProvideCredential for AccountKey {
    type Credential = Credential;

    async fn provide_credential(&self, context: &Context) -> Result<Option<Credential>> {
        let Some(Credential::BearerToken { token, .. }) =
            self.tokens.provide_credential(context).await?
        else {
            return Ok(None);
        };
        let subscription = match &self.subscription {
            Some(subscription) => subscription.clone(),
            None => {
                let mut az = tokio::process::Command::new("az");
                text_at(&output_of(az.args(["account", "show", "-o", "json"])).await?, "/id")?
            }
        };
        let url = format!(
            "{}/subscriptions/{}/resourceGroups/{}/providers/Microsoft.Storage/storageAccounts/{}\
             /listKeys?api-version=2023-05-01",
            self.resource_manager,
            in_query(&subscription),
            in_query(&self.group),
            self.account,
        );
        let key = fetch(context, Request::post(url), &token, "/keys/0/value").await?;
        Ok(Some(Credential::with_shared_key(&self.account, &key)))
    }
}
