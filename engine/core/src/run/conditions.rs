//! Preconditions, postconditions and assertions.

use sluice_module::Condition;
use sluice_module::address::Instance;
use sluice_state::Status;
use sluice_syntax::Diagnostic;
use sluice_value::Value;

use super::{Phase, Site};
use crate::checks::Verdict;
use crate::graph::{Declared, Id};
use crate::{Outcome, unless};

impl Site<'_> {
    /// `is_final` if the object has no more conditions to come.
    pub fn judge(&self, id: Id, object: String, conditions: &[Condition], summary: &str, is_final: bool) -> Outcome {
        let (mut verdict, mut errors) = (Verdict { is_final, ..Verdict::open() }, Vec::new());
        for condition in conditions {
            let status = match condition.check(self) {
                Ok(Some(Ok(()))) => Status::Pass,
                Ok(None) => Status::Unknown,
                Ok(Some(Err(message))) => {
                    let mut error = Diagnostic::error(summary, &message).at(condition.test.span);
                    error.address = Some(object.clone());
                    match self.run.phase {
                        Phase::Validate => {}
                        Phase::Refresh | Phase::Destroy => self.run.control.warn(error),
                        Phase::Plan | Phase::Apply => errors.push(error),
                    }
                    verdict.messages.push(message);
                    Status::Fail
                }
                Err(more) => {
                    errors.extend(more);
                    Status::Error
                }
            };
            verdict.status = verdict.status.max(status);
        }
        self.run.checks.record(id, object, verdict);
        unless(errors)
    }

    pub fn before(&self, declared: &Declared, instance: &Instance) -> Outcome {
        let lifecycle = &declared.block.lifecycle;
        match &lifecycle.preconditions[..] {
            [] => Ok(()),
            all => self.judge(declared.id, instance.to_string(), all, "Resource precondition failed", lifecycle.postconditions.is_empty()),
        }
    }

    /// Gives the instance its value, and holds that against the postconditions.
    pub fn settle(&self, declared: &Declared, instance: &Instance, value: &Value) -> Outcome {
        self.frame.set_instance(declared.id, &instance.key, value.clone());
        match &declared.block.lifecycle.postconditions[..] {
            [] => Ok(()),
            all => self.with_own(value).judge(declared.id, instance.to_string(), all, "Resource postcondition failed", true),
        }
    }
}
