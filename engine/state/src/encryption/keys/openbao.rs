//! The key provider `openbao`: a data key from the transit engine of OpenBao or Vault.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::Request;
use reqwest::Certificate;
use serde_json::{Value, json};
use sluice_engine_cloud::{in_path, in_query};
use sluice_net::{Web, explain, succeeded};
use tokio::runtime::Handle;

use super::{KeyResult, KeySource, bytes_at};
use crate::BlockSettings;

const RETRIES: u32 = 2;
/// The variables of OpenBao's client that change whom it trusts, or as whom it calls.
const UNSUPPORTED_VARIABLES: [&str; 6] =
    ["AGENT_ADDR", "CACERT_BYTES", "CAPATH", "CLIENT_CERT", "PROXY_ADDR", "TLS_SERVER_NAME"];

pub struct OpenBao {
    web: Web,
    transit_url: String,
    headers: Vec<(&'static str, String)>,
    key_name: String,
    key_length: u32,
}

/// The variable `BAO_NAME`, or else `VAULT_NAME`.
fn variable(name: &str) -> Option<String> {
    let values =
        ["BAO", "VAULT"].into_iter().filter_map(|it| std::env::var(format!("{it}_{name}")).ok());
    values.into_iter().find(|value| !value.is_empty())
}

fn http_client() -> KeyResult<reqwest::Client> {
    let skips_check = variable("SKIP_VERIFY").is_some_and(|it| matches!(&*it, "1" | "true"));
    let mut client = sluice_net::client().tls_danger_accept_invalid_certs(skips_check);
    if let Some(path) = variable("CACERT") {
        let pem = std::fs::read(&path).map_err(|why| format!("{path}: {why}"))?;
        client = client.tls_certs_only(Certificate::from_pem_bundle(&pem)?);
    }
    Ok(client.build()?)
}

impl OpenBao {
    pub fn new(settings: &mut BlockSettings, runtime: &Handle) -> crate::Result<Self> {
        if let Some(name) = UNSUPPORTED_VARIABLES.into_iter().find(|name| variable(name).is_some())
        {
            return Err(settings.unsupported(&format!("BAO_{name} or VAULT_{name}")));
        }
        let address = settings.text("address", &[])?.or(variable("ADDR"));
        let address = address.as_deref().unwrap_or("https://127.0.0.1:8200").trim_end_matches('/');
        let path = settings.text("transit_engine_path", &[])?.unwrap_or("transit".into());
        let headers = [
            ("x-vault-token", settings.text("token", &[])?.or(variable("TOKEN"))),
            ("x-vault-namespace", variable("NAMESPACE")),
        ];
        let key_length = settings.number("key_length", &[])?.unwrap_or(32);
        if ![16, 32, 64].contains(&key_length) {
            return Err(settings.invalid("key_length must be 16, 32 or 64."));
        }
        let client =
            http_client().map_err(|why| settings.invalid(format!("{}.", explain(&*why))))?;
        Ok(Self {
            web: Web::new(
                runtime,
                client,
                RETRIES,
                Duration::from_secs(1)..=Duration::from_secs(2),
            ),
            transit_url: format!("{address}/v1/{}", in_path(path.trim_matches('/'))),
            headers: headers.into_iter().filter_map(|(name, value)| Some((name, value?))).collect(),
            key_name: in_query(&settings.required("key_name", &[])?),
            key_length,
        })
    }

    fn call(&self, action: &str, body: &Value) -> KeyResult<Value> {
        let request = Request::put(format!("{}/{action}/{}", self.transit_url, self.key_name));
        let request =
            self.headers.iter().fold(request, |it, (name, value)| it.header(*name, value));
        let answer = succeeded(self.web.send(&request.body(Bytes::from(body.to_string()))?)?)?;
        Ok(serde_json::from_slice::<Value>(&answer)?["data"].take())
    }
}

impl KeySource for OpenBao {
    fn generate(&self, _: Option<&[u8]>) -> KeyResult<(Vec<u8>, Value)> {
        let data = self.call("datakey/plaintext", &json!({ "bits": self.key_length * 8 }))?;
        let ciphertext = data["ciphertext"].as_str().ok_or("ciphertext is missing")?;
        Ok((
            bytes_at(&data, "plaintext")?,
            json!({ "ciphertext": BASE64_STANDARD.encode(ciphertext) }),
        ))
    }

    fn recover(&self, metadata: &Value, _: Option<&[u8]>) -> KeyResult<Vec<u8>> {
        let ciphertext = String::from_utf8(bytes_at(metadata, "ciphertext")?)?;
        bytes_at(&self.call("decrypt", &json!({ "ciphertext": ciphertext }))?, "plaintext")
    }
}
