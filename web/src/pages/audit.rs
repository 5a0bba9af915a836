//! `/audit`.

use askama::Template;
use sluice_server::HttpResult;
use sluice_server::actions::overview;
use sluice_server::input::PageFilter;
use sluice_store::api::{self, AuditFilter, AuditItem};

use super::{PAGE_ROWS, repo_names};
use crate::layout::Page;
use crate::visit::Visit;

#[derive(Template)]
#[template(path = "audit.html")]
struct AuditPage {
    visit: Visit,
    repos: Vec<String>,
    page: api::Page<AuditItem>,
}

pub async fn list(
    visit: Visit,
    PageFilter(mut filter): PageFilter<AuditFilter>,
) -> HttpResult<Page> {
    filter.limit = filter.limit.or(PAGE_ROWS);
    let page = overview::audit_log(&visit.app, &visit.viewer, &filter).await?;
    Page::new(
        "Audit log",
        AuditPage { repos: repo_names(&visit, &filter.repo).await?, page, visit },
    )
}
