//! An OCI registry with the repository `acme/net`. Its user is `me`, with the password `open`.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use aws_lc_rs::digest::{SHA256, digest};
use serde_json::json;

use super::{arguments, bearer, header, path, reply, with_header};
use crate::server::{Server, answer};

const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";

pub struct OciRegistry {
    /// What the repository has, by paths such as `manifests/TAG` and `blobs/DIGEST`.
    pub files: Arc<Mutex<HashMap<String, Vec<u8>>>>,
    pub server: Server,
}

pub fn digest_of(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(digest(&SHA256, bytes)))
}

impl OciRegistry {
    pub fn start() -> Self {
        let files = Arc::<Mutex<HashMap<String, Vec<u8>>>>::default();
        let shared = files.clone();
        let server = Server::start(move |request| {
            let path = path(&request);
            let error = |status, code: &str| reply(status, json!({"errors": [{"code": code}]}));
            let host = request.uri().authority().map_or(header(&request, "host"), |it| it.as_str());
            if path == "/token" {
                let is_known = header(&request, "authorization") == "Basic bWU6b3Blbg==";
                let is_meant = arguments(&request)["service"] == "registry";
                return if is_known && is_meant {
                    reply(200, json!({"token": "issued"}))
                } else {
                    error(401, "DENIED")
                };
            }
            if bearer(&request) != "issued" {
                let challenge =
                    format!("Bearer realm=\"https://{host}/token\",service=\"registry\"");
                return with_header(error(401, "UNAUTHORIZED"), "www-authenticate", challenge);
            }
            let Some(name) = path.strip_prefix("/v2/acme/net/") else { return answer(200, "") };
            let Some(bytes) = shared.lock().unwrap().get(name).cloned() else {
                return error(404, "MANIFEST_UNKNOWN");
            };
            let kind = if name.starts_with("manifests") {
                MANIFEST_TYPE
            } else {
                "application/octet-stream"
            };
            let response = with_header(answer(200, bytes.clone()), "content-type", kind);
            with_header(
                with_header(response, "content-length", bytes.len()),
                "docker-content-digest",
                digest_of(&bytes),
            )
        });
        Self { files, server }
    }

    /// Returns the digest of the manifest.
    pub fn push(&self, tag: &str, artifact_type: &str, zip: Vec<u8>) -> String {
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST_TYPE,
            "artifactType": artifact_type,
            "config": {"mediaType": "application/vnd.oci.empty.v1+json", "digest": digest_of(b"{}"), "size": 2},
            "layers": [{"mediaType": "archive/zip", "digest": digest_of(&zip), "size": zip.len()}],
        });
        let manifest = manifest.to_string().into_bytes();
        let (digest, mut files) = (digest_of(&manifest), self.files.lock().unwrap());
        files.insert(format!("blobs/{}", digest_of(&zip)), zip);
        files.extend([tag, &digest].map(|name| (format!("manifests/{name}"), manifest.clone())));
        digest
    }
}
