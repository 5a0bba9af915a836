//! Signed requests to the clouds, for backends, key providers and module sources.
//!
//! Each cloud has one source of credentials, chosen as OpenTofu chooses it. If that source fails,
//! the request fails with its reason, and no other identity is tried. Nothing is fetched before the
//! first request.

pub mod aws;
pub mod azure;
mod client;
pub mod google;
mod host;
pub mod kubernetes;
mod settings;
mod source;

pub use client::{CloudClient, in_path, in_query};
pub use settings::BlockSettings;

type Result<T> = std::result::Result<T, sluice_engine_syntax::Diagnostic>;

/// An environment variable. Empty text counts as unset.
fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// `path`, with the home directory in place of a leading `~`.
fn in_home(path: &str) -> std::path::PathBuf {
    let expanded = path.strip_prefix("~/").zip(std::env::home_dir());
    expanded.map_or(path.into(), |(rest, home)| home.join(rest))
}
