//! Projects and their managed states.

use axum::Json;
use axum::body::Body;
use axum::extract::State;
use axum::http::{HeaderMap, header};
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use sluice_model::forge::Role;
use sluice_store::ImportMode;
use sluice_store::api::{Filter, FoundResources, Page, ProjectItem, ResourceSearch};
use utoipa::IntoParams;
use utoipa_axum::routes;
use uuid::Uuid;

use super::{Answer, Router, Server};
use crate::Viewer;
use crate::actions::states::{self, ManagedState, Restore, StateDiff, StoredVersion, Versions};
use crate::http::body::read_state_file;
use crate::http::error::{HttpError, HttpResult};
use crate::http::input::{At, JsonBody, Params};

pub fn routes() -> Router {
    Router::new()
        .routes(routes!(list_projects))
        .routes(routes!(read_project))
        .routes(routes!(find_resources))
        .routes(routes!(read_state, import_state))
        .routes(routes!(list_versions))
        .routes(routes!(diff_version))
        .routes(routes!(restore_version))
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct WhichVersion {
    /// The version to read. The default is the current one.
    version: Option<i32>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Force {
    /// Whether to replace a state with another lineage or a later serial.
    force: Option<bool>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Cursor {
    /// The `next` of the previous page.
    cursor: Option<i32>,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
struct Since {
    /// The version to compare with. The default is the version before.
    from: Option<i32>,
}

pub fn state_file(content: Vec<u8>) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], content).into_response()
}

/// List projects, with their engines and what each needs
#[utoipa::path(
    get, path = "/projects",
    params(Filter),
    responses((status = OK, body = Page<ProjectItem>))
)]
async fn list_projects(
    State(app): Server,
    viewer: Viewer,
    Params(filter): Params<Filter>,
) -> Answer<Page<ProjectItem>> {
    Ok(Json(app.store.projects(&viewer.visible_repos(), &filter).await?))
}

/// A project
#[utoipa::path(
    get, path = "/projects/{id}",
    params(("id" = Uuid, Path)),
    responses((status = OK, body = ProjectItem))
)]
async fn read_project(State(app): Server, viewer: Viewer, At(id): At<Uuid>) -> Answer<ProjectItem> {
    states::project(&app, &viewer, id, Role::Reader).await.map(Json)
}

/// The managed state, in clear (admins; audited)
#[utoipa::path(
    get, path = "/projects/{id}/state",
    params(("id" = Uuid, Path), WhichVersion),
    responses((status = OK, body = Object))
)]
async fn read_state(
    State(app): Server,
    viewer: Viewer,
    At(id): At<Uuid>,
    Params(which): Params<WhichVersion>,
) -> HttpResult<Response> {
    let state = ManagedState::of(&app, &viewer, id, Role::Admin).await?;
    state.download(&app, &viewer, which.version).await.map(state_file)
}

/// Make a state file the managed state (admins; audited)
#[utoipa::path(
    put, path = "/projects/{id}/state",
    params(("id" = Uuid, Path), Force),
    request_body = Object,
    responses((status = OK, body = StoredVersion))
)]
async fn import_state(
    State(app): Server,
    viewer: Viewer,
    At(id): At<Uuid>,
    Params(Force { force }): Params<Force>,
    headers: HeaderMap,
    body: Body,
) -> Answer<StoredVersion> {
    let state = ManagedState::of(&app, &viewer, id, Role::Admin).await?;
    let mode = if force == Some(true) { ImportMode::Forced } else { ImportMode::Newer };
    state.import(&app, &viewer, read_state_file(&headers, body).await?, mode).await.map(Json)
}

/// List the versions of the managed state, newest first
#[utoipa::path(
    get, path = "/projects/{id}/state/versions",
    params(("id" = Uuid, Path), Cursor),
    responses((status = OK, body = Versions))
)]
async fn list_versions(
    State(app): Server,
    viewer: Viewer,
    At(id): At<Uuid>,
    Params(Cursor { cursor }): Params<Cursor>,
) -> Answer<Versions> {
    let state = ManagedState::of(&app, &viewer, id, Role::Reader).await?;
    state.versions(&app, cursor).await.map(Json)
}

/// What a version changed, masked
#[utoipa::path(
    get, path = "/projects/{id}/state/versions/{version}/diff",
    params(("id" = Uuid, Path), ("version" = i32, Path), Since),
    responses((status = OK, body = StateDiff))
)]
async fn diff_version(
    State(app): Server,
    viewer: Viewer,
    At((id, version)): At<(Uuid, i32)>,
    Params(since): Params<Since>,
) -> Answer<StateDiff> {
    let state = ManagedState::of(&app, &viewer, id, Role::Reader).await?;
    state.diff(&app, &viewer, since.from, version).await.map(Json)
}

/// Store an earlier version again (admins; audited)
#[utoipa::path(
    post, path = "/projects/{id}/state/versions/{version}/restore",
    params(("id" = Uuid, Path), ("version" = i32, Path)),
    request_body = Restore,
    responses((status = OK, body = StoredVersion))
)]
async fn restore_version(
    State(app): Server,
    viewer: Viewer,
    At((id, version)): At<(Uuid, i32)>,
    JsonBody(restore): JsonBody<Restore>,
) -> Answer<StoredVersion> {
    let state = ManagedState::of(&app, &viewer, id, Role::Admin).await?;
    state.restore(&app, &viewer, version, &restore).await.map(Json)
}

/// Find resources by id, name, type or address, in all projects
#[utoipa::path(
    get, path = "/resources",
    params(ResourceSearch),
    responses((status = OK, body = FoundResources))
)]
async fn find_resources(
    State(app): Server,
    viewer: Viewer,
    Params(search): Params<ResourceSearch>,
) -> Answer<FoundResources> {
    if search.q.is_none() {
        return Err(HttpError::invalid(
            "give `q`: the start of an id, a name, a type or an address",
        ));
    }
    Ok(Json(app.store.find_resources(&viewer.visible_repos(), &search).await?))
}
