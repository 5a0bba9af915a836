//! What a merge starts: the applies of the projects that are applied after the merge.

use sluice_model::project::Selector;
use sluice_model::run::StaleReason;

use super::AfterMerge;
use crate::command::is_partial;
use crate::features::apply::{ApplyRequest, requirements};
use crate::input::Merge;
use crate::reconciler::Reconciler;
use crate::record::{Idle, MrProject, MrRecord, Phase};
use crate::render::comment::SummaryComment;
use crate::render::markup::name_list;
use crate::render::text;

impl MrProject {
    /// A switchover or a new key is always applied before the merge, which may remove the old one.
    pub(crate) fn applies_after_merge(&self) -> bool {
        self.rules.after_merge
            && self.engine_change.is_none()
            && !(self.is_encrypting() && self.has_new_key())
    }

    /// Whether the merge would apply the project's plan, or let its destroy be confirmed.
    pub(crate) fn awaits_merge(&self) -> bool {
        self.applies_after_merge()
            && self.has_usable_plan()
            && !is_partial(&self.args)
            && (self.destroy.is_none() || self.is_deleted())
    }
}

impl MrRecord {
    /// Whether the merge would start an apply.
    pub fn awaits_merge(&self) -> bool {
        self.is_open()
            && self.may_apply
            && !self.subject.is_on_target()
            && self.any_project(MrProject::awaits_merge)
    }
}

impl Reconciler<'_> {
    /// `has_new_code` says that what was merged is not what was planned.
    pub(crate) fn merged(&mut self, has_new_code: bool, merge: Option<Merge>) {
        self.cancel_rollbacks(&Selector::default());
        if !self.may_apply_into_target() {
            return;
        }
        if !has_new_code && self.record.discovery.result().is_some() {
            self.note_reviewed_code();
        }
        // An earlier input of this reconciliation may have changed the blockers.
        self.update_blockers();
        let is_due = |project: &MrProject| {
            let is_over = project.is_done() || project.phase == Phase::Idle(Idle::Unlocked);
            project.applies_after_merge() && (has_new_code || !is_over)
        };
        let record = &mut *self.record;
        let (deleted, unapplied): (Vec<_>, Vec<_>) = record
            .projects
            .values()
            .filter(|project| !is_due(project) && was_left_unapplied(&project.phase))
            .partition(|project| project.is_deleted());
        let [deleted, unapplied] =
            [deleted, unapplied].map(|all| Vec::from_iter(all.into_iter().map(MrProject::name)));
        let lines = [
            (!unapplied.is_empty()).then(|| text::merged_unapplied(&unapplied)),
            (!deleted.is_empty()).then(|| text::merged_undestroyed(&deleted)),
        ];
        record
            .replies
            .set_latest(lines.into_iter().flatten().reduce(|a, b| format!("{a} Also {b}")));
        if !record.any_project(is_due) {
            return;
        }

        record.merge.after_merge = Some(AfterMerge::Working);
        let is_mixed_switchover = !record.changed_outside_switchover().is_empty();
        for project in record.projects.values_mut() {
            if is_due(project) && (has_new_code || !project.awaits_merge()) {
                project.forget_command();
                project.mark_stale(StaleReason::TargetChanged);
                record.discovery.request();
            } else if let Phase::Accepted { plan, .. } = &project.phase {
                project.phase = Phase::Planned(plan.clone());
            }
        }
        if let Some(merge) = merge.filter(|_| !is_mixed_switchover) {
            self.apply_after_merge(&merge);
        }
        // The other projects are given up only now, so that they have held back their dependents.
        for project in self.record.projects.values_mut() {
            if !project.applies_after_merge()
                && project.is_unfinished()
                && !project.phase.is_applying()
            {
                project.phase = Phase::Idle(Idle::Unlocked);
            }
        }
    }

    fn apply_after_merge(&mut self, merge: &Merge) {
        let merged_by = self.record.subject.merge_request().and_then(|mr| mr.merged_by.clone());
        let request = ApplyRequest {
            command: None,
            by: merged_by.as_ref().map(|user| user.login.as_str()),
            at: Some(merge.at),
            checks: Some(&merge.checks),
            destroys: &[],
            is_merged_code: false,
            keeps_stage_order: true,
        };
        let choice = self.choose_plans(MrProject::awaits_merge, &request);
        self.accept_plans(&choice.accepted, &request);
        if !choice.left_out.is_empty() {
            self.set_latest_line(format!(
                "**the merge did not apply everything.**\n{}",
                choice.left_out
            ));
        }
    }

    /// Finds the projects of a head that was merged unplanned. Some may be applied after the merge.
    pub(crate) fn discover_after_merge(&mut self) {
        if self.record.subject.is_merged() && self.may_apply_into_target() {
            self.record.merge.after_merge = Some(AfterMerge::Working);
            self.record.discovery.request_after_merge();
        }
    }

    /// Nobody watches a merged merge request, so work that has come to a halt gets a reply.
    pub(crate) fn update_after_merge(&mut self) {
        let record = &mut *self.record;
        let Some(before) = record.merge.after_merge else { return };
        let unfinished = record.projects.values().filter(|project| project.is_unfinished());
        let left = name_list(unfinished.map(MrProject::name));
        record.merge.after_merge = if record.is_writing_a_state() {
            Some(AfterMerge::Working)
        } else if record.is_planning() {
            Some(before)
        } else {
            (!left.is_empty()).then_some(AfterMerge::Halted)
        };
        if before == AfterMerge::Working && record.merge.is_halted_after_merge() {
            self.reply(format!(
                "**Merged, but not applied: {left}.** Sluice's comment says why, and what to type. \
                 Until then, or until `sluice unlock`, this merge request keeps the locks."
            ));
        }
    }
}

fn was_left_unapplied(phase: &Phase) -> bool {
    matches!(
        phase,
        Phase::Planned(_)
            | Phase::Accepted { .. }
            | Phase::Idle(Idle::RolledBack | Idle::LockExpired)
    )
}

impl SummaryComment<'_> {
    pub(crate) fn what_the_merge_applies(&self) -> Option<String> {
        if !self.record.awaits_merge() {
            return None;
        }
        let is_due = |project: &&MrProject| project.awaits_merge() && project.destroy.is_none();
        let due: Vec<_> = self.record.projects_in_order().filter(is_due).collect();
        let names = name_list(due.iter().map(|project| project.name()));
        (!due.is_empty()).then(|| {
            format!("To apply {names}, merge.{}", requirements::summary(self.record, &due))
        })
    }
}
