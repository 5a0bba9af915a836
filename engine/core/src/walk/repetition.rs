//! Evaluates which instances a block has, and which instance of its provider each one uses.

use std::sync::Arc;

use sluice_engine_eval::evaluate;
use sluice_engine_module::Repetition;
use sluice_engine_module::address::Key;
use sluice_engine_state::ProviderAddress;
use sluice_engine_syntax::Diagnostic;
use sluice_engine_value::convert::convert;
use sluice_engine_value::{Marks, Type, Value};

use super::{EvalScope, WalkOperation};
use crate::EngineResult;
use crate::graph::{DeclaredResource, ProviderKey};
use crate::repetition::{Expansion, KnownInstances, RepetitionData, count, enabled, for_each};

const UNKNOWN: &str = "It depends on what only an apply will tell. Derive it from values that are \
    known, or apply what it depends on first, with -target.";

impl EvalScope<'_> {
    pub fn repeat(
        &self,
        repetition: &Repetition,
    ) -> EngineResult<(Expansion, Vec<RepetitionData>)> {
        let (name, expr, members): (_, _, fn(&Value) -> KnownInstances) = match repetition {
            Repetition::Once => return Ok((Expansion::Single, vec![RepetitionData::default()])),
            Repetition::Count(expr) => ("count", expr, count),
            Repetition::ForEach(expr) => ("for_each", expr, |value| for_each(value, false)),
            Repetition::Enabled(expr) => ("enabled", expr, enabled),
        };
        let value = evaluate(expr, self)?;
        let members = if value.deep_marks().has(Marks::EPHEMERAL) {
            Err("It cannot be ephemeral.".into())
        } else {
            members(&value)
        };
        let invalid = |detail: String| {
            Diagnostic::error(format!("Invalid {name} argument"), detail).at(expr.span)
        };
        match (members.map_err(invalid)?, Expansion::of(repetition)) {
            _ if self.walk.operation == WalkOperation::Validate => {
                Ok((Expansion::Open, vec![RepetitionData::any(repetition)]))
            }
            (None, _) => Err(invalid(UNKNOWN.into()).into()),
            (Some(members), expansion) => Ok((expansion, members)),
        }
    }

    /// The provider instance of the resource instance that this scope is in.
    pub fn provider_of(&self, declared: &DeclaredResource) -> EngineResult<Arc<ProviderAddress>> {
        let (expr, value) = match declared.provider_key {
            None => return Ok(declared.provider.clone()),
            Some(ProviderKey::Own(expr)) => (expr, evaluate(expr, self)?),
            Some(ProviderKey::Passed(callee, expr)) => {
                let mut frames = std::iter::successors(Some(self.frame), |frame| {
                    frame.caller.as_ref().map(|(caller, _)| &**caller)
                });
                let call =
                    frames.find(|it| it.module_index == callee).and_then(|it| it.caller.as_ref());
                let (caller, key_data) =
                    call.expect("a call above the resource has passed the key");
                (expr, evaluate(expr, &self.walk.scope(caller).of(key_data))?)
            }
        };
        let invalid = |detail: String| {
            Diagnostic::error("Invalid provider instance key", detail).at(expr.span)
        };
        let key = convert(&value, &Type::String).ok().filter(|key| key.marks().is_empty());
        let key = key.as_ref().and_then(Key::of).ok_or_else(|| {
            invalid(
                "It must be text that the plan knows, and neither sensitive nor ephemeral.".into(),
            )
        })?;
        let address = declared.provider.with_key(key);
        let found = self.walk.graph.providers.get_key_value(&address).map(|(it, _)| it.clone());
        Ok(found.ok_or_else(|| {
            invalid(format!("There is no {address}. Add that key to its for_each."))
        })?)
    }
}
