//! Reading a data source or opening an ephemeral resource in a plan, or deferring that to the apply.

use sluice_engine_module::address::Instance;
use sluice_engine_schema::BlockSchema;
use sluice_engine_value::{Marks, Value};

use super::Planner;
use super::reads::Request;
use crate::graph::DeclaredResource;
use crate::instance_op::InstanceOp;
use crate::object::InstanceObject;
use crate::walk::EvalScope;
use crate::{ChangeAction, EngineResult, PlanMode, ProgressEvent, ResourceChange, locked};

const FOR_CHECK: &str = "read_because_check_nested";

/// The configured arguments, with all else unknown.
fn deferred_value(schema: &BlockSchema, config: &Value) -> Value {
    let proposal = schema.propose(&Value::unknown(schema.ty.clone()), &config.unmarked_deep());
    proposal.marked_at(&config.paths_marked(Marks::SENSITIVE), Marks::SENSITIVE)
}

impl Planner<'_> {
    pub(super) fn ephemeral(
        &self,
        declared: &DeclaredResource,
        scope: EvalScope,
        instance: &Instance,
    ) -> EngineResult {
        let schema = &declared.subject.resource_type.block;
        scope.check_preconditions(declared, instance)?;
        let config = schema.decode(&declared.block.body, &scope)?;
        if !config.is_wholly_known() || self.must_wait(declared, instance) {
            let deferred = ProgressEvent::Note("Deferred to the apply");
            self.walk.control.report(&instance.clone().into(), deferred, None);
            return scope.finish_instance(declared, instance, &deferred_value(schema, &config));
        }
        locked(&self.draft).validated.insert(declared.id);
        scope.open_ephemeral(declared, instance, &config)
    }

    pub(super) fn data(
        &self,
        declared: &DeclaredResource,
        scope: EvalScope,
        instance: &Instance,
    ) -> EngineResult {
        let op = InstanceOp::in_scope(scope, declared, instance)?;
        let schema = &declared.subject.resource_type.block;
        scope.check_preconditions(declared, instance)?;
        let config = schema.decode(&declared.block.body, &scope)?;
        let mut reason = if config.is_wholly_known() {
            self.must_wait(declared, instance).then_some("read_because_dependency_pending")
        } else {
            Some("read_because_config_unknown")
        };
        let mut object = None;
        if reason.is_none() {
            locked(&self.draft).validated.insert(declared.id);
            // A check's data source never fails the plan, and is read again after the apply.
            reason = declared.block.check.as_ref().map(|_| FOR_CHECK);
            match self.read_data(&op, declared, &config) {
                Err(errors) if reason.is_some() => scope.fail_check(declared, errors),
                read => object = read?,
            }
        }
        let value = object
            .as_ref()
            .map(|object| object.value.clone())
            .unwrap_or_else(|| deferred_value(schema, &config));
        let object = object.or_else(|| {
            (reason == Some(FOR_CHECK)).then(|| InstanceObject::new(value.clone(), Vec::new()))
        });
        let identity = self.old.current(instance).and_then(|record| record.identity.clone());
        let object = object.map(|object| InstanceObject { identity, ..object });
        self.store(
            &op.object_address,
            object.as_ref().map(|object| op.record(object)).transpose()?,
        );
        if reason.is_some() && self.options.mode != PlanMode::RefreshOnly {
            let change = ResourceChange {
                reason,
                ..op.change(ChangeAction::Read, schema.null(), value.clone())
            };
            self.add(op.object_address, change);
        }
        scope.finish_instance(declared, instance, &value)
    }

    fn read_data(
        &self,
        op: &InstanceOp,
        declared: &DeclaredResource,
        config: &Value,
    ) -> EngineResult<Option<InstanceObject>> {
        if let Some(object) = self.remembered_data(declared, &op.object_address.instance, config) {
            return Ok(Some(object));
        }
        let object = self.read(op, Request::Data { config: config.clone() })?.current;
        if let Some(object) = object.as_ref().filter(|_| op.control.memory.is_some()) {
            self.remember(declared, config, &*op.record(object)?);
        }
        Ok(object)
    }

    /// Whether a dependency of the block has a pending change. Changes in another instance of
    /// the same module do not count.
    fn must_wait(&self, declared: &DeclaredResource, instance: &Instance) -> bool {
        let draft = locked(&self.draft);
        let module_index = |id: usize| self.walk.graph.vertices[id].module_index;
        declared.awaited.iter().any(|id| {
            draft.pending.get(id).is_some_and(|paths| {
                module_index(*id) != module_index(declared.id) || paths.contains(&instance.module)
            })
        })
    }
}
