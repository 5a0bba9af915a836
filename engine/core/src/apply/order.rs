//! The order of an apply.
//!
//! A resource is created or updated after the resources that it refers to. Objects are destroyed in
//! the reverse order of their dependencies in the state. If B depends on A, the order is: destroy
//! B, destroy A, create A, create B. An object with `create_before_destroy` is instead destroyed
//! after the creations and updates that would have waited for it.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use sluice_engine_module::address::{Key, ModulePath};
use sluice_engine_state::{ObjectAddress, ProviderAddress, State};
use sluice_engine_syntax::Diagnostic;
use sluice_engine_value::Text;

use crate::graph::topology::{closure, sort};
use crate::graph::{DependencyGraph, EdgeKind, VertexId, VertexKind, cycle_error};
use crate::{ChangeAction, EngineResult, PlanMode, ResourceChange};

#[derive(Clone, Copy)]
pub enum ObjectTask<'a> {
    CreateOrUpdate(&'a ObjectAddress),
    Destroy(&'a ObjectAddress),
    /// A barrier between two groups of tasks, which saves an edge for each pair of their tasks.
    Wait,
}

/// The graph of an apply. Its tasks are numbered as vertices, after the configuration's own.
pub struct ApplyOrder<'a> {
    pub needs: Vec<Vec<VertexId>>,
    pub tasks: Vec<ObjectTask<'a>>,
    /// For each vertex, whether it has `create_before_destroy` or is needed by a task that has.
    pub creates_before_destroy: Vec<bool>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum TaskRole {
    CreateOrUpdate,
    DestroyFirst,
    DestroyLast,
}

/// The tasks of one resource block that have the same place in the order.
struct TaskGroup<'a> {
    role: TaskRole,
    dependencies: &'a Arc<[Text]>,
    provider: &'a ProviderAddress,
    /// The barrier that every task of the group needs. The barrier `end` needs all of the tasks.
    start: VertexId,
    end: VertexId,
}

/// The groups of tasks, by resource block and then by module instance. The key `None` stands for
/// all instances of the module.
type TaskGroups<'a> =
    BTreeMap<String, (ModulePath, BTreeMap<Option<&'a ModulePath>, Vec<TaskGroup<'a>>>)>;

/// Checks that the changes can be ordered, so that a plan that could not be applied fails already
/// as a plan.
pub fn check_order(
    graph: &DependencyGraph,
    changes: &BTreeMap<ObjectAddress, ResourceChange>,
    prior: &State,
    mode: PlanMode,
) -> EngineResult {
    if changes.values().any(|change| change.action.deletes()) {
        ApplyOrder::new(graph, changes, prior, mode).map(drop)
    } else {
        Ok(())
    }
}

impl<'a> ApplyOrder<'a> {
    pub fn new(
        graph: &'a DependencyGraph,
        changes: &'a BTreeMap<ObjectAddress, ResourceChange>,
        prior: &'a State,
        mode: PlanMode,
    ) -> EngineResult<Self> {
        let mut order = Self {
            needs: vec![Vec::new(); graph.vertices.len()],
            tasks: Vec::new(),
            creates_before_destroy: Vec::new(),
        };
        let mut groups = TaskGroups::new();
        let mut create_update_tasks = HashMap::<_, BTreeMap<&Key, Vec<VertexId>>>::new();
        let mut create_before_destroy_roots = Vec::new();
        let mut last_create_update = None;
        let has_deletes = changes.values().any(|change| change.action.deletes());
        for (object_address, change) in changes {
            let mismatch = || {
                Diagnostic::error(
                    "The plan is damaged",
                    format!("{object_address} does not fit the configuration. Plan again."),
                )
            };
            let provider = *graph.providers.get(&change.provider).ok_or_else(mismatch)?;
            let declared = graph.declared(&object_address.instance);
            let stored =
                prior.current(&object_address.instance).or(prior.objects.get(object_address));
            let mut join = |order: &mut Self, id, role| {
                let dependencies = stored
                    .map(|record| &record.dependencies)
                    .or(declared.map(|declared| &declared.dependencies));
                if let Some(dependencies) = dependencies.filter(|_| has_deletes) {
                    order.join(
                        &mut groups,
                        object_address,
                        id,
                        TaskGroup {
                            role,
                            dependencies,
                            provider: &change.provider,
                            start: 0,
                            end: 0,
                        },
                    );
                }
            };
            if change.action.keeps_object() {
                let declared = declared.ok_or_else(mismatch)?;
                if change.action != ChangeAction::NoOp || declared.has_conditions() {
                    let id =
                        order.add(ObjectTask::CreateOrUpdate(object_address), vec![declared.id]);
                    create_update_tasks
                        .entry(declared.id)
                        .or_default()
                        .entry(&object_address.instance.key)
                        .or_default()
                        .push(id);
                    create_before_destroy_roots.extend(
                        (declared.has_create_before_destroy()
                            || change.action == ChangeAction::CreateThenDelete)
                            .then_some(id),
                    );
                    if change.action != ChangeAction::NoOp {
                        order.needs[id].push(provider);
                        join(&mut order, id, TaskRole::CreateOrUpdate);
                        last_create_update = Some((&object_address.instance, id));
                    }
                }
            }
            if change.action.forgets() {
                let id = order.add(ObjectTask::Destroy(object_address), Vec::new());
                if let Some((_, create)) =
                    last_create_update.filter(|_| change.action.keeps_object())
                {
                    order.needs[create].push(id);
                }
            } else if change.action.deletes() {
                let id = order.add(ObjectTask::Destroy(object_address), vec![provider]);
                let is_last = object_address.deposed.is_some()
                    || change.action == ChangeAction::CreateThenDelete
                    || stored.is_some_and(|record| record.create_before_destroy);
                join(
                    &mut order,
                    id,
                    if is_last { TaskRole::DestroyLast } else { TaskRole::DestroyFirst },
                );
                if let Some((_, create_or_update)) =
                    last_create_update.filter(|&(instance, _)| *instance == object_address.instance)
                {
                    if is_last {
                        order.needs[id].push(create_or_update)
                    } else {
                        order.needs[create_or_update].push(id)
                    }
                }
            }
        }
        order.follow_references(graph, &create_update_tasks, mode);
        order.creates_before_destroy = closure(&order.needs, create_before_destroy_roots);
        order.follow_dependencies(graph, &groups);
        let name =
            |id: VertexId| match id.checked_sub(graph.vertices.len()).map(|at| order.tasks[at]) {
                None => graph.name(id),
                Some(ObjectTask::CreateOrUpdate(object_address)) => object_address.to_string(),
                Some(ObjectTask::Destroy(object_address)) => format!("{object_address} (destroy)"),
                Some(ObjectTask::Wait) => String::new(),
            };
        sort(&order.needs).map_err(|cycle| cycle_error(cycle.into_iter().map(name)))?;
        Ok(order)
    }

    fn add(&mut self, task: ObjectTask<'a>, needs: Vec<VertexId>) -> VertexId {
        self.tasks.push(task);
        self.needs.push(needs);
        self.needs.len() - 1
    }

    fn join(
        &mut self,
        groups: &mut TaskGroups<'a>,
        object_address: &'a ObjectAddress,
        id: VertexId,
        template: TaskGroup<'a>,
    ) {
        let block = object_address.instance.block();
        let (_, scopes) =
            groups.entry(block.to_string()).or_insert((block.module, BTreeMap::new()));
        for scope in [None, Some(&object_address.instance.module)] {
            let all = scopes.entry(scope).or_default();
            let index = all
                .iter()
                .position(|group| {
                    group.role == template.role && group.dependencies == template.dependencies
                })
                .unwrap_or_else(|| {
                    all.push(TaskGroup {
                        start: self.add(ObjectTask::Wait, Vec::new()),
                        end: self.add(ObjectTask::Wait, Vec::new()),
                        ..template
                    });
                    all.len() - 1
                });
            self.needs[id].push(all[index].start);
            self.needs[all[index].end].push(id);
        }
    }

    /// Adds the edges that the configuration's references call for. A resource's own vertex only
    /// finds its instances, so a reference also waits for the tasks of those instances.
    fn follow_references(
        &mut self,
        graph: &DependencyGraph,
        create_update_tasks: &HashMap<VertexId, BTreeMap<&Key, Vec<VertexId>>>,
        mode: PlanMode,
    ) {
        let mut done = HashMap::new();
        for declared in graph.resources() {
            let tasks = create_update_tasks
                .get(&declared.id)
                .into_iter()
                .flat_map(BTreeMap::values)
                .flatten();
            done.insert(
                declared.id,
                self.add(ObjectTask::Wait, tasks.copied().chain([declared.id]).collect()),
            );
        }
        for (id, vertex) in graph.vertices.iter().enumerate() {
            for need in vertex.needs.iter().filter(|need| need.cause != EdgeKind::Import) {
                let named =
                    need.key.as_ref().and_then(|key| create_update_tasks.get(&need.on)?.get(key));
                // An ephemeral resource has no tasks, and is opened at its own vertex.
                match (
                    graph.resource(id).filter(|own| !own.is_ephemeral()),
                    &graph.vertices[need.on].node,
                ) {
                    (Some(own), VertexKind::Provider(address, ..)) if own.uses(address) => {}
                    (Some(_), _)
                        if mode == PlanMode::Destroy && need.cause != EdgeKind::Structure => {}
                    _ => match named {
                        Some(tasks) => self.needs[id].extend(tasks),
                        None => self.needs[id].push(done.get(&need.on).copied().unwrap_or(need.on)),
                    },
                }
            }
        }
        // A check's data source is read last, so that it sees what the apply has changed.
        let (checked, others): (Vec<_>, Vec<_>) =
            graph.resources().partition(|declared| declared.block.check.is_some());
        let is_late = closure(&reversed(&self.needs), checked.iter().map(|data| data.id));
        let early = others
            .iter()
            .filter(|declared| !is_late[declared.id])
            .filter_map(|declared| create_update_tasks.get(&declared.id));
        let all_applied = self
            .add(ObjectTask::Wait, early.flat_map(BTreeMap::values).flatten().copied().collect());
        for data in checked.iter() {
            self.needs[data.id].push(all_applied);
        }
    }

    /// Adds the edges that the dependencies in the state call for.
    fn follow_dependencies(&mut self, graph: &DependencyGraph, groups: &TaskGroups) {
        let mut possibly_cyclic = Vec::new();
        let is_derived = |provider| {
            let sources = closure(&graph.edges(), [graph.providers[provider]]);
            graph.resources().any(|declared| sources[declared.id])
        };
        let mut derived = HashMap::new();
        for (module, scopes) in groups.values() {
            for (scope, dependent) in
                scopes.iter().flat_map(|(scope, all)| all.iter().map(move |group| (scope, group)))
            {
                let others = dependent.dependencies.iter().filter_map(|name| groups.get(&**name));
                // Different instances of one module never depend on each other.
                let others = others.filter(|other| (other.0 == *module) == scope.is_some());
                for dependency in others.filter_map(|other| other.1.get(scope)).flatten() {
                    let (first, then) = match (dependent.role, dependency.role) {
                        (TaskRole::CreateOrUpdate, TaskRole::CreateOrUpdate) => continue,
                        (TaskRole::CreateOrUpdate, TaskRole::DestroyFirst)
                        | (TaskRole::DestroyLast, TaskRole::CreateOrUpdate) => {
                            (dependency, dependent)
                        }
                        _ => (dependent, dependency),
                    };
                    let may_cycle = dependent.role != TaskRole::CreateOrUpdate
                        && first.provider != then.provider
                        && *derived
                            .entry(first.provider)
                            .or_insert_with(|| is_derived(first.provider));
                    if may_cycle {
                        possibly_cyclic.push((first.end, then.start))
                    } else {
                        self.needs[then.start].push(first.end)
                    }
                }
            }
        }
        // A provider that is configured from a resource cannot also come before that resource.
        for (first, then) in possibly_cyclic {
            if !closure(&self.needs, [first])[then] {
                self.needs[then].push(first);
            }
        }
    }
}

fn reversed(needs: &[Vec<VertexId>]) -> Vec<Vec<VertexId>> {
    crate::graph::topology::dependents(needs, &vec![true; needs.len()])
}
