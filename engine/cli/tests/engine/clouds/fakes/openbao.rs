//! OpenBao's transit engine, mounted at `keys/transit`, for the token `open`.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::json;

use super::{header, json_of, path, reply, unwrap_key, wrap_key};
use crate::server::Server;

pub fn start() -> Server {
    Server::start(|request| {
        let (path, body) = (path(&request), json_of(&request));
        let error = |status, message: &str| reply(status, json!({"errors": [message]}));
        match path.strip_prefix("/v1/keys/transit/").and_then(|rest| rest.rsplit_once('/')) {
            _ if header(&request, "x-vault-token") != "open" => error(403, "permission denied"),
            Some(("datakey/plaintext", name)) => {
                let key = Vec::from_iter(
                    (0..body["bits"].as_u64().unwrap() / 8).map(|_| fastrand::u8(..)),
                );
                let ciphertext =
                    format!("vault:v1:{}", BASE64_STANDARD.encode(wrap_key(name, &key)));
                reply(
                    200,
                    json!({
                        "data": {"plaintext": BASE64_STANDARD.encode(key), "ciphertext": ciphertext},
                    }),
                )
            }
            Some(("decrypt", name)) => {
                let wrapped =
                    body["ciphertext"].as_str().unwrap().strip_prefix("vault:v1:").unwrap();
                match unwrap_key(name, &BASE64_STANDARD.decode(wrapped).unwrap()) {
                    Some(key) => {
                        reply(200, json!({"data": {"plaintext": BASE64_STANDARD.encode(key)}}))
                    }
                    None => error(400, "cipher: message authentication failed"),
                }
            }
            _ => error(404, "no handler for route"),
        }
    })
}
