//! Runs' logs, in the pieces in which they arrived.

use std::ops::Range;

use sluice_model::limits::{LOG_BYTES, MB};
use uuid::Uuid;

use crate::{Attempt, Result, Store, Tx};

/// The worker cuts the log, and needs a little room to say so.
const MAX_STORED: usize = LOG_BYTES + MB;

fn place(run: Uuid, attempt: i32, start: i64) -> String {
    format!("log {run} {attempt} {start}")
}

async fn add_piece(
    tx: &mut Tx,
    (run, attempt): (Uuid, i32),
    bytes: Range<i64>,
    sealed: Vec<u8>,
) -> Result<()> {
    sqlx::query(
        "with piece as (insert into run_logs values ($1, $2, $3, $4))
         update runs set log_bytes = $5 where id = $1",
    )
    .bind(run)
    .bind(attempt)
    .bind(bytes.start)
    .bind(sealed)
    .bind(bytes.end)
    .execute(&mut **tx)
    .await?;
    Ok(())
}

impl Store {
    /// Stores what is new in `text`, which starts at byte `start` of the attempt's log, and
    /// returns the log's length. Sending a piece again is harmless.
    pub async fn append_log(&self, attempt: &Attempt, start: u64, text: &[u8]) -> Result<u64> {
        let mut tx = self.pool.begin().await?;
        let row: Option<(i32, i64)> = sqlx::query_as(
            "select attempt, log_bytes from runs where id = $1 and token_digest = $2 for \
             no key update",
        )
        .bind(attempt.run)
        .bind(&attempt.token_digest)
        .fetch_optional(&mut *tx)
        .await?;
        let end = start.saturating_add(text.len() as u64);
        let Some((number, length)) = row.filter(|_| end <= MAX_STORED as u64) else {
            return Ok(end);
        };
        let known = length.cast_unsigned();
        if start > known || end <= known {
            return Ok(known);
        }
        let new = text[(known - start) as usize..].to_vec();
        let sealed = self.seal(place(attempt.run, number, length), new).await?;
        add_piece(&mut tx, (attempt.run, number), length..end.cast_signed(), sealed).await?;
        tx.commit().await?;
        Ok(end)
    }

    /// Deletes the logs of all its attempts.
    pub(crate) async fn replace_log(
        &self,
        tx: &mut Tx,
        run: Uuid,
        attempt: i32,
        text: &'static str,
    ) -> Result<()> {
        sqlx::query("delete from run_logs where run_id = $1").bind(run).execute(&mut **tx).await?;
        let sealed = self.seal(place(run, attempt, 0), text).await?;
        add_piece(tx, (run, attempt), 0..text.len() as i64, sealed).await
    }

    /// The bytes in `range` of an attempt's log, or as many as there are so far.
    pub async fn read_log(&self, run: Uuid, attempt: i32, range: Range<u64>) -> Result<Vec<u8>> {
        let [from, to] = [range.start, range.end].map(|at| at.min(MAX_STORED as u64).cast_signed());
        let pieces: Vec<(i64, Vec<u8>)> = sqlx::query_as(
            "select start, sealed from run_logs
             where run_id = $1 and attempt = $2 and start < $4 and start >= (
                 select max(start) from run_logs where run_id = $1 and attempt = $2 and start <= $3
             ) order by start",
        )
        .bind(run)
        .bind(attempt)
        .bind(from)
        .bind(to)
        .fetch_all(&self.pool)
        .await?;
        let mut text = Vec::new();
        for (start, sealed) in pieces {
            let piece = self.unseal(place(run, attempt, start), sealed).await?;
            let within = |at: i64| ((at - start).max(0) as usize).min(piece.len());
            text.extend_from_slice(piece.get(within(from)..within(to)).unwrap_or_default());
        }
        Ok(text)
    }
}
