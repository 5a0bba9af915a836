//! The graph as people are shown it: named blocks, without the edges that other edges imply.

use sluice_engine_state::State;

use super::topology::closure;
use super::{DependencyGraph, VertexId, VertexKind};
use crate::{EngineResult, LoadedProject};

pub struct OutlineNode {
    /// The block's address, which is empty for the root module.
    pub address: String,
    pub kind: OutlineKind,
    /// The indices of the nodes that this one depends on.
    pub needs: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum OutlineKind {
    ModuleStart,
    ModuleEnd,
    RootVariable,
    Provider,
    Resource,
    /// A resource that only the state has.
    Orphan,
    /// A local, an output, a check, or a variable of a called module.
    Value,
}

/// The graph that a plan would walk.
pub fn outline(project: &LoadedProject, state: &State) -> EngineResult<Vec<OutlineNode>> {
    let graph = DependencyGraph::new(project, state, &|_| true, &|_| {})?;
    let needs = graph.edges();
    let root = &graph.modules[0];
    let mut is_shown =
        closure(&needs, [root.end].into_iter().chain(graph.orphans.values().copied()));
    is_shown[root.start] = false;
    let shown = Vec::from_iter((0..needs.len()).filter(|id| is_shown[*id]));
    let node = |id: &VertexId| OutlineNode {
        address: graph.name(*id),
        kind: match graph.vertices[*id].node {
            VertexKind::Start => OutlineKind::ModuleStart,
            VertexKind::End => OutlineKind::ModuleEnd,
            VertexKind::Variable(_) if graph.vertices[*id].module_index == 0 => {
                OutlineKind::RootVariable
            }
            VertexKind::Provider(..) => OutlineKind::Provider,
            VertexKind::Resource(_) => OutlineKind::Resource,
            VertexKind::Orphan(_) => OutlineKind::Orphan,
            _ => OutlineKind::Value,
        },
        needs: direct(&needs, *id).filter_map(|need| shown.binary_search(&need).ok()).collect(),
    };
    let mut nodes = Vec::from_iter(shown.iter().map(node));
    // An orphan's module may be gone, and then only its own address names that.
    for (block, id) in &graph.orphans {
        shown.binary_search(id).into_iter().for_each(|at| nodes[at].address = block.to_string());
    }
    Ok(nodes)
}

/// What `id` needs, and does not need through another vertex too.
fn direct(needs: &[Vec<VertexId>], id: VertexId) -> impl Iterator<Item = VertexId> {
    let is_implied = closure(needs, needs[id].iter().flat_map(|need| &needs[*need]).copied());
    let own = std::collections::BTreeSet::from_iter(needs[id].iter().copied());
    own.into_iter().filter(move |need| !is_implied[*need])
}
