//! Formats times, sizes and names for the pages. A tone is the CSS class that colours a status.

use chrono::{TimeDelta, Utc};
use sluice_model::engine::Engine;
use sluice_model::forge::ForgeKind;
use sluice_model::plan::Action;
use sluice_model::policy::PolicyResult;
use sluice_model::progress::{ProgressStatus, ResourceProgress};
use sluice_model::review::{FindingKind, Severity};
use sluice_model::run::{RunKind, RunStatus};
use sluice_model::switchover::NoteKind;
use sluice_reconcile::attention::AttentionKind;
use sluice_reconcile::checklist::Mark;
use sluice_server::actions::drift::Verdict;
use sluice_store::api::{DriftSkip, DriftStatus, MrItem, RunItem, Stamp};
use uuid::Uuid;

/// Formats a duration in its two largest units.
pub fn duration(duration: TimeDelta) -> String {
    match duration.num_seconds().max(0) {
        seconds @ ..60 => format!("{seconds} s"),
        seconds @ ..3_600 => format!("{} min {} s", seconds / 60, seconds % 60),
        seconds @ ..86_400 => format!("{} h {} min", seconds / 3_600, seconds / 60 % 60),
        seconds => format!("{} d {} h", seconds / 86_400, seconds / 3_600 % 24),
    }
}

pub fn later(gap: TimeDelta) -> String {
    if gap < TimeDelta::seconds(1) { "at once".to_owned() } else { duration(gap) + " later" }
}

/// Formats a duration in its largest unit.
fn rough_duration(length: TimeDelta) -> String {
    duration(length).split(' ').take(2).collect::<Vec<_>>().join(" ")
}

pub fn age(since: &Stamp) -> String {
    rough_duration(Utc::now() - since.0)
}

pub fn relative(time: &Stamp) -> String {
    match time.0 - Utc::now() {
        ahead if ahead > TimeDelta::minutes(1) => format!("in {}", rough_duration(ahead)),
        ago if ago > TimeDelta::seconds(-10) => "just now".to_owned(),
        ago if ago > TimeDelta::days(-1) => format!("{} ago", rough_duration(-ago)),
        _ => time.0.format("%Y-%m-%d %H:%M").to_string(),
    }
}

pub fn timestamp(time: &Stamp) -> String {
    time.0.format("%Y-%m-%d %H:%M:%S UTC").to_string()
}

/// How long the run took or, if it has not ended, has taken so far.
pub fn run_duration(run: &RunItem) -> String {
    let end = run.finished_at.map_or_else(Utc::now, |end| end.0);
    match run.started_at.map(|start| end - start.0) {
        Some(length) if length < TimeDelta::seconds(1) => "< 1 s".to_owned(),
        length => length.map(duration).unwrap_or_default(),
    }
}

pub fn size(bytes: u64) -> String {
    match bytes {
        ..1_000 => format!("{bytes} B"),
        1_000..1_000_000 => format!("{} kB", bytes / 1_000),
        _ => format!("{:.1} MB", bytes as f64 / 1e6),
    }
}

pub fn capitalise(word: &str) -> String {
    let mut letters = word.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

pub fn number(mr: &MrItem) -> String {
    let sigil = mr.forge.parse().map_or('#', ForgeKind::sigil);
    mr.merge_request.map(|number| format!("{sigil}{number}")).unwrap_or_default()
}

pub fn short(commit: &str) -> &str {
    commit.get(..8).unwrap_or(commit)
}

pub fn release(engine: &Option<String>, version: &Option<String>) -> String {
    let engine = engine.as_deref().and_then(|name| name.parse::<Engine>().ok());
    let name = engine.map(|engine| engine.to_string()).unwrap_or_default();
    format!("{name} {}", version.as_deref().unwrap_or_default()).trim().to_owned()
}

pub fn status_tone(status: &str) -> &'static str {
    match status {
        "succeeded" => "good",
        "failed" | "interrupted" => "bad",
        "running" => "busy",
        "waiting" | "queued" => "warn",
        _ => "idle",
    }
}

/// The tone and the word for a run. A check that has run to its end says what it found.
pub fn run_status(run: &RunItem) -> (&'static str, String) {
    match (run.kind, run.status, run.has_changes) {
        (RunKind::Drift, RunStatus::Succeeded, Some(true)) => ("warn", "Has changes".to_owned()),
        (RunKind::Drift, RunStatus::Succeeded, Some(false)) => ("good", "No changes".to_owned()),
        (RunKind::Drift, RunStatus::Succeeded, None) => ("bad", "Failed".to_owned()),
        (_, status, _) => (status_tone(status.as_str()), capitalise(status.as_str())),
    }
}

/// How a write that has stopped the production queue ended, as a clause.
pub fn unsuccessful_end(run: &RunItem) -> String {
    match (run.status, &run.cancelled_by) {
        (RunStatus::Cancelled, Some(login)) => format!("was cancelled partway by {login}"),
        (RunStatus::Cancelled, None) => "was cancelled partway".to_owned(),
        (RunStatus::Interrupted, _) => "was interrupted".to_owned(),
        _ => "failed".to_owned(),
    }
}

pub fn progress(status: &ProgressStatus) -> (&'static str, &'static str) {
    match status {
        ProgressStatus::Failed => ("bad", "Failed"),
        ProgressStatus::Unknown => ("bad", "Unknown"),
        ProgressStatus::Stopped => ("warn", "Stopped"),
        ProgressStatus::InProgress => ("busy", "In progress"),
        ProgressStatus::NotStarted => ("open", "Not started"),
        ProgressStatus::Done => ("good", "Done"),
    }
}

/// When the work on a resource started, and how long it took or has taken so far.
pub fn progress_times(resource: &ResourceProgress) -> String {
    let Some(start) = resource.started_at else { return String::new() };
    let now = (resource.status == ProgressStatus::InProgress).then(Utc::now);
    let length = resource.finished_at.or(now).map(|end| format!(", {}", duration(end - start)));
    format!("{} UTC{}", start.format("%H:%M:%S"), length.unwrap_or_default())
}

/// The tone and the label for what the checks say of a project, and the run that shows it.
pub fn verdict(verdict: &Verdict) -> (&'static str, &'static str, Option<Uuid>) {
    match *verdict {
        Verdict::Checked(result) => {
            let (tone, label) = drift(&result.status);
            (tone, label, Some(result.run))
        }
        Verdict::SearchFailed(run) => ("bad", "Check failed", Some(run)),
        Verdict::Checking(run) => ("busy", "Checking", Some(run)),
        Verdict::Skipped(_) => ("idle", "Skipped", None),
        Verdict::NotChecked => ("idle", "Not checked", None),
    }
}

pub fn drift_skip(why: &DriftSkip) -> &'static str {
    match why {
        DriftSkip::AppliedUnmerged => "A merge request had applied it, and was not merged yet.",
        DriftSkip::NeverApplied => "It had never been applied.",
        DriftSkip::TurnedOff => "Its checks are turned off, with `drift_check: false`.",
    }
}

/// The CSS class and the label for a change between two versions of a state, which touches nothing real.
pub fn state_change(action: &Action) -> (&'static str, &'static str) {
    match action {
        Action::Delete => ("del", "Removed"),
        Action::Replace => ("del", "Other id"),
        Action::Create => ("add", "Added"),
        _ => ("mod", "Changed"),
    }
}

pub fn attention_tone(kind: &AttentionKind) -> &'static str {
    match kind {
        AttentionKind::UnsavedState
        | AttentionKind::Interrupted
        | AttentionKind::ApplyFailed
        | AttentionKind::PlanFailed
        | AttentionKind::PolicyFailed
        | AttentionKind::CannotSwitch => "bad",
        AttentionKind::ApplyCancelled
        | AttentionKind::MergedUnapplied
        | AttentionKind::ClosedInSwitchover
        | AttentionKind::OperationBlocked
        | AttentionKind::CannotApply
        | AttentionKind::Difference => "warn",
        AttentionKind::ReadyToApply | AttentionKind::NeedsApproval | AttentionKind::Held => "ready",
        AttentionKind::ReadyToMerge => "good",
    }
}

pub fn finding_tone(kind: &FindingKind) -> &'static str {
    match kind.severity() {
        Severity::Danger => "bad",
        Severity::Warning => "warn",
        Severity::Note => "ready",
    }
}

/// The tone and the verb for a policy set's result.
pub fn policy(result: &PolicyResult) -> (&'static str, &'static str) {
    match (&result.error, result.failures.is_empty(), result.warnings.is_empty()) {
        (Some(_), ..) => ("bad", "did not run"),
        (None, false, _) => ("bad", "fails"),
        (None, true, false) => ("warn", "warns"),
        (None, true, true) => ("good", "passes"),
    }
}

/// The tone and the label for a project's drift status.
pub fn drift(status: &DriftStatus) -> (&'static str, &'static str) {
    match status {
        DriftStatus::Clean => ("good", "No drift"),
        DriftStatus::Pending => ("warn", "Not applied"),
        DriftStatus::Drifted => ("warn", "Drifted"),
        DriftStatus::Failed => ("bad", "Check failed"),
    }
}

/// The tone and the label for a step of a switchover.
pub fn mark(mark: &Mark) -> (&'static str, &'static str) {
    match mark {
        Mark::Open => ("open", "To do"),
        Mark::Running => ("busy", "Running"),
        Mark::Done => ("good", "Done"),
        Mark::Differs => ("warn", "Differs"),
        Mark::Failed => ("bad", "Failed"),
    }
}

/// The CSS class and the label for a planned action.
pub fn action(action: &Action) -> (&'static str, &'static str) {
    match action {
        Action::Delete => ("del", "Destroy"),
        Action::Replace => ("del", "Replace"),
        Action::Forget => ("mod", "Forget"),
        Action::Update => ("mod", "Change"),
        Action::Create => ("add", "Add"),
        Action::Import => ("add", "Import"),
        Action::Move => ("dim", "Move"),
        Action::Read => ("dim", "Read"),
    }
}

pub fn note(kind: &NoteKind) -> &'static str {
    match kind {
        NoteKind::Boolean => "A boolean is written differently: check each use",
        NoteKind::Nesting => "The list is nested differently",
        NoteKind::Value => "The value differs",
        NoteKind::Type => "Only the type differs",
        NoteKind::Shape => "Only the shape differs",
        NoteKind::Marks => "Only the sensitive marks in the state differ",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_has_its_two_largest_units() {
        let spans =
            [-3, 59, 61, 3_725, 90_000].map(|seconds| duration(TimeDelta::seconds(seconds)));
        assert_eq!(spans, ["0 s", "59 s", "1 min 1 s", "1 h 2 min", "1 d 1 h"]);
    }
}
