//! The list of runs, and the facts of one run.

use std::borrow::Cow;
use std::num::NonZeroU16;

use chrono::{NaiveDate, NaiveTime};
use serde::{Deserialize, Serialize};
use sluice_model::run::{RunKind, RunStatus};
use strum::IntoEnumIterator;
use utoipa::openapi::{ObjectBuilder, RefOr, Schema, Type};
use utoipa::{IntoParams, PartialSchema, ToSchema};
use uuid::Uuid;

use super::page::PageSize;
use super::{MrItem, Page, Stamp, VisibleRepos};
use crate::db::codec::{RawJson, variant};
use crate::{Result, Store};

/// Defines a type that describes an enum of `sluice-model` to OpenAPI, which that crate does not use.
macro_rules! enum_schema {
    ($schema:ident for $enum:ident) => {
        pub(super) struct $schema;

        impl PartialSchema for $schema {
            fn schema() -> RefOr<Schema> {
                let names = $enum::iter().map($enum::as_str);
                ObjectBuilder::new().schema_type(Type::String).enum_values(Some(names)).into()
            }
        }

        impl ToSchema for $schema {
            fn name() -> Cow<'static, str> {
                stringify!($enum).into()
            }
        }
    };
}

enum_schema!(RunKindSchema for RunKind);
enum_schema!(RunStatusSchema for RunStatus);

#[derive(Clone, Debug, Default, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct RunFilter {
    /// The repository, as `owner/name`.
    pub repo: Option<String>,
    /// A project's whole name.
    pub project: Option<String>,
    /// Text that the project's name contains, in any case.
    pub q: Option<String>,
    pub merge_request: Option<i64>,
    /// The first day, in UTC.
    #[param(value_type = Option<String>, format = Date)]
    pub from: Option<NaiveDate>,
    /// The last day, in UTC.
    #[param(value_type = Option<String>, format = Date)]
    pub to: Option<NaiveDate>,
    #[param(value_type = Option<RunKindSchema>, example = "apply")]
    pub kind: Option<RunKind>,
    #[param(value_type = Option<RunStatusSchema>, example = "failed")]
    pub status: Option<RunStatus>,
    /// The `next` of the previous page.
    pub cursor: Option<Uuid>,
    /// The size of a page: 100 by default, and at most 1,000.
    #[param(value_type = Option<u16>, minimum = 1)]
    pub limit: Option<NonZeroU16>,
    /// Whether to leave out the searches for projects, except those that have failed.
    #[serde(skip)]
    #[param(ignore)]
    pub hides_discoveries: bool,
}

/// The lowest id that a run of `day` can have. An id starts with the time at which it was made.
fn first_id_of(day: NaiveDate) -> Uuid {
    let milliseconds = day.and_time(NaiveTime::MIN).and_utc().timestamp_millis();
    Uuid::from_u128((milliseconds.clamp(0, (1 << 48) - 1) as u128) << 80)
}

/// How many resources a plan adds, changes and destroys.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Counts {
    pub add: u32,
    pub change: u32,
    pub destroy: u32,
}

#[derive(Debug, Serialize, ToSchema)]
pub struct RunItem {
    pub id: Uuid,
    #[serde(flatten)]
    pub mr: MrItem,
    pub project: Option<String>,
    /// What the run does. A later release may add kinds.
    #[schema(value_type = RunKindSchema)]
    pub kind: RunKind,
    #[schema(value_type = RunStatusSchema)]
    pub status: RunStatus,
    pub commit: String,
    pub engine: Option<String>,
    pub engine_version: Option<String>,
    pub pool: String,
    pub worker: Option<String>,
    /// The login of whoever asked for the run, or `Sluice`. It is null for a run of an older release.
    pub asked_by: Option<String>,
    /// The login of whoever asked the run to stop.
    pub cancelled_by: Option<String>,
    /// What a waiting run waits for, such as the production queue or the end of a freeze.
    pub waits_for: Option<String>,
    /// Why a postponed run is back in the queue.
    pub put_off_because: Option<String>,
    pub created_at: Stamp,
    pub started_at: Option<Stamp>,
    pub finished_at: Option<Stamp>,
    pub changes: Option<Counts>,
    /// Whether the run's plan does anything, if only to an output.
    pub has_changes: Option<bool>,
}

impl RunItem {
    pub fn has_ended(&self) -> bool {
        !matches!(self.status, RunStatus::Waiting | RunStatus::Queued | RunStatus::Running)
    }
}

struct RunRow {
    id: Uuid,
    mr: MrItem,
    project: Option<String>,
    kind: String,
    status: String,
    commit: String,
    engine: Option<String>,
    engine_version: Option<String>,
    pool: String,
    worker: Option<String>,
    asked_by: Option<String>,
    cancelled_by: Option<String>,
    delay_reason: Option<String>,
    created_at: Stamp,
    started_at: Option<Stamp>,
    finished_at: Option<Stamp>,
    changes: RawJson,
}

impl RunRow {
    fn read(self) -> Result<RunItem> {
        let status = variant(&self.status, "runs", self.id)?;
        let changes: Option<serde_json::Map<String, serde_json::Value>> =
            self.changes.value("runs", self.id)?;
        Ok(RunItem {
            id: self.id,
            mr: self.mr,
            project: self.project,
            kind: variant(&self.kind, "runs", self.id)?,
            status,
            commit: self.commit,
            engine: self.engine,
            engine_version: self.engine_version,
            pool: self.pool,
            worker: self.worker,
            asked_by: self.asked_by,
            cancelled_by: self.cancelled_by,
            waits_for: self.delay_reason.clone().filter(|_| status == RunStatus::Waiting),
            put_off_because: self.delay_reason.filter(|_| status == RunStatus::Queued),
            created_at: self.created_at,
            started_at: self.started_at,
            finished_at: self.finished_at,
            changes: self.changes.value("runs", self.id)?,
            has_changes: changes.map(|counts| counts.values().any(|count| *count != 0)),
        })
    }
}

/// All that is known of one run.
#[derive(Debug, Serialize, ToSchema)]
pub struct RunFacts {
    #[serde(flatten)]
    pub item: RunItem,
    pub project_id: Option<Uuid>,
    /// For an apply, the run that made its plan.
    pub plan_run: Option<Uuid>,
    /// The number of the run's latest attempt. Each attempt has a log of its own.
    pub attempt: i32,
    pub log_bytes: i64,
    /// The last step that a switchover has reached.
    pub step: Option<String>,
    pub has_backup: bool,
    /// Whether the log redacts values, whose full text admins can read.
    pub has_unredacted: bool,
    pub stop_requested: bool,
    /// When the run was allowed to start changing infrastructure.
    pub begun_at: Option<Stamp>,
    /// When the run's plan appeared in the merge request.
    pub shown_at: Option<Stamp>,
    /// Why Sluice has dropped an apply that was accepted, with backticks around code.
    pub drop_reason: Option<String>,
}

/// The runs of the same project and merge request that a plan's page links to.
pub struct RelatedRuns {
    /// The last plan before it that succeeded.
    pub previous_plan: Option<Uuid>,
    /// The latest plan, if that is a later one.
    pub later_plan: Option<Uuid>,
    /// The apply that has begun to carry it out.
    pub apply: Option<Uuid>,
}

impl Store {
    pub async fn runs(&self, visible: &VisibleRepos, filter: &RunFilter) -> Result<Page<RunItem>> {
        let size = PageSize::new(filter.limit);
        let after_last_day = filter.to.and_then(|day| day.succ_opt()).map(first_id_of);
        let before = filter.cursor.into_iter().chain(after_last_day).min();
        let mut tx = self.begin_filtered().await?;
        // A page is the newest runs of each repository, merged, so that each filter has an index.
        // The index has a project's first 200 characters, and only a longer name is compared in
        // full. Otherwise the planner takes the two tests as independent, expects almost no rows,
        // and sorts all of the project's runs.
        let rows = sqlx::query_as!(
            RunRow,
            r#"select id, project, kind, status, commit, pool, worker, asked_by, cancelled_by, delay_reason,
                   (select to_json(m) from merge_request_items m where m.mr_id = runs.mr_id) as "mr!: MrItem",
                   release ->> 'engine' as engine, release ->> 'version' as engine_version,
                   created_at, started_at as "started_at: Stamp", finished_at as "finished_at: Stamp",
                   changes as "changes!: RawJson"
               from runs where id = any(array(
                   select u.id from repos r cross join lateral (
                       select $4::text as name where $9::text is null
                       union all
                       select name from projects
                       where repo_id = r.id and strpos(lower(name), lower($9)) > 0 and ($4 is null or name = $4)
                   ) p cross join lateral (
                       select id from runs
                       where repo_id = r.id and ($2::uuid is null or id < $2) and ($10::uuid is null or id >= $10)
                         and (not $11 or kind <> 'discover' or status = 'failed')
                         and (coalesce($4, $9) is null or (left(project, 200) = left(p.name, 200)
                             and (length(p.name) < 200 or project = p.name)))
                         and ($5::bigint is null
                             or mr_id = (select id from merge_requests where repo_id = r.id and number = $5))
                         and ($6::text is null or kind = $6) and ($7::text is null or status = $7)
                       order by id desc limit $8
                   ) u
                   where ($1::uuid[] is null or r.id = any($1))
                     and ($3::text is null or lower(r.path) = lower($3))
                   order by u.id desc limit $8
               )) order by id desc"#,
            visible.as_deref(),
            before,
            filter.repo,
            filter.project,
            filter.merge_request,
            filter.kind.map(RunKind::as_str),
            filter.status.map(RunStatus::as_str),
            size.rows_to_fetch(),
            filter.q,
            filter.from.map(first_id_of),
            filter.hides_discoveries,
        )
        .fetch_all(&mut *tx)
        .await?;
        tx.commit().await?;
        Ok(size.page(rows, |row| row.id, RunRow::read))
    }

    pub async fn run(&self, id: Uuid) -> Result<Option<RunFacts>> {
        let row = sqlx::query_as!(
            RunRow,
            r#"select id, project, kind, status, commit, pool, worker, asked_by, cancelled_by, delay_reason,
                   (select to_json(m) from merge_request_items m where m.mr_id = runs.mr_id) as "mr!: MrItem",
                   release ->> 'engine' as engine, release ->> 'version' as engine_version,
                   created_at, started_at as "started_at: Stamp", finished_at as "finished_at: Stamp",
                   changes as "changes!: RawJson"
               from runs where id = $1"#,
            id,
        )
        .fetch_optional(&self.pool)
        .await?;
        let Some(row) = row else { return Ok(None) };
        // The log's length is read after the status, so a run that shows as ended has its whole log.
        let facts = sqlx::query!(
            r#"select plan_run, attempt, log_bytes, step, stop_requested, drop_reason,
                   begun_at as "begun_at: Stamp", shown_at as "shown_at: Stamp",
                   sealed_unredacted is not null as "has_unredacted!",
                   exists (select from switchovers where run_id = u.id) as "has_backup!", (
                       select id from projects
                       where repo_id = u.repo_id and name_digest = sha256(convert_to(u.project, 'UTF8'))
                   ) as project_id
               from runs u where id = $1"#,
            id,
        )
        .fetch_one(&self.pool)
        .await?;
        Ok(Some(RunFacts {
            item: row.read()?,
            project_id: facts.project_id,
            plan_run: facts.plan_run,
            attempt: facts.attempt,
            log_bytes: facts.log_bytes,
            step: facts.step,
            has_backup: facts.has_backup,
            has_unredacted: facts.has_unredacted,
            stop_requested: facts.stop_requested,
            begun_at: facts.begun_at,
            shown_at: facts.shown_at,
            drop_reason: facts.drop_reason,
        }))
    }

    pub async fn runs_related_to(&self, plan: &RunItem) -> Result<RelatedRuns> {
        Ok(sqlx::query_as!(
            RelatedRuns,
            "with own as (select id, kind, status, plan_run, begun_at from runs where mr_id = $2 and project = $3),
                 plans as (select id, status from own where kind in ('plan', 'preview'))
             select (select id from plans where id < $1 and status = 'succeeded' order by id desc limit 1) as previous_plan,
                 (select id from plans where id > $1 and status not in ('cancelled', 'superseded')
                  order by id desc limit 1) as later_plan,
                 (select id from own where plan_run = $1 and begun_at is not null and status <> 'superseded'
                  limit 1) as apply",
            plan.id,
            plan.mr.mr_id,
            plan.project,
        )
        .fetch_one(&self.pool)
        .await?)
    }

    /// The last run of a merge request that has begun to write `project`'s state, and has ended badly.
    pub async fn last_unsuccessful_write(
        &self,
        mr: Uuid,
        project: &str,
    ) -> Result<Option<RunItem>> {
        let run = sqlx::query_scalar!(
            "select id from runs
             where mr_id = $1 and project = $2 and begun_at is not null
               and status in ('failed', 'cancelled', 'interrupted')
             order by id desc limit 1",
            mr,
            project,
        );
        let Some(run) = run.fetch_optional(&self.pool).await? else { return Ok(None) };
        Ok(self.run(run).await?.map(|facts| facts.item))
    }
}
