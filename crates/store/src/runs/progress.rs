//! An apply's notes on its progress by resource. They are kept for as long as its log.

use sluice_model::progress::ProgressNote;
use uuid::Uuid;

use crate::{Attempt, Result, Store, Tx};

fn seal_label(run: Uuid, start: i64) -> String {
    format!("created {run} {start}")
}

pub(crate) async fn delete(tx: &mut Tx, run: Uuid) -> Result<()> {
    sqlx::query!("delete from created_resources where run_id = $1", run).execute(&mut **tx).await?;
    Ok(())
}

impl Store {
    /// `notes` starts at byte `start` of all the run's notes. Sending a piece again is harmless.
    pub async fn append_progress(
        &self,
        attempt: &Attempt,
        start: u32,
        notes: Vec<u8>,
    ) -> Result<()> {
        let start = i64::from(start);
        let sealed = self.seal(seal_label(attempt.run, start), notes).await?;
        sqlx::query!(
            "insert into created_resources (run_id, start, sealed)
             select id, $3, $4 from runs
             where id = $1 and token_digest = $2 and begun_at is not null and sealed_outcome is null
             on conflict (run_id, start) do update set sealed = excluded.sealed",
            attempt.run,
            attempt.token_digest,
            start,
            sealed,
        )
        .execute(&self.pool)
        .await?;
        Ok(())
    }

    pub async fn progress(&self, run: Uuid) -> Result<Vec<ProgressNote>> {
        let rows = sqlx::query!(
            "select start, sealed from created_resources where run_id = $1 order by start",
            run,
        )
        .fetch_all(&self.pool)
        .await?;
        let mut notes = Vec::new();
        for row in rows {
            let piece = self.unseal(seal_label(run, row.start), row.sealed).await?;
            // Pieces can overlap: a restarted worker sends its notes again, cut at other places.
            let overlap = notes.len().saturating_sub(row.start as usize);
            notes.extend_from_slice(piece.get(overlap..).unwrap_or_default());
        }
        Ok(ProgressNote::read_all(&notes))
    }
}
