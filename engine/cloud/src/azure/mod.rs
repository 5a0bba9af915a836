//! Signed requests to Azure.

mod environment;
mod identity;
mod tokens;

use std::collections::HashMap;

use reqsign_azure_storage::{RequestSigner, StaticCredentialProvider};
use reqsign_core::Signer;
use tokio::runtime::Handle;

use self::environment::Environment;
use self::identity::Identity;
pub use self::identity::Purpose;
use self::tokens::AccountKey;
use crate::host::Host;
use crate::{BlockSettings, CloudClient, Result};

const STORAGE_RESOURCE: &str = "https://storage.azure.com/";

/// One of Azure's clouds, and who signs in to it.
pub struct AzureAccount {
    host: Host,
    environment: Environment,
    identity: Identity,
}

impl AzureAccount {
    pub fn new(settings: &mut BlockSettings, purpose: Purpose, runtime: &Handle) -> Result<Self> {
        let host = Host::new(sluice_net::client(), settings, runtime)?;
        let environment = Environment::read(settings, &host.web)?;
        Ok(Self { host, environment, identity: Identity::read(settings, purpose)? })
    }

    pub fn blob_url(&self, account: &str) -> String {
        format!("https://{account}.blob.{}", self.environment.storage_suffix)
    }

    /// A client whose tokens are for `resource`, such as `https://vault.azure.net`.
    pub fn client(&self, resource: &str, settings: &BlockSettings) -> Result<CloudClient> {
        let source = self.identity.source(&self.host, &self.environment, resource, settings)?;
        let signer =
            Signer::new(self.host.context(self.identity.variables()), source, RequestSigner::new());
        Ok(CloudClient::new(self.host.web.clone(), signer))
    }

    /// A client for the storage account `account`. It has the account's key, a SAS token, or a
    /// token of Entra ID. By default, it signs in only to fetch the key.
    pub fn storage_client(
        &self,
        account: &str,
        settings: &mut BlockSettings,
    ) -> Result<CloudClient> {
        let Self { host, environment, identity } = self;
        let key = settings.text("access_key", &["ARM_ACCESS_KEY"])?;
        let sas_token = settings.text("sas_token", &["ARM_SAS_TOKEN"])?;
        let uses_entra = settings.flag("use_azuread_auth", &["ARM_USE_AZUREAD"])?;
        let group = settings.text("resource_group_name", &[])?;
        let (source, variables) = match (key, sas_token) {
            (Some(key), _) => {
                let key = StaticCredentialProvider::new_shared_key(account, &key);
                (host.source("access_key", key), HashMap::new())
            }
            (None, Some(token)) => {
                let token = StaticCredentialProvider::new_sas_token(token.trim_start_matches('?'));
                (host.source("sas_token", token), HashMap::new())
            }
            (None, None) if uses_entra => return self.client(STORAGE_RESOURCE, settings),
            (None, None) => {
                let tokens = identity.source(host, environment, &environment.audience, settings)?;
                let detail = "Without access_key, sas_token or use_azuread_auth, the account's key \
                    is fetched, and resource_group_name must be set.";
                let key = AccountKey {
                    tokens,
                    resource_manager: environment.resource_manager.clone(),
                    subscription: identity.subscription(settings)?,
                    group: group.ok_or_else(|| settings.invalid(detail))?,
                    account: account.to_owned(),
                };
                (
                    host.source(format!("the keys of the account {account}"), key),
                    identity.variables(),
                )
            }
        };
        let signer = Signer::new(host.context(variables), source, RequestSigner::new());
        Ok(CloudClient::new(host.web.clone(), signer))
    }
}
