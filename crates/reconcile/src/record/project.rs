//! One project in a merge request, and how far it has come.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sluice_model::discovery::{Links, OnDefaultBranch, Problem};
use sluice_model::engine::{Generation, Release};
use sluice_model::forge::Sha;
use sluice_model::operation::Operation;
use sluice_model::plan::Changes;
use sluice_model::project::{Project, ProjectRef};
use sluice_model::rules::ProjectRules;
use sluice_model::run::{MissingOutputs, ProjectTask, RunKind, Source, StaleReason, Task};
use sluice_model::state::StateKey;
use sluice_model::switchover::EngineChange;
use uuid::Uuid;

use crate::blockers::Blocker;
use crate::command::{is_partial, sets_variables};
use crate::effects::NewRun;
use crate::features::cancel::CancelledApply;
use crate::features::cross_check::CrossCheckRun;
use crate::features::destroy::Destroy;
use crate::features::previews::Preview;
use crate::features::review::PlanReview;
use crate::features::state_ops::OperationPlan;
use crate::features::switchover::SwitchoverPlan;
use crate::features::unmerged::UndoneChange;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct MrProject {
    /// The project as discovery found it.
    pub spec: Project,
    /// The state that discovery found or, if only `init` can tell, the one that it found last.
    pub state: Option<StateKey>,
    /// Whether `state` is known to be right for the current code.
    pub is_state_known: bool,
    pub rules: ProjectRules,
    pub on_default_branch: Option<OnDefaultBranch>,
    /// Whether the target branch has changed the project since the merge request branched off.
    pub is_diverged: bool,
    /// Whether the merge request changes the project.
    pub is_affected: bool,
    pub links: Links,
    pub code_digest: Option<String>,
    pub phase: Phase,
    /// Why no `apply` could take the project now. Each reconciliation works this out again.
    pub blockers: Vec<Blocker>,

    /// The arguments that the last `plan` command passed to the engine.
    pub args: Vec<String>,
    /// The state operation that gets a dry run in place of a plan.
    pub operation: Option<Operation>,
    /// Set if the project's plans are to destroy it.
    pub destroy: Option<Destroy>,
    /// The change of engine that the last dry run at this head was for.
    pub engine_change: Option<EngineChange>,
    /// Why the previous plan became stale.
    pub stale_reason: Option<StaleReason>,
    /// The run of the last full plan, unless that plan was empty or has been applied.
    pub previous_plan: Option<Uuid>,
    /// Whether the coming plan replaces, unasked, a plan that people may have read.
    pub is_replanned: bool,
    /// What the last failed plan could not find in the states that it reads.
    pub missing_outputs: Option<MissingOutputs>,
    /// The last cross-check that was started. It may be for an earlier plan.
    pub cross_check: Option<CrossCheckRun>,
    /// What is shown in place of a plan, while the project is pending without its lock.
    pub preview: Option<Preview>,
    /// Whose command the coming or current plan follows. `None` if Sluice plans by itself.
    pub asked_by: Option<String>,
    /// The last apply that has succeeded. It is still shown after a new plan finds nothing to do.
    pub last_apply: Option<LastApply>,
    /// The last apply that was cancelled, or is being cancelled.
    pub cancelled: Option<CancelledApply>,
    /// What a usable plan still lacks, whoever asks for its apply: an approval, a thaw or a window.
    pub missing: Option<Blocker>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct LastApply {
    pub run: Uuid,
    /// The run of the plan that was applied.
    pub plan: Uuid,
    pub changes: Changes,
    pub is_partial: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    Idle(Idle),
    CannotPlan(Problem),
    /// The project is planned once its state is known and locked. `run` shows the wait for the lock.
    Pending {
        run: Option<Uuid>,
    },
    /// A run of `init` finds out which state the project's backend points at.
    Locating {
        run: Uuid,
    },
    Planning {
        run: Uuid,
        source: Source,
    },
    PlanFailed {
        run: Uuid,
    },
    /// The plan has no changes.
    Unchanged(SavedPlan),
    Planned(SavedPlan),
    /// An `apply` has accepted the plan, which waits for the applies before it.
    Accepted {
        plan: SavedPlan,
        run: Uuid,
    },
    /// The apply is queued for a worker, or running.
    Applying {
        plan: SavedPlan,
        run: Uuid,
    },
    Applied {
        plan: SavedPlan,
        run: Uuid,
    },
    ApplyFailed {
        run: Uuid,
    },
    Interrupted {
        plan: SavedPlan,
        run: Uuid,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Idle {
    /// The project is not planned at this head. Autoplan will plan it, if autoplan is on.
    Unplanned,
    Cancelled,
    Unlocked,
    /// Nothing was applied in time, while another merge request waited for the lock.
    LockExpired,
    RolledBack,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SavedPlan {
    pub run: Uuid,
    pub source: Source,
    pub release: Release,
    pub kind: SavedPlanKind,
    /// Empty for a dry run.
    pub changes: Changes,
    /// Whether an argument such as `-target` kept the plan from covering all the code.
    pub is_partial: bool,
    pub review: PlanReview,
    /// Whether the scripts of the project's workflow printed anything.
    pub has_script_output: bool,
    pub undoes: Vec<UndoneChange>,
}

/// What an `apply` of the plan does.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SavedPlanKind {
    /// It changes infrastructure.
    Change,
    /// It moves the state to another engine or version.
    Switchover(SwitchoverPlan),
    /// It carries out a state operation, such as `state mv`.
    Operation(OperationPlan),
}

impl SavedPlan {
    /// A plan with no changes and an empty review.
    pub fn new(run: Uuid, source: Source, release: Release, kind: SavedPlanKind) -> Self {
        Self {
            run,
            source,
            release,
            kind,
            changes: Changes::default(),
            is_partial: false,
            review: PlanReview::default(),
            has_script_output: false,
            undoes: Vec::new(),
        }
    }

    /// A plan of Terraform 0.11 does not say whether outputs change, nor does one that was not saved.
    pub fn may_change_outputs(&self) -> bool {
        self.changes.outputs > 0
            || self.changes.unread > 0
            || self.release.generation() == Generation::V011
    }

    pub fn switchover(&self) -> Option<&SwitchoverPlan> {
        match &self.kind {
            SavedPlanKind::Switchover(plan) => Some(plan),
            SavedPlanKind::Change | SavedPlanKind::Operation(_) => None,
        }
    }

    pub fn operation(&self) -> Option<&OperationPlan> {
        match &self.kind {
            SavedPlanKind::Operation(plan) => Some(plan),
            SavedPlanKind::Change | SavedPlanKind::Switchover(_) => None,
        }
    }
}

impl Phase {
    pub const PENDING: Self = Self::Pending { run: None };

    /// The run that has not ended yet.
    pub fn live_run(&self) -> Option<Uuid> {
        match self {
            Self::Pending { run } => *run,
            Self::Locating { run }
            | Self::Planning { run, .. }
            | Self::Accepted { run, .. }
            | Self::Applying { run, .. } => Some(*run),
            _ => None,
        }
    }

    /// The run whose log is most useful now.
    pub fn latest_run(&self) -> Option<Uuid> {
        match self {
            Self::Pending { .. } => None,
            Self::Unchanged(plan) | Self::Planned(plan) | Self::Accepted { plan, .. } => {
                Some(plan.run)
            }
            Self::PlanFailed { run }
            | Self::Applied { run, .. }
            | Self::ApplyFailed { run }
            | Self::Interrupted { run, .. } => Some(*run),
            _ => self.live_run(),
        }
    }

    pub fn plan(&self) -> Option<&SavedPlan> {
        match self {
            Self::Unchanged(plan)
            | Self::Planned(plan)
            | Self::Accepted { plan, .. }
            | Self::Applying { plan, .. }
            | Self::Applied { plan, .. } => Some(plan),
            _ => None,
        }
    }

    /// The plan, unless it has been applied.
    pub fn unapplied_plan(&self) -> Option<&SavedPlan> {
        self.plan().filter(|_| !self.is_applied())
    }

    pub fn is_idle(&self) -> bool {
        matches!(self, Self::Idle(_))
    }

    pub fn is_pending(&self) -> bool {
        matches!(self, Self::Pending { .. })
    }

    pub fn is_planning(&self) -> bool {
        matches!(self, Self::Pending { .. } | Self::Locating { .. } | Self::Planning { .. })
    }

    pub fn is_planned(&self) -> bool {
        matches!(self, Self::Planned(_))
    }

    /// Whether an apply is accepted, queued or running.
    pub fn is_accepted_or_applying(&self) -> bool {
        matches!(self, Self::Accepted { .. } | Self::Applying { .. })
    }

    /// Whether a worker may have taken the apply.
    pub fn is_applying(&self) -> bool {
        matches!(self, Self::Applying { .. })
    }

    pub fn is_applied(&self) -> bool {
        matches!(self, Self::Applied { .. })
    }

    /// Whether the apply failed or was interrupted, so that it may have done part of its work.
    pub fn is_partly_applied(&self) -> bool {
        matches!(self, Self::ApplyFailed { .. } | Self::Interrupted { .. })
    }

    pub fn has_failed(&self) -> bool {
        self.is_partly_applied() || matches!(self, Self::CannotPlan(_) | Self::PlanFailed { .. })
    }
}

impl MrProject {
    pub fn id(&self) -> &ProjectRef {
        &self.spec.id
    }

    pub fn name(&self) -> &str {
        &self.spec.id.name
    }

    /// The plan that waits for an `apply`.
    pub fn ready_plan(&self) -> Option<&SavedPlan> {
        match &self.phase {
            Phase::Planned(plan) => Some(plan),
            _ => None,
        }
    }

    /// Whether the infrastructure matches the merge request's code.
    pub fn is_done(&self) -> bool {
        match &self.phase {
            _ if self.destroy.is_some() => self.is_destroyed() && self.is_deleted(),
            Phase::Applied { plan, .. } if plan.operation().is_some() => self.args.is_empty(),
            Phase::Applied { .. } => !is_partial(&self.args),
            // A variable could hide the change, and no requirement applies to an empty plan.
            Phase::Unchanged(_) => {
                !is_partial(&self.args) && !sets_variables(&self.args) && self.is_confirmed()
            }
            _ => false,
        }
    }

    /// Whether the project's apply has ended with an error, and not because it was cancelled.
    pub fn has_failed_to_apply(&self) -> bool {
        matches!(self.phase, Phase::ApplyFailed { .. }) && self.cancelled_partway().is_none()
    }

    /// Whether the project has work left that nobody has given up.
    pub fn is_unfinished(&self) -> bool {
        !matches!(
            self.phase,
            Phase::Applied { .. } | Phase::Unchanged(_) | Phase::Idle(Idle::Unlocked)
        )
    }

    /// Drops the plan, so that the project is planned again.
    pub fn mark_stale(&mut self, reason: StaleReason) {
        self.is_replanned |= self.phase.plan().is_some_and(|plan| plan.operation().is_none());
        self.phase = Phase::PENDING;
        self.stale_reason = Some(reason);
        self.asked_by = None;
        self.preview = None;
    }

    /// From here on the code is planned as it stands, without the last command's arguments.
    pub fn forget_command(&mut self) {
        self.args.clear();
        self.asked_by = None;
        self.is_replanned = false;
        if !self.is_being_handed_over() {
            self.operation = None;
        }
    }

    pub fn task(&self, source: &Source) -> ProjectTask {
        let project = Project { state: self.known_state(), ..self.spec.clone() };
        ProjectTask { source: source.clone(), project }
    }

    /// A run that shows on the dashboard, but that no worker may take yet.
    pub fn waiting_run(&self, id: Uuid, kind: RunKind, commit: &Sha) -> NewRun {
        NewRun {
            id,
            kind,
            project: Some(self.name().to_owned()),
            state: self.known_state(),
            pool: self.rules.pool.clone(),
            stage: self.rules.stage.as_ref().map(|stage| stage.name.clone()),
            commit: commit.clone(),
            task: None,
            asked_by: self.asked_by.clone().filter(|_| self.phase.is_planning()),
            waits_for: None,
            production_queue: None,
            ranks_with_plans: false,
            delay: Duration::ZERO,
        }
    }

    /// A run that a worker may take.
    pub fn queued_run(&self, id: Uuid, task: Task) -> NewRun {
        let run = self.waiting_run(id, task.kind(), &task.refs().head);
        NewRun { task: Some(task), ..run }
    }

    fn known_state(&self) -> Option<StateKey> {
        self.state.clone().filter(|_| self.is_state_known)
    }
}
