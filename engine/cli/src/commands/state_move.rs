//! How `state mv` changes a state.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sluice_engine_module::address::{Address, Instance, Key};
use sluice_engine_state::{ObjectAddress, State};
use sluice_engine_syntax::Diagnostic;

use super::state::no_match;

fn invalid(detail: impl Into<String>) -> Diagnostic {
    Diagnostic::error("Invalid state move", detail)
}

fn is_same_resource(a: &Instance, b: &Instance) -> bool {
    a.module == b.module && a.resource == b.resource
}

/// The new address of each instance that moves.
type InstanceMoves = BTreeMap<Instance, Instance>;

/// The moves for a module address, which names one module instance and the modules within it.
fn module_moves(
    all: &BTreeSet<&Instance>,
    from: &Address,
    to: &Address,
) -> Result<InstanceMoves, Diagnostic> {
    let moves = InstanceMoves::from_iter(all.iter().filter_map(|old| {
        let module = [&to.modules, old.module.strip_prefix(&from.modules[..])?].concat();
        Some(((*old).clone(), Instance { module, ..(*old).clone() }))
    }));
    let taken = BTreeSet::from_iter(all.iter().map(|instance| &instance.module));
    match moves.values().find(|new| taken.contains(&new.module)) {
        Some(new) => Err(invalid(format!(
            "The state has {} already. Move the resources one by one.",
            new.module_address()
        ))),
        None => Ok(moves),
    }
}

/// The moves for a resource address. With no key it names the instance that has no key, or else all
/// instances, which keep their keys.
fn resource_moves(
    all: &BTreeSet<&Instance>,
    from: Instance,
    to: Instance,
) -> Result<InstanceMoves, Diagnostic> {
    if (from.resource.mode, &from.resource.kind) != (to.resource.mode, &to.resource.kind) {
        return Err(invalid("Both must be of one resource type."));
    }
    if all.contains(&from) {
        return if all.contains(&to) {
            Err(invalid(format!("There would be two objects at {to}.")))
        } else {
            Ok([(from, to)].into())
        };
    }
    let own =
        all.iter().filter(|instance| from.key == Key::None && is_same_resource(instance, &from));
    let moves = InstanceMoves::from_iter(
        own.map(|old| ((*old).clone(), Instance { key: old.key.clone(), ..to.clone() })),
    );
    if moves.is_empty() {
        Ok(moves)
    } else if to.key != Key::None {
        Err(invalid(format!(
            "{from} is a whole resource, and {to} is one instance. Give both a key, or neither."
        )))
    } else if all.iter().any(|instance| is_same_resource(instance, &to)) {
        Err(invalid(format!("The state has {to} already. Move the instances one by one.")))
    } else {
        Ok(moves)
    }
}

pub fn moved(mut state: State, from: &Address, to: &Address) -> Result<State, Diagnostic> {
    let all =
        BTreeSet::from_iter(state.objects.keys().map(|object_address| &object_address.instance));
    let moves = match (from.clone().into_instance(), to.clone().into_instance()) {
        (None, None) => module_moves(&all, from, to)?,
        (Some(from), Some(to)) => resource_moves(&all, from, to)?,
        (None, Some(_)) => return Err(invalid("A module can only move to a module.")),
        (Some(from), None) => {
            let resource = &from.resource;
            let key = &from.key;
            return Err(invalid(format!(
                "Give the whole new address, as in {to}.{resource}{key}."
            )));
        }
    };
    if moves.is_empty() {
        return Err(no_match());
    }
    let leaving = Vec::from_iter(
        state
            .objects
            .extract_if(.., |object_address, _| moves.contains_key(&object_address.instance)),
    );
    for (object_address, mut record) in leaving {
        let instance = moves[&object_address.instance].clone();
        // All instances of a resource have one provider block. Each keeps its own instance of that,
        // which tells the account or the region that the object is in.
        let first = ObjectAddress::from(Instance { key: Key::None, ..instance.clone() });
        let sibling = state.objects.range(first..).next();
        if let Some((_, sibling)) =
            sibling.filter(|(other, _)| is_same_resource(&other.instance, &instance))
        {
            let provider = sibling.provider.with_key(record.provider.key.clone());
            Arc::make_mut(&mut record).provider = provider.into();
        }
        state.objects.insert(ObjectAddress { instance, ..object_address }, record);
    }
    clear_dependencies(&mut state, from, &moves);
    Ok(state)
}

/// Clears all dependencies of each object that depends on an old name. The next apply stores them
/// again. Dependencies name blocks, so a module instance with a key is never among them.
fn clear_dependencies(state: &mut State, from: &Address, moves: &InstanceMoves) {
    let old_names = BTreeSet::from_iter(moves.keys().filter_map(|old| {
        match from.resource {
            Some(_) => Some(old.block().to_string()),
            None => Some(old.module_address())
                .filter(|module| !module.has_keys())
                .map(|module| format!("{module}.")),
        }
    }));
    let is_old = |dependency: &str| match from.resource {
        Some(_) => old_names.contains(dependency),
        None => old_names.iter().any(|module| dependency.starts_with(module)),
    };
    for (object_address, record) in &mut state.objects {
        if object_address.deposed.is_none()
            && record.dependencies.iter().any(|dependency| is_old(dependency))
        {
            Arc::make_mut(record).dependencies = [].into();
        }
    }
}
