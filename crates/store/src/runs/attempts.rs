//! What a worker may do with the run that it has claimed.
//!
//! Each write checks the attempt's token again, since the run may have been taken back in between.

use std::sync::Arc;
use std::time::Duration;

use sluice_model::engine::Release;
use sluice_model::run::{Outcome, Output, Task};
use sluice_model::switchover::SwitchAction;
use sluice_reconcile::{Message, MrRecord, Urgency};
use sqlx::types::Json;
use uuid::Uuid;

use super::switchovers;
use crate::db::codec::{RawJson, digest, json, unwrap_json, without_nul};
use crate::merge_requests::outbox;
use crate::repos::repo_of;
use crate::{Channel, RepoRecord, Result, Store, Tx};

/// The summary comment mentions a postponed run from this attempt on.
const ATTEMPTS_BEFORE_MENTION: i32 = 3;

/// One worker's attempt at a run, proven by its token.
pub struct Attempt {
    pub run: Uuid,
    pub(crate) mr: Uuid,
    pub(crate) token_digest: Vec<u8>,
    pub task: Task,
    /// Whether the run still belongs to this attempt. If not, the worker may only finish its log.
    pub still_has_run: bool,
    pub has_begun: bool,
}

/// Which of a run's two tokens a request has shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunToken {
    Worker,
    /// The token that `init` gets, which can only fetch modules.
    Modules,
}

impl Store {
    pub async fn attempt(&self, run: Uuid, token: &str) -> Result<Option<(Attempt, RunToken)>> {
        let token_digest = digest(token);
        let row = sqlx::query!(
            r#"select mr_id, task as "task!: RawJson",
                   sealed_outcome is null and status in ('running', 'interrupted') as "still_has_run!",
                   token_digest = $2 as "is_worker!", begun_at is not null as "has_begun!"
               from runs where id = $1 and $2 in (token_digest, module_token_digest)"#,
            run,
            token_digest,
        )
        .fetch_optional(&self.pool)
        .await?;
        let Some(row) = row else { return Ok(None) };
        let attempt = Attempt {
            run,
            mr: row.mr_id,
            token_digest,
            task: row.task.document("runs", run)?,
            still_has_run: row.still_has_run,
            has_begun: row.has_begun,
        };
        Ok(Some((attempt, if row.is_worker { RunToken::Worker } else { RunToken::Modules })))
    }

    pub async fn repo_of(&self, attempt: &Attempt) -> Result<RepoRecord> {
        repo_of(&self.pool, attempt.mr).await
    }

    pub async fn record_of(&self, attempt: &Attempt) -> Result<Option<Arc<MrRecord>>> {
        self.record(attempt.mr).await
    }

    /// Renews the lease, and returns whether the worker should stop.
    pub async fn heartbeat(&self, attempt: &Attempt, lease: Duration) -> Result<bool> {
        if attempt.task.kind().yields_worker() {
            self.yield_to_urgent_runs(attempt).await?;
        }
        let stop = sqlx::query_scalar!(
            "update runs set lease_until = now() + $3 * interval '1 second'
             where id = $1 and token_digest = $2 and status in ('running', 'interrupted')
             returning stop_requested",
            attempt.run,
            attempt.token_digest,
            lease.as_secs_f64(),
        )
        .fetch_optional(&self.pool)
        .await?;
        Ok(stop.unwrap_or(true))
    }

    /// Puts the run back into the queue if a more urgent run of its pool lacks a worker. A check also
    /// gives way to a run of its project, which may need its directory.
    async fn yield_to_urgent_runs(&self, attempt: &Attempt) -> Result<()> {
        sqlx::query!(
            "update runs r set status = 'queued', token_digest = null, module_token_digest = null
             where id = $1 and token_digest = $2 and status = 'running' and (exists (
                 select from claimable_runs c
                 where c.pool = r.pool and c.priority < r.priority
                   and c.not_before < now() - interval '0.5 seconds'
             ) or r.kind = 'drift' and exists (
                 select from runs
                 where repo_id = r.repo_id and project = r.project and state_id is not null
                   and status in ('queued', 'running')
             ))",
            attempt.run,
            attempt.token_digest,
        )
        .execute(&self.pool)
        .await?;
        Ok(())
    }

    pub async fn revoke_module_token(&self, attempt: &Attempt) -> Result<()> {
        sqlx::query!(
            "update runs set module_token_digest = null where id = $1 and token_digest = $2",
            attempt.run,
            attempt.token_digest,
        )
        .execute(&self.pool)
        .await?;
        Ok(())
    }

    /// The project of another apply of the merge request that has failed since this one was accepted.
    pub async fn apply_failed_beside(&self, attempt: &Attempt) -> Result<Option<String>> {
        let project = sqlx::query_scalar!(
            "select other.project from runs own
             join runs other on other.mr_id = own.mr_id and other.kind = own.kind and other.id <> own.id
             where own.id = $1 and other.finished_at >= own.created_at
               and other.begun_at is not null and other.status in ('failed', 'interrupted')
             limit 1",
            attempt.run,
        );
        Ok(project.fetch_optional(&self.pool).await?.flatten())
    }

    /// The point of no return. If this returns true, no other attempt will ever do this run, and a
    /// run that writes a state has become that state's one writer. Asking again is harmless.
    pub async fn begin_run(&self, attempt: &Attempt) -> Result<bool> {
        if attempt.task.writes_state() {
            self.begin_writing(attempt).await
        } else if attempt.task.is_write() {
            self.begin_without_state(attempt).await
        } else {
            Ok(false)
        }
    }

    async fn begin_writing(&self, attempt: &Attempt) -> Result<bool> {
        let expected = match &attempt.task {
            // A recovery or a rollback takes the state on whichever release it finds it.
            Task::Switch(task) => matches!(task.action, SwitchAction::Switch { .. })
                .then_some(&task.switchover.change.from),
            task => task.release(),
        };
        let mut tx = self.pool.begin().await?;
        let state = sqlx::query!(
            r#"select s.id, r.priority, s.release as "release: Json<Release>" from runs r
               join states s on s.id = r.state_id
               join locks l on l.state_id = r.state_id and l.mr_id = r.mr_id
               where r.id = $1 and r.token_digest = $2 and r.status = 'running'
               for no key update of r, s"#,
            attempt.run,
            attempt.token_digest,
        )
        .fetch_optional(&mut *tx)
        .await?;
        let Some(state) = state else { return Ok(false) };
        if let (Some(recorded), Some(expected)) = (unwrap_json(state.release), expected)
            && recorded != *expected
        {
            return Ok(false);
        }
        // The write may fail or leave a part out, so what a check had found is looked for again.
        sqlx::query!(
            "with begun as (update runs set begun_at = coalesce(begun_at, now()) where id = $1), rechecked as (
                 update projects set check_after_lock = (select id from locks where state_id = $2)
                 where id = any(array(
                     select p.id from projects p join drift d on d.project_id = p.id
                     where p.state_id = $2 and d.status <> 'clean' for no key update of p skip locked
                 ))
             )
             update states set writer = $1, release = coalesce($3::text::json, release), is_destroyed = false,
                 matching_code = '{}'
             where id = $2",
            attempt.run,
            state.id,
            expected.map(json).transpose()?,
        )
        .execute(&mut *tx)
        .await?;
        // The summary comment may show an apply that was queued beside others as still waiting.
        if state.priority > attempt.task.kind().priority() {
            outbox::enqueue(&mut *tx, attempt.mr, &Message::SummaryComment(Urgency::Progress))
                .await?;
        }
        tx.commit().await?;
        Ok(true)
    }

    /// A run that writes no state, such as a test, needs no lock.
    async fn begin_without_state(&self, attempt: &Attempt) -> Result<bool> {
        let begun = sqlx::query!(
            "update runs set begun_at = coalesce(begun_at, now())
             where id = $1 and token_digest = $2 and status = 'running'",
            attempt.run,
            attempt.token_digest,
        )
        .execute(&self.pool)
        .await?;
        Ok(begun.rows_affected() > 0)
    }

    /// Ends or postpones a run that has asked to begin. Returns false if the run has begun
    /// meanwhile, as it may have on a second request from its worker.
    pub async fn refuse_to_begin(&self, attempt: &Attempt, outcome: &Outcome) -> Result<bool> {
        let mut tx = self.pool.begin().await?;
        let has_begun = sqlx::query_scalar!(
            r#"select begun_at is not null as "has_begun!" from runs
               where id = $1 and token_digest = $2 and status in ('running', 'interrupted')
               for no key update"#,
            attempt.run,
            attempt.token_digest,
        )
        .fetch_optional(&mut *tx)
        .await?;
        match (has_begun, outcome) {
            (Some(true), _) => return Ok(false),
            (Some(false), Outcome::Postponed(why)) => postpone(&mut tx, attempt, why).await?,
            (Some(false), _) => self.end_run(&mut tx, attempt.run, attempt.mr, outcome).await?,
            (None, _) => {}
        }
        Channel::Runs.notify(&mut *tx).await?;
        tx.commit().await?;
        Ok(true)
    }

    /// Stores the first report of a live attempt, and returns how long the run took. Any other
    /// report is ignored.
    pub async fn report(&self, attempt: &Attempt, outcome: &Outcome) -> Result<Option<Duration>> {
        let mut tx = self.pool.begin().await?;
        let live = sqlx::query!(
            r#"select begun_at is not null as "has_begun!",
                   extract(epoch from now() - started_at)::float8 as "seconds!"
               from runs
               where id = $1 and token_digest = $2 and sealed_outcome is null
                 and status in ('running', 'interrupted')
               for no key update"#,
            attempt.run,
            attempt.token_digest,
        )
        .fetch_optional(&mut *tx)
        .await?;
        let Some(live) = live else { return Ok(None) };
        match outcome {
            Outcome::Postponed(why) if !live.has_begun => postpone(&mut tx, attempt, why).await?,
            Outcome::Interrupted if !live.has_begun => {
                postpone(&mut tx, attempt, "its worker was restarted").await?
            }
            // Whatever the worker believes, an apply that has begun is not run again.
            Outcome::Postponed(_) => {
                self.end_run(&mut tx, attempt.run, attempt.mr, &Outcome::Interrupted).await?
            }
            _ => self.end_run(&mut tx, attempt.run, attempt.mr, outcome).await?,
        }
        store_effects_on_state(&mut tx, attempt, outcome).await?;
        // A run on the same state may have been waiting for this one.
        Channel::Runs.notify(&mut *tx).await?;
        tx.commit().await?;
        Ok(Duration::try_from_secs_f64(live.seconds).ok())
    }
}

/// Records the release that a switchover has left, or the providers that an apply has used.
async fn store_effects_on_state(tx: &mut Tx, attempt: &Attempt, outcome: &Outcome) -> Result<()> {
    if let Outcome::Finished(Output::Switch(result)) = outcome
        && let Some(switchover) = attempt.task.switchover()
    {
        switchovers::record_release(tx, attempt.run, switchover.change.project_task(result.side))
            .await?;
    }
    let Task::Apply(task) = &attempt.task else { return Ok(()) };
    if outcome.is_applied() {
        sqlx::query!(
            "update states set providers = $2::text::json
             where id = (select state_id from runs where id = $1)",
            attempt.run,
            json(&task.providers)?,
        )
        .execute(&mut **tx)
        .await?;
    }
    Ok(())
}

/// Puts the run back into the queue, with a delay that doubles with each attempt.
async fn postpone(tx: &mut Tx, attempt: &Attempt, why: &str) -> Result<()> {
    let row = sqlx::query!(
        r#"update runs
           set status = 'queued', delay_reason = $2, token_digest = null, module_token_digest = null,
               not_before = now() + power(2, least(attempt, 7) - 1) * interval '1 second'
           where id = $1
           returning attempt, (select record is not null from merge_requests where id = mr_id) as "has_record!""#,
        attempt.run,
        without_nul(why),
    )
    .fetch_one(&mut **tx)
    .await?;
    if row.attempt >= ATTEMPTS_BEFORE_MENTION && row.has_record {
        outbox::enqueue(&mut **tx, attempt.mr, &Message::SummaryComment(Urgency::Progress)).await?;
    }
    Ok(())
}
