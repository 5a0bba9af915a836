//! Evaluates the vertices that every walk treats alike: module calls, variables, locals, outputs,
//! checks and providers.

use std::collections::BTreeMap;
use std::sync::Arc;

use sluice_engine_eval::evaluate;
use sluice_engine_module::address::Address;
use sluice_engine_module::{CheckBlock, OutputBlock, ProviderConfig, Variable};
use sluice_engine_state::{CheckStatus, ProviderAddress};
use sluice_engine_syntax::{Body, Diagnostic};
use sluice_engine_value::{Marks, Value, json};

use super::{EvalScope, GraphWalk, ModuleFrame, WalkOperation};
use crate::checks::check_kind;
use crate::graph::{VertexId, VertexKind, body_of};
use crate::instance_op::report_diagnostics;
use crate::repetition::Expansion;
use crate::{EngineResult, all, fail_if_any};

impl GraphWalk<'_> {
    pub(super) fn evaluate(&self, id: VertexId) -> EngineResult {
        let vertex = &self.graph.vertices[id];
        if check_kind(&vertex.node).is_some() {
            self.checks.expect(id, std::iter::empty());
        }
        let each = |work: &dyn Fn(&ModuleFrame) -> EngineResult| {
            all(self.frames(vertex.module_index).map(|frame| work(frame)))
        };
        match &vertex.node {
            VertexKind::Start => self.start(vertex.module_index),
            VertexKind::Variable(variable) => each(&|frame| self.variable(id, variable, frame)),
            VertexKind::Local(local) => each(&|frame| {
                evaluate(&local.value, &self.scope(frame)).map(|value| frame.set_value(id, value))
            }),
            VertexKind::Output(output) => each(&|frame| self.evaluate_output(id, output, frame)),
            VertexKind::Check(check) => each(&|frame| self.check(id, check, frame)),
            VertexKind::Provider(address, block, key_data) => {
                let apart = ModuleFrame::new(vertex.module_index, Vec::new(), None);
                let frame = self.frames(vertex.module_index).next().map_or(&apart, |frame| frame);
                self.configure(address, *block, self.scope(frame).of(key_data))
            }
            VertexKind::End | VertexKind::Resource(_) | VertexKind::Orphan(_) => Ok(()),
        }
    }

    pub(super) fn object_name(&self, id: VertexId, frame: &ModuleFrame) -> String {
        let module = Address { modules: frame.path.clone(), resource: None };
        format!("{module}.{}", self.graph.local_name(id)).trim_start_matches('.').to_owned()
    }

    fn start(&self, module_index: usize) -> EngineResult {
        let mut frames = Vec::from_iter((module_index == 0).then(ModuleFrame::default));
        let members = &self.graph.modules[module_index];
        let unknown = BTreeMap::from_iter(
            members.outputs.keys().map(|name| (name.clone(), Value::dynamic())),
        );
        for (caller, call) in self
            .graph
            .tree
            .call_of(module_index)
            .into_iter()
            .flat_map(|(at, call)| self.frames(at).map(move |caller| (caller, call)))
        {
            let (expansion, instances) = self.scope(caller).repeat(&call.repetition)?;
            // In OpenTofu, an enabled module without outputs has the same value as a disabled one.
            let visible = instances
                .iter()
                .filter(|_| expansion != Expansion::Optional || !unknown.is_empty());
            caller.declare_call(
                members.end,
                expansion,
                visible.map(|key_data| (key_data.key.clone(), unknown.clone())).collect(),
            );
            frames.extend(instances.into_iter().map(|key_data| {
                let path =
                    [&caller.path[..], &[(call.name.clone(), key_data.key.clone())]].concat();
                ModuleFrame::new(module_index, path, Some((caller.clone(), key_data)))
            }));
        }
        self.frames[module_index].get_or_init(|| {
            frames.into_iter().map(|frame| (frame.path.clone(), Arc::new(frame))).collect()
        });
        Ok(())
    }

    fn variable(&self, id: VertexId, variable: &Variable, frame: &ModuleFrame) -> EngineResult {
        let value = match frame.caller.as_ref().zip(self.graph.tree.call_of(frame.module_index)) {
            Some(((caller, key_data), (_, call))) => {
                let expr = call.argument(&variable.name);
                let given = expr
                    .map(|expr| evaluate(expr, &self.scope(caller).of(key_data)))
                    .transpose()?;
                variable.accept(given.as_ref(), Some(expr.map_or(call.span, |expr| expr.span)))?
            }
            None => self.variables.get(&variable.name).cloned().unwrap_or_else(Value::dynamic),
        };
        let value = match self.operation {
            WalkOperation::Validate => {
                Value::unknown(variable.constraint.ty.without_optional()).marked(variable.marks)
            }
            _ => value,
        };
        frame.set_value(id, value.clone());
        if variable.validations.is_empty() || self.operation == WalkOperation::Destroy {
            return Ok(());
        }
        let scope = self.scope(frame);
        let name = self.object_name(id, frame);
        let (results, _) = scope.evaluate_conditions(&name, &variable.validations, "", true);
        let is_broken = results.status >= CheckStatus::Fail;
        self.checks.record(id, name, results);
        // The errors come from the variable itself, because those also show its value.
        fail_if_any(if is_broken { variable.validate(&value, &scope) } else { Vec::new() })
    }

    fn evaluate_output(
        &self,
        id: VertexId,
        output: &OutputBlock,
        frame: &ModuleFrame,
    ) -> EngineResult {
        let scope = self.scope(frame);
        if !output.preconditions.is_empty() && self.operation != WalkOperation::Destroy {
            scope.enforce_conditions(
                id,
                self.object_name(id, frame),
                &output.preconditions,
                "Module output value precondition failed",
                true,
            )?;
        }
        let planned = self.planned_outputs.get(&output.name).filter(|_| frame.caller.is_none());
        let value = match planned {
            Some(value) => value.clone(),
            None => evaluate(&output.value, &scope)?,
        };
        let undeclared = value.deep_marks().without(output.marks);
        let problem = match &frame.caller {
            None if (value.deep_marks() | output.marks).has(Marks::EPHEMERAL) => {
                "A root output is stored, so it cannot be ephemeral."
            }
            _ if undeclared.has(Marks::EPHEMERAL) => {
                "Its value is ephemeral, so it needs ephemeral = true."
            }
            None if undeclared.has(Marks::SENSITIVE) => {
                "Its value is sensitive, so it needs sensitive = true."
            }
            None if json::encode(
                &value.unmarked_deep().with_unknowns_as(Value::null),
                value.ty(),
            )
            .is_err() =>
            {
                "It holds an infinite number, which cannot be stored."
            }
            None => {
                frame.set_value(id, value.unmarked_deep());
                return Ok(());
            }
            Some((caller, key_data)) => {
                frame.set_value(id, value.clone());
                caller.set_output(
                    self.graph.modules[frame.module_index].end,
                    &key_data.key,
                    &output.name,
                    value.marked(output.marks),
                );
                return Ok(());
            }
        };
        Err(Diagnostic::error("Invalid output value", problem).at(output.span).into())
    }

    /// Evaluates a `check` block. A failed assertion is only a warning.
    fn check(&self, id: VertexId, check: &CheckBlock, frame: &ModuleFrame) -> EngineResult {
        let name = self.object_name(id, frame);
        let (results, found) = self.scope(frame).evaluate_conditions(
            &name,
            &check.assertions,
            "Check block assertion failed",
            true,
        );
        self.checks.record(id, name, results);
        let (errors, failures): (Vec<_>, Vec<_>) =
            found.into_iter().partition(Diagnostic::is_error);
        for failure in failures.into_iter().filter(|_| self.operation != WalkOperation::Validate) {
            self.control.warn(failure);
        }
        fail_if_any(errors)
    }

    fn configure(
        &self,
        address: &ProviderAddress,
        block: Option<&ProviderConfig>,
        scope: EvalScope,
    ) -> EngineResult {
        let own = &self.project.providers.provider_schema(&address.source)?.own;
        let empty = Body::default();
        if self.operation == WalkOperation::Validate && block.is_none() {
            return Ok(());
        }
        let config =
            own.block.decode(body_of(block, &empty), &scope).map_err(|errors| match block {
                Some(_) => errors,
                None => Diagnostic::error(
                    "Invalid provider configuration",
                    format!("{address} needs a provider block. {}", errors[0].detail),
                )
                .into(),
            })?;
        let config = own.block.mark(&config);
        crate::secret_log::log_marked(&config);
        let reported = match self.operation {
            WalkOperation::Validate => Vec::new(),
            _ => self.pool.configure(address, &config)?,
        };
        report_diagnostics(
            reported,
            block.map(|block| (&*block.body, block.span)),
            address,
            self.control,
        )
    }
}
