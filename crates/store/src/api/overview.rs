//! Repositories, merge requests that need attention, production queues and switchovers.

use std::collections::HashMap;

use serde::Serialize;
use sluice_model::switchover::SwitchoverStep;
use sluice_reconcile::MrRecord;
use sluice_reconcile::attention::Attention;
use sluice_reconcile::production_queue::ProductionQueue;
use utoipa::ToSchema;
use uuid::Uuid;

use super::{MrItem, Stamp, VisibleRepos};
use crate::db::codec::{RawJson, readable};
use crate::merge_requests::production_queue;
use crate::{Result, Store};

#[derive(Clone, Debug, Serialize, ToSchema)]
pub struct RepoItem {
    pub id: Uuid,
    pub repo: String,
    pub forge: String,
    pub host: String,
}

/// A merge request that needs attention.
#[derive(Debug, Serialize, ToSchema)]
#[schema(as = ConcernItem)]
pub struct AttentionItem {
    #[serde(flatten)]
    pub mr: MrItem,
    /// Why the merge request needs attention: `kind`, `projects`, `more_projects`, `run` and,
    /// as Markdown, the `reason` or the next steps that the summary comment gives.
    #[schema(value_type = Object)]
    pub concern: Attention,
    pub since: Stamp,
}

#[derive(Debug)]
pub struct ProductionQueueItem {
    pub repo: RepoItem,
    pub queue: ProductionQueue,
}

/// A merge request with a switchover under way.
pub struct SwitchoverItem {
    pub mr: MrItem,
    pub record: MrRecord,
    /// The last step of each switchover, by run.
    pub steps: HashMap<Uuid, SwitchoverStep>,
}

impl Store {
    /// The repositories, sorted by name.
    pub async fn repos(&self, visible: &VisibleRepos) -> Result<Vec<RepoItem>> {
        Ok(sqlx::query_as!(
            RepoItem,
            "select id, path as repo, forge, host from repos
             where $1::uuid[] is null or id = any($1) order by path",
            visible.as_deref(),
        )
        .fetch_all(&self.pool)
        .await?)
    }

    /// The merge requests that need attention: the most urgent first, and among equals the latest.
    pub async fn needing_attention(
        &self,
        visible: &VisibleRepos,
        limit: i64,
    ) -> Result<Vec<AttentionItem>> {
        let rows = sqlx::query!(
            r#"select to_json(i) as "mr!: MrItem", m.attention as "attention!: RawJson",
                   m.attention_since as "since!"
               from merge_requests m join merge_request_items i on i.mr_id = m.id
               where attention_rank is not null and ($1::uuid[] is null or m.repo_id = any($1))
               order by attention_rank, attention_since desc limit $2"#,
            visible.as_deref(),
            limit,
        )
        .fetch_all(&self.pool)
        .await?;
        Ok(readable(rows, |row| {
            let attention = row.attention.document("merge_requests", row.mr.mr_id)?;
            Ok(AttentionItem { mr: row.mr, concern: attention, since: row.since.into() })
        }))
    }

    /// How many merge requests need attention, and how many projects have a check that is not clean.
    pub async fn count_needing_attention(&self, visible: &VisibleRepos) -> Result<(i64, i64)> {
        let row = sqlx::query!(
            r#"select (select count(*) from merge_requests
                       where attention_rank is not null and ($1::uuid[] is null or repo_id = any($1))) as "mrs!",
                   (select count(*) from drift_items
                    where status <> 'clean' and ($1::uuid[] is null or repo_id = any($1))) as "projects!""#,
            visible.as_deref(),
        )
        .fetch_one(&self.pool)
        .await?;
        Ok((row.mrs, row.projects))
    }

    pub async fn merge_request(&self, repo: Uuid, number: i64) -> Result<Option<MrItem>> {
        Ok(sqlx::query_scalar!(
            r#"select to_json(m) as "mr!: MrItem" from merge_request_items m
               where repo_id = $1 and merge_request = $2"#,
            repo,
            number,
        )
        .fetch_optional(&self.pool)
        .await?)
    }

    /// Each repository's production queue, sorted by the repository's name.
    pub async fn production_queues(
        &self,
        visible: &VisibleRepos,
    ) -> Result<Vec<ProductionQueueItem>> {
        let rows = sqlx::query!(
            r#"select r.id as "id!", r.path as "path!", r.forge as "forge!", r.host as "host!",
                   q.queue as "queue?: RawJson"
               from repos r left join production_queues q on q.repo_id = r.id
               where $1::uuid[] is null or r.id = any($1) order by r.path"#,
            visible.as_deref(),
        )
        .fetch_all(&self.pool)
        .await?;
        let items = rows.into_iter().map(|row| {
            let queue = match row.queue {
                Some(stored) => stored
                    .document("production_queues", row.id)
                    .unwrap_or_else(|_| production_queue::stand_in()),
                None => ProductionQueue::default(),
            };
            let repo = RepoItem { id: row.id, repo: row.path, forge: row.forge, host: row.host };
            ProductionQueueItem { repo, queue }
        });
        Ok(items.collect())
    }

    pub async fn merge_requests(&self, ids: &[Uuid]) -> Result<HashMap<Uuid, MrItem>> {
        let items = sqlx::query_scalar!(
            r#"select to_json(m) as "mr!: MrItem" from merge_request_items m where mr_id = any($1)"#,
            ids,
        )
        .fetch_all(&self.pool)
        .await?;
        Ok(items.into_iter().map(|item| (item.mr_id, item)).collect())
    }

    /// The merge requests with a switchover under way, the newest first.
    pub async fn switchovers(
        &self,
        visible: &VisibleRepos,
        limit: i64,
    ) -> Result<Vec<SwitchoverItem>> {
        let rows = sqlx::query!(
            r#"select to_json(i) as "mr!: MrItem", m.record as "record!: RawJson"
               from merge_requests m join merge_request_items i on i.mr_id = m.id
               where is_switching and ($1::uuid[] is null or m.repo_id = any($1))
               order by m.id desc limit $2"#,
            visible.as_deref(),
            limit,
        )
        .fetch_all(&self.pool)
        .await?;
        let mut items = readable(rows, |row| {
            let record = row.record.document("merge_requests", row.mr.mr_id)?;
            Ok(SwitchoverItem { mr: row.mr, record, steps: HashMap::new() })
        });
        for item in &mut items {
            item.steps = self.switchover_steps(item.mr.mr_id).await?;
        }
        Ok(items)
    }
}
