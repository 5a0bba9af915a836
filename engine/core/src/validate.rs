//! Checking a configuration for any values of its variables.

use std::collections::BTreeMap;
use std::sync::Mutex;

use sluice_engine_eval::Diagnostics;
use sluice_engine_module::IgnoreChanges;
use sluice_engine_state::State;
use sluice_engine_syntax::Diagnostic;
use sluice_engine_value::{PathStep, Value};

use crate::graph::schedule::visit;
use crate::graph::targets::Targets;
use crate::graph::topology::closure;
use crate::graph::{DeclaredResource, DependencyGraph, Edge, VertexId, VertexKind};
use crate::instance_op::{InstanceOp, report_diagnostics};
use crate::pool::ProviderPool;
use crate::walk::{GraphWalk, WalkContext, WalkOperation};
use crate::{EngineResult, LoadedProject, OperationControl, all, fail_if_any, locked};

/// Each resource block's arguments, as far as they are known without any input.
pub type ResourceConfigs = BTreeMap<VertexId, Value>;

pub fn validate(project: &LoadedProject, control: &OperationControl) -> EngineResult {
    validate_with_warnings(project, control, &|warning| control.warn(warning))
}

/// Adds to `errors` what a full validation finds, since a plan stops at the first kind of check
/// that fails.
pub fn with_other_errors(
    mut errors: Diagnostics,
    project: &LoadedProject,
    control: &OperationControl,
) -> Diagnostics {
    let mut others = validate_with_warnings(project, control, &|_| {}).err().unwrap_or_default();
    others.retain(|error| !errors.contains(error));
    errors.extend(others);
    errors.sort_by_key(|error| error.span);
    errors
}

fn validate_with_warnings(
    project: &LoadedProject,
    control: &OperationControl,
    warn: &dyn Fn(Diagnostic),
) -> EngineResult {
    let (graph, block_errors) =
        DependencyGraph::with_errors(project, &State::default(), &|_| false, warn)?;
    let pool = ProviderPool::new(project);
    let context = WalkContext {
        project,
        graph: &graph,
        pool: &pool,
        control,
        variables: &BTreeMap::new(),
        planned_at: "1970-01-01T00:00:00Z",
    };
    let walk = context.new_walk(WalkOperation::Validate, false);
    let wanted = closure(&graph.edges(), Targets::default().roots(&graph));
    context.supervise(&wanted, || {
        let blocks = walk_blocks(&walk, &|declared, config| {
            validate_with_provider(&walk, declared, &config)
        });
        let providers =
            (0..wanted.len()).filter(|id| wanted[*id] && !graph.invalid_vertices.contains(id));
        let mut errors = block_errors;
        for error in all([blocks, all(providers.map(|id| check_provider(&walk, id)))])
            .err()
            .into_iter()
            .flatten()
        {
            if !errors.contains(&error) {
                errors.push(error);
            }
        }
        errors.sort_by_key(|error| error.span);
        fail_if_any(errors)
    })
}

/// Validates all that needs no provider, and returns the arguments that providers still have to
/// validate.
pub fn evaluate(walk: &GraphWalk) -> EngineResult<ResourceConfigs> {
    let configs = Mutex::new(ResourceConfigs::new());
    walk_blocks(walk, &|declared, config| {
        locked(&configs).insert(declared.id, config);
        Ok(())
    })?;
    Ok(std::mem::take(&mut locked(&configs)))
}

/// Evaluates every resource block, and calls `take` with its arguments.
fn walk_blocks(
    walk: &GraphWalk,
    take: &(dyn Fn(&DeclaredResource, Value) -> EngineResult + Sync),
) -> EngineResult {
    walk.visit(&walk.graph.edges(), Targets::default().roots(walk.graph), |id| {
        let Some(declared) = walk.graph.resource(id) else { return Ok(Vec::new()) };
        let schema = &declared.subject.resource_type.block;
        let block = declared.block;
        for (instance, frame, key_data) in walk.expand(declared)? {
            let scope = walk.scope(&frame).of(&key_data);
            let own = Value::unknown(schema.ty.clone());
            let provisioners = block.provisioners.iter().map(|provisioner| {
                crate::apply::decode_provisioner(provisioner, &scope.with_self(&own)).map(drop)
            });
            let config =
                schema.decode(&block.body, &scope).and_then(|config| take(declared, config));
            all([
                config,
                check_ignored(declared),
                walk.prevent_destroy(declared, &frame).map(drop),
                scope.check_preconditions(declared, &instance),
                scope.finish_instance(declared, &instance, &own),
            ]
            .into_iter()
            .chain(provisioners))?;
        }
        Ok(Vec::new())
    })
}

fn validate_with_provider(
    walk: &GraphWalk,
    declared: &DeclaredResource,
    config: &Value,
) -> EngineResult {
    // Any instance of the provider can validate.
    let own = |edge: &Edge| match &walk.graph.vertices[edge.on].node {
        VertexKind::Provider(address, ..) if declared.uses(address) => Some(address),
        _ => None,
    };
    let provider =
        walk.graph.vertices[declared.id].needs.iter().find_map(own).unwrap_or(&declared.provider);
    InstanceOp::declared(walk, declared, provider, declared.address.clone().into())?
        .validate(config)
}

pub fn validate_with_providers(walk: &GraphWalk, configs: &ResourceConfigs) -> EngineResult {
    let blocks = Vec::from_iter(
        configs.iter().filter_map(|(id, config)| Some((walk.graph.resource(*id)?, config))),
    );
    visit(&vec![Vec::new(); blocks.len()], &vec![true; blocks.len()], walk.control, |at| {
        let (declared, config) = blocks[at];
        validate_with_provider(walk, declared, config).map(|()| Vec::new())
    })
}

fn check_provider(walk: &GraphWalk, id: VertexId) -> EngineResult {
    let vertex = &walk.graph.vertices[id];
    let (VertexKind::Provider(address, Some(block), key_data), Some(frame)) =
        (&vertex.node, walk.frames(vertex.module_index).next())
    else {
        return Ok(());
    };
    let own = &walk.project.providers.provider_schema(&address.source)?.own;
    let mut reported = Vec::new();
    let config = own.block.decode(&block.body, &walk.scope(frame).of(key_data))?;
    crate::secret_log::log_marked(&own.block.mark(&config));
    walk.pool.get(address)?.validate(own, &config.unmarked_deep(), &mut reported);
    report_diagnostics(reported, Some((&block.body, block.span)), address, walk.control)
}

fn check_ignored(declared: &DeclaredResource) -> EngineResult {
    let IgnoreChanges::Paths(paths) = &declared.block.lifecycle.ignored else { return Ok(()) };
    all(paths.iter().map(|(path, span)| match path.first() {
        Some(PathStep::Attribute(name))
            if declared.subject.resource_type.block.field(name).is_none() =>
        {
            let detail =
                format!("{} has no attribute {name:?} to ignore.", declared.block.name.kind);
            Err(Diagnostic::error("Unsupported attribute", detail).at(*span).into())
        }
        _ => Ok(()),
    }))
}
