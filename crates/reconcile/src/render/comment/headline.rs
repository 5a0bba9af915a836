//! The first two lines of the summary comment. For the headline, the first condition that holds decides.

use sluice_model::plan::Changes;
use sluice_model::text::count;

use super::SummaryComment;
use crate::record::{Idle, MrProject, Phase};
use crate::render::markup::{code, name};
use crate::render::text;

fn projects(number: usize) -> String {
    count(number, "project")
}

impl SummaryComment<'_> {
    pub fn headline(&self) -> String {
        if !self.record.unsaved.is_empty() {
            return "🛑 A state is not saved".to_owned();
        }
        self.queue_headline()
            .map(str::to_owned)
            .or_else(|| self.switchover_headline())
            .or_else(|| self.applying_headline())
            .or_else(|| self.closed_headline())
            .or_else(|| self.draft_headline())
            .or_else(|| self.planning_headline())
            .or_else(|| self.failure_headline())
            .or_else(|| self.record.notices().first().map(|(_, notice)| notice.headline.to_owned()))
            .or_else(|| self.destroy_headline())
            .or_else(|| self.waiting_headline())
            .unwrap_or_else(|| self.result_headline())
    }

    fn applying_headline(&self) -> Option<String> {
        if let applying @ 1.. = self.record.count_phases(Phase::is_accepted_or_applying) {
            return Some(format!("⏳ Applying {}", projects(applying)));
        }
        let is_interrupted = self.record.interruptions.has_unknown_outcome();
        is_interrupted.then(|| "🛑 An apply was interrupted".to_owned())
    }

    fn closed_headline(&self) -> Option<String> {
        let record = self.record;
        let how = if record.subject.is_merged() { "Merged" } else { "Closed" };
        Some(if record.may_plan_and_apply() {
            return None;
        } else if record.any_project(MrProject::is_being_handed_over) {
            "⚠️ No longer open, but a handover keeps its lock".to_owned()
        } else if record.encryption.has_any_new_key() {
            "⚠️ No longer open, but a state with a new key stays locked".to_owned()
        } else if let failed @ 1.. = record.count_phases(Phase::is_partly_applied) {
            format!("❌ {how}, and the apply did not finish for {}", projects(failed))
        } else if record.unmerged().next().is_some() {
            "⚠️ Closed after an apply; the locks are freed".to_owned()
        } else {
            format!("{how}; the locks are freed")
        })
    }

    fn planning_headline(&self) -> Option<String> {
        let record = self.record;
        if record.lock_wait.is_waiting() {
            Some("🔒 Waiting for a lock".to_owned())
        } else if let planning @ 1.. = record.count_phases(Phase::is_planning) {
            Some(format!("⏳ Planning {}", projects(planning)))
        } else {
            let is_catching_up = record.merge.is_catching_up() && record.discovery.is_pending();
            (record.awaits_first_discovery() || is_catching_up).then(|| "⏳ Planning".to_owned())
        }
    }

    fn failure_headline(&self) -> Option<String> {
        let record = self.record;
        Some(if record.discovery.failed_run().is_some() {
            "❌ Cannot plan".to_owned()
        } else if record.any_phase(|phase| matches!(phase, Phase::Interrupted { .. })) {
            "🛑 An apply was interrupted".to_owned()
        } else if let failed @ 1.. = record.count_phases(Phase::is_partly_applied) {
            let how = if record.any_project(MrProject::has_failed_to_apply) {
                "failed"
            } else {
                "cancelled"
            };
            format!("❌ Apply {how} for {}", projects(failed))
        } else if let failed @ 1.. =
            record.count_projects(|project| record.has_failed_to_plan(project))
        {
            format!("❌ Plan failed for {}", projects(failed))
        } else if !record.discovery.unclaimed().is_empty() {
            "❌ No project claims a changed file".to_owned()
        } else {
            return None;
        })
    }

    fn waiting_headline(&self) -> Option<String> {
        let record = self.record;
        let awaits_confirmation = |project: &MrProject| {
            matches!(project.phase, Phase::Unchanged(_)) && !project.is_confirmed()
        };
        Some(if record.tests.is_testing() {
            "⏳ Testing".to_owned()
        } else if record.any_project(awaits_confirmation) && !record.any_phase(Phase::is_planned) {
            "⏳ OpenTofu is cross-checking".to_owned()
        } else if let ready @ 1.. = record.count_projects(MrProject::has_usable_plan) {
            let what = if !record.may_apply {
                "planned"
            } else if record.awaits_merge() && record.is_done_except(MrProject::awaits_merge) {
                "to apply after the merge"
            } else {
                "ready to apply"
            };
            let lacks = Vec::from_iter(record.projects.values().filter_map(MrProject::lack));
            let condition = match lacks.iter().min().map(|lack| lack.condition()) {
                None => String::new(),
                Some(condition) if lacks.len() >= ready => format!(" {condition}"),
                Some(condition) => format!(", {} of them {condition}", lacks.len()),
            };
            format!("📋 {} {what}{condition}", projects(ready))
        } else if record.any_project(|project| record.waits_for_outputs(project)) {
            "⏸️ Waiting for another project's outputs".to_owned()
        } else {
            return None;
        })
    }

    fn result_headline(&self) -> String {
        let record = self.record;
        let is_unlocked_after_apply = |project: &MrProject| {
            project.phase == Phase::Idle(Idle::Unlocked) && record.has_live_change(project)
        };
        if record.any_project(is_unlocked_after_apply) {
            "⚠️ Unlocked after an apply, and not merged".to_owned()
        } else if record.any_phase(|phase| *phase == Phase::Idle(Idle::LockExpired)) {
            "⌛ A lock has expired".to_owned()
        } else if record.discovery.result().is_none() || record.any_phase(Phase::is_idle) {
            "Not planned".to_owned()
        } else if !record.is_done() {
            "Not everything is applied yet".to_owned()
        } else if let applied @ 1.. = record.applied_count() {
            format!("✅ Applied {}", projects(applied))
        } else if record.orphaned().next().is_some() {
            "⚠️ Resources would be left behind".to_owned()
        } else if record.projects.is_empty() {
            "✅ No project is affected".to_owned()
        } else {
            "✅ No changes".to_owned()
        }
    }

    /// The line under the headline: the changes to apply, the changes that are applied, and the commit.
    pub(super) fn totals(&self) -> String {
        let sum = |is_applied: bool| -> Changes {
            let phases = self.record.projects.values().map(|project| &project.phase);
            let phases = phases.filter(|phase| phase.is_applied() == is_applied);
            phases.filter_map(Phase::plan).map(|plan| plan.changes).sum()
        };
        let (to_apply, applied) = (sum(false), sum(true));
        let mut parts: Vec<_> =
            self.engine_changes().iter().map(|change| format!("**{change}**")).collect();
        if !to_apply.is_empty() {
            parts.push(format!("**{}**", text::changes(&to_apply)));
        }
        parts.extend(self.preview_totals());
        parts.extend(self.quick_preview_totals());
        if !(Changes { unread: 0, ..applied }).is_empty() {
            let Changes { add, change, destroy, .. } = applied;
            parts.push(format!("**{add} added, {change} changed, {destroy} destroyed**"));
        }
        let subject = &self.record.subject;
        let (head, target) = (code(subject.head().short()), name(subject.target_branch()));
        parts.push(format!("commit {head} on top of {target}"));
        parts.join(" · ")
    }
}
