//! What Sluice has yet to tell a forge.

use std::collections::HashMap;
use std::time::Duration;

use sluice_conversation::{Conversation, Message, News, Urgency};
use sluice_model::Time;
use sluice_model::run::Outcome;
use sluice_model::switch::Step;
use sqlx::PgExecutor;
use sqlx::types::Json;
use uuid::Uuid;

use crate::codec::{digest, json};
use crate::inbox::{self, Event};
use crate::repos::repo_of;
use crate::turn::Guard;
use crate::{RepoRecord, Result, Site, Store, Tx, switchovers};

/// Topic, priority and delay in seconds. The comment goes before the status that points to it,
/// and the statuses before the merge that may depend on them.
fn schedule(message: &Message) -> (Option<String>, i16, f64) {
    match message {
        Message::Board(urgency) => {
            let delay = match urgency {
                Urgency::Result => 0.0,
                Urgency::News => 2.0,
                Urgency::Progress => 10.0,
            };
            (Some("board".to_owned()), 0, delay)
        }
        Message::Reply { .. } => (None, 1, 0.0),
        Message::Acknowledge { .. } => (None, 2, 0.0),
        Message::Status(status) | Message::FirstStatus(status) => {
            let delay = if matches!(message, Message::FirstStatus(_)) { 1.0 } else { 0.0 };
            (Some(format!("{} {}", status.name, status.commit)), 3, delay)
        }
        Message::Merge { .. } => (Some("merge".to_owned()), 4, 0.0),
    }
}

pub(crate) async fn enqueue(
    executor: impl PgExecutor<'_>,
    mr: Uuid,
    message: &Message,
) -> Result<()> {
    enqueue_in_trace(executor, mr, message, sluice_telemetry::current()).await
}

async fn enqueue_in_trace(
    executor: impl PgExecutor<'_>,
    mr: Uuid,
    message: &Message,
    trace: Option<String>,
) -> Result<()> {
    let (topic, priority, delay) = schedule(message);
    sqlx::query(
        "with queued as (
             insert into outbox (id, mr_id, topic, priority, message, not_before, trace)
             values ($1, $2, $3, $4, $5::json, clock_timestamp() + $6 * interval '1 second', $7)
             on conflict (mr_id, topic) do update
             set message = excluded.message, trace = excluded.trace, revision = outbox.revision + 1,
                 not_before = least(outbox.not_before, excluded.not_before)
         )
         select pg_notify('sluice_outbox', '') where $6 = 0",
    )
    .bind(Uuid::now_v7())
    .bind(mr)
    .bind(topic)
    .bind(priority)
    .bind(json(message)?)
    .bind(delay)
    .bind(trace)
    .execute(executor)
    .await?;
    Ok(())
}

/// One message on its way. Nothing else goes to this merge request until it is settled.
pub struct Delivery {
    store: Store,
    tx: Tx,
    revision: i64,
    started_at: Time,
    pub mr: Uuid,
    pub id: Uuid,
    pub repo: RepoRecord,
    pub conversation: Conversation,
    pub message: Message,
    /// Before this one. Any of them may have reached the forge.
    pub attempts: u32,
    pub trace: Option<String>,
}

/// What is known of the one comment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BoardComment {
    None,
    /// Its creation was tried, with no answer.
    Perhaps,
    Posted {
        id: u64,
        is_current: bool,
    },
}

impl Store {
    /// Has the comment and the statuses sent again, whatever the forge is thought to hold.
    pub async fn doubt_forge(&self, mr: Uuid) -> Result<()> {
        let mut tx = self.pool.begin().await?;
        // After any delivery that is under way, which would record its text again.
        Guard::Outbox.wait_for(&mut tx, mr).await?;
        sqlx::query("update boards set body_digest = null where mr_id = $1")
            .bind(mr)
            .execute(&mut *tx)
            .await?;
        inbox::post(&mut *tx, mr, &Event::News(News::Overwritten)).await?;
        Ok(tx.commit().await?)
    }

    pub async fn next_delivery(&self, sites: &[Site]) -> Result<Option<Delivery>> {
        let due = "select o.mr_id from outbox o
             join merge_requests m on m.id = o.mr_id join repos r on r.id = m.repo_id
             where o.not_before <= now() and r.forge || ' ' || r.host = any($1)
               and not exists (select from forge_pauses p where p.forge = r.forge and p.until > now())
             group by o.mr_id order by min(o.not_before) limit 64";
        let Some((mut tx, mr)) = self.take_one(Guard::Outbox, due, sites).await? else {
            return Ok(None);
        };
        // Outside the transaction, so that the attempt counts even if this server dies in it.
        type Row = (Uuid, Json<Message>, i64, i32, Time, Option<String>);
        let row: Option<Row> = sqlx::query_as(
            "update outbox set attempts = attempts + 1
             where id = (
                 select id from outbox where mr_id = $1 and not_before <= now() order by priority, id limit 1
             )
             returning id, message, revision, attempts - 1, now(), trace",
        )
        .bind(mr)
        .fetch_optional(&self.pool)
        .await?;
        let Some((id, Json(message), revision, attempts, started_at, trace)) = row else {
            return Ok(None);
        };
        // Read after the revision, so that it is never older than that.
        let Json(conversation) =
            sqlx::query_scalar("select conversation from merge_requests where id = $1")
                .bind(mr)
                .fetch_one(&mut *tx)
                .await?;
        let (store, repo, attempts) =
            (self.clone(), repo_of(&mut *tx, mr).await?, attempts.cast_unsigned());
        Ok(Some(Delivery {
            store,
            tx,
            mr,
            revision,
            started_at,
            id,
            repo,
            conversation,
            message,
            attempts,
            trace,
        }))
    }
}

impl Delivery {
    pub async fn outcomes(&mut self, runs: &[Uuid]) -> Result<HashMap<Uuid, Outcome>> {
        let rows: Vec<(Uuid, Vec<u8>)> = sqlx::query_as(
            "select id, sealed_outcome from runs where id = any($1) and sealed_outcome is not null",
        )
        .bind(runs)
        .fetch_all(&mut *self.tx)
        .await?;
        let mut outcomes = HashMap::new();
        for (run, sealed) in rows {
            outcomes.insert(run, self.store.open_outcome(run, sealed).await?);
        }
        Ok(outcomes)
    }

    /// Why runs of this merge request had to be put off.
    pub async fn delays(&mut self) -> Result<HashMap<Uuid, String>> {
        let rows: Vec<(Uuid, String)> = sqlx::query_as(
            "select id, delay_reason from runs where mr_id = $1 and status = 'queued' and \
             delay_reason is not null",
        )
        .bind(self.mr)
        .fetch_all(&mut *self.tx)
        .await?;
        Ok(rows.into_iter().collect())
    }

    /// How far the cutovers of this merge request have come.
    pub async fn steps(&mut self) -> Result<HashMap<Uuid, Step>> {
        switchovers::steps(&mut *self.tx, self.mr).await
    }

    /// Whether a status still waits to be sent.
    pub async fn has_statuses_pending(&mut self) -> Result<bool> {
        Ok(sqlx::query_scalar(
            "select exists (select from outbox where mr_id = $1 and topic like '%/%')",
        )
        .bind(self.mr)
        .fetch_one(&mut *self.tx)
        .await?)
    }

    /// Also notes, at once, that a comment is about to be created if there is none.
    pub async fn board_comment(&mut self, body: &str) -> Result<BoardComment> {
        let known: Option<(Option<i64>, Option<bool>)> = sqlx::query_as(
            "with noted as (insert into boards (mr_id) values ($1) on conflict do nothing)
             select comment_id, body_digest = $2 from boards where mr_id = $1",
        )
        .bind(self.mr)
        .bind(digest(body))
        .fetch_optional(&self.store.pool)
        .await?;
        Ok(match known {
            None => BoardComment::None,
            Some((None, _)) => BoardComment::Perhaps,
            Some((Some(id), same)) => {
                // After a failed attempt the forge may hold a text that was never recorded.
                let is_current = same == Some(true) && self.attempts == 0;
                BoardComment::Posted { id: id.cast_unsigned(), is_current }
            }
        })
    }

    /// At once, so that a replacement whose creation gets no answer is looked for.
    pub async fn forget_board(&mut self) -> Result<()> {
        sqlx::query("update boards set comment_id = null where mr_id = $1")
            .bind(self.mr)
            .execute(&self.store.pool)
            .await?;
        Ok(())
    }

    /// The plans in it can have been read from the start of this attempt.
    pub async fn board_posted(&mut self, comment: u64, body: &str) -> Result<()> {
        sqlx::query(
            "with shown as (update runs set shown_at = $5 where id = any($4) and shown_at is null)
             update boards set comment_id = $2, body_digest = $3 where mr_id = $1",
        )
        .bind(self.mr)
        .bind(comment.cast_signed())
        .bind(digest(body))
        .bind(self.conversation.ready_plans().collect::<Vec<_>>())
        .bind(self.started_at)
        .execute(&mut *self.tx)
        .await?;
        Ok(())
    }

    /// Delivered, or given up. If a newer message has replaced it meanwhile, that one stays.
    pub async fn settle(mut self, news: Option<News>) -> Result<()> {
        sqlx::query("delete from outbox where id = $1 and revision = $2")
            .bind(self.id)
            .bind(self.revision)
            .execute(&mut *self.tx)
            .await?;
        let newer: Option<(Json<Message>, Option<String>)> =
            sqlx::query_as("delete from outbox where id = $1 returning message, trace")
                .bind(self.id)
                .fetch_optional(&mut *self.tx)
                .await?;
        // Queued afresh, so that it waits its own delay and not what was left of this one's.
        if let Some((Json(message), trace)) = newer {
            enqueue_in_trace(&mut *self.tx, self.mr, &message, trace).await?;
        }
        if let Some(news) = news {
            inbox::post(&mut *self.tx, self.mr, &Event::News(news)).await?;
        }
        Ok(self.tx.commit().await?)
    }

    pub async fn postpone(mut self, delay: Duration) -> Result<()> {
        sqlx::query(
            "update outbox set not_before = clock_timestamp() + $2 * interval '1 second' where \
             id = $1",
        )
        .bind(self.id)
        .bind(delay.as_secs_f64())
        .execute(&mut *self.tx)
        .await?;
        Ok(self.tx.commit().await?)
    }
}
