//! What every step of a run needs: its assignment, directory, log, tokens and server connection.

pub mod dir;
mod identity;
pub mod log;
pub mod progress;
pub mod step;
pub mod transcript;
pub mod variables;

use std::sync::{Arc, OnceLock};

use sluice_model::discovery::Problem;
use sluice_model::run::{Assignment, Outcome, Task};
use sluice_model::switchover::SwitchoverStep;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use self::dir::RunDir;
use self::identity::Identity;
use self::log::Log;
use self::progress::ProgressNotes;
use crate::client::{Refusal, RunClient};
use crate::error::{JobError, Result};
use crate::git::Cache;
use crate::host::Worker;

/// The worker's side of one attempt at a run: its task, its directory, its log and its client.
pub struct Attempt {
    pub worker: Arc<Worker>,
    pub client: RunClient,
    pub assignment: Assignment,
    pub dir: RunDir,
    pub log: Log,
    /// The resources that the engine has created so far. They go to the server in case the state is lost.
    pub progress: ProgressNotes,
    pub git: Cache,
    pub identity: Identity,
    /// The problem to report if a step has failed after it was refused a metadata address.
    pub metadata_problem: OnceLock<Problem>,
    /// This is set once the backend's workspaces are found to be as expected.
    pub workspaces_checked: OnceLock<()>,
    /// This fires when the run is cancelled or superseded.
    pub stop: CancellationToken,
}

/// Sends a run's outcome to the server, and only logs a refusal.
pub async fn report(client: &RunClient, outcome: &Outcome) {
    if let Err(Refusal(why)) = client.report(outcome).await {
        tracing::warn!(why, "the server does not want this run's outcome");
    }
}

/// Names the run's directory. A saved plan can hold absolute paths, so the runs that plan or apply
/// a state all use the state's id.
fn dir_id(Assignment { run, task, .. }: &Assignment) -> Uuid {
    let project = task.project().map(|project_task| &project_task.project);
    let state = project
        .filter(|project| project.layout.repo_name.is_some())
        .and_then(|project| project.state.as_ref());
    match (task, state) {
        // A preview saves no plan, and must not keep the lock's holder from its directory.
        (Task::Plan(task), _) if task.kind.is_preview() => *run,
        (
            Task::Plan(_)
            | Task::Drift(_)
            | Task::KeyCheck(_)
            | Task::Apply(_)
            | Task::CrossCheck(_)
            | Task::Operate(_)
            | Task::Switch(_),
            Some(state),
        ) => state.id(),
        // A saved plan from before checkouts had a name was made under the id of its run.
        (Task::Apply(task), None) => task.plan,
        _ => *run,
    }
}

impl Attempt {
    pub fn repo_name(&self) -> Option<&str> {
        self.assignment.repo_path.rsplit('/').next().filter(|name| !["", ".", ".."].contains(name))
    }

    pub async fn prepare(
        worker: Arc<Worker>,
        client: RunClient,
        assignment: Assignment,
    ) -> Result<Self> {
        let dir = RunDir::create(&worker.home, dir_id(&assignment)).await?;
        let dir = dir.ok_or_else(|| {
            JobError::Postponed("another run of it is still under way on this worker.".to_owned())
        })?;
        let log = Log::open(&dir.log())?;
        let progress = ProgressNotes::open(&dir.progress())?;
        let mut git = Cache::new(&worker.home, assignment.repo);
        if assignment.has_working_tree {
            git = git.for_one_run(&dir.path().join("git"));
        }
        let identity = Identity::new(dir.path(), assignment.run);
        Ok(Self {
            worker,
            client,
            assignment,
            dir,
            log,
            progress,
            git,
            identity,
            metadata_problem: OnceLock::new(),
            workspaces_checked: OnceLock::new(),
            stop: CancellationToken::new(),
        })
    }

    /// Does nothing unless the run is for someone's working tree.
    pub async fn fetch_working_tree(&self) -> Result<()> {
        let Assignment { has_working_tree, repo, task, .. } = &self.assignment;
        if !has_working_tree {
            return Ok(());
        }
        let shared = Cache::new(&self.worker.home, *repo);
        self.git.add_working_tree(&shared, &self.client, task.refs()).await
    }

    /// Asks the server whether the run may go ahead. The server first checks with the forge that
    /// the run's permission still holds.
    pub async fn begin(&self) -> Result<bool> {
        self.client.begin().await.map_err(|Refusal(why)| {
            // The server has already ended or postponed the run, so the reason is only for the log.
            self.log.line(&format!("sluice: not started, as {why}"));
            JobError::Refused(why)
        })
    }

    /// Logs a switchover's progress, and reports it for the checklist in the merge request.
    pub async fn reach(&self, step: SwitchoverStep) -> Result<()> {
        self.log.line(match step {
            SwitchoverStep::BackedUp => "sluice: the state is backed up",
            SwitchoverStep::Proved => "sluice: the backup restores",
            SwitchoverStep::Refreshed => {
                "sluice: the refreshed copy has the same objects, and the same plan as the dry run"
            }
            SwitchoverStep::Written => "sluice: the state is written, and on the new engine",
            SwitchoverStep::Verified => "sluice: the state is verified",
        });
        Ok(self.client.reach(step).await?)
    }
}
