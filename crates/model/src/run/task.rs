//! What a worker is asked to do.

use serde::{Deserialize, Serialize};
use sluice_documents::{Document, Kind};
use uuid::Uuid;

use super::{CredentialScope, Refs, RunKind, Source};
use crate::Time;
use crate::discovery::{DiscoveryRequest, Problem};
use crate::engine::Release;
use crate::forge::Sha;
use crate::operation::{Operation, OperationTask, RemoteStateBlock};
use crate::project::{Project, WorkflowSettings};
use crate::review::{ProviderVersions, ReviewConfig};
use crate::switchover::{Side, SwitchAction, SwitchTask, Switchover};
use crate::unsaved::SaveStateTask;

/// Each variant has a variant of [`Output`](super::Output) with the same name.
///
/// No method here has a catch-all arm, so that the compiler asks about every new task.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Task {
    Discover(Box<DiscoverTask>),
    Locate(ProjectTask),
    Plan(Box<PlanTask>),
    Drift(Box<DriftTask>),
    KeyCheck(Box<KeyCheckTask>),
    Apply(ApplyTask),
    Unlock(UnlockTask),
    Switch(Box<SwitchTask>),
    CrossCheck(CrossCheckTask),
    Operate(Box<OperationTask>),
    Test(TestTask),
    SaveState(SaveStateTask),
}

impl Document for Task {
    const KIND: Kind = Kind::Task;
}

impl Task {
    pub fn kind(&self) -> RunKind {
        match self {
            Self::Discover(_) => RunKind::Discover,
            Self::Locate(_) => RunKind::Locate,
            Self::Plan(task) if task.kind.is_preview() => RunKind::Preview,
            Self::Plan(_) => RunKind::Plan,
            Self::Drift(_) => RunKind::Drift,
            Self::KeyCheck(_) => RunKind::KeyCheck,
            Self::Apply(_) | Self::Operate(_) => RunKind::Apply,
            Self::Test(_) => RunKind::Test,
            Self::Unlock(_) => RunKind::Unlock,
            Self::SaveState(_) => RunKind::SaveState,
            Self::CrossCheck(_) => RunKind::CrossCheck,
            Self::Switch(task) => match task.action {
                SwitchAction::Switch { .. } => RunKind::Apply,
                SwitchAction::Recover => RunKind::Recover,
                SwitchAction::RollBack { .. } => RunKind::Rollback,
            },
        }
    }

    /// The release that the run will use, where an earlier plan has settled that.
    pub fn release(&self) -> Option<&Release> {
        match self {
            Self::Apply(task) => Some(&task.release),
            Self::Unlock(task) => Some(&task.release),
            Self::Operate(task) => Some(&task.release),
            Self::SaveState(task) => Some(&task.lock.release),
            Self::Switch(task) => Some(task.switchover.change.project_task(match task.action {
                SwitchAction::Switch { .. } | SwitchAction::Recover => Side::New,
                SwitchAction::RollBack { .. } => Side::Old,
            })),
            Self::Discover(_)
            | Self::Locate(_)
            | Self::Plan(_)
            | Self::Drift(_)
            | Self::KeyCheck(_)
            | Self::CrossCheck(_)
            | Self::Test(_) => None,
        }
    }

    /// `None` only for a discovery.
    pub fn project(&self) -> Option<&ProjectTask> {
        match self {
            Self::Discover(_) => None,
            Self::Locate(project_task) => Some(project_task),
            Self::Plan(task) => Some(&task.project_task),
            Self::Drift(task) => Some(&task.project_task),
            Self::KeyCheck(task) => Some(&task.project_task),
            Self::Apply(task) => Some(&task.project_task),
            Self::Unlock(task) => Some(&task.project_task),
            Self::Switch(task) => Some(&task.switchover.project_task),
            Self::CrossCheck(task) => Some(&task.project_task),
            Self::Operate(task) => Some(&task.project_task),
            Self::Test(task) => Some(&task.project_task),
            Self::SaveState(task) => Some(&task.lock.project_task),
        }
    }

    pub fn refs(&self) -> &Refs {
        if let Self::Discover(task) = self {
            return &task.refs;
        }
        &self.project().expect("every task but a discovery has a project").source.refs
    }

    /// Whether the run may run a hook or a workflow's script.
    pub fn has_scripts(&self) -> bool {
        if let Self::Discover(task) = self {
            return !task.request.rules.hooks.is_empty();
        }
        let own = self.project().map(|project_task| &project_task.project);
        own.into_iter().chain(self.on_default_branch()).any(|project| {
            let WorkflowSettings { workflow, policy_stage, hooks, .. } =
                &*project.workflow_settings;
            workflow.is_some() || policy_stage.steps.is_some() || !hooks.is_empty()
        })
    }

    /// Whether the run may replace its state's plan memory. A plan must hold the state's lock for that.
    pub fn writes_plan_memory(&self) -> bool {
        match self {
            Self::Plan(task) => matches!(task.kind, PlanKind::Change { .. }),
            task => matches!(task, Self::Apply(_) | Self::Drift(_)),
        }
    }

    /// Whether the run may tell the search which resources its state has.
    pub fn reports_resources(&self) -> bool {
        self.writes_plan_memory() || matches!(self, Self::Operate(_))
    }

    /// The run whose saved plan this run may read.
    pub fn saved_plan(&self) -> Option<Uuid> {
        match self {
            Self::Apply(task) => Some(task.plan),
            Self::CrossCheck(task) => Some(task.plan),
            Self::KeyCheck(task) => Some(task.dry_run),
            Self::Discover(_)
            | Self::Locate(_)
            | Self::Plan(_)
            | Self::Drift(_)
            | Self::Unlock(_)
            | Self::Switch(_)
            | Self::Operate(_)
            | Self::Test(_)
            | Self::SaveState(_) => None,
        }
    }

    /// See [`RunKind::writes_state`].
    pub fn writes_state(&self) -> bool {
        self.kind().writes_state()
    }

    /// See [`RunKind::is_write`].
    pub fn is_write(&self) -> bool {
        self.kind().is_write()
    }

    /// The credentials that the run's commands may have.
    pub fn credential_scopes(&self) -> &'static [CredentialScope] {
        match self {
            Self::Discover(_) => &[],
            Self::Locate(_)
            | Self::Plan(_)
            | Self::Drift(_)
            | Self::KeyCheck(_)
            | Self::CrossCheck(_) => &[CredentialScope::Plan],
            Self::Apply(_)
            | Self::Unlock(_)
            | Self::SaveState(_)
            | Self::Switch(_)
            | Self::Operate(_)
            | Self::Test(_) => &[CredentialScope::Plan, CredentialScope::Apply],
        }
    }

    /// The run under which the state's backup is kept, if the task may have one. `own` is the id
    /// of the task's own run.
    pub fn backup(&self, own: Uuid) -> Option<Uuid> {
        match self {
            Self::Operate(_) => Some(own),
            Self::Switch(task) => Some(task.switchover.run),
            Self::Plan(task) => match &task.kind {
                PlanKind::Verify(switchover) => Some(switchover.run),
                PlanKind::Operation(operation) => {
                    matches!(operation, Operation::HandOver { .. }).then_some(own)
                }
                PlanKind::Change { .. }
                | PlanKind::Preview { .. }
                | PlanKind::Destroy
                | PlanKind::Rekey
                | PlanKind::OperationAfterSwitch => None,
            },
            Self::Discover(_)
            | Self::Locate(_)
            | Self::Drift(_)
            | Self::KeyCheck(_)
            | Self::Apply(_)
            | Self::Unlock(_)
            | Self::CrossCheck(_)
            | Self::Test(_)
            | Self::SaveState(_) => None,
        }
    }

    /// The project as the default branch has it, if the run may check that out as well.
    pub fn on_default_branch(&self) -> Option<&Project> {
        match self {
            Self::Plan(task) => task.on_default_branch.as_ref(),
            Self::Switch(task) => Some(&task.switchover.on_default_branch),
            Self::Discover(_)
            | Self::Locate(_)
            | Self::Drift(_)
            | Self::KeyCheck(_)
            | Self::Apply(_)
            | Self::Unlock(_)
            | Self::CrossCheck(_)
            | Self::Operate(_)
            | Self::Test(_)
            | Self::SaveState(_) => None,
        }
    }

    /// The switchover that the run carries out, undoes or verifies.
    pub fn switchover(&self) -> Option<&Switchover> {
        match self {
            Self::Plan(task) => task.kind.verifies(),
            Self::Switch(task) => Some(&task.switchover),
            Self::Discover(_)
            | Self::Locate(_)
            | Self::Drift(_)
            | Self::KeyCheck(_)
            | Self::Apply(_)
            | Self::Unlock(_)
            | Self::CrossCheck(_)
            | Self::Operate(_)
            | Self::Test(_)
            | Self::SaveState(_) => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DiscoverTask {
    pub refs: Refs,
    /// The target branch's commit at the last discovery of this head.
    pub last_base: Option<Sha>,
    pub request: DiscoveryRequest,
    /// Once the merge request is merged, only the target branch is read.
    pub is_merged: bool,
    /// The head was merged before its projects were found, so its changes come from the history.
    pub is_late: bool,
    /// For the default branch: the changes are those that were pushed after this commit.
    pub pushed_since: Option<Sha>,
}

/// A project at one commit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProjectTask {
    pub source: Source,
    /// The project's state is known, except in a `locate` run.
    pub project: Project,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PlanTask {
    pub project_task: ProjectTask,
    /// What followed `--` in the command.
    pub args: Vec<String>,
    /// The release that Sluice has on record for the project's state.
    pub recorded: Option<Release>,
    pub on_default_branch: Option<Project>,
    /// The name and release of each dependent project whose release is certain.
    pub dependents: Vec<(String, Release)>,
    pub review_config: ReviewConfig,
    /// A project that calls no module needs no access to private modules in its `init`.
    pub calls_no_module: bool,
    /// If so, a plan of the embedded engine is saved even if it has no changes.
    pub is_cross_checked: bool,
    pub kind: PlanKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PlanKind {
    /// An ordinary plan. Where the code asks for another release than its state is on, the run is
    /// a switchover's dry run if `may_switch`, and fails if not.
    Change { may_switch: bool },
    /// The same without the state's lock. The plan is shown, but not saved.
    Preview { may_switch: bool },
    /// A plan with `-destroy`, which fails unless it leaves the state empty.
    Destroy,
    /// The merge request has switched the state already, and the run verifies that state again.
    Verify(Box<Switchover>),
    /// The dry run of a state operation.
    Operation(Operation),
    /// The code names another key than the state was last written with. The run is a dry run of
    /// [`Operation::Encrypt`], or an ordinary plan if there is no state to encrypt.
    Rekey,
    /// The merge request has switched the state, and now asks for a new key or a state operation
    /// too. A switchover may change nothing else, so the run fails and says so.
    OperationAfterSwitch,
}

impl PlanKind {
    pub fn is_preview(&self) -> bool {
        matches!(self, Self::Preview { .. })
    }

    pub fn verifies(&self) -> Option<&Switchover> {
        if let Self::Verify(switchover) = self { Some(switchover) } else { None }
    }
}

/// A plan of the default branch, which is never applied.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DriftTask {
    pub project_task: ProjectTask,
    /// The release that Sluice has on record for the project's state.
    pub recorded: Option<Release>,
    /// Why the project cannot be planned. The run fails with this problem, so that people see it.
    pub problem: Option<Problem>,
    /// See [`FoundProject::code_digest`](crate::discovery::FoundProject::code_digest).
    pub code_digest: Option<String>,
    /// Whether the project's code, or outputs that it reads, have just changed. What the plan finds
    /// is then pending, and is no drift.
    pub follows_change: bool,
}

/// A plan of a dependent project against a sample of a state that is about to be encrypted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyCheckTask {
    /// The dependent project, as the default branch has it.
    pub project_task: ProjectTask,
    /// The release that Sluice has on record for the dependent's own state.
    pub recorded: Option<Release>,
    /// The dry run that saved the sample.
    pub dry_run: Uuid,
    /// The `terraform_remote_state` blocks to point at the sample.
    pub blocks: Vec<RemoteStateBlock>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TestTask {
    pub project_task: ProjectTask,
    /// The release that made the project's plan.
    pub release: Release,
    /// See [`ApplyTask::config_blob`].
    pub config_blob: Option<Sha>,
    pub is_merged: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApplyTask {
    pub project_task: ProjectTask,
    /// The run that made the plan.
    pub plan: Uuid,
    pub release: Release,
    /// The default branch's `sluice.yaml` from which the project's rules were read.
    pub config_blob: Option<Sha>,
    /// Once the merge request is merged, the target branch must hold what was planned.
    pub is_merged: bool,
    /// The providers' versions, which go on record if the apply succeeds.
    pub providers: ProviderVersions,
    /// Whether the project's workflow may apply something other than the saved plan.
    pub may_ignore_saved_plan: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct CrossCheckTask {
    pub project_task: ProjectTask,
    /// The run that made the plan.
    pub plan: Uuid,
    pub args: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnlockTask {
    pub project_task: ProjectTask,
    pub release: Release,
    /// The apply ran between `from` and `until`. A lock from any other time is someone else's.
    pub from: Time,
    pub until: Time,
}
