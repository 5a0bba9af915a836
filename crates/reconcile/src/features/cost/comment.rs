//! What the summary comment says about cost: a column of the table, and an alert.

use std::collections::BTreeMap;

use sluice_model::text::count;

use crate::record::MrProject;
use crate::render::comment::SummaryComment;
use crate::render::markup::{Level, alert, block, name_list};

const MAX_LISTED: usize = 10;

impl SummaryComment<'_> {
    pub(crate) fn shows_cost(&self) -> bool {
        self.record.any_project(|project| project.estimate().is_some())
    }

    /// The project's cell in the column "Monthly cost".
    pub(crate) fn cost_cell(&self, project: &MrProject) -> String {
        let Some(estimate) = project.estimate() else { return String::new() };
        match estimate.amount() {
            None => "❌ failed".to_owned(),
            Some(amount) if project.cost_needs_approval() => format!("⚠️ **{amount}**"),
            Some(amount) if estimate.unpriced > 0 => format!("⚠️ {amount}"),
            Some(amount) => amount,
        }
    }

    /// Lists the estimates that have failed, lack a price, or are over the limit.
    pub(crate) fn cost_alert(&self, projects: &[&MrProject], room: usize) -> Option<String> {
        let mut verdicts: BTreeMap<_, Vec<_>> = BTreeMap::new();
        let mut first_error = None;
        for project in projects.iter().filter(|project| !project.phase.is_applied()) {
            let Some(estimate) = project.estimate() else { continue };
            if estimate.needs_approval() || estimate.unpriced > 0 || estimate.amount().is_none() {
                verdicts.entry(estimate.verdict()).or_default().push(project.name());
            }
            let planned = project.plan_or_preview().and_then(|plan| self.planned(plan.run));
            let report = planned.and_then(|planned| planned.review.cost.as_ref());
            first_error = first_error.or(report.and_then(|report| report.error.as_ref()));
        }
        let mut body = "**Check the cost.**\n".to_owned();
        let mut listed = 0;
        for (verdict, projects) in verdicts.iter().take(MAX_LISTED) {
            if body.len() > room / 2 {
                break;
            }
            body += &format!("- {}: {verdict}\n", name_list(projects));
            listed += 1;
        }
        if listed < verdicts.len() {
            body += &format!("- and {}\n", count(verdicts.len() - listed, "more estimate"));
        }
        body.extend(first_error.map(|error| format!("\n{}", block("", error, room / 3))));
        (!verdicts.is_empty()).then(|| alert(Level::Warning, &body))
    }
}
