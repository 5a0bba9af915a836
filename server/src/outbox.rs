//! Delivers the outbox's comments, reactions, statuses and merges, for as long as that takes.

use std::sync::Arc;
use std::time::Duration;

use sluice_forge::{Error as ForgeError, Forge, MergeResult, OwnStatuses};
use sluice_model::forge::{
    CommitStatus, ForgeId, MergeRequest, MergeStyle, Mergeability, MrStatus, Sha,
};
use sluice_reconcile::comment;
use sluice_reconcile::{InternalEvent, Message};
use sluice_store::{
    Channel, Fault, InboxEvent, OutgoingMessage, PostedComment, Reservation, Result,
};
use tracing::field::Empty;
use tracing::{Instrument, Span};

use crate::app::App;
use crate::dispatch::{contain, dispatch};
use crate::forge::checks::read_mergeability;
use crate::forge::is_refusal;
use crate::metrics::DeliveryResult;
use crate::summary_comment::with_summary_comment;

/// A refused message gets a few tries, since a forge can take a moment to know a new commit or status.
const FEW_TRIES: u32 = 3;
/// A forge can take some seconds to count a status that has just passed.
const MERGE_TRIES: u32 = 5;
/// With the back-off between them, these tries take about an hour.
const MANY_TRIES: u32 = 120;
/// A merge that waits for a check looks again after this much longer each time, up to the limit.
/// `MANY_TRIES` then take some seven hours.
const CHECK_WAIT_STEP: Duration = Duration::from_secs(5);
const LONGEST_CHECK_WAIT: Duration = Duration::from_secs(300);

#[derive(Debug, thiserror::Error)]
enum DeliveryError {
    #[error(transparent)]
    Forge(#[from] ForgeError),
    #[error(transparent)]
    Store(#[from] sluice_store::Error),
    #[error("the statuses must go first")]
    StatusesUnsent,
    #[error("{0}")]
    AwaitsCheck(String),
    #[error("the comment must go first: {0}")]
    CommentUnsent(ForgeError),
}

pub async fn run(app: &Arc<App>) {
    let next = || app.store.reserve_outbox(&app.hosts);
    dispatch(app, Channel::Outbox, next, |reservation| job(app.clone(), reservation)).await;
}

async fn job(app: Arc<App>, reservation: Reservation) {
    let mr = reservation.mr;
    let mut overwrites = false;
    let work = async {
        let Some(outgoing) = app.store.next_message(&reservation).await? else { return Ok(()) };
        overwrites = matches!(
            outgoing.message,
            Message::SummaryComment(_) | Message::Status(_) | Message::FirstStatus(_)
        );
        let span = span_of(&outgoing);
        deliver(&app, outgoing).instrument(span).await
    };
    contain(work, |fault| app.store.fail_message(mr, fault)).await;
    // A server that loses its database connection loses its reservation. Another server may then
    // have sent a newer comment or status, which this message has overwritten.
    let was_lost = !app.store.release(reservation).await;
    if was_lost && overwrites {
        while !app.store.resend_comment_and_statuses(mr).await.unwrap_or(false)
            && !app.shutdown.is_cancelled()
        {
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }
}

fn span_of(outgoing: &OutgoingMessage) -> Span {
    let name = match outgoing.message {
        Message::SummaryComment(_) => "comment",
        Message::Reply { .. } => "reply",
        Message::Reaction { .. } => "reaction",
        Message::Status(_) | Message::FirstStatus(_) => "status",
        Message::EndOldStatuses { .. } => "old statuses",
        Message::Merge { .. } => "merge",
    };
    let repo = &outgoing.repo.repo.path;
    let mr = outgoing.record.subject.number();
    let span = tracing::info_span!("deliver", otel.name = name, repo, mr, trace_id = Empty);
    sluice_telemetry::caused_by(span, outgoing.trace.as_deref())
}

/// Sends the message, and then deletes or postpones it.
async fn deliver(app: &App, outgoing: OutgoingMessage) -> Result<()> {
    let sent = send(app, &outgoing).await;
    let result = match &sent {
        Ok(_) => DeliveryResult::Sent,
        Err(DeliveryError::Forge(error)) if is_hopeless(error, &outgoing) => {
            DeliveryResult::Dropped
        }
        Err(_) => DeliveryResult::Postponed,
    };
    app.metrics.delivery(outgoing.repo.host.kind, result);
    match sent {
        Ok(event) => outgoing.finish(event).await,
        Err(DeliveryError::Store(error)) => Err(error),
        Err(DeliveryError::StatusesUnsent) => outgoing.postpone(Duration::from_secs(1), None).await,
        Err(DeliveryError::AwaitsCheck(why)) => {
            if !outgoing.record.merge_waits_for(&why) {
                let event = InboxEvent::Internal(InternalEvent::MergeWaits(why));
                app.store.post_event(outgoing.mr, &event).await?;
            }
            let delay = (CHECK_WAIT_STEP * (outgoing.attempts + 1)).min(LONGEST_CHECK_WAIT);
            outgoing.postpone(delay, None).await
        }
        Err(DeliveryError::CommentUnsent(error)) => {
            let delay = app.back_off(&outgoing.repo.host, &error, outgoing.attempts).await?;
            let fault = Fault::waiting(DeliveryError::CommentUnsent(error));
            outgoing.postpone(delay, Some(fault)).await
        }
        Err(DeliveryError::Forge(error)) if result == DeliveryResult::Dropped => {
            let why = error.to_string();
            tracing::error!(why, "the forge refuses a message, which is dropped");
            let event = match outgoing.message {
                Message::Status(_) | Message::FirstStatus(_) => {
                    Some(InternalEvent::StatusRefused(why))
                }
                Message::Merge { .. } => Some(InternalEvent::MergeRefused(why)),
                _ => None,
            };
            outgoing.finish(event).await
        }
        Err(DeliveryError::Forge(error)) => {
            tracing::warn!(%error, "a message waits");
            let delay = app.back_off(&outgoing.repo.host, &error, outgoing.attempts).await?;
            let fault = Fault::waiting(&error);
            if is_refusal(&error) {
                outgoing.postpone_refused(delay, fault).await
            } else {
                outgoing.postpone(delay, Some(fault)).await
            }
        }
    }
}

/// Whether to give the message up. An outage is always waited out. A comment is worth many tries,
/// and so is a 404, which a proxy gives for a forge that is down.
fn is_hopeless(error: &ForgeError, outgoing: &OutgoingMessage) -> bool {
    let is_comment = matches!(outgoing.message, Message::SummaryComment(_) | Message::Reply { .. });
    let is_reaction = matches!(outgoing.message, Message::Reaction { .. });
    let is_merge = matches!(outgoing.message, Message::Merge { .. });
    let tries = match error {
        ForgeError::Refused(_) if is_merge => MERGE_TRIES,
        ForgeError::Refused(_) if !is_comment => FEW_TRIES,
        ForgeError::NotFound(_) if is_reaction => FEW_TRIES,
        ForgeError::Refused(_) | ForgeError::NotFound(_) => MANY_TRIES,
        _ => return false,
    };
    outgoing.refusals + 1 >= tries
}

/// Returns what the reconciler must hear of, if anything.
async fn send(
    app: &App,
    outgoing: &OutgoingMessage,
) -> Result<Option<InternalEvent>, DeliveryError> {
    let forge = &*app.forge_of(&outgoing.repo)?.api;
    let repo = &outgoing.repo.repo;
    // The forge knows nothing of a commit that has no merge request.
    let Some(mr) = outgoing.record.subject.merge_request() else { return Ok(None) };
    let number = mr.number;
    match &outgoing.message {
        Message::SummaryComment(_) => post_summary_comment(app, forge, outgoing, number).await?,
        Message::Reaction { comment } => forge.react(repo, number, comment).await?,
        Message::Status(status) | Message::FirstStatus(status) => {
            set_status(app, forge, outgoing, mr, status).await?
        }
        Message::Reply { body } => {
            // An earlier attempt may have reached the forge, so a marker identifies the reply.
            let marker = format!("<!-- sluice:reply {} -->", outgoing.id);
            if outgoing.attempts == 0
                || find_own_comment(forge, outgoing, number, &marker).await?.is_none()
            {
                forge.create_comment(repo, number, &format!("{marker}\n{body}")).await?;
            }
        }
        Message::Merge { head, .. } if !outgoing.record.wants_merge(head) => {}
        Message::Merge { head, style } => return merge(forge, outgoing, mr, head, *style).await,
        Message::EndOldStatuses { commit } => {
            check_statuses_are_sent(outgoing).await?;
            forge.end_old_statuses(repo, mr, commit, own_statuses(outgoing, true)).await?;
        }
    }
    Ok(None)
}

fn own_statuses(outgoing: &OutgoingMessage, is_for_plan: bool) -> OwnStatuses<'_> {
    OwnStatuses { name: outgoing.record.status_name(), is_for_plan }
}

async fn check_statuses_are_sent(outgoing: &OutgoingMessage) -> Result<(), DeliveryError> {
    if outgoing.has_unsent_statuses().await? { Err(DeliveryError::StatusesUnsent) } else { Ok(()) }
}

/// Merges only what is mergeable, since a forge may let an admin's token merge past its rules. An
/// apply may well end before the other CI does, so the merge waits for the required checks.
async fn merge(
    forge: &dyn Forge,
    outgoing: &OutgoingMessage,
    mr: &MergeRequest,
    head: &Sha,
    style: MergeStyle,
) -> Result<Option<InternalEvent>, DeliveryError> {
    check_statuses_are_sent(outgoing).await?;
    let repo = &outgoing.repo.repo;
    match read_mergeability(forge, repo, mr, own_statuses(outgoing, false)).await? {
        Mergeability::Mergeable => {}
        Mergeability::Checking => {
            let why = format!("{} is still checking whether this is mergeable", forge.kind());
            return Err(ForgeError::Unavailable(why).into());
        }
        Mergeability::AwaitsCheck(why) if outgoing.attempts < MANY_TRIES => {
            return Err(DeliveryError::AwaitsCheck(why));
        }
        Mergeability::AwaitsCheck(why) | Mergeability::Blocked(why) => {
            // An earlier attempt may have merged it, or a person.
            let is_merged = forge.read_again(repo, mr).await?.state == MrStatus::Merged;
            return if is_merged { Ok(None) } else { Err(ForgeError::Refused(why).into()) };
        }
    }
    let result = forge.merge(repo, mr.number, head, style).await?;
    Ok((result == MergeResult::Queued).then_some(InternalEvent::MergeQueued))
}

async fn set_status(
    app: &App,
    forge: &dyn Forge,
    outgoing: &OutgoingMessage,
    mr: &MergeRequest,
    status: &CommitStatus,
) -> Result<(), DeliveryError> {
    // A status must not call the plans ready before the summary comment shows them.
    if outgoing.record.announces_plans(status) && outgoing.is_comment_behind().await? {
        post_summary_comment(app, forge, outgoing, mr.number).await.map_err(
            |error| match error {
                DeliveryError::Forge(error) => DeliveryError::CommentUnsent(error),
                other => other,
            },
        )?;
    }
    let repo = &outgoing.repo.repo;
    let page = comment::page_path(outgoing.repo.id, mr.number);
    let url = Some(format!("{}/{page}", app.settings.url));
    Ok(forge.set_status(repo, mr, &CommitStatus { url, ..status.clone() }).await?)
}

async fn post_summary_comment(
    app: &App,
    forge: &dyn Forge,
    outgoing: &OutgoingMessage,
    number: u64,
) -> Result<(), DeliveryError> {
    let (mr, repo) =
        ((outgoing.mr, &*outgoing.record), (outgoing.repo.id, outgoing.repo.host.kind));
    let body = with_summary_comment(app, mr, repo, |comment| comment.render()).await?;
    let existing = match outgoing.prepare_summary_comment(&body).await? {
        PostedComment::Present { id, is_current: true } => {
            return Ok(outgoing.summary_comment_posted(&id, &body).await?);
        }
        PostedComment::Present { id, .. } => Some(id),
        PostedComment::Unknown => {
            find_own_comment(forge, outgoing, number, comment::MARKER).await?
        }
        PostedComment::Absent => None,
    };
    let repo = &outgoing.repo.repo;
    let id = match existing {
        None => forge.create_comment(repo, number, &body).await?,
        Some(id) => match forge.edit_comment(repo, number, &id, &body).await {
            Ok(()) => id,
            Err(error @ ForgeError::NotFound(_)) => {
                // One 404 does not prove that someone has deleted the comment.
                if find_own_comment(forge, outgoing, number, comment::MARKER).await? == Some(id) {
                    return Err(error.into());
                }
                outgoing.forget_summary_comment().await?;
                forge.create_comment(repo, number, &body).await?
            }
            Err(error) => return Err(error.into()),
        },
    };
    Ok(outgoing.summary_comment_posted(&id, &body).await?)
}

/// Anyone can type a marker, so the author counts too.
async fn find_own_comment(
    forge: &dyn Forge,
    outgoing: &OutgoingMessage,
    number: u64,
    marker: &str,
) -> Result<Option<ForgeId>, ForgeError> {
    let bot = forge.bot().await?;
    let comments = forge.comments(&outgoing.repo.repo, number, None).await?;
    Ok(comments
        .into_iter()
        .find(|comment| comment.author.id == bot.id && comment.body.starts_with(marker))
        .map(|comment| comment.id))
}
