//! What a reconciliation asks the server to do. The server stores all of it, or none.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sluice_documents::{Document, Kind};
use sluice_model::Time;
use sluice_model::forge::{CommitStatus, ForgeId, MergeStyle, Sha};
use sluice_model::rules::ProjectRules;
use sluice_model::run::{RunKind, RunStatus, Task};
use sluice_model::state::StateKey;
use uuid::Uuid;

use crate::features::locks::table::MrId;
use crate::input::InternalEvent;

/// What became of a command or an admin action, as Markdown: what was done, or why it was refused.
pub type Answer = Result<String, String>;

#[derive(Debug, Default)]
pub struct Effects {
    /// A run that has the id of a waiting run replaces that run.
    pub runs: Vec<NewRun>,
    /// Runs to end as `Superseded` or `Cancelled`. An apply that has begun ignores `Superseded`, and
    /// is asked to stop by `Cancelled`.
    pub runs_to_stop: Vec<(Uuid, RunStatus)>,
    /// Why runs were stopped, for their pages.
    pub stop_causes: Vec<(Uuid, StopCause)>,
    pub messages: Vec<Message>,
    pub events: Vec<(MrId, InternalEvent)>,
    pub located: Vec<LocatedState>,
    /// The states whose engine is no longer known.
    pub forgotten_engines: Vec<StateKey>,
    /// The applies whose unsaved state is now stored, so that the server can delete its copy. The copy
    /// is kept until now because a replaced try may succeed unnoticed, and the next try needs the copy.
    pub saved_states: Vec<Uuid>,
    /// The states that a destroy has left, or found, empty.
    pub destroyed_states: Vec<StateKey>,
    /// The states that have come to match some code, each with the digest of that code.
    pub matching_code: Vec<(StateKey, String)>,
    /// The projects to plan on their default branch, because outputs that they read have changed.
    pub outdated: Vec<OutdatedProject>,
    pub audit: Vec<AuditedAction>,
    /// Set if an input came from the dashboard or the API, and has an answer.
    pub answer: Option<Answer>,
    /// When to reconcile again, even if nothing happens. It replaces the last reconciliation's time.
    pub wake_at: Option<Time>,
}

impl Effects {
    /// Asks for a reconciliation at `time`, or earlier.
    pub(crate) fn wake_by(&mut self, time: Time) {
        self.wake_at = Some(self.wake_at.map_or(time, |earlier| earlier.min(time)));
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum StopCause {
    /// The person with this login has cancelled the run.
    CancelledBy(String),
    /// Sluice has dropped an accepted apply. The reason is Markdown that starts in lower case.
    Dropped(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum OutdatedProject {
    /// By its name.
    InThisRepo(String),
    /// By Sluice's id for the project.
    InOtherRepo(Uuid),
}

/// A command or an admin action that was carried out, for the audit log.
#[derive(Clone, Debug)]
pub struct AuditedAction {
    pub by: String,
    pub action: &'static str,
    pub detail: String,
    pub reason: Option<String>,
    pub announcement: Option<Announcement>,
}

/// An audited action that also sends a notification.
#[derive(Clone, Copy, Debug)]
pub enum Announcement {
    Unlock,
    Emergency,
}

impl AuditedAction {
    pub(crate) fn new(by: &str, action: &'static str, detail: String) -> Self {
        Self { by: by.to_owned(), action, detail, reason: None, announcement: None }
    }
}

/// The state that `init` found for a project whose backend is not literal.
#[derive(Clone, Debug)]
pub struct LocatedState {
    pub project: String,
    pub state: StateKey,
    /// The rules to record for the state, if it belongs to this project on the default branch.
    pub rules: Option<ProjectRules>,
}

#[derive(Clone, Debug)]
pub struct NewRun {
    pub id: Uuid,
    pub kind: RunKind,
    pub project: Option<String>,
    /// Only one run at a time works on a state.
    pub state: Option<StateKey>,
    pub pool: String,
    /// The stage whose rules the run has passed. It goes into the run's identity token.
    pub stage: Option<String>,
    pub commit: Sha,
    /// `None` while the run waits, so that no worker takes it.
    pub task: Option<Task>,
    /// The login of whoever asked for the run. `None` if Sluice has started it by itself.
    pub asked_by: Option<String>,
    /// What the run waits for, as plain text.
    pub waits_for: Option<String>,
    /// The id of the production queue that has let the run start.
    pub production_queue: Option<Uuid>,
    /// Set on an apply that joins others, so that a long list of them does not keep all plans waiting.
    pub ranks_with_plans: bool,
    /// How long the run stays queued before a worker may take it.
    pub delay: Duration,
}

impl NewRun {
    /// A run that takes its project, state and commit from `task`.
    pub(crate) fn of_task(id: Uuid, pool: &str, task: Task) -> Self {
        let project = task.project().map(|project_task| &project_task.project);
        Self {
            id,
            kind: task.kind(),
            project: project.map(|project| project.id.name.clone()),
            state: project.and_then(|project| project.state.clone()),
            pool: pool.to_owned(),
            stage: None,
            commit: task.refs().head.clone(),
            asked_by: None,
            waits_for: None,
            production_queue: None,
            ranks_with_plans: false,
            delay: Duration::ZERO,
            task: Some(task),
        }
    }
}

/// Something to send to the forge, through the outbox.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Message {
    /// Brings the summary comment up to date. Its text is rendered when the message is sent.
    SummaryComment(Urgency),
    /// Reacts to a command's comment.
    Reaction {
        comment: ForgeId,
    },
    /// A short comment of its own, for what would go unnoticed as an edit of the summary comment.
    Reply {
        body: String,
    },
    Status(CommitStatus),
    /// A commit's first status, while discovery runs. Most pushes touch no project, and then the final
    /// status replaces this one before it is sent.
    FirstStatus(CommitStatus),
    /// Ends the unfinished statuses that gate nothing any more. `commit` is a head that has had some.
    EndOldStatuses {
        commit: Sha,
    },
    Merge {
        head: Sha,
        style: MergeStyle,
    },
}

impl Document for Message {
    const KIND: Kind = Kind::Message;
}

/// How soon the summary comment is edited. Forges limit edits, so progress is reported sparingly.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Urgency {
    /// Nothing is running any more.
    Now,
    /// Work has begun, or a plan can be read.
    Soon,
    /// Some work has ended, and more is running.
    Progress,
}
