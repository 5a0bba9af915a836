//! `/runs`.

use askama::Template;
use sluice_model::run::{RunKind, RunStatus};
use sluice_server::HttpResult;
use sluice_server::input::PageFilter;
use sluice_store::api::{self, RunFilter, RunItem};
use strum::IntoEnumIterator;

use super::{PAGE_ROWS, repo_names};
use crate::layout::Page;
use crate::visit::Visit;

#[derive(Template)]
#[template(path = "runs.html")]
struct RunsPage {
    visit: Visit,
    repos: Vec<String>,
    kinds: Vec<String>,
    statuses: Vec<String>,
    page: api::Page<RunItem>,
}

pub async fn list(visit: Visit, PageFilter(mut filter): PageFilter<RunFilter>) -> HttpResult<Page> {
    filter.limit = filter.limit.or(PAGE_ROWS);
    filter.hides_discoveries = filter.kind.is_none() && filter.status.is_none();
    let page = visit.app.store.runs(&visit.viewer.visible_repos(), &filter).await?;
    let repos = repo_names(&visit, &filter.repo).await?;
    let kinds = RunKind::iter().map(|kind| kind.to_string()).collect();
    let statuses = RunStatus::iter().map(|status| status.to_string()).collect();
    Page::new("Runs", RunsPage { visit, repos, kinds, statuses, page })
}
