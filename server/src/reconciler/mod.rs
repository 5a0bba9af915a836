//! The reconciler takes each merge request's events in order. It turns them into inputs, asking the
//! forge what it must, and then lets the rules decide in one transaction.

mod commands;
mod gate;
mod inputs;

use std::sync::Arc;
use std::time::Duration;

use chrono::TimeDelta;
use sluice_forge::Error as ForgeError;
use sluice_model::forge::{MergeRequest, MrStatus};
use sluice_model::rules::RepoRules;
use sluice_reconcile::{Answer, Input, MrRecord, Subject, reconcile};
use sluice_store::{
    Channel, Fault, InboxEvent, PendingEvents, ReconciliationTx, Reservation, Result, RowKind,
    back_off,
};
use tracing::field::Empty;
use tracing::{Instrument, Span};

use self::inputs::NotReady;
use crate::app::App;
use crate::dispatch::{contain, dispatch};

/// A forge answers 404 for a moment after a merge request is opened, and a proxy does so for a
/// forge that is down. So a merge request counts as deleted only after this many 404s in a row,
/// over at least `NOT_FOUND_TIME`.
const NOT_FOUND_TRIES: u32 = 8;
const NOT_FOUND_TIME: TimeDelta = TimeDelta::seconds(60);
/// How long the events wait when the forge's API has not caught up with its webhook.
const CATCH_UP_TIME: Duration = Duration::from_millis(300);

pub async fn run(app: &Arc<App>) {
    let next = || app.store.reserve_inbox(&app.hosts);
    dispatch(app, Channel::Inbox, next, |reservation| job(app.clone(), reservation)).await;
}

async fn job(app: Arc<App>, reservation: Reservation) {
    let work = async {
        let Some(pending) = app.store.pending_events(&reservation).await? else { return Ok(()) };
        let span = span_of(&pending);
        handle_events(&app, pending).instrument(span).await
    };
    contain(work, |fault| app.store.fail_reconciliation(reservation.mr, fault)).await;
    app.store.release(reservation).await;
}

/// The span belongs to the trace of the event that is most likely to cause something.
fn span_of(pending: &PendingEvents) -> Span {
    let mut events = Vec::from_iter(&pending.events);
    events.sort_by_key(|received| match received.event {
        InboxEvent::Comment { .. } => 0,
        InboxEvent::RunEnded { .. } => 1,
        _ => 2,
    });
    let repo = &pending.repo.repo.path;
    let span = tracing::info_span!("decide", repo, mr = pending.kind.number(), trace_id = Empty);
    sluice_telemetry::caused_by(span, events.iter().filter_map(|event| event.trace.as_deref()))
}

/// The forge is asked first, and only then does the transaction begin.
async fn handle_events(app: &App, pending: PendingEvents) -> Result<()> {
    if pending.kind == RowKind::DefaultBranch {
        let Some(reconciliation) = pending.begin_reconciliation().await? else { return Ok(()) };
        return reconciliation.commit_default_branch_runs().await;
    }
    let rules = app.settings.repos.rules_for(&pending.repo.full_name());
    let mut gathered = inputs::gather(app, &pending, &rules).await;
    if matches!(gathered, Err(NotReady::MrNotFound(_))) && is_deleted(app, &pending).await {
        gathered = inputs::gather_as_deleted(app, &pending, &rules).await;
    }
    let inputs = match gathered {
        Ok(inputs) => inputs,
        Err(not_ready) => return postpone(app, pending, not_ready).await,
    };

    let first = pending.record.is_none().then(|| first_record(&pending, &inputs, &rules));
    let Some(mut reconciliation) = pending.begin_reconciliation().await? else { return Ok(()) };
    let Some(record) = reconciliation.record.take().or(first.flatten()) else {
        return reconciliation.mark_events_handled().await;
    };
    for input in &inputs {
        if let Input::Command(command) = input {
            tracing::info!(comment = %command.id, by = command.author.login, "a command");
        }
    }
    reconcile_and_commit(app, reconciliation, record, inputs).await?;
    Ok(())
}

/// Lets the rules decide on `inputs`, and stores all that follows, or nothing. Returns the answer
/// to the admin action among the inputs, if there is one.
pub async fn reconcile_and_commit(
    app: &App,
    mut reconciliation: ReconciliationTx,
    mut record: MrRecord,
    inputs: Vec<Input>,
) -> Result<Option<Answer>> {
    reconciliation.store_discoveries(&record, &inputs).await?;
    let rules_for = |repo: &str| app.settings.repos.rules_for(repo);
    let (mut context, baseline) = reconciliation.load_context(&record, &inputs, rules_for).await?;
    let mut effects = reconcile(&mut record, &mut context, inputs);
    let answer = effects.answer.take();
    reconciliation.commit(record, &context, baseline, effects).await?;
    Ok(answer)
}

/// Starts the record of an API request, or of a merge request that Sluice sees for the first time.
/// There is none if this server does not serve the target branch.
fn first_record(pending: &PendingEvents, inputs: &[Input], rules: &RepoRules) -> Option<MrRecord> {
    let settings = rules.command_settings.clone();
    for received in &pending.events {
        if let InboxEvent::ApiRequest { subject: subject @ Subject::ApiCommit(_), .. } =
            &received.event
        {
            return Some(MrRecord::new(subject.clone(), received.at, settings));
        }
    }
    let Input::MergeRequest { mr, head_seen_at, .. } = inputs.first()? else { return None };
    if !rules.serves(&mr.target_branch) {
        return None;
    }
    // A merge request that was opened and merged while Sluice was down starts as open, so that its
    // merge is followed up.
    let watched_since = pending.repo.restored_at.unwrap_or(pending.repo.first_seen_at);
    let was_missed = mr.merged_at.is_some_and(|at| at >= watched_since);
    let state = if was_missed { MrStatus::Open } else { mr.state };
    let first = MergeRequest { state, ..mr.clone() };
    Some(MrRecord::new(first.into(), *head_seen_at, settings))
}

async fn postpone(app: &App, pending: PendingEvents, why: NotReady) -> Result<()> {
    match why {
        NotReady::TooEarly => pending.postpone(CATCH_UP_TIME, None).await,
        NotReady::MrNotFound(error) => {
            tracing::warn!(%error, "cannot find the merge request; its events wait");
            let delay = back_off(pending.not_found.times);
            pending.postpone_not_found(delay, Fault::waiting(error)).await
        }
        NotReady::Forge(error) => {
            tracing::warn!(%error, "cannot read the merge request; its events wait");
            let delay = app.back_off(&pending.repo.host, &error, pending.failures).await?;
            pending.postpone(delay, Some(Fault::waiting(error))).await
        }
        NotReady::Store(error) => Err(error),
    }
}

/// Whether a merge request that has just had one more 404 is deleted. A deletion frees locks, so
/// the forge must also show that it is up, by listing the repository.
async fn is_deleted(app: &App, pending: &PendingEvents) -> bool {
    if pending.not_found.times < NOT_FOUND_TRIES || pending.not_found.lasted < NOT_FOUND_TIME {
        return false;
    }
    let (Ok(forge), Some(number)) = (app.forge_of(&pending.repo), pending.kind.number()) else {
        return false;
    };
    let repo = &pending.repo.repo;
    if !forge.api.repositories().await.is_ok_and(|repos| repos.iter().any(|it| it.repo == *repo)) {
        return false;
    }
    // The forge may have come back only after the 404, so ask once more.
    matches!(forge.api.merge_request(repo, number).await, Err(ForgeError::NotFound(_)))
}
