//! Destroying or forgetting one object.

use sluice_engine_module::address::Mode;
use sluice_engine_provider::ChangeRequest;
use sluice_engine_state::ObjectAddress;
use sluice_engine_value::Error;

use super::Applier;
use super::provision::provision;
use crate::instance_op::InstanceOp;
use crate::object::{InstanceObject, with_marks};
use crate::plan::removal_of;
use crate::repetition::RepetitionData;
use crate::walk::ModuleFrame;
use crate::{Activity, ChangeAction, EngineResult, ResourceChange, locked};

impl Applier<'_> {
    pub(super) fn destroy(
        &self,
        object_address: &ObjectAddress,
        change: &ResourceChange,
    ) -> EngineResult {
        let mut object_address = object_address.clone();
        if change.action == ChangeAction::CreateThenDelete {
            let Some(key) = locked(&self.deposed).remove(&object_address.instance) else {
                return Ok(());
            };
            object_address.deposed = Some(key);
        }
        let Some(record) = self.working_state.get(&object_address) else { return Ok(()) };
        if change.action.forgets() || object_address.instance.resource.mode == Mode::Data {
            self.working_state
                .count(|counts| counts.forgotten += usize::from(change.action.forgets()));
            self.working_state.remove(&object_address);
            return Ok(());
        }
        let op = InstanceOp::stored(self.walk, &change.provider, object_address)?;
        let object = op.decode(&record)?;
        // A deposed object is planned again: the plan's private data may be its replacement's.
        let change =
            if op.object_address.deposed.is_some() { &op.plan_delete(&object)? } else { change };
        let (private, identity) = (&change.private, change.after_identity.as_ref());
        let delete = || {
            self.run_destroy_provisioners(&op, &object)?;
            let prior = object.value.unmarked_deep();
            let null = op.resource_type().block.null();
            let request =
                ChangeRequest { prior: &prior, next: &null, config: &null, private, identity };
            let (response, reported) = op.try_call_provider(|provider, reported| {
                provider.apply(&op.subject, request, reported)
            });
            let Some(left) =
                response.map(|response| response.object).filter(|object| !object.value.is_null())
            else {
                return reported.map(|()| self.working_state.remove(&op.object_address));
            };
            let value = with_marks(&left.value, &record, op.resource_type());
            self.working_state.put(
                &op.object_address,
                op.record(&InstanceObject { value, private: left.private, ..object.clone() })?,
            );
            reported.and(Err(op
                .provider_bug(
                    "Provider returned invalid result object after apply",
                    &Error::new("it kept what it was to destroy"),
                )
                .into()))
        };
        op.control.perform(
            &op.object_address,
            Activity::Delete,
            Some(&object.value),
            delete,
            |()| None,
        )?;
        self.working_state.count(|counts| counts.destroyed += 1);
        Ok(())
    }

    /// Runs the provisioners with `when = destroy`, which can refer to nothing else in their
    /// module.
    fn run_destroy_provisioners(&self, op: &InstanceOp, object: &InstanceObject) -> EngineResult {
        let graph = self.walk.graph;
        let instance = &op.object_address.instance;
        let declared = graph.declared(instance).map(|declared| {
            (graph.vertices[declared.id].module_index, &declared.block.provisioners)
        });
        let found = declared.or_else(|| {
            removal_of(graph.tree, instance)
                .map(|(module_index, removal)| (module_index, &removal.provisioners))
        });
        let Some((module_index, provisioners)) =
            found.filter(|_| !object.is_tainted && op.object_address.deposed.is_none())
        else {
            return Ok(());
        };
        let frame = ModuleFrame::new(module_index, instance.module.clone(), None);
        let key_data = RepetitionData::of(instance.key.clone());
        let scope = self.walk.scope(&frame).of(&key_data).with_self(&object.value);
        provisioners
            .iter()
            .filter(|provisioner| provisioner.is_on_destroy)
            .try_for_each(|provisioner| provision(op, provisioner, &scope))
    }
}
