//! The dependency graph in the DOT language. Nodes have OpenTofu's names, which other tools read.

use sluice_engine_core::{OutlineKind, OutlineNode};

fn quoted(text: &str) -> String {
    format!("\"{}\"", text.replace('\\', "\\\\").replace('"', "\\\""))
}

fn name(node: &OutlineNode) -> String {
    let suffix = match node.kind {
        OutlineKind::ModuleEnd if node.address.is_empty() => "root",
        OutlineKind::ModuleEnd => " (close)",
        OutlineKind::Orphan => " (orphan)",
        OutlineKind::RootVariable | OutlineKind::Provider => "",
        OutlineKind::ModuleStart | OutlineKind::Resource | OutlineKind::Value => " (expand)",
    };
    quoted(&format!("[root] {}{suffix}", node.address))
}

pub fn graph_dot(nodes: &[OutlineNode]) -> String {
    let (mut shapes, mut edges) = (Vec::new(), Vec::new());
    for node in nodes {
        let shape = match node.kind {
            OutlineKind::Resource | OutlineKind::Orphan => Some("box"),
            OutlineKind::Provider => Some("diamond"),
            OutlineKind::RootVariable => Some("note"),
            _ => None,
        };
        let (own, label) = (name(node), quoted(&node.address));
        shapes.extend(
            shape.map(|shape| format!("\t\t{own} [label = {label}, shape = \"{shape}\"]\n")),
        );
        edges.extend(
            node.needs.iter().map(|need| format!("\t\t{own} -> {}\n", name(&nodes[*need]))),
        );
    }
    shapes.sort();
    edges.sort();
    format!(
        "digraph {{\n\tcompound = \"true\"\n\tnewrank = \"true\"\n\tsubgraph \"root\" {{\n{}{}\t}}\n}}",
        shapes.concat(),
        edges.concat()
    )
}
