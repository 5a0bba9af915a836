//! The stored state as a plan's refresh found it, so that another engine can plan without a refresh.

use sluice_engine_module::address::Mode;
use sluice_engine_module::tree::ModuleTree;
use sluice_engine_state::{ObjectAddress, State};
use sluice_engine_syntax::Diagnostic;

use super::moves::Moves;
use crate::graph::targets::Targets;
use crate::{EngineResult, OperationControl, SavedPlan};

/// Returns `stored` with each object refreshed. Nothing is moved or imported, and the outputs are
/// the old ones, so the other engine has to work all that out by itself.
pub fn refreshed_state(
    tree: &ModuleTree,
    saved_plan: &SavedPlan,
    mut stored: State,
    control: &OperationControl,
) -> EngineResult<State> {
    let prior = saved_plan.prior()?;
    let (moved, moved_from) =
        Moves::of(tree)?.apply(stored.clone(), &Targets::default(), control)?;
    for now in moved.objects.keys().filter(|it| it.instance.resource.mode == Mode::Managed) {
        let instance = moved_from.get(&now.instance).unwrap_or(&now.instance).clone();
        let is_lost_on_the_way = instance != now.instance && !prior.objects.contains_key(now);
        if is_lost_on_the_way || instance.resource.kind != now.instance.resource.kind {
            let detail =
                format!("{instance} is gone or changes its type, so no state would show its move.");
            return Err(Diagnostic::error("No refreshed state", detail).into());
        }
        let before = ObjectAddress { instance, deposed: now.deposed.clone() };
        match prior.objects.get(now) {
            Some(record) => stored.objects.insert(before, record.clone()),
            None => stored.objects.remove(&before),
        };
    }
    Ok(stored)
}
