//! Runs, their logs, and what they leave behind.

use axum::Json;
use axum::extract::State;
use axum::response::Response;
use serde::Deserialize;
use sluice_model::forge::Role;
use sluice_store::api::{Page, RunFilter, RunItem};
use utoipa::IntoParams;
use utoipa_axum::routes;
use uuid::Uuid;

use super::projects::state_file;
use super::{Answer, Router, Server};
use crate::Viewer;
use crate::actions::Done;
use crate::actions::merge_requests::{self, MrDetail};
use crate::actions::runs::{self, RunDetail};
use crate::http::error::HttpResult;
use crate::http::input::{At, Params};

pub fn routes() -> Router {
    Router::new()
        .routes(routes!(list_runs))
        .routes(routes!(read_run))
        .routes(routes!(read_merge_request))
        .routes(routes!(read_log))
        .routes(routes!(read_unredacted))
        .routes(routes!(cancel_run))
        .routes(routes!(read_unsaved_state))
        .routes(routes!(list_created))
        .routes(routes!(read_backup))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Offset {
    /// How many bytes of the log to skip.
    from: Option<u64>,
}

/// List runs, newest first
#[utoipa::path(
    get, path = "/runs",
    params(RunFilter),
    responses((status = OK, body = Page<RunItem>))
)]
async fn list_runs(
    State(app): Server,
    viewer: Viewer,
    Params(filter): Params<RunFilter>,
) -> Answer<Page<RunItem>> {
    Ok(Json(app.store.runs(&viewer.visible_repos(), &filter).await?))
}

/// A run, with its plan or its failure
#[utoipa::path(
    get, path = "/runs/{id}",
    params(("id" = Uuid, Path)),
    responses((status = OK, body = RunDetail))
)]
async fn read_run(State(app): Server, viewer: Viewer, At(id): At<Uuid>) -> Answer<RunDetail> {
    runs::detail(&app, &viewer, id).await.map(Json)
}

/// A merge request's projects, with what blocks each
#[utoipa::path(
    get, path = "/repos/{id}/merge-requests/{number}",
    params(("id" = Uuid, Path), ("number" = i64, Path)),
    responses((status = OK, body = MrDetail))
)]
async fn read_merge_request(
    State(app): Server,
    viewer: Viewer,
    At((repo, number)): At<(Uuid, i64)>,
) -> Answer<MrDetail> {
    merge_requests::detail(&app, &viewer, repo, number).await.map(Json)
}

/// A run's log so far
///
/// To follow it, ask again with `from` until the header `Sluice-Status` says that the run has ended.
/// If `Sluice-Attempt` changes, a new log has begun.
#[utoipa::path(
    get, path = "/runs/{id}/log",
    params(("id" = Uuid, Path), Offset),
    responses((status = OK, body = String))
)]
async fn read_log(
    State(app): Server,
    viewer: Viewer,
    At(id): At<Uuid>,
    Params(offset): Params<Offset>,
) -> HttpResult<Response> {
    let facts = runs::find(&app, &viewer, id, Role::Reader).await?;
    Ok(runs::log(app, &facts, offset.from.unwrap_or(0)))
}

/// The full text of what is redacted in a run's log (admins; audited)
#[utoipa::path(
    get, path = "/runs/{id}/unredacted",
    params(("id" = Uuid, Path)),
    responses((status = OK, body = String))
)]
async fn read_unredacted(
    State(app): Server,
    viewer: Viewer,
    At(id): At<Uuid>,
) -> HttpResult<String> {
    runs::unredacted(&app, &viewer, id).await
}

/// Cancel a run (writers)
#[utoipa::path(
    post, path = "/runs/{id}/cancel",
    params(("id" = Uuid, Path)),
    responses((status = OK, body = Done))
)]
async fn cancel_run(State(app): Server, viewer: Viewer, At(id): At<Uuid>) -> Answer<Done> {
    runs::cancel(&app, &viewer, id).await.map(Json)
}

/// The state as a switchover or a state operation backed it up (admins; audited)
#[utoipa::path(
    get, path = "/runs/{id}/backup",
    params(("id" = Uuid, Path)),
    responses((status = OK, body = Object))
)]
async fn read_backup(State(app): Server, viewer: Viewer, At(id): At<Uuid>) -> HttpResult<Response> {
    runs::backup(&app, &viewer, id).await.map(state_file)
}

/// The state that the backend did not take after an apply (admins; audited)
#[utoipa::path(
    get, path = "/runs/{id}/unsaved-state",
    params(("id" = Uuid, Path)),
    responses((status = OK, body = Object))
)]
async fn read_unsaved_state(
    State(app): Server,
    viewer: Viewer,
    At(id): At<Uuid>,
) -> HttpResult<Response> {
    runs::unsaved_state(&app, &viewer, id).await.map(state_file)
}

/// What an apply has created, if it is running, was interrupted or has an unsaved state (admins)
#[utoipa::path(
    get, path = "/runs/{id}/created",
    params(("id" = Uuid, Path)),
    responses((status = OK, body = Vec<Object>))
)]
async fn list_created(
    State(app): Server,
    viewer: Viewer,
    At(id): At<Uuid>,
) -> Answer<Vec<sluice_model::created::Created>> {
    runs::created(&app, &viewer, id).await.map(Json)
}
