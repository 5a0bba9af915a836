//! How far an apply has come with each resource.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};

use crate::Time;
use crate::plan::{Action, ResourceChange};
use crate::run::RunStatus;

/// What an engine does to one object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Step {
    Create,
    Update,
    Destroy,
    Read,
    Import,
}

impl Step {
    pub fn past_tense(self) -> &'static str {
        match self {
            Self::Create => "created",
            Self::Update => "changed",
            Self::Destroy => "destroyed",
            Self::Read => "read",
            Self::Import => "imported",
        }
    }

    /// The steps that carry `action` out. A move or a forget has none, and only changes the state.
    fn needed_for(action: Action) -> &'static [Self] {
        match action {
            Action::Create => &[Self::Create],
            Action::Update => &[Self::Update],
            Action::Delete => &[Self::Destroy],
            Action::Replace => &[Self::Create, Self::Destroy],
            Action::Read => &[Self::Read],
            Action::Import => &[Self::Import],
            Action::Forget | Action::Move => &[],
        }
    }
}

/// The engine has started or finished a step. A run's notes are stored as lines of JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ProgressNote {
    pub address: String,
    /// A stored note that has no step is of a creation.
    pub step: Option<Step>,
    pub is_complete: bool,
    /// The resource's id, masked with the secrets that were known before the apply.
    pub id: Option<String>,
    /// Whether the apply also creates secrets. The id could then hold one, so only admins may see it.
    pub is_id_private: bool,
    /// The time on the worker's clock.
    pub at: Option<Time>,
}

impl ProgressNote {
    pub fn read_all(notes: &[u8]) -> Vec<Self> {
        let lines = notes.split(|byte| *byte == b'\n');
        // The last line may have arrived only in part.
        lines.filter_map(|line| serde_json::from_slice(line).ok()).collect()
    }

    pub fn step(&self) -> Step {
        self.step.unwrap_or(Step::Create)
    }
}

/// `address` without the words that mark a deposed object. The engines leave those out of some lines.
pub fn without_deposed(address: &str) -> &str {
    address
        .rsplit_once(" (deposed object")
        .filter(|_| address.ends_with(')'))
        .map_or(address, |it| it.0)
}

/// The most urgent status sorts first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum ProgressStatus {
    Failed,
    /// The apply was interrupted while it worked on the resource.
    Unknown,
    /// The apply ended between the two halves of a replacement, or was cancelled within a step.
    Stopped,
    InProgress,
    NotStarted,
    Done,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct ResourceProgress {
    pub address: String,
    pub action: Action,
    pub status: ProgressStatus,
    pub id: Option<String>,
    pub started_at: Option<Time>,
    pub finished_at: Option<Time>,
}

/// The progress of each of a plan's `changes`, with the most urgent first. `run` is the apply's status.
pub fn of_plan(
    changes: &[ResourceChange],
    notes: &[ProgressNote],
    run: RunStatus,
) -> Vec<ResourceProgress> {
    let mut by_address: HashMap<&str, Vec<&ProgressNote>> = HashMap::new();
    for note in notes {
        by_address.entry(&note.address).or_default().push(note);
    }
    let progress = |change: &ResourceChange| {
        let steps = Step::needed_for(change.action);
        // Only a whole apply tells that a change of the state alone was made.
        if steps.is_empty() && run != RunStatus::Succeeded {
            return None;
        }
        let own = by_address.get(without_deposed(&change.address)).into_iter().flatten();
        let own = Vec::from_iter(own.copied().filter(|note| steps.contains(&note.step())));
        let status = status(steps, &own, run);
        // A replacement has two ids, and the new object's is the one to know.
        let is_last_step = |note: &&&ProgressNote| Some(&note.step()) == steps.first();
        let shown = own.iter().filter(is_last_step).filter(|it| !it.is_id_private);
        let finished = own.last().filter(|note| note.is_complete && status == ProgressStatus::Done);
        Some(ResourceProgress {
            address: change.address.clone(),
            action: change.action,
            status,
            id: shown.rev().find_map(|note| note.id.clone()),
            started_at: own.first().and_then(|note| note.at),
            finished_at: finished.and_then(|note| note.at),
        })
    };
    let mut all = Vec::from_iter(changes.iter().filter_map(progress));
    all.sort_by_key(|resource| (resource.status, resource.started_at));
    all
}

fn status(steps: &[Step], notes: &[&ProgressNote], run: RunStatus) -> ProgressStatus {
    let is_finished = |step: Step| notes.iter().any(|it| it.step() == step && it.is_complete);
    let is_within_a_step = notes.iter().any(|note| !is_finished(note.step()));
    match run {
        RunStatus::Succeeded => ProgressStatus::Done,
        _ if steps.iter().copied().all(is_finished) => ProgressStatus::Done,
        _ if notes.is_empty() => ProgressStatus::NotStarted,
        RunStatus::Running => ProgressStatus::InProgress,
        RunStatus::Interrupted => ProgressStatus::Unknown,
        // An engine that fails waits for the steps that are under way, so an unfinished one has failed.
        RunStatus::Failed if is_within_a_step => ProgressStatus::Failed,
        _ => ProgressStatus::Stopped,
    }
}

#[cfg(test)]
mod tests {
    use ProgressStatus::*;

    use super::*;

    #[test]
    fn an_unfinished_resource_takes_its_status_from_how_the_apply_ended() {
        let change = |(address, action): (&str, _)| ResourceChange {
            address: address.to_owned(),
            action,
            reason: None,
            diff: String::new(),
        };
        let changes = [
            ("a.done", Action::Create),
            ("a.begun", Action::Update),
            ("a.half", Action::Replace),
            ("a.later", Action::Delete),
            ("a.moved", Action::Move),
        ]
        .map(change);
        let notes = ProgressNote::read_all(
            br#"{"address":"a.done","is_complete":true,"id":"new","is_id_private":true}
{"address":"a.begun","step":"update","is_complete":false,"is_id_private":false}
{"address":"a.half","step":"destroy","is_complete":true,"id":"old","is_id_private":false}
{"address":"a.later","step":"des"#,
        );
        let statuses = |run| {
            let all = of_plan(&changes, &notes, run);
            assert!(all.iter().all(|resource| resource.id.is_none()));
            let of = |change: &ResourceChange| all.iter().find(|it| it.address == change.address);
            Vec::from_iter(changes.iter().filter_map(of).map(|resource| resource.status))
        };
        assert_eq!(statuses(RunStatus::Running), [Done, InProgress, InProgress, NotStarted]);
        assert_eq!(statuses(RunStatus::Failed), [Done, Failed, Stopped, NotStarted]);
        assert_eq!(statuses(RunStatus::Cancelled), [Done, Stopped, Stopped, NotStarted]);
        assert_eq!(statuses(RunStatus::Interrupted), [Done, Unknown, Unknown, NotStarted]);
        assert_eq!(statuses(RunStatus::Succeeded), [Done; 5]);
        assert_eq!(of_plan(&changes[..1], &notes, RunStatus::Failed)[0].id, None, "it is private");
    }
}
