//! A merge request's way through the database.
//!
//! Events arrive in the [`inbox`]. The reconciler reads those that are [`pending`], and asks the
//! forge what it needs to know. Then, in one [`reconciliation`], it loads the [`context`], changes
//! the record, and stores the effects. Messages for the forge leave through the [`outbox`].

pub(crate) mod context;
pub(crate) mod inbox;
pub(crate) mod locks;
pub(crate) mod outbox;
pub(crate) mod pending;
pub(crate) mod production_queue;
pub(crate) mod reconciliation;
pub(crate) mod records;
mod unmerged;
mod working_trees;

use sluice_reconcile::api_request;
use uuid::Uuid;

use crate::db::codec::without_nul;
use crate::{RepoRecord, Result, Store};

/// What a row of `merge_requests` stands for. Runs, locks and events all belong to such a row.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RowKind {
    MergeRequest {
        number: u64,
    },
    /// A commit with no merge request: from Atlantis's API, the dashboard or a working tree.
    BareCommit,
    /// The discoveries and the checks for drift of the default branch. This row has no record.
    DefaultBranch,
}

impl RowKind {
    /// The table's constraint gives a number to each merge request, and to nothing else.
    fn of_columns(kind: &str, number: Option<i64>) -> Self {
        match number {
            Some(number) => Self::MergeRequest { number: number.cast_unsigned() },
            None if kind == "default_branch" => Self::DefaultBranch,
            None => Self::BareCommit,
        }
    }

    pub fn number(self) -> Option<u64> {
        match self {
            Self::MergeRequest { number } => Some(number),
            Self::BareCommit | Self::DefaultBranch => None,
        }
    }
}

impl Store {
    /// Adds a row for an API request that names no merge request, and returns its id.
    pub async fn add_api_request(&self, repo: &RepoRecord, title: &str, url: &str) -> Result<Uuid> {
        Ok(sqlx::query_scalar!(
            "insert into merge_requests (id, repo_id, kind, title, url, author)
             values ($1, $2, 'api_request', $3, $4, $5) returning id",
            Uuid::now_v7(),
            repo.id,
            without_nul(title),
            url,
            api_request::ACTOR,
        )
        .fetch_one(&self.pool)
        .await?)
    }

    /// The id of the row under which a project is applied on the dashboard, if it has one.
    pub async fn dashboard_row(&self, project: Uuid) -> Result<Option<Uuid>> {
        let row =
            sqlx::query_scalar!("select id from merge_requests where project_id = $1", project);
        Ok(row.fetch_optional(&self.pool).await?)
    }

    /// Finds or adds that row.
    pub async fn upsert_dashboard_row(&self, repo: Uuid, project: Uuid, url: &str) -> Result<Uuid> {
        Ok(sqlx::query_scalar!(
            "insert into merge_requests (id, repo_id, kind, project_id, title, url)
             values ($1, $2, 'dashboard', $3, 'The default branch, from the dashboard', $4)
             on conflict (project_id) do update set url = excluded.url
             returning id",
            Uuid::now_v7(),
            repo,
            project,
            url,
        )
        .fetch_one(&self.pool)
        .await?)
    }

    /// Finds or adds the merge request's row, and returns its id.
    pub async fn upsert_merge_request(&self, repo: &RepoRecord, number: u64) -> Result<Uuid> {
        Ok(sqlx::query_scalar!(
            r#"with known as (
                   select id from merge_requests where repo_id = $1 and number = $2
               ), written as (
                   insert into merge_requests (id, repo_id, number)
                   select $3, $1, $2 where not exists (select from known)
                   on conflict (repo_id, number) do update set number = excluded.number
                   returning id
               )
               select id as "id!" from known union all select id from written"#,
            repo.id,
            number.cast_signed(),
            Uuid::now_v7(),
        )
        .fetch_one(&self.pool)
        .await?)
    }

    /// The branches that the repository's open merge requests target.
    pub async fn target_branches(&self, repo: &RepoRecord) -> Result<Vec<String>> {
        Ok(sqlx::query_scalar!(
            r#"select distinct target_branch as "branch!" from merge_requests where repo_id = $1 and is_open"#,
            repo.id,
        )
        .fetch_all(&self.pool)
        .await?)
    }
}
