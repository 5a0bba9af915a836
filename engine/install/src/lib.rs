//! Getting the providers and the modules that a configuration needs.

mod archive;
mod bucket;
mod cache;
mod cli_config;
mod hash;
mod lock_file;
mod locking;
mod mirror;
mod module_source;
mod modules;
mod netrc;
mod oci;
mod providers;
mod registry;
mod signature;
mod sources;

use std::path::PathBuf;

pub use cache::Cache;
pub use cli_config::{CliConfig, CliConfigText, PackageOrigin};
pub use hash::hash_package;
pub use lock_file::{
    LOCK_FILE, LOCK_FILE_FIX, LockEntries, LockEntry, LockFile, UnreadableLockFile,
};
pub use locking::Locker;
pub use mirror::{DirectoryMirror, MirroredVersion};
pub use modules::Modules;
pub use providers::{Installer, Package, Requirements};
pub use registry::{PublishedVersion, Registries};
pub use signature::Keys;
pub use sluice_engine_module::ProviderSource;
use sluice_engine_syntax::Diagnostic;

type InstallResult<T> = Result<T, sluice_net::Failure>;

/// A failure that has its diagnostic already, such as a refusal.
#[derive(Debug)]
struct Diagnosed(Diagnostic);

impl std::fmt::Display for Diagnosed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0.detail)
    }
}

impl std::error::Error for Diagnosed {}

/// This machine's platform as Go names it, such as `linux_amd64`.
pub fn platform() -> String {
    let processor = match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    };
    format!("{}_{processor}", std::env::consts::OS.replace("macos", "darwin"))
}

/// Where `init` leaves what it has installed.
pub fn data_dir() -> PathBuf {
    variable("TF_DATA_DIR").unwrap_or(".terraform".into())
}

fn variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from)
}

/// Removes the directory or link at `path`, if there is one, and creates its parent.
fn clear(path: &std::path::Path) -> std::io::Result<()> {
    if let Err(why) = std::fs::remove_dir_all(path)
        && why.kind() != std::io::ErrorKind::NotFound
    {
        return Err(why);
    }
    match path.parent() {
        Some(parent) => std::fs::create_dir_all(parent),
        None => Ok(()),
    }
}
