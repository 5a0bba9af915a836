//! The parts of the summary comment in order, and the room that each gets.

use std::collections::BTreeSet;

use sluice_model::text::{count, shorten};
use uuid::Uuid;

use super::{MARKER, SummaryComment, details};
use crate::blockers::BlockerKind;
use crate::record::{MrProject, MrRecord, Phase};
use crate::render::markup::{Level, alert, prose};

/// With the details of more projects than this, each would get too little room to be of use.
const MAX_DETAILS: usize = 250;
const MAX_ENGINES: usize = 5;
/// The operator's name for the commands may be longer than `sluice`, and is put in last.
const ROOM_FOR_COMMAND_NAME: usize = 5_000;

/// The runs whose outcomes the server must load to render the comment.
pub fn runs_to_show(record: &MrRecord) -> Vec<Uuid> {
    let failed_cross_checks = record.projects.values().filter_map(MrProject::failed_cross_check);
    let details = by_importance(record).into_iter().filter_map(details::run_to_show);
    let mut runs = Vec::from_iter(record.discovery.failed_run());
    runs.extend(record.switchovers.failed_recoveries());
    runs.extend(record.unsaved.latest_runs().map(|(_, run)| run));
    runs.extend(failed_cross_checks.take(MAX_DETAILS));
    runs.extend(record.failed_key_checks().take(MAX_DETAILS));
    runs.extend(record.tests.failed_runs().take(MAX_DETAILS));
    runs.extend(details.take(MAX_DETAILS));
    let applied = record.projects.values().filter_map(|project| record.earlier_apply(project));
    runs.extend(applied.map(|apply| apply.plan).take(MAX_DETAILS));
    runs
}

/// Failures come first and then the plans that destroy something, so that no cut leaves these out.
pub(super) fn by_importance(record: &MrRecord) -> Vec<&MrProject> {
    let mut projects: Vec<_> = record.projects.values().collect();
    projects.sort_by_key(|project| match &project.phase {
        _ if project.has_blocker(BlockerKind::DifferenceNotAccepted) => 1,
        phase if phase.has_failed() || project.notices().next().is_some() => 0,
        Phase::Unchanged(_) => 3,
        phase if phase.plan().is_some_and(|plan| plan.changes.destroy > 0) => 1,
        _ => 2,
    });
    projects
}

impl SummaryComment<'_> {
    pub fn render(&self) -> String {
        let mut limit = self.forge.comment_limit();
        if self.record.command_settings.command_name.is_some() {
            limit -= ROOM_FOR_COMMAND_NAME;
        }
        let projects = by_importance(self.record);
        let link =
            self.page_url().map(|url| format!(" · [open in Sluice]({url})")).unwrap_or_default();
        let mut text = format!("{MARKER}\n### {}\n\n{}{link}\n\n", self.headline(), self.totals());
        text += &self.above_the_table(&projects, limit);

        // The table and the details share whatever room is left.
        let (next_steps, footer) = (self.next_steps(), self.footer());
        let room = |text: &str| limit.saturating_sub(text.len() + next_steps.len() + footer.len());
        text += &self.table(&projects, room(&text) * 9 / 10);
        let details = self.details(&projects[..projects.len().min(MAX_DETAILS)], room(&text));
        self.record.with_command_name(text + &next_steps + &details + &footer)
    }

    /// All the alerts. `limit` is the size of the whole comment.
    pub(super) fn above_the_table(&self, projects: &[&MrProject], limit: usize) -> String {
        let mut text = self.recovery_alerts(limit / 6);
        text.extend(self.preview_alert());
        text.extend(self.quick_preview_alert());
        text.extend(self.undoing_alert(projects));
        text.extend(self.unlocked_change_alert());
        text.extend(self.not_own_alert(projects));
        text += &self.findings(projects, limit / 4);
        text += &self.scan_alerts(projects, limit / 8);
        text.extend(self.cost_alert(projects, limit / 20));
        text + &self.alerts(projects, limit / 5)
    }

    /// The first of these alerts is shown however long it is.
    fn recovery_alerts(&self, room: usize) -> String {
        let mut alerts = self.unsaved_state_alerts().chain(self.interruption_alerts());
        append_while_room(alerts.next().unwrap_or_default(), alerts, room)
    }

    /// What must be seen without unfolding anything, with the most urgent first.
    fn alerts(&self, projects: &[&MrProject], room: usize) -> String {
        let mut text = self.discovery_errors(room / 2);
        text.extend(self.deletions_alert(projects, room / 2));
        let each = || projects.iter();
        let others = self
            .queue_stopped_alert()
            .into_iter()
            .chain(each().filter_map(|project| self.cross_check_alert(project, room / 4)))
            .chain(each().flat_map(|project| self.policy_alerts(project, room / 4)))
            .chain(each().flat_map(|project| self.operation_alerts(project, room / 3)))
            .chain(self.stage_differences_alert())
            .chain(self.test_alerts(room / 4))
            .chain(self.unsaved_plan_alert(projects))
            .chain(each().filter_map(|project| self.mock_outputs_alert(project)))
            .chain(self.switchover_alerts(projects))
            .chain(self.other_repos_alert(projects))
            .chain(self.lock_expiry_alert())
            .chain(self.orphaned_project_alerts())
            .chain(self.refused_status_alert())
            .chain(self.discovery_notes());
        append_while_room(text, others, room)
    }

    fn refused_status_alert(&self) -> Option<String> {
        let body = format!(
            "**{} refused a commit status**, so the checks below may be out of date. Once the \
             operator has mended that, comment `sluice plan`. The refusal was: {}",
            self.forge,
            prose(&shorten(self.record.statuses.refusal()?, 300))
        );
        Some(alert(Level::Warning, &body))
    }

    fn footer(&self) -> String {
        let plans = self.record.projects.values().filter_map(|project| project.phase.plan());
        let engines: BTreeSet<_> = plans.map(|plan| plan.release.to_string()).collect();
        let mut parts = vec!["Sluice".to_owned()];
        parts.extend(engines.into_iter().take(MAX_ENGINES));
        parts.push("<code>sluice help</code> lists the commands".to_owned());
        format!("<sub>{}</sub>\n", parts.join(" · "))
    }
}

/// Appends the alerts that fit in `room`, and counts the rest.
fn append_while_room(
    mut text: String,
    mut alerts: impl Iterator<Item = String>,
    room: usize,
) -> String {
    while let Some(alert) = alerts.next() {
        if text.len() + alert.len() > room {
            return text + &format!("And {}.\n\n", count(1 + alerts.count(), "more warning"));
        }
        text += &alert;
    }
    text
}
