//! Creating a plan.

mod data;
mod destroy;
mod early;
mod imports;
mod managed;
mod moves;
mod orphans;
mod outputs;
mod planner;
mod preview;
mod reads;
mod refreshed;
mod relevance;

use std::collections::BTreeMap;
use std::sync::Arc;

use chrono::{SecondsFormat, Utc};
pub use orphans::removal_of;
pub use outputs::store_outputs;
pub use preview::{FEWEST_OBJECTS_FOR_PREVIEW, PreviewWatcher};
pub use refreshed::refreshed_state;
use sluice_engine_module::address::{Instance, Key};
use sluice_engine_state::{ObjectAddress, ProviderAddress, State, StateObject};
use sluice_engine_syntax::Diagnostic;

use self::planner::{PlanDraft, Planner};
use self::preview::Preview;
use self::reads::{MOST_READS, Reads, Request};
use crate::checks::CheckCollector;
use crate::graph::targets::Targets;
use crate::graph::topology::closure;
use crate::graph::{DependencyGraph, VertexId};
use crate::pool::ProviderPool;
use crate::walk::{GraphWalk, WalkContext, WalkOperation};
use crate::{
    EngineResult, LoadedProject, OperationControl, Plan, PlanMode, VariableValues, validate,
};

pub enum ImportSource {
    /// The instance and the id that the `import` command was given.
    Command(Instance, String),
    Blocks,
}

#[derive(Default)]
pub struct PlanOptions {
    pub mode: PlanMode,
    pub skips_refresh: bool,
    pub targets: Targets,
    pub replace: Vec<Instance>,
    /// Set if the plan is made only to import its targets. No moves are applied then, and their
    /// resource blocks may be incomplete.
    pub import: Option<ImportSource>,
    /// Whether the user has set the parallelism, which then holds for reads too.
    pub is_parallelism_a_cap: bool,
}

impl PlanOptions {
    /// Whether the plan refreshes and plans every instance.
    pub fn is_complete(&self) -> bool {
        self.mode == PlanMode::Normal
            && !self.skips_refresh
            && self.targets.is_whole()
            && self.import.is_none()
    }
}

/// What the quick preview and the full plan share.
struct PlanInputs<'a> {
    context: WalkContext<'a>,
    options: &'a PlanOptions,
    /// The state as it was read, after the moves.
    old: &'a State,
    moved_from: &'a BTreeMap<Instance, Instance>,
    /// The vertices that are visited for their own sake.
    roots: Vec<VertexId>,
    reads: Reads,
}

/// Plans the changes that bring `state` into line with the configuration.
pub fn plan(
    project: &LoadedProject,
    variables: &VariableValues,
    state: State,
    options: &PlanOptions,
    control: &OperationControl,
    watcher: Option<&dyn PreviewWatcher>,
) -> EngineResult<Plan> {
    orphans::check_removals(&project.tree)?;
    let moves = moves::Moves::of(&project.tree)?;
    let (old, moved_from) = match options.import {
        Some(_) => (state, BTreeMap::new()),
        None => moves.apply(state, &options.targets, control)?,
    };
    let graph = DependencyGraph::new(project, &old, &|_| true, &|warning| control.warn(warning))
        .map_err(|errors| validate::with_other_errors(errors, project, control))?;
    let pool = ProviderPool::new(project);
    let planned_at = Utc::now().to_rfc3339_opts(SecondsFormat::Secs, true);
    let context = WalkContext {
        project,
        graph: &graph,
        pool: &pool,
        control,
        variables,
        planned_at: &planned_at,
    };
    let most_reads = if options.is_parallelism_a_cap { control.parallelism } else { MOST_READS };
    let inputs = PlanInputs {
        context,
        options,
        old: &old,
        moved_from: &moved_from,
        roots: options.targets.roots(&graph),
        reads: Reads::new(control.parallelism, most_reads),
    };
    let walk = context.new_walk(
        if options.mode == PlanMode::Normal { WalkOperation::Plan } else { WalkOperation::Refresh },
        false,
    );
    let planner = Planner::new(&walk, &inputs, None);
    let draft = inputs.walk_graph(&planner, watcher.filter(|it| inputs.wants_preview(*it)));
    let plan = draft.and_then(|draft| match options.mode {
        PlanMode::Destroy => inputs.destroy_plan(&planner, draft),
        _ => moves.check_sources(&walk, &draft.declared).map(|()| inputs.normal_plan(&walk, draft)),
    });
    let plan = pool.ephemerals.close_after(plan, control)?;
    crate::apply::check_order(&graph, &plan.changes, &plan.prior, options.mode)?;
    if !options.targets.is_whole() && options.import.is_none() {
        check_one_provider_each(&plan.prior)?;
        let detail = "The plan may lack changes that the configuration calls for. Plan again \
            without -target or -exclude afterwards.";
        control.warn(Diagnostic::warning("Resource targeting is in effect", detail));
    }
    Ok(plan)
}

/// A state can name a provider instance for each object, but only one provider block for a resource.
/// A plan that leaves some instances out could give it two.
fn check_one_provider_each(state: &State) -> EngineResult {
    for ((first, one), (second, other)) in state.objects.iter().zip(state.objects.iter().skip(1)) {
        let (first, second) = (&first.instance, &second.instance);
        if (&first.module, &first.resource) == (&second.module, &second.resource)
            && [one, other].iter().any(|record| record.provider.key != Key::None)
            && !one.provider.has_same_block(&other.provider)
        {
            let detail = format!(
                "{first} and {second} would have different provider blocks. Plan all instances of \
                 this resource together."
            );
            return Err(Diagnostic::error("Provider changes for part of a resource", detail).into());
        }
    }
    Ok(())
}

/// The provider configuration of a stored object and its vertex, even if the object's block is
/// gone.
fn provider_of(
    context: &WalkContext,
    object_address: &ObjectAddress,
    record: &StateObject,
) -> EngineResult<(Arc<ProviderAddress>, VertexId)> {
    let declared = context.graph.declared(&object_address.instance);
    let stored = || ProviderAddress {
        source: context.project.providers.named(&record.provider.source),
        ..(*record.provider).clone()
    };
    // With `for_each` on the provider, only the state tells the instance of an object that has left
    // the configuration.
    let address = match declared {
        Some(declared) if declared.provider_key.is_none() => (*declared.provider).clone(),
        _ => stored(),
    };
    let found =
        context.graph.providers.get_key_value(&address).map(|(address, id)| (address.clone(), *id));
    let found = found.filter(|_| declared.is_none_or(|declared| declared.uses(&address)));
    let detail = || {
        format!(
            "{object_address} was made with {address}, which is gone. Bring that back until the \
             object is destroyed."
        )
    };
    Ok(found.ok_or_else(|| Diagnostic::error("Provider configuration not present", detail()))?)
}

impl PlanInputs<'_> {
    /// Validates the configuration, makes the preview if there is a `watcher`, and then has `planner`
    /// walk the graph. The early refreshes go on throughout.
    fn walk_graph(
        &self,
        planner: &Planner,
        watcher: Option<&dyn PreviewWatcher>,
    ) -> EngineResult<PlanDraft> {
        let context = self.context;
        let wanted = closure(&context.graph.edges(), self.roots.iter().copied());
        let mut early = self.early_refreshes();
        early.retain(|early| wanted[early.provider_id]);
        let total = self.objects_to_refresh();
        let report = || watcher.iter().for_each(|it| it.progress(self.reads.refreshed(), total));
        context.supervise_with(&wanted, report, || {
            let mut configs = match self.options.import {
                Some(_) => BTreeMap::new(),
                None => validate::evaluate(&context.new_walk(WalkOperation::Validate, false))
                    .map_err(|it| {
                        validate::with_other_errors(it, context.project, context.control)
                    })?,
            };
            let draft = std::thread::scope(|scope| {
                let providers = Vec::from_iter(early.iter().map(|early| early.provider_id));
                let start_early = |index: usize| self.start_early(scope, &early[index]);
                if let Some(watcher) = watcher {
                    self.preview(watcher, total, &providers, &start_early);
                }
                let draft = planner.walk_graph(&providers, &start_early);
                self.reads.finish();
                draft
            })?;
            // An instance has more known values than its block, so the provider validates only the
            // blocks that had no instance.
            configs.retain(|id, _| !draft.validated.contains(id));
            validate::validate_with_providers(planner.walk, &configs).map(|()| draft)
        })
    }

    /// A preview that fails is dropped with its warnings, since the full plan reports all that matters.
    fn preview(
        &self,
        watcher: &dyn PreviewWatcher,
        total: usize,
        providers: &[VertexId],
        on_configured: &(dyn Fn(usize) + Sync),
    ) {
        let control = self.context.control.with_own_warnings();
        let walk =
            WalkContext { control: &control, ..self.context }.new_walk(WalkOperation::Plan, false);
        let is_overtaken = || !watcher.always_wants_preview() && self.reads.refreshed() >= total;
        let preview = Preview {
            always_read: preview::always_read(self.context.graph),
            is_overtaken: &is_overtaken,
        };
        let planner = Planner::new(&walk, self, Some(preview));
        if let Ok(draft) = planner.walk_graph(providers, on_configured)
            && !is_overtaken()
        {
            watcher.preview(&self.normal_plan(&walk, draft));
        }
    }

    fn normal_plan(&self, walk: &GraphWalk, mut draft: PlanDraft) -> Plan {
        store_known_outputs(walk, &mut draft.state);
        draft.state.checks = walk.checks.results(walk.graph);
        let outputs = outputs::changes(walk, self.old, self.options.targets.is_whole());
        let relevant = relevance::find(walk, &draft.changes, &outputs);
        Plan { outputs, relevant, ..self.without_outputs(draft) }
    }

    fn destroy_plan(&self, planner: &Planner, mut draft: PlanDraft) -> EngineResult<Plan> {
        store_known_outputs(planner.walk, &mut draft.state);
        let walk = self.context.new_walk(WalkOperation::Destroy, false);
        let mut to_destroy = planner.destroy(&walk, &draft.state)?;
        draft.state.objects.append(&mut to_destroy.state.objects);
        // A destroy plan starts from the refreshed objects, so it shows no drift.
        draft.changes = to_destroy.changes;
        draft.drift = BTreeMap::new();
        draft.state.checks = CheckCollector::default().results(walk.graph);
        let outputs = outputs::deletions(&draft.state, self.options);
        let relevant = relevance::find(&walk, &draft.changes, &outputs);
        Ok(Plan { outputs, relevant, ..self.without_outputs(draft) })
    }

    fn without_outputs(&self, draft: PlanDraft) -> Plan {
        Plan {
            mode: self.options.mode,
            targets: self.options.targets.clone(),
            variables: self.context.variables.clone(),
            planned_at: self.context.planned_at.to_owned(),
            prior: draft.state,
            changes: draft.changes,
            drift: draft.drift,
            moved_from: self.moved_from.clone(),
            outputs: BTreeMap::new(),
            relevant: Vec::new(),
        }
    }

    /// The object's resource type in the state, if it has been moved to another type.
    fn previous_type(&self, object_address: &ObjectAddress) -> Option<&str> {
        let kind = &self.moved_from.get(&object_address.instance)?.resource.kind;
        (*kind != object_address.instance.resource.kind).then_some(kind)
    }

    /// `None` if the state has no such object.
    fn refresh_request(&self, object_address: &ObjectAddress) -> Option<Request> {
        Some(Request::Refresh {
            record: self.old.objects.get(object_address)?.clone(),
            previous_type: self.previous_type(object_address).map(str::to_owned),
        })
    }
}

fn store_known_outputs(walk: &GraphWalk, state: &mut State) {
    store_outputs(walk, state, |value| value.is_wholly_known().then_some(value));
}
