//! All that Sluice remembers about one merge request. It is stored as JSON, and holds no secret.

mod order;
mod project;
mod subject;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use sluice_documents::{Document, Kind};
use sluice_model::Time;
use sluice_model::command_settings::CommandSettings;
use sluice_model::forge::MrStatus;
use sluice_model::project::Selector;
use sluice_model::rules::Requirement;
use sluice_model::state::StateKey;
use uuid::Uuid;

pub(crate) use self::project::{Idle, LastApply, MrProject, Phase, SavedPlan, SavedPlanKind};
pub use self::subject::{BareCommit, Subject};
use crate::command::with_command_name;
use crate::features::api_request::ApiRequests;
use crate::features::apply::Permissions;
use crate::features::commands::Commands;
use crate::features::default_branch::dashboard::DashboardRequest;
use crate::features::dependents::Dependents;
use crate::features::discovery::DiscoveryState;
use crate::features::interruptions::Interruptions;
use crate::features::locks::{LockReminders, LockWait};
use crate::features::merge::MergeState;
use crate::features::plan::PlanState;
use crate::features::previews::Previews;
use crate::features::production_queue::QueueState;
use crate::features::project_tests::ProjectTests;
use crate::features::readiness::KnownReviews;
use crate::features::replies::Replies;
use crate::features::state_ops::StateKeys;
use crate::features::switchover::Switchovers;
use crate::features::unmerged::AppliedChanges;
use crate::features::unsaved::UnsavedStates;
use crate::features::working_tree::WorkingTreePlan;
use crate::render::statuses::SentStatuses;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MrRecord {
    pub subject: Subject,
    /// When Sluice first knew of the current head.
    pub(crate) head_seen_at: Time,
    /// Whether the operator lets a merge request into this target branch apply.
    pub(crate) may_apply: bool,
    /// A copy of the operator's settings, because the comment is rendered without a context.
    pub(crate) command_settings: CommandSettings,
    pub(crate) has_summary_comment: bool,
    /// The projects of the merge request, by name.
    pub(crate) projects: BTreeMap<String, MrProject>,

    // Each of the other fields belongs to one feature, and is private to that feature's folder.
    pub(crate) api_requests: ApiRequests,
    pub(crate) applied: AppliedChanges,
    pub(crate) commands: Commands,
    pub(crate) dashboard: Option<DashboardRequest>,
    pub(crate) dependents: Dependents,
    pub(crate) discovery: DiscoveryState,
    pub(crate) encryption: StateKeys,
    pub(crate) interruptions: Interruptions,
    pub(crate) lock_reminders: LockReminders,
    pub(crate) lock_wait: LockWait,
    pub(crate) merge: MergeState,
    pub(crate) permissions: Permissions,
    pub(crate) plans: PlanState,
    pub(crate) previews: Previews,
    pub(crate) production_queue: QueueState,
    pub(crate) replies: Replies,
    pub(crate) reviews: Option<KnownReviews>,
    pub(crate) statuses: SentStatuses,
    pub(crate) switchovers: Switchovers,
    pub(crate) tests: ProjectTests,
    pub(crate) unsaved: UnsavedStates,
    pub(crate) working_tree: Option<WorkingTreePlan>,
}

impl Document for MrRecord {
    const KIND: Kind = Kind::MrRecord;
}

impl MrRecord {
    /// The record before its first reconciliation.
    pub fn new(subject: Subject, head_seen_at: Time, command_settings: CommandSettings) -> Self {
        let mut record = Self {
            subject,
            head_seen_at,
            may_apply: false,
            command_settings,
            has_summary_comment: false,
            projects: BTreeMap::new(),
            api_requests: Default::default(),
            applied: Default::default(),
            commands: Default::default(),
            dashboard: None,
            dependents: Default::default(),
            discovery: Default::default(),
            encryption: Default::default(),
            interruptions: Default::default(),
            lock_reminders: Default::default(),
            lock_wait: Default::default(),
            merge: Default::default(),
            permissions: Default::default(),
            plans: Default::default(),
            previews: Default::default(),
            production_queue: Default::default(),
            replies: Default::default(),
            reviews: None,
            statuses: Default::default(),
            switchovers: Default::default(),
            tests: Default::default(),
            unsaved: Default::default(),
            working_tree: None,
        };
        if record.autoplans() {
            record.discovery.request();
        }
        record
    }

    pub fn is_open(&self) -> bool {
        self.subject.status() == MrStatus::Open
    }

    /// Whether the merge request may still plan and apply: it is open, or it has been merged and
    /// has projects left that are applied after the merge, or that someone is catching up on.
    pub fn may_plan_and_apply(&self) -> bool {
        self.is_open() || self.merge.has_work_after_merge()
    }

    /// The states whose facts a reconciliation needs.
    pub fn states(&self) -> impl Iterator<Item = &StateKey> {
        let applied = self.applied.all().map(|applied| &applied.state);
        applied.chain(self.projects.values().flat_map(|project| {
            let dependents = project.links.dependents.iter();
            project.state.iter().chain(dependents.filter_map(|dependent| dependent.state.as_ref()))
        }))
    }

    /// The runs of the plans that an `apply` could accept.
    pub fn ready_plans(&self) -> impl Iterator<Item = Uuid> {
        self.projects.values().filter_map(|project| Some(project.ready_plan()?.run))
    }

    /// The runs of the plans that may still be applied or cross-checked, whose files must be kept.
    pub fn plans_in_use(&self) -> impl Iterator<Item = Uuid> {
        self.projects.values().filter_map(|project| match &project.phase {
            Phase::Planning { run, .. } => Some(*run),
            Phase::Planned(plan) | Phase::Accepted { plan, .. } | Phase::Applying { plan, .. } => {
                Some(plan.run)
            }
            Phase::Unchanged(plan) if project.awaits_cross_check() => Some(plan.run),
            _ => None,
        })
    }

    /// Whether `run` has made the plan, the dry run or the preview that a project shows now.
    pub fn is_current_plan(&self, run: Uuid) -> bool {
        self.any_project(|project| {
            project.phase.plan().is_some_and(|plan| plan.run == run)
                || project.phase.live_run() == Some(run)
                || project.preview_run() == Some(run)
        })
    }

    /// Whether any project has `requirement`, for a plan, an apply or an import.
    pub fn requires(&self, requirement: Requirement) -> bool {
        self.projects.values().any(|MrProject { rules, .. }| {
            rules.requirements.contains(&requirement)
                || rules.plan_requirements.contains(&requirement)
                || rules.import_requirements.contains(&requirement)
        })
    }

    /// `markdown`, with the operator's command name in place of `sluice` in each command.
    pub fn with_command_name(&self, markdown: String) -> String {
        match &self.command_settings.command_name {
            Some(name) => with_command_name(&markdown, name),
            None => markdown,
        }
    }

    pub(crate) fn selected<'a>(
        &'a self,
        selector: &'a Selector,
    ) -> impl Iterator<Item = &'a MrProject> {
        self.projects.values().filter(|project| selector.matches(project.id()))
    }

    pub(crate) fn project_with(&self, state: &StateKey) -> Option<&MrProject> {
        self.projects.values().find(|project| project.state.as_ref() == Some(state))
    }

    /// The project that waits for `run`: its locate, plan or apply.
    pub(crate) fn project_running(&self, run: Uuid) -> Option<&MrProject> {
        self.projects.values().find(|project| project.phase.live_run() == Some(run))
    }

    pub(crate) fn any_project(&self, test: impl Fn(&MrProject) -> bool) -> bool {
        self.projects.values().any(test)
    }

    pub(crate) fn any_phase(&self, test: impl Fn(&Phase) -> bool) -> bool {
        self.any_project(|project| test(&project.phase))
    }

    pub(crate) fn count_projects(&self, test: impl Fn(&MrProject) -> bool) -> usize {
        self.projects.values().filter(|project| test(project)).count()
    }

    pub(crate) fn count_phases(&self, test: impl Fn(&Phase) -> bool) -> usize {
        self.count_projects(|project| test(&project.phase))
    }

    /// The projects whose apply is accepted or running, by the apply's run.
    pub(crate) fn apply_runs(&self) -> BTreeMap<Uuid, String> {
        let applying =
            self.projects.values().filter(|project| project.phase.is_accepted_or_applying());
        applying
            .filter_map(|project| Some((project.phase.live_run()?, project.name().to_owned())))
            .collect()
    }

    /// Whether every project is known, and its infrastructure matches the code.
    pub(crate) fn is_done(&self) -> bool {
        self.is_done_except(|_| false)
    }

    pub(crate) fn is_done_except(&self, is_excepted: impl Fn(&MrProject) -> bool) -> bool {
        self.discovery.is_complete()
            && self.projects.values().all(|project| project.is_done() || is_excepted(project))
            && self.dependents.added().all(|id| self.projects.contains_key(&id.name))
            && self.switchovers.are_all_settled()
            && !self.interruptions.has_unknown_outcome()
            && self.unsaved.is_empty()
    }

    /// Whether a run that writes a state is running or waiting to run.
    pub(crate) fn is_writing_a_state(&self) -> bool {
        self.any_phase(Phase::is_accepted_or_applying) || self.switchovers.has_job()
    }

    /// Whether a discovery or a plan is running or waiting to run.
    pub(crate) fn is_planning(&self) -> bool {
        self.discovery.is_pending() || self.any_phase(Phase::is_planning)
    }

    /// Whether a discovery has to end before the current head can be planned at all.
    pub(crate) fn awaits_first_discovery(&self) -> bool {
        self.discovery.is_pending()
            && (self.discovery.result().is_none()
                || self.any_phase(|phase| *phase == Phase::Idle(Idle::Unplanned)))
    }
}
