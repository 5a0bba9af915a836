//! `/projects`, and one project's page.

use std::collections::HashMap;
use std::num::NonZeroU16;

use askama::Template;
use serde::Deserialize;
use sluice_model::forge::Role;
use sluice_server::HttpResult;
use sluice_server::actions::default_branch::{self, DashboardView};
use sluice_server::actions::drift::{RepoDrift, Verdict};
use sluice_server::actions::states::{self, ManagedState, Versions};
use sluice_server::input::{At, Params};
use sluice_store::api::{Filter, LockItem, ProjectItem, ReleaseCount, RunFilter, RunItem};
use uuid::Uuid;

use crate::display;
use crate::graph::{self, Graph};
use crate::layout::Page;
use crate::visit::Visit;

const PAGE_ROWS: usize = 100;

#[derive(Deserialize)]
pub struct ProjectFilter {
    repo: Option<String>,
    /// Text that a project's name must contain.
    q: Option<String>,
    /// The name at which the page starts.
    cursor: Option<String>,
}

/// One release's part of the bar. `start` and `width` are percentages.
struct EngineShare {
    release: String,
    projects: i64,
    start: f64,
    width: f64,
}

struct Row<'a> {
    project: &'a ProjectItem,
    readers: Vec<&'a str>,
    verdict: Verdict<'a>,
}

/// The names of the default branch's projects that read each project.
fn readers(projects: &[ProjectItem]) -> HashMap<&str, Vec<&str>> {
    let mut readers = HashMap::<_, Vec<_>>::new();
    for project in projects.iter().filter(|project| project.on_default_branch) {
        project
            .needs
            .iter()
            .for_each(|need| readers.entry(need.as_str()).or_default().push(&*project.name));
    }
    readers
}

#[derive(Template)]
#[template(path = "projects.html")]
struct ProjectsPage<'a> {
    visit: &'a Visit,
    shares: Vec<EngineShare>,
    repos: Vec<String>,
    repo: &'a str,
    repo_id: Option<Uuid>,
    graph: Graph<'a>,
    rows: Vec<Row<'a>>,
    next: Option<&'a str>,
}

pub async fn list(visit: Visit, Params(filter): Params<ProjectFilter>) -> HttpResult<Page> {
    let store = &visit.app.store;
    let visible_repos = visit.viewer.visible_repos();
    let spread = store.release_counts(&visible_repos).await?;
    let repos = store.repos(&visible_repos).await?;
    let total = spread.iter().map(|release| release.projects).sum::<i64>() as f64;
    let mut start = 0.0;
    let shares = spread.into_iter().map(|ReleaseCount { engine, version, projects }| {
        let width = projects as f64 * 100.0 / total;
        start += width;
        EngineShare {
            release: display::release(&engine, &version),
            projects,
            start: start - width,
            width,
        }
    });
    let repo =
        filter.repo.as_deref().or(repos.first().map(|first| &*first.repo)).unwrap_or_default();
    let (mut all, mut drift) = (Vec::new(), HashMap::new());
    for named in repos.iter().filter(|item| item.repo.eq_ignore_ascii_case(repo)) {
        all.extend(store.projects_of(named.id).await?);
        drift.insert(named.id, RepoDrift::of(&visit.app, &visit.viewer, named.id).await?);
    }
    all.sort_by(|a, b| a.name.cmp(&b.name));
    let search = filter.q.unwrap_or_default().to_lowercase();
    let is_found = |project: &ProjectItem| project.name.to_lowercase().contains(&search);
    let mut readers = readers(&all);
    let mut rest = all
        .iter()
        .filter(|project| is_found(project))
        .skip_while(|project| filter.cursor.as_ref().is_some_and(|first| project.name < *first));
    let projects = ProjectsPage {
        visit: &visit,
        shares: shares.collect(),
        repos: super::repo_names(&visit, &filter.repo).await?,
        repo,
        repo_id: all.first().map(|project| project.repo_id),
        graph: graph::draw(&all, (!search.is_empty()).then_some(&is_found)),
        rows: Vec::from_iter(rest.by_ref().take(PAGE_ROWS).map(|project| Row {
            project,
            readers: readers.remove(&*project.name).unwrap_or_default(),
            verdict: drift[&project.repo_id].verdict(project),
        })),
        next: rest.next().map(|project| &*project.name),
    };
    Page::new("Projects", projects)
}

#[derive(Deserialize)]
pub struct History {
    cursor: Option<i32>,
}

#[derive(Template)]
#[template(path = "project.html")]
struct ProjectPage<'a> {
    visit: &'a Visit,
    project: &'a ProjectItem,
    graph: Graph<'a>,
    readers: Vec<&'a str>,
    lock: Option<LockItem>,
    verdict: Verdict<'a>,
    request: Option<DashboardView>,
    runs: Vec<RunItem>,
    versions: Option<Versions>,
}

pub async fn show(
    visit: Visit,
    At(id): At<Uuid>,
    Params(History { cursor }): Params<History>,
) -> HttpResult<Page> {
    let (app, viewer) = (&visit.app, &visit.viewer);
    let project = &states::project(app, viewer, id, Role::Reader).await?;
    let visible_repos = Some(vec![project.repo_id]);
    let name = Some(project.name.clone());
    let all = app.store.projects_of(project.repo_id).await?;
    let versions = if project.has_managed_state {
        Some(ManagedState::of(app, viewer, id, Role::Reader).await?.versions(app, cursor).await?)
    } else {
        None
    };
    let lock = app
        .store
        .locks(&visible_repos, &Filter { project: name.clone(), ..Filter::default() })
        .await?
        .items
        .pop();
    let runs = app
        .store
        .runs(
            &visible_repos,
            &RunFilter { project: name, limit: NonZeroU16::new(8), ..RunFilter::default() },
        )
        .await?
        .items;
    let drift = RepoDrift::of(app, viewer, project.repo_id).await?;
    Page::new(
        &project.name,
        ProjectPage {
            visit: &visit,
            project,
            graph: graph::draw(&all, Some(&|other| other.id == id)),
            readers: readers(&all).remove(&*project.name).unwrap_or_default(),
            lock,
            verdict: drift.verdict(project),
            request: default_branch::view(app, id).await?,
            runs,
            versions,
        },
    )
}
