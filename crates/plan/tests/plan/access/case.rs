//! One resource before and after a change, and what the review must say about its access.

use serde_json::Value;
use sluice_model::review::FindingKind::{self, *};
use sluice_plan::{Plan, ReviewInputs};

const KINDS: [FindingKind; 5] =
    [OpenNetwork, PublicAccess, EncryptionOff, WiderPolicy, DeletionProtectionOff];

pub struct Case {
    pub address: &'static str,
    pub before: Option<Value>,
    pub after: Option<Value>,
    /// The reason after the address. A near miss has none.
    pub says: Option<&'static str>,
}

pub fn created(address: &'static str, after: Value) -> Case {
    Case { address, before: None, after: Some(after), says: None }
}

pub fn destroyed(address: &'static str, before: Value) -> Case {
    Case { address, before: Some(before), after: None, says: None }
}

pub fn changed(address: &'static str, before: Value, edits: Value) -> Case {
    Case { address, after: Some(with(&before, edits)), before: Some(before), says: None }
}

pub fn with(base: &Value, edits: Value) -> Value {
    let mut value = base.clone();
    value.as_object_mut().unwrap().extend(edits.as_object().unwrap().clone());
    value
}

impl Case {
    pub fn says(self, says: &'static str) -> Self {
        Self { says: Some(says), ..self }
    }
}

/// Each case must be a change in `plan`, and get its reason under `kind` and no other on access.
#[track_caller]
pub fn check(plan: &Plan, kind: FindingKind, cases: &[Case]) {
    let masker = plan.secrets().masker();
    let review = plan.review(&masker, ReviewInputs::default());
    let findings = review.findings.iter().filter(|finding| KINDS.contains(&finding.kind));
    let reasons = findings.flat_map(|it| it.reasons.iter().map(|reason| (it.kind, reason.clone())));
    let reasons = Vec::from_iter(reasons);
    let mut wrong = Vec::new();
    for Case { address, says, .. } in cases {
        let start = format!("`{address}` ");
        let found = Vec::from_iter(reasons.iter().filter(|it| it.1.starts_with(&start)).cloned());
        if !review.fingerprints.contains_key(*address) {
            wrong.push(format!("{start}does not change"));
        } else if found != Vec::from_iter(says.map(|says| (kind, format!("{start}{says}.")))) {
            wrong.push(format!("{start}should say {says:?}, and says {found:?}"));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
