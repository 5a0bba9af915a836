//! One version of a managed state.

use askama::Template;
use axum::response::Response;
use serde::Deserialize;
use sluice_model::forge::Role;
use sluice_server::HttpResult;
use sluice_server::actions::Done;
use sluice_server::actions::states::{ManagedState, Restore, StateDiff};
use sluice_server::input::{At, Params};
use sluice_store::api::ProjectItem;
use uuid::Uuid;

use crate::layout::Page;
use crate::visit::{SubmittedForm, Visit};

#[derive(Deserialize)]
pub struct CompareWith {
    from: Option<i32>,
}

#[derive(Template)]
#[template(path = "state.html")]
struct StateVersionPage {
    visit: Visit,
    project: ProjectItem,
    current: i32,
    change: StateDiff,
    /// Why the version cannot be restored.
    refusal: Option<String>,
}

pub async fn show(
    visit: Visit,
    At((id, version)): At<(Uuid, i32)>,
    Params(CompareWith { from }): Params<CompareWith>,
) -> HttpResult<Page> {
    let state = ManagedState::of(&visit.app, &visit.viewer, id, Role::Reader).await?;
    let change = state.diff(&visit.app, &visit.viewer, from, version).await?;
    let title = format!("{}, version {version}", state.project.name);
    let current = state.project.state_version.unwrap_or_default();
    let may_restore = visit.is_admin(&state.project.repo_id) && version != current;
    let refusal =
        if may_restore { state.why_not_restorable(&visit.app, version).await } else { None };
    // A restore names the version that the admin saw as current, so the page must not refresh
    // itself.
    Ok(Page::new(
        title,
        StateVersionPage { visit, project: state.project, current, change, refusal },
    )?
    .live(false))
}

pub async fn download(visit: Visit, At((id, version)): At<(Uuid, i32)>) -> HttpResult<Response> {
    let state = ManagedState::of(&visit.app, &visit.viewer, id, Role::Admin).await?;
    let content = state.download(&visit.app, &visit.viewer, Some(version)).await?;
    Ok(super::state_download(&state.project.name, &format!("version-{version}"), content))
}

pub async fn restore(
    At((id, version)): At<(Uuid, i32)>,
    SubmittedForm(visit, restore): SubmittedForm<Restore>,
) -> HttpResult<Response> {
    let state = ManagedState::of(&visit.app, &visit.viewer, id, Role::Admin).await?;
    let stored = state.restore(&visit.app, &visit.viewer, version, &restore).await?;
    let message = format!("version {version} is current again, as version {}", stored.version);
    Ok(visit.done(&format!("/projects/{id}"), Done { message }))
}
