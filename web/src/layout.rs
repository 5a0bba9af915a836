//! The layout around every page: the signed-in user, the navigation, notices and errors.

use std::sync::Arc;

use askama::Template;
use axum::Extension;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::Next;
use axum::response::{AppendHeaders, Html, IntoResponse, Response};
use sluice_server::{App, HttpError, HttpResult};

use crate::visit::{Identified, Visit};
use crate::{cookies, links};

/// The script sends this header when it asks whether a page has changed.
const POLL_HEADER: &str = "sluice-poll";

const SECTIONS: [(&str, &str); 10] = [
    ("", "Now"),
    ("runs", "Runs"),
    ("locks", "Locks"),
    ("projects", "Projects"),
    ("resources", "Resources"),
    ("drift", "Drift"),
    ("production", "Production"),
    ("workers", "Workers"),
    ("secrets", "Secrets"),
    ("audit", "Audit"),
];

/// What a handler answers with, for [`surround`] to put in the layout.
#[derive(Clone)]
pub struct Page {
    title: String,
    content: String,
    is_live: bool,
}

impl Page {
    pub fn new(title: impl Into<String>, content: impl Template) -> HttpResult<Self> {
        let content = content
            .render()
            .map_err(|why| HttpError::new(StatusCode::INTERNAL_SERVER_ERROR, why))?;
        Ok(Self { title: title.into(), content, is_live: true })
    }

    /// Sets whether the browser polls for changes to the page.
    pub fn live(self, is_live: bool) -> Self {
        Self { is_live, ..self }
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        let mut response = Response::default();
        response.extensions_mut().insert(self);
        response
    }
}

#[derive(Template)]
#[template(path = "layout.html")]
struct Layout<'a> {
    page: Page,
    root: &'a str,
    /// The page's path and query, without the first slash.
    here: &'a str,
    visit: Option<Visit>,
    notice: Option<String>,
}

impl Layout<'_> {
    fn sections(&self) -> impl Iterator<Item = (&'static str, &'static str, bool)> {
        let current = self.here.split(['/', '?']).next();
        let is_admin = self.visit.as_ref().is_some_and(Visit::is_admin_anywhere);
        let shown = SECTIONS
            .into_iter()
            .filter(move |(path, _)| is_admin || !["secrets", "audit"].contains(path));
        shown.map(move |(path, name)| (path, name, current == Some(path)))
    }
}

#[derive(Template)]
#[template(path = "error.html")]
struct ErrorPage {
    heading: &'static str,
    message: String,
}

pub async fn wrap_in_layout(
    Extension(app): Extension<Arc<App>>,
    request: Request,
    next: Next,
) -> Response {
    let (mut parts, body) = request.into_parts();
    if ["/api/", "/worker/", "/events/"].iter().any(|prefix| parts.uri.path().starts_with(prefix)) {
        return HttpError::missing(
            "there is no such route. /api/v1/openapi.json lists those of the API",
        )
        .into_response();
    }
    let identity = Visit::identify(&app, &parts).await;
    let visit = identity.clone().ok().flatten();
    let notice = cookies::NOTICE
        .read(&app, &parts.headers)
        .filter(|_| visit.is_some() && !parts.headers.contains_key(POLL_HEADER));
    let uri = parts.uri.clone();
    parts.extensions.insert(Identified(identity));

    let (mut answer, body) = next.run(Request::from_parts(parts, body)).await.into_parts();
    let explained = answer.extensions.remove().and_then(|HttpError(status, message)| {
        let heading = match status {
            StatusCode::NOT_FOUND => "Nothing here",
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => "Not allowed",
            _ if status.is_server_error() => "Sluice cannot answer just now",
            _ => "That did not work",
        };
        Page::new(heading, ErrorPage { heading, message })
            .ok()
            .map(|page| page.live(status == StatusCode::SERVICE_UNAVAILABLE))
    });
    let Some(page) = explained.or(answer.extensions.remove()) else {
        return Response::from_parts(answer, body);
    };
    let clear_notice = AppendHeaders(notice.as_ref().map(|_| cookies::NOTICE.clear(&app)));
    let here = uri.path_and_query().map_or("", |path| path.as_str().trim_start_matches('/'));
    match (Layout { page, root: links::root(&app.settings.url), here, visit, notice }).render() {
        Ok(html) => (answer.status, clear_notice, Html(html)).into_response(),
        Err(why) => HttpError::new(StatusCode::INTERNAL_SERVER_ERROR, why).into_response(),
    }
}
