//! The `s3` backend: an object in S3, locked by a file beside it, by DynamoDB, or by both.

use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use http::{Method, Request, Response};
use sluice_engine_cloud::aws::{AwsAccount, AwsService};
use sluice_engine_cloud::in_path;
use sluice_net::{succeeded, unexpected};
use tokio::runtime::Handle;

use super::dynamodb::DynamoTable;
use super::{
    Backend, BackendResult, NotHeld, check_holder, customer_key, header, md5, not_held,
    with_headers,
};
use crate::{BlockSettings, LockInfo, Result};

const DIGEST_MATCH_TIMEOUT: Duration = Duration::from_secs(10);

pub struct S3Backend {
    service: AwsService,
    /// The URL of the bucket.
    url: String,
    /// The bucket and the key, as a lock names them.
    path: String,
    key: String,
    default_key: String,
    /// The prefix of the keys of all workspaces but the default one, with its slash.
    prefix: String,
    /// The headers of each upload.
    headers: Vec<(&'static str, String)>,
    customer_key: Vec<(&'static str, String)>,
    has_lock_file: bool,
    table: Option<DynamoTable>,
    /// The header that lets a write replace only what was last read or written. With it, S3 refuses
    /// an attempt that timed out and arrives after the next one.
    condition: Option<WriteCondition>,
    /// The last condition that S3 refused. If it turns out to have been true, this S3 does not
    /// support conditions.
    refused: Option<WriteCondition>,
    has_conditions: bool,
}

type WriteCondition = (&'static str, String);

fn unchanged_since(response: &Response<Bytes>) -> Option<WriteCondition> {
    Some(("if-match", header(response, "etag")?))
}

fn upload_headers(
    settings: &mut BlockSettings,
    customer_key: &[(&'static str, String)],
) -> Result<Vec<(&'static str, String)>> {
    let mut headers = Vec::from_iter(settings.text("acl", &[])?.map(|acl| ("x-amz-acl", acl)));
    match (settings.flag("encrypt", &[])?, settings.text("kms_key_id", &[])?) {
        (true, Some(key)) => headers.extend([
            ("x-amz-server-side-encryption", "aws:kms".into()),
            ("x-amz-server-side-encryption-aws-kms-key-id", key),
        ]),
        (true, None) if !customer_key.is_empty() => headers.extend_from_slice(customer_key),
        (true, None) => headers.push(("x-amz-server-side-encryption", "AES256".into())),
        (false, _) => {}
    }
    Ok(headers)
}

/// The headers of each read and each upload, if S3 encrypts with a key that it does not keep.
fn customer_key_headers(settings: &mut BlockSettings) -> Result<Vec<(&'static str, String)>> {
    let Some(key) = settings.text("sse_customer_key", &["AWS_SSE_CUSTOMER_KEY"])? else {
        return Ok(Vec::new());
    };
    let (key, _) = customer_key("sse_customer_key", &key, settings)?;
    let digest = BASE64_STANDARD.encode(md5(&BASE64_STANDARD.decode(&key).unwrap_or_default()));
    Ok(vec![
        ("x-amz-server-side-encryption-customer-algorithm", "AES256".into()),
        ("x-amz-server-side-encryption-customer-key", key),
        ("x-amz-server-side-encryption-customer-key-md5", digest),
    ])
}

impl S3Backend {
    pub fn new(settings: &mut BlockSettings, workspace: &str, runtime: &Handle) -> Result<Self> {
        let bucket = settings.required("bucket", &[])?;
        let default_key = settings.required("key", &[])?;
        if default_key.split('/').any(|part| matches!(part, "" | "." | "..")) {
            let detail =
                "The embedded engine needs a key with no empty part, and none that is . or ..";
            return Err(settings.invalid(detail).refusing());
        }
        let prefix = settings.take("workspace_key_prefix", &sluice_engine_value::Type::String)?;
        let prefix = match prefix.as_ref().and_then(|prefix| prefix.as_str()).unwrap_or("env:") {
            "" => String::new(),
            prefix => format!("{prefix}/"),
        };
        let key = match workspace {
            "default" => default_key.clone(),
            _ => format!("{prefix}{workspace}/{default_key}"),
        };
        let mut account = AwsAccount::new(settings, runtime)?;
        let service = account.service("s3", settings.text("endpoint", &[])?)?;
        let tables = account.service("dynamodb", settings.text("dynamodb_endpoint", &[])?)?;
        let is_in_path =
            settings.flag("use_path_style", &[])? | settings.flag("force_path_style", &[])?;
        let is_name = url::Url::parse(&service.url).is_ok_and(|url| url.domain().is_some());
        let url = if is_in_path || !is_name || bucket.contains('.') {
            format!("{}/{bucket}", service.url)
        } else {
            service.url.replacen("://", &format!("://{bucket}."), 1)
        };
        let path = format!("{bucket}/{key}");
        settings.ignore(&["skip_s3_checksum"]);
        let table = settings.text("dynamodb_table", &[])?;
        let mut customer_key = customer_key_headers(settings)?;
        let headers = upload_headers(settings, &customer_key)?;
        // The key counts only with `encrypt`.
        customer_key.retain(|header| headers.contains(header));
        Ok(Self {
            headers,
            customer_key,
            has_lock_file: settings.flag("use_lockfile", &[])?,
            table: table.map(|name| DynamoTable { service: tables, name, path: path.clone() }),
            service,
            url,
            path,
            key,
            default_key,
            prefix,
            condition: None,
            refused: None,
            has_conditions: true,
        })
    }

    fn request(&self, method: Method, key: &str) -> http::request::Builder {
        Request::builder().method(method).uri(format!("{}/{}", self.url, in_path(key)))
    }

    fn get(&self, key: &str) -> BackendResult<Option<Vec<u8>>> {
        Ok(self.find(key)?.map(|response| response.into_body().into()))
    }

    fn find(&self, key: &str) -> BackendResult<Option<Response<Bytes>>> {
        let request = with_headers(self.request(Method::GET, key), &self.customer_key);
        let response = self.service.send(request, Vec::new())?;
        match response.status().as_u16() {
            200 => Ok(Some(response)),
            404 if String::from_utf8_lossy(response.body()).contains("NoSuchKey") => Ok(None),
            _ => Err(unexpected(&response)),
        }
    }

    fn put(
        &self,
        request: http::request::Builder,
        bytes: Vec<u8>,
    ) -> BackendResult<Response<Bytes>> {
        let request = with_headers(request, &self.headers)
            .header("content-type", "application/json")
            .header("content-md5", BASE64_STANDARD.encode(md5(&bytes)));
        self.service.send(request, bytes)
    }

    fn remove(&self, key: &str) -> BackendResult<()> {
        succeeded(self.service.send(self.request(Method::DELETE, key), Vec::new())?).map(drop)
    }

    /// Sets or removes the digest in DynamoDB, if the backend has a table.
    fn set_digest(&self, digest: Option<String>) -> BackendResult<()> {
        match &self.table {
            Some(table) => table.set_digest(digest),
            None => Ok(()),
        }
    }

    fn lock_key(&self) -> String {
        format!("{}.tflock", self.key)
    }

    fn put_lock_file(&self, info: &LockInfo) -> BackendResult<Option<LockInfo>> {
        let request = self.request(Method::PUT, &self.lock_key()).header("if-none-match", "*");
        let response = self.put(request, info.json().into())?;
        if !matches!(response.status().as_u16(), 409 | 412) {
            return succeeded(response).map(|_| None);
        }
        let holder = LockInfo::parse(&self.get(&self.lock_key())?.unwrap_or_default());
        Ok(Some(holder).filter(|holder| holder.id != info.id))
    }

    fn remove_lock_file(&self, info: &LockInfo) -> BackendResult<()> {
        if !self.has_lock_file {
            return Ok(());
        }
        let holder =
            self.get(&self.lock_key())?.ok_or_else(|| not_held("there is no lock file"))?;
        check_holder(&LockInfo::parse(&holder), info)?;
        self.remove(&self.lock_key())
    }
}

impl Backend for S3Backend {
    fn set_timeout(&mut self, timeout: Option<Duration>) {
        self.service.set_timeout(timeout);
        if let Some(table) = &mut self.table {
            table.service.set_timeout(timeout);
        }
    }

    fn read_back(&mut self) -> BackendResult<Option<Vec<u8>>> {
        let found = self.find(&self.key)?;
        self.condition =
            found.as_ref().map_or(Some(("if-none-match", "*".into())), unchanged_since);
        self.has_conditions &=
            self.refused.take().is_none_or(|refused| Some(refused) != self.condition);
        Ok(found.map(|response| response.into_body().into()))
    }

    fn read(&mut self) -> BackendResult<Option<Vec<u8>>> {
        let start = Instant::now();
        loop {
            let bytes = self.read_back()?;
            let Some(table) = &self.table else { return Ok(bytes) };
            let digest = bytes.as_deref().map(|bytes| hex::encode(md5(bytes)));
            // As in OpenTofu, whoever may read the state need not be allowed to read the table.
            if table.digest().unwrap_or(None).is_none_or(|expected| Some(expected) == digest) {
                return Ok(bytes);
            }
            if start.elapsed() > DIGEST_MATCH_TIMEOUT {
                return Err(format!(
                    "the state in S3 is not the one whose digest is in DynamoDB. If you have \
                     checked that it is the right one, delete the item {}",
                    table.digest_id()
                )
                .into());
            }
            std::thread::sleep(DIGEST_MATCH_TIMEOUT / 5);
        }
    }

    fn write(&mut self, bytes: Vec<u8>, _: Option<&LockInfo>) -> BackendResult<()> {
        let digest = hex::encode(md5(&bytes));
        // No engine reads a new state beside the old digest, but all read one with no digest.
        self.set_digest(None)?;
        let condition = self.condition.clone().filter(|_| self.has_conditions);
        let mut request = self.request(Method::PUT, &self.key);
        if let Some((name, value)) = &condition {
            request = request.header(*name, value);
        }
        let response = self.put(request, bytes)?;
        match response.status().as_u16() {
            200..300 => self.condition = unchanged_since(&response),
            400 | 403 | 412 | 501 => self.refused = condition,
            _ => {}
        }
        succeeded(response)?;
        self.set_digest(Some(digest))
    }

    fn lock(&mut self, info: &mut LockInfo) -> BackendResult<Option<LockInfo>> {
        info.path = self.path.clone();
        if self.has_lock_file
            && let Some(holder) = self.put_lock_file(info)?
        {
            return Ok(Some(holder));
        }
        let holder = match &self.table {
            Some(table) => table.lock(info),
            None => Ok(None),
        };
        if !matches!(holder, Ok(None)) {
            self.remove_lock_file(info)?;
        }
        holder
    }

    fn unlock(&mut self, info: &LockInfo) -> BackendResult<()> {
        let from_table = match &self.table {
            Some(table) => table.unlock(info),
            None => Ok(()),
        };
        match self.remove_lock_file(info) {
            // The table's lock may still be there, and is then worth another attempt.
            Err(why) if why.is::<NotHeld>() => from_table.and(Err(why)),
            from_bucket => from_bucket.and(from_table),
        }
    }

    fn holds_lock(&mut self, info: &LockInfo) -> BackendResult<bool> {
        let holder = match &self.table {
            _ if self.has_lock_file => self.get(&self.lock_key())?.map(|it| LockInfo::parse(&it)),
            Some(table) => table.holder()?,
            None => return Ok(true),
        };
        Ok(holder.is_some_and(|holder| holder.id == info.id))
    }

    fn workspaces(&mut self) -> BackendResult<Vec<String>> {
        let keys = self.service.list_objects(&self.url, &self.prefix)?;
        let names = keys.iter().filter_map(|key| key.split_once('/'));
        Ok(names
            .filter(|(_, key)| *key == self.default_key)
            .map(|(name, _)| name.to_owned())
            .collect())
    }

    fn delete(&mut self) -> BackendResult<()> {
        self.remove(&self.key)?;
        self.set_digest(None)
    }
}
