//! Access that a plan widens. Each rule compares what is open after the plan with what was open
//! before it, and claims nothing about a value that is unknown until the apply.

mod field;
mod flat;
mod grants;
mod network;
mod policy;
mod safeguards;
mod subject;

use std::collections::HashSet;

use sluice_model::review::{Finding, FindingKind};
use sluice_model::text::wildcard_match;

use self::subject::Subject;
use super::{code, finding};
use crate::{Masker, Plan};

const FIXES: [(FindingKind, &str); 6] = [
    (
        FindingKind::OpenNetwork,
        "Unless it is meant for everyone, allow only the addresses that need it, or keep it on a \
         private network.",
    ),
    (
        FindingKind::PublicAccess,
        "Unless it is meant for everyone, name who may have access, and keep public access blocked.",
    ),
    (
        FindingKind::EncryptionOff,
        "Keep the setting as it was. If you meant to change the key, name the new one.",
    ),
    (
        FindingKind::WiderPolicy,
        "Name the actions and resources that are needed, and keep each `Deny` and `Condition` that \
         still applies.",
    ),
    (
        FindingKind::DeletionProtectionOff,
        "Keep it on, unless you mean to destroy the resource next.",
    ),
    (FindingKind::UnknownPolicy, "Read it in the code, and see that it makes nothing public."),
];

/// One way in which a resource's change widens access.
struct Widening<'a> {
    kind: FindingKind,
    address: &'a str,
    /// The sentence after the address, already masked.
    predicate: String,
}

pub fn find(plan: &Plan, masker: &Masker) -> Vec<Finding> {
    let nested = plan.is_flat().then(|| Vec::from_iter(plan.resources.iter().map(flat::nested)));
    let subjects = subject::all(nested.as_ref().unwrap_or(&plan.resources));
    let rules = [network::find, grants::find, policy::find, safeguards::find];
    let mut found = Vec::from_iter(rules.iter().flat_map(|find| find(&subjects, masker)));
    found.extend(policy::unknown::find(plan, &subjects, masker));
    let of_kind = |(kind, fix)| {
        let found = found.iter().filter(|it| it.kind == kind);
        let reasons = found.map(|it| format!("{} {}.", code(it.address, masker), it.predicate));
        finding(kind, reasons.collect(), fix)
    };
    FIXES.into_iter().filter_map(of_kind).collect()
}

impl<'a> Subject<'a> {
    fn widens(&self, kind: FindingKind, predicate: String) -> Widening<'a> {
        Widening { kind, address: self.address, predicate }
    }
}

/// Whether `text` matches one of the patterns, which are separated by spaces.
fn is_among(text: &str, patterns: &str) -> bool {
    patterns.split(' ').any(|pattern| wildcard_match(pattern, text))
}

/// The first few of some masked phrases, each once.
fn phrases(all: impl IntoIterator<Item = String>) -> String {
    let mut seen = HashSet::new();
    let mut all = all.into_iter().filter(|phrase| seen.insert(phrase.clone()));
    let first = Vec::from_iter(all.by_ref().take(4)).join(", ");
    if all.next().is_some() { first + " and more" } else { first }
}
