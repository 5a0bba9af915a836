//! A merge request's pending events, from reading them until their reconciliation begins.

use std::sync::Arc;
use std::time::Duration;

use chrono::TimeDelta;
use sluice_model::Time;
use sluice_reconcile::{Message, MrRecord};
use uuid::Uuid;

use super::records::StoredRecord;
use super::{RowKind, outbox};
use crate::db::advisory::AdvisoryLock;
use crate::db::codec::RawJson;
use crate::repos::repo_of;
use crate::{
    Error, Fault, ForgeHost, ReceivedEvent, ReconciliationTx, RepoRecord, Reservation, Result,
    Store, back_off,
};

const SET_ASIDE_REPLY: &str = "Sluice cannot read one of this merge request's stored events, and \
    goes on without it. If a command has had no effect, comment again. The operator can find the \
    cause on the dashboard and in `sluice doctor`.";

/// A merge request with the events that await its reconciliation. This holds no connection, so the
/// forge may take its time to answer.
pub struct PendingEvents {
    store: Store,
    event_ids: Vec<i64>,
    /// The version of `record`.
    version: String,
    pub mr: Uuid,
    pub kind: RowKind,
    pub repo: RepoRecord,
    pub record: Option<Arc<MrRecord>>,
    /// The events, oldest first.
    pub events: Vec<ReceivedEvent>,
    /// How often the oldest event has been postponed.
    pub failures: u32,
    pub not_found: NotFoundStreak,
}

/// The 404s for a merge request since the forge last gave any other answer.
#[derive(Clone, Copy, Debug)]
pub struct NotFoundStreak {
    pub times: u32,
    pub lasted: TimeDelta,
}

struct EventRow {
    id: i64,
    event: RawJson,
    received_at: Time,
    failures: i32,
    trace: Option<String>,
    is_set_aside: bool,
    not_found: i32,
    not_found_since: Option<Time>,
    now: Time,
}

impl Store {
    /// Reserves the merge request, on one of `hosts`, whose events have waited longest.
    pub async fn reserve_inbox(&self, hosts: &[ForgeHost]) -> Result<Option<Reservation>> {
        let candidates = sqlx::query_scalar!(
            "select i.mr_id from inbox i
             join merge_requests m on m.id = i.mr_id join repos r on r.id = m.repo_id
             where i.event is not null and i.not_before <= now() and r.forge || ' ' || r.host = any($1)
               and not exists (select from paused_repos p where p.id = r.id)
             group by i.mr_id order by min(i.id) limit 512",
            &ForgeHost::keys(hosts),
        )
        .fetch_all(&self.pool)
        .await?;
        self.reserve_first(AdvisoryLock::Inbox, candidates).await
    }

    /// Loads the reserved merge request's events, and sets aside those that cannot be read.
    /// Returns `None` if no event is left.
    pub async fn pending_events(&self, reservation: &Reservation) -> Result<Option<PendingEvents>> {
        let mr = reservation.mr;
        let rows = sqlx::query_as!(
            EventRow,
            r#"select id, event as "event!: RawJson", received_at, failures, trace, not_found,
                   not_found_since, now() as "now!",
                   fault_kind is not distinct from 'set_aside' as "is_set_aside!"
               from inbox where mr_id = $1 and event is not null
                 and (fault_kind is distinct from 'set_aside' or not_before <= now())
               order by id limit 500"#,
            mr,
        )
        .fetch_all(&self.pool)
        .await?;
        let (mut readable_rows, mut events) = (Vec::new(), Vec::new());
        for mut row in rows {
            match row.event.document("inbox", row.id) {
                Ok(event) => {
                    events.push(ReceivedEvent {
                        event,
                        at: row.received_at,
                        trace: row.trace.take(),
                        was_set_aside: row.is_set_aside,
                    });
                    readable_rows.push(row);
                }
                Err(error) => self.set_event_aside(mr, &row, &error).await?,
            }
        }
        let Some(oldest) = readable_rows.first() else { return Ok(None) };
        let row = sqlx::query!("select kind, number from merge_requests where id = $1", mr);
        let row = row.fetch_one(&self.pool).await?;
        let StoredRecord { version, record } = self.load_record(&self.pool, mr).await?;
        Ok(Some(PendingEvents {
            store: self.clone(),
            event_ids: readable_rows.iter().map(|row| row.id).collect(),
            version,
            mr,
            kind: RowKind::of_columns(&row.kind, row.number),
            repo: repo_of(&self.pool, mr).await?,
            record,
            events,
            failures: oldest.failures.cast_unsigned(),
            not_found: NotFoundStreak {
                times: oldest.not_found.cast_unsigned(),
                lasted: oldest.now - oldest.not_found_since.unwrap_or(oldest.now),
            },
        }))
    }

    async fn set_event_aside(&self, mr: Uuid, row: &EventRow, error: &Error) -> Result<()> {
        let fault = Fault::set_aside(error);
        let mut tx = self.pool.begin().await?;
        let has_summary_comment = sqlx::query_scalar!(
            r#"update inbox set fault = $2, fault_kind = $3, failures = failures + 1,
                   not_before = now() + $4 * interval '1 second'
               where id = $1
               returning exists (select from summary_comments where mr_id = inbox.mr_id) as "exists!""#,
            row.id,
            fault.cause,
            fault.kind as _,
            back_off(row.failures.cast_unsigned()).as_secs_f64(),
        )
        .fetch_one(&mut *tx)
        .await?;
        if !row.is_set_aside {
            tracing::error!(%error, "an event is set aside");
            if has_summary_comment {
                let reply = Message::Reply { body: SET_ASIDE_REPLY.to_owned() };
                outbox::enqueue(&mut *tx, mr, &reply).await?;
            }
        }
        Ok(tx.commit().await?)
    }

    /// Postpones the merge request's events after their reconciliation has failed inside Sluice.
    pub async fn fail_reconciliation(&self, mr: Uuid, fault: Fault) -> Result<()> {
        let failures = sqlx::query_scalar!(
            "select max(failures) from inbox
             where mr_id = $1 and event is not null and fault_kind is distinct from 'set_aside'",
            mr,
        )
        .fetch_one(&self.pool)
        .await?;
        let delay = back_off(failures.map_or(u32::MAX, i32::cast_unsigned));
        self.postpone_events(mr, delay, Some(fault), false).await
    }

    /// An event that is set aside keeps its own fault.
    async fn postpone_events(
        &self,
        mr: Uuid,
        delay: Duration,
        fault: Option<Fault>,
        is_not_found: bool,
    ) -> Result<()> {
        let (cause, kind) = fault.map(|fault| (fault.cause, fault.kind)).unzip();
        sqlx::query!(
            "update inbox set failures = failures + 1, not_before = now() + $2 * interval '1 second',
                 fault = case when fault_kind = 'set_aside' then fault else $3 end,
                 fault_kind = case when fault_kind = 'set_aside' then fault_kind else $4 end,
                 not_found = case when $5 then not_found + 1 else 0 end,
                 not_found_since = case when $5 then coalesce(not_found_since, now()) end
             where mr_id = $1 and event is not null",
            mr,
            delay.as_secs_f64(),
            cause,
            kind as _,
            is_not_found,
        )
        .execute(&self.pool)
        .await?;
        Ok(())
    }
}

impl PendingEvents {
    /// Whether the forge may already show a plan that is not yet recorded as shown.
    pub async fn is_showing_a_plan(&self) -> Result<bool> {
        let plans: Vec<_> = self.record.iter().flat_map(|it| it.ready_plans()).collect();
        Ok(sqlx::query_scalar!(
            r#"select exists (select from runs where id = any($2) and shown_at is null)
                   and exists (select from outbox where mr_id = $1 and attempts > 0 and not_before <= now())
                   as "is_showing!""#,
            self.mr,
            &plans,
        )
        .fetch_one(&self.store.pool)
        .await?)
    }

    /// Leaves the events for later.
    pub async fn postpone(self, delay: Duration, fault: Option<Fault>) -> Result<()> {
        self.store.postpone_events(self.mr, delay, fault, false).await
    }

    /// Leaves the events for later, and counts one more 404 for the merge request.
    pub async fn postpone_not_found(self, delay: Duration, fault: Fault) -> Result<()> {
        self.store.postpone_events(self.mr, delay, Some(fault), true).await
    }

    /// Returns `None` if another reconciliation has come in between: one for an admin action, or
    /// another server's after this server lost its reservation. The remaining events stay pending.
    pub async fn begin_reconciliation(self) -> Result<Option<ReconciliationTx>> {
        let (mut tx, slot) = self.store.lock_record(self.mr).await?;
        let is_current = sqlx::query_scalar!(
            r#"select record_version(xmin) = $2 and cardinality($3::bigint[]) = (
                   select count(*) from inbox where id = any($3) and event is not null
               ) as "is_current!"
               from merge_requests where id = $1"#,
            self.mr,
            self.version,
            &self.event_ids,
        )
        .fetch_one(&mut *tx)
        .await?;
        let Self { store, event_ids, mr, repo, record, events, .. } = self;
        Ok(is_current.then_some(ReconciliationTx {
            store,
            tx,
            _slot: slot,
            event_ids,
            events,
            mr,
            repo,
            record: record.map(Arc::unwrap_or_clone),
        }))
    }
}
