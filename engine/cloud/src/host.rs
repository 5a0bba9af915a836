//! Gives the request signer access to this machine: its files, programs, network and hashes.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use aws_lc_rs::{digest, hmac};
use backon::Retryable;
use bytes::Bytes;
use http::{Request, Response};
use reqsign_core::crypto::CryptoProvider;
use reqsign_core::{
    CommandExecute, CommandOutput, Context, Error, FileRead, HttpSend, Result, StaticEnv,
};
use rustls_pki_types::PrivateKeyDer;
use rustls_pki_types::pem::PemObject;
use sluice_net::{Failure, Web, explain, unexpected, within};
use tokio::runtime::Handle;

use crate::BlockSettings;

const RETRIES: u32 = 5;
/// A machine outside the cloud has no metadata service, and its address then gives no answer.
const METADATA_HOSTS: [&str; 3] =
    ["169.254.169.254", "[fd00:ec2::254]", "metadata.google.internal"];
const METADATA_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Debug)]
pub struct Host {
    pub web: Web,
    /// The answer to the last request for credentials, if that was a refusal.
    refusal: Arc<Mutex<Option<String>>>,
}

/// The process's environment.
pub fn environment() -> HashMap<String, String> {
    let pairs = std::env::vars_os();
    pairs
        .filter_map(|(name, value)| name.into_string().ok().zip(value.into_string().ok()))
        .collect()
}

impl Host {
    pub fn new(
        client: reqwest::ClientBuilder,
        settings: &BlockSettings,
        runtime: &Handle,
    ) -> crate::Result<Self> {
        let client = client.build().map_err(|why| settings.invalid(explain(&why)))?;
        let waits = Duration::from_millis(200)..=Duration::from_secs(5);
        Ok(Self { web: Web::new(runtime, client, RETRIES, waits), refusal: Arc::default() })
    }

    /// `envs` are the variables that the sources of credentials see.
    pub fn context(&self, envs: HashMap<String, String>) -> Context {
        Context::new()
            .with_env(StaticEnv { home_dir: std::env::home_dir(), envs })
            .with_crypto(self.clone())
            .with_file_read(self.clone())
            .with_command_execute(self.clone())
            .with_http_send(self.clone())
    }

    pub fn take_refusal(&self) -> Option<String> {
        self.refusal.lock().unwrap_or_else(PoisonError::into_inner).take()
    }

    async fn send(&self, request: Request<Bytes>) -> std::result::Result<Response<Bytes>, Failure> {
        let is_metadata = request.uri().host().is_some_and(|host| METADATA_HOSTS.contains(&host));
        let timeout = if is_metadata { METADATA_TIMEOUT } else { Duration::MAX };
        // The error is the outcome of an attempt that is worth repeating.
        let attempt = || async {
            match within(timeout, self.web.once(request.clone())).await {
                Ok(answer) if !(self.web.is_worth_repeating)(&answer) => Ok(Ok(answer)),
                Err(why) if is_metadata => Ok(Err(why)),
                outcome => Err(Box::new(outcome)),
            }
        };
        attempt.retry(self.web.back_off()).await.unwrap_or_else(|last| *last)
    }
}

fn sized<const N: usize>(bytes: impl AsRef<[u8]>) -> Result<[u8; N]> {
    bytes.as_ref().try_into().map_err(|_| Error::unexpected("a hash has the wrong length"))
}

impl CryptoProvider for Host {
    fn sha1(&self, input: &[u8]) -> Result<[u8; 20]> {
        sized(digest::digest(&digest::SHA1_FOR_LEGACY_USE_ONLY, input))
    }

    fn sha256(&self, input: &[u8]) -> Result<[u8; 32]> {
        sized(digest::digest(&digest::SHA256, input))
    }

    fn hmac_sha1(&self, key: &[u8], input: &[u8]) -> Result<[u8; 20]> {
        sized(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA1_FOR_LEGACY_USE_ONLY, key), input))
    }

    fn hmac_sha256(&self, key: &[u8], input: &[u8]) -> Result<[u8; 32]> {
        sized(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, key), input))
    }

    fn rsa_pkcs1v15_sha256_sign(&self, pem: &[u8], message: &[u8]) -> Result<Vec<u8>> {
        let key = match PrivateKeyDer::from_pem_slice(pem) {
            Ok(PrivateKeyDer::Pkcs1(der)) => RsaKeyPair::from_der(der.secret_pkcs1_der()).ok(),
            Ok(der) => RsaKeyPair::from_pkcs8(der.secret_der()).ok(),
            Err(_) => None,
        };
        let key =
            key.ok_or_else(|| Error::config_invalid("the private key is no RSA key in PEM"))?;
        let mut signature = vec![0; key.public_modulus_len()];
        key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), message, &mut signature)
            .map_err(|_| Error::unexpected("the private key cannot sign"))?;
        Ok(signature)
    }
}

impl FileRead for Host {
    async fn file_read(&self, path: &str) -> Result<Vec<u8>> {
        std::fs::read(path).map_err(|why| Error::unexpected(path).with_source(why))
    }
}

impl HttpSend for Host {
    async fn http_send(&self, request: Request<Bytes>) -> Result<Response<Bytes>> {
        let server = request.uri().host().unwrap_or_default().to_owned();
        let answer = self.send(request).await;
        let refusal = match &answer {
            Ok(answer) if answer.status().is_success() => None,
            Ok(answer) => Some(format!("at {server}, {}", unexpected(answer))),
            Err(why) => Some(format!("{server} cannot be reached: {}", explain(&**why))),
        };
        *self.refusal.lock().unwrap_or_else(PoisonError::into_inner) = refusal;
        answer.map_err(|why| Error::unexpected(explain(&*why)))
    }
}

impl CommandExecute for Host {
    async fn command_execute(&self, program: &str, args: &[&str]) -> Result<CommandOutput> {
        let output = tokio::process::Command::new(program).args(args).output().await;
        let output = output.map_err(|why| Error::command_unavailable(program).with_source(why))?;
        let status = output.status.code().unwrap_or(-1);
        Ok(CommandOutput { status, stdout: output.stdout, stderr: output.stderr })
    }
}
