//! Checking for drift at once.

use std::time::Duration;

use axum::http::StatusCode;
use sluice_model::forge::Role;
use uuid::Uuid;

use super::Done;
use crate::error::{HttpError, HttpResult};
use crate::{App, Viewer, drift};

pub async fn check(app: &App, viewer: &Viewer, repo: Uuid) -> HttpResult<Done> {
    viewer.need(Role::Writer, repo)?;
    let record = app.store.repo(repo).await?.filter(|it| app.settings.allows(&it.site, &it.repo));
    let record = record.ok_or_else(HttpError::not_found)?;
    let unstarted =
        |error| HttpError::new(StatusCode::BAD_GATEWAY, format!("no check was started: {error:#}"));
    if !drift::start(app, &record, Duration::ZERO).await.map_err(unstarted)? {
        return Ok(Done { message: "a check for drift is under way already.".to_owned() });
    }
    let name = format!("`{}`", record.repo.path);
    viewer.audit(app, "check for drift", Some(repo), &name).await?;
    Ok(Done { message: format!("the default branch of {name} is being checked for drift.") })
}
