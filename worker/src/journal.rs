//! Getting an apply's state, log and outcome to the server, whatever happens to the worker.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sluice_model::discovery::Problem;
use sluice_model::project::Project;
use sluice_model::run::{Failure, Outcome};
use sluice_model::state::StateHeader;

use crate::attempt::{Attempt, report};
use crate::checkout::Checkout;
use crate::client::{RunClient, Ticket};
use crate::log::Log;
use crate::run_dir::{RunDir, create_private};
use crate::{Worker, setback};

const FILE: &str = "journal.json";
const LOOK_EVERY: Duration = Duration::from_millis(500);

/// On disk from just before an apply begins until the server has everything.
#[derive(Serialize, Deserialize)]
pub struct Journal {
    ticket: Ticket,
    /// The project whose state an apply leaves in the checkout. A switchover leaves only copies.
    project: Option<Project>,
    outcome: Option<Outcome>,
}

pub fn exists(dir: &RunDir) -> bool {
    dir.path().join(FILE).exists()
}

impl Journal {
    pub fn open(attempt: &Attempt, project: Option<&Project>) -> setback::Result<Self> {
        if attempt.worker.is_disk_full() {
            return Err(attempt.worker.full_disk().into());
        }
        let ticket = attempt.client.ticket.clone();
        let journal = Self { ticket, project: project.cloned(), outcome: None };
        Ok(journal.save(&attempt.dir).map(|()| journal)?)
    }

    /// From here on, even a worker that dies delivers the true outcome.
    pub fn conclude(&mut self, dir: &RunDir, outcome: &Outcome) {
        self.outcome = Some(outcome.clone());
        if let Err(error) = self.save(dir) {
            tracing::warn!(%error, "cannot keep an apply's outcome on disk");
        }
    }

    /// Once the state is dealt with. The server would refuse it again after the outcome, which a
    /// recovery would take for a loss.
    pub fn conclude_with_state(&mut self, dir: &RunDir, outcome: &Outcome) {
        self.project = None;
        self.conclude(dir, outcome);
    }

    fn save(&self, dir: &RunDir) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(dir.path())?;
        file.write_all(&serde_json::to_vec(self)?)?;
        file.as_file().sync_all()?;
        file.persist(dir.path().join(FILE))?;
        File::open(dir.path())?.sync_all()
    }
}

/// Delivers what a dead worker left in `dir`, and removes it.
pub async fn recover(worker: Arc<Worker>, dir: RunDir) {
    if exists(&dir)
        && let Err(error) = deliver(&worker, &dir).await
    {
        return tracing::error!(%error, dir = %dir.path().display(), "cannot deliver an interrupted apply, whose files are kept");
    }
    dir.remove().await;
}

async fn deliver(worker: &Worker, dir: &RunDir) -> io::Result<()> {
    let journal: Journal = serde_json::from_slice(&fs::read(dir.path().join(FILE))?)?;
    tracing::warn!(run = %journal.ticket.run, "delivering an apply that was under way when the worker ended");
    while dir.is_in_use() {
        tokio::time::sleep(LOOK_EVERY).await;
    }
    let client = worker.client.for_run(journal.ticket);
    let mut outcome = journal.outcome.unwrap_or(Outcome::Interrupted);
    if let Some(project) = &journal.project {
        let checkout = Checkout::open(dir.work(), &project.id.dir)?;
        let courier = StateCourier {
            delivered: Mutex::new(None),
            ..StateCourier::new(&client, &checkout, project)
        };
        outcome = courier.deliver_last(worker, outcome).await;
    }
    Log::open(&dir.log())?.flush_to(&client).await;
    report(&client, &outcome).await;
    Ok(())
}

/// Carries each write of a managed state's copy to the server.
pub struct StateCourier<'a> {
    client: &'a RunClient,
    checkout: &'a Checkout,
    /// `None` for a project with a backend of its own.
    path: Option<PathBuf>,
    /// The stamp of the file as the server has it.
    delivered: Mutex<Option<(i64, i64, u64)>>,
}

impl<'a> StateCourier<'a> {
    pub fn new(client: &'a RunClient, checkout: &'a Checkout, project: &Project) -> Self {
        let path = checkout.managed_state_path(project);
        let delivered = Mutex::new(path.as_ref().and_then(|path| checkout.stamp(path)));
        Self { client, checkout, path, delivered }
    }

    /// Never ends. A file that is caught half written is sent the next time.
    pub async fn follow(&self) {
        loop {
            tokio::time::sleep(LOOK_EVERY).await;
            _ = self.deliver().await;
        }
    }

    async fn deliver(&self) -> Result<(), String> {
        let Some(path) = &self.path else { return Ok(()) };
        let stamp = self.checkout.stamp(path);
        if self.delivered.lock().is_ok_and(|delivered| *delivered == stamp) {
            return Ok(());
        }
        let state = tokio::task::block_in_place(|| self.checkout.read(path))
            .map_err(|error| error.to_string())?;
        // The engine leaves an empty file until it first has something to save.
        let Some(state) = state.filter(|state| !state.is_empty()) else { return Ok(()) };
        tokio::task::block_in_place(|| StateHeader::read(&state))
            .map_err(|error| error.to_string())?;
        if !self.client.write_state(state.into()).await.map_err(|refusal| refusal.0)? {
            return Err(
                "the state has had another writer since, so this one is kept as a version but \
                 is not current"
                    .to_owned(),
            );
        }
        _ = self.delivered.lock().map(|mut delivered| *delivered = stamp);
        Ok(())
    }

    /// A state that cannot be saved where it belongs is kept on the worker, and fails the run.
    pub async fn deliver_last(&self, worker: &Worker, outcome: Outcome) -> Outcome {
        // Where the engines put a state that their backend would not take.
        let errored = self.checkout.in_project("errored.tfstate");
        let (file, why, how) = match (self.deliver().await, &self.path) {
            (Err(why), Some(path)) => (path, why, "`sluice state import`"),
            _ if outcome != Outcome::Applied && self.checkout.stamp(&errored).is_some() => {
                (&errored, "the backend would not take it".to_owned(), "the engine's `state push`")
            }
            _ => return outcome,
        };
        let kept = worker.home.join("unsaved").join(format!("{}.tfstate", self.client.ticket.run));
        let copied = create_private(&worker.home.join("unsaved")).and_then(|()| {
            io::copy(&mut self.checkout.open_file(file)?, &mut File::create(&kept)?)
        });
        let fix = match copied {
            Ok(_) => format!(
                "Before anything else is applied, save it with {how}. It is on the worker \
                 `{}`, in `{}`.",
                worker.settings.name,
                kept.display()
            ),
            Err(error) => format!(
                "It could not be kept on the worker either ({error}). Import what the log \
                 shows as created."
            ),
        };
        tracing::error!(why, file = %kept.display(), "an apply's state was not saved");
        let mut failure =
            if let Outcome::Failed(failure) = outcome { failure } else { Failure::default() };
        failure.problems.insert(
            0,
            Problem::new(format!("The state after this apply was not saved: {why}."), fix),
        );
        Outcome::Failed(failure)
    }
}
