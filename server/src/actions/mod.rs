//! All that people can see and do, for the API and the pages alike. Each action checks the
//! viewer's role.

pub mod default_branch;
pub mod drift;
pub mod forges;
pub mod locks;
pub mod merge_requests;
pub mod overview;
pub mod plans;
pub mod production;
pub mod runs;
pub mod secrets;
pub mod sessions;
pub mod states;
pub mod tokens;
pub mod working_tree;

use serde::Serialize;
use sluice_model::forge::Role;
use sluice_reconcile::{AdminAction, AdminActionKind, Answer, Input};
use utoipa::ToSchema;
use uuid::Uuid;

use crate::http::error::{HttpError, HttpResult};
use crate::reconciler::reconcile_and_commit;
use crate::{App, Viewer, input};

#[derive(Debug, Serialize, ToSchema)]
pub struct Done {
    /// What the action has done, with backticks around code.
    pub message: String,
}

fn reason(typed: &str) -> HttpResult<String> {
    input::line("the reason", typed, 500)
}

/// Reconciles the merge request with an admin action, during the request. No forge is needed.
async fn admin_action(
    app: &App,
    viewer: &Viewer,
    mr: Uuid,
    kind: AdminActionKind,
    reason: Option<String>,
) -> HttpResult<Done> {
    let mut reconciliation = app.store.begin_reconciliation(mr).await?;
    let record = reconciliation.record.take().ok_or_else(HttpError::not_found)?;
    let role = viewer.role(reconciliation.repo.id).unwrap_or(Role::Reader);
    let action = AdminAction { by: viewer.name.clone(), role, kind, reason };
    done(reconcile_and_commit(app, reconciliation, record, vec![Input::Admin(action)]).await?)
}

fn done(answer: Option<Answer>) -> HttpResult<Done> {
    match answer {
        Some(Ok(message)) => Ok(Done { message }),
        Some(Err(refusal)) => Err(HttpError::conflict(refusal)),
        None => Err(HttpError::not_found()),
    }
}
