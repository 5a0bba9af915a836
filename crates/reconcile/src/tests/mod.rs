//! Merge requests played through without a forge, a database or a worker.

mod agreement;
mod apply_rules;
mod bad_days;
mod command_settings;
mod dashboard;
mod destroy;
mod flows;
mod invariants;
mod large_plans;
mod layouts;
mod lock_expiry;
mod merging;
mod order;
mod other_repos;
mod parallel;
mod pending;
mod permission;
mod previews;
mod quick_previews;
mod recovery;
mod replay;
mod replies;
mod review;
mod scanners;
mod summary_comment;
mod switchover;
mod timing;
mod transcript;
mod unmerged;

use std::collections::{BTreeMap, HashMap};

use sluice_model::Time;
use sluice_model::created::Created;
use sluice_model::discovery::{Dependent, Discovery, FoundProject};
use sluice_model::engine::{Engine, Release};
use sluice_model::forge::*;
use sluice_model::order::Needs;
use sluice_model::plan::{Action, Changes, PlanSummary, ResourceChange};
use sluice_model::progress::ProgressNote;
use sluice_model::project::{Project, ProjectRef};
use sluice_model::run::{Applied, Discovered, Outcome, Output, PlanOutput, Planned, RunKind};
use sluice_model::state::StateKey;
use uuid::Uuid;

use self::transcript::Transcript;
use crate::comment::SummaryComment;
use crate::*;

const NOW: Time = Time::UNIX_EPOCH;

const CHECKS: Checks = Checks {
    approvers: Vec::new(),
    changes_requested_by: Vec::new(),
    mergeability: Mergeability::Mergeable,
    teams: BTreeMap::new(),
    denied: BTreeMap::new(),
};

fn writes(kind: RunKind) -> bool {
    matches!(kind, RunKind::Apply | RunKind::Rollback | RunKind::Recover | RunKind::Test)
}

#[track_caller]
fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is missing from:\n{text}");
}

fn failed(output: &str) -> Outcome {
    Outcome::Failed(sluice_model::run::Failure { output: output.into(), ..Default::default() })
}

fn sha(n: u32) -> Sha {
    format!("{n:08x}").repeat(5).parse().unwrap()
}

fn found(name: &str) -> FoundProject {
    FoundProject {
        project: Project {
            layout: Default::default(),
            id: ProjectRef { name: name.into(), dir: name.into(), workspace: "default".into() },
            state: Some(StateKey::in_backend("s3", name)),
            backend_config: Vec::new(),
            var_files: Vec::new(),
            env: None,
            engine: Default::default(),
            watch: Default::default(),
            reads: Vec::new(),
            writing_key: None,
            workflow_settings: Default::default(),
        },
        project_rules: Default::default(),
        autoplan: true,
        affected: true,
        diverged: false,
        stale: false,
        on_default_branch: None,
        links: Default::default(),
        managed: None,
        problem: None,
        code_digest: Some(format!("code of {name}")),
    }
}

/// A project whose stage is the first part of its name.
fn staged(name: &str, dependents: &[&str]) -> FoundProject {
    let mut project = found(name);
    let stage = ["dev", "staging", "prod"].into_iter().zip(0..).find(|it| name.starts_with(it.0));
    project.project_rules.stage = stage.map(|(name, rank)| sluice_model::rules::Stage {
        is_production: rank == 2,
        rank,
        name: name.into(),
    });
    let dependent = |name: &&str| {
        let Project { id, state, .. } = found(name).project;
        Dependent { id, state, declared: None, code: None }
    };
    project.links.dependents = dependents.iter().map(dependent).collect();
    project
}

fn discovered(found: Vec<FoundProject>) -> Outcome {
    let mut needs = Needs::new();
    for read in &found {
        for dependent in &read.links.dependents {
            needs
                .entry(dependent.id.name.clone())
                .or_default()
                .insert(read.project.id.name.clone());
        }
    }
    let discovery = Discovery { found, needs, automerge: true, ..Default::default() };
    Outcome::Finished(Output::Discover(Box::new(Discovered {
        base: sha(0),
        config_blob: None,
        changes_code: true,
        discovery,
    })))
}

/// A plan that adds and destroys so many resources, each with a diff of `lines` lines.
fn planned(add: u32, destroy: u32, lines: usize) -> Outcome {
    let change = |action, sign: char, n| ResourceChange {
        address: format!("pet.number[{n}]"),
        action,
        reason: (action == Action::Delete).then(|| "it is no longer in the code".to_owned()),
        diff: format!("{sign} pet.number[{n}]\n")
            + &format!("{sign}     name = \"héllo\"\n").repeat(lines),
    };
    let deletions = (0..destroy).map(|n| change(Action::Delete, '-', n));
    let resources = deletions.chain((0..add).map(|n| change(Action::Create, '+', n))).collect();
    let changes = Changes { add, destroy, ..Default::default() };
    let release = Release { engine: Engine::Opentofu, version: "1.11.5".parse().unwrap() };
    let summary = PlanSummary { changes, resources, ..Default::default() };
    Outcome::Finished(Output::Plan(PlanOutput::Plan(Box::new(Planned {
        release,
        summary,
        review: Default::default(),
    }))))
}

/// Stands in for the server: keeps the effects of each reconciliation, and feeds them back.
struct Scenario {
    record: MrRecord,
    context: Context,
    /// The runs that a worker could take or has taken.
    queue: Vec<NewRun>,
    outcomes: HashMap<Uuid, Outcome>,
    messages: Vec<Message>,
    saved_states: Vec<Uuid>,
    audit: Vec<AuditedAction>,
    events: Vec<(locks::MrId, InternalEvent)>,
    created: HashMap<Uuid, Vec<Created>>,
    progress: HashMap<Uuid, Vec<ProgressNote>>,
    stop_causes: Vec<StopCause>,
    pending: HashMap<String, default_branch::PendingChanges>,
    quick_previews: HashMap<Uuid, sluice_model::quick_preview::QuickPreview>,
    matching_code: Vec<String>,
    outdated: Vec<OutdatedProject>,
    answer: Option<Answer>,
    /// When the last comment was written, and when the comment showed the plans.
    clock: Time,
    shown_at: Time,
    wake_at: Option<Time>,
    /// `None` in a test that is too large or too random for a snapshot.
    transcript: Option<Transcript>,
    /// Whether each reconciliation is done twice, to check that it gives the same result.
    replays: bool,
}

impl Drop for Scenario {
    fn drop(&mut self) {
        if let Some(transcript) = self.transcript.as_ref().filter(|_| !std::thread::panicking()) {
            transcript.assert_snapshot();
        }
    }
}

impl Scenario {
    fn without_snapshot() -> Self {
        let mut scenario = Self::open();
        scenario.transcript = None;
        scenario
    }

    fn open() -> Self {
        let mr = MergeRequest {
            number: 7,
            title: "Change".into(),
            url: "https://forge.example/acme/infra/pull/7".into(),
            author: User { id: 1.into(), login: "author".into() },
            state: MrStatus::Open,
            draft: false,
            from_fork: false,
            head: sha(0xc0ffee),
            source_branch: "change".into(),
            target_branch: "main".into(),
            default_branch: "main".into(),
            created_at: NOW,
            merged_at: None,
            merged_by: None,
            labels: Default::default(),
            source_repo: None,
            author_teams: Default::default(),
            pipeline: None,
            queue_commit: None,
            not_gated: None,
        };
        let context = Context {
            now: NOW,
            mr: Uuid::max(),
            repo: Uuid::nil(),
            forge: ForgeKind::Github,
            rules: Default::default(),
            locks: Default::default(),
            production_queue: Default::default(),
            shared_queue: Default::default(),
            plans_shown: HashMap::new(),
            stages: ["dev", "staging", "prod"].map(String::from).into(),
            run_ids: RunIds::starting_at(Uuid::nil()),
            states: HashMap::new(),
        };
        let record = MrRecord::new(mr.into(), NOW, Default::default());
        let mut scenario = Self {
            record,
            context,
            queue: Vec::new(),
            saved_states: Vec::new(),
            audit: Vec::new(),
            outcomes: HashMap::new(),
            messages: Vec::new(),
            events: Vec::new(),
            created: HashMap::new(),
            progress: HashMap::new(),
            stop_causes: Vec::new(),
            pending: HashMap::new(),
            quick_previews: HashMap::new(),
            matching_code: Vec::new(),
            outdated: Vec::new(),
            answer: None,
            clock: NOW,
            shown_at: NOW,
            wake_at: None,
            transcript: Some(Transcript::default()),
            replays: false,
        };
        scenario.change(|_| {});
        scenario
    }

    /// A scenario with these projects planned, each to add one resource.
    fn planned(names: &[&str]) -> Self {
        let mut scenario = Self::open();
        scenario.discover(names);
        scenario.end_all(RunKind::Plan, |_| planned(1, 0, 1));
        scenario
    }

    /// A scenario with these projects discovered, and each plan ended.
    fn of(projects: &[FoundProject], plan: impl Fn(&str) -> Outcome) -> Self {
        let mut scenario = Self::open();
        scenario.replan(projects, plan);
        scenario
    }

    fn replan(&mut self, projects: &[FoundProject], plan: impl Fn(&str) -> Outcome) {
        self.end_all(RunKind::Discover, |_| discovered(projects.to_vec()));
        self.end_all(RunKind::Plan, plan);
    }

    /// Ends the runs of `kind`, of which one at a time is queued, and returns their projects.
    fn walk(&mut self, kind: RunKind, outcome: impl Fn(&str) -> Outcome) -> Vec<String> {
        let mut walked = Vec::new();
        while self.queue.iter().any(|run| run.kind == kind) {
            let [run] = &self.take(kind)[..] else { panic!("two are queued at once") };
            let project = run.project.clone().unwrap();
            self.end(run, Some(outcome(&project)));
            walked.push(project);
        }
        walked
    }

    fn mr(&self) -> &MergeRequest {
        self.record.subject.merge_request().unwrap()
    }

    fn replies(&self) -> Vec<&str> {
        let replies = self.messages.iter().filter_map(|message| match message {
            Message::Reply { body } => Some(body.as_str()),
            _ => None,
        });
        replies.collect()
    }

    fn last_reply(&self) -> &str {
        self.replies().pop().unwrap_or_default()
    }

    /// The last status of that name that was sent, as `State: description`.
    fn status(&self, name: &str) -> String {
        let mut sent = self.messages.iter().filter_map(|message| match message {
            Message::Status(it) | Message::FirstStatus(it)
                if it.name == format!("sluice/{name}") =>
            {
                Some(it)
            }
            _ => None,
        });
        sent.next_back().map(|it| format!("{:?}: {}", it.state, it.description)).unwrap_or_default()
    }

    /// Comments `apply`, and returns the run that a worker has then begun.
    fn begin_apply(&mut self) -> NewRun {
        self.say("apply");
        self.take(RunKind::Apply).remove(0)
    }

    /// Ends a run that has not begun to apply.
    fn end_unbegun(&mut self, run: &NewRun, outcome: Outcome) {
        self.reconcile(vec![Input::RunEnded(EndedRun {
            id: run.id,
            outcome: Some(outcome),
            begun_at: None,
            ended_at: NOW,
        })]);
    }

    /// Lets time pass, and reconciles whenever the record has asked to be woken.
    fn wait(&mut self, seconds: i64) {
        let until = self.clock + chrono::TimeDelta::seconds(seconds);
        while let Some(at) = self.wake_at.filter(|at| *at <= until) {
            assert!(at > self.context.now, "the timer would fire again and again");
            self.clock = self.clock.max(at);
            self.reconcile(vec![Input::Internal(InternalEvent::ContextChanged)]);
        }
        self.clock = until;
    }

    fn reconcile(&mut self, inputs: Vec<Input>) {
        self.context.now = self.clock;
        self.context.plans_shown =
            self.record.plans_in_use().map(|run| (run, self.shown_at)).collect();
        if let Some(transcript) = &mut self.transcript {
            transcript.inputs(&inputs);
        }
        let replay =
            self.replays.then(|| (self.record.clone(), self.context.clone(), inputs.clone()));
        let effects = reconcile(&mut self.record, &mut self.context, inputs);
        if let Some((mut record, mut context, inputs)) = replay {
            let again = reconcile(&mut record, &mut context, inputs);
            assert_eq!((&record, format!("{again:?}")), (&self.record, format!("{effects:?}")));
        }
        let updates_comment =
            effects.messages.iter().any(|it| matches!(it, Message::SummaryComment(_)));
        let comment = (updates_comment && self.transcript.is_some()).then(|| self.comment());
        if let Some(transcript) = &mut self.transcript {
            transcript.effects(&effects, comment);
        }
        // An apply is left for the test to end, as one that has begun would be.
        self.queue.retain(|run| {
            writes(run.kind) || !effects.runs_to_stop.iter().any(|stop| stop.0 == run.id)
        });
        self.queue.extend(effects.runs.into_iter().filter(|run| run.task.is_some()));
        self.wake_at = effects.wake_at;
        self.stop_causes.extend(effects.stop_causes.into_iter().map(|(_, cause)| cause));
        self.messages.extend(effects.messages);
        self.events.extend(effects.events);
        self.saved_states.extend(effects.saved_states);
        self.audit.extend(effects.audit);
        self.matching_code.extend(effects.matching_code.into_iter().map(|(_, code)| code));
        self.outdated.extend(effects.outdated);
        self.answer = effects.answer;
    }

    fn change(&mut self, change: impl FnOnce(&mut MergeRequest)) {
        let mut mr = self.mr().clone();
        change(&mut mr);
        let merge = Some(Merge { at: NOW, checks: CHECKS });
        self.reconcile(vec![Input::MergeRequest { mr, head_seen_at: NOW, merge }]);
    }

    fn say(&mut self, comment: &str) {
        self.say_after(60, comment);
    }

    fn say_after(&mut self, seconds: i64, comment: &str) {
        let command = self.comment_after(seconds, comment);
        self.reconcile(vec![command]);
    }

    fn comment_after(&mut self, seconds: i64, comment: &str) -> Input {
        self.clock += chrono::TimeDelta::seconds(seconds);
        Input::Command(CommandComment {
            id: 1.into(),
            author: User { id: 2.into(), login: "admin".into() },
            role: Role::Admin,
            parsed: command::parse(comment, "bot", &self.context.rules.command_settings).unwrap(),
            teams: Default::default(),
            hidden_team: None,
            text: comment.to_owned(),
            created_at: self.clock,
            written_at: self.clock,
            checks: Some(CHECKS),
        })
    }

    fn ended(&mut self, run: &NewRun, outcome: Option<Outcome>) -> Input {
        self.outcomes.extend(outcome.clone().map(|outcome| (run.id, outcome)));
        let begun_at = writes(run.kind).then_some(NOW);
        Input::RunEnded(EndedRun { id: run.id, outcome, begun_at, ended_at: NOW })
    }

    fn has_queued(&self, kind: RunKind) -> bool {
        self.queue.iter().any(|run| run.kind == kind)
    }

    fn take(&mut self, kind: RunKind) -> Vec<NewRun> {
        let runs: Vec<_> = self.queue.extract_if(.., |run| run.kind == kind).collect();
        assert!(!runs.is_empty(), "no {kind:?} is queued");
        runs
    }

    fn end(&mut self, run: &NewRun, outcome: Option<Outcome>) {
        let input = self.ended(run, outcome);
        self.reconcile(vec![input]);
    }

    /// Ends the runs of `kind` in one reconciliation. `outcome` is given the project's name.
    fn end_all(&mut self, kind: RunKind, outcome: impl Fn(&str) -> Outcome) {
        let runs = self.take(kind);
        let inputs = runs
            .iter()
            .map(|run| self.ended(run, Some(outcome(run.project.as_deref().unwrap_or_default()))))
            .collect();
        self.reconcile(inputs);
    }

    fn discover(&mut self, names: &[&str]) {
        self.end_all(RunKind::Discover, |_| {
            discovered(names.iter().map(|name| found(name)).collect())
        });
    }

    fn apply(&mut self) {
        self.say("apply");
        while self.queue.iter().any(|run| run.kind == RunKind::Apply) {
            self.end_all(RunKind::Apply, |_| Outcome::Finished(Output::Apply(Applied)));
        }
    }

    fn locks(&self) -> Vec<&str> {
        self.context.locks.locks.values().map(|lock| lock.project.as_str()).collect()
    }

    fn is_green(&self) -> bool {
        let last = self.messages.iter().rev().find_map(|message| match message {
            Message::Status(status) | Message::FirstStatus(status)
                if status.name == "sluice/apply" =>
            {
                Some(status)
            }
            _ => None,
        });
        last.is_some_and(|status| {
            status.state == StatusState::Success && status.commit == self.mr().head
        })
    }

    fn would_merge(&self) -> bool {
        self.record.wants_merge(&self.mr().head)
    }

    fn attention(&self) -> Option<attention::Attention> {
        self.record.attention(self.context.repo, self.context.forge)
    }

    fn comment(&self) -> String {
        self.rendered(|comment| comment.render())
    }

    fn rendered<T>(&self, render: impl FnOnce(&SummaryComment) -> T) -> T {
        let shown = crate::comment::runs_to_show(&self.record).into_iter();
        let outcomes =
            shown.filter_map(|run| Some((run, self.outcomes.get(&run)?.clone()))).collect();
        let (record, Context { repo, forge, .. }) = (&self.record, &self.context);
        render(&SummaryComment {
            record,
            repo: *repo,
            forge: *forge,
            url: "https://sluice.example",
            outcomes: &outcomes,
            delays: &HashMap::new(),
            queued_applies: &Default::default(),
            steps: &HashMap::new(),
            created: &self.created,
            pending: &self.pending,
            progress: &self.progress,
            quick_previews: &self.quick_previews,
        })
    }
}
