//! What the dashboard shows of a project that it plans and applies.

use sluice_model::discovery::Problem;
use sluice_model::rules::Requirement;
use uuid::Uuid;

use super::dashboard::advise;
use crate::features::apply_rules;
use crate::record::{MrProject, Phase};
use crate::render::comment::SummaryComment;
use crate::render::text;

/// Each text is Markdown in which only code is marked up.
#[derive(Clone, Debug, Default)]
pub struct DashboardView {
    /// Whether the request still holds the lock, or waits for it.
    pub is_open: bool,
    /// Whether a run is under way or waits.
    pub is_busy: bool,
    pub status: String,
    /// The run whose page is most useful now.
    pub run: Option<Uuid>,
    /// The run of the plan, while it can be approved and applied.
    pub plan: Option<Uuid>,
    pub asked_by: Option<String>,
    pub takes_approvals: bool,
    pub approvers: Vec<String>,
    /// What stands in the way, and what an apply needs.
    pub notes: Vec<String>,
    /// What the plan would undo, of changes that are applied but not merged.
    pub warnings: Vec<String>,
    /// Why the project cannot be planned.
    pub problem: Option<Problem>,
}

impl SummaryComment<'_> {
    pub fn dashboard_view(&self) -> DashboardView {
        let record = self.record;
        let view = DashboardView {
            is_open: record.is_open(),
            is_busy: record.is_planning() || record.is_writing_a_state(),
            asked_by: record.subject.author().map(|author| author.login.clone()),
            run: record.discovery.run().or(record.discovery.failed_run()),
            ..DashboardView::default()
        };
        let status = match record.dashboard_project() {
            _ if record.discovery.failed_run().is_some() && !view.is_busy => "❌ Cannot plan",
            Some(project) => return self.project_view(project, view),
            None if view.is_busy => "⏳ Planning",
            None => "Not planned",
        };
        DashboardView { status: status.to_owned(), ..view }
    }

    fn project_view(&self, project: &MrProject, view: DashboardView) -> DashboardView {
        let (record, rules) = (self.record, &project.rules);
        let reasons = project.notices().map(|(it, _)| it.reason(project, record, self.forge));
        let mut notes = Vec::from_iter(reasons.map(|reason| advise(project, reason)));
        let needs_one =
            rules.requirements.contains(&Requirement::Approved) || project.cost_needs_approval();
        let in_a_merge_request = format!(
            "discard this plan, open a merge request, and comment {} there.",
            text::command("plan", Some(project.name()))
        );
        let mut problem = None;
        match &project.phase {
            Phase::CannotPlan(why) => problem = Some(why.clone()),
            Phase::Interrupted { .. } => notes.push(format!(
                "The apply was interrupted, so it may have created resources that the state lacks. \
                 Plan again, and see whether the plan would create something that exists. To import \
                 that, {in_a_merge_request}"
            )),
            Phase::Planned(plan) if !plan.review.protected.is_empty() => notes.push(format!(
                "This plan destroys what is protected, so it cannot be applied here. If you mean \
                 it, {in_a_merge_request}"
            )),
            Phase::Planned(_) => {
                notes.extend(record.replies.latest().map(|line| line.replace("**", "")));
                notes.extend(needs_one.then(|| "The apply needs an approval.".to_owned()));
                notes.push(apply_rules::summary(self.record, &[project]));
            }
            _ => {}
        }
        notes.retain(|note| !note.is_empty());
        DashboardView {
            status: self.row_status(project),
            run: project.phase.latest_run().or(project.preview_run()).or(view.run),
            plan: project.ready_plan().filter(|_| project.has_usable_plan()).map(|plan| plan.run),
            takes_approvals: needs_one || !rules.apply_rules.approvals.is_empty(),
            approvers: record.dashboard_approvers().into_iter().map(|user| user.login).collect(),
            notes,
            warnings: project.undoing_warnings(self.repo, self.forge),
            problem,
            ..view
        }
    }
}
