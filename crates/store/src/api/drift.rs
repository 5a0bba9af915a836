//! What the checks of the default branch have found.

use serde::Serialize;
use utoipa::ToSchema;
use uuid::Uuid;

use super::{Counts, Stamp, VisibleRepos};
use crate::db::codec::{RawJson, readable};
use crate::{Result, Store};

/// The result of a project's last check. `pending` means that a change on the default branch is not
/// applied, and `failed` that the project could not be planned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema, sqlx::Type)]
#[serde(rename_all = "lowercase")]
#[sqlx(type_name = "text", rename_all = "lowercase")]
pub enum DriftStatus {
    Clean,
    Pending,
    Drifted,
    Failed,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct DriftItem {
    pub repo_id: Uuid,
    pub repo: String,
    pub project_id: Uuid,
    pub project: String,
    pub status: DriftStatus,
    /// What an apply of the default branch would do.
    pub changes: Option<Counts>,
    pub run: Uuid,
    /// When a check first had this same result.
    pub since: Stamp,
    pub checked_at: Stamp,
    /// The project's last apply, if it failed, was cancelled or was interrupted.
    pub unfinished_apply: Option<Uuid>,
}

/// Why the last check for drift has left a project out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, sqlx::Type)]
#[sqlx(type_name = "text", rename_all = "snake_case")]
pub enum DriftSkip {
    /// A merge request has applied the project or is about to, and is not merged.
    AppliedUnmerged,
    NeverApplied,
    TurnedOff,
}

pub struct SkippedProject {
    pub project_id: Uuid,
    pub why: DriftSkip,
}

struct DriftRow {
    repo_id: Uuid,
    repo: String,
    project_id: Uuid,
    project: String,
    status: DriftStatus,
    changes: RawJson,
    run: Uuid,
    since: Stamp,
    checked_at: Stamp,
    unfinished_apply: Option<Uuid>,
}

impl DriftRow {
    fn read(self) -> Result<DriftItem> {
        Ok(DriftItem {
            changes: self.changes.value("runs", self.run)?,
            repo_id: self.repo_id,
            repo: self.repo,
            project_id: self.project_id,
            project: self.project,
            status: self.status,
            run: self.run,
            since: self.since,
            checked_at: self.checked_at,
            unfinished_apply: self.unfinished_apply,
        })
    }
}

/// A repository whose projects cannot be found on its default branch, so that no push is checked.
#[derive(Debug, Serialize, ToSchema)]
pub struct FailedDiscovery {
    pub repo_id: Uuid,
    pub repo: String,
    pub run: Uuid,
}

impl Store {
    pub async fn failed_discoveries(
        &self,
        visible: &VisibleRepos,
        limit: i64,
    ) -> Result<Vec<FailedDiscovery>> {
        Ok(sqlx::query_as!(
            FailedDiscovery,
            r#"select r.id as "repo_id!", r.path as "repo!", last.id as "run!"
               from repos r join merge_requests m on m.repo_id = r.id and m.kind = 'default_branch', lateral (
                   select id from runs where mr_id = m.id and kind = 'discover' and status = 'failed'
                   order by id desc limit 1
               ) last
               where r.drift_has_failed and ($1::uuid[] is null or r.id = any($1))
               order by r.path limit $2"#,
            visible.as_deref(),
            limit,
        )
        .fetch_all(&self.pool)
        .await?)
    }

    /// The projects that have pending changes, have drifted or could not be checked, the latest first.
    pub async fn drifted(
        &self,
        visible: &VisibleRepos,
        limit: Option<i64>,
    ) -> Result<Vec<DriftItem>> {
        let rows = sqlx::query_as!(
            DriftRow,
            r#"select repo_id as "repo_id!", repo as "repo!", project_id as "project_id!",
                   project as "project!", status as "status!: DriftStatus", changes as "changes!: RawJson",
                   run as "run!", since as "since!", checked_at as "checked_at!", unfinished_apply
               from drift_items where status <> $1 and ($2::uuid[] is null or repo_id = any($2))
               order by since desc, project limit $3"#,
            DriftStatus::Clean as DriftStatus,
            visible.as_deref(),
            limit,
        )
        .fetch_all(&self.pool)
        .await?;
        Ok(readable(rows, DriftRow::read))
    }

    /// The projects that no check reaches, since their repository has a [`FailedDiscovery`]. Those
    /// that [`Self::drifted`] lists are left out.
    pub async fn unreached_by_checks(&self, visible: &VisibleRepos) -> Result<Vec<DriftItem>> {
        let failed = self.failed_discoveries(visible, i64::MAX).await?;
        let runs = Vec::from_iter(failed.iter().map(|it| it.run));
        let rows = sqlx::query_as!(
            DriftRow,
            r#"select r.id as "repo_id!", r.path as "repo!", p.id as "project_id!", p.name as "project!",
                   'failed' as "status!: DriftStatus", u.changes as "changes!: RawJson", u.id as "run!",
                   u.finished_at as "since!", u.finished_at as "checked_at!", null::uuid as unfinished_apply
               from runs u join repos r on r.id = u.repo_id join projects p on p.repo_id = r.id
               where u.id = any($1) and p.on_default_branch
                 and not exists (select from drift_items where project_id = p.id and status <> $2)
               order by r.path, p.name"#,
            &runs,
            DriftStatus::Clean as DriftStatus,
        )
        .fetch_all(&self.pool)
        .await?;
        Ok(readable(rows, DriftRow::read))
    }

    /// The last result of each of the repository's projects that has one.
    pub async fn drift_in(&self, repo: Uuid) -> Result<Vec<DriftItem>> {
        let rows = sqlx::query_as!(
            DriftRow,
            r#"select repo_id as "repo_id!", repo as "repo!", project_id as "project_id!",
                   project as "project!", status as "status!: DriftStatus", changes as "changes!: RawJson",
                   run as "run!", since as "since!", checked_at as "checked_at!", unfinished_apply
               from drift_items where repo_id = $1"#,
            repo,
        )
        .fetch_all(&self.pool)
        .await?;
        Ok(readable(rows, DriftRow::read))
    }

    pub async fn skipped_by_drift_check(&self, repo: Uuid) -> Result<Vec<SkippedProject>> {
        Ok(sqlx::query_as!(
            SkippedProject,
            r#"select id as project_id, drift_skip as "why!: DriftSkip" from projects
               where repo_id = $1 and drift_skip is not null"#,
            repo,
        )
        .fetch_all(&self.pool)
        .await?)
    }

    /// The checks of the default branch that wait or run, each with its project. The search for the
    /// projects has none.
    pub async fn checks_under_way(&self, repo: Uuid) -> Result<Vec<(Option<String>, Uuid)>> {
        let rows = sqlx::query!(
            "select u.project, u.id from runs u join merge_requests m on m.id = u.mr_id
             where u.repo_id = $1 and u.status in ('queued', 'running') and m.kind = 'default_branch'",
            repo,
        );
        Ok(rows.fetch_all(&self.pool).await?.into_iter().map(|row| (row.project, row.id)).collect())
    }
}
