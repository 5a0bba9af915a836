//! What the summary comment says about a state operation: what it would do, and what is in its way.

use sluice_model::operation::{Operation, OperationDryRun};
use sluice_model::run::{Failure, PlanOutput};
use sluice_model::text::shorten;

use super::{KeyCheck, KeyCheckStatus};
use crate::command::quote;
use crate::record::{MrProject, Phase};
use crate::render::comment::{Fold, SummaryComment, diff};
use crate::render::markup::{Level, alert, block, code, html_code, name, prose};
use crate::render::text;

impl SummaryComment<'_> {
    /// The status of the project's row, in place of a plan's.
    pub(crate) fn operation_status(&self, project: &MrProject) -> Option<String> {
        let plan = project.phase.plan()?.operation()?;
        let verb = code(plan.operation.verb());
        match &project.phase {
            Phase::Planned(_) if plan.is_blocked() => Some(format!("⚠️ {verb} is not ready")),
            Phase::Planned(_) if plan.is_checking_keys() => {
                Some("⏳ Checking that its dependents hold the key".to_owned())
            }
            Phase::Planned(_) => Some(format!("📋 {verb} dry run done")),
            Phase::Applied { .. } => Some(format!("✅ {verb} done and verified")),
            _ => None,
        }
    }

    pub(crate) fn operation_alerts(&self, project: &MrProject, room: usize) -> Vec<String> {
        let mut alerts = Vec::new();
        if let Some(plan) = project.ready_operation() {
            alerts.extend(self.dry_run_problems_alert(project, room));
            let failed = plan.key_checks(KeyCheckStatus::Failed);
            alerts.extend(failed.map(|check| self.failed_key_check_alert(project, check, room)));
        }
        if project.is_being_handed_over() {
            alerts.push(alert(Level::Note, &frozen_for_handover(project.name())));
        }
        alerts
    }

    fn dry_run_problems_alert(&self, project: &MrProject, room: usize) -> Option<String> {
        let PlanOutput::OperationDryRun(dry_run) = self.output_of(project.ready_plan()?.run)?
        else {
            return None;
        };
        let failure = Failure { problems: dry_run.result.blockers.clone(), ..Failure::default() };
        let body = format!(
            "**{} is not ready in {}.**\n\n{}",
            code(dry_run.operation.verb()),
            name(project.name()),
            text::failure(&failure, room)
        );
        (!failure.problems.is_empty()).then(|| alert(Level::Warning, &body))
    }

    fn failed_key_check_alert(&self, project: &MrProject, check: &KeyCheck, room: usize) -> String {
        let error = self.failure_of(check.run).map(|failure| text::failure(failure, room));
        let body = format!(
            "**{} could not read the state of {} as it would be stored**, so that stays as it \
             is.\n\n{}\nSee the {}. If it lacks the key, merge the key for it first, in a merge request \
             of its own. That one may need a lock which this one holds, so comment `sluice unlock` \
             here now, and `sluice plan` after its merge.",
            name(&check.dependent),
            name(project.name()),
            error.unwrap_or_default(),
            self.log_link(check.run)
        );
        alert(Level::Caution, &body)
    }
}

pub(crate) fn dry_run_fold(project: &MrProject, dry_run: &OperationDryRun, room: usize) -> Fold {
    let (result, room) = (&dry_run.result, room.saturating_sub(400));
    let mut body = String::new();
    if !result.effects.is_empty() {
        let effects = block("diff", &result.effects, room / 3);
        body += &format!("In the state, and nowhere else:\n\n{effects}\n");
    }
    for note in &result.notes {
        if body.len() < room / 2 {
            body += &format!("{}\n\n", prose(&shorten(note, 600)));
        }
    }
    for (file, content) in &result.files {
        let whole = format!("{}:\n\n{}\n", name(file), block("json", content, usize::MAX));
        if body.len() + whole.len() < room * 3 / 4 {
            body += &whole;
        } else {
            body += &format!("{} is on the run's page.\n\n", name(file));
        }
    }
    let room = room.saturating_sub(body.len());
    body += &match &dry_run.afterwards {
        None => String::new(),
        Some(Ok(plan)) if plan.changes.is_empty() => "After it, the plan is empty.\n".to_owned(),
        Some(Ok(plan)) => format!(
            "After it, the plan has {}. That needs an `apply` of its own.\n\n{}",
            text::changes(&plan.changes),
            diff(plan, room)
        ),
        Some(Err(failure)) => {
            format!("After it, the plan fails:\n\n{}", text::failure(failure, room))
        }
    };
    let how = if project.phase.is_applied() { "as in its dry run" } else { "dry run on a copy" };
    Fold { summary: format!("{}, {how}", html_code(&as_typed(&dry_run.operation))), body }
}

fn as_typed(operation: &Operation) -> String {
    let mut words = vec![operation.verb().to_owned()];
    words.extend(operation.operands().into_iter().map(quote));
    shorten(&words.join(" "), 150)
}

pub(crate) fn frozen_for_handover(project: &str) -> String {
    format!(
        "{} is frozen for a handover: nothing else is planned or applied in it, here or in any \
         other merge request. To give that up, comment {}.",
        name(project),
        text::command("unlock", Some(project))
    )
}
