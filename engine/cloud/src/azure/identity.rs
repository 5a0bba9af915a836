//! Chooses how to sign in to Azure, in OpenTofu's order.

use std::collections::HashMap;

use reqsign_azure_storage::{
    AzurePipelinesCredentialProvider, ClientSecretCredentialProvider, Credential,
    ImdsCredentialProvider, WorkloadIdentityCredentialProvider,
};

use super::environment::Environment;
use super::tokens::{CliToken, RequestedIdentityToken};
use crate::host::Host;
use crate::source::CredentialSource;
use crate::{BlockSettings, Result, variable};

/// What the identity is for. For a key vault, OpenTofu reads fewer variables, and none that chooses
/// the way to sign in.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Backend,
    KeyVault,
}

/// The variables with which App Service and Container Apps offer a managed identity.
const APP_IDENTITY_VARIABLES: [&str; 2] = ["IDENTITY_ENDPOINT", "IDENTITY_HEADER"];
/// Those of Cloud Shell, Machine Learning, Arc and Service Fabric, which have other protocols.
const OTHER_IDENTITY_VARIABLES: [&str; 3] =
    ["MSI_ENDPOINT", "IMDS_ENDPOINT", "IDENTITY_SERVER_THUMBPRINT"];

/// All that the settings say about signing in. A storage key needs none of it, so nothing is
/// checked until a source is chosen.
pub struct Identity {
    tenant: Option<String>,
    subscription: Option<String>,
    client_id: TextOrFile,
    client_secret: TextOrFile,
    has_certificate: bool,
    oidc: Option<Oidc>,
    uses_msi: bool,
    has_other_msi: bool,
    uses_aks: bool,
    uses_cli: bool,
}

struct Oidc {
    token: TextOrFile,
    request_url: Option<String>,
    request_token: Option<String>,
    service_connection: Option<String>,
}

/// A setting, and the one that names a file with the same.
struct TextOrFile {
    name: &'static str,
    text: Option<String>,
    path: Option<String>,
}

/// Takes the setting `name`, or else the variable `ARM_NAME`, or else one of `others`.
fn take(settings: &mut BlockSettings, name: &str, others: &[&str]) -> Result<Option<String>> {
    settings.text(name, &[&[&*format!("ARM_{}", name.to_uppercase())], others].concat())
}

impl TextOrFile {
    fn read(settings: &mut BlockSettings, name: &'static str, of_path: &[&str]) -> Result<Self> {
        let path = take(settings, &format!("{name}_file_path"), of_path)?;
        Ok(Self { name, text: take(settings, name, &[])?, path })
    }

    fn get(&self, settings: &BlockSettings) -> Result<Option<String>> {
        let Self { name, text, path: Some(path) } = self else { return Ok(self.text.clone()) };
        let stored = std::fs::read_to_string(path)
            .map_err(|why| settings.invalid(format!("The file of {name}, {path}: {why}.")))?;
        if text.as_ref().is_some_and(|text| text.trim() != stored.trim()) {
            return Err(settings.invalid(format!("{name} and its file differ. Give only one.")));
        }
        Ok(Some(stored.trim().to_owned()))
    }
}

impl Identity {
    pub fn read(settings: &mut BlockSettings, purpose: Purpose) -> Result<Self> {
        let for_backend =
            |names: &'static [&'static str]| if purpose == Purpose::Backend { names } else { &[] };
        let oidc = Oidc {
            token: TextOrFile::read(
                settings,
                "oidc_token",
                for_backend(&["AZURE_FEDERATED_TOKEN_FILE"]),
            )?,
            request_url: take(
                settings,
                "oidc_request_url",
                &["ACTIONS_ID_TOKEN_REQUEST_URL", "SYSTEM_OIDCREQUESTURI"],
            )?,
            request_token: take(
                settings,
                "oidc_request_token",
                &["ACTIONS_ID_TOKEN_REQUEST_TOKEN", "SYSTEM_ACCESSTOKEN"],
            )?,
            service_connection: settings.text(
                "ado_service_connection_id",
                for_backend(&[
                    "ARM_ADO_PIPELINE_SERVICE_CONNECTION_ID",
                    "ARM_OIDC_AZURE_SERVICE_CONNECTION_ID",
                    "AZURESUBSCRIPTION_SERVICE_CONNECTION_ID",
                ]),
            )?,
        };
        settings.ignore(&["client_certificate_password"]);
        let certificate = take(settings, "client_certificate", &[])?;
        let certificate = certificate.or(take(settings, "client_certificate_path", &[])?);
        let msi_endpoint = settings.text("msi_endpoint", for_backend(&["ARM_MSI_ENDPOINT"]))?;
        let is_set = |name: &&str| variable(name).is_some();
        // App Service also sets `MSI_ENDPOINT`, for older clients.
        let has_other_msi = if APP_IDENTITY_VARIABLES.iter().all(is_set) {
            is_set(&"IDENTITY_SERVER_THUMBPRINT")
        } else {
            msi_endpoint.is_some() || OTHER_IDENTITY_VARIABLES.iter().any(is_set)
        };
        Ok(Self {
            tenant: take(settings, "tenant_id", &[])?,
            subscription: take(settings, "subscription_id", &[])?,
            client_id: TextOrFile::read(settings, "client_id", &[])?,
            client_secret: TextOrFile::read(settings, "client_secret", &[])?,
            has_certificate: certificate.is_some(),
            oidc: settings.flag("use_oidc", for_backend(&["ARM_USE_OIDC"]))?.then_some(oidc),
            uses_msi: settings.flag("use_msi", for_backend(&["ARM_USE_MSI"]))?,
            has_other_msi,
            uses_aks: settings.flag(
                "use_aks_workload_identity",
                for_backend(&["ARM_USE_AKS_WORKLOAD_IDENTITY"]),
            )?,
            uses_cli: settings
                .flag_if_set("use_cli", for_backend(&["ARM_USE_CLI"]))?
                .unwrap_or(true),
        })
    }

    /// What the library takes only from variables. It sees no others, which could change the
    /// identity.
    pub fn variables(&self) -> HashMap<String, String> {
        let oidc = self.oidc.as_ref();
        let all = [
            ("AZURE_CLIENT_ID", self.client_id.text.clone()),
            ("SYSTEM_OIDCREQUESTURI", variable("SYSTEM_OIDCREQUESTURI")),
            ("SYSTEM_ACCESSTOKEN", oidc.and_then(|oidc| oidc.request_token.clone())),
        ];
        let of_app = APP_IDENTITY_VARIABLES.map(|name| (name, variable(name)));
        all.into_iter()
            .chain(of_app)
            .filter_map(|(name, value)| Some((name.to_owned(), value?)))
            .collect()
    }

    /// The subscription that the settings name. Returns `None` if the CLI's own is meant.
    pub fn subscription(&self, settings: &BlockSettings) -> Result<Option<String>> {
        let has_other_source =
            self.client_id.get(settings)?.is_some() || self.uses_msi || self.uses_aks;
        if self.subscription.is_none() && has_other_source {
            return Err(
                settings.invalid("subscription_id must be set, to fetch the account's key.")
            );
        }
        Ok(self.subscription.clone())
    }

    /// The source of tokens for `resource`.
    pub fn source(
        &self,
        host: &Host,
        environment: &Environment,
        resource: &str,
        settings: &BlockSettings,
    ) -> Result<CredentialSource<Credential>> {
        let scope = format!("{}/.default", resource.trim_end_matches('/'));
        let federated = |tenant: &str, client: &str| {
            WorkloadIdentityCredentialProvider::new()
                .with_tenant_id(tenant)
                .with_client_id(client)
                .with_authority_host(&environment.authority)
                .with_scope(&scope)
        };
        if self.has_certificate {
            return Err(settings.unsupported("a client certificate for Azure"));
        }
        // OpenTofu would go on to the next way, and so to another identity.
        let application = || {
            let detail = "A client secret and OIDC each need tenant_id and client_id too.";
            let both = self.tenant.clone().zip(self.client_id.get(settings)?);
            both.ok_or_else(|| settings.invalid(detail))
        };
        if let Some(secret) = self.client_secret.get(settings)? {
            let (tenant, client) = application()?;
            let provider = ClientSecretCredentialProvider::new()
                .with_tenant_id(tenant)
                .with_client_id(client)
                .with_client_secret(secret)
                .with_authority_host(&environment.authority)
                .with_scope(scope);
            return Ok(host.source("the client secret", provider));
        }
        match &self.oidc {
            Some(Oidc { service_connection: Some(connection), .. }) => {
                let (tenant, client) = application()?;
                let provider = AzurePipelinesCredentialProvider::new()
                    .with_tenant_id(&tenant)
                    .with_client_id(&client)
                    .with_service_connection_id(connection)
                    .with_authority_host(&environment.authority)
                    .with_scope(scope);
                return Ok(host.source("the service connection", provider));
            }
            Some(oidc) if !self.uses_aks || self.client_id.get(settings)?.is_some() => {
                let (tenant, client) = application()?;
                return oidc.source(host, federated(&tenant, &client), environment, settings);
            }
            _ => {}
        }
        if self.uses_msi && self.has_other_msi {
            Err(settings.unsupported(
                "a managed identity outside virtual machines, App Service and Container Apps",
            ))
        } else if self.uses_msi {
            let provider = ImdsCredentialProvider::new().with_resource(resource);
            Ok(host.source("the managed identity", provider))
        } else if self.uses_aks {
            let injected = |name: &str| {
                let detail =
                    format!("{name} is not set, which AKS gives a pod with a workload identity.");
                variable(name).ok_or_else(|| settings.invalid(detail))
            };
            let provider = federated(&injected("AZURE_TENANT_ID")?, &injected("AZURE_CLIENT_ID")?)
                .with_federated_token_file(injected("AZURE_FEDERATED_TOKEN_FILE")?);
            Ok(host.source("the workload identity", provider))
        } else if self.uses_cli {
            let (tenant, subscription) = (self.tenant.clone(), self.subscription.clone());
            let provider = CliToken { resource: resource.to_owned(), tenant, subscription };
            Ok(host.source("the Azure CLI, the only source that is left", provider))
        } else {
            Err(settings.invalid("use_cli is off, and no other way to sign in to Azure is set."))
        }
    }
}

impl Oidc {
    fn source(
        &self,
        host: &Host,
        exchange: WorkloadIdentityCredentialProvider,
        environment: &Environment,
        settings: &BlockSettings,
    ) -> Result<CredentialSource<Credential>> {
        const NAME: &str = "the OIDC token";
        match (self.token.get(settings)?, &self.token.path) {
            // The file is read again for each new token.
            (_, Some(path)) => Ok(host.source(NAME, exchange.with_federated_token_file(path))),
            (Some(token), None) => Ok(host.source(NAME, exchange.with_subject_token(token))),
            (None, None) => {
                let detail = "use_oidc needs oidc_token, oidc_token_file_path, or oidc_request_url \
                    with oidc_request_token.";
                let request = self.request_url.clone().zip(self.request_token.clone());
                let (url, bearer) = request.ok_or_else(|| settings.invalid(detail))?;
                let audience = environment.federation_audience;
                Ok(host.source(NAME, RequestedIdentityToken { url, bearer, audience, exchange }))
            }
        }
    }
}
