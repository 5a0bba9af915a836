//! Takes each merge request's events in order: asks the forge what it must, then lets the rules
//! decide.

use std::sync::Arc;
use std::time::Duration;

use sluice_conversation::{Conversation, Input, News, drift, take_turn};
use sluice_forge::Error as ForgeError;
use sluice_model::Time;
use sluice_model::forge::{MergeRequest, MrState};
use sluice_store::{Event, OpenTurn, Received, RepoRecord, Result, Topic};
use tracing::field::Empty;
use tracing::{Instrument, Span};

use crate::app::App;
use crate::dispatch::dispatch;
use crate::questions::{Answers, ask_forge, unchecked};

/// Forges answer 404 for a moment after a merge request is opened. After this many, it is deleted.
const NOT_FOUND_TRIES: u32 = 8;

pub async fn run(app: &Arc<App>) {
    dispatch(
        app,
        Topic::Inbox,
        || app.store.next_turn(&app.sites),
        |turn| {
            let span = span_of(&turn);
            conduct(app.clone(), turn).instrument(span)
        },
    )
    .await;
}

/// In the trace of the event that is most likely to cause something.
fn span_of(turn: &OpenTurn) -> Span {
    let mut events = Vec::from_iter(&turn.events);
    events.sort_by_key(|received| match received.event {
        Event::Comment { .. } => 0,
        Event::RunEnded { .. } => 1,
        _ => 2,
    });
    let span = tracing::info_span!(
        "decide",
        repo = turn.repo.repo.path,
        mr = turn.number,
        trace_id = Empty
    );
    sluice_telemetry::caused_by(span, events.iter().filter_map(|it| it.trace.as_deref()))
}

async fn conduct(app: Arc<App>, mut turn: OpenTurn) -> Result<()> {
    if turn.number == drift::NUMBER {
        return turn.conclude_drift().await;
    }
    let rules = app.settings.repos.rules_for(&turn.repo.full_name());
    let Answers { seen, orders, merge, checks, plan_checks } =
        match ask_forge(&app, &turn, &rules).await {
            Ok(answers) => answers,
            Err(ForgeError::NotFound(_))
                if turn.failures >= NOT_FOUND_TRIES && is_repo_there(&app, &turn.repo).await =>
            {
                let last = turn.conversation.as_ref().map(|talk| talk.mr.clone());
                let seen = last.map(|mr| MergeRequest { state: MrState::Closed, ..mr });
                Answers { seen, ..Answers::default() }
            }
            Err(error) => {
                tracing::warn!(%error, "cannot read the merge request; its events wait");
                let delay = app.back_off(&turn.repo.site, &error, turn.failures).await?;
                return turn.postpone(delay).await;
            }
        };
    if seen.as_ref().is_some_and(|mr| lags_behind_webhook(mr, &turn.events)) && turn.failures < 2 {
        return turn.postpone(Duration::from_millis(300)).await;
    }
    let (mut inputs, seen_head) = (Vec::new(), seen.as_ref().map(|mr| mr.head.clone()));
    let mut talk = turn.conversation.clone();
    if let Some(mut mr) = seen {
        if !rules.serves(&mr.target_branch) && mr.state == MrState::Open {
            // Another server may have that branch, so what was here is let go.
            mr.state = MrState::Closed;
        }
        let head_seen_at = match head_announced_at(&mr, &turn.events) {
            Some(at) => at,
            None => turn.now().await?,
        };
        if talk.is_none() && rules.serves(&mr.target_branch) {
            talk = Some(Conversation::new(mr.clone(), head_seen_at, rules.habits.clone()));
        }
        inputs.push(Input::Seen { mr, head_seen_at, merge });
    }
    let Some(talk) = talk else { return turn.dismiss().await };
    let head = seen_head.unwrap_or_else(|| talk.mr.head.clone());
    let mut orders = orders.into_iter().peekable();
    for Received { event, .. } in std::mem::take(&mut turn.events) {
        match event {
            Event::Changed { .. } => {}
            Event::TargetMoved { tip } => inputs.push(Input::TargetMoved { tip }),
            Event::News(News::ChecksWanted) => {
                inputs.push(Input::Checked(
                    head.clone(),
                    plan_checks.clone().unwrap_or_else(unchecked),
                ));
            }
            Event::Errand { errand, mr } => {
                inputs.push(Input::Errand(
                    errand,
                    mr.head,
                    checks.clone().unwrap_or_else(unchecked),
                ));
            }
            Event::News(news) => inputs.push(Input::News(news)),
            Event::RunEnded { run } => inputs.push(Input::Ended(turn.ended_run(run).await?)),
            Event::Comment { comment, .. } => {
                let Some(order) = orders.next_if(|order| order.comment == comment.id) else {
                    continue;
                };

                tracing::info!(comment = comment.id, by = comment.author.login, "a command");
                inputs.push(Input::Order(order));
            }
        }
    }
    turn.conclude(talk, inputs, rules, take_turn).await.map(drop)
}

/// A forge that is down behind a proxy answers 404 too, and that must not free any lock.
async fn is_repo_there(app: &App, repo: &RepoRecord) -> bool {
    let Ok(forge) = app.forge_of(repo) else { return false };
    forge.api.repositories().await.is_ok_and(|repos| repos.contains(&repo.repo))
}

fn announced_heads(
    events: &[Received],
) -> impl DoubleEndedIterator<Item = (&sluice_model::forge::Sha, Time)> {
    events.iter().filter_map(|received| match &received.event {
        Event::Changed { head } => Some((head.as_ref()?, received.at)),
        _ => None,
    })
}

fn head_announced_at(mr: &MergeRequest, events: &[Received]) -> Option<Time> {
    announced_heads(events).rfind(|(head, _)| **head == mr.head).map(|(_, at)| at)
}

/// A forge's API can be a moment behind its own webhook.
fn lags_behind_webhook(mr: &MergeRequest, events: &[Received]) -> bool {
    announced_heads(events).next_back().is_some_and(|(head, _)| *head != mr.head)
}
