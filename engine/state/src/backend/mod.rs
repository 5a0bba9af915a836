//! Where states are kept.

mod dynamodb;
mod http;
mod local;
mod pg;
mod s3;

use sluice_syntax::Diagnostic;
use tokio::runtime::Handle;

use crate::{LockInfo, Settings};
use sluice_net::Failure;

pub const KINDS: [&str; 4] = ["local", "http", "s3", "pg"];

type Answer<T> = Result<T, Failure>;

/// One workspace's place in a backend.
pub trait Backend: Send {
    fn read(&mut self) -> Answer<Option<Vec<u8>>>;
    fn write(&mut self, bytes: Vec<u8>, held: Option<&LockInfo>) -> Answer<()>;
    /// Gives the holder, if there is one already.
    fn lock(&mut self, info: &mut LockInfo) -> Answer<Option<LockInfo>>;
    fn unlock(&mut self, info: &LockInfo) -> Answer<()>;
    /// It may leave out the default one.
    fn workspaces(&mut self) -> Answer<Vec<String>>;
    fn delete(&mut self) -> Answer<()>;
}

/// Checks the settings, and reaches nothing yet.
pub fn open(
    kind: &str,
    mut settings: Settings,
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
        "local" => Box::new(local::Local::new(&mut settings, workspace)?),
        "http" => Box::new(http::Http::new(&mut settings, workspace, runtime)?),
        "s3" => Box::new(s3::S3::new(&mut settings, workspace, runtime)?),
        "pg" => Box::new(pg::Pg::new(&mut settings, workspace, runtime)?),
        _ => return Err(settings.span.into_iter().fold(unsupported(kind), Diagnostic::at)),
    };
    settings.finish().map(|()| backend)
}

pub fn unsupported(kind: &str) -> Diagnostic {
    let detail = format!(
        "The embedded engine has the backends {}, and not {kind}. Use OpenTofu for this project.",
        KINDS.join(", ")
    );
    Diagnostic::error("Unsupported backend", detail).refusing()
}

fn md5(bytes: &[u8]) -> [u8; 16] {
    <md5::Md5 as md5::Digest>::digest(bytes).into()
}

/// A lock is only taken off by who names it.
fn check_holder(holder: &LockInfo, info: &LockInfo) -> Answer<()> {
    match holder.id == info.id {
        true => Ok(()),
        false => Err(format!("the lock is {}, and not {}", holder.id, info.id).into()),
    }
}
