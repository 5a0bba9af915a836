//! The scope of the console: the root module, with its resources as the state has them.

use std::collections::HashSet;

use sluice_engine_eval::{Diagnostics, evaluate};
use sluice_engine_module::Repetition;
use sluice_engine_module::address::{Key, ModulePath, ResourceName};
use sluice_engine_state::State;
use sluice_engine_syntax::{Expr, ExprKind};
use sluice_engine_value::Value;

use super::{EvalScope, GraphWalk, WalkContext, WalkOperation};
use crate::graph::{DeclaredResource, DependencyGraph, VertexId, VertexKind};
use crate::pool::ProviderPool;
use crate::repetition::Expansion;
use crate::{EngineResult, LoadedProject, OperationControl, VariableValues, fail_if_any};

pub struct ConsoleScope<'a> {
    scope: EvalScope<'a>,
    /// The errors of the configuration. A value that has one, or depends on one, is unknown.
    pub errors: Diagnostics,
}

impl ConsoleScope<'_> {
    /// Evaluates the configuration, and calls `work` with the scope. No provider is configured, and
    /// one is started only if its function is called.
    pub fn with<T>(
        project: &LoadedProject,
        variables: &VariableValues,
        state: &State,
        control: &OperationControl,
        work: impl FnOnce(&ConsoleScope) -> T,
    ) -> EngineResult<T> {
        let (graph, mut errors) =
            DependencyGraph::with_errors(project, &State::default(), &|_| false, &|_| {})?;
        let pool = ProviderPool::new(project);
        let context =
            WalkContext { project, graph: &graph, pool: &pool, control, variables, planned_at: "" };
        // Unlike a plan, the console gives `timestamp()` and its like their values.
        let eval_env = project.eval_env.clone();
        let walk = GraphWalk { eval_env, ..context.new_walk(WalkOperation::Plan, false) };
        let stored = HashSet::from_iter(
            state.objects.keys().map(|it| (&it.instance.module, &it.instance.resource)),
        );
        let roots = (0..graph.vertices.len()).filter(|id| is_evaluated(&graph, *id));
        let outcome = walk.visit(&needs(&graph), roots, |id| {
            graph.resource(id).map_or(Ok(()), |declared| load(&walk, declared, state, &stored))?;
            Ok(Vec::new())
        });
        errors.extend(outcome.err().into_iter().flatten());
        let Some(root) = walk.frames(0).next() else { return Err(errors) };
        Ok(work(&ConsoleScope { scope: walk.scope(root), errors }))
    }

    /// Every reference must be declared, even one that the evaluation never reaches.
    pub fn evaluate(&self, expr: &Expr) -> EngineResult<Value> {
        let mut errors = Vec::new();
        expr.visit_uses(&mut Vec::new(), &mut |used| {
            if let ExprKind::Reference(root, steps) = &used.kind {
                errors.extend(self.scope.walk.graph.module(0).find(root, steps, used.span).err());
            }
        });
        fail_if_any(errors).and_then(|()| evaluate(expr, &self.scope))
    }
}

fn is_evaluated(graph: &DependencyGraph, id: VertexId) -> bool {
    !matches!(graph.vertices[id].node, VertexKind::Provider(..) | VertexKind::Check(_))
}

/// The graph's edges. A resource needs only its module, since its block is not evaluated.
fn needs(graph: &DependencyGraph) -> Vec<Vec<VertexId>> {
    let mut needs = graph.edges();
    for (id, needs) in needs.iter_mut().enumerate() {
        match graph.resource(id) {
            Some(_) => *needs = vec![graph.modules[graph.vertices[id].module_index].start],
            None => needs.retain(|need| is_evaluated(graph, *need)),
        }
    }
    needs
}

/// Gives a block its instances from the state. Where the state has none, the block is unknown.
fn load(
    walk: &GraphWalk,
    declared: &DeclaredResource,
    state: &State,
    stored: &HashSet<(&ModulePath, &ResourceName)>,
) -> EngineResult {
    if !declared.is_ephemeral() {
        walk.load_instances(declared, state)?;
    }
    let schema = &declared.subject.resource_type.block;
    let frames = walk.frames(walk.graph.vertices[declared.id].module_index);
    for frame in frames.filter(|frame| !stored.contains(&(&frame.path, &declared.block.name))) {
        let expansion = match declared.block.repetition {
            Repetition::Count(_) | Repetition::ForEach(_) => Expansion::Open,
            Repetition::Once | Repetition::Enabled(_) => Expansion::Single,
        };
        frame.declare_resource(declared.id, expansion, schema.ty.clone());
        // An object that is unknown as a whole could not show which of its attributes are sensitive.
        let fields =
            schema.fields.iter().map(|it| (it.name.clone(), Value::unknown(it.ty.clone())));
        let marked = schema.mark(&Value::object(fields));
        if matches!(declared.block.repetition, Repetition::Once) && !marked.deep_marks().is_empty()
        {
            frame.set_instance(declared.id, &Key::None, marked);
        }
    }
    Ok(())
}
