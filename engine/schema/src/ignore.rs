//! How `ignore_changes` keeps parts of the prior value.

use sluice_engine_value::{PathStep, Type, Value};

use crate::BlockSchema;

/// Returns `config` with the part at `path` taken from `prior`. A path that either value lacks
/// changes nothing, unless its last step is a map's key.
pub fn keep_prior(prior: &Value, config: &Value, path: &[PathStep]) -> Value {
    match (path, config.ty()) {
        // OpenTofu does not ignore a map that is unknown as a whole.
        ([], Type::Map(_)) if !config.is_known() => config.clone(),
        ([], _) => prior.clone(),
        ([PathStep::Index(key)], Type::Map(element)) if config.is_known() => {
            let Some(key) = key.as_text() else { return config.clone() };
            let others = config.entries().iter().filter(|(name, _)| *name != *key).cloned();
            let entries: Vec<_> =
                others.chain(prior.get(key).map(|kept| (key.clone(), kept.clone()))).collect();
            match Value::map(entries, element) {
                Ok(map) if map.count() > 0 || !config.is_null() => map.marked(config.marks()),
                _ => config.clone(),
            }
        }
        // OpenTofu takes a string key on a value that is no map to mean the whole value.
        ([PathStep::Index(key)], ty) if key.as_str().is_some() && !matches!(ty, Type::Map(_)) => {
            prior.clone()
        }
        ([step, rest @ ..], _) => match prior.position_of(step).zip(config.position_of(step)) {
            Some((kept, own)) => config.rebuilt(|at, part| {
                if at == own { keep_prior(prior.part(kept), part, rest) } else { part.clone() }
            }),
            None => config.clone(),
        },
    }
}

impl BlockSchema {
    /// Returns `prior` with null for each attribute that no configuration may set.
    pub fn as_config(&self, prior: &Value) -> Value {
        self.each(prior, |field, value| match &field.nested {
            _ if field.is_computed && !field.is_optional => Value::null(value.ty().clone()),
            Some(nested) => nested.each(value, Self::as_config),
            None => value.clone(),
        })
    }
}
