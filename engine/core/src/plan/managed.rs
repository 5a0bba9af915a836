//! Planning one instance of a `resource` block.

use std::collections::BTreeSet;

use sluice_engine_eval::evaluate;
use sluice_engine_module::address::{Instance, Key};
use sluice_engine_module::reference::Reference;
use sluice_engine_provider::ImportTarget;
use sluice_engine_state::ObjectAddress;
use sluice_engine_syntax::{Diagnostic, Expr, ExprKind, StepKind};
use sluice_engine_value::{Type, Value, convert::convert};

use super::Planner;
use super::reads::{Found, Request};
use crate::graph::DeclaredResource;
use crate::instance_op::{ForcedReplacement, InstanceOp};
use crate::object::InstanceObject;
use crate::walk::EvalScope;
use crate::{ChangeAction, EngineResult, PlanMode, ResourceChange, locked};

const BY_TRIGGERS: &str = "replace_by_triggers";

impl Planner<'_> {
    /// Upgrades and refreshes the stored object, and records any drift.
    pub(super) fn refresh_stored(&self, op: &InstanceOp) -> EngineResult<Option<InstanceObject>> {
        let object_address = &op.object_address;
        let null = op.resource_type().block.null();
        let Some(record) = self.old.objects.get(object_address) else { return Ok(None) };
        let previous = self.moved_from.get(&object_address.instance);
        let kind = self.previous_type(object_address);
        let request = self.refresh_request(object_address).filter(|_| !self.options.skips_refresh);
        let (old, new) = match request.map(|request| self.read(op, request)).transpose()? {
            Some(Found { upgraded: Some(old), current }) => (old, current),
            _ => op.upgrade(record, kind).map(|old| (old.clone(), Some(old)))?,
        };
        let after = new.as_ref().map_or(null, |object| object.value.clone());
        let action = match &new {
            None => ChangeAction::Delete,
            Some(_) if after != old.value => ChangeAction::Update,
            Some(_) => ChangeAction::NoOp,
        };
        if object_address.deposed.is_none()
            && kind.is_none()
            && (action != ChangeAction::NoOp || previous.is_some())
        {
            let change = ResourceChange {
                before_identity: op.identity_of(&old),
                after_identity: new.as_ref().and_then(|object| op.identity_of(object)),
                ..op.change(action, old.value, after)
            };
            locked(&self.draft).drift.insert(object_address.clone(), change);
        }
        Ok(new)
    }

    pub(super) fn managed(
        &self,
        declared: &DeclaredResource,
        scope: EvalScope,
        instance: &Instance,
        import: Option<ImportTarget>,
    ) -> EngineResult {
        let op = InstanceOp::in_scope(scope, declared, instance)?;
        if let Some(outcome) = self.skip_if_unchanged(&op, declared, scope) {
            return outcome;
        }
        let import = import.filter(|_| self.old.current(instance).is_none());
        let mut object = match import.clone() {
            Some(target) => {
                let imported = self.read(&op, Request::Import(target))?.current;
                imported.map(|it| self.with_config_marks(it, declared, scope)).transpose()?
            }
            None => self.refresh_stored(&op)?,
        };
        let planned = match self.options.mode {
            PlanMode::RefreshOnly => None,
            _ => Some(self.plan_change(&op, declared, scope, object.as_ref())?),
        };
        let (change, config) = planned.unzip();
        let is_unchanged = change.as_ref().is_some_and(|it| it.action == ChangeAction::NoOp);
        if let Some(object) = &mut object {
            object.create_before_destroy = self.creates_before_destroy[declared.id];
            object.skip_destroy = op.has_skip_destroy();
            let dependencies = match self.options.mode {
                PlanMode::RefreshOnly => &declared.dependencies,
                _ => &declared.dependencies_with_imports,
            };
            let is_refreshed = !self.options.skips_refresh && import.is_none();
            // Until its change is applied, the object keeps its old dependencies too.
            if is_unchanged {
                object.dependencies = dependencies.clone();
            } else if is_refreshed && object.dependencies != *dependencies {
                let both =
                    BTreeSet::from_iter(object.dependencies.iter().chain(dependencies.iter()));
                object.dependencies = both.into_iter().cloned().collect();
            }
        }
        let record = object.as_ref().map(|object| op.record(object)).transpose()?;
        if let Some((config, record)) = config.zip(record.as_ref()).filter(|_| is_unchanged) {
            // The state holds the refreshed object only if this plan is applied.
            let stored = self.old.current(instance);
            stored.into_iter().chain([record]).for_each(|it| self.remember(declared, &config, it));
        }
        self.store(&op.object_address, record);
        let Some(change) = change else {
            scope.check_preconditions(declared, instance)?;
            return match object {
                Some(object) => scope.finish_instance(declared, instance, &object.value),
                None => Ok(()),
            };
        };
        let after = change.after.clone();
        self.add(op.object_address, ResourceChange { importing: import, ..change });
        scope.finish_instance(declared, instance, &after)
    }

    pub(super) fn forced_replacement(
        &self,
        declared: &DeclaredResource,
        scope: EvalScope,
        instance: &Instance,
    ) -> EngineResult<ForcedReplacement> {
        let mut forced = self.options.replace.contains(instance).then_some("replace_by_request");
        for trigger in &declared.block.lifecycle.replace_triggered_by {
            if self.is_triggered(trigger, scope)? {
                forced = Some(BY_TRIGGERS);
            }
        }
        Ok(forced)
    }

    /// Returns the change, and the instance's evaluated configuration.
    fn plan_change(
        &self,
        op: &InstanceOp,
        declared: &DeclaredResource,
        scope: EvalScope,
        object: Option<&InstanceObject>,
    ) -> EngineResult<(ResourceChange, Value)> {
        let instance = &op.object_address.instance;
        let forced = self.forced_replacement(declared, scope, instance)?;
        scope.check_preconditions(declared, instance)?;
        let config = op.resource_type().block.decode(&declared.block.body, &scope)?;
        op.validate(&config)?;
        locked(&self.draft).validated.insert(declared.id);
        let change =
            op.plan_change(&config, object, forced, self.creates_before_destroy[declared.id])?;
        if self.options.mode == PlanMode::Normal {
            self.walk.check_prevent_destroy(op, change.action)?;
        }
        // OpenTofu gives this reason for a creation too.
        if forced == Some(BY_TRIGGERS) {
            return Ok((ResourceChange { reason: forced, ..change }, config));
        }
        Ok((change, config))
    }

    /// Whether an item of `replace_triggered_by` is created, updated or replaced.
    fn is_triggered(&self, trigger: &Expr, scope: EvalScope) -> EngineResult<bool> {
        let invalid = |detail: &str| {
            Diagnostic::error("Invalid replace_triggered_by reference", detail).at(trigger.span)
        };
        let ExprKind::Reference(root, steps) = &trigger.kind else { return Ok(false) };
        let (Reference::Resource(resource), taken) = Reference::parse(root, steps, trigger.span)?
        else {
            return Ok(false);
        };
        let keys = steps[taken..].iter().map(|step| match &step.kind {
            StepKind::Attribute(name) => Ok(name.into()),
            StepKind::Index(key) => evaluate(key, &scope),
            StepKind::Splat(_) => Err(invalid("It cannot hold a splat.").into()),
        });
        let keys = keys.collect::<EngineResult<Vec<Value>>>()?;
        let has_key = matches!(steps.get(taken).map(|step| &step.kind), Some(StepKind::Index(_)));
        let (key, path) = keys.split_at(usize::from(has_key));
        let first = Instance {
            module: scope.frame.path.clone(),
            resource,
            key: key.first().and_then(Key::of).unwrap_or_default(),
        };
        let draft = locked(&self.draft);
        let own = draft.changes.range(ObjectAddress::from(first.clone())..).take_while(
            |(ObjectAddress { instance, .. }, _)| {
                instance.module == first.module
                    && instance.resource == first.resource
                    && (keys.is_empty() || instance.key == first.key)
            },
        );
        let mut changes = own
            .filter(|(object_address, _)| object_address.deposed.is_none())
            .map(|(_, change)| change)
            .peekable();
        if changes.peek().is_none() {
            return Err(invalid(&format!("The plan has no {first}.")).into());
        }
        let find = |value: &Value| {
            path.iter().try_fold(value.unmarked_deep(), |value, key| part(&value, key))
        };
        Ok(changes.any(|change| {
            change.action.keeps_object()
                && !matches!(change.action, ChangeAction::NoOp | ChangeAction::Read)
                && (path.is_empty() || find(&change.before) != find(&change.after))
        }))
    }
}

fn part(value: &Value, key: &Value) -> Option<Value> {
    if !value.is_known() {
        Some(value.clone())
    } else if value.ty().is_mapping() {
        value.get(convert(key, &Type::String).ok()?.as_str()?).cloned()
    } else {
        value.items().get(usize::try_from(key.as_number()?.to_i64()?).ok()?).cloned()
    }
}
