//! The key provider `gcp_kms`: a random key that Google's Cloud KMS encrypts.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};
use sluice_engine_cloud::{CloudClient, google, in_path};
use tokio::runtime::Handle;

use super::{KeyResult, KeySource, bytes_at, key_length, random_bytes};
use crate::BlockSettings;

pub struct GcpKms {
    client: CloudClient,
    key_url: String,
    key_length: u32,
}

impl GcpKms {
    pub fn new(settings: &mut BlockSettings, runtime: &Handle) -> crate::Result<Self> {
        let name = settings.required("kms_encryption_key", &[])?;
        Ok(Self {
            key_url: format!("https://cloudkms.googleapis.com/v1/{}", in_path(&name)),
            key_length: key_length(settings)?,
            client: google::client(settings, &["GOOGLE_CREDENTIALS"], runtime)?,
        })
    }
}

impl KeySource for GcpKms {
    fn generate(&self, _: Option<&[u8]>) -> KeyResult<(Vec<u8>, Value)> {
        let key = random_bytes(self.key_length)?;
        let request = json!({ "plaintext": BASE64_STANDARD.encode(&key) });
        let answer = self.client.post_json(&format!("{}:encrypt", self.key_url), &request)?;
        let ciphertext = BASE64_STANDARD.encode(bytes_at(&answer, "ciphertext")?);
        Ok((key, json!({ "ciphertext": ciphertext })))
    }

    fn recover(&self, metadata: &Value, _: Option<&[u8]>) -> KeyResult<Vec<u8>> {
        let request = json!({ "ciphertext": metadata["ciphertext"] });
        bytes_at(
            &self.client.post_json(&format!("{}:decrypt", self.key_url), &request)?,
            "plaintext",
        )
    }
}
