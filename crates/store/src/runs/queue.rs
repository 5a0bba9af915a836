//! Runs as a queue: adding, claiming and stopping them.

use std::sync::Arc;
use std::time::Duration;

use sluice_model::run::{RunKind, RunStatus, Task};
use sluice_model::secrets::RunSecrets;
use sluice_model::state::StateKey;
use sluice_reconcile::{MrRecord, NewRun, StopCause};
use uuid::Uuid;

use super::kinds_where;
use crate::db::codec::{RawJson, digest, document, json, new_token, without_nul};
use crate::merge_requests::inbox::{self, InboxEvent};
use crate::repos::repo_of;
use crate::{Channel, Error, Fault, RepoRecord, Result, Store, Tx};

/// Who has asked for a run that no person has asked for.
const SLUICE: &str = "Sluice";
const SET_ASIDE_FOR: Duration = Duration::from_secs(10);

/// Adds `runs`. A run that has no task yet is stored as waiting, and is added again with its task.
pub(crate) async fn enqueue(tx: &mut Tx, repo: Uuid, mr: Uuid, runs: &[NewRun]) -> Result<()> {
    let trace = sluice_telemetry::current();
    for run in runs {
        let task = run.task.as_ref();
        let status = if task.is_some() { RunStatus::Queued } else { RunStatus::Waiting };
        // Workers take the lowest `fair_rank` first. A new run ranks after its repository's last
        // queued run, and never before the run that is next to be claimed. So a repository with a
        // long queue alternates with the others, and a repository that was idle gets no head start.
        sqlx::query!(
            "insert into runs (id, repo_id, mr_id, project, kind, status, commit, pool, priority, state_id,
                 task, plan_run, release, delay_reason, production_queue_id, stage,
                 trace, asked_by, not_before, fair_rank)
             values ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10,
                 $11::text::json, $12, $13::text::json, $14, $15, $16,
                 $17, $19, now() + $18 * interval '1 second', greatest(
                     (select fair_rank + 1 from runs
                      where repo_id = $2 and pool = $8 and priority = $9 and status = 'queued'
                      order by fair_rank desc limit 1),
                     (select fair_rank from claimable_runs where pool = $8 and priority = $9
                      order by fair_rank limit 1),
                     0
                 ))
             on conflict (id) do update
             set status = excluded.status, pool = excluded.pool, state_id = excluded.state_id,
                 task = excluded.task, plan_run = excluded.plan_run, release = excluded.release,
                 stage = excluded.stage, delay_reason = excluded.delay_reason,
                 production_queue_id = excluded.production_queue_id, fair_rank = excluded.fair_rank,
                 priority = excluded.priority, not_before = now(), trace = coalesce(excluded.trace, runs.trace)
             where runs.status = 'waiting'",
            run.id,
            repo,
            mr,
            run.project,
            run.kind.as_str(),
            status.as_str(),
            run.commit.as_str(),
            run.pool,
            if run.ranks_with_plans { RunKind::Plan } else { run.kind }.priority(),
            run.state.as_ref().map(StateKey::id),
            task.map(document).transpose()?,
            task.and_then(plan_run),
            task.and_then(Task::release).map(json).transpose()?,
            run.waits_for,
            run.production_queue,
            run.stage,
            trace,
            run.delay.as_secs_f64(),
            without_nul(run.asked_by.as_deref().unwrap_or(SLUICE)),
        )
        .execute(&mut **tx)
        .await?;
    }
    if runs.iter().any(|run| run.task.is_some()) {
        Channel::Runs.notify(&mut **tx).await?;
    }
    Ok(())
}

/// The plan or the dry run that `task` carries out.
fn plan_run(task: &Task) -> Option<Uuid> {
    match task {
        Task::Apply(task) => Some(task.plan),
        Task::Operate(task) => Some(task.dry_run),
        _ => None,
    }
}

/// A run that has not begun ends at once, with the given status, and its worker learns that from
/// its next heartbeat. A cancelled run that has begun is only asked to stop.
pub(crate) async fn stop(tx: &mut Tx, mr: Uuid, stops: &[(Uuid, RunStatus)]) -> Result<()> {
    for status in [RunStatus::Cancelled, RunStatus::Superseded] {
        let runs = stops.iter().filter(|(_, wanted)| *wanted == status);
        let ids: Vec<_> = runs.map(|(run, _)| *run).collect();
        if ids.is_empty() {
            continue;
        }
        let ended = sqlx::query!(
            r#"update runs set status = $2, finished_at = now(), module_token_digest = null
               where id = any($1) and status in ('waiting', 'queued', 'running') and begun_at is null
               returning id, kind = any($3) as "is_write!""#,
            &ids,
            status.as_str(),
            &kinds_where(RunKind::is_write),
        )
        .fetch_all(&mut **tx)
        .await?;
        // The merge request waits to learn whether an apply was stopped before it began.
        for run in ended.iter().filter(|run| run.is_write) {
            inbox::post(&mut **tx, mr, &InboxEvent::RunEnded { run: run.id }).await?;
        }
        if !ended.is_empty() {
            Channel::Runs.notify(&mut **tx).await?;
        }
        if status == RunStatus::Cancelled {
            sqlx::query!(
                "update runs set stop_requested = true where id = any($1) and begun_at is not null",
                &ids,
            )
            .execute(&mut **tx)
            .await?;
        }
    }
    Ok(())
}

/// Stores who has cancelled runs, or why Sluice has dropped them.
pub(crate) async fn note_causes(tx: &mut Tx, causes: &[(Uuid, StopCause)]) -> Result<()> {
    for (run, cause) in causes {
        let (by, reason) = match cause {
            StopCause::CancelledBy(login) => (Some(without_nul(login)), None),
            StopCause::Dropped(why) => (None, Some(without_nul(why))),
        };
        sqlx::query!(
            "update runs set cancelled_by = coalesce(cancelled_by, $2), drop_reason = coalesce(drop_reason, $3)
             where id = $1",
            run,
            by,
            reason,
        )
        .execute(&mut **tx)
        .await?;
    }
    Ok(())
}

pub struct Claimed {
    pub run: Uuid,
    pub token: String,
    pub module_token: String,
    pub repo: RepoRecord,
    pub task: Task,
    pub secrets: RunSecrets,
    pub has_working_tree: bool,
    /// The record is loaded only if the task may run a script, which gets variables from it.
    pub record: Option<Arc<MrRecord>>,
    pub trace: Option<String>,
    /// How long the run has waited since it came due.
    pub waited: Duration,
}

struct ClaimedRow {
    id: Uuid,
    mr_id: Uuid,
    task: RawJson,
    trace: Option<String>,
    has_working_tree: bool,
    waited_seconds: f64,
}

impl Store {
    /// Cancels a run that no merge request's record waits for.
    pub async fn cancel_run(&self, mr: Uuid, run: Uuid, by: &str) -> Result<()> {
        let mut tx = self.pool.begin().await?;
        stop(&mut tx, mr, &[(run, RunStatus::Cancelled)]).await?;
        note_causes(&mut tx, &[(run, StopCause::CancelledBy(by.to_owned()))]).await?;
        Ok(tx.commit().await?)
    }

    /// Gives `worker` the next run of `pool`. A run that cannot be read goes back into the queue
    /// for later, and the run after it is taken.
    pub async fn claim(
        &self,
        pool: &str,
        worker: &str,
        lease: Duration,
    ) -> Result<Option<Claimed>> {
        loop {
            let (token, module_token) = (new_token()?, new_token()?);
            let row = sqlx::query_as!(
                ClaimedRow,
                r#"update runs
                   set status = 'running', worker = $2, token_digest = $3, module_token_digest = $4,
                       lease_until = now() + $5 * interval '1 second', attempt = attempt + 1,
                       log_bytes = 0, started_at = now(), fault = null, fault_kind = null
                   where id = (
                       select id from claimable_runs where pool = $1
                       order by priority, fair_rank, id limit 1 for no key update skip locked
                   )
                   returning id, mr_id, task as "task!: RawJson", trace,
                       exists (select from working_trees w where w.mr_id = runs.mr_id) as "has_working_tree!",
                       extract(epoch from now() - not_before)::float8 as "waited_seconds!""#,
                pool,
                worker,
                digest(&token),
                digest(&module_token),
                lease.as_secs_f64(),
            )
            .fetch_optional(&self.pool)
            .await;
            let row = match row {
                Ok(Some(row)) => row,
                Ok(None) => return Ok(None),
                // Another claim took a run on the same state in the same instant.
                Err(sqlx::Error::Database(error)) if error.is_unique_violation() => {
                    return Ok(None);
                }
                Err(error) => return Err(error.into()),
            };
            let run = row.id;
            match self.read_claimed(row, token, module_token).await {
                Err(error @ Error::Unreadable { .. }) => self.set_run_aside(run, &error).await?,
                claimed => return claimed.map(Some),
            }
        }
    }

    async fn read_claimed(
        &self,
        row: ClaimedRow,
        token: String,
        module_token: String,
    ) -> Result<Claimed> {
        let task: Task = row.task.document("runs", row.id)?;
        let record = if task.has_scripts() { self.record(row.mr_id).await? } else { None };
        let repo = repo_of(&self.pool, row.mr_id).await?;
        Ok(Claimed {
            run: row.id,
            token,
            module_token,
            secrets: self.secrets_of_run(repo.id, row.id, &task).await?,
            repo,
            task,
            has_working_tree: row.has_working_tree,
            record,
            trace: row.trace,
            waited: Duration::from_secs_f64(row.waited_seconds.max(0.0)),
        })
    }

    async fn set_run_aside(&self, run: Uuid, error: &Error) -> Result<()> {
        tracing::error!(%run, %error, "a run is set aside");
        let fault = Fault::set_aside(error);
        sqlx::query!(
            "update runs
             set status = 'queued', attempt = attempt - 1, worker = null, started_at = null,
                 token_digest = null, module_token_digest = null, fault = $2, fault_kind = $3,
                 not_before = now() + $4 * interval '1 second'
             where id = $1 and status = 'running'",
            run,
            fault.cause,
            fault.kind as _,
            SET_ASIDE_FOR.as_secs_f64(),
        )
        .execute(&self.pool)
        .await?;
        Ok(())
    }
}
