//! A request from someone who is signed in, and the forms that they send.

use std::sync::Arc;

use askama::filters::Safe;
use axum::Form;
use axum::body::{Body, Bytes};
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri, header};
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use serde::de::DeserializeOwned;
use sha2::{Digest, Sha256};
use sluice_model::forge::Role;
use sluice_model::text::shorten;
use sluice_server::actions::Done;
use sluice_server::{App, HttpError, HttpResult, Viewer, bearer, is_same};
use url::form_urlencoded;
use uuid::Uuid;

use crate::markdown::markdown;
use crate::{cookies, links};

const MAX_FORM_BYTES: usize = 64 * 1024;
/// The parameters that narrow a list down.
const FILTERS: [&str; 10] =
    ["repo", "project", "q", "merge_request", "kind", "status", "from", "to", "actor", "cursor"];

#[derive(Clone)]
pub struct Visit {
    pub app: Arc<App>,
    pub viewer: Viewer,
    pub uri: Uri,
    /// The CSRF token that each form must carry. It is empty with a bearer token, which no browser
    /// sends by itself.
    pub csrf: String,
}

/// Who sent a request, as the layout middleware found. `None` means that nobody is signed in.
#[derive(Clone)]
pub struct Identified(pub HttpResult<Option<Visit>>);

impl Visit {
    pub async fn identify(app: &Arc<App>, parts: &Parts) -> HttpResult<Option<Self>> {
        let (secret, csrf) =
            match (bearer(&parts.headers), cookies::SESSION.read(app, &parts.headers)) {
                (Some(token), _) => (token.to_owned(), String::new()),
                (None, Some(session)) => {
                    let csrf = csrf_of(&session);
                    (session, csrf)
                }
                (None, None) => return Ok(None),
            };
        let viewer = Viewer::identify(app, &secret, !parts.method.is_safe()).await?;
        Ok(viewer.map(|viewer| Self { app: app.clone(), viewer, uri: parts.uri.clone(), csrf }))
    }

    pub fn may_write(&self, repo: &Uuid) -> bool {
        self.viewer.is(Role::Writer, *repo)
    }

    pub fn is_admin(&self, repo: &Uuid) -> bool {
        self.viewer.is(Role::Admin, *repo)
    }

    pub fn is_admin_anywhere(&self) -> bool {
        self.viewer.is_anywhere(Role::Admin)
    }

    /// A query parameter's value, to fill a filter's field.
    pub fn param(&self, name: &str) -> String {
        let mut pairs = form_urlencoded::parse(self.uri.query().unwrap_or_default().as_bytes());
        pairs.find(|pair| pair.0 == name).map(|pair| pair.1.trim().to_owned()).unwrap_or_default()
    }

    pub fn has_param(&self, name: &str, value: &str) -> bool {
        self.param(name) == value
    }

    pub fn is_filtered(&self) -> bool {
        FILTERS.iter().any(|name| !self.param(name).is_empty())
    }

    /// `path`, with this page's query.
    pub fn keeping_query(&self, path: &str) -> String {
        self.uri.query().map_or(path.to_owned(), |query| format!("{path}?{query}"))
    }

    pub fn markdown(&self, text: &str) -> Safe<String> {
        markdown(text, &self.app.settings.url)
    }

    /// This page, with one parameter replaced.
    pub fn here_with(&self, name: &str, value: impl ToString) -> String {
        links::replacing(&self.uri, name, &value.to_string())
    }

    /// Redirects to `path`, where a notice says what was done.
    pub fn done(&self, path: &str, Done { message }: Done) -> Response {
        let notice = cookies::NOTICE.set(&self.app, &shorten(&message, 300));
        (AppendHeaders([notice]), redirect(&self.app, path)).into_response()
    }
}

pub fn csrf_of(session: &str) -> String {
    hex::encode(Sha256::digest(format!("sluice form {session}")))
}

pub fn signed_out() -> HttpError {
    HttpError::new(
        StatusCode::UNAUTHORIZED,
        "you are not signed in, so nothing was done. Sign in, and try again",
    )
}

pub fn redirect(app: &App, path: &str) -> Redirect {
    Redirect::to(&format!("{}{path}", links::root(&app.settings.url)))
}

impl FromRequestParts<Arc<App>> for Visit {
    type Rejection = Response;

    async fn from_request_parts(parts: &mut Parts, app: &Arc<App>) -> Result<Self, Response> {
        let identity = parts.extensions.get::<Identified>().cloned();
        match identity
            .map_or(Ok(None), |Identified(visit)| visit)
            .map_err(IntoResponse::into_response)?
        {
            Some(visit) => Ok(visit),
            None if parts.method.is_safe() => {
                let next = parts.uri.path_and_query().map_or("/", |path| path.as_str());
                Err(redirect(app, &links::with("/sign-in", "next", next)).into_response())
            }
            None => Err(signed_out().into_response()),
        }
    }
}

/// A form whose CSRF token has been checked. An empty field counts as absent.
pub struct SubmittedForm<T>(pub Visit, pub T);

/// A form that has only a button.
#[derive(serde::Deserialize)]
pub struct EmptyForm {}

impl<T: DeserializeOwned> FromRequest<Arc<App>> for SubmittedForm<T> {
    type Rejection = Response;

    async fn from_request(request: Request, app: &Arc<App>) -> Result<Self, Response> {
        let (mut parts, body) = request.into_parts();
        let visit = Visit::from_request_parts(&mut parts, app).await?;
        let form = read_form(&visit.csrf, body).await.map_err(IntoResponse::into_response)?;
        Ok(Self(visit, form))
    }
}

pub async fn read_form<T: DeserializeOwned>(csrf: &str, body: Body) -> HttpResult<T> {
    let too_large =
        |_| HttpError::new(StatusCode::PAYLOAD_TOO_LARGE, "a form may be at most 64 kB");
    let body: Bytes = axum::body::to_bytes(body, MAX_FORM_BYTES).await.map_err(too_large)?;
    let (csrf_fields, fields): (Vec<_>, Vec<_>) =
        form_urlencoded::parse(&body).partition(|(name, _)| name == "csrf");
    if !csrf.is_empty() && !csrf_fields.first().is_some_and(|(_, claimed)| is_same(claimed, csrf)) {
        return Err(HttpError::forbidden(
            "this form is from another site or an earlier sign-in, so nothing was done. Reload \
             the page, and try again",
        ));
    }
    let filled = fields.into_iter().filter(|(_, value)| !value.is_empty());
    let filled = form_urlencoded::Serializer::new(String::new()).extend_pairs(filled).finish();
    let request =
        Request::post("/").header(header::CONTENT_TYPE, "application/x-www-form-urlencoded");
    let request = request.body(filled.into()).map_err(HttpError::invalid)?;
    Form::from_request(request, &()).await.map(|Form(form)| form).map_err(|why| {
        let cause = std::error::Error::source(&why).map(ToString::to_string).unwrap_or_default();
        HttpError::invalid(format!("the form is not valid: {cause}"))
    })
}
