//! The outbox: the comments, reactions, statuses and merges that Sluice has yet to send to a forge.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use sluice_model::Time;
use sluice_model::forge::{CommitStatus, ForgeId};
use sluice_model::run::RunKind;
use sluice_reconcile::{InternalEvent, Message, MrRecord, Urgency};
use sqlx::PgExecutor;
use uuid::Uuid;

use super::inbox::{self, InboxEvent};
use crate::db::advisory::AdvisoryLock;
use crate::db::codec::{RawJson, digest, document};
use crate::repos::repo_of;
use crate::{Channel, Error, Fault, ForgeHost, RepoRecord, Reservation, Result, Store, back_off};

const SUMMARY_COMMENT_TOPIC: &str = "summary comment";
pub(crate) const MERGE_TOPIC: &str = "merge";

/// The order in which a merge request's messages are sent. The summary comment goes before the
/// status that points to it, and the statuses before the merge that may depend on them.
#[derive(Clone, Copy)]
enum Priority {
    SummaryComment = 0,
    Reply = 1,
    Reaction = 2,
    Status = 3,
    AfterStatuses = 4,
}

struct Schedule {
    /// A newer message with the same topic replaces an older one that is not sent yet.
    topic: Option<String>,
    priority: Priority,
    delay_seconds: f64,
}

impl Schedule {
    fn of(message: &Message) -> Self {
        let status_topic =
            |status: &CommitStatus| Some(format!("{} {}", status.name, status.commit));
        let (topic, priority, delay_seconds) = match message {
            Message::SummaryComment(urgency) => {
                let delay_seconds = match urgency {
                    Urgency::Now => 0.0,
                    Urgency::Soon => 2.0,
                    Urgency::Progress => 10.0,
                };
                (Some(SUMMARY_COMMENT_TOPIC.to_owned()), Priority::SummaryComment, delay_seconds)
            }
            Message::Reply { .. } => (None, Priority::Reply, 0.0),
            Message::Reaction { .. } => (None, Priority::Reaction, 0.0),
            Message::Status(status) => (status_topic(status), Priority::Status, 0.0),
            Message::FirstStatus(status) => (status_topic(status), Priority::Status, 1.0),
            Message::EndOldStatuses { commit } => {
                (Some(format!("end {commit}")), Priority::AfterStatuses, 0.0)
            }
            Message::Merge { .. } => (Some(MERGE_TOPIC.to_owned()), Priority::AfterStatuses, 0.0),
        };
        Self { topic, priority, delay_seconds }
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
    let schedule = Schedule::of(message);
    sqlx::query!(
        "with queued as (
             insert into outbox (id, mr_id, topic, priority, message, not_before, trace)
             values ($1, $2, $3, $4, $5::text::json, clock_timestamp() + $6 * interval '1 second', $7)
             on conflict (mr_id, topic) do update
             set message = excluded.message, trace = excluded.trace, revision = outbox.revision + 1,
                 not_before = least(outbox.not_before, excluded.not_before)
         )
         select pg_notify($8, '') where $6 = 0",
        Uuid::now_v7(),
        mr,
        schedule.topic,
        schedule.priority as i16,
        document(message)?,
        schedule.delay_seconds,
        trace,
        Channel::Outbox.name(),
    )
    .execute(executor)
    .await?;
    Ok(())
}

/// One attempt to send a message. Nothing else is sent to the merge request until the attempt is
/// finished or postponed. This holds no connection, so the forge may take its time.
pub struct OutgoingMessage {
    store: Store,
    revision: i64,
    started_at: Time,
    pub mr: Uuid,
    pub id: Uuid,
    pub repo: RepoRecord,
    pub record: Arc<MrRecord>,
    pub message: Message,
    /// The number of earlier attempts. Any of them may have reached the forge.
    pub attempts: u32,
    /// How many of the latest attempts in a row the forge has refused.
    pub refusals: u32,
    pub trace: Option<String>,
}

/// What is known of the summary comment on the forge.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PostedComment {
    Absent,
    /// Sluice tried to create the comment, and got no answer.
    Unknown,
    Present {
        id: ForgeId,
        is_current: bool,
    },
}

impl Store {
    /// Has the summary comment and the statuses sent again, whatever the forge is thought to show.
    /// Returns false while a message is being sent, since that would record its text afterwards.
    pub async fn resend_comment_and_statuses(&self, mr: Uuid) -> Result<bool> {
        let mut tx = self.pool.begin().await?;
        if !AdvisoryLock::Outbox.try_lock(&mut tx, mr).await? {
            return Ok(false);
        }
        sqlx::query!("update summary_comments set body_digest = null where mr_id = $1", mr)
            .execute(&mut *tx)
            .await?;
        inbox::post(&mut *tx, mr, &InboxEvent::Internal(InternalEvent::Overwritten)).await?;
        tx.commit().await?;
        Ok(true)
    }

    /// Reserves the merge request, on one of `hosts`, whose message has been due longest.
    pub async fn reserve_outbox(&self, hosts: &[ForgeHost]) -> Result<Option<Reservation>> {
        let candidates = sqlx::query_scalar!(
            "select o.mr_id from outbox o
             join merge_requests m on m.id = o.mr_id join repos r on r.id = m.repo_id
             where o.not_before <= now() and r.forge || ' ' || r.host = any($1)
               and not exists (select from paused_repos p where p.id = r.id)
             group by o.mr_id order by min(o.not_before) limit 512",
            &ForgeHost::keys(hosts),
        )
        .fetch_all(&self.pool)
        .await?;
        self.reserve_first(AdvisoryLock::Outbox, candidates).await
    }

    /// Starts an attempt at the reserved merge request's next message that is due. A message that
    /// cannot be read is set aside.
    pub async fn next_message(&self, reservation: &Reservation) -> Result<Option<OutgoingMessage>> {
        let mr = reservation.mr;
        // The attempt is counted first, so that it counts even if this server dies during it.
        let row = sqlx::query!(
            r#"update outbox set attempts = attempts + 1
               where id = (
                   select id from outbox where mr_id = $1 and not_before <= now() order by priority, id limit 1
               )
               returning id, message as "message: RawJson", revision, attempts - 1 as "earlier_attempts!",
                   refusals, now() as "now!", trace"#,
            mr,
        )
        .fetch_optional(&self.pool)
        .await?;
        let Some(row) = row else { return Ok(None) };
        let attempts = row.earlier_attempts.cast_unsigned();
        let message = match row.message.document("outbox", row.id) {
            Ok(message) => message,
            Err(error) => {
                tracing::error!(%error, "a message is set aside");
                let fault = Fault::set_aside(&error);
                self.postpone_message(row.id, back_off(attempts), Some(fault), 0).await?;
                return Ok(None);
            }
        };
        // The record is read after the message, so that it is at least as new as that revision.
        let record = self.record(mr).await?.ok_or_else(|| Error::Unreadable {
            table: "merge_requests",
            key: mr.to_string(),
            why: "it has a message to send, but no record".to_owned(),
        })?;
        Ok(Some(OutgoingMessage {
            store: self.clone(),
            mr,
            revision: row.revision,
            started_at: row.now,
            id: row.id,
            repo: repo_of(&self.pool, mr).await?,
            record,
            message,
            attempts,
            refusals: row.refusals.cast_unsigned(),
            trace: row.trace,
        }))
    }

    /// Postpones the message whose attempt has failed inside Sluice: the merge request's first
    /// message that is due and has been tried.
    pub async fn fail_message(&self, mr: Uuid, fault: Fault) -> Result<()> {
        let tried = sqlx::query!(
            r#"select id, attempts - 1 as "earlier_attempts!" from outbox
               where mr_id = $1 and not_before <= now() and attempts > 0 order by priority, id limit 1"#,
            mr,
        )
        .fetch_one(&self.pool)
        .await?;
        let delay = back_off(tried.earlier_attempts.cast_unsigned());
        self.postpone_message(tried.id, delay, Some(fault), 0).await
    }

    async fn postpone_message(
        &self,
        id: Uuid,
        delay: Duration,
        fault: Option<Fault>,
        refusals: u32,
    ) -> Result<()> {
        let (cause, kind) = fault.map(|fault| (fault.cause, fault.kind)).unzip();
        sqlx::query!(
            "update outbox
             set not_before = now() + $2 * interval '1 second', fault = $3, fault_kind = $4, refusals = $5
             where id = $1",
            id,
            delay.as_secs_f64(),
            cause,
            kind as _,
            refusals.cast_signed(),
        )
        .execute(&self.pool)
        .await?;
        Ok(())
    }
}

impl Store {
    /// Why each of the merge request's postponed runs is back in the queue.
    pub async fn run_delays(&self, mr: Uuid) -> Result<HashMap<Uuid, String>> {
        let rows = sqlx::query!(
            r#"select id, delay_reason as "reason!" from runs
               where mr_id = $1 and status = 'queued' and delay_reason is not null"#,
            mr,
        )
        .fetch_all(&self.pool)
        .await?;
        Ok(rows.into_iter().map(|row| (row.id, row.reason)).collect())
    }

    /// The applies that were queued beside others, and that no worker has taken yet.
    pub async fn queued_applies(&self, mr: Uuid) -> Result<HashSet<Uuid>> {
        let runs = sqlx::query_scalar!(
            "select id from runs where mr_id = $1 and status = 'queued' and kind = $2 and priority > $3",
            mr,
            RunKind::Apply.as_str(),
            RunKind::Apply.priority(),
        );
        Ok(runs.fetch_all(&self.pool).await?.into_iter().collect())
    }
}

impl OutgoingMessage {
    /// Whether the summary comment on the forge may lack something that it should show.
    pub async fn is_comment_behind(&self) -> Result<bool> {
        let plans: Vec<_> = self.record.ready_plans().collect();
        Ok(sqlx::query_scalar!(
            r#"select exists (select from outbox where mr_id = $1 and topic = $2)
                   or exists (select from runs where id = any($3) and shown_at is null) as "is_behind!""#,
            self.mr,
            SUMMARY_COMMENT_TOPIC,
            &plans,
        )
        .fetch_one(&self.store.pool)
        .await?)
    }

    pub async fn has_unsent_statuses(&self) -> Result<bool> {
        Ok(sqlx::query_scalar!(
            r#"select exists (select from outbox where mr_id = $1 and priority = $2) as "exists!""#,
            self.mr,
            Priority::Status as i16,
        )
        .fetch_one(&self.store.pool)
        .await?)
    }

    /// Returns what is known of the summary comment, compared with `body`. If there is no comment,
    /// this also records that one is about to be created.
    pub async fn prepare_summary_comment(&self, body: &str) -> Result<PostedComment> {
        let known = sqlx::query!(
            "with noted as (insert into summary_comments (mr_id) values ($1) on conflict do nothing)
             select comment_id, body_digest from summary_comments where mr_id = $1",
            self.mr,
        )
        .fetch_optional(&self.store.pool)
        .await?;
        let Some(known) = known else { return Ok(PostedComment::Absent) };
        let Some(id) = known.comment_id else { return Ok(PostedComment::Unknown) };
        // After a failed attempt, the forge may show a text that was never recorded.
        let is_current = known.body_digest == Some(digest(body)) && self.attempts == 0;
        Ok(PostedComment::Present { id: id.into(), is_current })
    }

    /// Forgets a deleted summary comment. Call this before creating its replacement, so that the
    /// next attempt looks for a replacement whose creation got no answer.
    pub async fn forget_summary_comment(&self) -> Result<()> {
        sqlx::query!("update summary_comments set comment_id = null where mr_id = $1", self.mr)
            .execute(&self.store.pool)
            .await?;
        Ok(())
    }

    /// Records that the forge shows `body`. The plans in it count as shown from the start of this
    /// attempt or, if the forge was slow, from just before its answer.
    pub async fn summary_comment_posted(&self, comment: &ForgeId, body: &str) -> Result<()> {
        let plans: Vec<_> = self.record.ready_plans().collect();
        sqlx::query!(
            "with shown as (
                 update runs set shown_at = greatest($5, now() - interval '1 second')
                 where id = any($4) and shown_at is null
             )
             update summary_comments set comment_id = $2, body_digest = $3 where mr_id = $1",
            self.mr,
            comment.as_str(),
            digest(body),
            &plans,
            self.started_at,
        )
        .execute(&self.store.pool)
        .await?;
        Ok(())
    }

    /// Deletes the message, which was sent or given up, and posts `event` to the merge request. A
    /// newer message that has replaced this one meanwhile stays in the outbox.
    pub async fn finish(self, event: Option<InternalEvent>) -> Result<()> {
        let mut tx = self.store.pool.begin().await?;
        sqlx::query!("delete from outbox where id = $1 and revision = $2", self.id, self.revision)
            .execute(&mut *tx)
            .await?;
        let newer = sqlx::query!(
            r#"delete from outbox where id = $1 returning message as "message: RawJson", trace"#,
            self.id,
        )
        .fetch_optional(&mut *tx)
        .await?;
        // The newer message is queued again, so that it waits its own delay in full.
        if let Some(newer) = newer {
            let message = newer.message.document("outbox", self.id)?;
            enqueue_in_trace(&mut *tx, self.mr, &message, newer.trace).await?;
        }
        if let Some(event) = event {
            inbox::post(&mut *tx, self.mr, &InboxEvent::Internal(event)).await?;
        }
        Ok(tx.commit().await?)
    }

    pub async fn postpone(self, delay: Duration, fault: Option<Fault>) -> Result<()> {
        self.store.postpone_message(self.id, delay, fault, 0).await
    }

    /// Postpones the message, and counts one more refusal.
    pub async fn postpone_refused(self, delay: Duration, fault: Fault) -> Result<()> {
        self.store.postpone_message(self.id, delay, Some(fault), self.refusals + 1).await
    }
}
