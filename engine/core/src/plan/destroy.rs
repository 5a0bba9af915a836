//! Planning to destroy what a refreshed state holds.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use sluice_engine_module::address::Mode;
use sluice_engine_state::{ObjectAddress, State};

use super::{PlanDraft, Planner, provider_of};
use crate::graph::EdgeKind;
use crate::graph::targets::Targets;
use crate::graph::topology::closure;
use crate::instance_op::InstanceOp;
use crate::walk::GraphWalk;
use crate::{ChangeAction, EngineResult, locked};

/// The targets, and all objects that depend on them. As in OpenTofu, a deposed object is destroyed
/// only if it is a target itself, and its dependents are left alone.
fn to_destroy<'s>(state: &'s State, targets: &Targets) -> Vec<&'s ObjectAddress> {
    if !targets.excluded.is_empty() {
        return not_needed_by_excluded(state, targets);
    }
    let (mut to_destroy, mut rest): (Vec<_>, Vec<_>) =
        state.objects.keys().partition(|object_address| targets.include(&object_address.instance));
    rest.retain(|object_address| object_address.deposed.is_none());
    let mut first_new = 0;
    while first_new < to_destroy.len() && !rest.is_empty() {
        let current = to_destroy[first_new..]
            .iter()
            .filter(|object_address| object_address.deposed.is_none());
        let blocks = HashSet::<_>::from_iter(
            current.map(|object_address| object_address.instance.block().to_string()),
        );
        first_new = to_destroy.len();
        to_destroy.extend(rest.extract_if(.., |object_address| {
            state.objects[*object_address]
                .dependencies
                .iter()
                .any(|dependency| blocks.contains(&**dependency))
        }));
    }
    to_destroy
}

/// All objects but the excluded ones, and those that they depend on.
fn not_needed_by_excluded<'s>(state: &'s State, targets: &Targets) -> Vec<&'s ObjectAddress> {
    let (mut kept, mut rest): (Vec<_>, Vec<_>) =
        state.objects.keys().partition(|object_address| !targets.include(&object_address.instance));
    while !kept.is_empty() {
        let needed = kept.iter().flat_map(|it| state.objects[*it].dependencies.iter());
        let needed = HashSet::<&str>::from_iter(needed.map(|name| &**name));
        kept =
            rest.extract_if(.., |it| needed.contains(&*it.instance.block().to_string())).collect();
    }
    rest
}

impl Planner<'_> {
    /// Plans the deletions. The draft's state holds only the objects that had to be upgraded here,
    /// because no refresh reached them.
    pub(super) fn destroy(&self, walk: &GraphWalk, state: &State) -> EngineResult<PlanDraft> {
        let context = **walk;
        let graph = walk.graph;
        let draft = Mutex::new(PlanDraft::default());
        let mut needs = graph.edges();
        let mut objects = Vec::new();
        for object_address in to_destroy(state, &self.options.targets) {
            let (provider, id) =
                provider_of(&context, object_address, &state.objects[object_address])?;
            let declared =
                graph.declared(&object_address.instance).map(|it| &graph.vertices[it.id]);
            let guards = declared.iter().flat_map(|vertex| &vertex.needs);
            let guards = guards.filter(|need| need.cause == EdgeKind::PreventDestroy);
            needs.push(guards.map(|need| need.on).chain([id]).collect());
            objects.push((object_address, provider));
        }
        let roots = graph.vertices.len()..needs.len();
        let open = |id| {
            if let Some(declared) = graph.resource(id) {
                return walk.load_instances(declared, state);
            }
            let Some((object_address, provider)) =
                id.checked_sub(graph.vertices.len()).map(|at| &objects[at])
            else {
                return Ok(());
            };
            let op = InstanceOp::stored(walk, provider, (*object_address).clone())?;
            let record = &state.objects[*object_address];
            let null = op.resource_type().block.null();
            let change = match object_address.instance.resource.mode {
                Mode::Managed
                    if self
                        .old
                        .objects
                        .get(*object_address)
                        .is_some_and(|old| Arc::ptr_eq(old, record)) =>
                {
                    let object = op.upgrade(record, self.previous_type(object_address))?;
                    let upgraded = op.record(&object)?;
                    locked(&draft).state.objects.insert(op.object_address.clone(), upgraded);
                    op.plan_removal(&object, None)?
                }
                Mode::Managed => op.plan_removal(&op.decode(record)?, None)?,
                _ => op.change(ChangeAction::Delete, null.clone(), null),
            };
            walk.check_prevent_destroy(&op, change.action)?;
            locked(&draft).changes.insert(op.object_address, change);
            Ok(())
        };
        context.supervise(&closure(&needs, roots.clone()), || {
            walk.visit(&needs, roots, |id| open(id).map(|()| Vec::new()))
        })?;
        Ok(std::mem::take(&mut locked(&draft)))
    }
}
