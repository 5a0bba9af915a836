//! The review of a plan: its findings, the protected resources that it destroys, and the policies.

pub mod comment;
mod findings;
mod plan_role;
mod policies;
mod protection;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use sluice_model::address::Address;
use sluice_model::cost::Estimate;
use sluice_model::policy::{PolicyResult, PolicySet};
use sluice_model::review::{Protection, ProviderVersions, Review};

use self::plan_role::PlanRoleGrant;
use super::scanners::ScanCheck;

/// The part of a worker's [`Review`] that decisions depend on.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct PlanReview {
    pub has_findings: bool,
    pub providers: ProviderVersions,
    /// The Terragrunt dependencies whose `mock_outputs` went into the plan.
    pub mocked: BTreeSet<String>,
    /// What was protected when the plan was made.
    protection: Protection,
    /// The protected addresses that the plan destroys.
    pub protected: BTreeSet<String>,
    policies: Vec<PolicyCheck>,
    /// Set if the plan gives rights to the role that plans.
    #[serde(skip_serializing_if = "Option::is_none")]
    plan_role: Option<PlanRoleGrant>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scans: Option<Vec<ScanCheck>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<Estimate>,
}

/// How a plan has done against one policy set.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PolicyCheck {
    set: PolicySet,
    status: PolicyStatus,
    /// The logins, in lower case, of the owners who have approved a failure.
    approvers: BTreeSet<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum PolicyStatus {
    Passed,
    Failed,
    /// The set did not run, so there is no result that an owner could approve.
    Broken,
}

impl PlanReview {
    pub fn new(review: Review, sets: &[PolicySet]) -> Self {
        let scans = review.scans.map(|all| Vec::from_iter(all.iter().map(ScanCheck::new)));
        Self {
            has_findings: !review.findings.is_empty()
                || scans.iter().flatten().any(ScanCheck::has_news),
            scans,
            cost: review.cost.map(|report| report.estimate),
            plan_role: PlanRoleGrant::in_findings(&review.findings),
            providers: review.providers,
            mocked: review.mocked,
            protection: review.protection,
            protected: review.protected,
            ..Self::of_policies(&review.policies, sets)
        }
    }

    /// A set that has changed since the plan began gets no result, and so calls for a new plan.
    pub fn of_policies(results: &[PolicyResult], sets: &[PolicySet]) -> Self {
        let check = |set: &PolicySet| {
            let is_for_set =
                |result: &&PolicyResult| result.set == set.name && result.digest == set.digest;
            let result = results.iter().find(is_for_set)?;
            let status = if result.error.is_some() {
                PolicyStatus::Broken
            } else if result.failures.is_empty() {
                PolicyStatus::Passed
            } else {
                PolicyStatus::Failed
            };
            Some(PolicyCheck { set: set.clone(), status, approvers: BTreeSet::new() })
        };
        Self { policies: sets.iter().filter_map(check).collect(), ..Self::default() }
    }

    pub fn policy(&self, set: &str) -> Option<&PolicyCheck> {
        self.policies.iter().find(|check| check.set.name == set)
    }

    /// The protected addresses that `named` leaves out. The name of a block covers its instances.
    pub fn protected_except(&self, named: &[String]) -> Vec<&str> {
        let named: BTreeSet<_> = named.iter().map(String::as_str).collect();
        let is_named =
            |address: &str| named.contains(address) || named.contains(Address::of(address).block);
        self.protected.iter().map(String::as_str).filter(|address| !is_named(address)).collect()
    }
}

impl PolicyCheck {
    fn lets_plan_pass(&self) -> bool {
        match self.status {
            PolicyStatus::Passed => true,
            PolicyStatus::Failed => self.approvers.len() >= self.set.approve_count,
            PolicyStatus::Broken => false,
        }
    }
}
