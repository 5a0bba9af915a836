//! Gets an apply's state, log and outcome to the server, whatever happens to the worker.

use std::fs::{self, File};
use std::io::{self, Write};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use sluice_documents::{Document, Kind};
use sluice_model::project::Project;
use sluice_model::run::Outcome;
use sluice_model::unsaved::Outline;

use crate::attempt::dir::RunDir;
use crate::attempt::log::Log;
use crate::attempt::progress::ProgressNotes;
use crate::attempt::{Attempt, report};
use crate::checkout::{Checkout, EngineDirs};
use crate::client::Ticket;
use crate::error;
use crate::host::Worker;
use crate::state::uploader::StateUploader;

const POLL_EVERY: Duration = Duration::from_millis(500);

/// A file that is on disk from just before an apply begins until the server has everything.
#[derive(Serialize, Deserialize)]
pub struct Journal {
    ticket: Ticket,
    /// The project whose state an apply leaves in the checkout. A switchover leaves only copies.
    project: Option<Project>,
    /// Where the apply's engine works.
    engine_dirs: Option<EngineDirs>,
    /// The backend's state before the apply.
    before: Outline,
    outcome: Option<Outcome>,
}

impl Document for Journal {
    const KIND: Kind = Kind::Journal;
}

impl Journal {
    /// Opens the journal of a run that leaves no state in its checkout.
    pub fn open(attempt: &Attempt) -> error::Result<Self> {
        Self::open_with(attempt, None, Outline::default())
    }

    pub fn open_for_apply(
        attempt: &Attempt,
        project: &Project,
        checkout: &Checkout,
        before: Outline,
    ) -> error::Result<Self> {
        Self::open_with(attempt, Some((project.clone(), checkout.engine_dirs())), before)
    }

    fn open_with(
        attempt: &Attempt,
        place: Option<(Project, EngineDirs)>,
        before: Outline,
    ) -> error::Result<Self> {
        if attempt.worker.is_disk_full() {
            return Err(attempt.worker.full_disk().into());
        }
        let (ticket, (project, engine_dirs)) = (attempt.client.ticket.clone(), place.unzip());
        let journal = Self { ticket, project, engine_dirs, before, outcome: None };
        Ok(journal.save(&attempt.dir).map(|()| journal)?)
    }

    /// Saves the outcome, so that it is reported even if the worker dies.
    pub fn record_outcome(&mut self, dir: &RunDir, outcome: &Outcome) {
        self.outcome = Some(outcome.clone());
        if let Err(error) = self.save(dir) {
            tracing::warn!(%error, "cannot keep an apply's outcome on disk");
        }
    }

    /// Saves the outcome once the state needs no more uploading. The server would refuse the state
    /// after the outcome, which a recovery would take for a loss.
    pub fn record_final_outcome(&mut self, dir: &RunDir, outcome: &Outcome) {
        self.project = None;
        self.record_outcome(dir, outcome);
    }

    fn save(&self, dir: &RunDir) -> io::Result<()> {
        let mut file = tempfile::NamedTempFile::new_in(dir.path())?;
        file.write_all(sluice_documents::write(self)?.as_bytes())?;
        file.as_file().sync_all()?;
        file.persist(dir.journal())?;
        File::open(dir.path())?.sync_all()
    }
}

/// Delivers what a dead worker left in `dir`, and removes it.
pub async fn recover(worker: Arc<Worker>, dir: RunDir) {
    if dir.journal().exists()
        && let Err(error) = deliver(&worker, &dir).await
    {
        // The project's next run needs this path.
        let kept = dir.set_aside();
        return tracing::error!(%error, dir = %kept.display(), "cannot deliver an interrupted apply, whose files are kept");
    }
    dir.remove().await;
}

async fn deliver(worker: &Worker, dir: &RunDir) -> io::Result<()> {
    let journal: Journal =
        sluice_documents::read(&fs::read(dir.journal())?).map_err(io::Error::other)?;
    tracing::warn!(run = %journal.ticket.run, "delivering an apply that was under way when the worker ended");
    while dir.is_in_use() {
        tokio::time::sleep(POLL_EVERY).await;
    }
    let client = worker.client.for_run(journal.ticket);
    let mut outcome = journal.outcome.unwrap_or(Outcome::Interrupted);
    if let Some(project) = &journal.project {
        let checkout =
            Checkout::open(dir.work(), project.layout.repo_name.as_deref(), &project.id.dir)?;
        if let Some(dirs) = journal.engine_dirs {
            checkout.set_engine_dirs(dirs);
        }
        let uploader = StateUploader::after_restart(&client, &checkout, project);
        outcome = uploader.upload_final(worker, journal.before, outcome).await;
    }
    ProgressNotes::open(&dir.progress())?.flush_to(&client).await;
    Log::open(&dir.log())?.flush_to(&client).await;
    report(&client, &outcome).await;
    Ok(())
}
