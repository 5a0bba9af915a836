//! The statuses that Atlantis has besides the two: one for the policies, and two for each project.

use sha2::{Digest, Sha256};
use sluice_model::forge::StatusState::{Failure, Pending, Running, Success};

use super::Status;
use crate::blockers::BlockerKind;
use crate::record::{Idle, MrProject, MrRecord, Phase};
use crate::render::text;

/// GitHub counts characters and GitLab counts bytes, so a name of this many bytes fits both.
const NAME_BYTES: usize = 255;
const HASH_DIGITS: usize = 12;

/// Each status with its name.
pub(super) fn statuses(
    record: &MrRecord,
    prefix: &str,
    has_policies: bool,
) -> Vec<(String, Status)> {
    let mut all = Vec::new();
    if has_policies {
        all.push((format!("{prefix}/policy_check"), policies(record)));
    }
    for project in record.projects.values() {
        let label = match project.spec.given_name() {
            "" => format!("{}/{}", project.id().dir, project.id().workspace),
            name => name.to_owned(),
        };
        all.push((fit_name(format!("{prefix}/plan: {label}")), plan(record, project)));
        if record.may_apply {
            all.push((fit_name(format!("{prefix}/apply: {label}")), apply(record, project)));
        }
    }
    all
}

/// A name that is cut ends in a hash, so two long names that differ only at the end stay different.
fn fit_name(name: String) -> String {
    if name.len() <= NAME_BYTES {
        return name;
    }
    let start = &name[..name.floor_char_boundary(NAME_BYTES - HASH_DIGITS - 1)];
    format!("{start}-{}", &hex::encode(Sha256::digest(&name))[..HASH_DIGITS])
}

fn policies(record: &MrRecord) -> Status {
    let is_unchecked = |phase: &Phase| {
        phase.is_planning()
            || matches!(phase, Phase::Idle(_) | Phase::CannotPlan(_) | Phase::PlanFailed { .. })
    };
    if record.has_blocker(BlockerKind::PolicyFailed)
        || record.has_blocker(BlockerKind::PolicyDidNotRun)
    {
        (Failure, "A plan does not pass the policies".to_owned())
    } else if record.discovery.result().is_none() || record.any_phase(is_unchecked) {
        (Pending, "Not every project is planned".to_owned())
    } else {
        (Success, "Every plan passes".to_owned())
    }
}

fn plan(record: &MrRecord, project: &MrProject) -> Status {
    if let Some(wait) = record.outputs_wait(project) {
        let state = if wait.is_here { Success } else { Pending };
        return (state, "Waits for another project's outputs".to_owned());
    }
    match &project.phase {
        _ if project.preview.is_some() => (Pending, "Only previewed".to_owned()),
        _ if project.is_blocked_by_scanner() => (Failure, "Blocked by a scanner".to_owned()),
        Phase::Pending { .. } | Phase::Locating { .. } | Phase::Planning { .. } => {
            (Running, "Planning".to_owned())
        }
        Phase::PlanFailed { .. } | Phase::CannotPlan(_) => (Failure, "Cannot plan".to_owned()),
        Phase::Idle(_) => (Pending, "Not planned".to_owned()),
        Phase::ApplyFailed { .. } | Phase::Interrupted { .. } => {
            (Pending, "Needs a new plan".to_owned())
        }
        Phase::Unchanged(plan)
        | Phase::Planned(plan)
        | Phase::Accepted { plan, .. }
        | Phase::Applying { plan, .. }
        | Phase::Applied { plan, .. } => (Success, text::changes(&plan.changes)),
    }
}

fn apply(record: &MrRecord, project: &MrProject) -> Status {
    let (state, description) = match &project.phase {
        phase if phase.is_accepted_or_applying() => (Running, "Applying"),
        _ if record.has_unsaved_state(project) => (Failure, "Its state is not saved"),
        phase if phase.is_partly_applied() => (Failure, "Did not apply in full"),
        Phase::Idle(Idle::RolledBack) => (Failure, "Rolled back"),
        _ if project.is_done() && record.is_applied(project) => (Success, "Applied"),
        _ if project.is_done() => (Success, "Nothing to apply"),
        _ if project.awaits_merge() && record.is_open() && project.destroy.is_some() => {
            (Success, "Its destroy is confirmed after the merge")
        }
        _ if project.awaits_merge() && record.is_open() => (Success, "The merge applies it"),
        _ => (Pending, "Not applied yet"),
    };
    (state, description.to_owned())
}
