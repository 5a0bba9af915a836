//! Applies that go side by side: those of one stage and group that do not depend on each other.

use sluice_model::order::StageRank;
use sluice_model::run::RunStatus;
use uuid::Uuid;

use super::permission::after_failed_apply;
use crate::effects::NewRun;
use crate::features::production_queue::queue::QueueEntry;
use crate::reconciler::Reconciler;
use crate::record::{MrProject, MrRecord, Phase, SavedPlanKind};
use crate::render::markup;

impl MrProject {
    /// A switchover, a state operation and a destroy each check the other projects first, so they go
    /// alone.
    fn may_apply_beside_others(&self) -> bool {
        !self.rules.is_production()
            && self.destroy.is_none()
            && self.phase.plan().is_some_and(|plan| plan.kind == SavedPlanKind::Change)
    }
}

impl MrRecord {
    fn applies_in_parallel(&self) -> bool {
        self.discovery.result().is_some_and(|result| result.parallel_apply)
    }

    pub(super) fn applies_beside_others(&self, name: &str) -> bool {
        self.applies_in_parallel()
            && self.projects.get(name).is_some_and(MrProject::may_apply_beside_others)
    }

    /// The accepted projects that may start while others are being applied.
    fn projects_to_join(&self) -> Vec<&MrProject> {
        let is_allowed = self.applies_in_parallel()
            && self.discovery.run().is_none()
            && !self.watches_dependents()
            && !self.switchovers.has_job();
        if !is_allowed || !self.any_phase(|phase| matches!(phase, Phase::Accepted { .. })) {
            return Vec::new();
        }
        let mut active = self.positions(|project| project.phase.is_accepted_or_applying());
        active.retain(|position| position.project.phase.is_accepted_or_applying());
        let round_of = |index: usize| {
            (active[index].wave, StageRank::of(active[index].project.rules.stage.as_ref()))
        };
        let may_run_now = |index: usize| {
            round_of(index) == round_of(0)
                && active[index].blocked_by.is_none()
                && active[index].project.may_apply_beside_others()
        };
        // A later `apply` may have accepted a project that belongs before those that are running.
        let is_applying = |index: &usize| active[*index].project.phase.is_applying();
        if !(0..active.len()).filter(is_applying).all(may_run_now) {
            return Vec::new();
        }
        let joining = (0..active.len()).filter(|index| !is_applying(index) && may_run_now(*index));
        joining.map(|index| active[index].project).filter(|it| it.is_confirmed()).collect()
    }
}

impl Reconciler<'_> {
    pub(crate) fn parallel_applies(&self) -> Vec<(QueueEntry, NewRun)> {
        let projects = self.record.projects_to_join().into_iter();
        let applies = projects.filter_map(|project| self.accepted_apply(project));
        applies.map(|(entry, run)| (entry, NewRun { ranks_with_plans: true, ..run })).collect()
    }

    /// After the apply of `name` has not succeeded, nothing new starts. Applies that have begun run
    /// to their end.
    pub(super) fn stop_other_applies(&mut self, name: &str) {
        self.drop_accepted_applies();
        self.withdraw_queued_applies(|project| project.name() != name);
    }

    /// Stops the chosen applies if they still wait for a worker.
    pub(crate) fn withdraw_queued_applies(&mut self, is_chosen: impl Fn(&MrProject) -> bool) {
        for project in self.record.projects.values().filter(|project| is_chosen(project)) {
            if let Phase::Applying { run, .. } = project.phase {
                self.effects.runs_to_stop.push((run, RunStatus::Superseded));
            }
        }
    }

    /// An apply was stopped while it waited for a worker. The others of its stage go on.
    pub(super) fn stopped_before_it_began(&mut self, name: &str, run: Uuid) {
        // A person's `cancel` takes the run's permission away.
        if self.record.permission(run).is_none() {
            self.accepted.forget(run);
            self.accepted.drop_because(format!(
                "the apply of {} was cancelled before it.",
                markup::name(name)
            ));
            return self.hold_back_all_after(|project| project.name() == name);
        }
        let failed = self.record.projects.values().find(|it| it.phase.is_partly_applied());
        let stale = self.record.projects.values().find(|it| it.stale_reason.is_some());
        self.accepted.drop_because(match (failed, stale) {
            (Some(project), _) => after_failed_apply(project.name()),
            (None, Some(project)) => {
                format!("the plan of {} beside it was stale.", markup::name(project.name()))
            }
            (None, None) => "another apply of the same command did not start.".to_owned(),
        });
    }
}
