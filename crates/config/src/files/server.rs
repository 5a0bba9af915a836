//! `repos.yaml`: the operator's rules. The doc comments on its keys are the schema's descriptions.

use std::path::Path;
use std::time::Duration;

use regex::{Regex, RegexBuilder};
use schemars::JsonSchema;
use serde::Deserialize;
use sluice_model::discovery::Problem;
use sluice_model::gates::RepoRules;
use sluice_model::policy::{PolicyBundle, PolicySet};
use sluice_model::text::wildcard_match;

use super::policies::Policies;
use super::yaml::{self, At, Report, RequirementName};

const UNSUPPORTED: &[&str] = &[
    "allow_custom_workflows",
    "allowed_workflows",
    "autodiscover",
    "branch",
    "conftest_version",
    "custom_policy_check",
    "delete_source_branch_on_merge",
    "external_stores",
    "import_requirements",
    "metrics",
    "plan_requirements",
    "policies_passed",
    "policy_item_regex",
    "post_workflow_hooks",
    "pre_workflow_hooks",
    "repo_config_file",
    "repo_locking",
    "repo_locks",
    "silence_pr_comments",
    "sticky_policy_approvals",
    "team_authz",
    "teams",
    "workflow",
    "workflows",
];

/// The operator's rules for each repository.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(title = "repos.yaml")]
pub struct ServerFile {
    /// For each key, the last matching entry that sets it wins.
    repos: Option<Vec<RepoEntry>>,
    policies: Option<Policies>,
}

#[derive(Clone, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Repo")]
struct RepoEntry {
    /// host/owner/repo, in which * matches anything, or /a regular expression/.
    id: At<String>,
    /// What a merge request must meet before an apply.
    apply_requirements: Option<Vec<RequirementName>>,
    /// The keys that the default branch's sluice.yaml may replace instead of adding to.
    allowed_overrides: Option<Vec<Override>>,
    /// The pool for discovery, and for any project that names none.
    pool: Option<At<String>>,
    /// The other pools that a project may name. Default: all.
    allowed_pools: Option<Vec<At<String>>>,
    /// Let writers run merge requests from forks.
    allow_forks: Option<bool>,
    /// For a repository whose sluice.yaml does not say.
    automerge: Option<bool>,
    /// Patterns of target branches that may apply, besides the default branch.
    apply_branches: Option<Vec<String>>,
    /// host/owner/repo patterns that may be fetched as modules. Default: the same top-level owner.
    module_repos: Option<Vec<String>>,
    /// Patterns, with *, of the addresses that only an apply which names them may destroy.
    protect: Option<Vec<At<String>>>,
    /// Whether plans are held to the policies. Default: true.
    policy_check: Option<bool>,
    /// How often to plan the default branch and report drift, as in 12h. Default: off.
    drift_interval: Option<At<String>>,
}

#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum Override {
    ApplyRequirements,
}

#[derive(Clone, Debug)]
enum Id {
    /// In lower case.
    Wildcard(String),
    Regex(Regex),
}

#[derive(Clone, Default)]
pub struct ServerConfig {
    entries: Vec<(Id, RepoEntry)>,
    policies: Vec<PolicyBundle>,
}

impl std::fmt::Debug for ServerConfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.entries.iter().map(|(id, _)| id)).finish()
    }
}

impl ServerConfig {
    /// Also reads the files of its policies, which lie beside `file_name`.
    pub fn parse(file_name: &str, bytes: &[u8]) -> Result<Self, Vec<Problem>> {
        let file: ServerFile = yaml::parse(file_name, bytes, UNSUPPORTED)?;
        let mut report = Report::new(file_name);
        // A file that a failed template left empty would silently lift every gate.
        if file.repos.is_none() && file.policies.is_none() {
            report.add(
                None,
                "there is no list of `repos`",
                "Restore the file, or write `repos: []` for no rules.",
            );
        }
        let mut entries = Vec::new();
        for entry in file.repos.into_iter().flatten() {
            for pool in entry.pool.iter().chain(entry.allowed_pools.iter().flatten()) {
                report.check_name("pool", pool);
            }
            report.address_patterns(entry.protect.iter().flatten());
            if let Some(text) =
                entry.drift_interval.as_ref().filter(|it| interval(&it.value).is_none())
            {
                let message =
                    format!("drift_interval {:?} is no time from a minute to a year", text.value);
                report.add(text.line, message, "Write one such as 12h or 7d, or off.");
            }
            match Id::parse(entry.id.value.trim()) {
                Ok(id) => entries.push((id, entry)),
                Err(problem) => report.add(entry.id.line, problem.message, problem.fix),
            }
        }
        let dir = Path::new(file_name).parent().unwrap_or(Path::new(""));
        let policies = file.policies.map(|it| it.load(dir, &mut report)).unwrap_or_default();
        report.finish(Self { entries, policies })
    }

    pub fn policies(&self) -> &[PolicyBundle] {
        &self.policies
    }

    /// `repo` is `host/owner/repo`. Case is ignored, as the forges ignore it.
    pub fn rules_for(&self, repo: &str) -> RepoRules {
        let repo = repo.to_lowercase();
        let matching = self.entries.iter().filter(|(id, _)| id.matches(&repo));
        let sets: Vec<_> = self.policies.iter().map(|bundle| bundle.set.clone()).collect();
        let first = RepoRules { policy_sets: sets.clone(), ..RepoRules::default() };
        matching.fold(first, |rules, (_, entry)| entry.clone().over(rules, &sets))
    }
}

/// `Some(None)` is off.
fn interval(text: &str) -> Option<Option<Duration>> {
    let is_sensible = |time: &Duration| (60..=366 * 86_400).contains(&time.as_secs());
    match text.trim() {
        "off" | "false" => Some(None),
        text => humantime::parse_duration(text).ok().filter(is_sensible).map(Some),
    }
}

impl Id {
    fn parse(id: &str) -> Result<Self, Problem> {
        if let Some(regex) = id.strip_prefix('/').and_then(|id| id.strip_suffix('/')) {
            let regex = RegexBuilder::new(regex).case_insensitive(true).build();
            return regex.map(Self::Regex).map_err(|error| {
                Problem::new(format!("this id is not valid: {error}"), "Correct the expression.")
            });
        }
        // An id that can match nothing would drop its rules in silence.
        let is_whole = id.contains('*') || id.split('/').count() >= 3;
        if !is_whole || id.starts_with('!') || id.split('/').any(str::is_empty) {
            return Err(Problem::new(
                format!("id {id:?} can match no repository"),
                "Write host/owner/repo with no scheme, a pattern with *, or /a regular expression/.",
            ));
        }
        Ok(Self::Wildcard(id.to_lowercase()))
    }

    fn matches(&self, repo: &str) -> bool {
        match self {
            Self::Wildcard(pattern) => wildcard_match(pattern, repo),
            Self::Regex(regex) => regex.is_match(repo),
        }
    }
}

impl RepoEntry {
    fn over(self, earlier: RepoRules, all_sets: &[PolicySet]) -> RepoRules {
        let pools = self.allowed_pools.map(|pools| pools.into_iter().map(|p| p.value).collect());
        let requirements = self.apply_requirements.as_deref().map(yaml::requirements);
        let may_override =
            self.allowed_overrides.map(|keys| keys.contains(&Override::ApplyRequirements));
        let protect =
            self.protect.map(|all| all.iter().map(|it| it.value.trim().to_owned()).collect());
        let sets =
            self.policy_check.map(|is_on| if is_on { all_sets.to_vec() } else { Vec::new() });
        let drift_interval = self.drift_interval.and_then(|text| interval(&text.value));
        RepoRules {
            apply_requirements: requirements.unwrap_or(earlier.apply_requirements),
            may_override_requirements: may_override.unwrap_or(earlier.may_override_requirements),
            pool: self.pool.map_or(earlier.pool, |pool| pool.value),
            allowed_pools: pools.or(earlier.allowed_pools),
            allow_forks: self.allow_forks.unwrap_or(earlier.allow_forks),
            automerge: self.automerge.unwrap_or(earlier.automerge),
            apply_branches: self.apply_branches.unwrap_or(earlier.apply_branches),
            module_repos: self.module_repos.or(earlier.module_repos),
            protect: protect.unwrap_or(earlier.protect),
            policy_sets: sets.unwrap_or(earlier.policy_sets),
            drift_interval: drift_interval.unwrap_or(earlier.drift_interval),
        }
    }
}
