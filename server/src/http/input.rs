//! Reading a request's path, query and body, with a cause for each refusal.

use axum::Json;
use axum::extract::{FromRequest, FromRequestParts, Path, Query, Request};
use axum::http::request::Parts;
use axum::http::{StatusCode, Uri};
use serde::de::DeserializeOwned;
use url::form_urlencoded;
use utoipa::IntoParams;

use crate::http::error::{HttpError, HttpResult};

const MAX_VALUE_BYTES: usize = 4096;

/// Parses the query. A form also sends the fields that were left empty, so those count as absent.
pub fn query<T: DeserializeOwned>(uri: &Uri) -> HttpResult<T> {
    query_of(uri, |_| true)
}

fn query_of<T: DeserializeOwned>(uri: &Uri, is_wanted: impl Fn(&str) -> bool) -> HttpResult<T> {
    let mut kept = form_urlencoded::Serializer::new(String::new());
    let pairs = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    for (name, value) in pairs.filter(|(name, _)| is_wanted(name)) {
        if value.len() > MAX_VALUE_BYTES || value.contains(char::is_control) {
            return Err(HttpError::invalid(format!(
                "`{name}` holds a control character, or over {MAX_VALUE_BYTES} bytes"
            )));
        }
        if !value.trim().is_empty() {
            kept.append_pair(&name, value.trim());
        }
    }
    let uri: Uri = format!("/?{}", kept.finish()).parse().map_err(HttpError::invalid)?;
    Query::try_from_uri(&uri).map(|Query(params)| params).map_err(|why| {
        let cause = std::error::Error::source(&why).map(ToString::to_string).unwrap_or_default();
        HttpError::invalid(format!("the query is not valid: {cause}"))
    })
}

pub struct Params<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Params<T> {
    type Rejection = HttpError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> HttpResult<Self> {
        query(&parts.uri).map(Self)
    }
}

/// One of the API's filters, on a page. The API refuses a parameter that it does not know, but a page
/// ignores it, since mail and chat programs add their own to a link.
pub struct PageFilter<T>(pub T);

impl<T: DeserializeOwned + IntoParams, S: Sync> FromRequestParts<S> for PageFilter<T> {
    type Rejection = HttpError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> HttpResult<Self> {
        let known = T::into_params(|| None);
        query_of(&parts.uri, |name| known.iter().any(|param| param.name == name)).map(Self)
    }
}

/// A path's parameters. A parameter that cannot be parsed gives 404.
pub struct At<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for At<T> {
    type Rejection = HttpError;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> HttpResult<Self> {
        let path = Path::from_request_parts(parts, state).await;
        path.map(|Path(at)| Self(at)).map_err(|_| HttpError::not_found())
    }
}

pub struct JsonBody<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = HttpError;

    async fn from_request(request: Request, state: &S) -> HttpResult<Self> {
        Json::from_request(request, state).await.map(|Json(body)| Self(body)).map_err(|why| {
            let is_unreadable = why.status() == StatusCode::UNPROCESSABLE_ENTITY;
            HttpError::new(
                if is_unreadable { StatusCode::BAD_REQUEST } else { why.status() },
                why.body_text(),
            )
        })
    }
}

/// Tidies a required line of text that someone typed. `what` names the field in an error.
pub(crate) fn line(what: &str, typed: &str, max_chars: usize) -> HttpResult<String> {
    let line =
        typed.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let line = line.collect::<Vec<_>>().join(" ");
    match line.chars().count() {
        0 => Err(HttpError::invalid(format!("{what} is missing"))),
        length if length > max_chars => {
            Err(HttpError::invalid(format!("{what} may be at most {max_chars} characters long")))
        }
        _ => Ok(line),
    }
}
