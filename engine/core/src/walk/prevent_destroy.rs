//! `prevent_destroy`, which may refer to anything in its module but to no instance's key.

use sluice_engine_eval::evaluate;
use sluice_engine_syntax::Diagnostic;
use sluice_engine_value::Type;
use sluice_engine_value::convert::convert;

use super::{GraphWalk, ModuleFrame};
use crate::graph::DeclaredResource;
use crate::instance_op::InstanceOp;
use crate::{ChangeAction, EngineResult};

const INVALID: &str = "Invalid value for prevent_destroy";

impl GraphWalk<'_> {
    /// The block's `prevent_destroy`, or `None` if that is null or not known.
    pub fn prevent_destroy(
        &self,
        declared: &DeclaredResource,
        frame: &ModuleFrame,
    ) -> EngineResult<Option<bool>> {
        let Some(expr) = &declared.block.lifecycle.prevent_destroy else { return Ok(Some(false)) };
        let flag = convert(&evaluate(expr, &self.scope(frame))?, &Type::Bool).ok();
        let detail = "It must be true or false, and neither sensitive nor ephemeral.";
        let flag = flag.filter(|flag| flag.marks().is_empty());
        Ok(flag.ok_or_else(|| Diagnostic::error(INVALID, detail).at(expr.span))?.as_bool())
    }

    /// Fails if `action` destroys an object that may not be destroyed.
    pub fn check_prevent_destroy(&self, op: &InstanceOp, action: ChangeAction) -> EngineResult {
        let instance = &op.object_address.instance;
        let is_guarded = op.object_address.deposed.is_none()
            && op.block.is_some_and(|block| block.lifecycle.prevent_destroy.is_some());
        let Some(declared) = is_guarded.then(|| self.graph.declared(instance)).flatten() else {
            return Ok(());
        };
        // In a module instance that is gone, only a constant has a value.
        let module_index = self.graph.vertices[declared.id].module_index;
        let gone = ModuleFrame::new(module_index, instance.module.clone(), None);
        let frame = self.frame(&instance.module).map_or(&gone, |frame| frame);
        let (summary, detail) = match self.prevent_destroy(declared, frame)? {
            _ if !action.deletes() => return Ok(()),
            Some(false) => return Ok(()),
            Some(true) => (
                "Instance cannot be destroyed",
                "It has prevent_destroy, and the plan would destroy it. Take that off, or leave it \
                 out with -exclude.",
            ),
            None => (
                INVALID,
                "The plan would destroy it, and its prevent_destroy is null or not known. Make that \
                 true or false.",
            ),
        };
        Err(op.error(summary, detail).into())
    }
}
