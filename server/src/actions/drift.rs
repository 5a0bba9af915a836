//! What the checks for drift say of each project, and starting one on request.

use std::collections::HashMap;
use std::time::Duration;

use axum::http::StatusCode;
use sluice_model::forge::Role;
use sluice_model::plan::PlanSummary;
use sluice_model::run::{Failure, Outcome};
use sluice_store::api::{DriftItem, DriftSkip, DriftStatus, ProjectItem};
use uuid::Uuid;

use super::Done;
use crate::default_branch::drift;
use crate::http::error::{HttpError, HttpResult};
use crate::{App, Viewer};

/// All that the checks say of one repository. Every page takes a project's verdict from here.
pub struct RepoDrift {
    /// The search for the default branch's projects, if its last run has failed.
    pub failed_search: Option<Uuid>,
    results: HashMap<Uuid, DriftItem>,
    skipped: HashMap<Uuid, DriftSkip>,
    /// The runs that are under way, by the project's name. The search for the projects has none.
    under_way: HashMap<Option<String>, Uuid>,
}

#[derive(Clone, Copy)]
pub enum Verdict<'a> {
    Checked(&'a DriftItem),
    /// The project was not reached, since this run could not find the default branch's projects.
    SearchFailed(Uuid),
    /// This run is checking the project.
    Checking(Uuid),
    Skipped(DriftSkip),
    NotChecked,
}

impl RepoDrift {
    pub async fn of(app: &App, viewer: &Viewer, repo: Uuid) -> HttpResult<Self> {
        viewer.need(Role::Reader, repo)?;
        let store = &app.store;
        let skipped = store.skipped_by_drift_check(repo).await?;
        Ok(Self {
            failed_search: store
                .failed_discoveries(&Some(vec![repo]), 1)
                .await?
                .pop()
                .map(|it| it.run),
            results: store
                .drift_in(repo)
                .await?
                .into_iter()
                .map(|it| (it.project_id, it))
                .collect(),
            skipped: skipped.into_iter().map(|it| (it.project_id, it.why)).collect(),
            under_way: store.checks_under_way(repo).await?.into_iter().collect(),
        })
    }

    pub fn is_checking(&self) -> bool {
        !self.under_way.is_empty()
    }

    /// Bad news stands until a check ends it. Good news stands only while checks succeed.
    pub fn verdict(&self, project: &ProjectItem) -> Verdict<'_> {
        let result = self.results.get(&project.id);
        let bad_news = result.filter(|result| result.status != DriftStatus::Clean);
        (bad_news.map(Verdict::Checked))
            .or(self.failed_search.filter(|_| project.on_default_branch).map(Verdict::SearchFailed))
            .or(self.under_way.get(&Some(project.name.clone())).copied().map(Verdict::Checking))
            .or(self.skipped.get(&project.id).copied().map(Verdict::Skipped))
            .or(result.map(Verdict::Checked))
            .unwrap_or(Verdict::NotChecked)
    }
}

/// The plan that a check has made, or why it has failed. `run` must come from a [`RepoDrift`].
pub async fn finding_of(
    app: &App,
    run: Uuid,
) -> HttpResult<(Option<PlanSummary>, Option<Failure>)> {
    let outcome = app.store.outcome(run).await?;
    let plan = outcome.as_ref().and_then(Outcome::planned).map(|planned| planned.summary.clone());
    Ok((plan, outcome.as_ref().and_then(Outcome::failure).cloned()))
}

pub async fn check(app: &App, viewer: &Viewer, repo: Uuid) -> HttpResult<Done> {
    viewer.need(Role::Writer, repo)?;
    let record =
        app.store.repo(repo).await?.filter(|found| app.settings.allows(&found.host, &found.repo));
    let record = record.ok_or_else(HttpError::not_found)?;
    let not_started =
        |error| HttpError::new(StatusCode::BAD_GATEWAY, format!("no check was started: {error:#}"));
    if !drift::start(app, &record, Duration::ZERO).await.map_err(not_started)? {
        return Ok(Done { message: "a check for drift is under way already.".to_owned() });
    }
    let name = format!("`{}`", record.repo.path);
    viewer.audit(app, "check for drift", Some(repo), &name).await?;
    Ok(Done { message: format!("the default branch of {name} is being checked for drift.") })
}
