//! Compares two engines' plans for one commit and state.

use std::collections::{BTreeMap, BTreeSet};

use sluice_model::run::Disagreement;

use crate::change::{Change, Verb};
use crate::summary::shown;
use crate::value::Value;
use crate::{Masker, Plan};

/// A check's read is no change, and a plan that has only those is not saved.
fn by_address(plan: &Plan) -> BTreeMap<String, &Change> {
    let resources = plan
        .resources
        .iter()
        .filter(|it| it.action_reason.as_deref() != Some("read_because_check_nested"));
    let drift = plan.drift.iter().filter(|_| plan.refresh_only);
    let name = |it: &Change| {
        it.deposed
            .as_ref()
            .map_or(it.address.clone(), |key| format!("{} (deposed object {key})", it.address))
    };
    let outputs = plan.outputs.iter().map(|it| (format!("output.{}", it.address), it));
    resources.chain(drift).map(|it| (name(it), it)).chain(outputs).collect()
}

fn action(change: Option<&Change>) -> String {
    let Some(change) = change else { return Verb::NoOp.name().to_owned() };
    let moved = change.moved_from.as_ref().map(|from| format!("move from {from}, "));
    let imported = change
        .importing
        .as_ref()
        .map(|it| format!("import {}, ", it.id.as_deref().unwrap_or_default()));
    moved.into_iter().chain(imported).chain([change.verb.name().to_owned()]).collect()
}

/// An attribute that neither plan changes may differ, since each engine has read it at its own time.
fn attributes(ours: &Change, theirs: &Change) -> Vec<String> {
    let (Value::Object(our_values), Value::Object(their_values)) = (&ours.after, &theirs.after)
    else {
        return Vec::from_iter((ours.after != theirs.after).then(|| "value".to_owned()));
    };
    let keeps = |change: &Change, name: &String, after| matches!(&change.before, Value::Object(before) if before.get(name) == after);
    let differs = |name: &&String| {
        let (our, their) = (our_values.get(*name), their_values.get(*name));
        our != their && !(keeps(ours, name, our) && keeps(theirs, name, their))
    };
    BTreeSet::from_iter(our_values.keys().chain(their_values.keys()))
        .into_iter()
        .filter(differs)
        .cloned()
        .collect()
}

pub fn between(embedded: &Plan, opentofu: &Plan, masker: &Masker) -> Vec<Disagreement> {
    let (ours, theirs) = (by_address(embedded), by_address(opentofu));
    let compare = |address: &String| {
        let (our, their) = (ours.get(address).copied(), theirs.get(address).copied());
        let (embedded, opentofu) = (action(our), action(their));
        let attributes = our
            .zip(their)
            .filter(|_| embedded == opentofu)
            .map_or(Vec::new(), |(our, their)| attributes(our, their));
        (embedded != opentofu || !attributes.is_empty()).then(|| Disagreement {
            address: shown(address, masker),
            embedded: shown(&embedded, masker),
            opentofu: shown(&opentofu, masker),
            attributes: attributes.iter().take(10).map(|it| shown(it, masker)).collect(),
        })
    };
    BTreeSet::from_iter(ours.keys().chain(theirs.keys())).into_iter().filter_map(compare).collect()
}
