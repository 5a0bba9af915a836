//! What Sluice says about each blocker, wherever it shows.

use sluice_model::forge::{ForgeKind, StatusState};

use super::Blocker;
use crate::features::apply::requirements;
use crate::features::interruptions::worker_may_be_applying;
use crate::features::review::comment::{apply_destroying, how_to_pass};
use crate::record::{MrProject, MrRecord};
use crate::render::attention::AttentionKind;
use crate::render::markup::{name, name_list};
use crate::render::text;

/// How a blocker that makes a plan unusable shows, before anyone has tried to apply.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Notice {
    /// The headline of the summary comment.
    pub headline: &'static str,
    /// A note in the project's row of the table, unless the row says so already.
    pub row: Option<&'static str>,
    /// A next step for the summary comment. The `plan` command follows it.
    pub next_step: Option<&'static str>,
    /// The plan's commit status. With `None` it passes, and only the apply status holds up the merge.
    pub status: Option<(StatusState, &'static str)>,
    /// How the dashboard and the API list the merge request, if a person has to act.
    pub attention: Option<AttentionKind>,
}

const CANNOT_APPLY: Notice = Notice {
    headline: "⚠️ A plan cannot be applied",
    row: Some("⚠️ cannot be applied"),
    next_step: None,
    status: None,
    attention: Some(AttentionKind::CannotApply),
};

impl Blocker {
    /// Why `project` is not applied, as Markdown that follows the project's name and a colon.
    pub fn reason(&self, project: &MrProject, record: &MrRecord, forge: ForgeKind) -> String {
        let again = "Read the plan when it is there, then comment `sluice apply` again.";
        let review = project.phase.plan().map(|plan| plan.review.clone()).unwrap_or_default();
        match self {
            Self::CrossCheckFailed => {
                "OpenTofu does not confirm its plan. Sluice's comment says why.".into()
            }
            Self::PolicyFailed { set } => {
                let fix = review.policy(set).map(|policy| how_to_pass(policy, project.name()));
                format!("it fails the policy set {}. {}", name(set), fix.unwrap_or_default())
            }
            Self::PolicyDidNotRun { set } => {
                format!("the policy set {} did not run. Sluice's comment says why.", name(set))
            }
            Self::ScannerBlocks { scanner } => format!(
                "the scanner {} has a new result that blocks it. Push a fix.",
                name(scanner)
            ),
            Self::ScannerFailed { scanner } => {
                format!("the scanner {} failed. Sluice's comment says why.", name(scanner))
            }
            Self::ScannersChanged => {
                "the scanners have changed since its plan. Comment `sluice plan`.".into()
            }
            Self::CostSettingsChanged => {
                "the cost settings have changed since its plan. Comment `sluice plan`.".into()
            }
            Self::KeyChecksPending => "its dependents are still being checked for the key.".into(),
            Self::DryRunBlocked => {
                "its dry run has found a problem. Sluice's comment names it.".into()
            }
            Self::ChangedInSwitchover => {
                "a switchover may change no project that it does not switch.".into()
            }
            Self::UnreadableToDependent(problem) => text::problem_on_one_line(problem),
            Self::DifferenceNotAccepted => format!(
                "its plan is not empty. Push a fix, or read the difference and comment {}.",
                text::command("accept", Some(project.name()))
            ),
            Self::NoSavedPlan => "its workflow does not apply a saved plan, so it could do \
                something other than what was shown. Have it plan with `-out $PLANFILE` and apply \
                `$PLANFILE`, or have the operator set `SLUICE_ALLOW_UNSAVED_PLANS`."
                .into(),
            Self::KeyChangesToo => {
                "this code also changes the state's key. Comment `sluice plan` for that first."
                    .into()
            }
            Self::PoliciesChanged => {
                "the policies have changed since its plan. Comment `sluice plan`.".into()
            }
            Self::ProtectionChanged => {
                "more is protected now than when it was planned. Comment `sluice plan`.".into()
            }
            Self::MockOutputs => "its plan was made from `mock_outputs`. It is planned again when \
                the real outputs exist."
                .into(),
            Self::GrantsToPlanRole => format!(
                "it would give rights to the role that plans, which any unapproved plan can use. \
                 Name the role that should have them or, if you mean that, comment {}.",
                text::command("accept", Some(project.name()))
            ),
            Self::StateOfAnother => {
                "its state is another project's, or not the one that it has on \
                the default branch. Destroy a state under the name that it has there."
                    .into()
            }
            Self::StillRead { by } => format!(
                "it cannot be destroyed before its dependents: {}. Destroy those first, or first \
                 merge a change that ends the dependency.",
                name_list(by)
            ),
            Self::ApprovalsForOtherCode => "it needs approvals, and those of this merge request \
                were not for what would be applied now. Comment `sluice unlock`, and use the \
                project's page on the dashboard or a new merge request."
                .into(),
            Self::NeedIsApplying { project } => format!(
                "it needs {}, which is being applied. Try again when that has ended.",
                name(project)
            ),
            Self::DestroyNotConfirmed => format!(
                "its plan destroys the whole project. If you mean that, comment {}.",
                apply_destroying(project, &review)
            ),
            Self::OutcomeUnknown => worker_may_be_applying(project.name()),
            Self::StateNotSaved => "the state after its last apply is not saved yet. Sluice's \
                comment says what happens next."
                .into(),
            Self::WaitsForOutputs { of } => format!(
                "it waits for the outputs of {}, and is planned when they exist.",
                name_list(of)
            ),
            Self::AlreadyApplying => "it is being applied already.".into(),
            Self::PlanNotReady => format!("its plan is not ready. {again}"),
            Self::OnlyPreviewed if record.lock_wait.is_waiting() => {
                format!("it has only a preview until the lock comes free. {again}")
            }
            Self::OnlyPreviewed => "a draft gets only a preview. For a plan that can be applied, \
                mark this as ready, or comment `sluice plan --lock`."
                .into(),
            Self::NotDiscoveredYet => format!("it has no plan for this commit yet. {again}"),
            Self::NotPlanned => "it has no plan to apply. Comment `sluice plan` first.".into(),
            Self::AppliedAfterMerge => {
                "it is applied after the merge. Merge this to apply it.".into()
            }
            Self::PlanNewerThanCommand => {
                "its plan is newer than the command. Read it, then comment `sluice apply` again."
                    .into()
            }
            Self::LockNotHeld => format!("this merge request does not hold its lock. {again}"),
            Self::RequirementsNotChecked => {
                "its requirements could not be checked. Comment again.".into()
            }
            Self::RulesUnreadable => {
                "its rules cannot be read until the error in Sluice's comment is fixed.".into()
            }
            Self::RequirementsNotMet(unmet) => requirements::explain(unmet, &record.subject, forge),
            Self::Held(hold) if record.subject.is_default_branch() => hold.refusal_on_dashboard(),
            Self::Held(hold) => hold.refusal(),
            Self::DestroysProtected { named } => format!(
                "it would destroy what is protected: {}. If you mean that, comment {}.",
                name_list(review.protected_except(named)),
                apply_destroying(project, &review)
            ),
            Self::GoesAfter { project } if record.is_switchover() => {
                format!("dependents are switched first, and {} is not switched yet.", name(project))
            }
            Self::GoesAfter { project } => {
                format!("it depends on {}, which is not applied yet.", name(project))
            }
            Self::LaterStage { project } => format!(
                "its stage or group comes after that of {}, which is not applied yet. To go ahead \
                 all the same, name it with `-p`.",
                name(project)
            ),
        }
    }

    /// `None` for a blocker that the project's phase shows already, or that depends on the command.
    pub fn notice(&self) -> Option<Notice> {
        let see_the_fix = Some("see the fix above. To check again without a push, comment");
        let operation_not_ready =
            Some((StatusState::Pending, "A state operation is not ready: see Sluice's comment"));
        Some(match self {
            Self::CrossCheckFailed => Notice {
                headline: "❌ OpenTofu does not confirm a plan",
                row: Some("❌ not confirmed by OpenTofu"),
                next_step: Some(
                    "if the difference stays, switch it to `engine: opentofu` first. To check \
                     again, comment",
                ),
                status: Some((
                    StatusState::Failure,
                    "OpenTofu does not confirm a plan: see Sluice's comment",
                )),
                attention: Some(AttentionKind::CannotApply),
            },
            Self::PolicyFailed { .. } | Self::PolicyDidNotRun { .. } => Notice {
                headline: "❌ A plan does not pass the policies",
                row: Some("❌ policy not met"),
                next_step: see_the_fix,
                status: Some((
                    StatusState::Failure,
                    "A plan does not pass the policies: see Sluice's comment",
                )),
                attention: Some(AttentionKind::PolicyFailed),
            },
            Self::ScannerBlocks { .. } | Self::ScannerFailed { .. } => Notice {
                headline: "❌ A change does not pass the scanners",
                row: Some("❌ blocked by a scanner"),
                next_step: see_the_fix,
                status: Some((
                    StatusState::Failure,
                    "A change does not pass the scanners: see Sluice's comment",
                )),
                ..CANNOT_APPLY
            },
            Self::ScannersChanged => Notice {
                next_step: Some("the scanners have changed since its plan. To plan again, comment"),
                ..CANNOT_APPLY
            },
            Self::CostSettingsChanged => Notice {
                next_step: Some(
                    "the cost settings have changed since its plan. To plan again, comment",
                ),
                ..CANNOT_APPLY
            },
            Self::KeyChecksPending => Notice {
                headline: "⏳ Checking that the dependents hold the key",
                row: None,
                next_step: None,
                status: operation_not_ready,
                attention: None,
            },
            Self::DryRunBlocked => Notice {
                headline: "⚠️ A state operation is not ready",
                row: None,
                next_step: see_the_fix,
                status: operation_not_ready,
                attention: Some(AttentionKind::OperationBlocked),
            },
            Self::ChangedInSwitchover | Self::UnreadableToDependent(_) => Notice {
                headline: "❌ Cannot switch",
                row: None,
                next_step: None,
                status: Some((StatusState::Failure, "Cannot switch: see Sluice's comment")),
                attention: Some(AttentionKind::CannotSwitch),
            },
            Self::DifferenceNotAccepted => Notice {
                headline: "⚠️ The dry run found a difference",
                row: None,
                next_step: None,
                status: Some((
                    StatusState::Failure,
                    "A dry run found a difference: fix or accept it",
                )),
                attention: Some(AttentionKind::Difference),
            },
            Self::NoSavedPlan => Notice {
                next_step: Some(
                    "its workflow does not apply a saved plan. Have it plan with `-out $PLANFILE` \
                     and apply `$PLANFILE`, or have the operator set \
                     `SLUICE_ALLOW_UNSAVED_PLANS`. Then comment",
                ),
                ..CANNOT_APPLY
            },
            Self::KeyChangesToo => Notice {
                next_step: Some(
                    "this code also changes the state's key. To do that first, comment",
                ),
                ..CANNOT_APPLY
            },
            Self::PoliciesChanged => Notice {
                next_step: Some("the policies have changed since its plan. To plan again, comment"),
                ..CANNOT_APPLY
            },
            Self::ProtectionChanged => Notice {
                next_step: Some(
                    "more is protected now than when it was planned. To plan again, comment",
                ),
                ..CANNOT_APPLY
            },
            Self::GrantsToPlanRole => Notice {
                next_step: Some(
                    "it would give rights to the role that plans. Push the fix above, or accept \
                     that with `sluice accept -p NAME`. To plan again, comment",
                ),
                ..CANNOT_APPLY
            },
            Self::ApprovalsForOtherCode => Notice { next_step: None, ..CANNOT_APPLY },
            Self::StateOfAnother | Self::StillRead { .. } => {
                Notice { headline: "⚠️ A project cannot be destroyed", ..CANNOT_APPLY }
            }
            Self::MockOutputs
            | Self::DestroyNotConfirmed
            | Self::OutcomeUnknown
            | Self::StateNotSaved
            | Self::WaitsForOutputs { .. }
            | Self::AlreadyApplying
            | Self::PlanNotReady
            | Self::OnlyPreviewed
            | Self::NotDiscoveredYet
            | Self::NotPlanned
            | Self::AppliedAfterMerge
            | Self::PlanNewerThanCommand
            | Self::LockNotHeld
            | Self::RequirementsNotChecked
            | Self::RulesUnreadable
            | Self::RequirementsNotMet(_)
            | Self::Held(_)
            | Self::DestroysProtected { .. }
            | Self::GoesAfter { .. }
            | Self::NeedIsApplying { .. }
            | Self::LaterStage { .. } => return None,
        })
    }
}
