//! Turning a merge request's events into the inputs of a reconciliation. This is where the forge is
//! asked, while no transaction is open.

use sluice_forge::{Error as ForgeError, Forge, OwnStatuses};
use sluice_model::Time;
use sluice_model::forge::{MergeRequest, MrStatus, Role, Sha, User};
use sluice_model::project::Selector;
use sluice_model::rules::{RepoRules, Requirement};
use sluice_reconcile::command::Verb;
use sluice_reconcile::{
    Checks, ChecksFor, CommandComment, Input, InternalEvent, Merge, MrRecord, Subject,
};
use sluice_store::{InboxEvent, PendingEvents};

use super::commands::{Commands, read_commands};
use super::gate;
use crate::app::App;
use crate::forge::TIME_ROUNDING;
use crate::forge::checks::{read_checks, read_reviews, unchecked};
use crate::forge::people::read_members;
use crate::forge::rights::read_teams;
use crate::forge::team_authz::TeamAuthz;

/// How often the events are postponed for a forge's API to catch up, before they go on without it.
const CATCH_UP_TRIES: u32 = 2;

/// Why the events cannot be reconciled yet.
pub enum NotReady {
    /// The forge's API does not show yet what a webhook has reported.
    TooEarly,
    /// The forge has answered 404 for the merge request itself.
    MrNotFound(ForgeError),
    Forge(ForgeError),
    Store(sluice_store::Error),
}

impl From<ForgeError> for NotReady {
    fn from(error: ForgeError) -> Self {
        Self::Forge(error)
    }
}

impl From<sluice_store::Error> for NotReady {
    fn from(error: sluice_store::Error) -> Self {
        Self::Store(error)
    }
}

/// Returns the inputs in the order of their events. If the merge request was read, the first input
/// is [`Input::MergeRequest`].
pub async fn gather(
    app: &App,
    pending: &PendingEvents,
    rules: &RepoRules,
) -> Result<Vec<Input>, NotReady> {
    let mut gatherer = Gatherer::new(app, pending, rules);
    if let Some(number) = pending.kind.number()
        && needs_the_forge(pending)
        && app.settings.allows(&pending.repo.host, &pending.repo.repo)
    {
        gatherer.read_forge(number).await?;
    }
    gatherer.into_inputs().await
}

/// Returns the inputs for a merge request that the forge no longer has, which counts as closed.
pub async fn gather_as_deleted(
    app: &App,
    pending: &PendingEvents,
    rules: &RepoRules,
) -> Result<Vec<Input>, NotReady> {
    let mut gatherer = Gatherer::new(app, pending, rules);
    let last_seen =
        pending.record.as_deref().and_then(|record| record.subject.merge_request().cloned());
    gatherer.mr = last_seen.map(|mr| MergeRequest { state: MrStatus::Closed, ..mr });
    gatherer.into_inputs().await
}

fn needs_the_forge(pending: &PendingEvents) -> bool {
    pending.events.iter().any(|received| match &received.event {
        InboxEvent::Changed { .. }
        | InboxEvent::Comment { .. }
        | InboxEvent::MergeQueue { .. }
        | InboxEvent::ApiRequest { .. }
        | InboxEvent::Internal(InternalEvent::ChecksWanted | InternalEvent::ReviewsWanted) => true,
        InboxEvent::TargetMoved { tip } => {
            pending.record.as_deref().is_some_and(|record| record.follows_target(tip.as_ref()))
        }
        InboxEvent::RunEnded { .. } | InboxEvent::Internal(_) => false,
    })
}

struct Gatherer<'a> {
    app: &'a App,
    pending: &'a PendingEvents,
    rules: &'a RepoRules,
    /// The forge, if the merge request was read from it.
    forge: Option<&'a dyn Forge>,
    /// The merge request as it is now, if any event called for reading it.
    mr: Option<MergeRequest>,
    commands: Commands,
    /// The checks that were read so far, so that all events share one answer.
    checks: Vec<(ChecksFor, Checks)>,
    /// Whoever has commented or merged. Their teams may matter.
    askers: Vec<User>,
}

impl<'a> Gatherer<'a> {
    fn new(app: &'a App, pending: &'a PendingEvents, rules: &'a RepoRules) -> Self {
        let commands = Commands::default();
        Self {
            app,
            pending,
            rules,
            forge: None,
            mr: None,
            commands,
            checks: Vec::new(),
            askers: Vec::new(),
        }
    }

    async fn read_forge(&mut self, number: u64) -> Result<(), NotReady> {
        let forge = &*self.app.forge_of(&self.pending.repo)?.api;
        let repo = &self.pending.repo.repo;
        let (mr, commands) = tokio::join!(
            forge.merge_request(repo, number),
            read_commands(forge, self.pending, number, self.rules),
        );
        let mut mr = match mr {
            Err(error @ ForgeError::NotFound(_)) => return Err(NotReady::MrNotFound(error)),
            mr => mr?,
        };
        self.commands = commands?;
        if !self.rules.serves(&mr.target_branch) {
            self.commands.by_comment.clear();
        }
        if !self.rules.command_settings.teams.is_empty() {
            mr.author_teams = read_teams(forge, repo, self.rules, &mr.author).await?;
        }
        if mr.state == MrStatus::Open && self.rules.serves(&mr.target_branch) {
            gate::fill_in(forge, self.pending, self.rules, &self.commands, &mut mr).await?;
        }
        let authors = self.commands.by_comment.values().map(|command| command.author.clone());
        self.askers = authors.chain(mr.merged_by.clone()).collect();
        self.forge = Some(forge);
        self.mr = Some(mr);
        Ok(())
    }

    async fn into_inputs(mut self) -> Result<Vec<Input>, NotReady> {
        let mut inputs = Vec::from_iter(self.merge_request_input().await?);
        for received in &self.pending.events {
            inputs.extend(self.input_for(&received.event).await?);
        }
        inputs.extend(self.reviews_input().await?);
        if self.pending.failures < CATCH_UP_TRIES && self.is_too_early(&inputs).await? {
            return Err(NotReady::TooEarly);
        }
        Ok(inputs)
    }

    async fn merge_request_input(&mut self) -> Result<Option<Input>, NotReady> {
        let Some(mut mr) = self.mr.clone() else { return Ok(None) };
        let merge = match mr.merged_at.filter(|at| self.is_new_merge(*at)) {
            Some(at) => {
                Some(Merge { at: at + TIME_ROUNDING, checks: self.checks(ChecksFor::Apply).await? })
            }
            None => None,
        };
        // Another server may serve the target branch, so this server lets the merge request go.
        if mr.state == MrStatus::Open && !self.rules.serves(&mr.target_branch) {
            mr.state = MrStatus::Closed;
        }
        let reported = self.reported_heads().rfind(|(head, _)| **head == mr.head);
        let head_seen_at = match reported {
            Some((_, at)) => at,
            None => self.app.store.now().await?,
        };
        Ok(Some(Input::MergeRequest { mr, head_seen_at, merge }))
    }

    /// An approval shows as a change of the merge request, so each reading of that looks for one.
    async fn reviews_input(&mut self) -> Result<Option<Input>, NotReady> {
        let record = self.pending.record.as_deref().filter(|record| record.awaits_reviews());
        let is_same_head =
            |mr: &&MergeRequest| record.is_some_and(|it| *it.subject.head() == mr.head);
        let Some(mr) = self.mr.as_ref().filter(is_same_head) else { return Ok(None) };
        let head = mr.head.clone();
        let read = self.checks.iter().find(|(purpose, _)| *purpose == ChecksFor::Apply);
        let checks = match read {
            Some((_, checks)) => checks.clone(),
            None => self.checks(ChecksFor::Undoing).await?,
        };
        Ok(Some(Input::Reviews { head, checks }))
    }

    /// A merge from before a restore is not new, since it may have started its applies already.
    fn is_new_merge(&self, merged_at: Time) -> bool {
        self.forge.is_some()
            && self.pending.repo.restored_at.is_none_or(|restored_at| merged_at >= restored_at)
            && self.pending.record.as_deref().is_some_and(MrRecord::awaits_merge)
    }

    async fn input_for(&mut self, event: &InboxEvent) -> Result<Option<Input>, NotReady> {
        let input = match event {
            // `Input::MergeRequest` has all that has changed.
            InboxEvent::Changed { .. } | InboxEvent::MergeQueue { .. } => return Ok(None),
            InboxEvent::Comment { comment, .. } => {
                let Some(mut command) = self.commands.by_comment.remove(&comment.id) else {
                    return Ok(None);
                };
                if let Some(purpose) = self.checks_needed(&command) {
                    command.checks = Some(self.checks(purpose).await?);
                }
                self.authorize_command(&mut command).await?;
                Input::Command(command)
            }
            InboxEvent::TargetMoved { tip } => Input::TargetMoved { tip: tip.clone() },
            InboxEvent::RunEnded { run } => Input::RunEnded(self.app.store.ended_run(*run).await?),
            InboxEvent::Internal(InternalEvent::ChecksWanted) => {
                let stored = self.pending.record.as_deref().map(|record| record.subject.head());
                let head = self.mr.as_ref().map(|mr| &mr.head).or(stored);
                let Some(head) = head.cloned() else { return Ok(None) };
                let mut checks = self.checks(ChecksFor::Plan).await?;
                self.authorize_plans(&mut checks).await?;
                Input::Checks { head, checks }
            }
            InboxEvent::Internal(event) => Input::Internal(event.clone()),
            InboxEvent::ApiRequest { request, subject } => {
                let checks = self.checks(ChecksFor::Apply).await?;
                Input::ApiRequest { request: request.clone(), head: subject.head().clone(), checks }
            }
        };
        Ok(Some(input))
    }

    fn checks_needed(&self, command: &CommandComment) -> Option<ChecksFor> {
        let (purpose, mr) = (command.verb()?.needs_checks()?, self.mr.as_ref()?);
        let matters = match purpose {
            ChecksFor::Undoing => {
                self.pending.record.as_deref().is_some_and(MrRecord::has_something_to_undo)
            }
            ChecksFor::Apply | ChecksFor::Plan => mr.state != MrStatus::Closed,
        };
        (matters && command.role >= Role::Writer).then_some(purpose)
    }

    async fn team_authz<'b>(&'b self, login: &'b str) -> Result<Option<TeamAuthz<'b>>, ForgeError> {
        let (repo, record) = (&self.pending.repo, self.pending.record.as_deref());
        let stored = record.map(|record| &record.subject).filter(|it| it.number().is_none());
        let of_forge = self.mr.clone().filter(|_| self.forge.is_some()).map(Subject::from);
        let Some(subject) = of_forge.or(stored.cloned()) else { return Ok(None) };
        TeamAuthz::about(&*self.app.forge_of(repo)?.api, self.rules, (&repo.repo, subject), login)
            .await
    }

    /// Puts a writer's command to `team_authz`. The projects of a plan are not known yet, so they are
    /// checked when the plan is about to start.
    async fn authorize_command(&self, command: &mut CommandComment) -> Result<(), NotReady> {
        let Ok(request) = command.parsed.clone() else { return Ok(()) };
        let (verb, login) = (request.command.verb(), command.author.login.clone());
        if verb == Verb::Help || command.role < Role::Writer {
            return Ok(());
        }
        let Some(authz) = self.team_authz(&login).await? else { return Ok(()) };
        if let Some(why) = authz.check_command(verb.atlantis_name(), &request.selector).await {
            command.parsed = Err(format!("In this repository, {why}."));
        } else if let (Some(record), Some(checks)) =
            (self.pending.record.as_deref(), &mut command.checks)
        {
            let questions = record.questions_for(verb, &request.selector);
            checks.denied =
                authz.check_projects(&self.app.store, self.pending.repo.id, &questions).await?;
        }
        Ok(())
    }

    async fn authorize_plans(&self, checks: &mut Checks) -> Result<(), NotReady> {
        let record = self.pending.record.as_deref();
        let Some((login, questions)) = record.and_then(MrRecord::questions_for_plans) else {
            return Ok(());
        };
        let Some(authz) = self.team_authz(login).await? else { return Ok(()) };
        // An autoplan has had no command that could have been refused.
        let is_autoplan = record.is_some_and(|record| !record.has_had_command());
        let refusal = if is_autoplan {
            authz.check_command("plan", &Selector::default()).await
        } else {
            None
        };
        checks.denied = match refusal {
            Some(why) => {
                questions.iter().map(|it| (it.project.id.name.clone(), why.clone())).collect()
            }
            None => authz.check_projects(&self.app.store, self.pending.repo.id, &questions).await?,
        };
        Ok(())
    }

    async fn checks(&mut self, purpose: ChecksFor) -> Result<Checks, ForgeError> {
        let (Some(forge), Some(mr)) = (self.forge, &self.mr) else { return Ok(unchecked()) };
        if let Some((_, checks)) = self.checks.iter().find(|(read_for, _)| *read_for == purpose) {
            return Ok(checks.clone());
        }
        let own = OwnStatuses {
            name: self.rules.command_settings.status_name(),
            is_for_plan: purpose == ChecksFor::Plan,
        };
        let record = self.pending.record.as_deref();
        let awaits_verdict = record.is_none_or(|record| record.requires(Requirement::Mergeable));
        let repo = &self.pending.repo.repo;
        let mut checks = match purpose {
            ChecksFor::Undoing => {
                Checks::new(read_reviews(forge, repo, mr).await?, unchecked().mergeability)
            }
            ChecksFor::Apply | ChecksFor::Plan => {
                read_checks(forge, repo, mr, own, awaits_verdict).await?
            }
        };
        if let Some(record) = record.filter(|_| purpose != ChecksFor::Plan) {
            let teams = record.teams().into_iter().cloned().collect();
            let relevant = Vec::from_iter(self.askers.iter().chain(&checks.approvers));
            checks.teams = read_members(forge, repo, teams, &relevant).await?;
        }
        self.checks.push((purpose, checks.clone()));
        Ok(checks)
    }

    /// A forge's API can be a moment behind its own webhook. And a command can arrive before the
    /// forge has confirmed the very summary comment that the command replies to.
    async fn is_too_early(&self, inputs: &[Input]) -> sluice_store::Result<bool> {
        if let (Some(mr), Some((reported, _))) = (&self.mr, self.reported_heads().next_back())
            && *reported != mr.head
        {
            return Ok(true);
        }
        if let (Some(mr), Some(Some(reported))) =
            (&self.mr, gate::reported_queue_commit(self.pending))
            && mr.queue_commit.as_ref() != Some(reported)
        {
            return Ok(true);
        }
        if self.commands.lacks_a_comment {
            return Ok(true);
        }
        let has_command = inputs.iter().any(|input| matches!(input, Input::Command(_)));
        Ok(has_command && self.pending.is_showing_a_plan().await?)
    }

    /// The heads that the events report, oldest first, each with the time when it was reported.
    fn reported_heads(&self) -> impl DoubleEndedIterator<Item = (&'a Sha, Time)> + use<'a> {
        self.pending.events.iter().filter_map(|received| match &received.event {
            InboxEvent::Changed { head } => Some((head.as_ref()?, received.at)),
            _ => None,
        })
    }
}
