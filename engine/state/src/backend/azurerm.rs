//! The `azurerm` backend: a blob in Azure Storage, locked by a lease that never ends.
//!
//! The id of a lock is that of its lease, and the blob's metadata says who holds it.

use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::request::Builder;
use http::{HeaderMap, Method, Request, Response};
use serde::Deserialize;
use sluice_engine_cloud::azure::{AzureAccount, Purpose};
use sluice_engine_cloud::{CloudClient, in_path, in_query};
use sluice_net::{succeeded, unexpected};
use tokio::runtime::Handle;

use super::{Backend, BackendResult, customer_key, header, not_held, with_headers};
use crate::{BlockSettings, LockInfo, Result};

const API_VERSION: &str = "2023-11-03";
const METADATA: &str = "x-ms-meta-";
const HOLDER: &str = "x-ms-meta-terraformlockid";
/// What stands between the key and the name of a workspace.
const WORKSPACE_MARK: &str = "env:";

pub struct AzureBackend {
    client: CloudClient,
    container_url: String,
    blob_url: String,
    /// What the name of each workspace's blob starts with.
    prefix: String,
    takes_snapshots: bool,
    /// The headers that give the blob's own key, if it has one.
    customer_key: Vec<(&'static str, String)>,
    encryption_scope: Option<String>,
    /// The lease that this process holds.
    lease: Option<String>,
    /// A deleted blob has no lease left to release.
    is_deleted: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listing {
    blobs: Blobs,
    next_marker: Option<String>,
}

#[derive(Deserialize)]
struct Blobs {
    #[serde(default, rename = "Blob")]
    all: Vec<ListedBlob>,
}

#[derive(Deserialize)]
struct ListedBlob {
    #[serde(rename = "Name")]
    name: String,
}

fn error_code(response: &Response<Bytes>) -> String {
    header(response, "x-ms-error-code").unwrap_or_default()
}

fn holder(properties: &Response<Bytes>) -> LockInfo {
    let json = header(properties, HOLDER).and_then(|text| BASE64_STANDARD.decode(text).ok());
    LockInfo::parse(&json.unwrap_or_default())
}

/// Adds the blob's metadata, since a request that writes any replaces all of it.
fn with_metadata(request: Builder, of: &HeaderMap, keeps_holder: bool) -> Builder {
    let kept = of.iter().filter(|(name, _)| {
        name.as_str().starts_with(METADATA) && (keeps_holder || *name != HOLDER)
    });
    kept.fold(request, |request, (name, value)| request.header(name, value))
}

impl AzureBackend {
    pub fn new(settings: &mut BlockSettings, workspace: &str, runtime: &Handle) -> Result<Self> {
        let name = settings.required("storage_account_name", &[])?;
        if !name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit()) {
            return Err(
                settings.invalid("storage_account_name may hold only small letters and digits.")
            );
        }
        let container = settings.required("container_name", &[])?;
        let key = settings.required("key", &[])?;
        if key.split('/').any(|part| matches!(part, "." | "..")) {
            return Err(settings.unsupported("a key with a part that is . or .."));
        }
        settings.ignore(&["endpoint", "timeout_seconds"]);
        let account = AzureAccount::new(settings, Purpose::Backend, runtime)?;
        let container_url = format!("{}/{}", account.blob_url(&name), in_query(&container));
        let prefix = format!("{key}{WORKSPACE_MARK}");
        let blob = if workspace == "default" { key } else { format!("{prefix}{workspace}") };
        let own_key = settings.text("customer_provided_key", &["ARM_CUSTOMER_PROVIDED_KEY"])?;
        let own_key = own_key.map(|key| customer_key("customer_provided_key", &key, settings));
        let headers = own_key.transpose()?.into_iter().flat_map(|(key, digest)| {
            [
                ("x-ms-encryption-algorithm", "AES256".to_owned()),
                ("x-ms-encryption-key", key),
                ("x-ms-encryption-key-sha256", digest),
            ]
        });
        Ok(Self {
            client: account.storage_client(&name, settings)?,
            blob_url: format!("{container_url}/{}", in_path(&blob)),
            container_url,
            prefix,
            takes_snapshots: settings.flag("snapshot", &["ARM_SNAPSHOT"])?,
            customer_key: headers.collect(),
            // The variable is misspelt in OpenTofu.
            encryption_scope: settings.text("encryption_scope", &["ARM_ENCYRPTION_SCOPE"])?,
            lease: None,
            is_deleted: false,
        })
    }

    fn send(&self, request: Builder, body: Vec<u8>) -> BackendResult<Response<Bytes>> {
        let request =
            request.header("x-ms-version", API_VERSION).header("content-length", body.len());
        self.client.send(request, body)
    }

    fn on_blob(&self, method: Method, query: &str) -> Builder {
        let request = Request::builder().method(method).uri(format!("{}{query}", self.blob_url));
        with_headers(request, &self.customer_key)
    }

    /// A request that writes the blob, and fails unless `lease` is the blob's.
    fn put(&self, query: &str, lease: Option<&str>) -> Builder {
        let headers =
            [("x-ms-lease-id", lease), ("x-ms-encryption-scope", self.encryption_scope.as_deref())];
        let headers = headers.into_iter().filter_map(|(name, value)| Some((name, value?)));
        headers.fold(self.on_blob(Method::PUT, query), |it, (name, value)| it.header(name, value))
    }

    fn upload(&self, request: Builder, bytes: Vec<u8>) -> BackendResult<Response<Bytes>> {
        let request = request.header("x-ms-blob-type", "BlockBlob");
        self.send(request.header("content-type", "application/json"), bytes)
    }

    /// Returns `None` if there is no blob. A missing container must not pass for an empty state.
    fn find(&self, method: Method) -> BackendResult<Option<Response<Bytes>>> {
        let response = self.send(self.on_blob(method, ""), Vec::new())?;
        match (response.status().as_u16(), &*error_code(&response)) {
            (200, _) => Ok(Some(response)),
            (404, "BlobNotFound") => Ok(None),
            (_, code) if response.body().is_empty() => {
                Err(format!("{} {code}", unexpected(&response)).into())
            }
            _ => Err(unexpected(&response)),
        }
    }

    fn lease_request(&self, action: &str) -> Builder {
        Request::put(format!("{}?comp=lease", self.blob_url)).header("x-ms-lease-action", action)
    }

    /// Sets or removes the holder in the blob's metadata.
    fn set_holder(&self, lease: &str, holder: Option<&LockInfo>) -> BackendResult<Response<Bytes>> {
        let properties = self.find(Method::HEAD)?.ok_or_else(|| not_held("there is no state"))?;
        let mut request =
            with_metadata(self.put("?comp=metadata", Some(lease)), properties.headers(), false);
        if let Some(holder) = holder {
            request = request.header(HOLDER, BASE64_STANDARD.encode(holder.json()));
        }
        self.send(request, Vec::new())
    }

    fn release(&self, lease: &str) -> BackendResult<()> {
        let request = self.lease_request("release").header("x-ms-lease-id", lease);
        succeeded(self.send(request, Vec::new())?).map(drop)
    }
}

impl Backend for AzureBackend {
    fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.client.timeout = timeout;
    }

    fn read(&mut self) -> BackendResult<Option<Vec<u8>>> {
        Ok(self.find(Method::GET)?.map(|response| response.into_body().into()))
    }

    fn write(&mut self, bytes: Vec<u8>, _: Option<&LockInfo>) -> BackendResult<()> {
        let lease = self.lease.as_deref();
        let Some(properties) = self.find(Method::HEAD)? else {
            let request = self.put("", lease).header("if-none-match", "*");
            return succeeded(self.upload(request, bytes)?).map(drop);
        };
        if self.takes_snapshots {
            succeeded(self.send(self.put("?comp=snapshot", lease), Vec::new())?)?;
        }
        // With the condition, Azure refuses an attempt that timed out and arrives after the next.
        let request = with_metadata(self.put("", lease), properties.headers(), true)
            .header("if-match", header(&properties, "etag").unwrap_or("*".into()));
        succeeded(self.upload(request, bytes)?).map(drop)
    }

    fn lock(&mut self, info: &mut LockInfo) -> BackendResult<Option<LockInfo>> {
        info.path = self.blob_url.clone();
        // Only a blob can have a lease, and an empty one counts as no state.
        if self.find(Method::HEAD)?.is_none() {
            let created =
                self.upload(self.put("", None).header("if-none-match", "*"), Vec::new())?;
            if !matches!(created.status().as_u16(), 409 | 412) {
                succeeded(created)?;
            }
        }
        let request = self.lease_request("acquire").header("x-ms-lease-duration", -1);
        let acquired = self.send(request.header("x-ms-proposed-lease-id", &info.id), Vec::new())?;
        if acquired.status() == 409 {
            return Ok(Some(self.find(Method::HEAD)?.as_ref().map(holder).unwrap_or_default()));
        }
        succeeded(acquired)?;
        // A lease with no holder on record is one that OpenTofu cannot release.
        if let Err(why) = self.set_holder(&info.id, Some(info)).and_then(succeeded) {
            return self.release(&info.id).and(Err(why));
        }
        self.lease = Some(info.id.clone());
        Ok(None)
    }

    fn holds_lock(&mut self, info: &LockInfo) -> BackendResult<bool> {
        let request = self.on_blob(Method::HEAD, "").header("x-ms-lease-id", &info.id);
        let response = self.send(request, Vec::new())?;
        match response.status().as_u16() {
            200 => Ok(true),
            404 | 412 => Ok(false),
            _ => Err(unexpected(&response)),
        }
    }

    fn unlock(&mut self, info: &LockInfo) -> BackendResult<()> {
        if self.is_deleted {
            return Ok(());
        }
        let cleared = self.set_holder(&info.id, None)?;
        if matches!(cleared.status().as_u16(), 400 | 412) {
            return Err(not_held(format!(
                "the lease is not {}: {}",
                info.id,
                error_code(&cleared)
            )));
        }
        succeeded(cleared)?;
        self.release(&info.id).map(|()| self.lease = None)
    }

    fn workspaces(&mut self) -> BackendResult<Vec<String>> {
        let (mut names, mut page) = (Vec::new(), String::new());
        loop {
            let prefix = in_query(&self.prefix);
            let url =
                format!("{}?comp=list&{page}prefix={prefix}&restype=container", self.container_url);
            let body = succeeded(self.send(Request::get(url), Vec::new())?)?;
            let listing: Listing = quick_xml::de::from_reader(&body[..])?;
            let found =
                listing.blobs.all.iter().filter_map(|blob| blob.name.strip_prefix(&self.prefix));
            names.extend(found.filter(|name| !name.contains('/')).map(str::to_owned));
            let Some(marker) = listing.next_marker.filter(|it| !it.is_empty()) else {
                return Ok(names);
            };
            page = format!("marker={}&", in_query(&marker));
        }
    }

    fn delete(&mut self) -> BackendResult<()> {
        let request = Request::delete(&self.blob_url).header("x-ms-delete-snapshots", "include");
        let request =
            self.lease.iter().fold(request, |it, lease| it.header("x-ms-lease-id", lease));
        succeeded(self.send(request, Vec::new())?).map(|_| self.is_deleted = true)
    }
}
