//! The key provider `azure_vault`: a random key that Azure Key Vault encrypts.

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use serde_json::{Value, json};
use sluice_engine_cloud::azure::{AzureAccount, Purpose};
use sluice_engine_cloud::{CloudClient, in_query};
use tokio::runtime::Handle;
use url::Url;

use super::{KeyResult, KeySource, bytes_at, key_length, random_bytes};
use crate::BlockSettings;

const API_VERSION: &str = "7.5";
/// The parts of an encrypted key: each one's name in the vault's API, and in the metadata.
const PARTS: [(&str, &str); 4] = [
    ("value", "ciphertext"),
    ("iv", "iv"),
    ("tag", "authentication_tag"),
    ("aad", "additional_authenticated_data"),
];

pub struct AzureVault {
    client: CloudClient,
    key_url: String,
    key_length: u32,
    algorithm: String,
}

fn from_vault(answer: &Value, name: &str) -> KeyResult<Vec<u8>> {
    let text = answer[name].as_str().ok_or_else(|| format!("the vault's answer has no {name}"))?;
    Ok(BASE64_URL_SAFE_NO_PAD.decode(text.trim_end_matches('='))?)
}

impl AzureVault {
    pub fn new(settings: &mut BlockSettings, runtime: &Handle) -> crate::Result<Self> {
        let vault = settings.required("vault_uri", &[])?;
        // A token is made out to the vault's own domain, so no other host can get one for a vault.
        let url = Url::parse(&vault).ok().filter(|url| url.scheme() == "https");
        let Some((_, domain)) = url.as_ref().and_then(|url| url.domain()?.split_once('.')) else {
            return Err(settings.invalid("vault_uri must be like https://NAME.vault.azure.net."));
        };
        let name = in_query(&settings.required("vault_key_name", &[])?);
        let bits = settings.number("symmetric_key_size", &[])?;
        let algorithm = match (settings.flag("symmetric", &[])?, bits) {
            (false, _) => "RSA-OAEP-256".to_owned(),
            (true, Some(bits @ (128 | 192 | 256))) => format!("A{bits}GCM"),
            (true, _) => {
                return Err(settings.invalid("symmetric_key_size must be 128, 192 or 256."));
            }
        };
        Ok(Self {
            key_url: format!("{}/keys/{name}", vault.trim_end_matches('/')),
            key_length: key_length(settings)?,
            algorithm,
            client: AzureAccount::new(settings, Purpose::KeyVault, runtime)?
                .client(&format!("https://{domain}"), settings)?,
        })
    }

    /// An empty `version` stands for the current one.
    fn call(&self, version: &str, action: &str, request: &Value) -> KeyResult<Value> {
        let version =
            if version.is_empty() { String::new() } else { format!("/{}", in_query(version)) };
        let url = format!("{}{version}/{action}?api-version={API_VERSION}", self.key_url);
        self.client.post_json(&url, request)
    }
}

impl KeySource for AzureVault {
    fn generate(&self, _: Option<&[u8]>) -> KeyResult<(Vec<u8>, Value)> {
        let key = random_bytes(self.key_length)?;
        let request =
            json!({ "alg": self.algorithm, "value": BASE64_URL_SAFE_NO_PAD.encode(&key) });
        let answer = self.call("", "encrypt", &request)?;
        let version = answer["kid"].as_str().and_then(|id| id.rsplit('/').next());
        let mut metadata = json!({ "key_version": version, "algo": self.algorithm });
        for (name, stored) in PARTS {
            if name == "value" || !answer[name].is_null() {
                metadata[stored] = BASE64_STANDARD.encode(from_vault(&answer, name)?).into();
            }
        }
        Ok((key, metadata))
    }

    fn recover(&self, metadata: &Value, _: Option<&[u8]>) -> KeyResult<Vec<u8>> {
        let algorithm = metadata["algo"].as_str().filter(|name| !name.is_empty());
        let mut request = json!({ "alg": algorithm.unwrap_or(&self.algorithm) });
        for (name, stored) in PARTS.into_iter().filter(|(_, stored)| !metadata[stored].is_null()) {
            request[name] = BASE64_URL_SAFE_NO_PAD.encode(bytes_at(metadata, stored)?).into();
        }
        let version = metadata["key_version"].as_str().unwrap_or_default();
        from_vault(&self.call(version, "decrypt", &request)?, "value")
    }
}
