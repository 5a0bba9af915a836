//! What a project must pass before it is applied, and the operator's rules for a repository.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sluice_documents::{Document, Kind};

use crate::apply_rules::{ApplyRules, OperatorRule};
use crate::command_settings::CommandSettings;
use crate::cost::CostSettings;
use crate::policy::PolicySet;
use crate::project::ProjectRef;
use crate::regexp::Regexp;
use crate::review::Protection;
use crate::scanners::Scanner;
use crate::text::wildcard_match;
use crate::workflow::{Hooks, Workflow, WorkflowStep};

pub const DEFAULT_POOL: &str = "default";
pub const DEFAULT_WORKFLOW: &str = "default";
const DEFAULT_LOCK_EXPIRY: Duration = Duration::from_hours(24);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Requirement {
    Approved,
    Mergeable,
    Undiverged,
}

/// Later stages sort after earlier ones.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stage {
    /// Whether the stage is the last of `stages`.
    pub is_production: bool,
    /// The stage's index in `stages`.
    pub rank: u32,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProjectRules {
    pub stage: Option<Stage>,
    pub requirements: BTreeSet<Requirement>,
    pub pool: String,
    /// Whether the merge starts the apply. No comment can then start it earlier.
    pub after_merge: bool,
    pub cross_check: CrossCheck,
    /// Patterns of the addresses that only an `apply` which names them may destroy.
    pub protect: BTreeSet<String>,
    pub plan_requirements: BTreeSet<Requirement>,
    /// The requirements for a state operation, besides `requirements`.
    pub import_requirements: BTreeSet<Requirement>,
    pub skips_policies: bool,
    pub apply_rules: ApplyRules,
}

impl Document for ProjectRules {
    const KIND: Kind = Kind::ProjectRules;
}

/// Whether OpenTofu must agree with a plan of the embedded engine. The stricter sorts later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CrossCheck {
    Never,
    #[default]
    InProduction,
    Always,
}

impl Default for ProjectRules {
    fn default() -> Self {
        Self {
            stage: None,
            requirements: BTreeSet::new(),
            pool: DEFAULT_POOL.to_owned(),
            after_merge: false,
            cross_check: CrossCheck::default(),
            plan_requirements: BTreeSet::new(),
            import_requirements: BTreeSet::new(),
            skips_policies: false,
            protect: BTreeSet::new(),
            apply_rules: ApplyRules::default(),
        }
    }
}

impl ProjectRules {
    pub fn is_production(&self) -> bool {
        self.stage.as_ref().is_some_and(|stage| stage.is_production)
    }

    pub fn wants_cross_check(&self) -> bool {
        self.cross_check == CrossCheck::Always
            || (self.cross_check == CrossCheck::InProduction && self.is_production())
    }

    pub fn protection(&self) -> Protection {
        Protection { patterns: self.protect.clone(), covers_data: self.is_production() }
    }

    /// These rules, with whatever in `other` is stricter. Pools have no order, so the pool stays.
    pub fn tightened_by(mut self, other: &Self) -> Self {
        self.stage = self.stage.max(other.stage.clone());
        self.requirements.extend(&other.requirements);
        self.plan_requirements.extend(&other.plan_requirements);
        self.import_requirements.extend(&other.import_requirements);
        self.skips_policies &= other.skips_policies;
        self.after_merge |= other.after_merge;
        self.cross_check = self.cross_check.max(other.cross_check);
        self.protect.extend(other.protect.iter().cloned());
        self.apply_rules.tighten(&other.apply_rules);
        self
    }
}

/// The rules that `repos.yaml` gives one repository.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RepoRules {
    pub apply_requirements: BTreeSet<Requirement>,
    pub plan_requirements: BTreeSet<Requirement>,
    pub import_requirements: BTreeSet<Requirement>,
    pub apply_rules: Vec<OperatorRule>,
    /// The shell command that says who may give which command, as Atlantis's `team_authz`.
    pub team_authz: Option<String>,
    pub overrides: Overrides,
    /// The pool for discovery, and for any project that names no pool.
    pub pool: String,
    /// The pools that a project may name besides `pool`; `None` allows all.
    pub allowed_pools: Option<Vec<String>>,
    pub allow_forks: bool,
    /// The default for a repository whose `sluice.yaml` does not set `automerge`.
    pub automerge: bool,
    /// Set by Atlantis's `--parallel-apply`. It is the default for a repository whose file does not say.
    pub parallel_apply: Option<bool>,
    /// Patterns of target branches that may apply, besides the default branch.
    pub apply_branches: Vec<String>,
    /// `host/owner/repo` patterns of repositories that may be fetched as modules; `None` allows
    /// repositories of the same top-level owner.
    pub module_repos: Option<Vec<String>>,
    pub protect: BTreeSet<String>,
    pub policy_sets: Vec<PolicySet>,
    pub scanners: Option<Vec<Scanner>>,
    pub cost: Option<CostSettings>,
    /// The name of the production queue that the repository shares with others.
    pub shared_queue: Option<String>,
    /// How often the default branch is planned, to find drift.
    pub drift_interval: Option<Duration>,
    /// How long a lock with nothing applied lasts, once its holder is told that someone waits.
    pub lock_expiry: Option<Duration>,
    /// The target branches that are served. A merge request into any of them may apply.
    pub branch: Option<Regexp>,
    pub config_file: Option<String>,
    /// The operator's setting outranks the repository's own, which outranks `default_discovery`.
    pub autodiscover: Option<Autodiscovery>,
    pub default_discovery: DiscoveryMode,
    pub workflows: BTreeMap<String, NamedWorkflow>,
    /// The workflow of a project that names none.
    pub workflow: Option<String>,
    /// The workflows that a project may name. `None` or empty allows all.
    pub allowed_workflows: Option<Vec<String>>,
    pub allow_custom_workflows: bool,
    pub hooks: Hooks,
    pub has_custom_policies: bool,
    pub deletes_branch: bool,
    /// Whether a workflow may apply something other than the plan that was shown.
    pub allow_unsaved_plans: bool,
    pub command_settings: CommandSettings,
    /// Whether no `repos.yaml` was available, so that an unknown workflow may be the server's.
    pub is_guessed: bool,
}

/// The settings that a repository's config may replace. Without an override, its requirements only
/// add to the server's.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Overrides {
    pub apply_requirements: bool,
    pub plan_requirements: bool,
    pub import_requirements: bool,
    pub workflow: bool,
    pub deletes_branch: bool,
    pub policy_check: bool,
    pub custom_policy_check: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NamedWorkflow {
    pub stages: Workflow,
    pub policy_steps: Option<Vec<WorkflowStep>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Autodiscovery {
    pub mode: Option<DiscoveryMode>,
    pub ignore_paths: Vec<String>,
}

/// Whether root modules that are not declared are projects too.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum DiscoveryMode {
    /// Discover projects only if none is declared.
    #[default]
    Auto,
    Enabled,
    Disabled,
}

impl Default for RepoRules {
    fn default() -> Self {
        Self {
            apply_requirements: BTreeSet::new(),
            plan_requirements: BTreeSet::new(),
            import_requirements: BTreeSet::new(),
            apply_rules: Vec::new(),
            team_authz: None,
            overrides: Overrides::default(),
            pool: DEFAULT_POOL.to_owned(),
            allowed_pools: None,
            allow_forks: false,
            automerge: false,
            parallel_apply: None,
            apply_branches: Vec::new(),
            module_repos: None,
            protect: BTreeSet::new(),
            policy_sets: Vec::new(),
            scanners: None,
            cost: None,
            shared_queue: None,
            drift_interval: None,
            lock_expiry: Some(DEFAULT_LOCK_EXPIRY),
            branch: None,
            config_file: None,
            autodiscover: None,
            default_discovery: DiscoveryMode::default(),
            workflows: BTreeMap::new(),
            workflow: None,
            allowed_workflows: None,
            allow_custom_workflows: false,
            hooks: Hooks::default(),
            has_custom_policies: false,
            deletes_branch: false,
            allow_unsaved_plans: false,
            command_settings: CommandSettings::default(),
            is_guessed: false,
        }
    }
}

impl RepoRules {
    /// Allows whatever an operator could allow, for reading a repository without its server.
    pub fn assume_permissive(&mut self) {
        self.overrides.workflow = true;
        self.allow_custom_workflows = true;
        self.is_guessed = true;
    }

    pub fn serves(&self, target_branch: &str) -> bool {
        self.branch.as_ref().is_none_or(|branch| branch.is_match(target_branch))
    }

    /// Whether a push to the default branch has its changes planned.
    pub fn plans_pushes(&self, default_branch: &str) -> bool {
        let settings = &self.command_settings;
        self.serves(default_branch) && settings.allows("plan") && !settings.skips_autoplan
    }

    /// The teams that decide who may give a command, or approve a policy's failure.
    pub fn teams(&self) -> BTreeSet<&String> {
        let commanding =
            self.command_settings.teams.iter().map(|(team, _)| team).filter(|team| *team != "*");
        commanding.chain(self.policy_sets.iter().flat_map(|set| &set.teams)).collect()
    }

    /// The operator's rules for one project.
    pub fn apply_rules_for<'a>(
        &'a self,
        project: &'a ProjectRef,
        stage: Option<&'a Stage>,
    ) -> impl Iterator<Item = &'a ApplyRules> {
        let covering = self.apply_rules.iter().filter(move |it| it.scope.covers(project, stage));
        covering.map(|rule| &rule.rules)
    }

    pub fn allows_pool(&self, pool: &str) -> bool {
        pool == self.pool
            || self.allowed_pools.as_ref().is_none_or(|pools| pools.iter().any(|p| p == pool))
    }

    pub fn may_apply_into(&self, target_branch: &str, default_branch: &str) -> bool {
        target_branch == default_branch
            || (self.branch.is_some() && self.serves(target_branch))
            || self.apply_branches.iter().any(|pattern| wildcard_match(pattern, target_branch))
    }
}
