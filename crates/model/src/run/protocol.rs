//! The messages with which a worker claims a run and keeps it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use strum::IntoStaticStr;
use uuid::Uuid;

use super::Task;
use crate::project::HookProject;
use crate::secrets::RunSecrets;
use crate::workspaces::WorkspaceListing;

/// The server takes a run back when it has not heard from the worker for this long.
pub const LEASE: Duration = Duration::from_secs(15);

/// A saved plan travels in pieces of this size.
pub const PLAN_PIECE_BYTES: usize = 4 * crate::limits::MB;

/// A worker's request for a run.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub worker: String,
    pub pool: String,
    pub profile: Profile,
}

/// What a worker reports about itself, for the dashboard.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Profile {
    pub version: String,
    pub slots: u32,
    /// The releases that are installed on the worker.
    pub engines: Vec<String>,
    /// The limits that the worker's sandbox enforces, in plain words.
    pub enforced: Vec<String>,
    /// The limits that the worker's kernel cannot enforce, in plain words.
    pub unenforced: Vec<String>,
}

/// The answer to a claim.
#[derive(Clone, Serialize, Deserialize)]
pub struct Assignment {
    pub run: Uuid,
    /// The token is good for this attempt at this run only.
    pub token: String,
    /// This token reads module repositories through the git proxy, until the worker revokes it.
    pub module_token: String,
    pub repo: Uuid,
    /// The repository's path on its forge, such as `owner/name`.
    pub repo_path: String,
    /// The web root of the repository's forge.
    pub forge_url: String,
    /// The environment variables that describe the merge request to hooks and workflows.
    pub variables: BTreeMap<String, String>,
    /// For hooks: the project on the default branch that owns the run's state. Discovery cannot
    /// name that project if only `init` finds the state.
    pub state_owner: Option<HookProject>,
    /// The workspaces that the last plan found in the project's backend.
    pub listing: WorkspaceListing,
    /// The W3C `traceparent` under which the run's spans go.
    pub trace: Option<String>,
    /// Whether the server issues [identity tokens](crate::identity::IdentityToken) for the run.
    pub has_identity: bool,
    pub secrets: RunSecrets,
    /// Whether the run's head is a working tree that the server has, and the forge does not.
    pub has_working_tree: bool,
    /// Whether a plan should report its state's resources, because the search has none of them yet.
    pub lacks_resources: bool,
    pub task: Task,
}

/// Which of the operator's credentials a command gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, IntoStaticStr)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum CredentialScope {
    Plan,
    Apply,
}

impl CredentialScope {
    pub fn as_str(self) -> &'static str {
        self.into()
    }
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct HeartbeatReply {
    /// The run was cancelled or superseded.
    pub stop: bool,
}
