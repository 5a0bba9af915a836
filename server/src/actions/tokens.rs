//! API tokens. Each acts for its owner, within a scope, until it expires.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use sluice_model::forge::Role;
use sluice_store::api::TokenItem;
use sluice_store::{Credential, CredentialOwner, Scope};
use utoipa::ToSchema;
use uuid::Uuid;

use super::Done;
use crate::http::error::{HttpError, HttpResult};
use crate::{App, Viewer, input};

const MAX_DAYS: u16 = 366;
const MAX_TOKENS: usize = 100;

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct NewToken {
    pub name: String,
    pub scope: Scope,
    /// The id of the one repository that the token is limited to.
    pub repo_id: Option<Uuid>,
    #[schema(minimum = 1, maximum = 366)]
    pub days: u16,
}

#[derive(Serialize, ToSchema)]
pub struct Issued {
    pub id: Uuid,
    /// The secret, which is shown only this once.
    pub token: String,
}

/// A token may not manage tokens, or it could create one that outlives it.
fn owner(viewer: &Viewer) -> HttpResult<&CredentialOwner> {
    let is_token = viewer.credential.name.is_some();
    if is_token {
        return Err(HttpError::forbidden(
            "a token cannot manage tokens. Sign in, or use the admin token",
        ));
    }
    Ok(&viewer.credential.owner)
}

pub async fn list(app: &App, viewer: &Viewer) -> HttpResult<Vec<TokenItem>> {
    Ok(app.store.tokens(owner(viewer)?).await?)
}

pub async fn issue(app: &App, viewer: &Viewer, new: &NewToken) -> HttpResult<Issued> {
    let owner = owner(viewer)?.clone();
    let name = input::line("the name", &new.name, 60)?;
    if !(1..=MAX_DAYS).contains(&new.days) {
        return Err(HttpError::invalid(format!("a token lasts from 1 to {MAX_DAYS} days")));
    }
    if list(app, viewer).await?.len() >= MAX_TOKENS {
        return Err(HttpError::conflict(format!("you have {MAX_TOKENS} tokens. Revoke one first")));
    }
    if let Some(repo) = new.repo_id {
        viewer.need(Role::Reader, repo)?;
        app.store.repos(&Some(vec![repo])).await?.pop().ok_or_else(HttpError::not_found)?;
    }
    let detail = format!("`{name}`, with the scope \"{}\", for {} days", new.scope, new.days);
    let credential = Credential { owner, name: Some(name), scope: new.scope, repo: new.repo_id };
    let (id, token) = app
        .store
        .create_credential(&credential, Duration::from_hours(24) * new.days.into())
        .await?;
    viewer.audit(app, "make token", new.repo_id, &detail).await?;
    Ok(Issued { id, token })
}

pub async fn revoke(app: &App, viewer: &Viewer, token: Uuid) -> HttpResult<Done> {
    let (name, repo) =
        app.store.revoke_token(owner(viewer)?, token).await?.ok_or_else(HttpError::not_found)?;
    viewer.audit(app, "revoke token", repo, &format!("`{name}`")).await?;
    Ok(Done { message: format!("`{name}` no longer works.") })
}
