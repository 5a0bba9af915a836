//! The `gcs` backend: an object in Google Cloud Storage, locked by an object beside it.
//!
//! The id of a lock is the generation of its object.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, Response};
use serde::Deserialize;
use sluice_engine_cloud::{CloudClient, google, in_query};
use sluice_net::{succeeded, unexpected};
use tokio::runtime::Handle;
use url::Url;

use super::{Backend, BackendResult, customer_key, header, not_held, with_headers};
use crate::{BlockSettings, LockInfo, Result};

const ENDPOINT_VARIABLES: [&str; 2] =
    ["GOOGLE_BACKEND_STORAGE_CUSTOM_ENDPOINT", "GOOGLE_STORAGE_CUSTOM_ENDPOINT"];
const STATE_SUFFIX: &str = ".tfstate";
/// The generation that a condition gives for "there is no such object".
const ABSENT: &str = "0";

pub struct GcsBackend {
    client: CloudClient,
    bucket: String,
    /// The URL of the bucket's objects.
    objects_url: String,
    upload_url: String,
    /// Empty, or ending in a slash.
    prefix: String,
    state: String,
    lock: String,
    /// The headers that give the state's own key, if it has one.
    customer_key: Vec<(&'static str, String)>,
    kms_key: Option<String>,
    /// The generation that was last read or written. A write replaces no other.
    generation: Option<String>,
}

#[derive(Deserialize)]
struct Object {
    generation: String,
}

impl GcsBackend {
    pub fn new(settings: &mut BlockSettings, workspace: &str, runtime: &Handle) -> Result<Self> {
        let bucket = settings.required("bucket", &[])?;
        let prefix = settings.text("prefix", &[])?.unwrap_or_default();
        if prefix.split('/').any(|part| matches!(part, "." | "..")) {
            return Err(settings.unsupported("a prefix with a part that is . or .."));
        }
        let parts = prefix.split('/').filter(|part| !part.is_empty());
        let prefix = String::from_iter(parts.map(|part| format!("{part}/")));
        let universe = settings.text("universe_domain", &["GOOGLE_BACKEND_UNIVERSE_DOMAIN"])?;
        if universe.is_some_and(|domain| domain != "googleapis.com") {
            return Err(settings.unsupported("universe_domain"));
        }
        settings.refuse_variables(&["STORAGE_EMULATOR_HOST"])?;
        let endpoint = settings.text("storage_custom_endpoint", &ENDPOINT_VARIABLES)?;
        let path = format!("b/{}/o", in_query(&bucket));
        let url = |path: &str| {
            let url = Url::parse(endpoint.as_deref().unwrap_or(google::STORAGE_URL))
                .and_then(|it| it.join(path));
            url.map_err(|why| {
                settings.invalid(format!("storage_custom_endpoint is no URL: {why}."))
            })
        };
        let (objects_url, upload_url) = (url(&path)?, url(&format!("/upload/storage/v1/{path}"))?);
        let own_key = settings.file_or_text("encryption_key", &["GOOGLE_ENCRYPTION_KEY"])?;
        let own_key =
            own_key.map(|key| customer_key("encryption_key", &key, settings)).transpose()?;
        let headers = own_key.into_iter().flat_map(|(key, digest)| {
            [
                ("x-goog-encryption-algorithm", "AES256".to_owned()),
                ("x-goog-encryption-key", key),
                ("x-goog-encryption-key-sha256", digest),
            ]
        });
        let key_variables = ["GOOGLE_BACKEND_CREDENTIALS", "GOOGLE_CREDENTIALS"];
        Ok(Self {
            client: google::client(settings, &key_variables, runtime)?,
            objects_url: objects_url.into(),
            upload_url: upload_url.into(),
            state: format!("{prefix}{workspace}{STATE_SUFFIX}"),
            lock: format!("{prefix}{workspace}.tflock"),
            customer_key: headers.collect(),
            kms_key: settings.text("kms_encryption_key", &["GOOGLE_KMS_ENCRYPTION_KEY"])?,
            generation: None,
            bucket,
            prefix,
        })
    }

    fn url(&self, object: &str) -> String {
        format!("{}/{}", self.objects_url, in_query(object))
    }

    /// The object's generation and bytes.
    fn get(&self, object: &str) -> BackendResult<Option<(String, Bytes)>> {
        let key = if object == self.state { &self.customer_key[..] } else { &[] };
        let request = with_headers(Request::get(format!("{}?alt=media", self.url(object))), key);
        let response = self.client.send(request, Vec::new())?;
        // A missing bucket must not pass for an empty state.
        if response.status() == 404
            && !String::from_utf8_lossy(response.body()).contains("bucket does not exist")
        {
            return Ok(None);
        }
        let generation = header(&response, "x-goog-generation");
        let bytes = succeeded(response)?;
        Ok(Some((generation.ok_or("the answer names no generation")?, bytes)))
    }

    /// Stores the object, if it still has `generation`.
    fn upload(
        &self,
        object: &str,
        generation: Option<&str>,
        bytes: Vec<u8>,
    ) -> BackendResult<Response<Bytes>> {
        let is_state = object == self.state;
        let mut url = format!("{}?uploadType=media&name={}", self.upload_url, in_query(object));
        url.extend(generation.map(|generation| format!("&ifGenerationMatch={generation}")));
        let kms_key = self.kms_key.as_ref().filter(|_| is_state);
        url.extend(kms_key.map(|key| format!("&kmsKeyName={}", in_query(key))));
        let request = Request::post(url).header("content-type", "application/json");
        self.client
            .send(with_headers(request, if is_state { &self.customer_key } else { &[] }), bytes)
    }
}

fn generation_of(upload: Response<Bytes>) -> BackendResult<String> {
    Ok(serde_json::from_slice::<Object>(&succeeded(upload)?)?.generation)
}

impl Backend for GcsBackend {
    fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.client.timeout = timeout;
    }

    fn read(&mut self) -> BackendResult<Option<Vec<u8>>> {
        let (generation, bytes) = self.get(&self.state)?.unzip();
        self.generation = Some(generation.unwrap_or(ABSENT.to_owned()));
        Ok(bytes.map(Vec::from))
    }

    fn write(&mut self, bytes: Vec<u8>, _: Option<&LockInfo>) -> BackendResult<()> {
        let uploaded = self.upload(&self.state, self.generation.as_deref(), bytes)?;
        self.generation = Some(generation_of(uploaded)?);
        Ok(())
    }

    fn lock(&mut self, info: &mut LockInfo) -> BackendResult<Option<LockInfo>> {
        info.path = format!("gs://{}/{}", self.bucket, self.lock);
        let uploaded = self.upload(&self.lock, Some(ABSENT), info.json().into())?;
        if uploaded.status() != 412 {
            info.id = generation_of(uploaded)?;
            return Ok(None);
        }
        let (generation, stored) = self.get(&self.lock)?.unwrap_or_default();
        let holder = LockInfo::parse(&stored);
        if holder.id != info.id {
            return Ok(Some(LockInfo { id: generation, ..holder }));
        }
        // An earlier try took the lock, and only its answer was lost.
        info.id = generation;
        Ok(None)
    }

    fn holds_lock(&mut self, info: &LockInfo) -> BackendResult<bool> {
        Ok(self.get(&self.lock)?.is_some_and(|(generation, _)| generation == info.id))
    }

    fn unlock(&mut self, info: &LockInfo) -> BackendResult<()> {
        let generation = match info.id.parse::<u64>() {
            Ok(1..) => info.id.clone(),
            // A run whose answer was lost knows only the id that it wrote into the lock.
            _ => {
                let (generation, stored) =
                    self.get(&self.lock)?.ok_or_else(|| not_held("there is no lock"))?;
                if LockInfo::parse(&stored).id != info.id {
                    return Err(not_held(format!("the lock is {generation}, and not {}", info.id)));
                }
                generation
            }
        };
        let url = format!("{}?ifGenerationMatch={generation}", self.url(&self.lock));
        let response = self.client.send(Request::delete(url), Vec::new())?;
        match response.status().as_u16() {
            200..300 => Ok(()),
            404 => Err(not_held("there is no lock")),
            412 => Err(not_held(format!("the lock is not {generation}"))),
            _ => Err(unexpected(&response)),
        }
    }

    fn workspaces(&mut self) -> BackendResult<Vec<String>> {
        let objects =
            google::list_objects(&self.client, &self.objects_url, &self.prefix, Some("/"))?;
        let names = objects.iter().filter_map(|name| name.strip_suffix(STATE_SUFFIX));
        Ok(names.map(str::to_owned).collect())
    }

    fn delete(&mut self) -> BackendResult<()> {
        succeeded(self.client.send(Request::delete(self.url(&self.state)), Vec::new())?).map(drop)
    }
}
