//! Projects, and the versions of their managed states.

use serde::Serialize;
use sluice_model::state::StateKey;
use utoipa::ToSchema;
use uuid::Uuid;

use super::page::PageSize;
use super::runs::RunKindSchema;
use super::{Filter, Page, Stamp, VisibleRepos};
use crate::{Result, Store};

#[derive(Debug, Serialize, ToSchema)]
pub struct ProjectItem {
    pub id: Uuid,
    pub repo_id: Uuid,
    pub repo: String,
    pub name: String,
    pub dir: String,
    pub workspace: String,
    pub stage: Option<String>,
    pub pool: Option<String>,
    /// The engine that last applied the state, or else that of the project's latest plan, or else
    /// the engine that the project's files pin.
    pub engine: Option<String>,
    pub engine_version: Option<String>,
    /// The names of the projects that this project reads or depends on.
    pub needs: Vec<String>,
    /// Whether the default branch had the project when it was last read.
    pub on_default_branch: bool,
    pub has_managed_state: bool,
    /// The current version of the project's managed state.
    pub state_version: Option<i32>,
}

/// How many projects are on one release. Both names are `None` where the release is unknown.
pub struct ReleaseCount {
    pub engine: Option<String>,
    pub version: Option<String>,
    pub projects: i64,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct VersionItem {
    pub version: i32,
    pub serial: i64,
    pub created_at: Stamp,
    /// The run that wrote the version. It is null for an import or a restore.
    pub run: Option<Uuid>,
    #[schema(value_type = Option<RunKindSchema>)]
    pub run_kind: Option<String>,
    pub commit: Option<String>,
    pub merge_request_title: Option<String>,
    /// Who has imported or restored the version.
    pub stored_by: Option<String>,
    /// For a restore, the version that it has stored again.
    pub restored_from: Option<i32>,
    /// The reason that was given for a restore.
    pub reason: Option<String>,
}

impl Store {
    /// The filter `merge_request` selects the projects that have had a run in that merge request.
    pub async fn projects(
        &self,
        visible: &VisibleRepos,
        filter: &Filter,
    ) -> Result<Page<ProjectItem>> {
        let size = PageSize::new(filter.limit);
        let mut tx = self.begin_filtered().await?;
        let items = sqlx::query_as!(
            ProjectItem,
            r#"select id as "id!", repo_id as "repo_id!", repo as "repo!", name as "name!", dir as "dir!",
                   workspace as "workspace!", stage, pool, engine, engine_version, needs as "needs!",
                   on_default_branch as "on_default_branch!", has_managed_state as "has_managed_state!",
                   state_version
               from project_items p
               where not is_removed
                 and ($1::uuid[] is null or repo_id = any($1)) and ($2::uuid is null or id < $2)
                 and ($3::text is null or lower(repo) = lower($3)) and ($4::text is null or name = $4)
                 and ($5::bigint is null or exists (
                     select from runs u join merge_requests m on m.id = u.mr_id
                     where m.repo_id = p.repo_id and m.number = $5 and u.project = p.name
                 ))
               order by id desc limit $6"#,
            visible.as_deref(),
            filter.cursor,
            filter.repo,
            filter.project,
            filter.merge_request,
            size.rows_to_fetch(),
        )
        .fetch_all(&mut *tx)
        .await?;
        tx.commit().await?;
        Ok(size.page(items, |item| item.id, Ok))
    }

    /// All of the repository's projects, sorted by name.
    pub async fn projects_of(&self, repo: Uuid) -> Result<Vec<ProjectItem>> {
        Ok(sqlx::query_as!(
            ProjectItem,
            r#"select id as "id!", repo_id as "repo_id!", repo as "repo!", name as "name!", dir as "dir!",
                   workspace as "workspace!", stage, pool, engine, engine_version, needs as "needs!",
                   on_default_branch as "on_default_branch!", has_managed_state as "has_managed_state!",
                   state_version
               from project_items where repo_id = $1 and not is_removed order by name"#,
            repo,
        )
        .fetch_all(&self.pool)
        .await?)
    }

    pub async fn project(&self, id: Uuid) -> Result<Option<ProjectItem>> {
        Ok(sqlx::query_as!(
            ProjectItem,
            r#"select id as "id!", repo_id as "repo_id!", repo as "repo!", name as "name!", dir as "dir!",
                   workspace as "workspace!", stage, pool, engine, engine_version, needs as "needs!",
                   on_default_branch as "on_default_branch!", has_managed_state as "has_managed_state!",
                   state_version
               from project_items where id = $1"#,
            id,
        )
        .fetch_optional(&self.pool)
        .await?)
    }

    /// How many of the default branches' projects are on each release, the most common release first.
    pub async fn release_counts(&self, visible: &VisibleRepos) -> Result<Vec<ReleaseCount>> {
        Ok(sqlx::query_as!(
            ReleaseCount,
            r#"select engine, engine_version as version, count(*) as "projects!" from project_items
               where on_default_branch and ($1::uuid[] is null or repo_id = any($1))
               group by engine, engine_version order by engine is null, count(*) desc, engine, engine_version"#,
            visible.as_deref(),
        )
        .fetch_all(&self.pool)
        .await?)
    }

    pub async fn state_of(&self, project: Uuid) -> Result<Option<StateKey>> {
        let key = sqlx::query_scalar!(
            "select key from projects p join states s on s.id = p.state_id where p.id = $1",
            project,
        )
        .fetch_optional(&self.pool)
        .await?;
        Ok(key.map(StateKey::from_stored))
    }

    /// The state's versions below the version `before`, newest first.
    pub async fn state_versions(
        &self,
        state: &StateKey,
        before: Option<i32>,
        limit: i64,
    ) -> Result<Vec<VersionItem>> {
        Ok(sqlx::query_as!(
            VersionItem,
            r#"select v.version as "version!", v.serial as "serial!", v.created_at as "created_at!",
                   u.id as "run?", u.kind as "run_kind?", u.commit as "commit?",
                   m.title as "merge_request_title?", v.stored_by, v.restored_from, v.reason
               from state_versions v left join runs u on u.id = v.run_id
               left join merge_requests m on m.id = u.mr_id
               where v.state_id = $1 and ($2::integer is null or v.version < $2)
               order by v.version desc limit $3"#,
            state.id(),
            before,
            limit,
        )
        .fetch_all(&self.pool)
        .await?)
    }
}
