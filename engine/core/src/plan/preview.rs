//! The quick preview: a first walk that refreshes only what the change reaches.
//!
//! It evaluates the whole configuration, which is cheap. An instance that matches its stored object
//! keeps that object's value, and is not refreshed. So without drift the preview has the full plan's
//! changes.

use sluice_engine_module::address::{Instance, Mode};
use sluice_engine_state::ObjectAddress;
use sluice_engine_value::Value;

use super::{PlanInputs, Planner};
use crate::graph::topology::closure;
use crate::graph::{DeclaredResource, DependencyGraph, EdgeKind};
use crate::instance_op::InstanceOp;
use crate::object::{InstanceObject, recorded_value};
use crate::walk::EvalScope;
use crate::{ChangeAction, EngineResult, Plan};

/// With fewer objects than this, the full plan comes as fast as a preview would.
pub const FEWEST_OBJECTS_FOR_PREVIEW: usize = 50;

/// The data sources of these providers read files, other states or programs' output. So their
/// results change with a commit, even if their arguments do not.
const LOCAL_PROVIDERS: [&str; 11] = [
    "archive",
    "cloudinit",
    "external",
    "helm",
    "jsonnet",
    "kubectl",
    "kustomization",
    "local",
    "sops",
    "template",
    "terraform",
];

/// Whoever wants a quick preview.
pub trait PreviewWatcher: Sync {
    /// Whether a preview is wanted even if the full plan would come as fast.
    fn always_wants_preview(&self) -> bool;
    fn preview(&self, plan: &Plan);
    /// Called often, with how many of the state's objects are refreshed.
    fn progress(&self, refreshed: usize, total: usize);
}

/// For each vertex, whether a preview reads it like the full plan. A provider must be configured
/// alike for both, and a `depends_on` may be there for a data source's side effect.
pub fn always_read(graph: &DependencyGraph) -> Vec<bool> {
    let mut is_read = closure(&graph.edges(), graph.providers.values().copied());
    let is_data = |id| graph.resource(id).is_some_and(|declared| !declared.is_managed());
    for need in graph.vertices.iter().flat_map(|vertex| &vertex.needs) {
        is_read[need.on] |= need.cause == EdgeKind::DependsOn && is_data(need.on);
    }
    for data in graph.resources().filter(|declared| !declared.is_managed()) {
        is_read[data.id] |= LOCAL_PROVIDERS.contains(&&*data.provider.source.name);
    }
    is_read
}

impl PlanInputs<'_> {
    /// How many objects a full refresh reads from a provider's plugin.
    pub(super) fn objects_to_refresh(&self) -> usize {
        let objects = self.old.objects.iter().filter(|(object_address, record)| {
            object_address.instance.resource.mode == Mode::Managed
                && !record.provider.source.is_built_in()
        });
        objects.count()
    }

    pub(super) fn wants_preview(&self, watcher: &dyn PreviewWatcher) -> bool {
        self.options.is_complete()
            && (watcher.always_wants_preview()
                || self.objects_to_refresh() >= FEWEST_OBJECTS_FOR_PREVIEW)
    }
}

impl Planner<'_> {
    fn may_skip(&self, declared: &DeclaredResource) -> bool {
        self.preview.as_ref().is_some_and(|preview| !preview.always_read[declared.id])
    }

    /// In a preview, finishes an instance that matches its stored object. Returns `None` if the
    /// instance needs a refresh and a plan.
    pub(super) fn skip_if_unchanged(
        &self,
        op: &InstanceOp,
        declared: &DeclaredResource,
        scope: EvalScope,
    ) -> Option<EngineResult> {
        let ObjectAddress { instance, .. } = &op.object_address;
        let record = self.old.current(instance).filter(|_| self.may_skip(declared))?;
        if self.previous_type(&op.object_address).is_some()
            || record.provider.key != op.address.key
            || self.forced_replacement(declared, scope, instance).ok()?.is_some()
        {
            return None;
        }
        let config = op.resource_type().block.decode(&declared.block.body, &scope).ok()?;
        let change = if self.walk.remembers(declared, &config, record) {
            let value = self.walk.value_in(declared, instance, record).ok()?;
            op.change(ChangeAction::NoOp, value.clone(), value)
        } else {
            // Without a memory of it, the provider compares the two. That seldom calls the cloud.
            let object = op.upgrade(record, None).ok()?;
            op.validate(&config).ok()?;
            let change = op.plan_change(&config, Some(&object), None, false).ok();
            let change = change.filter(|change| change.action == ChangeAction::NoOp)?;
            self.store(&op.object_address, Some(op.record(&object).ok()?));
            change
        };
        let after = change.after.clone();
        self.add(op.object_address.clone(), change);
        Some(scope.finish_instance(declared, instance, &after))
    }

    /// In a preview, what a data source gave when it last had the same arguments.
    pub(super) fn remembered_data(
        &self,
        declared: &DeclaredResource,
        instance: &Instance,
        config: &Value,
    ) -> Option<InstanceObject> {
        let record = self.old.current(instance).filter(|_| self.may_skip(declared))?;
        let value = recorded_value(record, &declared.subject.resource_type).ok()?;
        self.walk
            .remembers(declared, config, record)
            .then(|| InstanceObject::new(value, Vec::new()))
    }
}

/// What a walk needs if it makes a preview.
pub struct Preview<'a> {
    pub always_read: Vec<bool>,
    /// Whether the refresh has ended, so that the full plan would come as fast.
    pub is_overtaken: &'a (dyn Fn() -> bool + Sync),
}
