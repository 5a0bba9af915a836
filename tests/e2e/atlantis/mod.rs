//! Taking Atlantis's place.

mod api;
mod server;
mod terragrunt;
mod workflows;

use crate::harness::*;

/// A workflow's project needs a backend. This one keeps its states in `dir`.
fn backend(dir: &std::path::Path, name: &str) -> String {
    let (path, workspaces) = (dir.join(format!("{name}.tfstate")), dir.join(name));
    format!(
        "terraform {{\n  backend \"local\" {{\n    path = {path:?}\n    workspace_dir = {workspaces:?}\n  }}\n}}\n"
    )
}

/// With OpenTofu, Terragrunt and Conftest in reach of scripts.
async fn setup() -> Setup {
    let dirs = ["terraform/bin", "terragrunt/bin", "policy/bin"]
        .map(|dir| tools().join(dir).display().to_string());
    let setup = Setup::new().await.env("SLUICE_ENGINE_PATH", dirs.join(":"));
    setup.env("SLUICE_COMMAND_NAME", "atlantis").env("SLUICE_STATUS_NAME", "atlantis")
}

const OWN_WORKFLOWS: &str =
    "repos: [{id: /.*/, allowed_overrides: [workflow], allow_custom_workflows: true}]";
