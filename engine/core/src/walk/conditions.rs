//! Preconditions, postconditions and assertions.

use sluice_engine_eval::Diagnostics;
use sluice_engine_module::Condition;
use sluice_engine_module::address::Instance;
use sluice_engine_state::CheckStatus;
use sluice_engine_syntax::{Diagnostic, Severity};
use sluice_engine_value::{Marks, Value};

use super::{EvalScope, WalkOperation};
use crate::checks::ConditionResults;
use crate::graph::{DeclaredResource, VertexId, VertexKind};
use crate::{EngineResult, fail_if_any};

/// Joins errors in the form that OpenTofu uses among a check's `problems`.
fn as_one_message(errors: &[Diagnostic]) -> String {
    let line = |error: &Diagnostic| {
        if error.detail.is_empty() {
            error.summary.clone()
        } else {
            format!("{}: {}", error.summary, error.detail)
        }
    };
    match errors {
        [only] => line(only),
        _ => {
            let lines = errors.iter().map(|error| format!("\n- {}", line(error)));
            format!("{} problems:\n{}", errors.len(), String::from_iter(lines))
        }
    }
}

impl EvalScope<'_> {
    /// Evaluates `conditions`, with a warning for each that does not hold. `is_final` says that the
    /// object has no further conditions to evaluate.
    pub fn evaluate_conditions(
        &self,
        object: &str,
        conditions: &[Condition],
        summary: &str,
        is_final: bool,
    ) -> (ConditionResults, Diagnostics) {
        let mut results = ConditionResults { is_final, ..ConditionResults::open() };
        let mut found = Vec::new();
        for condition in conditions {
            let status = match condition.check(self) {
                Ok(Some(Ok(()))) => CheckStatus::Pass,
                Ok(None) => CheckStatus::Unknown,
                Ok(Some(Err(message))) => {
                    let mut failure =
                        Diagnostic::warning(summary, &message).at(condition.test.span);
                    failure.address = Some(object.to_owned());
                    found.push(failure);
                    results.messages.push(message);
                    CheckStatus::Fail
                }
                Err(errors) => {
                    found.extend(errors);
                    CheckStatus::Error
                }
            };
            results.status = results.status.max(status);
        }
        (results, found)
    }

    /// Evaluates `conditions` and records the result. In a normal plan or apply, a condition that
    /// does not hold is an error.
    pub fn enforce_conditions(
        &self,
        id: VertexId,
        object: String,
        conditions: &[Condition],
        summary: &str,
        is_final: bool,
    ) -> EngineResult {
        let (results, found) = self.evaluate_conditions(&object, conditions, summary, is_final);
        let (mut errors, failures): (Vec<_>, Vec<_>) =
            found.into_iter().partition(Diagnostic::is_error);
        match self.walk.operation {
            WalkOperation::Validate => {}
            WalkOperation::Refresh | WalkOperation::Destroy => {
                failures.into_iter().for_each(|failure| self.walk.control.warn(failure))
            }
            WalkOperation::Plan | WalkOperation::Apply => errors
                .extend(failures.into_iter().map(|failure| failure.with_severity(Severity::Error))),
        }
        self.walk.checks.record(id, object, results);
        fail_if_any(errors)
    }

    /// Fails the check whose data source could not be read. The errors become warnings.
    pub fn fail_check(&self, data: &DeclaredResource, errors: Diagnostics) {
        let messages = vec![as_one_message(&errors)];
        for error in errors {
            self.walk.control.warn(error);
        }
        let graph = self.walk.graph;
        let members = &self.walk.graph.modules[self.frame.module_index];
        let is_own_check = |id: &VertexId| match graph.vertices[*id].node {
            VertexKind::Check(check) => data.block.check.as_ref() == Some(&check.name),
            _ => false,
        };
        if let Some(id) = (members.start..members.end).find(is_own_check) {
            let results = ConditionResults {
                status: CheckStatus::Fail,
                messages,
                ..ConditionResults::open()
            };
            self.walk.checks.record(id, self.walk.object_name(id, self.frame), results);
        }
    }

    pub fn check_preconditions(
        &self,
        declared: &DeclaredResource,
        instance: &Instance,
    ) -> EngineResult {
        let lifecycle = &declared.block.lifecycle;
        match &lifecycle.preconditions[..] {
            [] => Ok(()),
            all => self.enforce_conditions(
                declared.id,
                instance.to_string(),
                all,
                "Resource precondition failed",
                lifecycle.postconditions.is_empty(),
            ),
        }
    }

    /// Gives the instance its value, and checks the postconditions against that value.
    pub fn finish_instance(
        &self,
        declared: &DeclaredResource,
        instance: &Instance,
        value: &Value,
    ) -> EngineResult {
        let value = declared.subject.resource_type.block.mark(value);
        let value = &if declared.is_ephemeral() { value.marked(Marks::EPHEMERAL) } else { value };
        crate::secret_log::log_marked(value);
        self.frame.set_instance(declared.id, &instance.key, value.clone());
        match &declared.block.lifecycle.postconditions[..] {
            [] => Ok(()),
            all => self.with_self(value).enforce_conditions(
                declared.id,
                instance.to_string(),
                all,
                "Resource postcondition failed",
                true,
            ),
        }
    }
}
