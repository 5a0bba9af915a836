//! Why a project cannot be applied.
//!
//! `find` works out a project's blockers. An `apply` asks it, and each reconciliation stores its
//! answer with the project. The summary comment, the commit statuses, the API and the dashboard all
//! read that answer, and take their words for it from `wording`. Only `GoesAfter` and `LaterStage`
//! come from the `apply` command itself, since they depend on which other projects it takes.

mod find;
mod wording;

use serde::{Deserialize, Serialize};
use sluice_model::discovery::Problem;
use strum::EnumDiscriminants;

pub(crate) use self::wording::Notice;
use crate::features::apply::requirements::UnmetRequirement;
use crate::features::production_queue::queue::Hold;

/// Where several projects have a blocker with a [`Notice`], the headline shows the earliest here.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, EnumDiscriminants)]
#[serde(rename_all = "snake_case")]
#[strum_discriminants(name(BlockerKind), vis(pub(crate)), derive(PartialOrd, Ord))]
pub(crate) enum Blocker {
    // Something is wrong with the plan.
    /// OpenTofu plans something other than the embedded engine, or could not plan at all.
    CrossCheckFailed,
    PolicyFailed {
        set: String,
    },
    PolicyDidNotRun {
        set: String,
    },
    /// The scanner has a new result of a blocking severity.
    ScannerBlocks {
        scanner: String,
    },
    ScannerFailed {
        scanner: String,
    },
    /// The dependents are still being checked for the state's new encryption key.
    KeyChecksPending,
    DryRunBlocked,
    /// The merge request is a switchover, and changes this project without switching it.
    ChangedInSwitchover,
    /// A dependent could not read the state after the switchover.
    UnreadableToDependent(Problem),
    DifferenceNotAccepted,
    /// The project's workflow could apply something other than the plan that was shown.
    NoSavedPlan,
    /// A state operation would also write the state with a new key, with no dependent checked.
    KeyChangesToo,
    PoliciesChanged,
    ScannersChanged,
    CostSettingsChanged,
    ProtectionChanged,
    MockOutputs,
    /// The plan gives rights to the role that plans, and nobody has accepted that.
    GrantsToPlanRole,
    /// The project is to be destroyed, but points at a state that is not its own.
    StateOfAnother,
    /// The project is to be destroyed, and these projects depend on it.
    StillRead {
        by: Vec<String>,
    },
    /// The merge request is merged, and the plan is of something other than the code that it had.
    ApprovalsForOtherCode,

    // The project has no plan to apply.
    /// The worker of an earlier apply has vanished, and may still be applying.
    OutcomeUnknown,
    StateNotSaved,
    WaitsForOutputs {
        of: Vec<String>,
    },
    AlreadyApplying,
    PlanNotReady,
    OnlyPreviewed,
    NotDiscoveredYet,
    NotPlanned,

    // The plan is good, but it cannot be applied now or not by this command.
    DestroyNotConfirmed,
    AppliedAfterMerge,
    PlanNewerThanCommand,
    LockNotHeld,
    RequirementsNotChecked,
    RulesUnreadable,
    RequirementsNotMet(Vec<UnmetRequirement>),
    /// A freeze, or a window that is closed.
    Held(Hold),
    /// The plan destroys protected resources besides those that the command has `named`.
    DestroysProtected {
        named: Vec<String>,
    },
    /// A project that must go first is not being applied.
    GoesAfter {
        project: String,
    },
    /// A project of another repository, which this one needs, is being applied.
    NeedIsApplying {
        project: String,
    },
    /// A project of an earlier stage or group is not being applied.
    LaterStage {
        project: String,
    },
}

impl Blocker {
    pub fn kind(&self) -> BlockerKind {
        self.into()
    }

    /// Whether the blocker says no more than the project's status does.
    pub fn repeats_the_status(&self) -> bool {
        matches!(
            self,
            Self::AlreadyApplying | Self::PlanNotReady | Self::NotDiscoveredYet | Self::NotPlanned
        )
    }

    /// Whether no command and no merge could apply the plan as it is.
    pub fn makes_plan_unusable(&self) -> bool {
        *self == Self::MockOutputs || self.notice().is_some()
    }
}
