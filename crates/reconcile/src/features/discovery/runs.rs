//! When a discovery starts, and what its end means.

use std::collections::{BTreeMap, BTreeSet};

use sluice_model::discovery::{Discovery, DiscoveryRequest, ListedProject, Problem};
use sluice_model::forge::Sha;
use sluice_model::operation::Operation;
use sluice_model::project::{DEFAULT_WORKSPACE, ProjectRef, Selector};
use sluice_model::run::{DiscoverTask, Discovered, Outcome, Refs, RunStatus, Source, Task};
use sluice_model::state::StateKey;
use uuid::Uuid;

use super::projects::{is_active, is_same_project};
use super::{DiscoveryResult, OrphanedProject, PlanRequest, RunningDiscovery};
use crate::effects::NewRun;
use crate::features::unmerged::AppliedProject;
use crate::input::EndedRun;
use crate::reconciler::Reconciler;
use crate::record::{Idle, MrProject, MrRecord, Phase};

const MAX_WARNINGS: usize = 20;

impl MrRecord {
    pub fn awaits_discovery(&self, run: Uuid) -> bool {
        self.discovery.run() == Some(run)
    }

    /// Whether a dependent that the target branch has gained could rule an accepted apply out. It
    /// might not read a switched state, and would lose a destroyed one.
    pub(crate) fn watches_dependents(&self) -> bool {
        self.is_switchover() || self.any_project(MrProject::has_accepted_destroy)
    }

    /// The deleted projects whose resources would be left behind, with no destroy asked for.
    pub(crate) fn orphaned(&self) -> impl Iterator<Item = &OrphanedProject> {
        let orphaned = self.discovery.result().into_iter().flat_map(|result| &result.orphaned);
        orphaned.filter(|old| !self.projects.get(&old.name).is_some_and(MrProject::is_deleted))
    }

    /// Whether it matters to this merge request that its target has moved, to `tip` if that is known.
    pub fn follows_target(&self, tip: Option<&Sha>) -> bool {
        let (discovery, result) = (&self.discovery, self.discovery.result());
        if result.is_some_and(|result| Some(&result.source.base) == tip) {
            return false;
        }
        let has_work = discovery.failed_run.is_some()
            || discovery.running.is_some()
            || self.any_phase(|phase| !phase.is_idle())
            || !discovery.unclaimed().is_empty()
            // A module that the merge request changes may have gained a caller.
            || (self.projects.is_empty() && result.is_some_and(|result| result.changes_code));
        let may_run = self.plans.is_head_approved() || !self.subject.is_from_fork();
        self.is_open() && has_work && may_run && !self.subject.is_working_tree()
    }
}

impl Reconciler<'_> {
    pub(crate) fn target_moved(&mut self, tip: Option<&Sha>) {
        if self.record.follows_target(tip) {
            self.record.discovery.request();
        }
    }

    pub(crate) fn start_discovery(&mut self) {
        let record = &mut *self.record;
        // A discovery could replace a plan while it is being applied, so it waits. A switchover or a
        // destroy is the exception: before each write, it looks for new dependents.
        let is_between_writes =
            record.watches_dependents() && !record.any_phase(Phase::is_applying);
        if record.discovery.running.is_some()
            || (record.any_phase(Phase::is_accepted_or_applying) && !is_between_writes)
        {
            return;
        }
        let Some(requests) = record.discovery.requested.take() else { return };
        let task = Task::Discover(Box::new(self.discover_task(&requests)));
        let run = self.context.run_ids.take();
        self.effects.runs.push(NewRun::of_task(run, &self.context.rules.pool, task));
        self.record.discovery.running = Some(RunningDiscovery { run, requests });
    }

    pub(crate) fn stop_discovery(&mut self) {
        let stop = self.record.discovery.run().map(|run| (run, RunStatus::Cancelled));
        self.effects.runs_to_stop.extend(stop);
        self.record.discovery.cancel();
    }

    fn discover_task(&self, requests: &[PlanRequest]) -> DiscoverTask {
        let record = &*self.record;
        // A project that was applied stays in the merge request even if a later push reverts its
        // change, because only another apply undoes that change.
        let active = record.projects.values().filter(|project| is_active(project));
        let keep: BTreeSet<&ProjectRef> = active
            .map(MrProject::id)
            .chain(record.applied.all().map(|applied| &applied.id))
            .chain(record.switchovers.projects().map(|(_, id)| id))
            .chain(record.dependents.added())
            .collect();
        let selectors = requests.iter().map(|request| &request.selector);
        let mut operations = requests
            .iter()
            .map(|request| &request.operation)
            .chain(record.projects.values().map(|project| &project.operation));
        let may_encrypt = record.encryption.has_written_encrypted()
            || operations.any(|operation| *operation == Some(Operation::Encrypt));
        DiscoverTask {
            refs: self.refs(),
            last_base: record.discovery.result().map(|result| result.source.base.clone()),
            request: DiscoveryRequest {
                selectors: selectors.filter(|selector| selector.is_explicit()).cloned().collect(),
                keep: keep.into_iter().cloned().collect(),
                to_destroy: record.names_to_destroy(requests),
                wants_dependent_code: may_encrypt,
                branch: Some(record.subject.target_branch().to_owned()),
                ..DiscoveryRequest::new(self.context.repo, self.context.rules.clone())
            },
            is_merged: !record.is_open() || record.subject.is_on_target(),
            is_late: record.discovery.is_late,
            pushed_since: None,
        }
    }

    fn refs(&self) -> Refs {
        let subject = &self.record.subject;
        Refs {
            head: subject.head().clone(),
            head_ref: subject.number().map(|number| self.context.forge.head_ref(number)),
            target_branch: subject.target_branch().to_owned(),
            default_branch: subject.default_branch().to_owned(),
        }
    }

    pub(crate) fn discovery_ended(&mut self, run: EndedRun<Discovered>) {
        let Some(running) = self.record.discovery.running.take() else { return };
        match run.outcome {
            Some(Outcome::Finished(found)) => self.discovery_succeeded(found, running.requests),
            _ => self.discovery_failed(run.id),
        }
    }

    fn discovery_failed(&mut self, run: Uuid) {
        self.record.discovery.failed_run = Some(run);
        for project in self.record.projects.values_mut() {
            if project.phase.is_planning() {
                project.phase = Phase::Idle(Idle::Unplanned);
            }
        }
        self.accepted.drop_because("the search for projects has failed.");
        self.drop_accepted_applies();
    }

    fn discovery_succeeded(&mut self, discovered: Discovered, mut requests: Vec<PlanRequest>) {
        let Discovered { base, config_blob, changes_code, discovery } = discovered;
        self.record.discovery.failed_run = None;
        self.record.plans.forget_checks();
        self.has_fresh_discovery = true;

        requests.retain(|request| {
            self.names_one_project(request, &discovery)
                && self.has_allowed_prefix(request, &discovery)
        });
        let applies_before = self.record.count_phases(Phase::is_accepted_or_applying);
        let has_target_moved =
            self.record.discovery.result().is_some_and(|result| result.source.base != base);
        let mut warnings = discovery.warnings.clone();
        warnings.extend(self.update_projects(&discovery, &base, &requests, has_target_moved));
        let dropped =
            discovery.removed.iter().filter(|old| self.only_names_workspaces(old, &discovery));
        warnings.extend(dropped.map(default_workspace_note));
        warnings.truncate(MAX_WARNINGS);
        self.note_reviewed_dependents();
        if self.record.count_phases(Phase::is_accepted_or_applying) < applies_before {
            self.drop_accepted_applies();
        }
        for request in &requests {
            self.refuse_if_unmatched(request, &discovery);
        }

        // A late discovery cannot tell what the merge has brought, so every file counts as changed.
        let is_late = self.record.discovery.is_late;
        // After a squash, merging the head in again would bring back what was since reverted.
        let source = Source { refs: self.refs(), base };
        let source = if self.record.subject.is_on_target() { source.target_only() } else { source };
        self.record.discovery.result = Some(DiscoveryResult {
            source,
            config_blob,
            changes_code,
            automerge: discovery.automerge,
            parallel_apply: discovery.parallel_apply,
            deletes_branch: discovery.deletes_branch,
            warnings,
            orphaned: self.orphaned_projects(&discovery),
            unclaimed: if is_late { Vec::new() } else { discovery.unclaimed },
            notes: if is_late { Vec::new() } else { discovery.notes },
            needs: discovery.needs,
        });
        self.expire_old_key_checks();
    }

    /// Whether `old` is only gone because the config now names its directory's workspaces. Such a
    /// default workspace is mostly empty, and Sluice has never applied this one.
    fn only_names_workspaces(&self, old: &ListedProject, discovery: &Discovery) -> bool {
        let facts = self.context.facts_of(old.state.as_ref());
        old.id.workspace == DEFAULT_WORKSPACE
            && discovery.found.iter().any(|found| found.project.id.dir == old.id.dir)
            && !old.state.as_ref().is_some_and(StateKey::is_managed)
            && facts.is_none_or(|facts| facts.release.is_none())
    }

    fn orphaned_projects(&self, discovery: &Discovery) -> Vec<OrphanedProject> {
        let removed =
            discovery.removed.iter().filter(|old| !self.only_names_workspaces(old, discovery));
        let removed = removed.map(|old| (&old.id.name, old.state.as_ref()));
        // A project that this merge request has added, applied and deleted again is on no branch.
        let is_gone = |AppliedProject { id, state }: &&AppliedProject| {
            !discovery.managed_states.contains(state)
                && !discovery.found.iter().any(|found| is_same_project(id, state, found))
        };
        let gone = self.record.applied.all().filter(is_gone);
        let states: BTreeMap<_, _> =
            removed.chain(gone.map(|gone| (&gone.id.name, Some(&gone.state)))).collect();
        let objects = |state| self.context.managed_state(state).map_or(0, |state| state.objects);
        states
            .into_iter()
            .filter(|(_, state)| !self.context.facts_of(*state).is_some_and(|it| it.is_destroyed))
            .map(|(name, state)| OrphanedProject {
                name: name.clone(),
                objects: state.filter(|state| state.is_managed()).map(objects),
                is_on_target: discovery.removed.iter().any(|old| old.id.name == *name),
            })
            .filter(|project| project.objects != Some(0))
            .collect()
    }

    /// The plan of `name` has found other workspaces in its backend than discovery assumed. The
    /// projects that were chosen with it are dropped, and the next discovery chooses again.
    pub(crate) fn choose_workspaces_again(&mut self, name: &str) {
        let Some(project) = self.record.projects.get(name) else { return };
        let chosen = project.spec.layout.workspaces.clone();
        let is_stale = |_: &String, project: &mut MrProject| {
            project.spec.layout.workspaces == chosen && project.phase.is_planning()
        };
        let dropped: Vec<_> =
            self.record.projects.extract_if(.., is_stale).map(|(_, project)| project).collect();
        let mut requests = Vec::new();
        for project in &dropped {
            let dir = Selector { dir: Some(project.id().dir.clone()), ..Selector::default() };
            requests
                .push(PlanRequest { only_affected: project.is_affected, ..PlanRequest::new(dir) });
        }
        requests.dedup();
        // Arguments such as `-destroy`, and state operations, must not pass to another workspace.
        for MrProject { spec, args, operation, destroy, .. } in dropped {
            let destroys = destroy.is_some();
            if !args.is_empty() || operation.is_some() || destroys {
                let name = Selector { names: vec![spec.id.name], ..Selector::default() };
                requests.push(PlanRequest { args, operation, destroys, ..PlanRequest::new(name) });
            }
        }
        self.record.discovery.request().splice(0..0, requests);
    }
}

fn default_workspace_note(old: &ListedProject) -> Problem {
    Problem::new(
        format!("The workspace `default` of `{}` is no longer planned.", old.id.dir),
        "Nothing, if it holds no resources. If it does, list it beside the other workspaces.",
    )
}
