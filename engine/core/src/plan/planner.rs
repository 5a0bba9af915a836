//! One walk of the graph that plans each resource.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::{Arc, Mutex};

use sluice_engine_module::address::{Instance, Mode, ModulePath};
use sluice_engine_state::{ObjectAddress, State, StateObject};
use sluice_engine_syntax::Diagnostic;

use super::PlanInputs;
use super::preview::Preview;
use super::reads::{Found, Request};
use crate::graph::schedule::VertexJob;
use crate::graph::topology::closure;
use crate::graph::{DeclaredResource, VertexId};
use crate::instance_op::InstanceOp;
use crate::walk::GraphWalk;
use crate::{ChangeAction, EngineResult, PlanMode, ResourceChange, locked};

pub(super) struct Planner<'a> {
    inputs: &'a PlanInputs<'a>,
    pub walk: &'a GraphWalk<'a>,
    /// Set if this walk makes the quick preview.
    pub preview: Option<Preview<'a>>,
    /// The objects of the old state, by their resource block.
    stored: BTreeMap<Instance, Vec<&'a ObjectAddress>>,
    /// For each vertex, whether it has `create_before_destroy` or is needed by a resource in the
    /// plan that has.
    pub creates_before_destroy: Vec<bool>,
    pub draft: Mutex<PlanDraft>,
}

impl<'a> std::ops::Deref for Planner<'a> {
    type Target = PlanInputs<'a>;

    fn deref(&self) -> &PlanInputs<'a> {
        self.inputs
    }
}

/// The parts of a plan that the threads of the walk fill in.
#[derive(Default)]
pub struct PlanDraft {
    pub state: State,
    pub changes: BTreeMap<ObjectAddress, ResourceChange>,
    pub drift: BTreeMap<ObjectAddress, ResourceChange>,
    /// For each resource block, the module instances in which it has a pending change.
    pub pending: HashMap<VertexId, HashSet<ModulePath>>,
    /// The resource blocks of which the provider has validated an instance.
    pub validated: HashSet<VertexId>,
    /// The instances that the configuration has.
    pub declared: HashSet<Instance>,
}

impl<'a> Planner<'a> {
    pub fn new(walk: &'a GraphWalk, inputs: &'a PlanInputs, preview: Option<Preview<'a>>) -> Self {
        let mut stored = BTreeMap::<_, Vec<_>>::new();
        for object_address in inputs.old.objects.keys() {
            stored.entry(object_address.instance.block()).or_default().push(object_address);
        }
        let draft = Mutex::new(PlanDraft { state: inputs.old.clone(), ..PlanDraft::default() });
        let create_before_destroy_roots = inputs.roots.iter().copied().filter(|id| {
            walk.graph.resource(*id).is_some_and(DeclaredResource::has_create_before_destroy)
        });
        let creates_before_destroy = closure(&walk.graph.edges(), create_before_destroy_roots);
        Self { inputs, walk, preview, stored, creates_before_destroy, draft }
    }

    /// `on_configured` is given the index of each of `providers` once that is configured.
    pub fn walk_graph(
        &self,
        providers: &[VertexId],
        on_configured: &(dyn Fn(usize) + Sync),
    ) -> EngineResult<PlanDraft> {
        let graph = self.walk.graph;
        let mut needs = graph.edges();
        needs.extend(providers.iter().map(|id| vec![*id]));
        let roots = self.roots.iter().copied().chain(graph.vertices.len()..needs.len());
        let has_nothing_to_refresh = self.options.mode == PlanMode::Destroy
            && (self.options.skips_refresh || self.old.is_empty());
        self.walk.visit(&needs, roots.filter(|_| !has_nothing_to_refresh), |id| {
            match (graph.resource(id), graph.block(id)) {
                (Some(declared), _) => self.open(declared),
                (None, Some(block)) => Ok(self.orphans(block, &HashSet::new())),
                (None, None) => {
                    on_configured(id - graph.vertices.len());
                    Ok(Vec::new())
                }
            }
        })?;
        Ok(std::mem::take(&mut *locked(&self.draft)))
    }

    pub fn read(&self, op: &InstanceOp, request: Request) -> EngineResult<Found> {
        self.reads.get(op, request, self.preview.is_some())
    }

    /// Notes for later previews that `record` matches `config`. A preview has not checked that.
    pub fn remember(
        &self,
        declared: &DeclaredResource,
        config: &sluice_engine_value::Value,
        record: &StateObject,
    ) {
        if self.preview.is_none() {
            self.walk.remember(declared, config, record);
        }
    }

    /// Tells which instances of `block` the plan includes: all of them, unless a target or an
    /// exclusion names the block.
    fn wants(&self, block: &Instance) -> impl Fn(&Instance) -> bool {
        let targets = &self.options.targets;
        let is_narrowed = targets.narrow(block);
        move |instance| !is_narrowed || targets.include(instance)
    }

    fn orphans(&self, block: &Instance, present: &HashSet<Instance>) -> Vec<VertexJob<'_>> {
        let stored = self.stored.get(block).into_iter().flatten();
        let is_wanted = self.wants(block);
        let left = stored.filter(|object_address| match object_address.deposed {
            // Nothing depends on a deposed object, so it is planned only if a target includes it.
            Some(_) => self.options.targets.include(&object_address.instance),
            None => {
                !present.contains(&object_address.instance) && is_wanted(&object_address.instance)
            }
        });
        left.map(|object_address| -> VertexJob {
            Box::new(move || self.plan_orphan(object_address))
        })
        .collect()
    }

    fn open<'j>(&'j self, declared: &'j DeclaredResource) -> EngineResult<Vec<VertexJob<'j>>> {
        let instances = self.walk.expand(declared)?;
        let is_wanted = self.wants(&declared.address);
        if let Some(span) = declared.unsupported_meta.filter(|_| !instances.is_empty()) {
            let detail =
                format!("{} takes no provider_meta. Remove this block.", declared.provider.source);
            return Err(Diagnostic::error("Unsupported provider_meta", detail).at(span).into());
        }
        let present =
            HashSet::<_>::from_iter(instances.iter().map(|(instance, _, _)| instance.clone()));
        let mut imports = self.imports(declared, &present)?;
        let mut jobs = self.orphans(&declared.address, &present);
        for (instance, frame, key_data) in instances {
            if !is_wanted(&instance) {
                let value = self
                    .old
                    .current(&instance)
                    .and_then(|record| self.walk.value_in(declared, &instance, record).ok());
                if let Some(value) = value {
                    frame.set_instance(declared.id, &instance.key, value);
                }
                continue;
            }
            let import = imports.remove(&instance);
            jobs.push(Box::new(move || {
                if self.preview.as_ref().is_some_and(|preview| (preview.is_overtaken)()) {
                    return Err(Vec::new());
                }
                let scope = self.walk.scope(&frame).of(&key_data);
                match instance.resource.mode {
                    Mode::Managed => self.managed(declared, scope, &instance, import),
                    Mode::Data => self.data(declared, scope, &instance),
                    Mode::Ephemeral => self.ephemeral(declared, scope, &instance),
                }
            }));
        }
        locked(&self.draft).declared.extend(present);
        Ok(jobs)
    }

    pub fn store(&self, object_address: &ObjectAddress, record: Option<Arc<StateObject>>) {
        let objects = &mut locked(&self.draft).state.objects;
        match record {
            Some(record) => objects.insert(object_address.clone(), record),
            None => objects.remove(object_address),
        };
    }

    pub fn add(&self, object_address: ObjectAddress, change: ResourceChange) {
        let graph = self.walk.graph;
        let mut draft = locked(&self.draft);
        let id = || {
            graph
                .declared(&object_address.instance)
                .map(|declared| declared.id)
                .or_else(|| graph.orphans.get(&object_address.instance.block()).copied())
        };
        if let Some(id) = (change.action != ChangeAction::NoOp).then(id).flatten() {
            draft.pending.entry(id).or_default().insert(object_address.instance.module.clone());
        }
        draft.changes.insert(object_address, change);
    }
}
