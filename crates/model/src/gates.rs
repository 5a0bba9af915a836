//! What a project must pass before it is applied, and the operator's rules for a repository.

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::policy::PolicySet;
use crate::review::Protection;
use crate::text::wildcard_match;

pub const DEFAULT_POOL: &str = "default";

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
    /// Whether it is the last of `stages`.
    pub is_production: bool,
    /// The place in `stages`, from zero.
    pub rank: u32,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Gates {
    pub stage: Option<Stage>,
    pub requirements: BTreeSet<Requirement>,
    pub pool: String,
    /// The merge starts the apply, and no comment can before it.
    pub after_merge: bool,
    #[serde(default)]
    pub cross_check: CrossCheck,
    /// Patterns of the addresses that only an `apply` which names them may destroy.
    #[serde(default)]
    pub protect: BTreeSet<String>,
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

impl Default for Gates {
    fn default() -> Self {
        Self {
            stage: None,
            requirements: BTreeSet::new(),
            pool: DEFAULT_POOL.to_owned(),
            after_merge: false,
            cross_check: CrossCheck::default(),
            protect: BTreeSet::new(),
        }
    }
}

impl Gates {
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

    /// These gates, and whatever in `other` is stricter. Pools have no order, so this one's stays.
    pub fn tightened_by(mut self, other: &Self) -> Self {
        self.stage = self.stage.max(other.stage.clone());
        self.requirements.extend(&other.requirements);
        self.after_merge |= other.after_merge;
        self.cross_check = self.cross_check.max(other.cross_check);
        self.protect.extend(other.protect.iter().cloned());
        self
    }
}

/// What `repos.yaml` comes to for one repository.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct RepoRules {
    pub apply_requirements: BTreeSet<Requirement>,
    /// Whether the default branch's `apply_requirements` replace those above, or add to them.
    pub may_override_requirements: bool,
    /// Where discovery runs, and any project that names no pool.
    pub pool: String,
    /// The pools that a project may name besides `pool`; `None` allows all.
    pub allowed_pools: Option<Vec<String>>,
    pub allow_forks: bool,
    /// For a repository whose `sluice.yaml` does not say.
    pub automerge: bool,
    /// Patterns of target branches that may apply, besides the default branch.
    pub apply_branches: Vec<String>,
    /// `host/owner/repo` patterns of repositories that may be fetched as modules; `None` allows
    /// those of the same top-level owner.
    pub module_repos: Option<Vec<String>>,
    pub protect: BTreeSet<String>,
    pub policy_sets: Vec<PolicySet>,
    /// How often the default branch is planned, to find drift.
    pub drift_interval: Option<Duration>,
}

impl Default for RepoRules {
    fn default() -> Self {
        Self {
            apply_requirements: BTreeSet::new(),
            may_override_requirements: false,
            pool: DEFAULT_POOL.to_owned(),
            allowed_pools: None,
            allow_forks: false,
            automerge: false,
            apply_branches: Vec::new(),
            module_repos: None,
            protect: BTreeSet::new(),
            policy_sets: Vec::new(),
            drift_interval: None,
        }
    }
}

impl RepoRules {
    pub fn allows_pool(&self, pool: &str) -> bool {
        pool == self.pool
            || self.allowed_pools.as_ref().is_none_or(|pools| pools.iter().any(|p| p == pool))
    }

    pub fn may_apply_into(&self, target_branch: &str, default_branch: &str) -> bool {
        target_branch == default_branch
            || self.apply_branches.iter().any(|pattern| wildcard_match(pattern, target_branch))
    }
}
