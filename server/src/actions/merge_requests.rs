//! One merge request, as its summary comment shows it.

use serde::Serialize;
use sluice_model::forge::Role;
use sluice_reconcile::comment::MrPage;
pub use sluice_reconcile::comment::ProjectRow;
use sluice_store::api::MrItem;
use utoipa::ToSchema;
use uuid::Uuid;

use crate::http::error::{HttpError, HttpResult};
use crate::summary_comment::with_summary_comment;
use crate::{App, Viewer};

#[derive(Debug, Serialize, ToSchema)]
pub struct MrDetail {
    #[serde(flatten)]
    pub mr: MrItem,
    /// The summary comment's `headline`, `totals`, `alerts` and `next` steps, as Markdown, and its
    /// `projects`. Each of those has a `name`, `stage`, `status`, `changes`, `monthly_cost`, `run`
    /// and `blockers`. Its `shared_changes` have `projects`, a `summary` and a `diff`.
    #[schema(value_type = Object)]
    pub summary: MrPage,
}

pub async fn detail(app: &App, viewer: &Viewer, repo: Uuid, number: i64) -> HttpResult<MrDetail> {
    viewer.need(Role::Reader, repo)?;
    let mr = app.store.merge_request(repo, number).await?.ok_or_else(HttpError::not_found)?;
    let record = app.store.record(mr.mr_id).await?.ok_or_else(HttpError::not_found)?;
    let forge = mr.forge.parse().map_err(|_| HttpError::not_found())?;
    let summary =
        with_summary_comment(app, (mr.mr_id, &record), (repo, forge), |it| it.page()).await?;
    Ok(MrDetail { mr, summary })
}
