//! Fakes of the clouds' services, written from their documentation. OpenTofu uses them too.

pub mod aws;
pub mod azure;
pub mod google;
mod google_storage;
pub mod oci;
pub mod openbao;

use std::collections::HashMap;

use bytes::Bytes;
use http::{Request, Response};
use serde_json::Value;

use crate::server::answer;

fn header<'a>(request: &'a Request<Bytes>, name: &str) -> &'a str {
    request.headers().get(name).map_or("", |value| value.to_str().unwrap())
}

fn bearer(request: &Request<Bytes>) -> &str {
    header(request, "authorization").strip_prefix("Bearer ").unwrap_or_default()
}

fn path(request: &Request<Bytes>) -> String {
    percent_encoding::percent_decode_str(request.uri().path()).decode_utf8_lossy().into_owned()
}

/// The arguments in the query, and those in a body that is a form.
fn arguments(request: &Request<Bytes>) -> HashMap<String, String> {
    let is_form = header(request, "content-type").contains("x-www-form-urlencoded");
    let form = if is_form { &request.body()[..] } else { &[] };
    let both = [request.uri().query().unwrap_or_default().as_bytes(), form];
    both.into_iter().flat_map(|text| url::form_urlencoded::parse(text).into_owned()).collect()
}

fn json_of(request: &Request<Bytes>) -> Value {
    serde_json::from_slice(request.body()).unwrap_or_default()
}

fn reply(status: u16, body: Value) -> Response<Bytes> {
    answer(status, body.to_string())
}

fn with_header(
    mut response: Response<Bytes>,
    name: &'static str,
    value: impl ToString,
) -> Response<Bytes> {
    response.headers_mut().insert(name, value.to_string().parse().unwrap());
    response
}

/// Stands in for encryption. Only [`unwrap_key`] with the same `key` undoes it.
fn wrap_key(key: &str, plain: &[u8]) -> Vec<u8> {
    key.bytes().chain([0]).chain(plain.iter().map(|byte| !byte)).collect()
}

fn unwrap_key(key: &str, wrapped: &[u8]) -> Option<Vec<u8>> {
    Some(wrapped.strip_prefix(&wrap_key(key, &[])[..])?.iter().map(|byte| !byte).collect())
}
