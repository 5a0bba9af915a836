//! Matching the projects that a discovery found with those in the record.

use sluice_model::discovery::{Discovery, FoundProject, Problem};
use sluice_model::forge::Sha;
use sluice_model::operation::Operation;
use sluice_model::project::ProjectRef;
use sluice_model::run::StaleReason;
use sluice_model::state::StateKey;

use super::PlanRequest;
use super::lost_state::{lost_state, unused_states};
use crate::reconciler::Reconciler;
use crate::record::{Idle, MrProject, Phase};

impl Reconciler<'_> {
    /// Replaces the record's projects. Returns warnings about their states.
    pub(super) fn update_projects(
        &mut self,
        discovery: &Discovery,
        base: &Sha,
        requests: &[PlanRequest],
        has_target_moved: bool,
    ) -> Vec<Problem> {
        let deleted = self.record.deleted_to_destroy(discovery, base, requests);
        let mut old_projects = std::mem::take(&mut self.record.projects);
        let unused = unused_states(self.context, discovery);
        let mut warnings = Vec::new();
        for found in discovery.found.iter().chain(&deleted) {
            let name = &found.project.id.name;
            let old = old_projects.remove(name);
            let belongs = self.is_part_of_change(found) || old.as_ref().is_some_and(is_active);
            let request = self.request_for(found, requests, belongs);
            if request.is_none() && !belongs {
                continue;
            }
            let project = match old {
                // After the merge, the merge request's own change looks like a change of the target.
                Some(old)
                    if !self.record.is_open() && request.is_none() && !old.is_unfinished() =>
                {
                    old
                }
                old => {
                    let lost = || lost_state(self.context, found, discovery, &unused);
                    let problem = found.problem.clone().or_else(lost);
                    let mut project =
                        self.updated_project(found, old, request, problem, has_target_moved);
                    let reaching =
                        requests.chunks(1).filter_map(|one| self.request_for(found, one, belongs));
                    self.update_destroy(&mut project, reaching);
                    project
                }
            };
            warnings.extend(state_warning(found, &project));
            self.record.projects.insert(name.clone(), project);
        }
        let projects = &self.record.projects;
        self.record.dependents.keep_only(|id| projects.contains_key(&id.name));
        warnings
    }

    /// Whether the merge request has to plan `found`, even if no command names it.
    fn is_part_of_change(&self, found: &FoundProject) -> bool {
        let record = &*self.record;
        let is_too_late = record.discovery.is_late && !record.merge.is_catching_up();
        (found.affected && (found.project_rules.after_merge || !is_too_late))
            || record.dependents.was_added(&found.project.id)
            || record.applied.all().any(|done| is_same_project(&done.id, &done.state, found))
            || record.switchovers.projects().any(|(state, id)| is_same_project(id, state, found))
    }

    /// The latest `plan` command that reaches `found`.
    fn request_for<'r>(
        &self,
        found: &FoundProject,
        requests: &'r [PlanRequest],
        belongs: bool,
    ) -> Option<&'r PlanRequest> {
        let id = &found.project.id;
        requests.iter().rfind(|request| {
            let reaches_unchanged = request.selector.is_explicit()
                && !request.only_affected
                && self.may_plan_unchanged_projects();
            request.selector.matches(id)
                && !request.except.iter().any(|except| except.matches(id))
                && (belongs || reaches_unchanged)
        })
    }

    fn updated_project(
        &self,
        found: &FoundProject,
        old: Option<MrProject>,
        request: Option<&PlanRequest>,
        problem: Option<Problem>,
        has_target_moved: bool,
    ) -> MrProject {
        let mut project = new_project(found);
        project.is_replanned = self.record.dependents.was_added(&found.project.id);
        let mut has_changed = false;
        let old_rules = old.as_ref().map(|old| old.rules.clone());
        if let Some(old) = old {
            has_changed = found.stale || old.spec != found.project;
            if !project.is_state_known {
                project.is_state_known =
                    old.is_state_known && is_active(&old) && !has_changed && request.is_none();
                project.state = old.state.clone();
            }
            project = with_progress_of(old, project);
        }
        let inherited =
            if project.is_state_known { self.context.inherit_rules(&mut project) } else { Ok(()) };
        has_changed |= old_rules.is_some_and(|old| {
            old.pool != project.rules.pool
                || !old.protection().includes(&project.rules.protection())
        });

        if let Some(problem) = problem.or(inherited.err()) {
            project.phase = Phase::CannotPlan(problem);
        } else if let Some(request) = request {
            plan_as_requested(&mut project, request);
        } else {
            match project.phase {
                Phase::Idle(Idle::Unplanned) | Phase::CannotPlan(_) => {
                    let plans = (found.autoplan && self.record.autoplans())
                        || (project.is_being_handed_over() && !self.record.subject.is_from_fork());
                    project.phase =
                        if plans { Phase::PENDING } else { Phase::Idle(Idle::Unplanned) };
                }
                Phase::Pending { .. } if has_changed => project.preview = None,
                Phase::Idle(_) | Phase::Pending { .. } => {}
                _ if has_changed => project.mark_stale(StaleReason::TargetChanged),
                // Another merge request may have applied the project whose outputs are missing.
                _ if has_target_moved && project.lacks_outputs().is_some() => {
                    project.mark_stale(StaleReason::OutputsChanged);
                }
                _ => {}
            }
        }
        project
    }
}

fn new_project(found: &FoundProject) -> MrProject {
    MrProject {
        spec: found.project.clone(),
        state: found.project.state.clone(),
        is_state_known: found.project.state.is_some(),
        rules: found.project_rules.clone(),
        on_default_branch: found.on_default_branch.clone(),
        is_diverged: found.diverged,
        is_affected: found.affected,
        links: found.links.clone(),
        code_digest: found.code_digest.clone(),
        phase: Phase::Idle(Idle::Unplanned),
        blockers: Vec::new(),
        args: Vec::new(),
        operation: None,
        destroy: None,
        engine_change: None,
        stale_reason: None,
        previous_plan: None,
        is_replanned: false,
        missing_outputs: None,
        cross_check: None,
        preview: None,
        asked_by: None,
        last_apply: None,
        cancelled: None,
        missing: None,
    }
}

/// What discovery says comes from `new`, and all that has happened since comes from `old`.
fn with_progress_of(old: MrProject, new: MrProject) -> MrProject {
    MrProject {
        spec: new.spec,
        state: new.state,
        is_state_known: new.is_state_known,
        rules: new.rules,
        on_default_branch: new.on_default_branch,
        is_diverged: new.is_diverged,
        is_affected: new.is_affected,
        links: new.links,
        code_digest: new.code_digest,
        ..old
    }
}

fn plan_as_requested(project: &mut MrProject, request: &PlanRequest) {
    project.phase = Phase::PENDING;
    project.args.clone_from(&request.args);
    project.asked_by.clone_from(&request.by);
    project.preview = None;
    project.stale_reason = None;
    project.is_replanned = false;
    // Only another `handover` or an `unlock` ends a handover.
    if !project.is_being_handed_over()
        || matches!(request.operation, Some(Operation::HandOver { .. }))
    {
        project.operation.clone_from(&request.operation);
    }
}

/// Whether anything has been done with the project at this head.
pub(super) fn is_active(project: &MrProject) -> bool {
    project.phase != Phase::Idle(Idle::Unplanned)
        || project.is_being_handed_over()
        || project.destroy.is_some()
}

/// Whether `found` is the project that had `id` and `state`. It may have been renamed since.
pub(super) fn is_same_project(id: &ProjectRef, state: &StateKey, found: &FoundProject) -> bool {
    let now = &found.project.id;
    id.name == now.name
        || match &found.project.state {
            Some(found_state) => found_state == state,
            None => id.dir == now.dir && id.workspace == now.workspace,
        }
}

fn state_warning(found: &FoundProject, project: &MrProject) -> Option<Problem> {
    let name = project.name();
    if matches!(project.phase, Phase::CannotPlan(_)) {
        return None;
    }
    if let Some(file) = found.managed.as_ref().and_then(|facts| facts.committed_state.as_ref()) {
        let message = format!("Sluice holds the state of `{name}`, and ignores this file.");
        let problem = Problem::new(message, "Delete it, and change any secret in it.");
        return Some(problem.at(file, None));
    }
    let before = found.on_default_branch.as_ref()?.project.state.as_ref()?;
    (found.project.state.as_ref()? != before).then(|| {
        Problem::new(
            format!(
                "`{name}` points at another state than on the default branch, and Sluice does not \
                 copy states."
            ),
            "If the plan creates what already exists, copy the old state to the new place and plan \
             again.",
        )
    })
}
