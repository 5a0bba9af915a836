//! Key providers. Each stores metadata beside the encrypted data, from which it gets the same key
//! again.

mod aws_kms;
mod azure_vault;
mod external;
mod gcp_kms;
mod openbao;
mod pbkdf2;

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;
use sluice_net::Failure;
use tokio::runtime::Handle;

use crate::BlockSettings;

/// The limit on a key's length, which an encrypted file may give.
const MAX_KEY_LENGTH: u32 = 1024;

type KeyResult<T> = Result<T, Failure>;

/// The metadata of each key provider that had a part in a key, in base64, by the provider's label.
pub type StoredMetadata = BTreeMap<String, String>;

/// One kind of key provider. `input` is the key of the provider that it is chained to, if any.
trait KeySource: Send + Sync {
    /// Returns a new key, with its metadata.
    fn generate(&self, input: Option<&[u8]>) -> KeyResult<(Vec<u8>, Value)>;
    fn recover(&self, metadata: &Value, input: Option<&[u8]>) -> KeyResult<Vec<u8>>;
}

pub struct KeyProvider {
    /// The name under which the metadata is stored.
    pub label: String,
    source: Box<dyn KeySource>,
    chain: Option<Arc<KeyProvider>>,
    /// The key for writing. One key serves all writes of a run.
    fresh: Mutex<Option<(Vec<u8>, StoredMetadata)>>,
}

fn random_bytes(length: u32) -> KeyResult<Vec<u8>> {
    let mut bytes = vec![0; length.min(MAX_KEY_LENGTH) as usize];
    getrandom::fill(&mut bytes)?;
    Ok(bytes)
}

/// The bytes that `json` has in base64 under `name`.
fn bytes_at(json: &Value, name: &str) -> KeyResult<Vec<u8>> {
    Ok(BASE64_STANDARD.decode(json[name].as_str().ok_or_else(|| format!("{name} is missing"))?)?)
}

fn key_length(settings: &mut BlockSettings) -> crate::Result<u32> {
    let length = settings.number("key_length", &[])?.filter(|it| (1..=MAX_KEY_LENGTH).contains(it));
    length
        .ok_or_else(|| settings.invalid(format!("key_length must be from 1 to {MAX_KEY_LENGTH}.")))
}

impl KeyProvider {
    pub fn new(
        kind: &str,
        name: &str,
        mut settings: BlockSettings,
        chain: Option<Arc<Self>>,
        runtime: &Handle,
    ) -> crate::Result<Self> {
        let label = settings.text("encrypted_metadata_alias", &[])?;
        let source: Box<dyn KeySource> = match kind {
            "pbkdf2" => Box::new(pbkdf2::Pbkdf2::new(&mut settings, chain.is_some())?),
            _ if chain.is_some() => return Err(settings.invalid("Only pbkdf2 takes a chain.")),
            "aws_kms" => Box::new(aws_kms::AwsKms::new(&mut settings, runtime)?),
            "azure_vault" => Box::new(azure_vault::AzureVault::new(&mut settings, runtime)?),
            "external" => Box::new(external::ExternalProgram::new(&mut settings, runtime)?),
            "gcp_kms" => Box::new(gcp_kms::GcpKms::new(&mut settings, runtime)?),
            "openbao" => Box::new(openbao::OpenBao::new(&mut settings, runtime)?),
            _ => return Err(settings.unsupported(&format!("the key provider {kind}"))),
        };
        let label = label.unwrap_or(format!("key_provider.{kind}.{name}"));
        settings.finish().map(|()| Self { label, source, chain, fresh: Mutex::default() })
    }

    pub fn fresh(&self) -> KeyResult<(Vec<u8>, StoredMetadata)> {
        let mut fresh = self.fresh.lock().expect("making a key does not panic");
        if let Some(made) = &*fresh {
            return Ok(made.clone());
        }
        let (input, stored) = self.chain.as_ref().map(|chain| chain.fresh()).transpose()?.unzip();
        let (key, metadata) = self.source.generate(input.as_deref())?;
        let mut stored = stored.unwrap_or_default();
        stored.insert(self.label.clone(), BASE64_STANDARD.encode(metadata.to_string()));
        Ok(fresh.insert((key, stored)).clone())
    }

    pub fn recover(&self, stored: &StoredMetadata) -> KeyResult<Vec<u8>> {
        let metadata = stored.get(&self.label).ok_or_else(|| {
            let used = Vec::from_iter(stored.keys().cloned()).join(", ");
            format!("it was encrypted with {used}, and not with {}", self.label)
        })?;
        let metadata = serde_json::from_slice(&BASE64_STANDARD.decode(metadata)?)?;
        let input = self.chain.as_ref().map(|chain| chain.recover(stored)).transpose()?;
        self.source.recover(&metadata, input.as_deref())
    }
}
