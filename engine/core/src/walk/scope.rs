//! The scope in which an expression is evaluated during a walk.

use sluice_engine_eval::functions::{Function, with_parameters};
use sluice_engine_eval::{FunctionHost, Scope};
use sluice_engine_module::address::Mode;
use sluice_engine_module::reference::Reference;
use sluice_engine_syntax::{Diagnostic, Name, Span, TraversalStep};
use sluice_engine_value::{Marks, Value};

use super::{GraphWalk, ModuleFrame};
use crate::graph::function_provider;
use crate::repetition::RepetitionData;

/// Resolves the references of expressions in one module instance.
#[derive(Clone, Copy)]
pub struct EvalScope<'a> {
    pub walk: &'a GraphWalk<'a>,
    pub frame: &'a ModuleFrame,
    key_data: Option<&'a RepetitionData>,
    /// The value of `self`.
    self_value: Option<&'a Value>,
}

impl GraphWalk<'_> {
    pub fn scope<'s>(&'s self, frame: &'s ModuleFrame) -> EvalScope<'s> {
        EvalScope { walk: self, frame, key_data: None, self_value: None }
    }
}

impl<'a> EvalScope<'a> {
    pub fn of(self, key_data: &'a RepetitionData) -> Self {
        Self { key_data: Some(key_data), ..self }
    }

    pub fn with_self(self, self_value: &'a Value) -> Self {
        Self { self_value: Some(self_value), ..self }
    }
}

impl Scope for EvalScope<'_> {
    fn resolve(
        &self,
        root: &str,
        steps: &[TraversalStep],
        span: Span,
    ) -> Result<(Value, usize), Diagnostic> {
        let graph = self.walk.graph;
        let frame = self.frame;
        let module = graph.module(frame.module_index);
        let (reference, taken) = module.find(root, steps, span)?;
        if let Some(&id) = graph.modules[frame.module_index].named.get(&reference) {
            let value = match reference {
                // Even the number of an ephemeral resource's instances is ephemeral.
                Reference::Resource(name) if name.mode == Mode::Ephemeral => {
                    Some(frame.resource(id).unwrap_or_else(Value::dynamic).marked(Marks::EPHEMERAL))
                }
                Reference::Resource(_) => frame.resource(id),
                Reference::Module(_) => {
                    match steps.get(taken).and_then(|step| frame.output(id, step.attribute()?)) {
                        Some(output) => return Ok((output, taken + 1)),
                        None => frame.call(id),
                    }
                }
                _ => frame.value(id),
            };
            return Ok((value.unwrap_or_else(Value::dynamic), taken));
        }
        let (value, detail) = match reference {
            Reference::CountIndex => (
                self.key_data.and_then(|key_data| key_data.index.clone()),
                "count.index needs count to be set on this block.",
            ),
            Reference::EachKey => (
                self.key_data.and_then(|key_data| key_data.each_key.clone()),
                "each needs for_each to be set on this block.",
            ),
            Reference::EachValue => (
                self.key_data.and_then(|key_data| key_data.each_value.clone()),
                "each needs for_each to be set on this block.",
            ),
            Reference::SelfValue => (
                self.self_value.cloned(),
                "self has a value only in provisioners and postconditions.",
            ),
            other => (
                self.walk.eval_env.value_of(&other, module),
                "The working directory cannot be found.",
            ),
        };
        Ok((
            value.ok_or_else(|| Diagnostic::error("Reference not available", detail).at(span))?,
            taken,
        ))
    }

    fn host(&self) -> Option<&FunctionHost> {
        Some(&self.walk.eval_env.host)
    }

    fn provider_function(&self, name: &Name) -> Result<Function, Diagnostic> {
        let (address, function) =
            function_provider(self.walk.graph.tree, self.frame.module_index, name)?;
        let signature = self
            .walk
            .project
            .providers
            .provider_schema(&address.source)?
            .function(function)
            .cloned();
        let unknown = || {
            Diagnostic::error("Unknown provider function", format!("There is no {name}."))
                .at(name.span)
        };
        let signature = signature.ok_or_else(unknown)?;
        let provider = self.walk.pool.get(&address)?;
        let fixed = with_parameters(signature.parameters.clone())
            .returning(signature.result.clone())
            .or_null();
        let whole =
            signature.rest.iter().cloned().fold(fixed, |signature, rest| signature.variadic(rest));
        Ok(whole.implemented_by(move |arguments| provider.call(&signature, arguments)))
    }
}
