//! What the dashboard's page of a merge request shows. It has the summary comment's own words, so the
//! two cannot disagree.

use serde::Serialize;
use sluice_model::cost::Estimate;
use sluice_model::plan::Changes;
use sluice_model::text::shorten;
use uuid::Uuid;

use super::SummaryComment;
use super::layout::by_importance;
use super::shared::SharedFold;
use crate::blockers::Blocker;
use crate::record::{MrProject, Phase};

/// A page has no limit of size, but its alerts should stay readable.
const ROOM: usize = 256 * 1024;

/// Each text is Markdown, except those of the shared changes.
#[derive(Clone, Debug, Serialize)]
pub struct MrPage {
    pub headline: String,
    pub totals: String,
    pub alerts: String,
    pub next: String,
    /// In the order in which they are applied.
    pub projects: Vec<ProjectRow>,
    pub shared_changes: Vec<SharedDiff>,
}

/// The changes that exactly these projects have.
#[derive(Clone, Debug, Serialize)]
pub struct SharedDiff {
    pub projects: Vec<String>,
    pub summary: String,
    pub diff: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct ProjectRow {
    pub name: String,
    pub stage: Option<String>,
    pub status: String,
    pub changes: Option<Changes>,
    /// What the plan adds to the monthly cost, as in `+12.30 USD`.
    pub monthly_cost: Option<String>,
    /// The run whose page is most useful now.
    pub run: Option<Uuid>,
    /// Why an `apply` would leave the project out, or what keeps it from being planned.
    pub blockers: Vec<String>,
}

impl SummaryComment<'_> {
    pub fn page(&self) -> MrPage {
        let record = self.record;
        let is_stuck = |project: &MrProject| {
            let can_go = project.phase.is_planned() && project.blockers.is_empty();
            project.is_unfinished() && !can_go && !project.phase.is_accepted_or_applying()
        };
        let rows = record.positions(is_stuck).into_iter().map(|position| {
            let project = position.project;
            let goes_after = position.blocked_by.filter(|_| project.phase.is_planned());
            let goes_after =
                goes_after.map(|it| Blocker::GoesAfter { project: it.name().to_owned() });
            ProjectRow {
                name: project.name().to_owned(),
                stage: project.rules.stage.as_ref().map(|stage| stage.name.clone()),
                status: self.row_status(project),
                changes: self.row_changes(project),
                monthly_cost: project.estimate().and_then(Estimate::amount),
                run: self.run_to_link(project),
                blockers: self.reasons(project, goes_after),
            }
        });
        let projects = by_importance(record);
        let shared = |fold: &SharedFold| SharedDiff {
            projects: fold.projects.iter().map(|project| project.name().to_owned()).collect(),
            summary: fold.summary(),
            diff: shorten(&fold.diff(), ROOM / 4),
        };
        MrPage {
            shared_changes: self.shared_changes(&projects).folds.iter().map(shared).collect(),
            headline: self.headline(),
            totals: self.totals(),
            alerts: record.with_command_name(self.above_the_table(&projects, ROOM)),
            next: record.with_command_name(self.next_steps()),
            projects: rows.collect(),
        }
    }

    fn reasons(&self, project: &MrProject, goes_after: Option<Blocker>) -> Vec<String> {
        let record = self.record;
        if let Phase::CannotPlan(problem) = &project.phase {
            return vec![crate::render::text::problem_on_one_line(problem)];
        }
        let all = project.blockers.iter().chain(&project.missing).chain(&goes_after);
        let worth_saying = all.filter(|it| record.may_plan_and_apply() && !it.repeats_the_status());
        worth_saying
            .map(|it| record.with_command_name(it.reason(project, record, self.forge)))
            .collect()
    }
}
