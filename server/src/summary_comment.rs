//! Loading what a merge request's summary comment is rendered from. Its page has the same source.

use std::collections::HashMap;

use sluice_model::created::Created;
use sluice_model::forge::ForgeKind;
use sluice_reconcile::MrRecord;
use sluice_reconcile::comment::{SummaryComment, runs_to_show};
use sluice_store::Result;
use uuid::Uuid;

use crate::App;

/// With more unfinished applies than this, the comment has no room for their progress.
const MAX_UNFINISHED: usize = 20;

/// Returns what `render` makes of the comment of the merge request `mr`, which is in `repo`.
pub async fn with_summary_comment<T>(
    app: &App,
    (mr, record): (Uuid, &MrRecord),
    (repo, forge): (Uuid, ForgeKind),
    render: impl FnOnce(&SummaryComment) -> T,
) -> Result<T> {
    let store = &app.store;
    let (mut created, mut progress) = (HashMap::new(), HashMap::new());
    for run in record.interrupted_applies() {
        created.insert(run, Created::latest(store.progress(run).await?));
    }
    for run in Vec::from_iter(record.unfinished_applies().take(MAX_UNFINISHED)) {
        progress.insert(run, store.progress(run).await?);
    }
    let outcomes = store.outcomes(&runs_to_show(record)).await?;
    let delays = store.run_delays(mr).await?;
    let queued_applies = store.queued_applies(mr).await?;
    let steps = store.switchover_steps(mr).await?;
    let pending = store.pending_changes(repo, &record.projects_with_changes()).await?;
    let quick_previews = store.quick_previews(mr).await?;
    Ok(render(&SummaryComment {
        record,
        repo,
        forge,
        url: &app.settings.url,
        outcomes: &outcomes,
        delays: &delays,
        queued_applies: &queued_applies,
        steps: &steps,
        created: &created,
        progress: &progress,
        pending: &pending,
        quick_previews: &quick_previews,
    }))
}
