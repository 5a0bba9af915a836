//! One reconciliation's transaction, which stores the changed record with all of its effects and
//! marks the events as handled, or else stores nothing.

use std::sync::Arc;

use sluice_model::Time;
use sluice_model::notifications::NoticeKind;
use sluice_model::run::Discovered;
use sluice_reconcile::{Announcement, AuditedAction, Context, Effects, EndedRun, Input, MrRecord};
use tokio::sync::OwnedSemaphorePermit;
use uuid::Uuid;

use super::inbox::{self, InboxEvent};
use super::records::StoredRecord;
use super::{locks, outbox, unmerged, working_trees};
use crate::db::advisory::{AdvisoryLock, lock_shared_tables};
use crate::db::codec::{document, without_nul};
use crate::repos::{catalog, pushes, repo_of};
use crate::runs::{plan_files, queue, quick_previews, switchovers, unsaved};
use crate::{
    AuditEntry, Baseline, Notice, ReceivedEvent, RepoRecord, Result, Store, Tx, audit, states,
};

/// A transaction in which nobody else changes this merge request's record. No forge is called
/// while it is open.
pub struct ReconciliationTx {
    pub(super) store: Store,
    pub(super) tx: Tx,
    pub(super) _slot: OwnedSemaphorePermit,
    pub(super) event_ids: Vec<i64>,
    pub(super) events: Vec<ReceivedEvent>,
    pub mr: Uuid,
    pub repo: RepoRecord,
    /// The record as it is stored. A merge request has none before its first reconciliation.
    pub record: Option<MrRecord>,
}

impl Store {
    pub(super) async fn lock_record(&self, mr: Uuid) -> Result<(Tx, OwnedSemaphorePermit)> {
        let slot = self.reconciliation_slots.clone().acquire_owned().await;
        let slot = slot.map_err(std::io::Error::other)?;
        let mut tx = self.pool.begin().await?;
        AdvisoryLock::Record.lock(&mut tx, mr).await?;
        Ok((tx, slot))
    }

    /// Begins a reconciliation that handles no event of the inbox, as for an admin action.
    pub async fn begin_reconciliation(&self, mr: Uuid) -> Result<ReconciliationTx> {
        let (mut tx, slot) = self.lock_record(mr).await?;
        Ok(ReconciliationTx {
            store: self.clone(),
            repo: repo_of(&mut *tx, mr).await?,
            record: self.load_record(&mut *tx, mr).await?.record.map(Arc::unwrap_or_clone),
            tx,
            _slot: slot,
            mr,
            event_ids: Vec::new(),
            events: Vec::new(),
        })
    }
}

/// The results, among `inputs`, of the discovery that `record` waits for, each with its run.
pub(super) fn awaited_discoveries<'a>(
    record: &MrRecord,
    inputs: &'a [Input],
) -> Vec<(Uuid, &'a Discovered)> {
    let awaited = |input: &'a Input| match input {
        Input::RunEnded(EndedRun { id, outcome: Some(outcome), .. })
            if record.awaits_discovery(*id) =>
        {
            Some((*id, outcome.output()?))
        }
        _ => None,
    };
    inputs.iter().filter_map(awaited).collect()
}

impl ReconciliationTx {
    /// Adds the projects that a discovery among `inputs` has found to the repository's catalog.
    /// Call this before [`load_context`](Self::load_context), which reads their states.
    pub async fn store_discoveries(&mut self, record: &MrRecord, inputs: &[Input]) -> Result<()> {
        for (run, found) in awaited_discoveries(record, inputs) {
            lock_shared_tables(&mut self.tx).await?;
            catalog::store_catalog(&mut self.tx, self.repo.id, run, &found.discovery).await?;
            // What someone tries out on their own machine is no project of the repository.
            if !record.subject.is_working_tree() {
                catalog::store_found(&mut self.tx, self.repo.id, &found.discovery).await?;
            }
        }
        Ok(())
    }

    /// Stores the record, what has changed in `context` since `baseline`, and the effects.
    pub async fn commit(
        mut self,
        record: MrRecord,
        context: &Context,
        baseline: Baseline,
        effects: Effects,
    ) -> Result<()> {
        if context.production_queue != baseline.production_queue {
            if let Some(error) = baseline.production_queue_error {
                return Err(error);
            }
            let (before, after) = (&baseline.production_queue, &context.production_queue);
            self.store.store_production_queue(&mut self.tx, self.repo.id, before, after).await?;
        }
        let record = Arc::new(record);
        self.store_record(&record, effects.wake_at).await?;
        self.store_audit(&effects.audit).await?;

        let (tx, repo, mr) = (&mut self.tx, self.repo.id, self.mr);
        // A state must have its row before a lock or a run can refer to it.
        catalog::store_located(tx, repo, &effects.located).await?;
        switchovers::forget_releases(tx, &effects.forgotten_engines).await?;
        states::mark_destroyed(tx, &effects.destroyed_states).await?;
        states::add_matching_code(tx, &effects.matching_code).await?;
        pushes::check_soon(tx, repo, &effects.outdated).await?;
        if record.subject.is_working_tree() && !record.is_open() {
            working_trees::delete(tx, mr).await?;
        }
        for apply in effects.saved_states {
            unsaved::delete(tx, apply).await?;
        }
        if record.has_applied() {
            unmerged::replace(tx, mr, record.unmerged_states()).await?;
        }
        locks::store(tx, mr, &baseline.locks, &context.locks).await?;
        queue::enqueue(tx, repo, mr, &effects.runs).await?;
        queue::stop(tx, mr, &effects.runs_to_stop).await?;
        queue::note_causes(tx, &effects.stop_causes).await?;
        plan_files::keep_only(tx, mr, &record.plans_in_use().collect::<Vec<_>>()).await?;
        quick_previews::keep_only(tx, mr, &record.running_plans().collect::<Vec<_>>()).await?;
        for message in &effects.messages {
            outbox::enqueue(&mut **tx, mr, message).await?;
        }
        for (other_mr, event) in effects.events {
            inbox::post(&mut **tx, other_mr, &InboxEvent::Internal(event)).await?;
        }
        self.mark_events_handled().await
    }

    /// Besides the record, this stores what the dashboard shows of it, so that pages need not read it.
    async fn store_record(&mut self, record: &Arc<MrRecord>, wake_at: Option<Time>) -> Result<()> {
        let subject = &record.subject;
        let mr = subject.merge_request();
        let attention = record.attention(self.repo.id, self.repo.host.kind);
        // A commit with no merge request keeps the title, the URL and the author that its row was given.
        let version = sqlx::query_scalar!(
            r#"update merge_requests
             set record = $2::text::json, is_open = $3, source_branch = $4, target_branch = $5,
                 created_at = $6, title = coalesce($7, title), url = coalesce($8, url),
                 author = coalesce($9, author), is_switching = $10,
                 attention = $11::text::json, attention_rank = $12, wake_at = $13,
                 attention_since = case when attention_rank = $12 then attention_since else now() end
             where id = $1 returning record_version(xmin) as "version!""#,
            self.mr,
            document(&**record)?,
            record.is_open(),
            without_nul(subject.source_branch()),
            subject.target_branch(),
            subject.created_at(),
            mr.map(|mr| without_nul(&mr.title)),
            mr.map(|mr| without_nul(&mr.url)),
            mr.map(|mr| without_nul(&mr.author.login)),
            record.has_switchover_under_way(),
            attention.as_ref().map(document).transpose()?,
            attention.as_ref().map(|attention| attention.kind as i16),
            wake_at,
        )
        .fetch_one(&mut *self.tx)
        .await?;
        let stored = StoredRecord { version, record: Some(record.clone()) };
        self.store.recent_records.keep(self.mr, stored);
        Ok(())
    }

    async fn store_audit(&mut self, actions: &[AuditedAction]) -> Result<()> {
        for audited in actions {
            let entry = AuditEntry {
                actor: &audited.by,
                action: audited.action,
                repo: Some(self.repo.id),
                mr: Some(self.mr),
                detail: &audited.detail,
                reason: audited.reason.as_deref(),
            };
            audit::write(&mut *self.tx, entry).await?;
            if let Some(announcement) = audited.announcement {
                let kind = match announcement {
                    Announcement::Unlock => NoticeKind::Unlocked,
                    Announcement::Emergency => NoticeKind::Emergency,
                };
                let notice = Notice {
                    by: Some(audited.by.clone()),
                    reason: audited.reason.clone(),
                    ..kind.into()
                };
                self.store.notify(&mut self.tx, self.repo.id, Some(self.mr), &notice).await?;
            }
        }
        Ok(())
    }

    /// Handles the events of the row that the default branch's runs belong to, which has no record.
    pub async fn commit_default_branch_runs(mut self) -> Result<()> {
        for received in &self.events {
            let InboxEvent::RunEnded { run } = received.event else { continue };
            let ended = self.store.ended_run_in(&mut *self.tx, run).await?;
            if let Some(outcome) = ended.outcome {
                self.store
                    .default_branch_run_ended(&mut self.tx, self.repo.id, self.mr, run, &outcome)
                    .await?;
            }
        }
        self.mark_events_handled().await
    }

    /// Marks the events as handled, and commits. An event with a dedupe key leaves its key behind.
    pub async fn mark_events_handled(mut self) -> Result<()> {
        sqlx::query!(
            "with deleted as (delete from inbox where id = any($1) and dedupe is null)
             update inbox set event = null where id = any($1) and dedupe is not null",
            &self.event_ids,
        )
        .execute(&mut *self.tx)
        .await?;
        Ok(self.tx.commit().await?)
    }
}
