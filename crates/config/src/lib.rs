//! Reads `sluice.yaml` or `atlantis.yaml`, and `repos.yaml`, finds a repository's projects, and decides which of them
//! a merge request affects. `docs/reference/configuration.md` states the rules.

mod check;
mod code_digest;
mod code_owners;
mod discover;
mod encryption;
mod environments;
mod evaluate;
mod facts;
mod files;
mod files_read;
mod graph;
mod hcl;
mod index;
mod inference;
mod inputs;
mod inventory_scan;
mod links;
mod location;
mod module;
mod paths;
mod pattern;
mod project;
mod project_rules;
mod reads;
mod roots;
mod scan;
mod scanned_code;
mod stages;
mod state;
mod submodules;
mod terragrunt;
mod tools;
mod tree;
mod unclaimed;
mod watch;
mod workflow;

pub use check::{Checked, CheckedProject, Explained, check, explain};
pub use code_digest::add_code_digests;
pub use discover::{ChangedFiles, Trees, discover};
pub use files::{
    CONFIG_FILE, ServerConfig, config_files, did_you_mean, parse_yaml, repo_schema, server_schema,
};
pub use inputs::{SensitiveInputs, sensitive_inputs};
pub use inventory_scan::{InventoryScan, ModuleCode, ProviderNeed, ScannedProject, WrittenText};
pub use location::CodeLocation;
pub use project::version_file;
pub use scanned_code::{ScannedCode, ScannedFile, without_inline_ignores};
pub use state::initialised_state_key;
pub use submodules::{GITMODULES, Submodule, submodules};
pub use terragrunt::remote_stacks;
pub use tree::{DirTree, Entry, EntryKind, Tree};
pub use watch::{reaches_into, touches};
