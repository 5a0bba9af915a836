//! What the summary comment says about a switchover, apart from its table.

use sluice_model::run::PlanOutput;
use sluice_model::switchover::{Difference, Note, NoteKind, SwitchoverDryRun};
use sluice_model::text::count;

use super::blockers::changes_other_projects;
use super::{Recovery, SwitchStatus, SwitchedState};
use crate::blockers::{Blocker, BlockerKind};
use crate::features::apply::requirements;
use crate::record::{Idle, MrProject, Phase};
use crate::render::comment::{Fold, SummaryComment, diff};
use crate::render::markup::{Level, alert, code, name};
use crate::render::text;

const NOTES_ABOVE_THE_FOLD: usize = 6;
const MAX_PROVIDERS: usize = 10;

impl SummaryComment<'_> {
    /// `None` where a switchover reads like any other merge request.
    pub(crate) fn switchover_headline(&self) -> Option<String> {
        let record = self.record;
        if !record.is_switchover() {
            return None;
        }
        let states = &record.switchovers.states;
        let projects = |number: usize| count(number, "project");
        let failed = record.count_phases(|phase| matches!(phase, Phase::ApplyFailed { .. }));
        let differing = record
            .count_projects(|project| project.has_blocker(BlockerKind::DifferenceNotAccepted));
        let rolled_back = record.count_phases(|phase| *phase == Phase::Idle(Idle::RolledBack));
        Some(if states.values().any(SwitchedState::needs_admin) {
            "🛑 A switchover was interrupted".to_owned()
        } else if states.values().any(SwitchedState::is_in_doubt) {
            "⏳ Recovering from an interruption".to_owned()
        } else if record.switchovers.is_rolling_back() {
            "⏳ Rolling back".to_owned()
        } else if let switching @ 1.. = record.count_phases(Phase::is_accepted_or_applying) {
            format!("⏳ Switching {}", projects(switching))
        } else if !record.is_open() && !states.is_empty() {
            "🔒 Closed; the switched projects stay locked".to_owned()
        } else if !record.is_open() || record.is_planning() {
            return None;
        } else if failed > 0 {
            format!("❌ The switch failed for {}", projects(failed))
        } else if record.any_phase(Phase::has_failed) {
            return None;
        } else if self.cannot_switch() {
            "❌ Cannot switch".to_owned()
        } else if differing > 0 {
            format!("⚠️ The dry run found a difference in {}", projects(differing))
        } else if rolled_back > 0 {
            format!("↩️ Rolled back {}", projects(rolled_back))
        } else if let ready @ 1.. = record.count_phases(Phase::is_planned) {
            format!("📋 {} ready to switch", projects(ready))
        } else if record.is_done() {
            format!("✅ Switched and verified {}", projects(states.len()))
        } else {
            return None;
        })
    }

    fn cannot_switch(&self) -> bool {
        self.record.has_blocker(BlockerKind::ChangedInSwitchover)
            || self.record.has_blocker(BlockerKind::UnreadableToDependent)
    }

    pub(crate) fn how_to_switch(&self) -> Option<String> {
        let record = self.record;
        let mut projects = record.projects_in_order();
        if let Some(project) =
            projects.find(|project| project.has_blocker(BlockerKind::DifferenceNotAccepted))
        {
            return Some(format!(
                "Push a fix for each difference. Or, if you have read one and it does no harm, \
                 comment {}. An accepted difference is not applied.",
                text::command("accept", Some(project.name()))
            ));
        }
        if self.cannot_switch() {
            return Some("Push the fix that is named above.".to_owned());
        }
        let has_dry_run = |phase: &Phase| {
            matches!(phase, Phase::Planned(_) | Phase::Unchanged(_) | Phase::Applied { .. })
        };
        if record.any_phase(|phase| !has_dry_run(phase)) {
            return None;
        }
        let ready: Vec<_> =
            record.projects_in_order().filter(|project| project.phase.is_planned()).collect();
        let step = match ready.as_slice() {
            [] => return None,
            [_] => "To switch, comment `sluice apply`.".to_owned(),
            [first, ..] => format!(
                "To switch, one project at a time from the top, comment `sluice apply`; for just \
                 the first, {}.",
                text::command("apply", Some(first.name()))
            ),
        };
        Some(step + &requirements::summary(self.record, &ready))
    }

    pub(crate) fn switchover_alerts(&self, projects: &[&MrProject]) -> Vec<String> {
        let record = self.record;
        let states = record.switchovers.states.values();
        let mut alerts: Vec<_> =
            states.filter_map(|switched| self.failed_recovery_alert(switched)).collect();
        let changed = record.changed_outside_switchover();
        if !changed.is_empty() {
            alerts.push(alert(Level::Caution, &changes_other_projects(&changed)));
        }
        for project in record.projects.values() {
            for blocker in &project.blockers {
                if let Blocker::UnreadableToDependent(problem) = blocker {
                    let (project, problem) = (name(project.name()), text::problem(problem));
                    let body = format!("**{project} cannot be switched.** {problem}");
                    alerts.push(alert(Level::Caution, &body));
                }
            }
        }
        let differing = projects
            .iter()
            .filter(|project| project.has_blocker(BlockerKind::DifferenceNotAccepted));
        alerts.extend(differing.filter_map(|project| self.difference_alert(project)));
        alerts
    }

    fn failed_recovery_alert(&self, switched: &SwitchedState) -> Option<String> {
        let SwitchStatus::InDoubt(Recovery { last_try: Some(run), .. }) = switched.status else {
            return None;
        };
        let project = &switched.project().name;
        let body = format!(
            "**Sluice could not find out where the interruption has left {}.** Its state is whole, \
             on one engine or the other, and stays locked. Read the {}. Once the cause is fixed \
             and the old worker is certainly gone, an admin comments {}, which frees the backend's \
             lock and tries again.\n\n{}",
            name(project),
            self.log_link(run),
            text::command("unlock --state", Some(project)),
            self.failure_of(run).map(|failure| text::failure(failure, 1_500)).unwrap_or_default()
        );
        switched.needs_admin().then(|| alert(Level::Caution, &body))
    }

    fn difference_alert(&self, project: &MrProject) -> Option<String> {
        let PlanOutput::SwitchoverDryRun(dry_run) = self.output_of(project.ready_plan()?.run)?
        else {
            return None;
        };
        let mut body = format!("**The plan of {} is not empty.**\n", name(project.name()));
        for (title, difference) in differences(dry_run) {
            body += &format!("\n{title}: {}.\n", text::changes(&difference.summary.changes));
            for note in difference.notes.iter().take(NOTES_ABOVE_THE_FOLD) {
                body += &format!("- {}\n", describe(note));
            }
            if let more @ 1.. = difference.notes.len().saturating_sub(NOTES_ABOVE_THE_FOLD) {
                body += &format!("- and {}, in the diff below\n", count(more, "more value"));
            }
        }
        Some(alert(Level::Warning, &body))
    }
}

/// `None` if the dry run found nothing to report.
pub(crate) fn dry_run_fold(dry_run: &SwitchoverDryRun, room: usize) -> Option<Fold> {
    let mut body = String::new();
    for provider in dry_run.providers.iter().take(MAX_PROVIDERS) {
        let name = code(&provider.name);
        body += &format!("The provider {name} goes from {} to {}.\n\n", provider.from, provider.to);
    }
    let differences = differences(dry_run);
    let share = room.saturating_sub(body.len() + 200) / differences.len().max(1);
    for (title, difference) in &differences {
        body += &format!("{title}:\n\n{}\n", diff(&difference.summary, share));
    }
    let summary = if differences.is_empty() {
        "new provider versions"
    } else {
        "the difference, which is not applied"
    };
    (!body.is_empty()).then(|| Fold { summary: summary.to_owned(), body })
}

/// The new engine's difference and then the old engine's, each with a title.
fn differences(dry_run: &SwitchoverDryRun) -> Vec<(String, &Difference)> {
    let new = dry_run.new.iter().map(|new| (format!("{}, on this branch", dry_run.change.to), new));
    let old_title = || format!("{}, on the default branch", dry_run.change.from);
    new.chain(dry_run.old.iter().map(|old| (old_title(), old))).collect()
}

fn describe(Note { kind, place, before, after }: &Note) -> String {
    let meaning = match kind {
        NoteKind::Boolean => {
            "⚠️ **A boolean is written another way.** Code that reads it as text can take it for the \
             opposite, so check each use."
        }
        NoteKind::Nesting => {
            "⚠️ **The list is nested another way.** Look for a `[ ]` too many or too few."
        }
        NoteKind::Value => "The value changes.",
        NoteKind::Type => "A change of type alone.",
        NoteKind::Shape => "A change of shape alone: both say that nothing is set.",
        NoteKind::Marks => {
            let place = name(place);
            return format!(
                "{place}: no value changes, only which ones the state marks as sensitive."
            );
        }
    };
    format!("{}: {} → {}. {meaning}", name(place), code(before), code(after))
}
