//! `/secrets`.

use askama::Template;
use axum::response::Response;
use serde::Deserialize;
use sluice_model::forge::Role;
use sluice_server::actions::Done;
use sluice_server::actions::secrets::{self, NewSecret, SecretItem};
use sluice_server::input::{At, Params};
use sluice_server::{HttpError, HttpResult};
use sluice_store::api::RepoItem;
use uuid::Uuid;

use crate::layout::Page;
use crate::links;
use crate::visit::{EmptyForm, SubmittedForm, Visit};

#[derive(Template)]
#[template(path = "secrets.html")]
struct SecretsPage {
    visit: Visit,
    /// The repositories that the visitor is an admin of.
    repos: Vec<RepoItem>,
    shown: Option<Uuid>,
    secrets: Vec<SecretItem>,
}

impl SecretsPage {
    fn shows(&self, repo: &RepoItem) -> bool {
        self.shown == Some(repo.id)
    }
}

#[derive(Deserialize)]
pub struct Chosen {
    repo_id: Option<Uuid>,
}

pub async fn list(visit: Visit, Params(chosen): Params<Chosen>) -> HttpResult<Page> {
    if !visit.is_admin_anywhere() {
        return Err(HttpError::forbidden("only an admin of a repository may see its secrets"));
    }
    let repos = visit.app.store.repos(&visit.viewer.repos_with_role(Role::Admin)).await?;
    let shown = chosen.repo_id.or(repos.first().map(|repo| repo.id));
    let secrets = match shown {
        Some(repo) => secrets::list(&visit.app, &visit.viewer, repo).await?,
        None => Vec::new(),
    };
    Ok(Page::new("Secrets", SecretsPage { visit, repos, shown, secrets })?.live(false))
}

fn back_to(visit: &Visit, repo: Uuid, done: Done) -> Response {
    visit.done(&links::with("/secrets", "repo_id", &repo.to_string()), done)
}

pub async fn set(
    At(repo): At<Uuid>,
    SubmittedForm(visit, mut new): SubmittedForm<NewSecret>,
) -> HttpResult<Response> {
    new.value = new.value.tidied();
    Ok(back_to(&visit, repo, secrets::set(&visit.app, &visit.viewer, repo, &new).await?))
}

pub async fn delete(
    At((repo, secret)): At<(Uuid, Uuid)>,
    SubmittedForm(visit, _): SubmittedForm<EmptyForm>,
) -> HttpResult<Response> {
    Ok(back_to(&visit, repo, secrets::delete(&visit.app, &visit.viewer, repo, secret).await?))
}
