//! What follows from all that a resource depends on.

use std::collections::HashMap;
use std::sync::Arc;

use sluice_module::address::Mode;
use sluice_value::Text;

use super::{Cause, Declared, Graph, Id, Node};

type Set = Arc<[Id]>;

/// Shares the one set that has members, which is the usual case.
fn union<'s>(sets: impl Iterator<Item = &'s Set>) -> Set {
    let mut sets = Vec::from_iter(sets.filter(|it| !it.is_empty()));
    sets.sort_by_key(|it| it.as_ptr());
    sets.dedup_by_key(|it| it.as_ptr());
    if let [only] = sets[..] {
        return only.clone();
    }
    let mut all = Vec::from_iter(sets.into_iter().flat_map(|it| it.iter().copied()));
    all.sort();
    all.dedup();
    all.into()
}

/// `order` has each vertex after those that it needs.
pub fn trace(graph: &mut Graph, order: &[Id]) {
    // The resources that each vertex is or depends on.
    let mut reach = vec![Set::default(); order.len()];
    let names: HashMap<_, _> =
        graph.blocks().map(|(id, it)| (id, Text::from(it.to_string()))).collect();
    for &id in order {
        let vertex = &mut graph.vertices[id];
        reach[id] = union(
            vertex.needs.iter().filter(|it| it.cause != Cause::Import).map(|it| &reach[it.on]),
        );
        if let Node::Resource(declared) = &mut vertex.node {
            let mut dependencies = Vec::from_iter(reach[id].iter().map(|it| names[it].clone()));
            dependencies.sort();
            (declared.ancestors, declared.dependencies) = (reach[id].clone(), dependencies.into());
        }
        if names.contains_key(&id) {
            reach[id] = union([&reach[id], &[id].into()].into_iter());
        }
    }
    let awaited = Vec::from_iter(
        graph
            .resources()
            .filter(|it| !it.is_managed())
            .map(|it| (it.id, awaited(graph, it, &reach))),
    );
    for (id, awaited) in awaited {
        if let Node::Resource(declared) = &mut graph.vertices[id].node {
            declared.awaited = awaited;
        }
    }
}

fn awaited(graph: &Graph, data: &Declared, reach: &[Set]) -> Vec<Id> {
    let vertex = &graph.vertices[data.id];
    let mut awaited =
        Vec::from_iter(data.ancestors.iter().copied().filter(|_| data.has_conditions()));
    for need in &vertex.needs {
        match (graph.resource(need.on), need.cause) {
            (Some(_), _) => awaited.push(need.on),
            (None, Cause::DependsOn) => awaited.extend(reach[need.on].iter()),
            _ => {}
        }
    }
    for branch in std::iter::successors(Some(vertex.branch), |it| graph.tree.0[*it].caller) {
        let needs = graph.vertices[graph.modules[branch].start].needs.iter();
        awaited.extend(
            needs.filter(|it| it.cause == Cause::DependsOn).flat_map(|it| reach[it.on].iter()),
        );
    }
    awaited.retain(|id| graph.block(*id).is_some_and(|it| it.resource.mode == Mode::Managed));
    awaited
}
