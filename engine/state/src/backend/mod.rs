//! The backends, which store and lock states.

mod azurerm;
mod dynamodb;
mod gcs;
mod http;
mod kubernetes;
mod local;
mod pg;
mod s3;

use std::time::Duration;

use ::http::Response;
use ::http::request::Builder;
use aws_lc_rs::digest::{SHA256, digest};
use base64::prelude::{BASE64_STANDARD, Engine};
use bytes::Bytes;
use sluice_engine_syntax::Diagnostic;
use sluice_engine_value::Value;
use sluice_net::Failure;
use tokio::runtime::Handle;

use crate::{BlockSettings, LockInfo};

/// The backends that [`open`] knows. The engine refuses any other before it starts.
pub const KINDS: [&str; 7] = ["azurerm", "gcs", "http", "kubernetes", "local", "pg", "s3"];

type BackendResult<T> = Result<T, Failure>;

/// The state of one workspace in a backend.
pub trait Backend: Send {
    fn read(&mut self) -> BackendResult<Option<Vec<u8>>>;
    fn write(&mut self, bytes: Vec<u8>, held: Option<&LockInfo>) -> BackendResult<()>;
    /// Takes the lock. If someone else holds it, returns that holder instead.
    fn lock(&mut self, info: &mut LockInfo) -> BackendResult<Option<LockInfo>>;
    fn unlock(&mut self, info: &LockInfo) -> BackendResult<()>;
    /// Lists the workspaces. The default one may be left out.
    fn workspaces(&mut self) -> BackendResult<Vec<String>>;
    fn delete(&mut self) -> BackendResult<()>;

    /// Whether `info` still has the lock. Someone may have released it by force.
    fn holds_lock(&mut self, _: &LockInfo) -> BackendResult<bool> {
        Ok(true)
    }

    /// Whether a failure may be transient, and a failed call may still have taken effect.
    fn is_remote(&self) -> bool {
        true
    }

    /// With a timeout, each call is made only once, and the caller does the retrying.
    fn set_timeout(&mut self, _: Option<Duration>) {}

    /// Reads what is stored after a write that may have stopped halfway.
    fn read_back(&mut self) -> BackendResult<Option<Vec<u8>>> {
        self.read()
    }

    /// Checks a lock that ends with its connection. After a failure, the next call takes the lock
    /// again.
    fn keep_lock(&mut self) -> BackendResult<()> {
        Ok(())
    }
}

/// The error of an unlock that found no lock, or someone else's.
#[derive(Debug)]
pub(crate) struct NotHeld(String);

impl std::fmt::Display for NotHeld {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for NotHeld {}

fn not_held(why: impl ToString) -> Failure {
    Box::new(NotHeld(why.to_string()))
}

/// Checks the settings and returns the backend, without connecting to it yet.
pub fn open(
    kind: &str,
    mut settings: BlockSettings,
    workspace: &str,
    runtime: &Handle,
) -> crate::Result<Box<dyn Backend>> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_.~$&+=:@".contains(c);
    if !workspace.chars().all(is_plain) || matches!(workspace, "" | "." | "..") {
        let detail =
            format!("{workspace:?} cannot be part of a path. Use letters, digits and dashes.");
        return Err(Diagnostic::error("Invalid workspace name", detail));
    }
    let backend: Box<dyn Backend> = match kind {
        "local" => Box::new(local::LocalBackend::new(&mut settings, workspace)?),
        "http" => Box::new(http::HttpBackend::new(&mut settings, workspace, runtime)?),
        "s3" => Box::new(s3::S3Backend::new(&mut settings, workspace, runtime)?),
        "gcs" => Box::new(gcs::GcsBackend::new(&mut settings, workspace, runtime)?),
        "azurerm" => Box::new(azurerm::AzureBackend::new(&mut settings, workspace, runtime)?),
        "kubernetes" => {
            Box::new(kubernetes::KubernetesBackend::new(&mut settings, workspace, runtime)?)
        }
        "pg" => Box::new(pg::PgBackend::new(&mut settings, workspace, runtime)?),
        _ => return Err(settings.locate(unsupported(kind))),
    };
    settings.finish().map(|()| backend)
}

/// Gives `settings` the shape in which OpenTofu records them, so that each engine accepts a directory
/// that the other has initialised. There, a block that may be left out is a list.
pub fn shape_for_record(kind: &str, settings: &mut BlockSettings) -> crate::Result<()> {
    if kind == "kubernetes" {
        let exec = settings.nested("exec")?;
        let blocks = Value::tuple((!exec.is_empty()).then(|| exec.to_object()));
        settings.set("exec".into(), &blocks, exec.span);
    }
    Ok(())
}

pub fn unsupported(kind: &str) -> Diagnostic {
    let detail = format!(
        "The embedded engine has the backends {}, and not {kind}. Use OpenTofu for this project.",
        KINDS.join(", ")
    );
    Diagnostic::error("Unsupported backend", detail).refusing()
}

fn with_headers(request: Builder, headers: &[(&'static str, String)]) -> Builder {
    headers.iter().fold(request, |request, (name, value)| request.header(*name, value))
}

fn header(response: &Response<Bytes>, name: &str) -> Option<String> {
    Some(response.headers().get(name)?.to_str().ok()?.to_owned())
}

/// A key that the service encrypts with and does not keep, and its SHA-256, both in base64.
fn customer_key(
    name: &str,
    key: &str,
    settings: &BlockSettings,
) -> crate::Result<(String, String)> {
    let bytes = BASE64_STANDARD.decode(key.trim()).ok().filter(|bytes| bytes.len() == 32);
    let bytes =
        bytes.ok_or_else(|| settings.invalid(format!("{name} must be 32 bytes in base64.")))?;
    Ok((key.trim().to_owned(), BASE64_STANDARD.encode(digest(&SHA256, &bytes))))
}

fn md5(bytes: &[u8]) -> [u8; 16] {
    <md5::Md5 as md5::Digest>::digest(bytes).into()
}

/// Checks that `info` names the lock that is held, since no other lock may be released.
fn check_holder(holder: &LockInfo, info: &LockInfo) -> BackendResult<()> {
    if holder.id == info.id {
        Ok(())
    } else {
        Err(not_held(format!("the lock is {}, and not {}", holder.id, info.id)))
    }
}
