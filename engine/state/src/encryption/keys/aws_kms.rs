//! The key provider `aws_kms`: a data key from AWS KMS.

use serde_json::{Value, json};
use sluice_engine_cloud::aws::{AwsAccount, AwsService};
use tokio::runtime::Handle;

use super::{KeyResult, KeySource, bytes_at};
use crate::BlockSettings;

pub struct AwsKms {
    service: AwsService,
    key_id: String,
    spec: String,
}

impl AwsKms {
    pub fn new(settings: &mut BlockSettings, runtime: &Handle) -> crate::Result<Self> {
        Ok(Self {
            key_id: settings.required("kms_key_id", &[])?,
            spec: settings.required("key_spec", &[])?,
            service: AwsAccount::new(settings, runtime)?.service("kms", None)?,
        })
    }
}

impl KeySource for AwsKms {
    fn generate(&self, _: Option<&[u8]>) -> KeyResult<(Vec<u8>, Value)> {
        let request = json!({ "KeyId": self.key_id, "KeySpec": self.spec });
        let answer = self.service.call("TrentService.GenerateDataKey", "1.1", &request)?;
        Ok((
            bytes_at(&answer, "Plaintext")?,
            json!({ "ciphertext_blob": answer["CiphertextBlob"] }),
        ))
    }

    fn recover(&self, metadata: &Value, _: Option<&[u8]>) -> KeyResult<Vec<u8>> {
        let request =
            json!({ "KeyId": self.key_id, "CiphertextBlob": metadata["ciphertext_blob"] });
        bytes_at(&self.service.call("TrentService.Decrypt", "1.1", &request)?, "Plaintext")
    }
}
