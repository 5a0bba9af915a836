//! The requirements `approved`, `mergeable` and `undiverged`.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};
use sluice_model::forge::{ForgeKind, Mergeability};
use sluice_model::rules::Requirement;

use crate::features::apply_rules::{self, UnmetRule};
use crate::input::Checks;
use crate::record::{MrProject, MrRecord, Subject};
use crate::render::markup::{code, name, name_list, prose};

/// A project can have a rule for each line of `CODEOWNERS`.
const MAX_REASONS: usize = 8;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum UnmetRequirement {
    /// The writers with these logins have requested changes.
    ChangesRequested(Vec<String>),
    NotApproved,
    /// `NotApproved`, where the cost is what asks for the approval.
    CostNotWithinLimit,
    Draft,
    MergeabilityUnknown,
    NotMergeable(String),
    Diverged,
    Rule(UnmetRule),
    /// `team_authz` has refused. The text is a clause.
    Denied(String),
}

pub(crate) fn unmet_for_project(
    requirements: &BTreeSet<Requirement>,
    project: &MrProject,
    subject: &Subject,
    checks: &Checks,
) -> Vec<UnmetRequirement> {
    let unmet = |requirement: &Requirement| match requirement {
        Requirement::Undiverged => project.is_diverged.then_some(UnmetRequirement::Diverged),
        _ => unmet_on_forge(*requirement, subject, checks),
    };
    let denied = checks.denied.get(project.name()).cloned().map(UnmetRequirement::Denied);
    denied.into_iter().chain(requirements.iter().filter_map(unmet)).collect()
}

/// The forge cannot tell whether a project has diverged. Discovery and the worker check that.
pub(super) fn unmet_on_forge(
    requirement: Requirement,
    subject: &Subject,
    checks: &Checks,
) -> Option<UnmetRequirement> {
    match requirement {
        Requirement::Approved if !checks.changes_requested_by.is_empty() => {
            let logins = checks.changes_requested_by.iter().map(|user| user.login.clone());
            Some(UnmetRequirement::ChangesRequested(logins.collect()))
        }
        Requirement::Approved => {
            checks.approvers.is_empty().then_some(UnmetRequirement::NotApproved)
        }
        Requirement::Mergeable if subject.is_on_target() => None,
        Requirement::Mergeable if subject.is_draft() => Some(UnmetRequirement::Draft),
        Requirement::Mergeable => match &checks.mergeability {
            Mergeability::Mergeable => None,
            Mergeability::Checking => Some(UnmetRequirement::MergeabilityUnknown),
            Mergeability::AwaitsCheck(why) | Mergeability::Blocked(why) => {
                Some(UnmetRequirement::NotMergeable(why.clone()))
            }
        },
        Requirement::Undiverged => None,
    }
}

/// GitLab may keep an approval after a push, and then offers only to revoke it.
pub(crate) fn approve_again_note(forge: ForgeKind) -> &'static str {
    match forge {
        ForgeKind::Gitlab => {
            " Whoever approved before that commit must revoke the approval, and approve again."
        }
        ForgeKind::Github | ForgeKind::Gitea => "",
    }
}

/// Markdown that starts in lower case.
pub(crate) fn explain(unmet: &[UnmetRequirement], subject: &Subject, forge: ForgeKind) -> String {
    let sentence = |unmet: &UnmetRequirement| {
        match unmet {
        UnmetRequirement::ChangesRequested(logins) => {
            format!("it must be `approved`, but {} has requested changes.", name_list(logins))
        }
        UnmetRequirement::NotApproved if subject.is_default_branch() => {
            "it must be `approved`: a writer other than whoever asked for the plan has to approve it."
                .to_owned()
        }
        UnmetRequirement::NotApproved if subject.is_working_tree() => {
            "it must be `approved`, and nobody can approve a working tree.".to_owned()
        }
        UnmetRequirement::NotApproved => format!(
            "it must be `approved`: a writer other than the author has to approve commit {}.{}",
            code(subject.head().short()),
            approve_again_note(forge)
        ),
        UnmetRequirement::CostNotWithinLimit => {
            let approval = explain(&[UnmetRequirement::NotApproved], subject, forge);
            format!("its cost is over the limit or is not known, so {approval}")
        }
        UnmetRequirement::Rule(rule) => rule.explain(subject, forge),
        UnmetRequirement::Denied(why) => format!("{} it.", prose(why)),
        UnmetRequirement::Draft => {
            "it must be `mergeable`, and this is a draft. Mark it as ready.".to_owned()
        }
        UnmetRequirement::MergeabilityUnknown => {
            format!(
                "it must be `mergeable`, and {forge} is still checking that. Try again shortly."
            )
        }
        UnmetRequirement::NotMergeable(why) => {
            format!("it must be `mergeable`, but {}.", prose(why))
        }
        UnmetRequirement::Diverged => format!(
            "it must be `undiverged`, but {target} has changed it since. Rebase, or merge {target} in.",
            target = name(subject.target_branch())
        ),
    }
    };
    unmet.iter().take(MAX_REASONS).map(sentence).collect::<Vec<_>>().join(" And ")
}

/// What an apply of `projects` will require, as sentences to append to a next step.
pub(crate) fn summary(record: &MrRecord, projects: &[&MrProject]) -> String {
    let mut text = String::new();
    for (requirement, what) in [
        (Requirement::Approved, "an approval of this commit"),
        (Requirement::Mergeable, "a mergeable merge request"),
        (Requirement::Undiverged, "a branch that is up to date with its target"),
    ] {
        let requiring = projects.iter().filter(|project| {
            let is_set = project.rules.requirements.contains(&requirement);
            match requirement {
                Requirement::Approved if record.has_judged_approvals(project) => false,
                Requirement::Approved => is_set || project.cost_needs_approval(),
                _ => is_set,
            }
        });
        let names: Vec<_> = requiring.map(|project| project.name()).collect();
        if names.len() == projects.len() {
            text += &format!(" The apply needs {what}.");
        } else if !names.is_empty() {
            text += &format!(" The apply of {} needs {what}.", name_list(names));
        }
    }
    text + &apply_rules::summary(record, projects)
}
