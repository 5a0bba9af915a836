//! What has happened since the last reconciliation.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sluice_model::Time;
use sluice_model::apply_rules::Teams;
use sluice_model::forge::{ForgeId, MergeRequest, Mergeability, Reviews, Role, Sha, User};
use sluice_model::project::Selector;
use sluice_model::run::{Outcome, Output, TaskOutput};
use sluice_model::state::StateKey;
use uuid::Uuid;

use crate::command::{Parsed, Request, Verb};
use crate::features::apply_rules::Asker;
use crate::features::default_branch::dashboard::DashboardAction;
use crate::features::locks::table::Peer;
use crate::render::markup::prose;

#[derive(Clone, Debug)]
pub enum Input {
    /// The merge request as the forge has it now.
    MergeRequest {
        mr: MergeRequest,
        /// When Sluice first knew of this head.
        head_seen_at: Time,
        /// Set if the merge request was merged, and the merge starts an apply.
        merge: Option<Merge>,
    },
    Command(CommandComment),
    Admin(AdminAction),
    Dashboard(DashboardAction),
    /// The `plan` command for a working tree.
    WorkingTree(Request),
    TargetMoved {
        tip: Option<Sha>,
    },
    RunEnded(EndedRun),
    Internal(InternalEvent),
    /// The answer to [`InternalEvent::ChecksWanted`].
    Checks {
        head: Sha,
        checks: Checks,
    },
    /// The reviews of `head`, which are read with a merge request that [awaits](crate::MrRecord::awaits_reviews) them.
    Reviews {
        head: Sha,
        checks: Checks,
    },
    ApiRequest {
        request: ApiRequest,
        head: Sha,
        checks: Checks,
    },
}

impl Input {
    /// The login of the person who has caused the input, if one has.
    pub(crate) fn actor(&self) -> Option<&String> {
        match self {
            Self::Command(comment) => Some(&comment.author.login),
            Self::Admin(action) => Some(&action.by),
            Self::Dashboard(action) => Some(&action.by),
            _ => None,
        }
    }
}

/// A comment that is meant for Sluice, as the forge shows it.
#[derive(Clone, Debug)]
pub struct CommandComment {
    pub id: ForgeId,
    pub author: User,
    pub role: Role,
    /// The author's teams, among the teams that the operator's settings name.
    pub teams: BTreeSet<String>,
    /// Why the bot cannot read one of those teams, if that may be why the author is in none.
    pub hidden_team: Option<String>,
    pub text: String,
    pub parsed: Parsed,
    pub created_at: Time,
    /// The latest moment at which the comment can have been written. Forges round `created_at` down.
    pub written_at: Time,
    /// Read only for a command that [needs them](crate::command::Verb::needs_checks).
    pub checks: Option<Checks>,
}

impl CommandComment {
    /// `None` for a command that was mistyped.
    pub fn verb(&self) -> Option<Verb> {
        self.parsed.as_ref().ok().map(|request| request.command.verb())
    }

    pub(crate) fn asker(&self) -> Asker<'_> {
        Asker { login: &self.author.login, role: self.role, checks: self.checks.as_ref() }
    }

    /// A sentence to add where the author is refused for not being in a team.
    pub(crate) fn hidden_team_note(&self) -> String {
        let note = |why: &String| format!(" But the operator must look at this: {}.", prose(why));
        self.hidden_team.as_ref().map(note).unwrap_or_default()
    }
}

/// Something that a person does on the dashboard or through the API.
#[derive(Clone, Debug)]
pub struct AdminAction {
    pub by: String,
    pub role: Role,
    pub kind: AdminActionKind,
    pub reason: Option<String>,
}

#[derive(Clone, Debug)]
pub enum AdminActionKind {
    Cancel { run: Uuid },
    Unlock { project: String },
    UnlockState { project: String },
    RestartQueue,
}

/// A call of Atlantis's API: plan these projects, and perhaps apply them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ApiRequest {
    pub id: Uuid,
    pub selectors: Vec<Selector>,
    pub applies: bool,
    /// Whether the commit is the tip of its target branch, and so has no review to wait for.
    pub is_merged_code: bool,
}

/// What [`Checks`] are read for, which decides what they must hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ChecksFor {
    Plan,
    Apply,
    /// An unlock, a rollback or a look at the reviews, for which the mergeability does not matter.
    Undoing,
}

/// What the forge says about approvals, teams and mergeability, and what `team_authz` says.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checks {
    /// The writers, other than the author, who approve the current head.
    pub approvers: Vec<User>,
    pub changes_requested_by: Vec<User>,
    pub mergeability: Mergeability,
    /// The teams that the projects' rules name. Only the members who matter here are listed.
    pub teams: Teams,
    /// Why `team_authz` refuses, by the project's name.
    pub denied: BTreeMap<String, String>,
}

impl Checks {
    pub fn new(reviews: Reviews, mergeability: Mergeability) -> Self {
        let Reviews { approvers, changes_requested_by } = reviews;
        let (teams, denied) = Default::default();
        Self { approvers, changes_requested_by, mergeability, teams, denied }
    }
}

#[derive(Clone, Debug)]
pub struct Merge {
    /// The latest moment at which the merge can have happened.
    pub at: Time,
    pub checks: Checks,
}

#[derive(Clone, Debug)]
pub struct EndedRun<T = Output> {
    pub id: Uuid,
    /// `None` if the worker vanished after the run had begun to change things.
    pub outcome: Option<Outcome<T>>,
    /// When the run was allowed to change infrastructure or a state, if it got that far.
    pub begun_at: Option<Time>,
    pub ended_at: Time,
}

impl EndedRun {
    /// The same run, with the type of output that its owner expects.
    pub(crate) fn narrow<T: TaskOutput>(self) -> EndedRun<T> {
        let Self { id, outcome, begun_at, ended_at } = self;
        EndedRun { id, outcome: outcome.map(Outcome::narrow), begun_at, ended_at }
    }
}

/// A message from another part of Sluice, such as the outbox or another merge request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum InternalEvent {
    /// Something in the [`Context`](crate::Context) has changed, such as a lock or the production queue.
    ContextChanged,
    /// An apply has changed outputs that the projects with these states read.
    OutputsChanged(Vec<StateKey>),
    /// A plan in that merge request was refused, because it and this one would wait for each other.
    Deadlock(Peer),
    /// The locks of `holder` on these states, which this merge request waits for, have expired.
    LocksExpired {
        holder: Peer,
        states: Vec<StateKey>,
    },
    /// The merge request `by` has applied a plan that undoes what this one had applied.
    Undone {
        state: StateKey,
        by: Peer,
    },
    /// The automerge waits for a required check. The text is a clause that says which.
    MergeWaits(String),
    /// The automerge has put the merge request into a merge queue, or on a merge train.
    MergeQueued,
    MergeRefused(String),
    StatusRefused(String),
    /// A plan has requirements, so the server must ask the forge and answer with [`Input::Checks`].
    ChecksWanted,
    /// A plan needs approvals, so the server must ask the forge and answer with [`Input::Reviews`].
    ReviewsWanted,
    /// The database was restored from a backup, so an apply that seems to wait may have run already.
    Restored,
    /// A server may have sent an old comment or status over a newer one.
    Overwritten,
}
