//! `repos.yaml` as it is written. The doc comments here are the schema's descriptions.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;

use super::apply_rules::{ApplyBy, ApprovalsEntry, ProjectsEntry, StageEntry, WindowsEntry};
use super::cost::CostEntry;
use super::forms::Unused;
use super::notifications::ReceiverEntry;
use super::policies::Policies;
use super::repo_format::Autodiscover;
use super::scanners::ScannerEntry;
use super::workflow_format::{HookEntry, WorkflowEntry};
use super::yaml::{At, RequirementName};

/// The operator's rules for each repository.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "repos.yaml")]
#[expect(dead_code, reason = "some keys are only accepted")]
pub struct ServerFile {
    /// The rules by repository. For each key, the last matching entry that sets it wins. Hooks add
    /// up, and so do the rules about who may apply and when.
    pub repos: Option<Vec<RepoEntry>>,
    /// The server's workflows. One named `default` replaces the built-in one.
    pub workflows: Option<BTreeMap<String, Option<WorkflowEntry>>>,
    pub policies: Option<Policies>,
    pub team_authz: Option<TeamAuthz>,
    /// Receivers of notifications, each for some repositories and stages.
    pub notifications: Option<Vec<ReceiverEntry>>,
    pub metrics: Option<Unused>,
    pub external_stores: Option<Unused>,
}

/// A program on the server that says who may give which command, as in Atlantis.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct TeamAuthz {
    /// A shell command. It allows by exiting with 0 after a last line of "pass".
    pub command: At<String>,
    /// What follows the command, before the command's name, the repository and the user's teams.
    pub args: Option<Vec<String>>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Repo")]
#[expect(dead_code, reason = "some keys are only accepted")]
pub struct RepoEntry {
    /// host/owner/repo, in which * matches anything, or /a regular expression/.
    pub id: At<String>,
    /// /A regular expression/ of the target branches that are served, and may apply.
    pub branch: Option<At<String>>,
    /// The config file to read in place of sluice.yaml and atlantis.yaml, from the repository's
    /// root.
    pub repo_config_file: Option<At<String>>,
    /// What a merge request must meet before an apply.
    pub apply_requirements: Option<Vec<RequirementName>>,
    pub apply_by: Option<At<ApplyBy>>,
    pub approvals: Option<At<ApprovalsEntry>>,
    pub windows: Option<WindowsEntry>,
    /// Rules for the projects of some stages.
    pub stages: Option<Vec<StageEntry>>,
    /// Rules for some projects.
    pub projects: Option<Vec<At<ProjectsEntry>>>,
    /// What a merge request must meet before a plan.
    pub plan_requirements: Option<Vec<RequirementName>>,
    /// What a merge request must meet before a state operation, besides apply_requirements.
    pub import_requirements: Option<Vec<RequirementName>>,
    /// The keys that a repository's own config may replace.
    pub allowed_overrides: Option<Vec<Override>>,
    /// The workflow of a project that names none.
    pub workflow: Option<At<String>>,
    /// The workflows of this file that a project may name. Default: all.
    pub allowed_workflows: Option<Vec<At<String>>>,
    /// Let a repository define workflows, and so let merge requests choose the commands that run.
    pub allow_custom_workflows: Option<bool>,
    pub pre_workflow_hooks: Option<Vec<HookEntry>>,
    pub post_workflow_hooks: Option<Vec<HookEntry>>,
    /// The discovery settings, which outrank the repository's own.
    pub autodiscover: Option<Autodiscover>,
    /// The pool for discovery, and for any project that names none.
    pub pool: Option<At<String>>,
    /// The other pools that a project may name. Default: all.
    pub allowed_pools: Option<Vec<At<String>>>,
    /// Let writers run merge requests from forks.
    pub allow_forks: Option<bool>,
    /// Merge once all projects are applied, for a repository whose sluice.yaml does not say.
    pub automerge: Option<bool>,
    /// Delete the source branch after an automerge.
    pub delete_source_branch_on_merge: Option<bool>,
    /// Patterns of target branches that may apply, besides the default branch.
    pub apply_branches: Option<Vec<String>>,
    /// host/owner/repo patterns that may be fetched as modules. Default: the same top-level owner.
    pub module_repos: Option<Vec<String>>,
    /// Patterns, with *, of the addresses that only an apply which names them may destroy.
    pub protect: Option<Vec<At<String>>>,
    /// Whether plans are checked against the policies. Default: true.
    pub policy_check: Option<bool>,
    /// The scripts of the workflow's policy_check stage decide whether a plan passes, in place of
    /// Conftest.
    pub custom_policy_check: Option<bool>,
    /// The scanners that check the code of each plan. Only the results that a change introduces count.
    pub scanners: Option<Vec<ScannerEntry>>,
    /// Have Infracost estimate each plan.
    pub cost: Option<CostEntry>,
    /// A name for the production queue. Repositories with the same name share one queue.
    pub production_queue: Option<At<String>>,
    /// How often to plan the default branch and report drift, as in 12h. Default: off.
    pub drift_interval: Option<At<String>>,
    /// How long a lock with nothing applied lasts once another merge request waits for it, as in
    /// 4h, or off. Default: 24h.
    pub lock_expiry: Option<At<String>>,
    pub repo_locks: Option<Unused>,
    pub repo_locking: Option<Unused>,
    pub silence_pr_comments: Option<Unused>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Override {
    ApplyRequirements,
    PlanRequirements,
    ImportRequirements,
    Workflow,
    DeleteSourceBranchOnMerge,
    PolicyCheck,
    CustomPolicyCheck,
    RepoLocks,
    RepoLocking,
    SilencePrComments,
}
