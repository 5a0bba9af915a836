//! Reading a merge request's record.
//!
//! A record grows with the merge request's projects, and each of their runs has it read several
//! times. So the latest records stay in memory, and the database says whether they are current.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, PoisonError};

use sluice_reconcile::MrRecord;
use sqlx::PgExecutor;
use uuid::Uuid;

use crate::db::codec::RawJson;
use crate::{Result, Store};

const RECORDS_KEPT: usize = 32;

/// A record, with the version of its row.
#[derive(Clone)]
pub(crate) struct StoredRecord {
    /// What the SQL function `record_version` gives. It changes whenever the record does.
    pub version: String,
    /// A merge request has no record until its first reconciliation.
    pub record: Option<Arc<MrRecord>>,
}

/// The records that were last read or written, oldest first.
#[derive(Default)]
pub(crate) struct RecentRecords(Mutex<VecDeque<(Uuid, StoredRecord)>>);

impl RecentRecords {
    fn get(&self, mr: Uuid) -> Option<StoredRecord> {
        let recent = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        recent.iter().find(|(id, _)| *id == mr).map(|(_, stored)| stored.clone())
    }

    /// The version of a write that is rolled back never shows, so a record may be kept before its commit.
    pub fn keep(&self, mr: Uuid, stored: StoredRecord) {
        let mut recent = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        recent.retain(|(id, _)| *id != mr);
        if recent.len() == RECORDS_KEPT {
            recent.pop_front();
        }
        recent.push_back((mr, stored));
    }
}

impl Store {
    pub(crate) async fn load_record(
        &self,
        executor: impl PgExecutor<'_>,
        mr: Uuid,
    ) -> Result<StoredRecord> {
        let known = self.recent_records.get(mr);
        let row = sqlx::query!(
            r#"select record_version(xmin) as "version!",
                   case when record_version(xmin) is distinct from $2 then record end as "record!: RawJson"
               from merge_requests where id = $1"#,
            mr,
            known.as_ref().map(|known| &known.version),
        )
        .fetch_one(executor)
        .await?;
        if let Some(known) = known.filter(|known| known.version == row.version) {
            return Ok(known);
        }
        let record = row.record.optional_document("merge_requests", mr)?.map(Arc::new);
        let stored = StoredRecord { version: row.version, record };
        self.recent_records.keep(mr, stored.clone());
        Ok(stored)
    }

    pub async fn record(&self, mr: Uuid) -> Result<Option<Arc<MrRecord>>> {
        Ok(self.load_record(&self.pool, mr).await?.record)
    }

    /// The record with its repository. `None` if there is no such row, or it has no record.
    pub async fn record_with_repo(&self, mr: Uuid) -> Result<Option<(Arc<MrRecord>, Uuid)>> {
        let repo = sqlx::query_scalar!("select repo_id from merge_requests where id = $1", mr);
        let Some(repo) = repo.fetch_optional(&self.pool).await? else { return Ok(None) };
        Ok(self.record(mr).await?.map(|record| (record, repo)))
    }
}
