//! Signs a person in by OAuth's authorization code flow with PKCE.

mod grant;
mod person;

use std::collections::HashMap;

use futures::future::BoxFuture;
use oauth2::basic::{
    BasicErrorResponse, BasicRevocationErrorResponse, BasicTokenIntrospectionResponse,
};
use oauth2::{
    AsyncHttpClient, AuthType, AuthUrl, AuthorizationCode, ClientId, ClientSecret, CsrfToken,
    EndpointNotSet, EndpointSet, HttpRequest, HttpResponse, PkceCodeChallenge, PkceCodeVerifier,
    RefreshToken, Scope, StandardRevocableToken, TokenUrl,
};
use secrecy::{ExposeSecret, SecretString};
use serde::Deserialize;
use sluice_model::Time;
use sluice_model::forge::{ForgeId, ForgeKind, Role, User};
use sluice_model::text::shorten;
use url::Url;

pub use self::grant::Grant;
use self::grant::Tokens;
pub use self::person::{PAGE_SIZE, PersonApi};
use crate::transport::{MAX_MESSAGE_CHARS, Transport};
use crate::{Error, Settings, integration};

/// An OAuth client that knows the endpoints for authorization and for tokens, and no others.
type OauthClient = oauth2::Client<
    BasicErrorResponse,
    Tokens,
    BasicTokenIntrospectionResponse,
    StandardRevocableToken,
    BasicRevocationErrorResponse,
    EndpointSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointNotSet,
    EndpointSet,
>;

/// This parameter is set by name, since the library leaves it out of a refresh and GitLab asks for
/// it there.
const REDIRECT_URI: &str = "redirect_uri";

/// Where a forge signs people in, as paths under the root of its web site.
pub struct OauthEndpoints {
    pub authorize_path: &'static str,
    pub token_path: &'static str,
    /// The least that lets Sluice list the person's repositories and roles.
    pub scope: &'static str,
}

/// Sluice's registration on the forge.
#[derive(Clone, Debug)]
pub struct OauthApp {
    pub client_id: String,
    pub client_secret: SecretString,
}

/// Signs people in with one forge. [`Error::Refused`] from any call means that the person must sign
/// in again.
pub struct SignIn {
    kind: ForgeKind,
    root: Url,
    oauth: OauthClient,
    client_secret: SecretString,
    transport: Transport,
}

/// The token endpoint's answer when it gives no token.
#[derive(Deserialize)]
struct OauthError {
    error: String,
    error_description: Option<String>,
}

impl SignIn {
    /// Checks the settings without using the network.
    pub fn new(settings: &Settings, app: OauthApp) -> Result<Self, Error> {
        settings.check_url()?;
        let kind = settings.kind;
        // A secret read from a file tends to end in a newline.
        let (id, secret) = (app.client_id.trim(), app.client_secret.expose_secret().trim());
        if id.is_empty() || secret.is_empty() {
            return Err(Error::Settings(format!(
                "the {kind} OAuth client id or secret is empty. Copy both from the application's \
                 page on {kind}"
            )));
        }
        let app = OauthApp { client_id: id.to_owned(), client_secret: secret.into() };
        Ok(Self {
            kind,
            root: settings.url.clone(),
            oauth: oauth_client(kind, &settings.url, &app),
            client_secret: app.client_secret,
            transport: Transport::new(settings)?,
        })
    }

    /// Where to send the browser. `verifier` is 43 to 128 random letters and digits, which
    /// [`SignIn::exchange`] needs again.
    pub fn authorize_url(&self, redirect: &str, state: &str, verifier: &str) -> Url {
        let scope = integration::of(self.kind).oauth().scope;
        let verifier = PkceCodeVerifier::new(verifier.to_owned());
        let (url, _state) = (self.oauth.authorize_url(|| CsrfToken::new(state.to_owned())))
            .add_scope(Scope::new(scope.to_owned()))
            .set_pkce_challenge(PkceCodeChallenge::from_code_verifier_sha256(&verifier))
            .add_extra_param(REDIRECT_URI, redirect)
            .url();
        url
    }

    pub async fn exchange(
        &self,
        redirect: &str,
        code: &str,
        verifier: &str,
        now: Time,
    ) -> Result<Grant, Error> {
        let call = TokenCall { sign_in: self, secrets: &[code, verifier], is_refresh: false };
        let request = (self.oauth.exchange_code(AuthorizationCode::new(code.to_owned())))
            .set_pkce_verifier(PkceCodeVerifier::new(verifier.to_owned()))
            .add_extra_param(REDIRECT_URI, redirect);
        Grant::read(self.kind, request.request_async(&call).await, None, now)
    }

    /// GitLab and GitHub revoke `grant` when they answer. So store the new grant, and let only one
    /// caller refresh at a time.
    pub async fn refresh(&self, redirect: &str, grant: &Grant, now: Time) -> Result<Grant, Error> {
        let Some(token) = grant.refresh_token() else {
            let kind = self.kind;
            return Err(Error::Refused(format!("{kind} gave no refresh token. Sign in again")));
        };
        let call = TokenCall { sign_in: self, secrets: &[token], is_refresh: true };
        let refresh_token = RefreshToken::new(token.to_owned());
        let request = self.oauth.exchange_refresh_token(&refresh_token);
        let answer = request.add_extra_param(REDIRECT_URI, redirect).request_async(&call).await;
        Grant::read(self.kind, answer, Some(token), now)
    }

    pub async fn user(&self, grant: &Grant) -> Result<User, Error> {
        integration::of(self.kind).signed_in_user(&PersonApi { sign_in: self, grant }).await
    }

    /// The person's role, by repository id, in every repository that they are a member of, directly
    /// or through a team or group, and whose code they may read. `known` are Sluice's repositories.
    pub async fn roles(
        &self,
        grant: &Grant,
        known: &[ForgeId],
    ) -> Result<HashMap<ForgeId, Role>, Error> {
        let (integration, api) = (integration::of(self.kind), PersonApi { sign_in: self, grant });
        let mut roles = integration.signed_in_roles(&api).await?;
        let others = known.iter().filter(|id| !roles.contains_key(id)).cloned().collect();
        let readable = integration.unlisted_readable(&api, others).await?;
        roles.extend(readable.into_iter().map(|id| (id, Role::Reader)));
        Ok(roles)
    }
}

fn oauth_client(kind: ForgeKind, root: &Url, app: &OauthApp) -> OauthClient {
    let OauthEndpoints { authorize_path, token_path, .. } = integration::of(kind).oauth();
    let endpoint = |path: &str| {
        let mut url = root.clone();
        url.set_path(&format!("{}{path}", root.path().trim_end_matches('/')));
        url
    };
    oauth2::Client::new(ClientId::new(app.client_id.clone()))
        .set_client_secret(ClientSecret::new(app.client_secret.expose_secret().to_owned()))
        .set_auth_type(AuthType::RequestBody)
        .set_auth_uri(AuthUrl::from_url(endpoint(authorize_path)))
        .set_token_uri(TokenUrl::from_url(endpoint(token_path)))
}

/// Sends one request to the token endpoint over Sluice's transport, and classifies its failure.
struct TokenCall<'a> {
    sign_in: &'a SignIn,
    /// The values, besides the client secret, that no error may repeat.
    secrets: &'a [&'a str],
    is_refresh: bool,
}

impl<'c> AsyncHttpClient<'c> for TokenCall<'_> {
    type Error = Error;
    type Future = BoxFuture<'c, Result<HttpResponse, Error>>;

    fn call(&'c self, request: HttpRequest) -> Self::Future {
        Box::pin(self.send(request))
    }
}

impl TokenCall<'_> {
    async fn send(&self, request: HttpRequest) -> Result<HttpResponse, Error> {
        let SignIn { kind, transport, client_secret, .. } = self.sign_in;
        let (head, body) = request.into_parts();
        let request = transport.client.request(head.method, head.uri.to_string());
        let reply = transport.send(request.headers(head.headers).body(body)).await?;
        let reply = reply
            .without_secrets(self.secrets.iter().copied().chain([client_secret.expose_secret()]));
        // GitHub refuses with status 200, which the library would take for a success.
        if let Ok(refusal) = serde_json::from_slice::<OauthError>(&reply.body)
            && !reply.status.is_server_error()
        {
            return Err(refusal.into_error(*kind, self.is_refresh));
        }
        reply.success().map_err(|error| Error::Unavailable(error.to_string()))?;
        Ok(HttpResponse::new(reply.body.to_vec()))
    }
}

impl OauthError {
    fn into_error(self, kind: ForgeKind, is_refresh: bool) -> Error {
        let words = format!("{} {}", self.error, self.error_description.unwrap_or_default());
        let words = shorten(words.trim_end_matches([' ', '.']), MAX_MESSAGE_CHARS);
        match self.error.as_str() {
            "server_error" | "temporarily_unavailable" => {
                Error::Unavailable(format!("{kind} cannot sign anyone in now: {words}. Try later"))
            }
            "invalid_client" | "incorrect_client_credentials" if is_refresh => {
                Error::Unavailable(format!(
                    "{kind} does not know the OAuth application: {words}. Check its id and secret"
                ))
            }
            // Gitea has one code for a wrong secret and a wrong authorization code.
            _ => Error::Refused(format!(
                "{kind} refused the sign-in: {words}. Sign in again. If that fails too, check the \
                 OAuth application's id, secret and callback URL"
            )),
        }
    }
}
