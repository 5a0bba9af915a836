//! Google's tokens, Cloud KMS and Cloud Storage. A token is the name of whom it stands for.

use std::sync::{Arc, LazyLock, Mutex};

use aws_lc_rs::signature::{RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use bytes::Bytes;
use http::{Request, Response};
use serde_json::{Value, json};

pub use super::google_storage::Bucket;
use super::{arguments, bearer, header, json_of, path, reply, unwrap_key, with_header, wrap_key};
use crate::clouds::tunnel::Tunnel;
use crate::lab::wire;
use crate::server::{Server, answer};
use crate::workdir::Workdir;

const HOSTS: [&str; 5] = [
    "cloudkms.googleapis.com",
    "iamcredentials.googleapis.com",
    "oauth2.googleapis.com",
    "storage.googleapis.com",
    "sts.googleapis.com",
];
const IDENTITIES: [&str; 7] =
    ["account", "federated", "impersonated", "machine", "reader", "user", "writer"];

static ACCOUNT_KEY: LazyLock<rcgen::KeyPair> =
    LazyLock::new(|| rcgen::KeyPair::generate_for(&rcgen::PKCS_RSA_SHA256).unwrap());

pub struct Google {
    /// The bucket `states`.
    pub bucket: Arc<Mutex<Bucket>>,
    server: Server,
    tunnel: Tunnel,
}

/// The key file of the service account `name`. Only `account` exists.
pub fn service_account(name: &str) -> String {
    json!({
        "type": "service_account",
        "project_id": "p",
        "client_email": format!("{name}@p.iam.gserviceaccount.com"),
        "private_key_id": "1",
        "private_key": ACCOUNT_KEY.serialize_pem(),
        "token_uri": "https://oauth2.googleapis.com/token",
    })
    .to_string()
}

fn is_signed_by_account(jwt: &str) -> Option<bool> {
    let (signed, signature) = jwt.rsplit_once('.')?;
    let claims = BASE64_URL_SAFE_NO_PAD.decode(signed.split_once('.')?.1).ok()?;
    let key = UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, ACCOUNT_KEY.public_key_raw());
    key.verify(signed.as_bytes(), &BASE64_URL_SAFE_NO_PAD.decode(signature).ok()?).ok()?;
    Some(
        serde_json::from_slice::<Value>(&claims).ok()?["iss"]
            == "account@p.iam.gserviceaccount.com",
    )
}

pub(super) fn error(status: u16, message: &str) -> Response<Bytes> {
    reply(status, json!({"error": {"code": status, "message": message}}))
}

fn token(name: &str) -> Response<Bytes> {
    let kind = "urn:ietf:params:oauth:token-type:access_token";
    reply(
        200,
        json!({
            "access_token": name,
            "token_type": "Bearer",
            "expires_in": 3600,
            "issued_token_type": kind,
        }),
    )
}

fn exchange(request: &Request<Bytes>) -> Response<Bytes> {
    let (form, json) = (arguments(request), json_of(request));
    let given = |name: &str| form.get(name).map(String::as_str).or(json[name].as_str());
    let reason = match (given("assertion"), given("refresh_token"), given("subject_token")) {
        (Some(jwt), ..) if is_signed_by_account(jwt) == Some(true) => return token("account"),
        (Some(_), ..) => "Invalid grant: account not found",
        (_, Some("good"), _) => return token("user"),
        (_, Some(_), _) => "Token has been expired or revoked.",
        (.., Some("good")) => return token("federated"),
        _ => "The given credential is rejected by the attribute condition.",
    };
    reply(400, json!({"error": "invalid_grant", "error_description": reason}))
}

/// OpenTofu calls Cloud KMS by gRPC, where a message follows a flag and its length.
fn kms_by_grpc(method: &str, body: &Bytes) -> Response<Bytes> {
    let [name, input] = [1, 2].map(|number| wire::field(&body.slice(5..), number));
    let name = str::from_utf8(&name).unwrap();
    let message = match method {
        "Encrypt" => wire::of(1, name).with(2, wrap_key(name, &input)),
        _ => wire::of(1, unwrap_key(name, &input).unwrap()),
    };
    let framed =
        [&[0][..], &u32::try_from(message.0.len()).unwrap().to_be_bytes(), &message.0].concat();
    with_header(answer(200, framed), "content-type", "application/grpc")
}

fn kms(name: &str, method: &str, body: &Value) -> Response<Bytes> {
    let input = |field: &str| BASE64_STANDARD.decode(body[field].as_str().unwrap()).unwrap();
    if method == "encrypt" {
        let ciphertext = BASE64_STANDARD.encode(wrap_key(name, &input("plaintext")));
        return reply(200, json!({"name": name, "ciphertext": ciphertext}));
    }
    match unwrap_key(name, &input("ciphertext")) {
        Some(plain) => reply(200, json!({"plaintext": BASE64_STANDARD.encode(plain)})),
        None => error(400, "Decryption failed: the ciphertext is invalid."),
    }
}

fn handle(request: &Request<Bytes>, bucket: &Mutex<Bucket>) -> Response<Bytes> {
    let path = path(request);
    if path.starts_with("/computeMetadata/") {
        let wants_token =
            path.ends_with("/token") && header(request, "metadata-flavor") == "Google";
        return if wants_token { token("machine") } else { answer(404, "") };
    }
    if path.ends_with("/token") {
        return exchange(request);
    }
    // A service account may sign its own token.
    let is_account = is_signed_by_account(bearer(request)) == Some(true);
    let identity = if is_account { "account" } else { bearer(request) };
    if !IDENTITIES.contains(&identity) {
        return error(401, "Invalid Credentials");
    }
    if let Some(method) = path.strip_prefix("/google.cloud.kms.v1.KeyManagementService/") {
        return kms_by_grpc(method, request.body());
    }
    match path.strip_prefix("/v1/").and_then(|rest| rest.rsplit_once(':')) {
        Some((name, "generateAccessToken")) if name.contains("/impersonated@") => {
            reply(200, json!({"accessToken": "impersonated", "expireTime": "2100-01-01T00:00:00Z"}))
        }
        Some((_, "generateAccessToken")) => {
            error(403, "Permission 'iam.serviceAccounts.getAccessToken' denied")
        }
        Some((name, method)) => kms(name, method, &json_of(request)),
        None => bucket.lock().unwrap().handle(request, identity),
    }
}

impl Google {
    pub fn start() -> Self {
        let bucket = Arc::<Mutex<Bucket>>::default();
        let shared = bucket.clone();
        let server = Server::start_as(&HOSTS, move |request| handle(&request, &shared));
        Self { bucket, tunnel: Tunnel::start(HOSTS.map(|name| (name, &*server.host))), server }
    }

    pub fn serve(&self, workdir: &mut Workdir) {
        self.server.trust_in(workdir);
        self.tunnel.serve(workdir);
        // Google's clients cannot be told to do without the metadata service, only where it is.
        workdir.set("GCE_METADATA_HOST", &self.server.host);
    }
}
