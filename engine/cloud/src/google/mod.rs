//! Signed requests to Google Cloud.

mod listing;

pub use listing::list_objects;
use reqsign_core::Signer;
use reqsign_google::{
    Credential, RequestSigner, ServiceAccountImpersonationCredentialProvider,
    ServiceAccountImpersonationGrant, ServiceAccountTokenCredentialProvider,
    StaticCredentialProvider, TokenCredentialProvider, VmMetadataCredentialProvider,
};
use tokio::runtime::Handle;

use crate::host::{Host, environment};
use crate::source::CredentialSource;
use crate::{BlockSettings, CloudClient, Result, in_home, variable};

pub const STORAGE_URL: &str = "https://storage.googleapis.com/storage/v1/";
const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const TOKEN_VARIABLE: &str = "GOOGLE_OAUTH_ACCESS_TOKEN";
const IMPERSONATION_VARIABLES: [&str; 2] =
    ["GOOGLE_BACKEND_IMPERSONATE_SERVICE_ACCOUNT", "GOOGLE_IMPERSONATE_SERVICE_ACCOUNT"];

/// A client with the credentials that `settings` give. `key_variables` stand in for `credentials`.
pub fn client(
    settings: &mut BlockSettings,
    key_variables: &[&str],
    runtime: &Handle,
) -> Result<CloudClient> {
    let host = Host::new(sluice_net::client(), settings, runtime)?;
    let token = settings.text("access_token", &[TOKEN_VARIABLE])?;
    let mut source = match (token, settings.file_or_text("credentials", key_variables)?) {
        (Some(token), _) => host.source("access_token", TokenCredentialProvider::new(token)),
        (None, Some(json)) => of_json(&host, "the credentials", json, settings)?,
        (None, None) => application_default(&host, settings)?,
    };
    let delegates = settings.texts("impersonate_service_account_delegates")?;
    if let Some(account) = settings.text("impersonate_service_account", &IMPERSONATION_VARIABLES)? {
        let grant =
            ServiceAccountImpersonationGrant::new(&account, [SCOPE]).with_delegates(delegates);
        let impersonated = ServiceAccountImpersonationCredentialProvider::new(source, grant);
        source = host.source(format!("the impersonation of {account}"), impersonated);
    }
    Ok(signing_with(source, host))
}

/// A client with the credentials that Google's libraries find by themselves, or an access token.
pub fn default_client(runtime: &Handle) -> Result<CloudClient> {
    let settings = BlockSettings::default();
    let host = Host::new(sluice_net::client(), &settings, runtime)?;
    let source = match variable(TOKEN_VARIABLE) {
        Some(token) => host.source(TOKEN_VARIABLE, TokenCredentialProvider::new(token)),
        None => application_default(&host, &settings)?,
    };
    Ok(signing_with(source, host))
}

fn signing_with(source: CredentialSource<Credential>, host: Host) -> CloudClient {
    let signer = Signer::new(host.context(environment()), source, RequestSigner::new("storage"));
    CloudClient::new(host.web, signer)
}

/// The file that the variable names, or else that of `gcloud`, or else the machine's account.
fn application_default(
    host: &Host,
    settings: &BlockSettings,
) -> Result<CredentialSource<Credential>> {
    let of_gcloud = in_home("~/.config/gcloud/application_default_credentials.json");
    let named = variable("GOOGLE_APPLICATION_CREDENTIALS").map(Into::into);
    let Some(path) = named.or(of_gcloud.exists().then_some(of_gcloud)) else {
        let name = "the machine's service account, the only source that is left";
        return Ok(host.source(name, VmMetadataCredentialProvider::new().with_scope(SCOPE)));
    };
    let name = path.display().to_string();
    let json = std::fs::read_to_string(path).map_err(|why| {
        settings.invalid(format!("The Google credentials in {name} cannot be read: {why}."))
    })?;
    of_json(host, &name, json, settings)
}

fn of_json(
    host: &Host,
    name: &str,
    json: String,
    settings: &BlockSettings,
) -> Result<CredentialSource<Credential>> {
    let Ok(key) = serde_json::from_str::<serde_json::Value>(&json) else {
        let detail =
            format!("Google's key in {name} is neither JSON nor the path of a file with JSON.");
        return Err(settings.invalid(detail));
    };
    if key["universe_domain"].as_str().is_some_and(|domain| domain != "googleapis.com") {
        return Err(settings.unsupported("credentials of another universe_domain"));
    }
    let stored = StaticCredentialProvider::new(json).with_scope(SCOPE);
    match key["type"].as_str().unwrap_or_default() {
        "service_account" => {
            let mut token = ServiceAccountTokenCredentialProvider::from_provider(stored);
            if let Some(url) = key["token_uri"].as_str() {
                token =
                    token.with_token_uri(url).map_err(|why| settings.invalid(format!("{why}.")))?;
            }
            Ok(host.source(name, token.with_scope(SCOPE)))
        }
        "authorized_user" | "external_account" | "impersonated_service_account" => {
            Ok(host.source(name, stored))
        }
        other => Err(settings.unsupported(&format!("Google credentials of the type {other:?}"))),
    }
}
