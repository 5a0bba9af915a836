//! Sluice's findings about a plan, beyond its diff. Every text in here has been masked.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::address::Address;
use crate::cost::{CostReport, CostSettings};
use crate::engine::Version;
use crate::policy::PolicyResult;
use crate::scanners::{ScanReport, Scanner};
use crate::text::wildcard_match;

/// Provider versions by `namespace/name`, or by the bare name before Terraform 0.13.
pub type ProviderVersions = BTreeMap<String, Version>;

/// Fingerprints by address. Each is a digest of unmasked values, so none is ever shown.
pub type Fingerprints = BTreeMap<String, Fingerprint>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fingerprint {
    /// What happens to the resource, as a past participle such as "destroyed".
    pub action: String,
    pub digest: String,
}

/// What only an `apply` that names it may destroy.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Protection {
    pub patterns: BTreeSet<String>,
    pub covers_data: bool,
}

impl Protection {
    pub fn matches(&self, address: &str) -> bool {
        let fits =
            |form: &String| self.patterns.iter().any(|pattern| wildcard_match(pattern, form));
        !self.patterns.is_empty() && Address::of(address).protect_forms().iter().any(fits)
    }

    pub fn includes(&self, other: &Self) -> bool {
        self.patterns.is_superset(&other.patterns) && self.covers_data >= other.covers_data
    }
}

/// The inputs of a plan's review.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ReviewConfig {
    pub protection: Protection,
    pub has_policies: bool,
    pub scanners: Option<Vec<Scanner>>,
    pub cost: Option<CostSettings>,
    /// The run of the merge request's last plan, unless that was applied.
    pub previous: Option<Uuid>,
    /// The provider versions at the state's last apply.
    pub providers: ProviderVersions,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Review {
    /// At most one finding of each kind, in the order of the kinds.
    pub findings: Vec<Finding>,
    pub protection: Protection,
    /// Each address that the protection covers and the plan destroys.
    pub protected: BTreeSet<String>,
    /// The resources whose values change in type or shape alone.
    pub reshaped: BTreeSet<String>,
    pub policies: Vec<PolicyResult>,
    pub scans: Option<Vec<ScanReport>>,
    pub cost: Option<CostReport>,
    pub providers: ProviderVersions,
    pub fingerprints: Fingerprints,
    /// The Terragrunt dependencies whose `mock_outputs` went into the plan.
    pub mocked: BTreeSet<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Finding {
    pub kind: FindingKind,
    /// The first few reasons. Like `fix`, each is a sentence with backticks around code.
    pub reasons: Vec<String>,
    pub more_reasons: usize,
    pub fix: String,
    /// Code or commands that `fix` refers to.
    pub paste: Option<String>,
}

/// The most dangerous kind sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    DataLoss,
    Protected,
    PlanRole,
    OpenNetwork,
    PublicAccess,
    EncryptionOff,
    WiderPolicy,
    DeletionProtectionOff,
    Rename,
    UnclearRename,
    Shift,
    Spelling,
    Outside,
    SecretWithheld,
    SinceQuickPreview,
    UnknownPolicy,
    FirstState,
    Provider,
    Shape,
    SincePrevious,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Danger,
    Warning,
    Note,
}

impl FindingKind {
    pub fn title(self) -> &'static str {
        match self {
            Self::DataLoss => "Data would be lost",
            Self::Protected => "A protected resource would be destroyed",
            Self::PlanRole => "The role that plans would be given rights",
            Self::OpenNetwork => "Something would be opened to the internet",
            Self::PublicAccess => "Something would be made public",
            Self::EncryptionOff => "Encryption would be turned off",
            Self::WiderPolicy => "A policy would allow more",
            Self::DeletionProtectionOff => "Deletion protection would be turned off",
            Self::Rename => "This looks like a rename, but destroys and creates",
            Self::UnclearRename => "This may be a rename, but destroys and creates",
            Self::Shift => "A counted list has shifted by one",
            Self::Spelling => "A value is only written another way, which may change its meaning",
            Self::Outside => "Something was changed outside the code",
            Self::SecretWithheld => "This was planned without a secret",
            Self::SinceQuickPreview => "The full plan differs from its quick preview",
            Self::UnknownPolicy => "A new policy could not be checked",
            Self::FirstState => "The first apply only creates the state",
            Self::Provider => "A provider has another version",
            Self::Shape => "Only a type or a shape changes",
            Self::SincePrevious => "This differs from the previous plan",
        }
    }

    pub fn severity(self) -> Severity {
        match self {
            Self::DataLoss
            | Self::Protected
            | Self::PlanRole
            | Self::OpenNetwork
            | Self::PublicAccess
            | Self::EncryptionOff => Severity::Danger,
            Self::WiderPolicy
            | Self::DeletionProtectionOff
            | Self::Rename
            | Self::UnclearRename
            | Self::Shift
            | Self::Spelling
            | Self::Outside
            | Self::SecretWithheld
            | Self::SinceQuickPreview => Severity::Warning,
            Self::UnknownPolicy
            | Self::FirstState
            | Self::Provider
            | Self::Shape
            | Self::SincePrevious => Severity::Note,
        }
    }
}
