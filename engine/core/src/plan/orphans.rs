//! Orphans, the objects that the configuration no longer has, and `removed` blocks.

use sluice_engine_module::address::{Address, Instance, Key, Mode};
use sluice_engine_module::tree::ModuleTree;
use sluice_engine_module::{Removed, Repetition};
use sluice_engine_state::ObjectAddress;
use sluice_engine_syntax::Diagnostic;

use super::{Planner, provider_of};
use crate::instance_op::InstanceOp;
use crate::{ChangeAction, EngineResult, PlanMode, ResourceChange, fail_if_any};

/// The `removed` block that covers `instance`, and the index of the module that holds that block.
pub fn removal_of<'a>(tree: &'a ModuleTree, instance: &Instance) -> Option<(usize, &'a Removed)> {
    let block = instance.block();
    (0..=block.module.len()).find_map(|depth| {
        let module_index = tree.find(block.module[..depth].iter().map(|(name, _)| name))?;
        let within = Instance { module: block.module[depth..].to_vec(), ..block.clone() };
        Some((
            module_index,
            tree.0[module_index]
                .module
                .removals
                .iter()
                .find(|removal| removal.from.contains(&within))?,
        ))
    })
}

pub fn check_removals(tree: &ModuleTree) -> EngineResult {
    let removals = tree
        .0
        .iter()
        .flat_map(|node| node.module.removals.iter().map(move |removal| (node, removal)));
    let errors = removals.filter_map(|(node, Removed { from, span, .. })| {
        let Address { modules, resource } = from;
        let module = &tree.0
            [tree.find(node.path.iter().chain(modules.iter().map(|(name, _)| name)))?]
        .module;
        resource.as_ref().is_none_or(|(name, _)| module.resources.contains_key(name)).then(|| {
            Diagnostic::error(
                "Removed object still exists",
                format!("{from} is still declared. Delete that block, or this one."),
            )
            .at(*span)
        })
    });
    fail_if_any(errors.collect())
}

impl Planner<'_> {
    pub(super) fn plan_orphan(&self, object_address: &ObjectAddress) -> EngineResult {
        if object_address.instance.resource.mode == Mode::Data {
            self.store(object_address, None);
            return Ok(());
        }
        let (provider, _) =
            provider_of(self.walk, object_address, &self.old.objects[object_address])?;
        let op = InstanceOp::stored(self.walk, &provider, object_address.clone())?;
        let object = self.refresh_stored(&op)?;
        self.store(object_address, object.as_ref().map(|object| op.record(object)).transpose()?);
        let Some(object) = object.filter(|_| self.options.mode != PlanMode::RefreshOnly) else {
            return Ok(());
        };
        let change = if self.options.mode == PlanMode::Destroy {
            // The refresh before a destroy needs this change only so that data sources wait for it.
            op.change(ChangeAction::Delete, object.value, op.resource_type().block.null())
        } else {
            let removed = removal_of(self.walk.graph.tree, &object_address.instance);
            let change = op.plan_removal(&object, removed.map(|(_, removed)| removed))?;
            self.walk.check_prevent_destroy(&op, change.action)?;
            change
        };
        let is_current = object_address.deposed.is_none();
        let reason =
            change.reason.or(is_current.then(|| self.deletion_reason(&object_address.instance)));
        self.add(object_address.clone(), ResourceChange { reason, ..change });
        Ok(())
    }

    fn deletion_reason(&self, instance: &Instance) -> &'static str {
        let Some(declared) = self.walk.graph.declared(instance) else {
            return if self.moved_from.contains_key(instance) {
                "delete_because_no_move_target"
            } else {
                "delete_because_no_resource_config"
            };
        };
        match (self.walk.frame(&instance.module), &declared.block.repetition, &instance.key) {
            (None, ..) => "delete_because_no_module",
            (_, Repetition::Enabled(_), Key::None) => "delete_because_enabled_false",
            (_, Repetition::Count(_), Key::Index(_)) => "delete_because_count_index",
            (_, Repetition::ForEach(_), Key::Name(_)) => "delete_because_each_key",
            _ => "delete_because_wrong_repetition",
        }
    }
}
