//! Deleting what is older than the operator wants to keep.

use std::time::Duration;

use crate::runs::progress;
use crate::{DedupeKey, Result, Store};

const RUNS_AT_ONCE: i64 = 200;
const IN_PLACE_OF_A_LOG: &str =
    "sluice: this log was deleted, as it was older than SLUICE_KEEP_LOGS\n";

impl Store {
    /// Deletes the logs of a batch of runs whose merge request has ended, and their diffs too
    /// unless the merge request has applied anything. Returns the size of the batch, so call it
    /// until that is zero.
    pub async fn prune_runs(&self, keep: Duration) -> Result<usize> {
        let mut tx = self.pool.begin().await?;
        let runs = sqlx::query!(
            "update runs u
             set is_pruned = true, sealed_unredacted = null, sealed_outcome = case
                 when exists (select from runs where mr_id = u.mr_id and begun_at is not null)
                 then sealed_outcome end
             where id = any(array(
                 select r.id from runs r join merge_requests m on m.id = r.mr_id
                 where r.finished_at < now() - $1 * interval '1 second' and not r.is_pruned
                   and m.is_open is not true
                   and not exists (select from locks where mr_id = m.id)
                   and not exists (select from inbox where mr_id = m.id and event is not null)
                   and not exists (select from drift where run_id = r.id)
                 order by r.finished_at limit $2 for no key update of r skip locked
             ))
             returning id, attempt",
            keep.as_secs_f64(),
            RUNS_AT_ONCE,
        )
        .fetch_all(&mut *tx)
        .await?;
        for run in runs.iter().filter(|run| run.attempt > 0) {
            self.replace_log(&mut tx, run.id, run.attempt, IN_PLACE_OF_A_LOG).await?;
            progress::delete(&mut tx, run.id).await?;
        }
        tx.commit().await?;
        Ok(runs.len())
    }

    /// Deletes old saved plans, and returns the number of their pieces. An apply that finds its
    /// plan gone has the project planned again.
    pub async fn expire_plans(&self, keep: Duration) -> Result<u64> {
        let deleted = sqlx::query!(
            "delete from plan_files f using runs plan
             where plan.id = f.run_id and plan.finished_at < now() - $1 * interval '1 second'
               and not exists (
                   select from runs where mr_id = f.mr_id and status in ('waiting', 'queued', 'running')
               )",
            keep.as_secs_f64(),
        )
        .execute(&self.pool)
        .await?;
        Ok(deleted.rows_affected())
    }

    /// Forgets old events that were handled. A comment is remembered for ever, since it must not
    /// count twice. Any other event does no harm if it comes again.
    pub async fn prune_inbox(&self) -> Result<()> {
        sqlx::query!(
            "delete from inbox
             where event is null and not starts_with(dedupe, $1)
               and received_at < now() - interval '7 days'",
            DedupeKey::COMMENT_PREFIX,
        )
        .execute(&self.pool)
        .await?;
        Ok(())
    }
}
