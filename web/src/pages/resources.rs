//! `/resources`: the search for resources.

use askama::Template;
use sluice_server::HttpResult;
use sluice_server::input::PageFilter;
use sluice_store::api::{FoundResources, ResourceSearch};

use super::{PAGE_ROWS, repo_names};
use crate::layout::Page;
use crate::visit::Visit;

#[derive(Template)]
#[template(path = "resources.html")]
struct ResourcesPage {
    visit: Visit,
    repos: Vec<String>,
    found: FoundResources,
}

pub async fn find(
    visit: Visit,
    PageFilter(mut search): PageFilter<ResourceSearch>,
) -> HttpResult<Page> {
    search.limit = search.limit.or(PAGE_ROWS);
    let found = visit.app.store.find_resources(&visit.viewer.visible_repos(), &search).await?;
    let repos = repo_names(&visit, &search.repo).await?;
    Ok(Page::new("Resources", ResourcesPage { visit, repos, found })?.live(false))
}
