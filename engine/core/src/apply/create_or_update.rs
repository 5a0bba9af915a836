//! Creating, updating or reading one resource instance during an apply.

use std::time::Duration;

use sluice_engine_provider::ChangeRequest;
use sluice_engine_schema::check_outcome;
use sluice_engine_state::ObjectAddress;
use sluice_engine_syntax::Diagnostic;
use sluice_engine_value::{Error, Marks, Text, Value};

use super::Applier;
use super::provision::provision;
use crate::graph::DeclaredResource;
use crate::instance_op::InstanceOp;
use crate::object::InstanceObject;
use crate::walk::EvalScope;
use crate::{Activity, ChangeAction, EngineResult, ProgressEvent, ResourceChange, locked};

const INCONSISTENT: &str = "Provider produced inconsistent result after apply";

/// The error for a final plan that differs from the approved one.
///
/// The provider is not at fault where an argument was written as a `dynamic` block with an unknown
/// `for_each`: the plan has one element for that block, however many there turn out to be.
fn inconsistent_plan(
    op: &InstanceOp,
    declared: &DeclaredResource,
    planned: &ResourceChange,
    why: &Error,
) -> Diagnostic {
    let guessed = why.path.first().map(|step| step.key()).and_then(|name| {
        let field = op.resource_type().block.field(name.as_str()?)?;
        let mut dynamic = declared.block.body.blocks_of("dynamic").flat_map(|block| &block.labels);
        let is_guessed = field.blocks().is_none()
            && dynamic.any(|label| label.text == field.name)
            && !planned.after.get(&field.name)?.is_wholly_known();
        is_guessed.then_some(&field.name)
    });
    match guessed {
        Some(name) => op.error(
            "The plan no longer holds",
            format!(
                "The plan did not know the for_each of dynamic {name:?}, and took it to make \
                 one block. It makes another number of them, so this change was not made. Plan \
                 and apply again."
            ),
        ),
        None => op.provider_bug("Provider produced inconsistent final plan", why),
    }
}

impl Applier<'_> {
    pub(super) fn create_or_update(
        &self,
        object_address: &ObjectAddress,
        planned: &ResourceChange,
        creates_before_destroy: bool,
    ) -> EngineResult {
        let instance = &object_address.instance;
        let instance_scope = locked(&self.instance_scopes).get(&object_address.instance).cloned();
        let Some((declared, (frame, key_data))) =
            self.walk.graph.declared(instance).zip(instance_scope)
        else {
            let detail = format!(
                "{instance} was planned, but its count or for_each no longer has it. Plan again."
            );
            return Err(Diagnostic::error("The plan no longer holds", detail).into());
        };
        let scope = self.walk.scope(&frame).of(&key_data);
        scope.check_preconditions(declared, instance)?;
        if planned.action == ChangeAction::NoOp {
            let Some(record) = self.working_state.get(object_address) else { return Ok(()) };
            let value = self.walk.value_in(declared, instance, &record)?;
            return scope.finish_instance(declared, instance, &value);
        }
        let op =
            InstanceOp::declared(self.walk, declared, &planned.provider, object_address.clone())?;
        let config = op.resource_type().block.decode(&declared.block.body, &scope)?;
        let applied = match planned.action {
            _ if !config.is_wholly_known() => Err(op.unknown_config_error()),
            ChangeAction::Read => op.read_data(&config).and_then(|object| {
                let identity = self
                    .prior
                    .objects
                    .get(object_address)
                    .and_then(|record| record.identity.clone());
                let object = InstanceObject { identity, ..object };
                self.working_state.put(object_address, op.record(&object)?);
                Ok(object.value)
            }),
            _ => self.replan_and_apply(
                &op,
                declared,
                scope,
                &config,
                planned,
                creates_before_destroy,
            ),
        };
        match applied {
            Err(errors) if declared.block.check.is_some() => {
                scope.fail_check(declared, errors);
                Ok(())
            }
            Ok(value) => {
                if let Some(record) = self.working_state.get(object_address) {
                    self.walk.remember(declared, &config, &record);
                }
                scope.finish_instance(declared, instance, &value)
            }
            Err(errors) => Err(errors),
        }
    }

    /// Plans the instance again with all values known, checks that plan against the approved one,
    /// and applies it.
    fn replan_and_apply(
        &self,
        op: &InstanceOp,
        declared: &DeclaredResource,
        scope: EvalScope,
        config: &Value,
        planned: &ResourceChange,
        creates_before_destroy: bool,
    ) -> EngineResult<Value> {
        let stored = self
            .working_state
            .get(&op.object_address)
            .filter(|_| planned.action == ChangeAction::Update);
        let prior = stored.map(|record| op.decode(&record)).transpose()?;
        op.validate(config)?;
        let change = op.plan_change(config, prior.as_ref(), None, false)?;
        let schema = &op.resource_type().block;
        let comparable =
            |change: &ResourceChange| schema.with_empty_blocks(&change.after.unmarked_deep());
        let compatible = if change.action.replaces() || change.action.forgets() {
            Err(Error::new("an update was planned, and now it asks for a replacement"))
        } else {
            check_outcome(&comparable(planned), &comparable(&change))
        };
        compatible.map_err(|why| inconsistent_plan(op, declared, planned, &why))?;

        let mut object = InstanceObject {
            dependencies: declared.dependencies.clone(),
            create_before_destroy: creates_before_destroy,
            skip_destroy: op.has_skip_destroy(),
            ..prior.clone().unwrap_or(InstanceObject::new(schema.null(), Vec::new()))
        };
        if prior.is_some_and(|prior| {
            prior.value.unmarked_deep().equals(&change.after.unmarked_deep()) == Some(true)
        }) {
            // Either only the object's marks change, or nothing changes after all.
            object.value = change.after;
            if change.action == ChangeAction::Update {
                op.report(ProgressEvent::Start(Activity::Update), Some(&change.before));
                op.report(
                    ProgressEvent::Complete(Activity::Update, Duration::ZERO),
                    Some(&object.value),
                );
                self.working_state.count(|counts| counts.changed += 1);
                self.working_state.put(&op.object_address, op.record(&object)?);
            }
            return Ok(object.value);
        }
        // The old object is deposed only now, so that a failure above does not mark it for deletion.
        let old = (planned.action == ChangeAction::CreateThenDelete)
            .then(|| self.depose(&op.object_address));
        let applied = self.apply_change(op, declared, scope, config, &change, object);
        if let Some(old) = old.filter(|_| applied.is_err()) {
            self.working_state.move_object(&old, &op.object_address);
        }
        applied
    }

    /// Sets the current object aside for its replacement, and returns its new address.
    fn depose(&self, object_address: &ObjectAddress) -> ObjectAddress {
        let keys = std::iter::repeat_with(|| Text::from(format!("{:08x}", fastrand::u32(..))));
        let mut candidates =
            keys.map(|key| ObjectAddress { deposed: Some(key), ..object_address.clone() });
        let deposed_address = candidates
            .find(|candidate| self.working_state.get(candidate).is_none())
            .expect("the keys never end");
        self.working_state.move_object(object_address, &deposed_address);
        locked(&self.deposed).extend(
            deposed_address.deposed.clone().map(|key| (object_address.instance.clone(), key)),
        );
        deposed_address
    }

    /// Has the provider apply `change`. Any object that the provider returns is stored, even if it
    /// returns an error too.
    fn apply_change(
        &self,
        op: &InstanceOp,
        declared: &DeclaredResource,
        scope: EvalScope,
        config: &Value,
        change: &ResourceChange,
        mut object: InstanceObject,
    ) -> EngineResult<Value> {
        let is_new = change.action == ChangeAction::Create;
        let schema = &op.resource_type().block;
        let object_address = &op.object_address;
        let [prior, next, config] =
            [&change.before, &change.after, config].map(Value::unmarked_deep);
        let request = ChangeRequest {
            prior: &prior,
            next: &next,
            config: &config,
            private: &change.private,
            identity: change.after_identity.as_ref(),
        };
        let old_identity =
            self.prior.objects.get(object_address).and_then(|it| it.identity.clone());
        // The identity of a replaced object is not that of its replacement.
        let old_identity =
            old_identity.map(|old| if is_new { (0, serde_json::Value::Null) } else { old });
        let apply = || {
            let (response, reported) = op.try_call_provider(|provider, reported| {
                provider.apply(&op.subject, request, reported)
            });
            let Some(response) = response.filter(|response| !response.object.value.is_null())
            else {
                return reported.and(Err(op
                    .provider_bug(INCONSISTENT, &Error::new("it gave back no object"))
                    .into()));
            };
            let value = &response.object.value;
            let consistency = if !value.is_wholly_known() {
                Err(Error::new("it left a value unknown"))
            } else if schema.holds_write_only(value) {
                Err(Error::new("it gave back a write-only value"))
            } else if response.is_legacy {
                Ok(())
            } else {
                check_outcome(&schema.with_empty_blocks(&next), &schema.with_empty_blocks(value))
            };
            let outcome = reported
                .and_then(|()| Ok(consistency.map_err(|why| op.provider_bug(INCONSISTENT, &why))?));
            let provisioners = Vec::from_iter(
                declared
                    .block
                    .provisioners
                    .iter()
                    .filter(|provisioner| is_new && !provisioner.is_on_destroy),
            );
            let sensitive = change.after.paths_marked(Marks::SENSITIVE);
            object.value = schema
                .mark(&schema.without_write_only(value).marked_at(&sensitive, Marks::SENSITIVE));
            object.identity =
                op.identity_to_store(response.object.identity.as_ref(), &old_identity);
            // A new object stays tainted if the engine dies before its provisioners finish.
            object.private = response.object.private;
            object.is_tainted = is_new && (outcome.is_err() || !provisioners.is_empty());
            self.working_state.put(object_address, op.record(&object)?);
            outcome?;
            if !provisioners.is_empty() {
                scope.frame.set_instance(
                    declared.id,
                    &object_address.instance.key,
                    object.value.clone(),
                );
                for provisioner in provisioners {
                    provision(op, provisioner, &scope.with_self(&object.value))?;
                }
                self.working_state.put(
                    object_address,
                    op.record(&InstanceObject { is_tainted: false, ..object.clone() })?,
                );
            }
            Ok(object.value)
        };
        let activity = if is_new { Activity::Create } else { Activity::Update };
        let shown = |value: &Value| Some(value.clone());
        let value =
            op.control.perform(object_address, activity, Some(&change.before), apply, shown)?;
        self.working_state
            .count(|counts| if is_new { counts.added += 1 } else { counts.changed += 1 });
        Ok(value)
    }
}
