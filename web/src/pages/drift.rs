//! `/drift`: what has drifted in a repository, and how to repair it.

use std::collections::BTreeMap;

use askama::Template;
use axum::response::Response;
use serde::Deserialize;
use sluice_model::plan::PlanSummary;
use sluice_model::run::Failure;
use sluice_server::HttpResult;
use sluice_server::actions::drift::{self, RepoDrift, Verdict};
use sluice_server::input::{At, Params};
use sluice_store::api::{DriftItem, DriftStatus, ProjectItem, RepoItem};
use uuid::Uuid;

use crate::layout::Page;
use crate::links;
use crate::visit::{EmptyForm, SubmittedForm, Visit};

/// Each of these takes a plan to be read. The rest only link to their runs.
const MAX_DETAILED: usize = 30;

#[derive(Deserialize)]
pub struct ChosenRepo {
    repo: Option<String>,
}

/// A project whose last check was not clean.
struct Finding<'a> {
    result: &'a DriftItem,
    plan: Option<PlanSummary>,
    failure: Option<Failure>,
}

struct RepoView<'a> {
    repo: &'a RepoItem,
    drift: &'a RepoDrift,
    search_failure: Option<Failure>,
    findings: Vec<Finding<'a>>,
    others: Vec<(&'a ProjectItem, Verdict<'a>)>,
}

#[derive(Template)]
#[template(path = "drift.html")]
struct DriftPage<'a> {
    visit: &'a Visit,
    repos: &'a [RepoItem],
    /// How many things need a person, in each repository that has any.
    troubled: BTreeMap<String, usize>,
    shown: Option<RepoView<'a>>,
}

pub async fn show(
    visit: Visit,
    Params(ChosenRepo { repo }): Params<ChosenRepo>,
) -> HttpResult<Page> {
    let (app, visible) = (&visit.app, visit.viewer.visible_repos());
    let repos = app.store.repos(&visible).await?;
    let drifted = app.store.drifted(&visible, None).await?.into_iter().map(|it| it.repo);
    let failed =
        app.store.failed_discoveries(&visible, i64::MAX).await?.into_iter().map(|it| it.repo);
    let mut troubled = BTreeMap::new();
    drifted.chain(failed).for_each(|repo| *troubled.entry(repo).or_default() += 1);
    let name = repo.as_ref().or(troubled.keys().next());
    let Some(repo) =
        repos.iter().find(|it| name.is_none_or(|name| it.repo.eq_ignore_ascii_case(name)))
    else {
        return Page::new(
            "Drift",
            DriftPage { visit: &visit, repos: &repos, troubled, shown: None },
        );
    };

    let drift = RepoDrift::of(app, &visit.viewer, repo.id).await?;
    let projects = app.store.projects_of(repo.id).await?;
    let (mut findings, mut others) = (Vec::new(), Vec::new());
    for project in projects.iter().filter(|project| project.on_default_branch) {
        match drift.verdict(project) {
            Verdict::Checked(result) if result.status != DriftStatus::Clean => {
                let is_detailed = findings.len() < MAX_DETAILED;
                let (plan, failure) = if is_detailed {
                    drift::finding_of(app, result.run).await?
                } else {
                    (None, None)
                };
                findings.push(Finding { result, plan, failure });
            }
            verdict => others.push((project, verdict)),
        }
    }
    others.sort_by_key(|(_, verdict)| matches!(verdict, Verdict::Checked(_)));
    let search_failure = match drift.failed_search {
        Some(run) => drift::finding_of(app, run).await?.1,
        None => None,
    };
    let shown = Some(RepoView { repo, drift: &drift, search_failure, findings, others });
    Page::new("Drift", DriftPage { visit: &visit, repos: &repos, troubled, shown })
}

pub async fn check(
    At(repo): At<Uuid>,
    SubmittedForm(visit, _): SubmittedForm<EmptyForm>,
) -> HttpResult<Response> {
    let done = drift::check(&visit.app, &visit.viewer, repo).await?;
    let name =
        visit.app.store.repos(&Some(vec![repo])).await?.pop().map(|it| it.repo).unwrap_or_default();
    Ok(visit.done(&links::with("/drift", "repo", &name), done))
}
