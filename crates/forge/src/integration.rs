//! The one place that maps a [`ForgeKind`] to the module that implements it.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use http::HeaderMap;
use sluice_model::forge::{ForgeId, ForgeKind, Role, User};
use url::Url;

use crate::sign_in::{OauthEndpoints, PersonApi};
use crate::{Error, Forge, Settings, gitea, github, gitlab};

/// What a forge's module supplies besides its [`Forge`], which acts as Sluice's bot.
#[async_trait]
pub trait Integration: Sync {
    /// Makes the bot's client, without using the network.
    fn connect(&self, settings: Settings) -> Result<Arc<dyn Forge>, Error>;

    /// Whether a webhook with these headers claims to come from this kind of forge.
    fn is_sender(&self, headers: &HeaderMap) -> bool;

    /// The URL of an API route, given the root of the forge's web site.
    fn api_url(&self, root: &Url, route: &str) -> String;

    fn oauth(&self) -> OauthEndpoints;

    /// Asks the forge who has signed in.
    async fn signed_in_user(&self, api: &PersonApi<'_>) -> Result<User, Error>;

    /// Asks the forge for the signed-in person's role in each repository whose code they may read.
    async fn signed_in_roles(&self, api: &PersonApi<'_>) -> Result<HashMap<ForgeId, Role>, Error>;

    /// Which of `repos` the person is a reader of, although `signed_in_roles` has left them out.
    async fn unlisted_readable(
        &self,
        _api: &PersonApi<'_>,
        _repos: Vec<ForgeId>,
    ) -> Result<Vec<ForgeId>, Error> {
        Ok(Vec::new())
    }
}

pub fn of(kind: ForgeKind) -> &'static dyn Integration {
    match kind {
        ForgeKind::Gitlab => &gitlab::GitlabIntegration,
        ForgeKind::Github => &github::GithubIntegration,
        ForgeKind::Gitea => &gitea::GiteaIntegration,
    }
}

/// The forge that a webhook claims to come from. [`Forge::read_webhook`] verifies the claim.
pub fn webhook_sender(headers: &HeaderMap) -> Option<ForgeKind> {
    ForgeKind::ALL.into_iter().find(|kind| of(*kind).is_sender(headers))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_webhooks_sender_is_known_by_its_headers() {
        let sender = |names: &[&str]| {
            let headers = names.iter().map(|name| (name.parse().unwrap(), "push".parse().unwrap()));
            webhook_sender(&headers.collect())
        };
        assert_eq!(sender(&["x-gitlab-event"]), Some(ForgeKind::Gitlab));
        assert_eq!(sender(&["x-github-event"]), Some(ForgeKind::Github));
        assert_eq!(sender(&["x-github-event", "x-gitea-event"]), Some(ForgeKind::Gitea));
        assert_eq!(sender(&["x-event-key"]), None);
    }
}
