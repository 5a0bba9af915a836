//! Working out a project's blockers. Each feature contributes the checks that it knows about.

use std::collections::BTreeSet;

use super::{Blocker, BlockerKind, Notice};
use crate::features::apply::ApplyRequest;
use crate::reconciler::Reconciler;
use crate::record::{MrProject, MrRecord, Phase, SavedPlan};

impl Reconciler<'_> {
    /// Why `request` may not apply `project`, with the reason to give first at the front. Without a
    /// request, it leaves out what depends on the command and on the forge, such as approvals.
    pub(crate) fn find_blockers(
        &self,
        project: &MrProject,
        request: Option<&ApplyRequest>,
    ) -> Vec<Blocker> {
        let mut blockers = Vec::new();
        blockers.extend(self.record.interruption_blocker(project));
        blockers.extend(self.record.unsaved_state_blocker(project));
        blockers.extend(self.record.outputs_blocker(project));
        blockers.extend(self.phase_blocker(project));
        // A plan with no changes is cross-checked too.
        blockers.extend(project.cross_check_blocker());
        blockers.extend(self.context.scanner_blockers(project));
        if let Some(plan) = project.ready_plan() {
            blockers.extend(self.plan_blockers(project, plan, request));
        }
        blockers
    }

    fn phase_blocker(&self, project: &MrProject) -> Option<Blocker> {
        match &project.phase {
            Phase::Planned(_) | Phase::Unchanged(_) | Phase::Applied { .. } => None,
            phase if phase.is_accepted_or_applying() => Some(Blocker::AlreadyApplying),
            _ if project.preview.is_some() => Some(Blocker::OnlyPreviewed),
            phase if phase.is_planning() => Some(Blocker::PlanNotReady),
            _ if self.record.discovery.is_pending() => Some(Blocker::NotDiscoveredYet),
            _ => Some(Blocker::NotPlanned),
        }
    }

    fn plan_blockers(
        &self,
        project: &MrProject,
        plan: &SavedPlan,
        request: Option<&ApplyRequest>,
    ) -> Vec<Blocker> {
        let is_merged_code = request.is_some_and(|request| request.is_merged_code);
        let mut blockers = self.destroy_blockers(project, request);
        if project.applies_unsaved_plan(plan) && !self.context.rules.allow_unsaved_plans {
            blockers.push(Blocker::NoSavedPlan);
        }
        if project.applies_after_merge()
            && !self.record.subject.is_on_target()
            && self.record.is_open()
            && !is_merged_code
        {
            blockers.push(Blocker::AppliedAfterMerge);
        }
        blockers.extend(self.switchover_blockers(project));
        blockers.extend(self.record.operation_blockers(project));
        blockers.extend(self.policy_blockers(project));
        blockers.extend(self.context.cost_blocker(project));
        blockers.extend(plan.review.plan_role_blocker());
        blockers.extend(self.approvals_for_other_code_blocker(project));
        if request.is_some_and(|request| !request.has_seen(plan.run, self.context)) {
            blockers.push(Blocker::PlanNewerThanCommand);
        }
        if !self.context.holds_lock(project.state.as_ref()) {
            blockers.push(Blocker::LockNotHeld);
        }
        match request {
            Some(request) if is_merged_code => {
                blockers.extend(self.merged_code_blocker(project, request));
            }
            Some(request) => {
                blockers.extend(self.requirements_blocker(project, request.by, request.checks));
            }
            None => blockers.extend(self.unreadable_rules_blocker()),
        }
        // A merge cannot be done again, so its applies wait for a thaw or a window.
        let is_merge = request.is_some_and(|it| it.command.is_none() && it.at.is_some());
        if request.is_some() && !is_merge {
            blockers.extend(self.timing_blocker(project));
            blockers.extend(self.other_repo_blocker(project));
        }
        let named = request.map(|request| request.destroys).unwrap_or_default();
        blockers.extend(self.protection_blocker(project, plan, named));
        blockers
    }

    /// Stores each project's blockers, for all that is rendered from the record.
    pub(crate) fn update_blockers(&mut self) {
        let outside_switchover = BTreeSet::from_iter(self.record.changed_outside_switchover());
        let blockers_of = |project: &MrProject| {
            let mut blockers = self.find_blockers(project, None);
            if outside_switchover.contains(project.name()) {
                blockers.push(Blocker::ChangedInSwitchover);
            }
            blockers
        };
        let all = Vec::from_iter(self.record.projects.values().map(blockers_of));
        for (project, blockers) in self.record.projects.values_mut().zip(all) {
            project.blockers = blockers;
        }
    }
}

impl MrProject {
    pub fn has_blocker(&self, kind: BlockerKind) -> bool {
        self.blockers.iter().any(|blocker| blocker.kind() == kind)
    }

    /// Whether the project has a plan that the right command, or the merge, could apply.
    pub fn has_usable_plan(&self) -> bool {
        self.phase.is_planned() && !self.blockers.iter().any(Blocker::makes_plan_unusable)
    }

    pub fn notices(&self) -> impl Iterator<Item = (&Blocker, Notice)> {
        self.blockers.iter().filter_map(|blocker| Some((blocker, blocker.notice()?)))
    }
}

impl MrRecord {
    pub(crate) fn has_blocker(&self, kind: BlockerKind) -> bool {
        self.any_project(|project| project.has_blocker(kind))
    }

    /// The notices of all projects, with the most important first.
    pub(crate) fn notices(&self) -> Vec<(&MrProject, Notice)> {
        let mut all = Vec::new();
        for project in self.projects.values() {
            all.extend(
                project.notices().map(|(blocker, notice)| (blocker.kind(), project, notice)),
            );
        }
        all.sort_by_key(|(kind, ..)| *kind);
        all.into_iter().map(|(_, project, notice)| (project, notice)).collect()
    }
}
