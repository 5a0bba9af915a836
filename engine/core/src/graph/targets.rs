//! What `-target` and `-exclude` leave of the graph.

use sluice_engine_module::address::{Address, Instance};

use super::topology::{closure, dependents};
use super::{DependencyGraph, VertexId, VertexKind};

/// The addresses of `-target` and of `-exclude`. At most one of the two lists has any.
#[derive(Clone, Default)]
pub struct Targets {
    pub included: Vec<Address>,
    pub excluded: Vec<Address>,
}

/// Whether one of `addresses` names some instance of the block.
fn name(addresses: &[Address], block: &Instance) -> bool {
    addresses.iter().any(|address| address.without_keys().contains(block))
}

impl Targets {
    /// Whether nothing is left out.
    pub fn is_whole(&self) -> bool {
        self.included.is_empty() && self.excluded.is_empty()
    }

    pub(crate) fn include(&self, instance: &Instance) -> bool {
        let contains = |address: &Address| address.contains(instance);
        (self.included.is_empty() || self.included.iter().any(contains))
            && !self.excluded.iter().any(contains)
    }

    /// Whether only some instances of a block in the plan may be included. If a block is only a
    /// dependency of a target, all of its instances are.
    pub(crate) fn narrow(&self, block: &Instance) -> bool {
        name(&self.included, block) || name(&self.excluded, block)
    }

    /// The resource blocks that are planned for their own sake.
    fn blocks(&self, graph: &DependencyGraph, edges: &[Vec<VertexId>]) -> Vec<VertexId> {
        let named =
            |all| graph.blocks().filter(move |(_, block)| name(all, block)).map(|(id, _)| id);
        if self.excluded.is_empty() {
            return named(&self.included).collect();
        }
        // What depends on an excluded instance is left out whole.
        let dependents = dependents(edges, &vec![true; edges.len()]);
        let first = named(&self.excluded).flat_map(|id| dependents[id].iter().copied());
        let is_dependent = closure(&dependents, first);
        let is_excluded =
            |block| self.excluded.iter().any(|it| !it.has_keys() && it.contains(block));
        graph
            .blocks()
            .filter(|&(id, block)| !is_dependent[id] && !is_excluded(block))
            .map(|(id, _)| id)
            .collect()
    }

    /// The vertices that are visited for their own sake. A provider is visited only when another
    /// vertex needs it.
    pub(crate) fn roots(&self, graph: &DependencyGraph) -> Vec<VertexId> {
        let is_no_provider =
            |id: &VertexId| !matches!(graph.vertices[*id].node, VertexKind::Provider(..));
        if self.is_whole() {
            return (0..graph.vertices.len()).filter(is_no_provider).collect();
        }
        let edges = graph.edges();
        let roots = self.blocks(graph, &edges);
        let is_kept = closure(&edges, roots.iter().copied());
        let outputs = graph.modules[0].outputs.values().copied().filter(|output| {
            let sources = closure(&edges, [*output]);
            let mut sources = graph.blocks().filter(|&(id, _)| sources[id]).peekable();
            sources.peek().is_some() && sources.all(|(id, _)| is_kept[id])
        });
        let wanted = closure(&edges, roots.iter().copied().chain(outputs));
        (0..edges.len()).filter(|id| wanted[*id]).filter(is_no_provider).collect()
    }
}
