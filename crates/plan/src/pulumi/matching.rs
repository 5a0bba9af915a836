//! Which resource of a preview is which object of the state.

use std::collections::HashMap;

use super::preview::{PreviewResource, PreviewStep};
use super::{HandoverObject, PulumiImport};

pub(super) enum Match<'a> {
    One(&'a PreviewStep),
    Missing,
    /// A resource might be this object, or another with its id.
    Unclear,
}

/// The match for each of `objects`, in their order. No resource stands for two objects.
pub(super) fn match_all<'a>(
    objects: &[HandoverObject],
    steps: &'a [PreviewStep],
) -> Vec<Match<'a>> {
    let owned = Owned::new(steps);
    let matches: Vec<_> = objects.iter().map(|object| owned.find(object)).collect();
    let mut claims = HashMap::<&str, usize>::new();
    for found in &matches {
        if let Match::One(step) = found {
            *claims.entry(&step.urn).or_default() += 1;
        }
    }
    let settle = |found: Match<'a>| match found {
        Match::One(step) if claims[&*step.urn] > 1 => Match::Unclear,
        found => found,
    };
    matches.into_iter().map(settle).collect()
}

type Candidate<'a> = (&'a PreviewStep, &'a PreviewResource);

/// What Pulumi owned before the preview.
#[derive(Default)]
struct Owned<'a> {
    by_id: HashMap<&'a str, Vec<Candidate<'a>>>,
    by_name: HashMap<&'a str, Vec<Candidate<'a>>>,
}

impl<'a> Owned<'a> {
    fn new(steps: &'a [PreviewStep]) -> Self {
        let mut owned = Self::default();
        for step in steps {
            let is_owned = |old: &&PreviewResource| !old.external && !old.id.is_empty();
            if let Some(old) = step.old_state.as_ref().filter(is_owned) {
                owned.by_id.entry(&old.id).or_default().push((step, old));
                owned.by_name.entry(name_in(&step.urn)).or_default().push((step, old));
            }
        }
        owned
    }

    fn find(&self, object: &HandoverObject) -> Match<'a> {
        let id = object.id.as_deref().unwrap_or_default();
        let mut candidates = self.by_id.get(id).cloned().unwrap_or_default();
        match &object.import {
            Some(import) => {
                if import.id != id {
                    // An object that is imported by its parts may be given a new id.
                    candidates.extend(self.by_id.get(&*import.id).into_iter().flatten());
                    let named = self.by_name.get(&*import.name).into_iter().flatten();
                    candidates.extend(named.filter(|(_, old)| has_parts(import, old)));
                }
                candidates
                    .retain(|(_, old)| old.r#type == import.token && !has_other_part(import, old));
                // A part that the preview omits rules nothing out, so a whole match comes first.
                candidates.sort_by_key(|(_, old)| !has_parts(import, old));
            }
            // With no type to go by, a bucket would pass for its own policy.
            None if object.is_id_shared || object.is_deposed => return Match::Missing,
            None => {}
        }
        candidates.retain(|(_, old)| !is_elsewhere(object, old));
        let is_sure = |(_, old): &&Candidate| !object.is_id_shared || is_same_place(object, old);
        match candidates.iter().find(is_sure) {
            Some((step, _)) => Match::One(step),
            None if candidates.is_empty() => Match::Missing,
            None => Match::Unclear,
        }
    }
}

fn has_parts(import: &PulumiImport, resource: &PreviewResource) -> bool {
    import.parts.iter().all(|(name, ours)| {
        is_same_part(ours, resource.output(&output_name(name)).unwrap_or_default())
    })
}

/// Some ids are unique only beside another part, as a Lambda permission's is within its function.
fn has_other_part(import: &PulumiImport, resource: &PreviewResource) -> bool {
    import.parts.iter().any(|(name, ours)| {
        resource.output(&output_name(name)).is_some_and(|theirs| !is_same_part(ours, theirs))
    })
}

/// One tool may have a function's name where the other has its ARN.
fn is_same_part(ours: &str, theirs: &str) -> bool {
    let is_arn_of = |arn: &str, name: &str| {
        arn.split_once(":function:").is_some_and(|(_, function)| function == name)
    };
    ours == theirs || is_arn_of(ours, theirs) || is_arn_of(theirs, ours)
}

/// Pulumi's name for an attribute that is part of an import ID.
fn output_name(attribute: &str) -> String {
    if attribute == "function_name" {
        return "function".to_owned();
    }
    let word = |(at, word): (usize, &str)| match word.split_at_checked(1) {
        Some((first, rest)) if at > 0 => first.to_ascii_uppercase() + rest,
        _ => word.to_owned(),
    };
    attribute.split('_').enumerate().map(word).collect()
}

fn is_elsewhere(object: &HandoverObject, resource: &PreviewResource) -> bool {
    let differs = |ours: &Option<String>, name| {
        ours.as_deref().zip(resource.output(name)).is_some_and(|(ours, theirs)| ours != theirs)
    };
    differs(&object.arn, "arn") || differs(&object.region, "region")
}

/// An ARN holds the account and the region. Without one, only the provider's name tells.
fn is_same_place(object: &HandoverObject, resource: &PreviewResource) -> bool {
    if let Some((ours, theirs)) = object.arn.as_deref().zip(resource.output("arn")) {
        return ours == theirs;
    }
    // A reference to a provider is its URN and its id.
    let urn = resource.provider.rsplit_once("::").unwrap_or_default().0;
    let provider = object.import.as_ref().and_then(|import| import.provider.as_deref());
    provider.is_none_or(|provider| provider == name_in(urn))
}

/// A URN is a stack, a project, a type and a name, and only the name may hold `::`.
fn name_in(urn: &str) -> &str {
    urn.splitn(4, "::").nth(3).unwrap_or_default()
}
