//! The key provider `pbkdf2`: a key that is derived from a passphrase, or from another key.

use std::num::NonZeroU32;

use aws_lc_rs::pbkdf2;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{KeyResult, KeySource, MAX_KEY_LENGTH, random_bytes};
use crate::BlockSettings;

const MIN_ITERATIONS: u32 = 200_000;
/// The iterations are read from the encrypted file, which must not demand unlimited work.
const MAX_ITERATIONS: u32 = 100_000_000;
const MIN_PASSPHRASE_LENGTH: usize = 16;

pub struct Pbkdf2 {
    passphrase: String,
    salt_length: u32,
    params: Params,
}

#[derive(Clone, Serialize, Deserialize)]
struct Params {
    salt: String,
    iterations: u32,
    hash_function: String,
    key_length: u32,
}

impl Params {
    fn derive(&self, passphrase: &[u8]) -> KeyResult<Vec<u8>> {
        let algorithm = match &*self.hash_function {
            "sha256" => pbkdf2::PBKDF2_HMAC_SHA256,
            "sha512" => pbkdf2::PBKDF2_HMAC_SHA512,
            _ => return Err("hash_function must be sha256 or sha512".into()),
        };
        let rounds =
            NonZeroU32::new(self.iterations).filter(|rounds| rounds.get() <= MAX_ITERATIONS);
        let rounds = rounds.filter(|_| (1..=MAX_KEY_LENGTH).contains(&self.key_length));
        let rounds = rounds.ok_or("iterations or key_length is out of range")?;
        let salt = BASE64_STANDARD.decode(&self.salt)?;
        let mut key = vec![0; self.key_length as usize];
        pbkdf2::derive(algorithm, rounds, &salt, passphrase, &mut key);
        Ok(key)
    }
}

impl Pbkdf2 {
    pub fn new(settings: &mut BlockSettings, is_chained: bool) -> crate::Result<Self> {
        let params = Params {
            salt: String::new(),
            iterations: settings.number("iterations", &[])?.unwrap_or(600_000),
            hash_function: settings.text("hash_function", &[])?.unwrap_or("sha512".into()),
            key_length: settings.number("key_length", &[])?.unwrap_or(32),
        };
        let passphrase = settings.text("passphrase", &[])?.unwrap_or_default();
        let salt_length = settings.number("salt_length", &[])?.unwrap_or(32);
        settings.clone().finish()?;
        if is_chained && !passphrase.is_empty() {
            return Err(settings.invalid("Only one of passphrase and chain may be set."));
        }
        if (!is_chained && passphrase.len() < MIN_PASSPHRASE_LENGTH)
            || params.iterations < MIN_ITERATIONS
        {
            return Err(settings.invalid(format!(
                "passphrase must have at least {MIN_PASSPHRASE_LENGTH} characters, and iterations \
                 be at least {MIN_ITERATIONS}."
            )));
        }
        Ok(Self { passphrase, salt_length, params })
    }
}

impl KeySource for Pbkdf2 {
    fn generate(&self, input: Option<&[u8]>) -> KeyResult<(Vec<u8>, Value)> {
        let salt = BASE64_STANDARD.encode(random_bytes(self.salt_length)?);
        let metadata = serde_json::to_value(Params { salt, ..self.params.clone() })?;
        Ok((self.recover(&metadata, input)?, metadata))
    }

    fn recover(&self, metadata: &Value, input: Option<&[u8]>) -> KeyResult<Vec<u8>> {
        Params::deserialize(metadata)?.derive(input.unwrap_or(self.passphrase.as_bytes()))
    }
}
