//! Applying a plan.

mod create_or_update;
mod destroy;
mod order;
mod provision;
mod working_state;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex};

pub use order::check_order;
pub use provision::decode_provisioner;
use sluice_engine_module::address::Instance;
use sluice_engine_state::{ObjectAddress, State};
use sluice_engine_syntax::Diagnostic;
use sluice_engine_value::{Text, Value};
pub use working_state::{ApplyCounts, WorkingState};

use self::order::{ApplyOrder, ObjectTask};
use crate::checks::check_kind;
use crate::graph::topology::closure;
use crate::graph::{DeclaredResource, DependencyGraph, VertexKind};
use crate::pool::ProviderPool;
use crate::repetition::RepetitionData;
use crate::walk::{GraphWalk, ModuleFrame, WalkContext, WalkOperation};
use crate::{
    ChangeAction, EngineResult, LoadedProject, OperationControl, PlanMode, ResourceChange,
    SavedPlan, VariableValues, locked,
};

/// Carries out each task that a walk of the apply's graph reaches.
struct Applier<'a> {
    walk: &'a GraphWalk<'a>,
    prior: &'a State,
    changes: &'a BTreeMap<ObjectAddress, ResourceChange>,
    working_state: &'a WorkingState,
    instance_scopes: Mutex<HashMap<Instance, (Arc<ModuleFrame>, RepetitionData)>>,
    /// The deposed key of each object that was set aside for its replacement.
    deposed: Mutex<HashMap<Instance, Text>>,
}

/// Applies a saved plan. `working_state` starts as the plan's prior state, and afterwards holds all
/// that was done, even if the apply fails.
pub fn apply(
    project: &LoadedProject,
    saved_plan: &SavedPlan,
    variables: &VariableValues,
    working_state: &WorkingState,
    control: &OperationControl,
) -> EngineResult {
    let damaged = |why| Diagnostic::caused("The plan is damaged", &why);
    let changes = saved_plan.changes(&project.providers).map_err(damaged)?;
    let targets = saved_plan.targets().map_err(damaged)?;
    let prior = working_state.snapshot();
    // OpenTofu counts a forgotten resource among the dependencies on its module, but not a
    // destroyed one.
    let forgotten = changes.iter().filter(|(_, change)| change.action == ChangeAction::Forget);
    let forgotten = HashSet::<_>::from_iter(
        forgotten.map(|(object_address, _)| object_address.instance.block()),
    );
    let graph = DependencyGraph::new(project, &prior, &|block| forgotten.contains(block), &|_| {})?;
    let pool = ProviderPool::new(project);
    let ApplyOrder { needs, tasks, creates_before_destroy } =
        ApplyOrder::new(&graph, &changes, &prior, saved_plan.mode)?;
    let context = WalkContext {
        project,
        graph: &graph,
        pool: &pool,
        control,
        variables,
        planned_at: &saved_plan.planned_at,
    };
    let is_destroying = saved_plan.mode == PlanMode::Destroy;
    let mut walk = context.new_walk(
        match saved_plan.mode {
            PlanMode::Normal => WalkOperation::Apply,
            PlanMode::RefreshOnly => WalkOperation::Refresh,
            PlanMode::Destroy => WalkOperation::Destroy,
        },
        true,
    );
    walk.planned_outputs = saved_plan.outputs().map_err(damaged)?;
    expect_ephemeral_checks(&walk, &prior);
    let applier = Applier {
        walk: &walk,
        prior: &prior,
        changes: &changes,
        working_state,
        instance_scopes: Mutex::default(),
        deposed: Mutex::default(),
    };

    let own = graph.vertices.len();
    let matters = |id: &usize| match &graph.vertices[*id] {
        _ if is_destroying => false,
        _ if graph.resource(*id).is_some_and(DeclaredResource::is_ephemeral) => false,
        vertex if vertex.module_index == 0 && matches!(vertex.node, VertexKind::Output(_)) => true,
        vertex => saved_plan.mode == PlanMode::Normal && check_kind(&vertex.node).is_some(),
    };
    let work = tasks
        .iter()
        .enumerate()
        .filter(|(_, task)| !matches!(*task, ObjectTask::Wait))
        .map(|(at, _)| own + at);
    let roots = Vec::from_iter(targets.roots(&graph).into_iter().filter(matters).chain(work));
    working_state.count(|counts| {
        counts.imported = changes.values().filter(|change| change.importing.is_some()).count()
    });
    let open = |id| match graph.resource(id) {
        Some(declared) if is_destroying || declared.is_ephemeral() => {
            walk.load_instances(declared, &prior)
        }
        Some(declared) => applier.expand(declared),
        None if id < own => Ok(()),
        None => match tasks[id - own] {
            ObjectTask::CreateOrUpdate(object_address) => applier.create_or_update(
                object_address,
                &changes[object_address],
                creates_before_destroy[id],
            ),
            ObjectTask::Destroy(object_address) => {
                applier.destroy(object_address, &changes[object_address])
            }
            ObjectTask::Wait => Ok(()),
        },
    };
    let outcome = context.supervise(&closure(&needs, roots.iter().copied()), || {
        walk.visit(&needs, roots, |id| open(id).map(|()| Vec::new()))
    });
    working_state.edit(|state| {
        crate::plan::store_outputs(&walk, state, |value| Some(value.with_unknowns_as(Value::null)));
        if targets.is_whole() {
            state
                .outputs
                .retain(|name, _| !is_destroying && graph.module(0).outputs.contains_key(name));
        }
        if saved_plan.mode != PlanMode::RefreshOnly {
            state.checks = walk.checks.results(&graph);
        }
    });
    pool.ephemerals.close_after(outcome, control)
}

/// An ephemeral resource is opened only if a change needs it. Otherwise the results of its conditions
/// are unknown, for the instances that the plan found.
fn expect_ephemeral_checks(walk: &GraphWalk, prior: &State) {
    for declared in walk.graph.resources().filter(|it| it.is_ephemeral() && it.has_conditions()) {
        let name = walk.graph.name(declared.id);
        let planned = prior.checks.iter().find(|check| check.config_addr == name);
        if let Some(objects) = planned.and_then(|check| check.objects.as_ref()) {
            walk.checks.expect(declared.id, objects.iter().map(|it| it.object_addr.clone()));
        }
    }
}

impl Applier<'_> {
    /// Finds the instances of a resource block. Each starts with its planned value, or with its
    /// stored value if it does not change.
    fn expand(&self, declared: &DeclaredResource) -> EngineResult {
        for (instance, frame, key_data) in self.walk.expand(declared)? {
            let object_address = ObjectAddress::from(instance);
            let value = match self
                .changes
                .get(&object_address)
                .filter(|change| change.action != ChangeAction::NoOp)
            {
                Some(change) => Some(change.resource_type.block.mark(&change.after)),
                // An object outside the targets may not fit its schema. It stays unknown, as in the
                // plan.
                None => self.working_state.get(&object_address).and_then(|record| {
                    self.walk.value_in(declared, &object_address.instance, &record).ok()
                }),
            };
            if let Some(value) = value {
                frame.set_instance(declared.id, &key_data.key, value);
            }
            locked(&self.instance_scopes).insert(object_address.instance, (frame, key_data));
        }
        Ok(())
    }
}
