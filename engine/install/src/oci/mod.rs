//! Modules in an OCI registry: a manifest whose one layer is a zip file.

mod credentials;
mod session;

use std::io::{Read, Seek};
use std::path::Path;

use aws_lc_rs::digest::{Context, SHA256, SHA384, SHA512};
pub use credentials::OciCredentials;
use serde::Deserialize;
use url::Url;

use self::session::Session;
use crate::archive::ArchiveFormat;
use crate::{InstallResult, Registries};

const MANIFEST_TYPE: &str = "application/vnd.oci.image.manifest.v1+json";
const MODULE_TYPE: &str = "application/vnd.opentofu.modulepkg";
const LAYER_TYPE: &str = "archive/zip";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OciSource {
    host: String,
    repository: String,
    /// A tag, or a digest, which has a colon.
    reference: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Manifest {
    media_type: String,
    artifact_type: String,
    layers: Vec<Layer>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Layer {
    media_type: String,
    digest: String,
}

fn is_plain(text: &str, others: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || others.contains(c))
}

/// Checks that `content` has `digest`, which is like `sha256:HEX`.
fn verify(mut content: impl Read, digest: &str, what: &str) -> InstallResult<()> {
    let (mut hash, expected) = match digest.split_once(':') {
        Some(("sha256", hex)) => (Context::new(&SHA256), hex),
        Some(("sha384", hex)) => (Context::new(&SHA384), hex),
        Some(("sha512", hex)) => (Context::new(&SHA512), hex),
        _ => return Err(format!("{digest} is no digest").into()),
    };
    let mut buffer = vec![0; 1 << 16];
    while let length @ 1.. = content.read(&mut buffer)? {
        hash.update(&buffer[..length]);
    }
    if hex::encode(hash.finish()) == expected {
        Ok(())
    } else {
        Err(format!("the registry's {what} does not have the digest {digest}").into())
    }
}

impl OciSource {
    /// The error says what is not supported.
    pub fn new(url: &Url) -> Result<Self, String> {
        let arguments = Vec::from_iter(url.query_pairs());
        let reference = match &arguments[..] {
            [] => "latest",
            [(name, tag)] if name == "tag" && is_plain(tag, "._-") => tag,
            [(name, digest)]
                if name == "digest" && digest.contains(':') && is_plain(digest, ":") =>
            {
                digest
            }
            _ => return Err("an OCI source with any argument but one tag or one digest".into()),
        };
        let repository = url.path().trim_start_matches('/');
        if !is_plain(repository, "._-/") || !url.username().is_empty() {
            return Err("an OCI source that is not like oci://HOST/REPOSITORY".into());
        }
        let (host, repository) = (url.authority().to_owned(), repository.to_owned());
        Ok(Self { host, repository, reference: reference.to_owned() })
    }

    pub fn fetch(&self, home: &Path, registries: &Registries) -> InstallResult<()> {
        let Self { host, repository, reference } = self;
        let mut session = Session::new(registries, host, repository);
        let answer = session.get(&format!("manifests/{reference}"), MANIFEST_TYPE)?;
        let stated = answer.headers().get("docker-content-digest").and_then(|it| it.to_str().ok());
        let digest = Some(&**reference).filter(|it| it.contains(':')).or(stated).map(str::to_owned);
        let bytes = registries.bytes(answer)?;
        digest.map_or(Ok(()), |digest| verify(&bytes[..], &digest, "manifest"))?;
        let manifest: Manifest = serde_json::from_slice(&bytes).unwrap_or_default();
        if manifest.media_type != MANIFEST_TYPE || manifest.artifact_type != MODULE_TYPE {
            return Err(
                format!("{reference} is no image manifest of the type {MODULE_TYPE}").into()
            );
        }
        let layers = manifest.layers.iter().filter(|layer| layer.media_type == LAYER_TYPE);
        let [Layer { digest, .. }] = Vec::from_iter(layers)[..] else {
            return Err(format!(
                "{reference} must have exactly one layer of the type {LAYER_TYPE}"
            )
            .into());
        };
        if !is_plain(digest, ":") {
            return Err(format!("{digest} is no digest").into());
        }
        let mut file = registries.file(session.get(&format!("blobs/{digest}"), "*/*")?)?;
        file.rewind()?;
        verify(&file, digest, "layer")?;
        ArchiveFormat::Zip.unpack(file, home)
    }
}
