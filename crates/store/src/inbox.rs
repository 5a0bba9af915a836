//! What has happened to a merge request and awaits its conductor.

use serde::{Deserialize, Serialize};
use sluice_conversation::News;
use sluice_conversation::errand::Errand;
use sluice_model::Time;
use sluice_model::forge::{Comment, MergeRequest, Sha};
use sqlx::PgExecutor;
use uuid::Uuid;

use crate::codec::json;
use crate::{RepoRecord, Result, Store};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// Something may have changed; the forge knows what.
    Changed {
        head: Option<Sha>,
    },
    Comment {
        comment: Comment,
        polled: bool,
    },
    TargetMoved {
        tip: Option<Sha>,
    },
    RunEnded {
        run: Uuid,
    },
    News(News),
    /// With the merge request as the request found it, or what stands in for one.
    Errand {
        errand: Errand,
        mr: Box<MergeRequest>,
    },
}

#[derive(Clone, Debug)]
pub struct Received {
    pub event: Event,
    pub at: Time,
}

/// `event` is `None` to remember `dedupe` alone.
async fn insert(
    executor: impl PgExecutor<'_>,
    mr: Uuid,
    dedupe: Option<&str>,
    event: Option<&Event>,
) -> Result<()> {
    sqlx::query(
        "with added as (
             insert into inbox (mr_id, dedupe, event) values ($1, $2, $3::json)
             on conflict do nothing returning event
         )
         select pg_notify('sluice_inbox', '') from added where event is not null",
    )
    .bind(mr)
    .bind(dedupe)
    .bind(event.map(json).transpose()?)
    .execute(executor)
    .await?;
    Ok(())
}

/// For an event that Sluice itself causes, in the transaction that causes it.
pub(crate) async fn post(executor: impl PgExecutor<'_>, mr: Uuid, event: &Event) -> Result<()> {
    insert(executor, mr, None, Some(event)).await
}

impl Store {
    /// Stores `event` unless this merge request has had `dedupe` before. With no event, only
    /// remembers `dedupe`.
    pub async fn receive(
        &self,
        repo: &RepoRecord,
        number: u64,
        dedupe: Option<&str>,
        event: Option<&Event>,
    ) -> Result<()> {
        let mr: Uuid = sqlx::query_scalar(
            "with known as (
                 select id from merge_requests where repo_id = $1 and number = $2
             ), written as (
                 insert into merge_requests (id, repo_id, number)
                 select $3, $1, $2 where not exists (select from known)
                 on conflict (repo_id, number) do update set number = excluded.number
                 returning id
             )
             select id from known union all select id from written",
        )
        .bind(repo.id)
        .bind(number.cast_signed())
        .bind(Uuid::now_v7())
        .fetch_one(&self.pool)
        .await?;
        insert(&self.pool, mr, dedupe, event).await
    }

    /// Of the repository's open merge requests.
    pub async fn target_branches(&self, repo: &RepoRecord) -> Result<Vec<String>> {
        Ok(sqlx::query_scalar(
            "select distinct target_branch from merge_requests where repo_id = $1 and is_open",
        )
        .bind(repo.id)
        .fetch_all(&self.pool)
        .await?)
    }

    /// Tells every open merge request into `branch`.
    pub async fn receive_push(
        &self,
        repo: &RepoRecord,
        branch: &str,
        tip: Option<Sha>,
        dedupe: Option<&str>,
    ) -> Result<()> {
        sqlx::query(
            "with added as (
                 insert into inbox (mr_id, dedupe, event)
                 select id, $3, $4::json from merge_requests
                 where repo_id = $1 and target_branch = $2 and is_open
                 on conflict do nothing returning id
             )
             select pg_notify('sluice_inbox', '') where exists (select from added)",
        )
        .bind(repo.id)
        .bind(branch)
        .bind(dedupe)
        .bind(json(&Event::TargetMoved { tip })?)
        .execute(&self.pool)
        .await?;
        Ok(())
    }
}
