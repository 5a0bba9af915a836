//! Which drift may have led to a change.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use sluice_module::address::Instance;
use sluice_value::Text;

use super::Draft;
use crate::graph::{Cause, Graph, Node};
use crate::{Action, OutputChange};

pub fn find(
    graph: &Graph,
    draft: &Draft,
    outputs: &BTreeMap<Text, OutputChange>,
) -> BTreeSet<(Instance, Option<Text>)> {
    let changed = outputs
        .iter()
        .filter(|it| it.1.action != Action::NoOp)
        .filter_map(|it| graph.modules[0].outputs.get(it.0));
    let (mut open, mut seen) =
        (Vec::from_iter(draft.pending.keys().chain(changed).copied()), HashSet::new());
    let mut used = HashMap::<_, BTreeSet<_>>::new();
    while let Some(id) = open.pop() {
        let vertex = &graph.vertices[id];
        if let Node::End = vertex.node {
            open.extend(
                graph.modules[vertex.branch].outputs.values().filter(|it| seen.insert(**it)),
            );
        }
        for need in vertex.needs.iter().filter(|it| it.cause == Cause::Reference) {
            match graph.resource(need.on) {
                Some(_) => _ = used.entry(need.on).or_default().insert(&need.attribute),
                None => open.extend(seen.insert(need.on).then_some(need.on)),
            }
        }
    }
    let drifted = draft
        .drift
        .keys()
        .filter_map(|it| Some((&it.instance, used.get(&graph.declared(&it.instance)?.id)?)));
    drifted
        .flat_map(|(instance, attributes)| {
            attributes.iter().map(|it| (instance.clone(), (*it).clone()))
        })
        .collect()
}
