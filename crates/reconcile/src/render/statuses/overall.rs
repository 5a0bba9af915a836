//! The two statuses of the whole merge request. The first condition that holds decides.

use sluice_model::forge::StatusState::{Failure, Pending, Running, Success};
use sluice_model::forge::{ForgeKind, MrStatus};
use sluice_model::plan::Changes;
use sluice_model::text::{count, shorten};

use super::{Status, WAITING};
use crate::blockers::BlockerKind;
use crate::context::Context;
use crate::record::{Idle, MrProject, MrRecord, Phase};
use crate::render::text;

pub(super) fn plan(record: &MrRecord, context: &Context) -> Status {
    let discovery = &record.discovery;
    let failed = record.count_projects(|project| record.has_failed_to_plan(project));
    let is_unplanned =
        discovery.result().is_none() || discovery.is_late() || record.any_phase(Phase::is_idle);
    if record.lock_wait.is_waiting() {
        (Pending, format!("{WAITING} a lock that another merge request holds"))
    } else if let Some(status) = record.draft_plan_status() {
        status
    } else if record.awaits_first_discovery() || record.any_phase(Phase::is_planning) {
        (Running, "Planning".to_owned())
    } else if discovery.failed_run().is_some() {
        (Failure, "Cannot plan: see Sluice's comment".to_owned())
    } else if failed > 0 && record.unsaved.is_empty() {
        (Failure, format!("{} could not be planned", count(failed, "project")))
    } else if !discovery.unclaimed().is_empty() {
        (Failure, "No project claims a changed file: see Sluice's comment".to_owned())
    } else if let Some(problem) = incomplete_apply(record) {
        (Pending, format!("{problem}: see Sluice's comment"))
    } else if let Some((state, why)) = record.notices().iter().find_map(|(_, notice)| notice.status)
    {
        (state, why.to_owned())
    } else if record.any_project(|project| record.waits_for_outputs_elsewhere(project)) {
        (Pending, format!("{WAITING} another project's first outputs"))
    } else if record.subject.is_from_fork() && !context.rules.allow_forks {
        (Pending, "Forks are not planned here".to_owned())
    } else if is_unplanned && !record.may_plan_and_apply() {
        (Pending, "Not planned: the merge request is no longer open".to_owned())
    } else if is_unplanned {
        (Pending, "Not planned: a writer can comment \"sluice plan\"".to_owned())
    } else {
        (Success, what_was_planned(record) + record.scan_status_note() + record.cost_status_note())
    }
}

fn what_was_planned(record: &MrRecord) -> String {
    let projects = count(record.projects.len(), "project");
    if let orphaned @ 1.. = record.orphaned().count() {
        return format!("Deletes {}, but not the resources", count(orphaned, "project"));
    }
    if record.projects.is_empty() {
        return "No project is affected".to_owned();
    }
    if record.is_switchover()
        || record.projects.values().all(|project| project.ready_operation().is_some())
    {
        return format!("Dry run done for {projects}");
    }
    let plans = record.projects.values().filter_map(|project| project.phase.plan());
    let changes: Changes = plans.map(|plan| plan.changes).sum();
    let mut description = format!("{projects}: {}", text::changes(&changes));
    if let waiting @ 1.. = record.count_projects(|project| record.waits_for_outputs(project)) {
        description += &format!("; {waiting} waiting for outputs");
    }
    description
}

pub(super) fn apply(record: &MrRecord, forge: ForgeKind) -> Status {
    let applied = record.applied_count();
    if let Some(wait) = record.production_queue.wait() {
        (Pending, shorten(&format!("{WAITING} {}", wait.waits_for(forge)), 120))
    } else if record.switchovers.is_rolling_back() {
        (Running, "Rolling back".to_owned())
    } else if record.is_writing_a_state() {
        (Running, "Applying".to_owned())
    } else if record.any_phase(|phase| *phase == Phase::Idle(Idle::RolledBack)) {
        (Failure, "Rolled back".to_owned())
    } else if let Some(problem) = incomplete_apply(record) {
        (Failure, problem)
    } else if !record.is_done_except(|project| record.is_open() && project.awaits_merge()) {
        not_applied(record)
    } else if record.has_blocker(BlockerKind::ChangedInSwitchover) {
        (Failure, "A switchover may change no other project".to_owned())
    } else if record.any_project(|project| project.awaits_merge() && project.destroy.is_some()) {
        (Success, "A destroy is left to confirm after the merge".to_owned())
    } else if let waiting @ 1.. = record.count_projects(MrProject::awaits_merge) {
        (Success, format!("The merge applies {}", count(waiting, "project")))
    } else if record.is_switchover() {
        (Success, format!("Switched and verified {}", count(applied, "project")))
    } else if applied == 0 {
        (Success, "Nothing to apply".to_owned())
    } else {
        (Success, format!("Applied {}", count(applied, "project")))
    }
}

fn not_applied(record: &MrRecord) -> Status {
    let (state, description) = match record.subject.status() {
        MrStatus::Merged if record.any_phase(Phase::is_planning) => {
            (Running, "Planning the merged code")
        }
        MrStatus::Merged if record.discovery.is_late() => (Failure, "Merged before it was planned"),
        MrStatus::Merged => (Failure, "Merged, but not everything is applied"),
        MrStatus::Closed => (Pending, "Closed before everything was applied"),
        MrStatus::Open if record.any_project(|it| it.is_destroyed() && !it.is_deleted()) => {
            (Pending, "A destroyed project still has its code: see Sluice's comment")
        }
        MrStatus::Open if record.unmerged().next().is_some() => {
            (Pending, "Some of it is applied: see Sluice's comment")
        }
        MrStatus::Open => (Pending, "Not applied yet"),
    };
    (state, description.to_owned())
}

/// Describes an apply that has done only part of its work, or whose result is not stored or not known.
fn incomplete_apply(record: &MrRecord) -> Option<String> {
    if !record.unsaved.is_empty() {
        Some(format!("The state of {} is not saved", count(record.unsaved.len(), "project")))
    } else if let failed @ 1.. = record.count_phases(Phase::is_partly_applied) {
        Some(format!("{} did not apply in full", count(failed, "project")))
    } else {
        record.interruptions.has_unknown_outcome().then(|| "An apply was interrupted".to_owned())
    }
}
