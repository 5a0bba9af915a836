//! AWS policy documents that allow more than before.

mod compare;
mod statement;
pub mod unknown;

use std::collections::{BTreeMap, HashMap, HashSet};

use sluice_model::review::FindingKind;

use self::compare::{Change, Policies};
use self::statement::{Part, Statement};
use super::field::Field;
use super::{Subject, Widening, is_among, phrases};
use crate::review::{code, list};
use crate::{HIDDEN, Masker};

const ATTRIBUTES: &str = "policy assume_role_policy access_policies access_policy policy_document \
                          resource_policy repository_policy";
/// Policies that grant nothing and only set a limit. Their default is to allow everything.
const LIMITS: &str = "aws_vpc_endpoint* aws_organizations_policy aws_transfer_*";
/// Policies that are attached elsewhere. If one only denies, destroying it can only widen access.
const STANDALONE: &str = "aws_iam_policy aws_organizations_policy";
/// How many other changed resources on its target a resource is compared with. It bounds the work.
const MAX_NEIGHBOURS: usize = 20;

/// The policy documents of one resource, on one side of its change.
#[derive(Default)]
struct Documents {
    statements: Vec<Statement>,
    /// Whether a document is unknown until the apply, or cannot be read.
    is_incomplete: bool,
    is_sensitive: bool,
}

struct Changed<'s, 'a> {
    subject: &'s Subject<'a>,
    before: Documents,
    after: Documents,
}

impl Documents {
    fn of(kind: &str, value: Option<Field>) -> Self {
        let paths = match kind {
            "aws_organizations_policy" => "content",
            "aws_iam_role" => "assume_role_policy inline_policy.policy",
            "aws_ssoadmin_permission_set_inline_policy" => "inline_policy",
            _ => ATTRIBUTES,
        };
        let mut documents = Self::default();
        for field in value.iter().flat_map(|value| value.all(paths)).filter(|it| !it.is_off()) {
            let statements = field.text().and_then(statement::parse);
            documents.is_incomplete |= statements.is_none();
            documents.is_sensitive |= field.is_sensitive();
            documents.statements.extend(statements.into_iter().flatten());
        }
        documents
    }
}

pub fn find<'a>(subjects: &[Subject<'a>], masker: &Masker) -> Vec<Widening<'a>> {
    let read = |subject| {
        let &Subject { kind, before, after, .. } = subject;
        let [before, after] = [before, after].map(|side| Documents::of(kind, side));
        // An unchanged document may be a bucket's or a role's stale copy of a separate policy.
        let changes =
            before.statements != after.statements || (after.is_incomplete && !before.is_incomplete);
        changes.then_some(Changed { subject, before, after })
    };
    let on_aws = subjects.iter().filter(|subject| subject.kind.starts_with("aws_"));
    let changed = Vec::from_iter(on_aws.filter_map(read));
    let mut by_target = HashMap::<_, Vec<_>>::new();
    changed.iter().for_each(|it| by_target.entry(&it.subject.target).or_default().push(it));
    let widenings = changed.iter().flat_map(|own| {
        let others = by_target[&own.subject.target].iter().copied();
        let others = others.filter(|other| !std::ptr::eq(*other, own)).take(MAX_NEIGHBOURS);
        own.widenings(&Vec::from_iter(others.chain([own])), masker)
    });
    widenings.collect()
}

impl<'a> Changed<'_, 'a> {
    fn widenings(&self, on_target: &[&Self], masker: &Masker) -> Vec<Widening<'a>> {
        let Subject { kind, after, is_detached, .. } = *self.subject;
        let policies = Policies {
            before: on_target.iter().flat_map(|it| &it.before.statements).collect(),
            after: on_target.iter().flat_map(|it| &it.after.statements).collect(),
            is_for_key: kind.starts_with("aws_kms_"),
        };
        let only_denies = self.before.statements.iter().all(|statement| !statement.allows);
        let still_matters =
            after.is_some() || is_detached || (only_denies && is_among(kind, STANDALONE));
        let mut changes = Vec::new();
        if still_matters && !on_target.iter().any(|it| it.after.is_incomplete) {
            changes = policies.no_longer_denied(&self.before.statements);
        }
        if !is_among(kind, LIMITS) && !self.before.is_incomplete {
            let turned = changes.iter().filter(|(change, _)| *change == Change::DenyToAllow);
            let turned: HashSet<_> = turned.map(|(_, action)| *action).collect();
            let mut allowed = policies.allowed(&self.after.statements);
            allowed
                .retain(|(change, action)| *change == Change::Public || !turned.contains(action));
            changes.extend(allowed);
        }

        let is_sensitive =
            on_target.iter().any(|it| it.before.is_sensitive || it.after.is_sensitive);
        let mut by_change = BTreeMap::<_, Vec<_>>::new();
        changes
            .into_iter()
            .for_each(|(change, action)| by_change.entry(change).or_default().push(action));
        let widening = |(change, actions)| {
            let kind = match change {
                Change::Public => FindingKind::PublicAccess,
                _ => FindingKind::WiderPolicy,
            };
            self.subject.widens(kind, predicate(change, actions, is_sensitive, masker))
        };
        by_change.into_iter().map(widening).collect()
    }
}

fn predicate(change: Change, actions: Vec<Part>, is_sensitive: bool, masker: &Masker) -> String {
    let show = |text| code(if is_sensitive { HIDDEN } else { text }, masker);
    let actions = phrases(actions.into_iter().map(|action| match action {
        _ if is_sensitive => show(HIDDEN),
        Part::One("*") => "every action".to_owned(),
        Part::One(name) => show(name),
        Part::AllBut(names) => {
            format!("every action but {}", list(names.listed.iter().map(String::as_str), masker))
        }
    }));
    match change {
        Change::Public => format!("allows {actions} to anyone"),
        Change::DenyToAllow => format!("turns a `Deny` of {actions} into an `Allow`"),
        Change::WildcardAction => format!("allows {actions}"),
        Change::WildcardResource => {
            format!("allows {actions} on every resource")
        }
        Change::DenyRemoved => format!("loses a `Deny` of {actions}"),
        Change::DenyNarrowed => format!("narrows a `Deny` of {actions}"),
        Change::ConditionRemoved(key) => {
            format!("allows {actions} without its condition on {}", show(key))
        }
    }
}
