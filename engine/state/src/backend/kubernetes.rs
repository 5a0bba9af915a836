//! The `kubernetes` backend: a Secret with the compressed state, locked by a Lease.

use std::io::{Read, Write};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use http::{Request, Response};
use serde_json::{Value, json};
use sluice_engine_cloud::kubernetes::ApiServer;
use sluice_engine_cloud::{CloudClient, in_query};
use sluice_net::succeeded;
use tokio::runtime::Handle;

use super::{Backend, BackendResult, check_holder, not_held};
use crate::{BlockSettings, LockInfo, Result};

const HOLDER_ANNOTATION: &str = "app.terraform.io/lock-info";
const SUFFIX_LABEL: &str = "tfstateSecretSuffix";
const WORKSPACE_LABEL: &str = "tfstateWorkspace";
const SPLIT_STATE: &str =
    "Terraform spreads a large state over several Secrets, and only Terraform works with those";
/// Asks for a list without the objects' data.
const ONLY_METADATA: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1";

pub struct KubernetesBackend {
    client: CloudClient,
    secret: NamedObject,
    lease: NamedObject,
    suffix: String,
    labels: Value,
    /// The Lease of a deleted workspace goes too, in place of its release.
    is_deleted: bool,
}

struct NamedObject {
    /// The URL of the objects of this kind in the namespace.
    collection: String,
    name: String,
}

impl NamedObject {
    fn url(&self) -> String {
        format!("{}/{}", self.collection, in_query(&self.name))
    }
}

fn holder(lease: &Value) -> Option<LockInfo> {
    let id = lease["spec"]["holderIdentity"].as_str()?.to_owned();
    let info = lease["metadata"]["annotations"][HOLDER_ANNOTATION].as_str().unwrap_or_default();
    Some(LockInfo { id, ..LockInfo::parse(info.as_bytes()) })
}

fn unpack(secret: &Value) -> BackendResult<Option<Vec<u8>>> {
    let Some(text) = secret["data"]["tfstate"].as_str() else { return Ok(None) };
    let mut state = Vec::new();
    GzDecoder::new(&BASE64_STANDARD.decode(text)?[..]).read_to_end(&mut state)?;
    Ok(Some(state))
}

impl KubernetesBackend {
    pub fn new(settings: &mut BlockSettings, workspace: &str, runtime: &Handle) -> Result<Self> {
        let suffix = settings.required("secret_suffix", &[])?;
        let name = format!("tfstate-{workspace}-{suffix}");
        if !name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || "-.".contains(c)) {
            return Err(settings.invalid(format!(
                "The Secret would be {name}. Its workspace and secret_suffix may hold only small \
                 letters, digits, dashes and dots."
            )));
        }
        let namespace = settings.text("namespace", &["KUBE_NAMESPACE"])?;
        let namespace = in_query(namespace.as_deref().unwrap_or("default"));
        let mut labels = json!({
            "tfstate": "true",
            SUFFIX_LABEL: suffix,
            WORKSPACE_LABEL: workspace,
            "app.kubernetes.io/managed-by": "terraform",
        });
        for (name, value) in settings.map("labels")? {
            labels[name] = value.into();
        }
        let ApiServer { url, client } = ApiServer::new(settings, runtime)?;
        let leases = format!("{url}/apis/coordination.k8s.io/v1/namespaces/{namespace}/leases");
        let secrets = format!("{url}/api/v1/namespaces/{namespace}/secrets");
        Ok(Self {
            client,
            lease: NamedObject { collection: leases, name: format!("lock-{name}") },
            secret: NamedObject { collection: secrets, name },
            suffix,
            labels,
            is_deleted: false,
        })
    }

    fn get(&self, object: &NamedObject) -> BackendResult<Option<Value>> {
        let response = self.client.send(Request::get(object.url()), Vec::new())?;
        // A 404 from anything but an API server must not pass for an empty state.
        let status = serde_json::from_slice::<Value>(response.body()).unwrap_or_default();
        if response.status() == 404 && status["details"]["name"] == object.name.as_str() {
            return Ok(None);
        }
        Ok(Some(serde_json::from_slice(&succeeded(response)?)?))
    }

    /// The stored object, or else a new one that is not stored yet.
    fn get_or_new(&self, object: &NamedObject) -> BackendResult<Value> {
        let new = || json!({ "metadata": { "name": object.name, "labels": self.labels } });
        Ok(self.get(object)?.unwrap_or_else(new))
    }

    /// Creates or replaces the object. The answer is 409 if it has changed since it was read.
    fn store(&self, object: &NamedObject, content: &Value) -> BackendResult<Response<Bytes>> {
        let request = match content["metadata"]["resourceVersion"] {
            Value::Null => Request::post(&object.collection),
            _ => Request::put(object.url()),
        };
        self.client
            .send(request.header("content-type", "application/json"), content.to_string().into())
    }

    /// Replacing or deleting the first Secret of a split state would leave the others behind.
    fn check_is_whole(&self, secret: &Value) -> BackendResult<()> {
        let name = format!("{}-part-1", self.secret.name);
        let part = NamedObject { collection: self.secret.collection.clone(), name };
        if unpack(secret).is_err() && self.get(&part)?.is_some() {
            return Err(format!("the state goes on in {}. {SPLIT_STATE}", part.name).into());
        }
        Ok(())
    }

    fn remove(&self, object: &NamedObject) -> BackendResult<()> {
        succeeded(self.client.send(Request::delete(object.url()), Vec::new())?).map(drop)
    }
}

impl Backend for KubernetesBackend {
    fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.client.timeout = timeout;
    }

    fn read(&mut self) -> BackendResult<Option<Vec<u8>>> {
        let secret = self.get(&self.secret)?.unwrap_or_default();
        unpack(&secret).map_err(|why| {
            let name = &self.secret.name;
            format!("the Secret {name} cannot be unpacked: {why}. {SPLIT_STATE}").into()
        })
    }

    fn write(&mut self, bytes: Vec<u8>, _: Option<&LockInfo>) -> BackendResult<()> {
        let mut packed = GzEncoder::new(Vec::new(), Compression::default());
        packed.write_all(&bytes)?;
        let mut secret = self.get_or_new(&self.secret)?;
        self.check_is_whole(&secret)?;
        secret["metadata"]["annotations"]["encoding"] = "gzip".into();
        secret["data"]["tfstate"] = BASE64_STANDARD.encode(packed.finish()?).into();
        succeeded(self.store(&self.secret, &secret)?).map(drop)
    }

    fn lock(&mut self, info: &mut LockInfo) -> BackendResult<Option<LockInfo>> {
        let mut lease = self.get_or_new(&self.lease)?;
        if holder(&lease).is_none() {
            lease["spec"]["holderIdentity"] = info.id.as_str().into();
            lease["metadata"]["annotations"][HOLDER_ANNOTATION] = info.json().into();
            let stored = self.store(&self.lease, &lease)?;
            if stored.status() != 409 {
                return succeeded(stored).map(|_| None);
            }
            lease = self.get_or_new(&self.lease)?;
        }
        Ok(Some(holder(&lease).unwrap_or_default()).filter(|holder| holder.id != info.id))
    }

    fn holds_lock(&mut self, info: &LockInfo) -> BackendResult<bool> {
        Ok(holder(&self.get_or_new(&self.lease)?).is_some_and(|holder| holder.id == info.id))
    }

    fn unlock(&mut self, info: &LockInfo) -> BackendResult<()> {
        let mut lease = self.get_or_new(&self.lease)?;
        check_holder(&holder(&lease).ok_or_else(|| not_held("there is no lock"))?, info)?;
        if self.is_deleted {
            return self.remove(&self.lease);
        }
        lease["spec"]["holderIdentity"] = Value::Null;
        if let Some(annotations) = lease["metadata"]["annotations"].as_object_mut() {
            annotations.remove(HOLDER_ANNOTATION);
        }
        succeeded(self.store(&self.lease, &lease)?).map(drop)
    }

    fn workspaces(&mut self) -> BackendResult<Vec<String>> {
        let selector = in_query(&format!("tfstate=true,{SUFFIX_LABEL}={}", self.suffix));
        let request = Request::get(format!("{}?labelSelector={selector}", self.secret.collection));
        let body =
            succeeded(self.client.send(request.header("accept", ONLY_METADATA), Vec::new())?)?;
        let list: Value = serde_json::from_slice(&body)?;
        let secrets = list["items"].as_array().into_iter().flatten();
        let names =
            secrets.filter_map(|secret| secret["metadata"]["labels"][WORKSPACE_LABEL].as_str());
        Ok(std::collections::BTreeSet::from_iter(names.map(str::to_owned)).into_iter().collect())
    }

    fn delete(&mut self) -> BackendResult<()> {
        self.check_is_whole(&self.get_or_new(&self.secret)?)?;
        self.remove(&self.secret).map(|()| self.is_deleted = true)
    }
}
