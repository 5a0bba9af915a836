//! `/projects`, and one project's page.

use std::num::NonZeroU16;

use askama::Template;
use axum::response::Response;
use serde::Deserialize;
use sluice_model::forge::Role;
use sluice_server::HttpResult;
use sluice_server::actions::drift;
use sluice_server::actions::states::{self, ManagedState, Versions};
use sluice_server::input::{At, Params};
use sluice_store::listing::{DriftItem, Filter, LockItem, ProjectItem, RunFilter, RunItem};
use uuid::Uuid;

use crate::frame::Page;
use crate::graph::{self, Graph};
use crate::visit::{Button, Sent, Visit};
use crate::words;

const ROWS: usize = 100;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Choice {
    repo: Option<String>,
    /// Part of a name.
    q: Option<String>,
    /// The name at which the page starts.
    cursor: Option<String>,
}

/// One release's part of the bar, in hundredths.
struct Share {
    release: String,
    projects: i64,
    start: f64,
    width: f64,
}

#[derive(Template)]
#[template(path = "projects.html")]
struct Projects<'a> {
    visit: &'a Visit,
    shares: Vec<Share>,
    repos: Vec<String>,
    repo: &'a str,
    repo_id: Option<Uuid>,
    graph: Option<Graph<'a>>,
    has_needs: bool,
    rows: Vec<&'a ProjectItem>,
    next: Option<&'a str>,
}

pub async fn list(visit: Visit, Params(choice): Params<Choice>) -> HttpResult<Page> {
    let (store, sight) = (&visit.app.store, visit.viewer.sight());
    let (spread, repos) = (store.engine_spread(&sight).await?, store.repos(&sight).await?);
    let (total, mut start) = (spread.iter().map(|it| it.2).sum::<i64>() as f64, 0.0);
    let shares = spread.into_iter().map(|(engine, version, projects)| {
        let width = projects as f64 * 100.0 / total;
        start += width;
        Share { release: words::release(&engine, &version), projects, start: start - width, width }
    });
    let repo = choice.repo.as_deref().or(repos.first().map(|it| &*it.repo)).unwrap_or_default();
    let mut all = Vec::new();
    for named in repos.iter().filter(|it| it.repo.eq_ignore_ascii_case(repo)) {
        all.extend(store.projects_of(named.id).await?);
    }
    all.sort_by(|a, b| a.name.cmp(&b.name));
    let sought = choice.q.unwrap_or_default().to_lowercase();
    let found: Vec<_> = all.iter().filter(|it| it.name.to_lowercase().contains(&sought)).collect();
    let mut rest = found
        .iter()
        .copied()
        .skip_while(|it| choice.cursor.as_ref().is_some_and(|first| it.name < *first));
    let projects = Projects {
        visit: &visit,
        shares: shares.collect(),
        repos: super::repo_names(&visit, &choice.repo).await?,
        repo,
        repo_id: all.first().map(|it| it.repo_id),
        graph: graph::draw(&found),
        has_needs: found.iter().any(|it| !it.needs.is_empty()),
        rows: rest.by_ref().take(ROWS).collect(),
        next: rest.next().map(|it| &*it.name),
    };
    Page::new("Projects", projects)
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct History {
    cursor: Option<i32>,
}

#[derive(Template)]
#[template(path = "project.html")]
struct Project<'a> {
    visit: &'a Visit,
    project: &'a ProjectItem,
    graph: Option<Graph<'a>>,
    lock: Option<LockItem>,
    drift: Option<DriftItem>,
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
    let (sight, name) = (Some(vec![project.repo_id]), Some(project.name.clone()));
    let all = app.store.projects_of(project.repo_id).await?;
    let near: Vec<_> = all
        .iter()
        .filter(|it| {
            it.id == id || it.needs.contains(&project.name) || project.needs.contains(&it.name)
        })
        .collect();
    let versions = match project.has_managed_state {
        true => Some(
            ManagedState::of(app, viewer, id, Role::Reader).await?.versions(app, cursor).await?,
        ),
        false => None,
    };
    let lock = app
        .store
        .locks(&sight, &Filter { project: name.clone(), ..Filter::default() })
        .await?
        .items
        .pop();
    let runs = app
        .store
        .runs(
            &sight,
            &RunFilter { project: name, limit: NonZeroU16::new(8), ..RunFilter::default() },
        )
        .await?
        .items;
    let drift = app.store.drift_of(id).await?;
    Page::new(
        &project.name,
        Project { visit: &visit, project, graph: graph::draw(&near), lock, drift, runs, versions },
    )
}

pub async fn check_drift(At(repo): At<Uuid>, Sent(visit, _): Sent<Button>) -> HttpResult<Response> {
    Ok(visit.done("/runs?kind=drift", drift::check(&visit.app, &visit.viewer, repo).await?))
}
