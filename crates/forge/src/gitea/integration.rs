//! How Sluice connects to Gitea, recognises its webhooks and signs people in with it.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use futures::{StreamExt, TryStreamExt, stream};
use http::{HeaderMap, StatusCode};
use sluice_model::forge::{ForgeId, Repo, Role, User};
use url::Url;

use super::{Gitea, api_url};
use crate::integration::Integration;
use crate::sign_in::{OauthEndpoints, PAGE_SIZE, PersonApi};
use crate::transport::escape;
use crate::{Error, Forge, Settings, github_json};

const CALLS_AT_ONCE: usize = 8;

pub struct GiteaIntegration;

#[async_trait]
impl Integration for GiteaIntegration {
    fn connect(&self, settings: Settings) -> Result<Arc<dyn Forge>, Error> {
        Ok(Arc::new(Gitea::new(settings)?))
    }

    fn is_sender(&self, headers: &HeaderMap) -> bool {
        headers.contains_key("x-gitea-event")
    }

    fn api_url(&self, root: &Url, route: &str) -> String {
        api_url(root, route)
    }

    fn oauth(&self) -> OauthEndpoints {
        OauthEndpoints {
            authorize_path: "/login/oauth/authorize",
            token_path: "/login/oauth/access_token",
            scope: "read:user read:repository",
        }
    }

    async fn signed_in_user(&self, api: &PersonApi<'_>) -> Result<User, Error> {
        Ok(api.get("/user").await?.json::<github_json::Account>()?.into())
    }

    async fn signed_in_roles(&self, api: &PersonApi<'_>) -> Result<HashMap<ForgeId, Role>, Error> {
        Ok(github_json::roles(api.list(&format!("/user/repos?limit={PAGE_SIZE}")).await?))
    }

    /// Gitea's list leaves out a public repository on which a collaborator may only read.
    async fn unlisted_readable(
        &self,
        api: &PersonApi<'_>,
        repos: Vec<ForgeId>,
    ) -> Result<Vec<ForgeId>, Error> {
        if repos.is_empty() {
            return Ok(repos);
        }
        let login = &self.signed_in_user(api).await?.login;
        let readable = |id: ForgeId| async move {
            Ok::<_, Error>(is_collaborator(api, &id, login).await?.then_some(id))
        };
        let found: Vec<_> =
            stream::iter(repos).map(readable).buffered(CALLS_AT_ONCE).try_collect().await?;
        Ok(found.into_iter().flatten().collect())
    }
}

/// The repository is asked for by its id, since its old path may be another's by now.
async fn is_collaborator(api: &PersonApi<'_>, id: &ForgeId, login: &str) -> Result<bool, Error> {
    let reply = api.get(&format!("/repositories/{id}")).await?;
    if reply.status == StatusCode::NOT_FOUND {
        return Ok(false);
    }
    let may_read_code = !github_json::roles(vec![reply.json()?]).is_empty();
    let repo = Repo::from(reply.json::<github_json::Repository>()?);
    let route = github_json::route(&repo, &format!("/collaborators/{}", escape(login)))?;
    Ok(may_read_code && api.get(&route).await?.status == StatusCode::NO_CONTENT)
}
