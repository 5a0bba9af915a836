//! `/locks`.

use askama::Template;
use axum::response::Response;
use sluice_server::HttpResult;
use sluice_server::actions::locks::{self, Unlock};
use sluice_server::input::{At, PageFilter};
use sluice_store::api::{self, Filter, LockItem};
use uuid::Uuid;

use super::{PAGE_ROWS, repo_names};
use crate::layout::Page;
use crate::visit::{SubmittedForm, Visit};

#[derive(Template)]
#[template(path = "locks.html")]
struct LocksPage {
    visit: Visit,
    repos: Vec<String>,
    page: api::Page<LockItem>,
}

pub async fn list(visit: Visit, PageFilter(mut filter): PageFilter<Filter>) -> HttpResult<Page> {
    filter.limit = filter.limit.or(PAGE_ROWS);
    let page = visit.app.store.locks(&visit.viewer.visible_repos(), &filter).await?;
    Page::new("Locks", LocksPage { repos: repo_names(&visit, &filter.repo).await?, page, visit })
}

pub async fn unlock(
    At(id): At<Uuid>,
    SubmittedForm(visit, unlock): SubmittedForm<Unlock>,
) -> HttpResult<Response> {
    let done = locks::unlock(&visit.app, &visit.viewer, id, &unlock).await?;
    Ok(visit.done(&visit.keeping_query("/locks"), done))
}
