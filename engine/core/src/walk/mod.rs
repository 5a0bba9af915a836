//! One walk of the graph, with the values that it has found so far.

mod conditions;
pub mod console;
mod frame;
mod prevent_destroy;
mod repetition;
mod scope;
mod values;

use std::collections::BTreeMap;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use frame::ModuleFrame;
pub use scope::EvalScope;
use sluice_engine_module::EvalEnvironment;
use sluice_engine_module::address::{Instance, ModulePath};
use sluice_engine_state::{State, StateObject};
use sluice_engine_syntax::Diagnostic;
use sluice_engine_value::{Text, Value};

use crate::checks::CheckCollector;
use crate::graph::schedule::{VertexJob, visit};
use crate::graph::topology::closure;
use crate::graph::{DeclaredResource, DependencyGraph, VertexId};
use crate::object::value_without_upgrade;
use crate::pool::ProviderPool;
use crate::repetition::{Expansion, RepetitionData};
use crate::{EngineResult, LoadedProject, OperationControl, VariableValues};

const POLL_INTERVAL: Duration = Duration::from_millis(100);

/// What a walk is for, which decides how variables and failed conditions are treated.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WalkOperation {
    /// Variables and resources are unknown, and no provider is configured.
    Validate,
    Plan,
    /// A plan or an apply in which a failed condition is only a warning.
    Refresh,
    Apply,
    /// Resources have the values in the state.
    Destroy,
}

/// What the walks of one operation share.
#[derive(Clone, Copy)]
pub struct WalkContext<'a> {
    pub project: &'a LoadedProject,
    pub graph: &'a DependencyGraph<'a>,
    pub pool: &'a ProviderPool<'a>,
    pub control: &'a OperationControl,
    pub variables: &'a VariableValues,
    pub planned_at: &'a str,
}

/// One walk of the graph, with the values that it has computed so far.
pub struct GraphWalk<'a> {
    context: WalkContext<'a>,
    pub operation: WalkOperation,
    eval_env: EvalEnvironment,
    /// The instances of each module, by its index in the tree.
    frames: Vec<OnceLock<BTreeMap<ModulePath, Arc<ModuleFrame>>>>,
    pub checks: CheckCollector,
    /// In an apply, the root outputs that the plan knew. They keep the value that was approved.
    pub planned_outputs: BTreeMap<Text, Value>,
}

impl<'a> std::ops::Deref for GraphWalk<'a> {
    type Target = WalkContext<'a>;

    fn deref(&self) -> &WalkContext<'a> {
        &self.context
    }
}

impl<'a> WalkContext<'a> {
    pub fn new_walk(self, operation: WalkOperation, is_applying: bool) -> GraphWalk<'a> {
        let mut eval_env = EvalEnvironment { is_applying, ..self.project.eval_env.clone() };
        eval_env.host.is_planning = !is_applying;
        eval_env.host.planned_at = Some(self.planned_at.to_owned());
        let frames = self.graph.modules.iter().map(|_| OnceLock::new()).collect();
        GraphWalk {
            context: self,
            operation,
            eval_env,
            frames,
            checks: CheckCollector::default(),
            planned_outputs: BTreeMap::new(),
        }
    }

    /// Runs `work`. Meanwhile it starts the providers among `wanted`, reports slow work, renews
    /// ephemeral resources, and passes a stop request on to the providers.
    pub fn supervise<T>(&self, wanted: &[bool], work: impl FnOnce() -> T) -> T {
        self.supervise_with(wanted, || {}, work)
    }

    /// The same, and calls `on_poll` several times a second.
    pub fn supervise_with<T>(
        &self,
        wanted: &[bool],
        on_poll: impl Fn() + Send,
        work: impl FnOnce() -> T,
    ) -> T {
        std::thread::scope(|scope| {
            for (address, _) in self.graph.providers.iter().filter(|&(_, id)| wanted[*id]) {
                scope.spawn(|| self.pool.get(address).map(drop));
            }
            let (_alive, ended) = channel::<()>();
            scope.spawn(move || {
                let mut is_interrupted = false;
                while ended.recv_timeout(POLL_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    self.control.report_slow_work();
                    self.pool.ephemerals.renew(self.control);
                    on_poll();
                    if self.control.is_stopping() && !std::mem::replace(&mut is_interrupted, true) {
                        self.pool.interrupt();
                    }
                }
            });
            work()
        })
    }
}

impl<'a> GraphWalk<'a> {
    /// Visits `roots` and the vertices that they need. `open` is called for resources, and for the
    /// vertices that the caller has added to those of the graph.
    pub fn visit<'j>(
        &self,
        needs: &[Vec<VertexId>],
        roots: impl IntoIterator<Item = VertexId>,
        open: impl Fn(VertexId) -> EngineResult<Vec<VertexJob<'j>>> + Sync,
    ) -> EngineResult {
        visit(needs, &closure(needs, roots), self.control, |id| {
            if self.graph.invalid_vertices.contains(&id) {
                // This vertex's errors are reported already. Failing it skips its dependents.
                Err(Vec::new())
            } else if id < self.graph.vertices.len() && self.graph.block(id).is_none() {
                self.evaluate(id).map(|()| Vec::new())
            } else {
                open(id)
            }
        })
    }

    /// The instances of a module.
    pub fn frames(&self, module_index: usize) -> impl Iterator<Item = &Arc<ModuleFrame>> {
        self.frames[module_index].get().into_iter().flat_map(BTreeMap::values)
    }

    pub fn frame(&self, path: &ModulePath) -> Option<&Arc<ModuleFrame>> {
        self.frames[self.graph.tree.find(path.iter().map(|(name, _)| name))?].get()?.get(path)
    }

    /// The instances of a resource block, in all instances of its module.
    pub fn expand(
        &self,
        declared: &DeclaredResource,
    ) -> EngineResult<Vec<(Instance, Arc<ModuleFrame>, RepetitionData)>> {
        let mut all = Vec::new();
        for frame in self.frames(self.graph.vertices[declared.id].module_index) {
            let (expansion, members) = self.scope(frame).repeat(&declared.block.repetition)?;
            frame.declare_resource(
                declared.id,
                expansion,
                declared.subject.resource_type.block.ty.clone(),
            );
            all.extend(members.into_iter().map(|key_data| {
                let module = frame.path.clone();
                let resource = declared.block.name.clone();
                (Instance { module, resource, key: key_data.key.clone() }, frame.clone(), key_data)
            }));
        }
        if declared.has_conditions() {
            self.checks
                .expect(declared.id, all.iter().map(|(instance, _, _)| instance.to_string()));
        }
        Ok(all)
    }

    pub fn value_in(
        &self,
        declared: &DeclaredResource,
        instance: &Instance,
        record: &StateObject,
    ) -> EngineResult<Value> {
        let resource_type = &declared.subject.resource_type;
        Ok(value_without_upgrade(record, resource_type)
            .map(|value| resource_type.block.mark(&value))
            .map_err(|why| {
                Diagnostic::error("Unreadable object in the state", format!("{instance}: {why}."))
                    .at(declared.block.span)
            })?)
    }

    /// Gives a resource block the instances that `state` has, without evaluating the block. No state
    /// holds an ephemeral resource, so that is opened.
    pub fn load_instances(&self, declared: &DeclaredResource, state: &State) -> EngineResult {
        if declared.is_ephemeral() {
            return self.open_ephemeral_block(declared);
        }
        for frame in self.frames(self.graph.vertices[declared.id].module_index) {
            frame.declare_resource(
                declared.id,
                Expansion::of(&declared.block.repetition),
                declared.subject.resource_type.block.ty.clone(),
            );
            let first = Instance { module: frame.path.clone(), ..declared.address.clone() };
            let own =
                state.objects.range(sluice_engine_state::ObjectAddress::from(first.clone())..);
            let own = own.take_while(|(object_address, _)| {
                object_address.instance.module == first.module
                    && object_address.instance.resource == first.resource
            });
            for (object_address, record) in
                own.filter(|(object_address, _)| object_address.deposed.is_none())
            {
                frame.set_instance(
                    declared.id,
                    &object_address.instance.key,
                    self.value_in(declared, &object_address.instance, record)?,
                );
            }
        }
        Ok(())
    }

    /// The value of a root output, if the walk reached it.
    pub fn output(&self, id: VertexId) -> Option<Value> {
        self.frames(0).next()?.value(id)
    }
}
