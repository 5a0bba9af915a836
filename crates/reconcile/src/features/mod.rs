//! The features, and which of them handles each command and each run.
//!
//! A feature's `mod.rs` holds its part of the record, with private fields. The files beside it add
//! methods to `Reconciler` (its commands and runs) and to `SummaryComment` (its part of the comment).

pub mod api_request;
pub mod apply;
pub mod apply_rules;
pub mod cancel;
pub mod commands;
mod cost;
pub mod cross_check;
pub mod default_branch;
pub mod dependents;
pub mod destroy;
pub mod discovery;
mod inherited_rules;
pub mod interruptions;
mod lifecycle;
pub mod locks;
pub mod merge;
pub mod plan;
pub mod previews;
pub mod production_queue;
pub mod project_tests;
mod quick_previews;
pub mod readiness;
pub mod replies;
pub mod review;
mod scanners;
mod stage_differences;
pub mod state_ops;
pub mod switchover;
pub mod unmerged;
pub mod unsaved;
pub mod working_tree;

use std::collections::BTreeSet;

use uuid::Uuid;

use crate::command::{Command, Request};
use crate::effects::Answer;
use crate::input::{CommandComment, EndedRun};
use crate::reconciler::Reconciler;
use crate::record::{MrProject, MrRecord, Phase};

/// The feature that has started a run, and that handles its end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum RunOwner {
    Discovery,
    Locate,
    Plan,
    Preview,
    Apply,
    CrossCheck,
    KeyCheck,
    Test,
    SaveState,
    /// A rollback or a recovery.
    SwitchoverJob,
    /// An apply that was interrupted, and whose worker may still report.
    InterruptedApply,
    /// An interrupted apply that an admin has given up on.
    AbandonedApply,
    BackendUnlock,
}

impl Reconciler<'_> {
    /// Carries out a command that its author is allowed to give.
    fn carry_out(&mut self, comment: &CommandComment, request: &Request) -> Answer {
        let selector = &request.selector;
        match &request.command {
            Command::Plan { args, takes_locks } => {
                if *takes_locks {
                    self.lock_draft();
                }
                self.catch_up_if_merged();
                Ok(self.plan(selector, args))
            }
            Command::Apply(options) => self.apply(comment, selector, options),
            Command::ApprovePolicies { policy_set, clears_approval } => {
                self.approve_policies(comment, selector, policy_set.as_deref(), *clears_approval)
            }
            Command::Destroy => self.destroy(selector),
            Command::ConfirmDestroy { destroys } => {
                self.confirm_destroy(comment, selector, destroys)
            }
            Command::Test => self.test(comment, selector),
            Command::StateOperation { operation, args } => self.operate(selector, operation, args),
            Command::Cancel => self.cancel(selector),
            Command::Unlock => self.unlock(comment.asker(), selector),
            Command::UnlockState { is_forced } => self.unlock_state(selector, *is_forced),
            Command::Accept => self
                .accept_plan_role_grants(comment, selector)
                .unwrap_or_else(|| self.accept_difference(comment, selector)),
            Command::Rollback => self.roll_back(comment, selector),
            Command::Version => Ok(self.versions(selector)),
            Command::Freeze(options) => self.freeze(&comment.author.login, options),
            Command::Thaw { stage } => self.thaw(stage.as_deref()),
            Command::Help => Ok(self.help()),
        }
    }

    /// A run that has no owner any more was superseded, and its outcome is dropped.
    pub(crate) fn run_ended(&mut self, run: EndedRun) {
        let Some(owner) = self.record.owner_of(run.id) else { return };
        match owner {
            RunOwner::Discovery => self.discovery_ended(run.narrow()),
            RunOwner::Locate => self.locate_ended(run.narrow()),
            RunOwner::Plan => self.plan_ended(run.narrow()),
            RunOwner::Preview => self.preview_ended(run.narrow()),
            RunOwner::Apply => self.apply_ended(run),
            RunOwner::CrossCheck => self.cross_check_ended(run.narrow()),
            RunOwner::KeyCheck => self.key_check_ended(run.narrow()),
            RunOwner::Test => self.test_ended(run.narrow()),
            RunOwner::SaveState => self.save_state_ended(run.narrow()),
            RunOwner::SwitchoverJob => self.switchover_job_ended(run.narrow()),
            RunOwner::InterruptedApply => self.interrupted_apply_reported(run.narrow()),
            RunOwner::AbandonedApply => self.abandoned_apply_reported(run.narrow()),
            RunOwner::BackendUnlock => self.backend_unlock_ended(run.narrow()),
        }
    }
}

impl MrRecord {
    /// The runs that must keep running. A run that leaves this set is superseded.
    pub(crate) fn awaited_run_ids(&self) -> BTreeSet<Uuid> {
        self.awaited_runs().map(|(run, _)| run).collect()
    }

    fn owner_of(&self, id: Uuid) -> Option<RunOwner> {
        let mut runs = self.awaited_runs().chain(self.remembered_runs());
        runs.find(|(run, _)| *run == id).map(|(_, owner)| owner)
    }

    fn awaited_runs(&self) -> impl Iterator<Item = (Uuid, RunOwner)> {
        // Every field is named, so that the compiler asks whether a new feature has runs.
        let Self {
            discovery,
            projects,
            tests,
            unsaved,
            switchovers,
            subject: _,
            head_seen_at: _,
            may_apply: _,
            command_settings: _,
            has_summary_comment: _,
            api_requests: _,
            applied: _,
            commands: _,
            dashboard: _,
            dependents: _,
            encryption: _,
            interruptions: _,
            lock_reminders: _,
            lock_wait: _,
            merge: _,
            permissions: _,
            plans: _,
            previews: _,
            production_queue: _,
            replies: _,
            reviews: _,
            statuses: _,
            working_tree: _,
        } = self;
        owned(RunOwner::Discovery, discovery.run())
            .chain(projects.values().filter_map(project_run))
            .chain(owned(RunOwner::Preview, self.running_previews()))
            .chain(owned(RunOwner::CrossCheck, self.pending_cross_checks()))
            .chain(owned(RunOwner::KeyCheck, self.pending_key_checks()))
            .chain(owned(RunOwner::Test, tests.live_runs()))
            .chain(owned(RunOwner::SaveState, unsaved.save_runs()))
            .chain(owned(RunOwner::SwitchoverJob, switchovers.job_runs()))
    }

    /// The runs whose outcome still counts if it arrives, but which are never superseded.
    fn remembered_runs(&self) -> impl Iterator<Item = (Uuid, RunOwner)> {
        owned(RunOwner::Test, self.tests.runs())
            .chain(owned(RunOwner::InterruptedApply, self.interruptions.applies()))
            .chain(owned(RunOwner::AbandonedApply, self.interruptions.abandoned_applies()))
            .chain(owned(RunOwner::BackendUnlock, self.interruptions.unlock_runs()))
    }
}

fn owned(
    owner: RunOwner,
    runs: impl IntoIterator<Item = Uuid>,
) -> impl Iterator<Item = (Uuid, RunOwner)> {
    runs.into_iter().map(move |run| (run, owner))
}

fn project_run(project: &MrProject) -> Option<(Uuid, RunOwner)> {
    let owner = match project.phase {
        Phase::Locating { .. } => RunOwner::Locate,
        Phase::Accepted { .. } | Phase::Applying { .. } => RunOwner::Apply,
        _ => RunOwner::Plan,
    };
    Some((project.phase.live_run()?, owner))
}
