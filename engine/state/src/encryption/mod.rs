//! OpenTofu's encryption of states and plans.

mod config;
mod keys;

use std::sync::Arc;

use aws_lc_rs::aead::{self, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use base64::prelude::{BASE64_STANDARD, Engine};
pub use config::Encryption;
use serde::{Deserialize, Serialize};
use sluice_engine_syntax::Diagnostic;

use self::keys::{KeyProvider, StoredMetadata};
use crate::{Result, State};
use sluice_net::{Failure, explain};

const VERSION: &str = "v0";

/// A chain of encryption methods. The first one writes, and each may read. With no method, files
/// are not encrypted.
#[derive(Clone, Default)]
pub struct Cipher(Vec<Method>);

#[derive(Clone)]
enum Method {
    Plain,
    AesGcm { keys: Arc<KeyProvider>, aad: Vec<u8> },
}

#[derive(Serialize, Deserialize)]
struct EncryptedFile {
    #[serde(skip_serializing_if = "Option::is_none")]
    serial: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    lineage: Option<String>,
    meta: StoredMetadata,
    encrypted_data: String,
    encryption_version: String,
}

fn aes(key: &[u8]) -> std::result::Result<LessSafeKey, Failure> {
    let algorithms = [&aead::AES_128_GCM, &aead::AES_192_GCM, &aead::AES_256_GCM];
    let algorithm = algorithms.into_iter().find(|algorithm| algorithm.key_len() == key.len());
    let algorithm = algorithm.ok_or("aes_gcm needs a key of 16, 24 or 32 bytes")?;
    Ok(LessSafeKey::new(UnboundKey::new(algorithm, key)?))
}

impl EncryptedFile {
    fn of(bytes: &[u8]) -> Option<Self> {
        serde_json::from_slice(bytes).ok()
    }

    fn seal(
        keys: &KeyProvider,
        aad: &[u8],
        mut data: Vec<u8>,
    ) -> std::result::Result<Self, Failure> {
        let (key, meta) = keys.fresh()?;
        let mut nonce = [0; NONCE_LEN];
        getrandom::fill(&mut nonce)?;
        aes(&key)?.seal_in_place_append_tag(Nonce::from(&nonce), Aad::from(aad), &mut data)?;
        Ok(Self {
            serial: None,
            lineage: None,
            meta,
            encrypted_data: BASE64_STANDARD.encode([&nonce[..], &data].concat()),
            encryption_version: VERSION.into(),
        })
    }

    fn open(&self, keys: &KeyProvider, aad: &[u8]) -> std::result::Result<Vec<u8>, Failure> {
        if self.encryption_version != VERSION {
            return Err("its envelope is of a newer format".into());
        }
        let key = aes(&keys.recover(&self.meta)?)?;
        let mut data = BASE64_STANDARD.decode(&self.encrypted_data)?;
        let (nonce, sealed) = data.split_first_chunk_mut::<NONCE_LEN>().ok_or("it is cut short")?;
        let plain = key.open_in_place(Nonce::from(&*nonce), Aad::from(aad), sealed);
        Ok(plain.map_err(|_| format!("the key of {} does not fit", keys.label))?.to_vec())
    }
}

impl Cipher {
    /// Decodes a state file that the user gives, whether or not it is encrypted.
    pub fn decode(&self, bytes: Vec<u8>) -> Result<State> {
        match EncryptedFile::of(&bytes) {
            Some(_) => State::decode(&self.open(bytes)?.0),
            None => State::decode(&bytes),
        }
    }

    pub fn seal(&self, plain: Vec<u8>) -> Result<Vec<u8>> {
        self.seal_with(plain, None)
    }

    pub fn encrypts(&self) -> bool {
        matches!(self.0.first(), Some(Method::AesGcm { .. }))
    }

    pub fn seal_state(&self, state: &State) -> Result<Vec<u8>> {
        self.seal_with(state.encode(), Some(state))
    }

    fn seal_with(&self, plain: Vec<u8>, state: Option<&State>) -> Result<Vec<u8>> {
        let Some(Method::AesGcm { keys, aad }) = self.0.first() else { return Ok(plain) };
        let envelope = EncryptedFile::seal(keys, aad, plain).map_err(|why| {
            Diagnostic::error("Encryption failed", format!("{}: {}.", keys.label, explain(&*why)))
        })?;
        let (serial, lineage) = state.map(|state| (state.serial, state.lineage.clone())).unzip();
        Ok(serde_json::to_vec(&EncryptedFile { serial, lineage, ..envelope })
            .expect("the value has only JSON types"))
    }

    /// Gets the key now, so that a missing key fails a command before anything is changed.
    pub fn prepare(&self) -> Result<()> {
        self.seal(Vec::new()).map(drop)
    }

    /// Decrypts `bytes`. Also returns whether that took a fallback method.
    pub fn open(&self, bytes: Vec<u8>) -> Result<(Vec<u8>, bool)> {
        let refuse = |detail: String| Err(Diagnostic::error("Decryption failed", detail));
        let Some(envelope) = EncryptedFile::of(&bytes) else {
            return match self.0.iter().position(|method| matches!(method, Method::Plain)) {
                None if !self.0.is_empty() => refuse(
                    "The file is not encrypted. To encrypt it, add a fallback block with an \
                     \"unencrypted\" method, and apply."
                        .into(),
                ),
                index => Ok((bytes, index > Some(0))),
            };
        };
        let mut failures = Vec::new();
        for (index, method) in self.0.iter().enumerate() {
            let Method::AesGcm { keys, aad } = method else { continue };
            match envelope.open(keys, aad) {
                Ok(plain) => return Ok((plain, index > 0)),
                Err(why) => failures.push(explain(&*why)),
            }
        }
        refuse(if failures.is_empty() {
            "The file is encrypted. Give its key in an encryption block or TF_ENCRYPTION.".into()
        } else {
            format!(
                "The file cannot be decrypted: {}. If the key has changed, name the old one as \
                 a fallback.",
                failures.join("; ")
            )
        })
    }
}
