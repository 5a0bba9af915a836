//! One module for each section. Their templates are in `templates/`.

mod audit;
mod compare;
mod default_branch;
mod drift;
mod locks;
mod merge_request;
mod now;
mod production;
mod projects;
mod resources;
mod run;
mod runs;
mod secrets;
mod sign_in;
mod state;
mod tokens;
mod workers;

use std::num::NonZeroU16;

use axum::extract::DefaultBodyLimit;
use axum::handler::Handler;
use axum::http::header;
use axum::response::{IntoResponse, Response};
use sluice_model::text::shorten;
use sluice_server::{HttpResult, Routes, UNAUTHENTICATED_BODY_BYTES};

use crate::visit::Visit;

const PAGE_ROWS: Option<NonZeroU16> = NonZeroU16::new(50);

pub fn routes() -> Routes {
    Routes::default()
        .get("/", now::show)
        .get("/runs", runs::list)
        .get("/runs/{id}", run::show)
        .get("/runs/{id}/compare", compare::show)
        .get("/runs/{id}/log", run::raw_log)
        .get("/runs/{id}/unredacted", run::unredacted)
        .get("/runs/{id}/backup", run::backup)
        .post("/runs/{id}/cancel", run::cancel)
        .get("/repos/{id}/merge-requests/{number}", merge_request::show)
        .get("/locks", locks::list)
        .post("/locks/{id}/unlock", locks::unlock)
        .get("/projects", projects::list)
        .get("/projects/{id}", projects::show)
        .post("/projects/{id}/plan", default_branch::plan)
        .post("/projects/{id}/approve", default_branch::approve)
        .post("/projects/{id}/apply", default_branch::apply)
        .post("/projects/{id}/discard", default_branch::discard)
        .get("/projects/{id}/state/{version}", state::show)
        .get("/projects/{id}/state/{version}/download", state::download)
        .post("/projects/{id}/state/{version}/restore", state::restore)
        .get("/resources", resources::find)
        .get("/drift", drift::show)
        .post("/repos/{id}/drift", drift::check)
        .get("/production", production::show)
        .post("/production/{id}/freeze", production::freeze)
        .post("/production/{id}/thaw", production::thaw)
        .post("/production/{id}/restart", production::restart)
        .get("/workers", workers::show)
        .get("/secrets", secrets::list)
        .post("/repos/{id}/secrets", secrets::set)
        .post("/repos/{id}/secrets/{secret}/delete", secrets::delete)
        .get("/audit", audit::list)
        .get("/tokens", tokens::list)
        .post("/tokens", tokens::create)
        .post("/tokens/{id}/revoke", tokens::revoke)
        .get("/sign-in", sign_in::show)
        .post(
            "/sign-in",
            sign_in::with_admin_token.layer(DefaultBodyLimit::max(UNAUTHENTICATED_BODY_BYTES)),
        )
        .get("/sign-in/{forge}", sign_in::redirect_to_forge)
        .get("/sign-in/{forge}/callback", sign_in::return_from_forge)
        .post("/sign-out", sign_in::sign_out)
}

/// The repositories for a filter's menu. The one that the URL names is included, whether or not it
/// exists.
async fn repo_names(visit: &Visit, chosen: &Option<String>) -> HttpResult<Vec<String>> {
    let repos = visit.app.store.repos(&visit.viewer.visible_repos()).await?;
    let mut names: Vec<_> = repos.into_iter().map(|item| item.repo).chain(chosen.clone()).collect();
    names.sort();
    names.dedup();
    Ok(names)
}

/// A download named after its project and `which` state of it this is.
fn state_download(project: &str, which: &str, content: Vec<u8>) -> Response {
    let words = project.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty());
    let name = shorten(&Vec::from_iter(words.chain([which])).join("-"), 120).replace('…', "-");
    let attachment = format!("attachment; filename=\"{name}.tfstate\"");
    (
        [(header::CONTENT_TYPE, "application/json"), (header::CONTENT_DISPOSITION, &attachment)],
        content,
    )
        .into_response()
}
