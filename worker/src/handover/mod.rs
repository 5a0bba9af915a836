//! Hands the checkout of a plan that has ended to the next plan of the same code.
//!
//! A merge request that touches many projects would otherwise write and delete the whole repository
//! for each. Nothing of the first run is trusted: the files are moved out of its reach, and only
//! those are kept that are still as git wrote them.

mod listing;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fs, io};

use sluice_model::run::{Source, Task};
use tokio::sync::oneshot;
use tokio::task::block_in_place;
use uuid::Uuid;

use self::listing::Listing;
use crate::attempt::Attempt;
use crate::checkout::REPO;
use crate::run_dir::RunDir;
use crate::setback::Result;

/// A plan that is queued takes the freed slot at once.
const OFFERED_FOR: Duration = Duration::from_secs(2);

/// A run's checkout as it was before any step.
pub struct Original {
    repo: Uuid,
    source: Source,
    listing: Listing,
}

#[derive(Default)]
pub struct Offers(Mutex<Vec<Offer>>);

struct Offer {
    original: Original,
    path: PathBuf,
    /// Dropped with the offer, which tells the run that made it.
    _open: oneshot::Sender<()>,
}

impl Offers {
    fn all(&self) -> MutexGuard<'_, Vec<Offer>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Offers it at once. `dir` must stay until the future has ended.
    pub fn make(&self, original: Original, dir: &RunDir) -> impl Future<Output = ()> + use<'_> {
        let (path, (_open, closed)) = (dir.work().join(REPO), oneshot::channel());
        self.all().push(Offer { original, path: path.clone(), _open });
        async move {
            _ = tokio::time::timeout(OFFERED_FOR, closed).await;
            self.all().retain(|offer| offer.path != path);
        }
    }

    /// Moves a used checkout of that code to `to`.
    fn take(&self, repo: Uuid, source: &Source, to: &Path) -> Option<Listing> {
        let mut all = self.all();
        let fits = |it: &Offer| it.original.repo == repo && it.original.source == *source;
        let at = all.iter().position(fits)?;
        let offer = all.swap_remove(at);
        fs::rename(&offer.path, to).ok().map(|()| offer.original.listing)
    }
}

/// Fills `into`, which does not exist yet, with the code.
pub async fn check_out(attempt: &Attempt, source: &Source, into: &Path) -> Result<()> {
    let Attempt { git, client, assignment, dir, .. } = attempt;
    let takes_part = matches!(assignment.task, Task::Plan(_))
        && into == dir.work().join(REPO)
        && sluice_sandbox::counts_holders_in(dir.path());
    if !takes_part {
        return git.check_out(client, source, into).await;
    }
    let taken = block_in_place(|| take_over(attempt, source, into)).unwrap_or_else(|error| {
        tracing::debug!(%error, "a used checkout is spoilt");
        Taken::Nothing
    });
    let listing = if let Taken::All(listing) = taken {
        listing
    } else {
        let mut written = git.check_out(client, source, into).await;
        if written.is_err() && matches!(taken, Taken::Part) {
            tokio::fs::remove_dir_all(into).await?;
            written = git.check_out(client, source, into).await;
        }
        written?;
        block_in_place(|| Listing::of(into))?
    };
    let original = Original { repo: assignment.repo, source: source.clone(), listing };
    *attempt.original.lock().unwrap_or_else(PoisonError::into_inner) = Some(original);
    Ok(())
}

enum Taken {
    Nothing,
    Part,
    All(Listing),
}

/// Moves what is sound of a used checkout to `into`.
fn take_over(attempt: &Attempt, source: &Source, into: &Path) -> io::Result<Taken> {
    let used = attempt.dir.used();
    let Some(listing) = attempt.worker.offers.take(attempt.assignment.repo, source, &used) else {
        return Ok(Taken::Nothing);
    };
    let taken = if listing.prune(&used)? { Taken::All(listing) } else { Taken::Part };
    if matches!(taken, Taken::Part) {
        // It can name programs, so the worker's git reads none that a run has been near.
        _ = fs::remove_file(used.join(".git/config"));
    }
    fs::rename(&used, into).map(|()| taken)
}
