//! `sluice.yaml`, which may be `atlantis.yaml`, and `repos.yaml`.

mod apply_rules;
mod cost;
pub mod env;
mod forms;
mod notifications;
mod policies;
mod repo;
mod repo_format;
mod scanners;
mod server;
mod server_format;
mod workflow_format;
mod workflows;
mod yaml;

pub use repo::{
    CONFIG_FILE, DeclaredProject, ProjectSettings, RepoConfig, config_files, why_unsafe,
};
use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
pub use server::ServerConfig;
pub use yaml::{At, did_you_mean, parse as parse_yaml};

/// The JSON Schema of `sluice.yaml`.
pub fn repo_schema() -> serde_json::Value {
    schema::<repo_format::RepoFile>()
}

/// The JSON Schema of `repos.yaml`.
pub fn server_schema() -> serde_json::Value {
    schema::<server_format::ServerFile>()
}

/// In draft 7, which every editor reads.
fn schema<T: JsonSchema>() -> serde_json::Value {
    SchemaSettings::draft07().into_generator().into_root_schema_for::<T>().to_value()
}
