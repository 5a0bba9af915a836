//! The root module's outputs.

use std::collections::BTreeMap;

use sluice_engine_state::{OutputValue, State};
use sluice_engine_value::{Marks, Text, Type, Value};

use super::PlanOptions;
use crate::walk::GraphWalk;
use crate::{ChangeAction, OutputChange};

/// Stores the root outputs in `state`, except the null ones. `resolve_unknowns` decides what
/// becomes of an output that holds unknown values.
pub fn store_outputs(
    walk: &GraphWalk,
    state: &mut State,
    resolve_unknowns: fn(Value) -> Option<Value>,
) {
    let declared = &walk.graph.module(0).outputs;
    for (name, id) in &walk.graph.modules[0].outputs {
        let is_sensitive = declared[name].marks.has(Marks::SENSITIVE);
        let deprecation = declared[name].deprecation.clone();
        match walk.output(*id) {
            Some(value) if value.is_null() => _ = state.outputs.remove(name),
            value => state.outputs.extend(
                value
                    .and_then(resolve_unknowns)
                    .map(|value| (name.clone(), OutputValue { value, is_sensitive, deprecation })),
            ),
        }
    }
}

fn deletion((name, old): (&Text, &OutputValue)) -> (Text, OutputChange) {
    let before = old.value.clone();
    let after = Value::null(Type::Dynamic);
    (
        name.clone(),
        OutputChange {
            action: ChangeAction::Delete,
            before,
            after,
            is_sensitive: old.is_sensitive,
        },
    )
}

pub fn deletions(old: &State, options: &PlanOptions) -> BTreeMap<Text, OutputChange> {
    old.outputs.iter().filter(|_| options.targets.is_whole()).map(deletion).collect()
}

pub fn changes(walk: &GraphWalk, old: &State, is_whole: bool) -> BTreeMap<Text, OutputChange> {
    let declared = &walk.graph.module(0).outputs;
    let gone = old.outputs.iter().filter(|&(name, _)| is_whole && !declared.contains_key(name));
    let present = walk.graph.modules[0].outputs.iter().filter_map(|(name, id)| {
        let after = walk.output(*id)?;
        let old = old.outputs.get(name);
        let is_sensitive = declared[name].marks.has(Marks::SENSITIVE);
        let was_sensitive = old.is_some_and(|old| old.is_sensitive);
        let before = old.map_or(Value::null(Type::Dynamic), |old| old.value.clone());
        let action = match old {
            _ if declared[name].deprecation != old.and_then(|old| old.deprecation.clone()) => {
                if old.is_some() { ChangeAction::Update } else { ChangeAction::Create }
            }
            _ if before.is_null() && after.is_null() => ChangeAction::NoOp,
            None => ChangeAction::Create,
            _ if after.equals(&before) == Some(true) && is_sensitive == was_sensitive => {
                ChangeAction::NoOp
            }
            _ => ChangeAction::Update,
        };
        // A null output may have another type now, which does not count as a change.
        let after = if action == ChangeAction::NoOp { before.clone() } else { after };
        Some((
            name.clone(),
            OutputChange { action, before, after, is_sensitive: is_sensitive || was_sensitive },
        ))
    });
    present.chain(gone.map(deletion)).collect()
}
