//! The overview, locks, production, drift, workers and the audit log.

use axum::Json;
use axum::extract::State;
use sluice_store::api::{AuditFilter, AuditItem, DriftItem, Filter, LockItem, Page, PoolItem};
use utoipa_axum::routes;
use uuid::Uuid;

use super::{Answer, List, Router, Server, list};
use crate::Viewer;
use crate::actions::locks::{self, Unlock};
use crate::actions::overview::{self, Overview};
use crate::actions::production::{
    self, NewFreeze, ProductionQueueView, Reason, SwitchoverView, Thaw,
};
use crate::actions::{Done, drift};
use crate::http::input::{At, JsonBody, Params};

pub fn routes() -> Router {
    Router::new()
        .routes(routes!(read_overview))
        .routes(routes!(list_locks))
        .routes(routes!(unlock))
        .routes(routes!(list_repos))
        .routes(routes!(freeze, thaw))
        .routes(routes!(restart_production_queue))
        .routes(routes!(list_drift))
        .routes(routes!(check_drift))
        .routes(routes!(list_switchovers))
        .routes(routes!(list_pools))
        .routes(routes!(list_audit))
}

/// What needs attention, what is running and what waits
#[utoipa::path(get, path = "/overview", responses((status = OK, body = Overview)))]
async fn read_overview(State(app): Server, viewer: Viewer) -> Answer<Overview> {
    overview::overview(&app, &viewer).await.map(Json)
}

/// List locks, newest first
#[utoipa::path(
    get, path = "/locks",
    params(Filter),
    responses((status = OK, body = Page<LockItem>))
)]
async fn list_locks(
    State(app): Server,
    viewer: Viewer,
    Params(filter): Params<Filter>,
) -> Answer<Page<LockItem>> {
    Ok(Json(app.store.locks(&viewer.visible_repos(), &filter).await?))
}

/// Free a lock, and discard its plan (writers)
#[utoipa::path(
    post, path = "/locks/{id}/unlock",
    params(("id" = Uuid, Path)),
    request_body = Unlock,
    responses((status = OK, body = Done))
)]
async fn unlock(
    State(app): Server,
    viewer: Viewer,
    At(id): At<Uuid>,
    JsonBody(unlock): JsonBody<Unlock>,
) -> Answer<Done> {
    locks::unlock(&app, &viewer, id, &unlock).await.map(Json)
}

/// List repositories, each with its production queue
#[utoipa::path(get, path = "/repos", responses((status = OK, body = List<ProductionQueueView>)))]
async fn list_repos(State(app): Server, viewer: Viewer) -> Answer<List<ProductionQueueView>> {
    list(production::queues(&app, &viewer).await?)
}

/// Freeze applies (admins)
#[utoipa::path(
    put, path = "/repos/{id}/freeze",
    params(("id" = Uuid, Path)),
    request_body = NewFreeze,
    responses((status = OK, body = Done))
)]
async fn freeze(
    State(app): Server,
    viewer: Viewer,
    At(id): At<Uuid>,
    JsonBody(freeze): JsonBody<NewFreeze>,
) -> Answer<Done> {
    production::freeze(&app, &viewer, id, &freeze).await.map(Json)
}

/// Thaw applies (admins)
#[utoipa::path(
    delete, path = "/repos/{id}/freeze",
    params(("id" = Uuid, Path), Thaw),
    responses((status = OK, body = Done))
)]
async fn thaw(
    State(app): Server,
    viewer: Viewer,
    At(id): At<Uuid>,
    Params(thaw): Params<Thaw>,
) -> Answer<Done> {
    production::thaw(&app, &viewer, id, &thaw).await.map(Json)
}

/// Restart a stopped production queue (admins)
#[utoipa::path(
    post, path = "/repos/{id}/restart",
    operation_id = "restart_line",
    params(("id" = Uuid, Path)),
    request_body = Reason,
    responses((status = OK, body = Done))
)]
async fn restart_production_queue(
    State(app): Server,
    viewer: Viewer,
    At(id): At<Uuid>,
    JsonBody(why): JsonBody<Reason>,
) -> Answer<Done> {
    production::restart(&app, &viewer, id, &why).await.map(Json)
}

/// List the projects that have pending changes, have drifted, or could not be checked
#[utoipa::path(get, path = "/drift", responses((status = OK, body = List<DriftItem>)))]
async fn list_drift(State(app): Server, viewer: Viewer) -> Answer<List<DriftItem>> {
    let visible = viewer.visible_repos();
    let mut items = app.store.drifted(&visible, None).await?;
    items.extend(app.store.unreached_by_checks(&visible).await?);
    list(items)
}

/// Check the default branch for drift now (writers)
#[utoipa::path(
    post, path = "/repos/{id}/drift",
    params(("id" = Uuid, Path)),
    responses((status = OK, body = Done))
)]
async fn check_drift(State(app): Server, viewer: Viewer, At(id): At<Uuid>) -> Answer<Done> {
    drift::check(&app, &viewer, id).await.map(Json)
}

/// List the latest 20 switchovers that are under way
#[utoipa::path(get, path = "/switchovers", responses((status = OK, body = List<SwitchoverView>)))]
async fn list_switchovers(State(app): Server, viewer: Viewer) -> Answer<List<SwitchoverView>> {
    list(production::switchovers(&app, &viewer).await?)
}

/// List pools, with their queues and workers
#[utoipa::path(get, path = "/pools", responses((status = OK, body = List<PoolItem>)))]
async fn list_pools(State(app): Server, viewer: Viewer) -> Answer<List<PoolItem>> {
    list(overview::pools(&app, &viewer).await?)
}

/// List who did what, newest first (admins)
#[utoipa::path(
    get, path = "/audit",
    params(AuditFilter),
    responses((status = OK, body = Page<AuditItem>))
)]
async fn list_audit(
    State(app): Server,
    viewer: Viewer,
    Params(filter): Params<AuditFilter>,
) -> Answer<Page<AuditItem>> {
    overview::audit_log(&app, &viewer, &filter).await.map(Json)
}
