//! Planning to destroy what a refreshed state holds.

use std::collections::{BTreeMap, HashSet};
use std::sync::Mutex;

use sluice_module::address::Mode;
use sluice_state::{Slot, State};

use super::provider_of;
use crate::errand::Errand;
use crate::graph::schedule::closure;
use crate::graph::targets::Targets;
use crate::run::{Phase, Stage};
use crate::{Action, Change, Outcome, locked};

/// The targets, and all that depends on them. As in OpenTofu, a deposed object goes only when it is
/// a target itself, and takes nothing with it.
fn doomed<'s>(state: &'s State, targets: &Targets) -> Vec<&'s Slot> {
    let (mut doomed, mut rest): (Vec<_>, Vec<_>) =
        state.objects.keys().partition(|it| targets.include(&it.instance));
    rest.retain(|it| it.deposed.is_none());
    let mut first_new = 0;
    while first_new < doomed.len() && !rest.is_empty() {
        let current = doomed[first_new..].iter().filter(|it| it.deposed.is_none());
        let blocks = HashSet::<_>::from_iter(current.map(|it| it.instance.block().to_string()));
        first_new = doomed.len();
        doomed.extend(rest.extract_if(.., |slot| {
            state.objects[*slot].dependencies.iter().any(|it| blocks.contains(&**it))
        }));
    }
    doomed
}

pub fn plan(stage: Stage, state: &State, targets: &Targets) -> Outcome<BTreeMap<Slot, Change>> {
    let (run, graph, changes) =
        (stage.run(Phase::Destroy, false), stage.graph, Mutex::new(BTreeMap::new()));
    let (mut needs, mut objects) = (graph.edges(), Vec::new());
    for slot in doomed(state, targets) {
        let (provider, id) = provider_of(&stage, slot, &state.objects[slot])?;
        needs.push(vec![id]);
        objects.push((slot, provider));
    }
    let roots = graph.vertices.len()..needs.len();
    let open = |id| {
        if let Some(declared) = graph.resource(id) {
            return run.recall(declared, state);
        }
        let Some((slot, provider)) = id.checked_sub(graph.vertices.len()).map(|at| &objects[at])
        else {
            return Ok(());
        };
        let errand = Errand::stored(&run, provider, (*slot).clone())?;
        let (record, null) = (&state.objects[*slot], errand.kind().block.null());
        let change = match slot.instance.resource.mode {
            Mode::Managed => errand.plan_delete(&errand.decode(record)?)?,
            _ => errand.change(Action::Delete, null.clone(), null),
        };
        locked(&changes).insert(errand.slot, change);
        Ok(())
    };
    stage.attend(&closure(&needs, roots.clone()), || {
        run.walk(&needs, roots, |id| open(id).map(|()| Vec::new()))
    })?;
    Ok(std::mem::take(&mut locked(&changes)))
}
