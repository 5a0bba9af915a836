//! How one set of statements allows more than another.

use std::collections::HashSet;

use super::statement::{Part, Statement};
use crate::review::access::is_among;

/// Wildcards that only read, or that stand for the variants of one action.
const NARROW_WILDCARDS: &str = "*:get* *:list* *:describe* *:batchget* *:view* *:search* \
    *:lookup* *:head* kms:generatedatakey* kms:reencrypt*";

/// Actions that reach other identities, secrets or data. Many others need `"Resource": "*"`.
const FAR_REACHING: [&str; 19] = [
    "dynamodb:getitem",
    "dynamodb:scan",
    "iam:attachrolepolicy",
    "iam:attachuserpolicy",
    "iam:createaccesskey",
    "iam:createpolicyversion",
    "iam:passrole",
    "iam:putrolepolicy",
    "iam:putuserpolicy",
    "iam:updateassumerolepolicy",
    "kms:decrypt",
    "lambda:updatefunctioncode",
    "s3:deleteobject",
    "s3:getobject",
    "s3:putbucketpolicy",
    "s3:putobject",
    "secretsmanager:getsecretvalue",
    "ssm:getparameter",
    "sts:assumerole",
];

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change<'a> {
    Public,
    DenyToAllow,
    WildcardResource,
    WildcardAction,
    DenyRemoved,
    DenyNarrowed,
    ConditionRemoved(&'a str),
}

/// The statements of all the policies on one target that the plan touches.
pub struct Policies<'a> {
    pub before: Vec<&'a Statement>,
    pub after: Vec<&'a Statement>,
    /// A key's policy must allow `kms:*` to its account, or nobody could manage the key.
    pub is_for_key: bool,
}

impl<'a> Policies<'a> {
    /// How the `Allow` statements among `new` widen access, for each action.
    pub fn allowed(&self, new: &'a [Statement]) -> Vec<(Change<'a>, Part<'a>)> {
        let mut changes = Vec::new();
        for allow in new.iter().filter(|statement| statement.allows) {
            let is_kept = self.before.contains(&allow);
            for action in allow.actions.parts() {
                // Even an unchanged statement becomes public if the `Deny` beside it goes.
                let change = if allow.makes_public(action, &self.after) {
                    let mut public = self.earlier(true, action);
                    public.retain(|old| old.makes_public(action, &self.before));
                    (!on_all_resources(&public, allow)).then_some(Change::Public)
                } else if is_kept {
                    None
                } else {
                    self.widened(allow, action)
                };
                changes.extend(change.map(|change| (change, action)));
            }
        }
        changes
    }

    /// How the `Deny` statements among `old` no longer hold, for each action.
    pub fn no_longer_denied(&self, old: &'a [Statement]) -> Vec<(Change<'a>, Part<'a>)> {
        let kept: HashSet<_> = self.after.iter().collect();
        let mut changes = Vec::new();
        for deny in old.iter().filter(|it| !it.allows && !kept.contains(it)) {
            for action in deny.actions.parts() {
                changes.extend(self.lifted(deny, action).map(|change| (change, action)));
            }
        }
        changes
    }

    fn earlier(&self, allows: bool, action: Part) -> Vec<&'a Statement> {
        let fits = |old: &&Statement| old.allows == allows && old.actions.cover(action);
        self.before.iter().copied().filter(fits).collect()
    }

    fn widened(&self, allow: &'a Statement, action: Part) -> Option<Change<'a>> {
        let mut earlier = self.earlier(true, action);
        earlier.retain(|old| old.principals.overlap(&allow.principals));
        if on_all_resources(&earlier, allow) {
            return removed_condition(&earlier, allow).map(Change::ConditionRemoved);
        }
        // In a resource's own policy, `*` is that resource.
        let is_for_identity = allow.principals.listed.contains("");
        let is_everywhere =
            is_for_identity && allow.resources.parts().into_iter().any(is_everything);
        let name = match action {
            Part::One(name) => name.to_lowercase(),
            Part::AllBut(_) => "*".to_owned(),
        };
        if name.contains('*') && !is_among(&name, NARROW_WILDCARDS) {
            let change =
                if is_everywhere { Change::WildcardResource } else { Change::WildcardAction };
            return (!self.is_for_key).then_some(change);
        }
        let was_named = !earlier.is_empty()
            && !earlier.iter().any(|old| old.resources.parts().into_iter().any(is_everything));
        let reaches_far = FAR_REACHING.iter().any(|far| is_among(far, &name));
        (is_everywhere && allow.conditions.is_empty() && (was_named || reaches_far))
            .then_some(Change::WildcardResource)
    }

    fn lifted(&self, deny: &Statement, action: Part) -> Option<Change<'a>> {
        let later = || self.after.iter().copied().filter(|new| new.actions.cover(action));
        let is_new = |statement: &&Statement| !self.before.contains(statement);
        let holds = |new: &&Statement| {
            !new.allows
                && new.conditions.is_subset(&deny.conditions)
                && (new.principals.cover(Part::One("*")) || !deny.principals.cover(Part::One("*")))
        };
        let holding = Vec::from_iter(later().filter(holds));
        // A `Deny` that names other resources now, as after a bucket's replacement, has only moved.
        let has_moved = |new: &&Statement| {
            is_new(new) && new.resources.parts().into_iter().any(|it| !deny.resources.cover(it))
        };
        if on_all_resources(&holding, deny) || holding.iter().any(has_moved) {
            return None;
        }
        let mut successors =
            later().filter(is_new).filter(|it| it.resources.overlap(&deny.resources));
        Some(match successors.clone().any(|new| !new.allows) {
            true => Change::DenyNarrowed,
            false if successors.any(|new| new.principals.overlap(&deny.principals)) => {
                Change::DenyToAllow
            }
            false => Change::DenyRemoved,
        })
    }
}

/// Whether `others` together cover each resource of `statement`.
fn on_all_resources(others: &[&Statement], statement: &Statement) -> bool {
    let mut parts = statement.resources.parts().into_iter();
    parts.all(|part| others.iter().any(|other| other.resources.cover(part)))
}

/// A condition that `allow` has lost, with no other in its place.
fn removed_condition<'a>(earlier: &[&'a Statement], allow: &Statement) -> Option<&'a str> {
    let (stricter, others): (Vec<&Statement>, Vec<_>) = earlier.iter().partition(|old| {
        old.conditions.len() > allow.conditions.len()
            && old.conditions.is_superset(&allow.conditions)
    });
    if on_all_resources(&others, allow) {
        return None;
    }
    let old = stricter.into_iter().find(|old| old.resources.overlap(&allow.resources))?;
    let mut names = old.condition_names.iter().map(String::as_str);
    names.find(|name| !allow.conditions.contains(&name.to_lowercase()))
}

/// Whether a resource is `*`, or an ARN like `arn:aws:s3:::*` or `arn:aws:iam::1:role/*`.
fn is_everything(resource: Part) -> bool {
    let Part::One(resource) = resource else { return true };
    let name = resource.splitn(6, ':').last().unwrap_or_default();
    // In S3, what stands before the slash is a bucket and not a type.
    let typed = name.split_once(['/', ':']).filter(|_| !resource.contains(":s3:"));
    matches!(typed.map_or(name, |(_, name)| name), "*" | "*/*")
        && !is_among(resource, "arn:*:execute-api:*")
}
