//! Takes each merge request's events in order: asks the forge what it must, then lets the rules
//! decide.

use std::sync::Arc;
use std::time::Duration;

use chrono::TimeDelta;
use futures::future::try_join_all;
use sluice_conversation::command::{self, Verb};
use sluice_conversation::{Checks, Conversation, Input, Merge, Order, drift, take_turn};
use sluice_forge::{Error as ForgeError, Forge};
use sluice_model::Time;
use sluice_model::forge::{Comment, MergeRequest, Mergeability, MrState, Role};
use sluice_model::gates::Requirement;
use sluice_store::{Event, OpenTurn, Received, RepoRecord, Result, Topic};

use crate::app::App;
use crate::dispatch::dispatch;

/// A webhook that is later than this was resent, and counts as written when its comment was.
const WEBHOOK_DELAY: TimeDelta = TimeDelta::seconds(60);
/// Some forges round a time down to a whole second.
const ROUNDING: TimeDelta = TimeDelta::seconds(1);
/// Forges answer 404 for a moment after a merge request is opened. After this many, it is deleted.
const NOT_FOUND_TRIES: u32 = 8;

pub async fn run(app: &Arc<App>) {
    dispatch(
        app,
        Topic::Inbox,
        || app.store.next_turn(&app.sites),
        |turn| conduct(app.clone(), turn),
    )
    .await;
}

#[tracing::instrument(skip_all, fields(repo = turn.repo.repo.path, mr = turn.number))]
async fn conduct(app: Arc<App>, mut turn: OpenTurn) -> Result<()> {
    if turn.number == drift::NUMBER {
        return turn.conclude_drift().await;
    }
    let Answers { seen, orders, merge } = match ask_forge(&app, &turn).await {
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
    let mut inputs = Vec::new();
    let mut talk = turn.conversation.clone();
    if let Some(mr) = seen {
        let head_seen_at = match head_announced_at(&mr, &turn.events) {
            Some(at) => at,
            None => turn.now().await?,
        };
        talk.get_or_insert_with(|| Conversation::new(mr.clone(), head_seen_at));
        inputs.push(Input::Seen { mr, head_seen_at, merge });
    }
    let Some(talk) = talk else { return turn.dismiss().await };
    let mut orders = orders.into_iter().peekable();
    for Received { event, .. } in std::mem::take(&mut turn.events) {
        match event {
            Event::Changed { .. } => {}
            Event::TargetMoved { tip } => inputs.push(Input::TargetMoved { tip }),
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
    let rules = app.settings.repos.rules_for(&turn.repo.full_name());
    turn.conclude(talk, inputs, rules, take_turn).await.map(drop)
}

/// A forge that is down behind a proxy answers 404 too, and that must not free any lock.
async fn is_repo_there(app: &App, repo: &RepoRecord) -> bool {
    let Ok(forge) = app.forge_of(repo) else { return false };
    forge.api.repositories().await.is_ok_and(|repos| repos.contains(&repo.repo))
}

#[derive(Default)]
struct Answers {
    /// The merge request as it is now, if any event calls for that.
    seen: Option<MergeRequest>,
    orders: Vec<Order>,
    merge: Option<Merge>,
}

async fn ask_forge(app: &App, turn: &OpenTurn) -> Result<Answers, ForgeError> {
    let calls_for_reading = |received: &Received| match &received.event {
        Event::Changed { .. } | Event::Comment { .. } => true,
        Event::TargetMoved { tip } => {
            turn.conversation.as_ref().is_some_and(|talk| talk.follows_target(tip.as_ref()))
        }
        Event::RunEnded { .. } | Event::News(_) => false,
    };
    if !turn.events.iter().any(calls_for_reading) || !app.allows(&turn.repo.site, &turn.repo.repo) {
        return Ok(Answers::default());
    }
    let forge = &*app.forge_of(&turn.repo)?.api;
    let orders = turn.events.iter().filter_map(|Received { event, at }| match event {
        Event::Comment { comment, polled } => {
            Some(read_order(forge, &turn.repo, comment, *polled, *at))
        }
        _ => None,
    });
    let (mr, orders) =
        tokio::try_join!(forge.merge_request(&turn.repo.repo, turn.number), try_join_all(orders))?;
    let mut orders: Vec<_> = orders.into_iter().flatten().collect();
    let is_apply = |order: &&mut Order| {
        order.role >= Role::Writer
            && order
                .request
                .as_ref()
                .is_ok_and(|command| matches!(command.verb, Verb::Apply | Verb::Test))
    };
    let applies: Vec<_> = orders.iter_mut().filter(is_apply).collect();
    let talk = turn.conversation.as_ref();
    let merged_at = mr.merged_at.filter(|_| talk.is_some_and(Conversation::awaits_merge));
    let mut merge = None;
    if merged_at.is_some() || (!applies.is_empty() && mr.state != MrState::Closed) {
        let is_patient = talk.is_some_and(|talk| talk.requires(Requirement::Mergeable));
        let checks = check(forge, &turn.repo, &mr, is_patient).await?;
        applies.into_iter().for_each(|order| order.checks = Some(checks.clone()));
        merge = merged_at.map(|at| Merge { at: at + ROUNDING, checks });
    }
    Ok(Answers { seen: Some(mr), orders, merge })
}

async fn read_order(
    forge: &dyn Forge,
    repo: &RepoRecord,
    comment: &Comment,
    polled: bool,
    received_at: Time,
) -> Result<Option<Order>, ForgeError> {
    let (written_at, arrived_at) = if polled || received_at > comment.created_at + WEBHOOK_DELAY {
        (comment.created_at, comment.created_at)
    } else {
        (received_at.min(comment.created_at + ROUNDING), received_at)
    };
    let bot = forge.bot().await?;
    if arrived_at < repo.first_seen_at || comment.author.id == bot.id {
        return Ok(None);
    }
    let Some(request) = command::parse(&comment.body, &bot.login) else { return Ok(None) };
    let (role, request) = match forge.role(&repo.repo, &comment.author).await {
        Err(ForgeError::Refused(why)) => (
            Role::Reader,
            Err(format!(
                "Sluice may not look up your role, so the operator must check its token. \
                 The forge said: {why}"
            )),
        ),
        role => (role?, request),
    };
    let author = comment.author.clone();
    Ok(Some(Order {
        comment: comment.id,
        author,
        role,
        request,
        written_at,
        arrived_at,
        checks: None,
    }))
}

/// What a forge refuses to tell counts as unmet, which stops only the projects that require it.
async fn check(
    forge: &dyn Forge,
    repo: &RepoRecord,
    mr: &MergeRequest,
    is_patient: bool,
) -> Result<Checks, ForgeError> {
    let is_refusal =
        |error: &ForgeError| matches!(error, ForgeError::Refused(_) | ForgeError::NotFound(_));
    let mergeability = async {
        if mr.state == MrState::Merged {
            return Ok(Mergeability::Mergeable);
        }
        for _ in 0..if is_patient { 15 } else { 0 } {
            match forge.mergeability(&repo.repo, mr).await? {
                Mergeability::Checking => tokio::time::sleep(Duration::from_secs(1)).await,
                verdict => return Ok(verdict),
            }
        }
        forge.mergeability(&repo.repo, mr).await
    };
    let (approvers, mergeability) = tokio::join!(forge.approvers(&repo.repo, mr), mergeability);
    let approvers = match approvers {
        Err(error) if is_refusal(&error) => {
            tracing::warn!(%error, "cannot read approvals, so there are none");
            Vec::new()
        }
        approvers => approvers?,
    };
    let mergeability = match mergeability {
        Err(error) if is_refusal(&error) => {
            Mergeability::Blocked(format!("Sluice may not check that: {error}"))
        }
        mergeability => mergeability?,
    };
    Ok(Checks { approvers, mergeability })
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
