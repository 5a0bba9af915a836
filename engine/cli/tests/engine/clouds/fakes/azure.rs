//! Entra ID, the resource manager, Key Vault and the Azure CLI. Blobs are Azurite's.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use http::{Request, Response};
use serde_json::{Value, json};

use super::{arguments, bearer, header, json_of, path, reply, unwrap_key, with_header, wrap_key};
use crate::clouds::tunnel::Tunnel;
use crate::server::{Server, answer};
use crate::workdir::{Workdir, write_program};

pub const ACCOUNT_KEY: &str = "c3RhdGVzJyBrZXk=";
pub const STORAGE: &str = "https://storage.azure.com";
const BLOB_HOST: &str = "states.blob.core.windows.net";
const HOSTS: [&str; 3] =
    ["login.microsoftonline.com", "management.azure.com", "keys.vault.azure.net"];
const AUTHORITY: &str = "https://login.microsoftonline.com/tenant";
const EXPIRY: u64 = 4_102_444_800;

#[derive(Default)]
pub struct Tenant {
    /// The ways in which someone has signed in.
    pub sign_ins: BTreeSet<String>,
    /// The current version of the vault's keys.
    pub key_version: u32,
}

pub struct Azure {
    pub tenant: Arc<Mutex<Tenant>>,
    pub server: Server,
    tunnel: Tunnel,
}

/// A token for `resource`. Azurite checks its claims, and no signature.
pub fn token(resource: &str) -> String {
    let audience = resource.trim_end_matches('/');
    let claims = json!({
        "aud": audience,
        "iss": "https://sts.windows.net/tenant/",
        "iat": 1,
        "nbf": 1,
        "exp": EXPIRY,
    });
    let parts = [json!({"alg": "RS256", "typ": "JWT"}), claims, json!(0)];
    parts.map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".")
}

impl Tenant {
    fn handle(&mut self, request: &Request<Bytes>) -> Response<Bytes> {
        let (path, arguments) = (path(request), arguments(request));
        match Vec::from_iter(path.split('/').filter(|part| !part.is_empty()))[..] {
            [.., "openid-configuration"] => reply(
                200,
                json!({
                    "issuer": format!("{AUTHORITY}/v2.0"),
                    "authorization_endpoint": format!("{AUTHORITY}/oauth2/v2.0/authorize"),
                    "token_endpoint": format!("{AUTHORITY}/oauth2/v2.0/token"),
                }),
            ),
            ["common", "discovery", "instance"] => {
                let url = format!("{AUTHORITY}/v2.0/.well-known/openid-configuration");
                reply(200, json!({"tenant_discovery_endpoint": url, "metadata": []}))
            }
            ["tenant", "oauth2", "v2.0", "token"] => self.exchange(request),
            ["ci"]
                if bearer(request) == "runner"
                    && arguments["audience"] == "api://AzureADTokenExchange" =>
            {
                reply(200, json!({"value": "good from CI"}))
            }
            ["identity"] if header(request, "x-identity-header") == "app" => {
                self.sign_ins.insert("managed identity".into());
                let resource = &arguments["resource"];
                let (access_token, expiry) = (token(resource), EXPIRY.to_string());
                reply(
                    200,
                    json!({
                        "access_token": access_token,
                        "expires_on": expiry,
                        "resource": resource,
                        "token_type": "Bearer",
                    }),
                )
            }
            [
                "subscriptions",
                "subscription",
                "resourceGroups",
                "group",
                ..,
                "states",
                "listKeys",
            ] if bearer(request) == token("https://management.core.windows.net") => {
                reply(200, json!({"keys": [{"keyName": "key1", "value": ACCOUNT_KEY}]}))
            }
            ["keys", ..] if bearer(request) != token("https://vault.azure.net") => {
                let challenge = format!(
                    "Bearer authorization=\"{AUTHORITY}\", resource=\"https://vault.azure.net\""
                );
                with_header(answer(401, ""), "www-authenticate", challenge)
            }
            ["keys", name, "encrypt"] => {
                encrypt(&format!("{name}/{}", self.key_version), &json_of(request))
            }
            ["keys", name, version, "decrypt"] => {
                decrypt(&format!("{name}/{version}"), &json_of(request))
            }
            _ => reply(403, json!({"error": {"code": "AuthorizationFailed", "message": path}})),
        }
    }

    /// Any secret or assertion that starts with "good" is right.
    fn exchange(&mut self, request: &Request<Bytes>) -> Response<Bytes> {
        let form = arguments(request);
        let (proof, reason) = match form.get("client_secret") {
            Some(secret) => (secret, "AADSTS7000215: Invalid client secret provided."),
            None => (
                &form["client_assertion"],
                "AADSTS700213: No matching federated identity record found.",
            ),
        };
        if !proof.starts_with("good") || form["client_id"] != "client" {
            return reply(401, json!({"error": "invalid_client", "error_description": reason}));
        }
        self.sign_ins.insert(proof.clone());
        let resource = form["scope"].split(' ').find_map(|scope| scope.strip_suffix("/.default"));
        reply(
            200,
            json!({
                "access_token": token(resource.unwrap()),
                "token_type": "Bearer",
                "expires_in": 3600,
            }),
        )
    }
}

fn encrypt(key: &str, body: &Value) -> Response<Bytes> {
    let plain = BASE64_URL_SAFE_NO_PAD.decode(body["value"].as_str().unwrap()).unwrap();
    let mut result = json!({"kid": format!("https://keys.vault.azure.net/keys/{key}")});
    if body["alg"].as_str().unwrap().ends_with("GCM") {
        (result["iv"], result["tag"]) = ("_-_-".into(), "-_-_".into());
    }
    let key = format!("{key} {} {} {}", body["alg"], result["iv"], result["tag"]);
    result["value"] = BASE64_URL_SAFE_NO_PAD.encode(wrap_key(&key, &plain)).into();
    reply(200, result)
}

fn decrypt(key: &str, body: &Value) -> Response<Bytes> {
    let wrapped = BASE64_URL_SAFE_NO_PAD.decode(body["value"].as_str().unwrap()).unwrap();
    match unwrap_key(&format!("{key} {} {} {}", body["alg"], body["iv"], body["tag"]), &wrapped) {
        Some(plain) => reply(200, json!({"value": BASE64_URL_SAFE_NO_PAD.encode(plain)})),
        None => reply(
            400,
            json!({"error": {"code": "BadParameter", "message": "The parameter is incorrect."}}),
        ),
    }
}

impl Azure {
    /// `blobs` is the address of the storage account `states`.
    pub fn start(blobs: Option<&str>) -> Self {
        let tenant = Arc::<Mutex<Tenant>>::default();
        let (shared, names) = (tenant.clone(), [&HOSTS[..], &[BLOB_HOST]].concat());
        let server =
            Server::start_as(&names, move |request| shared.lock().unwrap().handle(&request));
        let routes = HOSTS.map(|name| (name, &*server.host)).into_iter();
        Self { tenant, tunnel: Tunnel::start(routes.chain(Some(BLOB_HOST).zip(blobs))), server }
    }

    /// Puts `workdir` on a machine whose `az` is signed in, and leaves the file `az.used` once it
    /// has given a token.
    pub fn serve(&self, workdir: &mut Workdir) {
        self.server.trust_in(workdir);
        self.tunnel.serve(workdir);
        let tokens = [STORAGE, "https://management.core.windows.net"].map(|resource| {
            let printed = json!({"accessToken": token(resource), "expires_on": EXPIRY});
            format!("*{resource}*) touch ~/az.used; echo '{printed}';;\n")
        });
        let script = format!(
            "#!/bin/sh\ncase \"$*\" in\n{}*) echo '{{\"id\": \"subscription\"}}';;\nesac\n",
            tokens.concat()
        );
        write_program(&workdir.path("bin/az"), &script);
        workdir.set(
            "PATH",
            format!("{}:{}", workdir.path("bin").display(), std::env::var("PATH").unwrap()),
        );
    }

    /// The ways in which an engine in `workdir` has signed in since the last call.
    pub fn take_sign_ins(&self, workdir: &Workdir) -> Vec<String> {
        let by_cli = std::fs::remove_file(workdir.path("az.used")).ok().map(|()| "az".to_owned());
        std::mem::take(&mut self.tenant.lock().unwrap().sign_ins)
            .into_iter()
            .chain(by_cli)
            .collect()
    }
}
