//! The table of the summary comment, with a row for each project.

use std::collections::HashMap;

use sluice_model::plan::Changes;
use sluice_model::rules::DEFAULT_POOL;
use sluice_model::text::{count, shorten};
use uuid::Uuid;

use super::SummaryComment;
use crate::features::switchover::checklist;
use crate::record::{Idle, MrProject, Phase};
use crate::render::markup::{cell, code, name, name_list, prose};
use crate::render::text;

const HEAD: &str = "| Project | Status | Add | Change | Destroy | |\n|:--|:--|--:|--:|--:|:--|\n";
const HEAD_WITH_COST: &str = "| Project | Status | Add | Change | Destroy | Monthly cost | |\n|:--|:--|--:|--:|--:|--:|:--|\n";

/// With more rows than this, the projects without changes are folded away.
const SHORT_TABLE: usize = 15;

impl SummaryComment<'_> {
    pub(super) fn table(&self, projects: &[&MrProject], room: usize) -> String {
        let is_folded = |project: &&MrProject| {
            projects.len() > SHORT_TABLE
                && matches!(project.phase, Phase::Unchanged(_))
                && !self.record.is_applied(project)
                && !self.record.tests.has_test(project.name())
        };
        let (folded, shown): (Vec<_>, Vec<_>) = projects.iter().copied().partition(is_folded);
        let mut text = self.rows(&shown, room);
        if !folded.is_empty() {
            let summary = format!("{} without changes", count(folded.len(), "project"));
            let rows = self.rows(&folded, room.saturating_sub(text.len() + 100));
            text += &format!("<details><summary>{summary}</summary>\n\n{rows}</details>\n\n");
        }
        text
    }

    /// The rows of as many of the first `projects` as fit, in the order in which they are applied. If
    /// room is short, the links are left out before any row is.
    fn rows(&self, projects: &[&MrProject], room: usize) -> String {
        if projects.is_empty() {
            return String::new();
        }
        let is_checklist = self.record.is_switchover();
        let with_cost = self.shows_cost();
        let head = if with_cost { HEAD_WITH_COST } else { HEAD };
        let head = if is_checklist { checklist::HEAD } else { head };
        let room = room.saturating_sub(head.len() + 60);
        let fitting_rows = |with_links: bool| {
            let mut size = 0;
            let rows = projects.iter().map(|project| {
                (project.name(), self.row(project, with_links, is_checklist, with_cost))
            });
            let fits = |(_, row): &(&str, String)| {
                size += row.len();
                size <= room
            };
            rows.take_while(fits).collect::<Vec<_>>()
        };
        let mut rows = fitting_rows(true);
        if rows.len() < projects.len() {
            rows = fitting_rows(false);
        }
        let positions: HashMap<_, _> =
            self.record.projects_in_order().map(MrProject::name).zip(0_usize..).collect();
        rows.sort_by_key(|(name, _)| positions.get(name));
        let mut text = head.to_owned();
        text.extend(rows.iter().map(|(_, row)| row.as_str()));
        if rows.len() < projects.len() {
            text += &format!("| and {} more | | | | | |\n", projects.len() - rows.len());
        }
        text + "\n"
    }

    fn row(
        &self,
        project: &MrProject,
        with_link: bool,
        is_checklist: bool,
        with_cost: bool,
    ) -> String {
        let run = self.run_to_link(project).filter(|_| with_link);
        let has_plan = project.plan_or_preview().is_some_and(|plan| Some(plan.run) == run);
        let label = if has_plan { "plan" } else { "log" };
        let link = run.map(|run| format!("[{label}]({}/runs/{run})", self.url)).unwrap_or_default();
        if is_checklist {
            return self.checklist_row(project).markdown(&link);
        }
        let changes = self.row_changes(project).unwrap_or_default();
        let number = |n: u32| if n == 0 { String::new() } else { n.to_string() };
        let (add, change) = (number(changes.add), number(changes.change));
        let destroy =
            if changes.destroy == 0 { String::new() } else { format!("**{}**", changes.destroy) };
        let (name, status) = (cell(&name(project.name())), cell(&self.row_status(project)));
        let cost =
            if with_cost { format!(" {} |", self.cost_cell(project)) } else { String::new() };
        format!("| {name} | {status} | {add} | {change} | {destroy} |{cost} {link} |\n")
    }

    pub(super) fn row_changes(&self, project: &MrProject) -> Option<Changes> {
        let planned = project.phase.plan().or(project.previewed()).map(|plan| plan.changes);
        let applied = self.record.earlier_apply(project).map(|apply| apply.changes);
        applied.or(planned).or(self.quick_preview(project).map(|preview| preview.summary.changes))
    }

    pub(crate) fn run_to_link(&self, project: &MrProject) -> Option<Uuid> {
        self.record
            .switchovers
            .job_of(project)
            .or(self.record.earlier_apply(project).map(|apply| apply.run))
            .or(project.phase.latest_run())
            .or(project.preview_run())
    }

    /// The project's status, followed by each feature's note.
    pub(crate) fn row_status(&self, project: &MrProject) -> String {
        let live_run = self.record.switchovers.job_of(project).or(project.phase.live_run());
        let status = live_run
            .and_then(|run| self.queue_status(run))
            .or_else(|| self.switchover_status(project).map(str::to_owned))
            .or_else(|| self.operation_status(project))
            .or_else(|| self.preview_status(project))
            .or_else(|| self.destroy_status(project).map(str::to_owned))
            .unwrap_or_else(|| self.phase_status(project));
        let mut parts = vec![status];
        if let Some(plan) = project.plan_or_preview() {
            parts.extend(text::other_changes(&plan.changes));
        }
        parts.extend(self.quick_preview_note(project));
        parts.extend(self.cross_check_note(project).map(str::to_owned));
        for note in project.notices().filter_map(|(_, notice)| notice.row) {
            if !parts.iter().any(|part| part == note) {
                parts.push(note.to_owned());
            }
        }
        parts.extend(project.lack().map(|lack| lack.note().to_owned()));
        let has_new_plan = project.phase.is_planning() || project.phase.is_planned();
        if has_new_plan && self.record.has_live_change(project) {
            parts.push("after an earlier apply".to_owned());
        }
        parts.extend(project.scan_notes());
        parts.extend(self.destroy_note(project).map(str::to_owned));
        parts.extend(self.test_note(project));
        if !project.args.is_empty() {
            parts.push(format!("with {}", code(&shorten(&project.args.join(" "), 200))));
        }
        parts.join(", ")
    }

    fn phase_status(&self, project: &MrProject) -> String {
        let record = self.record;
        let running = |what: &str, run| match self.delays.get(run) {
            Some(why) => format!("⏳ Will be tried again: {}", prose(&shorten(why, 200))),
            None if project.rules.pool == DEFAULT_POOL => format!("⏳ {what}"),
            None => format!("⏳ {what} in pool {}", name(&project.rules.pool)),
        };
        let again =
            project.stale_reason.map(|why| format!(" again, as {}", text::stale_reason(why)));
        let again = again.unwrap_or_default();
        match &project.phase {
            _ if record.has_unsaved_state(project) => "🛑 State not saved".to_owned(),
            Phase::Idle(Idle::Unplanned) if record.discovery.is_pending() => {
                "⏳ Out of date".to_owned()
            }
            Phase::Idle(Idle::Unplanned) => "Not planned".to_owned(),
            Phase::Idle(Idle::Cancelled) => "Cancelled".to_owned(),
            Phase::Idle(Idle::Unlocked) if record.has_live_change(project) => {
                "⚠️ Unlocked after an apply".to_owned()
            }
            Phase::Idle(Idle::Unlocked) => "Unlocked, not applied".to_owned(),
            Phase::Idle(Idle::LockExpired) => "⌛ Lock expired, not applied".to_owned(),
            Phase::Idle(Idle::RolledBack) => "↩️ Rolled back".to_owned(),
            Phase::CannotPlan(_) => "❌ Cannot plan".to_owned(),
            Phase::Pending { .. } => match record.lock_wait.waiting_for().get(project.name()) {
                Some(peer) => format!("🔒 Waiting for {}", text::peer(peer, self.repo, self.forge)),
                None => format!("⏳ To be planned{again}"),
            },
            Phase::Locating { run } => running("Finding its state", run),
            Phase::Planning { run, .. } => running(&format!("Planning{again}"), run),
            Phase::PlanFailed { .. } => match record.outputs_wait(project) {
                Some(wait) => format!("⏸️ Waits for the outputs of {}", name_list(wait.projects)),
                None => "❌ Plan failed".to_owned(),
            },
            Phase::Unchanged(_) if record.is_applied(project) => {
                "✅ Applied earlier, no changes since".to_owned()
            }
            Phase::Unchanged(_) => "No changes".to_owned(),
            Phase::Planned(_) if project.is_mocked() => "⏸️ Planned from mock outputs".to_owned(),
            Phase::Planned(_)
                if project.awaits_merge() && record.is_open() && !record.subject.is_on_target() =>
            {
                format!("📋 Planned{again}, for after the merge")
            }
            Phase::Planned(_) => format!("📋 Planned{again}"),
            Phase::Accepted { .. } => "⏳ Queued to apply".to_owned(),
            Phase::Applying { run, .. } if self.queued_applies.contains(run) => {
                running("Queued to apply", run)
            }
            Phase::Applying { run, .. } => running("Applying", run),
            Phase::Applied { .. } => "✅ Applied".to_owned(),
            Phase::ApplyFailed { .. } => match project.cancelled_partway().map(|it| &it.by) {
                Some(Some(login)) => format!("❌ Apply cancelled partway by {}", name(login)),
                Some(None) => "❌ Apply cancelled partway".to_owned(),
                None => "❌ Apply failed".to_owned(),
            },
            Phase::Interrupted { .. } => "🛑 Interrupted".to_owned(),
        }
    }
}
