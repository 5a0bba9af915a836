//! All that Sluice remembers about one merge request. It is stored as JSON, and holds no secret.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sluice_model::Time;
use sluice_model::discovery::{Established, Links, Problem};
use sluice_model::engine::Release;
use sluice_model::forge::{CommitStatus, MergeRequest, MrState, Sha, is_api_request};
use sluice_model::gates::{Gates, Requirement};
use sluice_model::habits::Habits;
use sluice_model::operation::Operation;
use sluice_model::order::Needs;
use sluice_model::plan::Changes;
use sluice_model::project::{Project, ProjectRef, Selector};
use sluice_model::run::{Outdated, ProjectTask, Source};
use sluice_model::state::StateKey;
use sluice_model::switch::Route;
use uuid::Uuid;

use crate::Checks;
use crate::command::{MergeWish, is_partial, renamed, sets_variables};
use crate::cross_check::{CrossChecking, Finding};
use crate::cutover::{Cutover, Digests, Rehearsed};
use crate::errand::{ErrandUnderWay, Report};
use crate::line::Hold;
use crate::locks::Peer;
use crate::operation::Trial;
use crate::scrutiny::Reviewed;
use crate::testing::Testing;
use crate::variables::LastCommand;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Conversation {
    pub mr: MergeRequest,
    /// When Sluice first knew of the current head.
    pub(crate) head_seen_at: Time,
    /// For a fork: a writer has asked for this head to run.
    #[serde(default)]
    pub(crate) vouched: bool,
    /// Whether the target branch is one that may be applied from.
    #[serde(default)]
    pub(crate) may_apply: bool,
    #[serde(default)]
    pub(crate) discovery: DiscoveryState,
    /// By project name.
    #[serde(default)]
    pub(crate) entries: BTreeMap<String, Entry>,
    /// The projects that an apply of this merge request has changed, at any head.
    #[serde(default)]
    pub(crate) applied: BTreeSet<Touched>,
    /// The `writing_key` of the code that it last wrote each state with.
    #[serde(default)]
    pub(crate) written_with: BTreeMap<StateKey, Option<String>>,
    /// The states that it has written with a key that the default branch lacks.
    #[serde(default)]
    pub(crate) rekeyed: BTreeMap<StateKey, ProjectRef>,
    /// By project name.
    #[serde(default)]
    pub(crate) tests: BTreeMap<String, Testing>,
    #[serde(default)]
    pub(crate) interruptions: Vec<Interruption>,
    /// The projects of applies that an admin has declared dead, by run, in case one comes back.
    #[serde(default)]
    pub(crate) written_off: BTreeMap<Uuid, String>,
    /// Who is in the way, by project name.
    #[serde(default)]
    pub(crate) waiting_for: BTreeMap<String, Peer>,
    /// The run that is next to write a state, and why it has to wait.
    #[serde(default)]
    pub(crate) hold: Option<(Uuid, Hold)>,
    /// The projects whose failure here has stopped the production line.
    #[serde(default)]
    pub(crate) stops_line: Vec<String>,
    /// Projects that it does not change, but whose inputs it has.
    #[serde(default)]
    pub(crate) followers: BTreeSet<ProjectRef>,
    #[serde(default)]
    pub(crate) cutovers: BTreeMap<StateKey, Cutover>,
    /// By project name. A push keeps them, since they name exact differences.
    #[serde(default)]
    pub(crate) accepted: BTreeMap<String, Digests>,
    /// Why rehearsed projects may not be cut over, by name.
    #[serde(default)]
    pub(crate) hindrances: BTreeMap<String, Problem>,
    /// Set from the merge until all that is applied after it is done, or given up.
    #[serde(default)]
    pub(crate) after_merge: Option<AfterMerge>,
    /// What became of the last command, as Markdown.
    #[serde(default)]
    pub(crate) latest: Option<String>,
    /// Why the forge refused a commit status for this head.
    #[serde(default)]
    pub(crate) status_refusal: Option<String>,
    #[serde(default)]
    pub(crate) statuses_sent: Vec<CommitStatus>,
    #[serde(default)]
    pub(crate) has_board: bool,
    #[serde(default)]
    pub(crate) automerge: Option<Automerge>,
    /// Of the last `apply`.
    #[serde(default)]
    pub(crate) merge_wish: MergeWish,
    /// The operator's, as of the last turn.
    #[serde(default)]
    pub(crate) habits: Habits,
    #[serde(default)]
    pub(crate) last_command: Option<LastCommand>,
    /// For the requirements of the plans that the last discovery has led to.
    #[serde(default)]
    pub(crate) plan_checks: Option<Checks>,
    #[serde(default)]
    pub(crate) awaits_checks: bool,
    #[serde(default)]
    pub(crate) errand: Option<ErrandUnderWay>,
    /// Of the last few errands.
    #[serde(default)]
    pub(crate) reports: BTreeMap<Uuid, Report>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Automerge {
    Requested,
    Refused,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum AfterMerge {
    AtWork,
    /// People have been told that the rest is up to them.
    Halted,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) struct Touched {
    pub id: ProjectRef,
    pub state: StateKey,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct DiscoveryState {
    /// The last one that succeeded for this head.
    pub last: Option<Survey>,
    /// The run of the last one, if it failed.
    pub failed: Option<Uuid>,
    /// The run under way, and the `plan` commands that it serves.
    pub running: Option<(Uuid, Vec<PlanOrder>)>,
    /// Another is due, for these commands if any.
    pub due: Option<Vec<PlanOrder>>,
}

impl DiscoveryState {
    pub fn is_outstanding(&self) -> bool {
        self.running.is_some() || self.due.is_some()
    }

    pub fn make_due(&mut self) -> &mut Vec<PlanOrder> {
        self.due.get_or_insert_default()
    }

    /// Takes `selector` out of the `plan` commands that still wait. True if one was for just that.
    pub fn withdraw(&mut self, selector: &Selector) -> bool {
        let mut was_ordered = false;
        let running = self.running.iter_mut().map(|(_, orders)| orders);
        for orders in running.chain(&mut self.due) {
            was_ordered |= orders.extract_if(.., |order| order.selector == *selector).count() > 0;
            orders.iter_mut().for_each(|order| order.except.push(selector.clone()));
        }
        was_ordered
    }

    /// Gives up the running discovery, but not the commands that wait for it.
    pub fn start_over(&mut self) {
        if let Some((_, orders)) = self.running.take() {
            self.make_due().splice(0..0, orders);
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct PlanOrder {
    pub selector: Selector,
    pub args: Vec<String>,
    #[serde(default)]
    pub operation: Option<Operation>,
    /// What a later `cancel` or `unlock` has taken out.
    pub except: Vec<Selector>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Survey {
    pub source: Source,
    pub gates_blob: Option<Sha>,
    pub changes_code: bool,
    pub automerge: bool,
    #[serde(default)]
    pub deletes_branch: bool,
    pub warnings: Vec<Problem>,
    pub orphaned: Vec<Orphaned>,
    pub needs: Needs,
}

/// A project that the merge request deletes while its state may still manage something.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Orphaned {
    pub name: String,
    /// Unknown in a project's own backend.
    pub objects: Option<usize>,
}

/// One project in the merge request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Entry {
    /// As discovered.
    pub project: Project,
    /// As discovered or, until the next `locate` ends, as last located.
    pub state: Option<StateKey>,
    /// Whether `state` holds for the current code.
    pub located: bool,
    pub gates: Gates,
    pub established: Option<Established>,
    pub diverged: bool,
    pub affected: bool,
    pub links: Links,
    /// As last rehearsed at this head.
    pub route: Option<Route>,
    /// For the engine's `plan`.
    pub args: Vec<String>,
    /// Why the plan before this one became void.
    pub voided: Option<Outdated>,
    pub phase: Phase,
    /// The last one that was begun. It may be of an earlier plan.
    #[serde(default)]
    pub cross_check: Option<CrossChecking>,
    /// What is rehearsed in place of a plan.
    #[serde(default)]
    pub operation: Option<Operation>,
    /// The run of its last whole plan, unless that was empty or has been applied.
    #[serde(default)]
    pub previous: Option<Uuid>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    Idle(Idle),
    Blocked(Problem),
    /// To be planned once its state is known and locked. `run` shows the wait.
    Pending {
        run: Option<Uuid>,
    },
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
    Unchanged(SavedPlan),
    Planned(SavedPlan),
    /// An `apply` has accepted the plan, which waits for the applies before it.
    Accepted {
        plan: SavedPlan,
        run: Uuid,
    },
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
    /// Not planned at this head. Autoplan will, if it is on.
    Unplanned,
    Cancelled,
    Unlocked,
    RolledBack,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SavedPlan {
    pub run: Uuid,
    pub source: Source,
    pub release: Release,
    pub changes: Changes,
    pub is_partial: bool,
    /// In a switchover, whose `changes` are none.
    pub rehearsed: Option<Rehearsed>,
    /// Of an operation on the state, whose `changes` are none too.
    #[serde(default)]
    pub trial: Option<Trial>,
    #[serde(default)]
    pub reviewed: Reviewed,
    /// Whether its workflow's scripts have said anything.
    #[serde(default)]
    pub has_printed: bool,
}

impl SavedPlan {
    /// With no changes.
    pub fn new(run: Uuid, source: Source, release: Release) -> Self {
        let (changes, reviewed) = Default::default();
        Self {
            run,
            source,
            release,
            changes,
            is_partial: false,
            rehearsed: None,
            trial: None,
            reviewed,
            has_printed: false,
        }
    }
}

/// An apply that did not come to an orderly end.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Interruption {
    pub run: Uuid,
    pub on: ProjectTask,
    pub release: Release,
    pub pool: String,
    pub from: Time,
    pub until: Time,
    /// Its worker has not been heard from, and may still be applying.
    pub unsettled: bool,
    /// The run that is freeing the backend's lock.
    pub freeing: Option<Uuid>,
    /// If so, a recovery finds out what it did, and only the backend's lock may be left.
    pub was_switching: bool,
}

impl Phase {
    pub const PENDING: Self = Self::Pending { run: None };

    /// The run that has yet to end.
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

    /// The run whose log tells most.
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

    pub fn is_planning(&self) -> bool {
        matches!(self, Self::Pending { .. } | Self::Locating { .. } | Self::Planning { .. })
    }

    pub fn is_applying(&self) -> bool {
        matches!(self, Self::Accepted { .. } | Self::Applying { .. })
    }

    /// Whether a lock that the merge request has for it is worth keeping.
    pub fn keeps_lock(&self) -> bool {
        !matches!(
            self,
            Self::Unchanged(_) | Self::Blocked(_) | Self::Idle(Idle::Unlocked | Idle::RolledBack)
        )
    }
}

impl Entry {
    pub fn name(&self) -> &str {
        &self.project.id.name
    }

    /// Whether reality matches the merge request's code.
    pub fn is_done(&self) -> bool {
        match &self.phase {
            Phase::Applied { plan, .. } if plan.trial.is_some() => self.args.is_empty(),
            Phase::Applied { .. } => !is_partial(&self.args),
            // A variable could hide the change, and an empty plan passes no gate.
            Phase::Unchanged(_) => {
                !is_partial(&self.args) && !sets_variables(&self.args) && self.is_confirmed()
            }
            _ => false,
        }
    }

    /// Whether it has work left that nobody has given up.
    pub fn is_unfinished(&self) -> bool {
        !matches!(
            self.phase,
            Phase::Applied { .. } | Phase::Unchanged(_) | Phase::Idle(Idle::Unlocked)
        )
    }

    /// A cutover or a new key always comes before the merge, which may drop the old one.
    pub fn applies_after_merge(&self) -> bool {
        self.gates.after_merge
            && self.route.is_none()
            && !(self.is_encrypting() && self.has_new_key())
    }

    /// Whether something in its plan or rehearsal keeps any `apply` from taking it.
    pub fn is_barred(&self) -> bool {
        self.is_disputed()
            || self.fails_a_policy()
            || self.trial().is_some_and(|trial| trial.is_blocked() || trial.is_checking())
    }

    /// Whether its workflow may apply something else than `plan`.
    pub fn applies_unsaved(&self, plan: &SavedPlan) -> bool {
        let is_apply = plan.rehearsed.is_none() && plan.trial.is_none();
        is_apply
            && (plan.changes.unread > 0
                || self.project.workflow().is_some_and(|it| !it.applies_saved_plan()))
    }

    /// Whether the merge would apply it.
    pub fn awaits_merge(&self) -> bool {
        self.applies_after_merge()
            && matches!(self.phase, Phase::Planned(_))
            && !is_partial(&self.args)
            && !self.is_barred()
    }

    pub fn void(&mut self, why: Outdated) {
        self.phase = Phase::PENDING;
        self.voided = Some(why);
    }

    pub fn task(&self, source: &Source) -> ProjectTask {
        let state = self.state.clone().filter(|_| self.located);
        ProjectTask { source: source.clone(), project: Project { state, ..self.project.clone() } }
    }
}

impl Conversation {
    /// Before its first turn.
    pub fn new(mr: MergeRequest, head_seen_at: Time, habits: Habits) -> Self {
        let mut conversation = Self {
            mr,
            head_seen_at,
            vouched: false,
            may_apply: false,
            discovery: DiscoveryState::default(),
            entries: BTreeMap::new(),
            applied: BTreeSet::new(),
            written_with: BTreeMap::new(),
            rekeyed: BTreeMap::new(),
            tests: BTreeMap::new(),
            interruptions: Vec::new(),
            written_off: BTreeMap::new(),
            waiting_for: BTreeMap::new(),
            hold: None,
            stops_line: Vec::new(),
            followers: BTreeSet::new(),
            cutovers: BTreeMap::new(),
            accepted: BTreeMap::new(),
            hindrances: BTreeMap::new(),
            after_merge: None,
            latest: None,
            status_refusal: None,
            statuses_sent: Vec::new(),
            has_board: false,
            automerge: None,
            merge_wish: MergeWish::default(),
            habits,
            last_command: None,
            plan_checks: None,
            awaits_checks: false,
            errand: None,
            reports: BTreeMap::new(),
        };
        if conversation.autoplans() {
            conversation.discovery.make_due();
        }
        conversation
    }

    pub fn is_open(&self) -> bool {
        self.mr.state == MrState::Open
    }

    /// Whether it may still plan and apply.
    pub fn is_live(&self) -> bool {
        self.is_open() || self.after_merge.is_some()
    }

    /// Whether its merge would start an apply.
    pub fn awaits_merge(&self) -> bool {
        self.is_open() && self.may_apply && self.entries.values().any(Entry::awaits_merge)
    }

    /// Whether it matters here that the target branch has moved, to `tip` if that is known.
    pub fn follows_target(&self, tip: Option<&Sha>) -> bool {
        let survey = self.discovery.last.as_ref();
        if survey.is_some_and(|survey| Some(&survey.source.base) == tip) {
            return false;
        }
        let is_live = self.discovery.failed.is_some()
            || self.discovery.running.is_some()
            || self.any(|phase| !matches!(phase, Phase::Idle(_)))
            // A module that it changes may have gained a caller.
            || (self.entries.is_empty() && survey.is_some_and(|survey| survey.changes_code));
        self.is_open() && is_live && (self.vouched || !self.mr.from_fork)
    }

    /// Whether an automerge that was asked for earlier is still right.
    pub fn wants_merge(&self, head: &Sha) -> bool {
        self.automerge == Some(Automerge::Requested) && self.mr.head == *head
    }

    pub fn awaits_discovery(&self, run: Uuid) -> bool {
        self.discovery.running.as_ref().is_some_and(|(id, _)| *id == run)
    }

    /// The states whose facts a turn needs.
    pub fn states(&self) -> impl Iterator<Item = &StateKey> {
        self.entries.values().flat_map(|entry| {
            let readers = entry.links.readers.iter().filter_map(|reader| reader.state.as_ref());
            entry.state.iter().chain(readers)
        })
    }

    /// The runs of the plans that an `apply` could accept.
    pub fn ready_plans(&self) -> impl Iterator<Item = Uuid> {
        self.entries.values().filter_map(|entry| match &entry.phase {
            Phase::Planned(plan) => Some(plan.run),
            _ => None,
        })
    }

    /// The runs of the plans that may yet be applied, whose files must be kept.
    pub fn plans_in_use(&self) -> impl Iterator<Item = Uuid> {
        self.entries.values().filter_map(|entry| match &entry.phase {
            Phase::Planning { run, .. } => Some(*run),
            Phase::Planned(plan) | Phase::Accepted { plan, .. } | Phase::Applying { plan, .. } => {
                Some(plan.run)
            }
            _ => None,
        })
    }

    pub fn requires(&self, requirement: Requirement) -> bool {
        let has = |it: &Gates| {
            [&it.requirements, &it.plan_requirements, &it.import_requirements]
                .iter()
                .any(|all| all.contains(&requirement))
        };
        self.entries.values().any(|entry| has(&entry.gates))
    }

    pub(crate) fn autoplans(&self) -> bool {
        let Self { mr, habits, .. } = self;
        let is_wanted =
            (!mr.draft || habits.plans_drafts) && habits.autoplans(mr) && habits.allows("plan");
        self.after_merge.is_some()
            || (self.is_open() && is_wanted && !mr.from_fork && !is_api_request(mr.number))
    }

    /// With each command in it as people here type it.
    pub fn in_own_words(&self, markdown: String) -> String {
        self.habits.command_name.as_ref().map_or(markdown.clone(), |name| renamed(&markdown, name))
    }

    pub(crate) fn any(&self, test: impl Fn(&Phase) -> bool) -> bool {
        self.entries.values().any(|entry| test(&entry.phase))
    }

    pub(crate) fn names(&self, test: impl Fn(&Phase) -> bool) -> Vec<&str> {
        self.entries.values().filter(|entry| test(&entry.phase)).map(Entry::name).collect()
    }

    /// Whether every project is known and matches the code.
    pub(crate) fn is_done(&self) -> bool {
        self.is_done_but_for(|_| false)
    }

    pub(crate) fn is_done_but_for(&self, is_excused: impl Fn(&Entry) -> bool) -> bool {
        self.discovery.last.is_some()
            && self.discovery.failed.is_none()
            && self.entries.values().all(|entry| entry.is_done() || is_excused(entry))
            && self.followers.iter().all(|follower| self.entries.contains_key(&follower.name))
            && self.cutovers.values().all(Cutover::is_at_rest)
            && !self.interruptions.iter().any(|lost| lost.unsettled)
    }

    /// Whether a run that writes a state is under way, or waits for its turn.
    pub(crate) fn is_writing(&self) -> bool {
        self.any(Phase::is_applying) || self.cutovers.values().any(|cutover| cutover.job.is_some())
    }

    pub(crate) fn is_unsettled(&self, state: &StateKey) -> bool {
        (self.interruptions.iter())
            .any(|i| i.unsettled && i.on.project.state.as_ref() == Some(state))
    }

    pub(crate) fn live_runs(&self) -> BTreeSet<Uuid> {
        let discovering = self.discovery.running.as_ref().map(|(run, _)| *run);
        self.entries
            .values()
            .filter_map(|entry| entry.phase.live_run())
            .chain(discovering)
            .chain(
                self.entries.values().filter_map(|entry| entry.cross_check_with(Finding::Pending)),
            )
            .chain(self.cutovers.values().filter_map(|cutover| Some(cutover.job?.run)))
            .chain(self.key_checks_at(None).map(|check| check.run))
            .chain(self.tests.values().filter(|it| it.is_live()).map(|it| it.run))
            .collect()
    }
}
