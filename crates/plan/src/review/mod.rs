//! Points at the lines of a plan that deserve a second look. The work grows with the plan, no faster.

mod access;
mod history;
mod losses;
mod outside;
mod plan_role;
mod renames;
mod shapes;
mod shifts;

use sluice_model::review::{
    Finding, FindingKind, Fingerprints, Protection, ProviderVersions, Review,
};

pub use self::history::fingerprints;
use crate::summary::shown;
use crate::value::Value;
use crate::{Masker, Plan, SplitCredentials};

const MAX_REASONS: usize = 200;

/// What a plan is compared with.
#[derive(Default)]
pub struct ReviewInputs {
    pub protection: Protection,
    pub previous: Option<Fingerprints>,
    pub quick_preview: Option<Fingerprints>,
    pub providers_before: ProviderVersions,
    pub providers: ProviderVersions,
    pub split_credentials: SplitCredentials,
}

pub fn of(plan: &Plan, masker: &Masker, inputs: ReviewInputs) -> Review {
    let ReviewInputs {
        protection,
        previous,
        quick_preview,
        providers_before,
        providers,
        split_credentials,
    } = inputs;
    let (mut findings, protected) = losses::find(plan, &protection, masker);
    findings.extend(plan_role::find(plan, &split_credentials, masker));
    findings.extend(access::find(plan, masker));
    findings.extend(renames::find(plan, masker));
    findings.extend(shifts::find(plan, masker));
    findings.extend(outside::find(plan, masker));
    let (shapes, reshaped) = shapes::find(plan, masker);
    findings.extend(shapes);
    findings.extend(history::providers(&providers_before, &providers));
    let fingerprints = fingerprints(plan, masker);
    findings
        .extend(previous.and_then(|previous| history::since_previous(&previous, &fingerprints)));
    findings.extend(quick_preview.and_then(|it| history::since_quick_preview(&it, &fingerprints)));
    findings.sort_by_key(|finding| finding.kind);
    Review {
        mocked: Default::default(),
        findings,
        protection,
        protected,
        reshaped,
        policies: Vec::new(),
        scans: None,
        cost: None,
        providers,
        fingerprints,
    }
}

/// A finding, unless there is no reason for one.
fn finding(kind: FindingKind, mut reasons: Vec<String>, fix: &str) -> Option<Finding> {
    let more_reasons = reasons.len().saturating_sub(MAX_REASONS);
    reasons.truncate(MAX_REASONS);
    let finding = Finding { kind, reasons, more_reasons, fix: fix.to_owned(), paste: None };
    (!finding.reasons.is_empty()).then_some(finding)
}

/// Text that is masked, and put between backticks that it cannot close.
fn code(text: &str, masker: &Masker) -> String {
    format!("`{}`", shown(text, masker).replace('`', "'"))
}

fn list<'a>(names: impl IntoIterator<Item = &'a str>, masker: &Masker) -> String {
    let mut names = names.into_iter();
    let first = Vec::from_iter(names.by_ref().take(4).map(|name| code(name, masker))).join(", ");
    match names.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

/// Whether `value` is one of those that providers store for an argument that was left out.
fn is_unset(value: &Value) -> bool {
    match value.unmarked() {
        Value::Bool(flag) => !flag,
        Value::Number(text) => text == "0",
        value => value.is_blank(),
    }
}

/// Whether all that is known of a `planned` object holds for a `stored` one.
fn fits(stored: &Value, planned: &Value) -> bool {
    match (stored.unmarked(), planned.unmarked()) {
        (_, Value::Unknown) => true,
        (Value::Object(old), Value::Object(new)) => {
            new.iter().all(|(key, value)| fits(old.get(key).unwrap_or(&Value::Null), value))
                && old.iter().all(|(key, value)| new.contains_key(key) || is_unset(value))
        }
        (Value::List(old), Value::List(new)) => {
            old.len() == new.len() && old.iter().zip(new).all(|(old, new)| fits(old, new))
        }
        (old, new) => old == new || (is_unset(old) && is_unset(new)),
    }
}
