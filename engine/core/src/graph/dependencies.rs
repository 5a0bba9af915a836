//! Works out each resource's transitive dependencies, and what each data source or ephemeral
//! resource must wait for.

use std::collections::HashMap;
use std::sync::Arc;

use sluice_engine_module::address::Mode;
use sluice_engine_value::Text;

use super::{DeclaredResource, DependencyGraph, Edge, EdgeKind, VertexId, VertexKind};

type VertexSet = Arc<[VertexId]>;

/// The union of `sets`. If only one of them has members, which is usual, it is shared and not
/// copied.
fn union<'s>(sets: impl Iterator<Item = &'s VertexSet>) -> VertexSet {
    let mut sets = Vec::from_iter(sets.filter(|set| !set.is_empty()));
    sets.sort_by_key(|set| set.as_ptr());
    sets.dedup_by_key(|set| set.as_ptr());
    if let [only] = sets[..] {
        return only.clone();
    }
    let mut all = Vec::from_iter(sets.into_iter().flat_map(|set| set.iter().copied()));
    all.sort();
    all.dedup();
    all.into()
}

/// For each vertex, the resources that it is or depends on. `order` must be a topological order.
fn reach(
    graph: &DependencyGraph,
    order: &[VertexId],
    counts: impl Fn(&&Edge) -> bool,
) -> Vec<VertexSet> {
    let mut reach = vec![VertexSet::default(); order.len()];
    for &id in order {
        let own = VertexSet::from_iter(graph.block(id).map(|_| id));
        let needs = graph.vertices[id].needs.iter().filter(&counts);
        reach[id] = union(needs.map(|need| &reach[need.on]).chain([&own]));
    }
    reach
}

pub fn trace(graph: &mut DependencyGraph, order: &[VertexId]) {
    let names: HashMap<_, _> =
        graph.blocks().map(|(id, block)| (id, Text::from(block.to_string()))).collect();
    let named = |reach: &[VertexSet], id: VertexId| {
        let others = reach[id].iter().filter(|other| **other != id);
        let mut all = Vec::from_iter(others.map(|other| names[other].clone()));
        all.sort();
        Arc::<[Text]>::from(all)
    };
    let planned = reach(graph, order, |_| true);
    let without_imports = (!graph.module(0).imports.is_empty())
        .then(|| reach(graph, order, |need| need.cause != EdgeKind::Import));
    for &id in order {
        let data = graph.resource(id).filter(|declared| !declared.is_managed());
        let awaited = data.map(|data| awaited(graph, data, &planned)).unwrap_or_default();
        if let VertexKind::Resource(declared) = &mut graph.vertices[id].node {
            declared.dependencies_with_imports = named(&planned, id);
            declared.dependencies = match &without_imports {
                Some(reach) => named(reach, id),
                None => declared.dependencies_with_imports.clone(),
            };
            declared.awaited = awaited;
        }
    }
}

fn awaited(graph: &DependencyGraph, data: &DeclaredResource, reach: &[VertexSet]) -> Vec<VertexId> {
    // In OpenTofu a `depends_on` item with a key orders the apply, but defers no read. The
    // exception is a resource instance that the data source names itself.
    let defers_read = |need: &Edge| need.cause == EdgeKind::DependsOn && need.key.is_none();
    let vertex = &graph.vertices[data.id];
    let mut awaited =
        Vec::from_iter(reach[data.id].iter().copied().filter(|_| data.has_conditions()));
    for need in &vertex.needs {
        match graph.resource(need.on) {
            Some(_) => awaited.push(need.on),
            None if defers_read(need) => awaited.extend(reach[need.on].iter()),
            None => {}
        }
    }
    for module_index in std::iter::successors(Some(vertex.module_index), |module_index| {
        graph.tree.0[*module_index].caller
    }) {
        let needs = graph.vertices[graph.modules[module_index].start].needs.iter();
        awaited
            .extend(needs.filter(|need| defers_read(need)).flat_map(|need| reach[need.on].iter()));
    }
    awaited.retain(|id| graph.block(*id).is_some_and(|block| block.resource.mode == Mode::Managed));
    awaited
}
