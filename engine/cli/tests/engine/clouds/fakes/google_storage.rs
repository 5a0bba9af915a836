//! The bucket `states` of Cloud Storage, with generations, conditions and customers' keys.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use bytes::Bytes;
use http::{Method, Request, Response};
use serde_json::{Value, json};

use super::google::error;
use super::{arguments, header, path, reply, with_header};
use crate::server::answer;

/// A listing has short pages, so that a client must ask for the next.
const PAGE_LENGTH: usize = 2;

#[derive(Clone, Default)]
pub struct Object {
    pub content: Bytes,
    pub generation: u64,
    pub kms_key: Option<String>,
    /// The digest of the customer's key. It is empty if there is none.
    key_digest: String,
}

#[derive(Default)]
pub struct Bucket {
    pub objects: BTreeMap<String, Object>,
    /// Everyone who has called.
    pub callers: BTreeSet<String>,
    /// Every object that was ever stored. Its generation is its position, from 1.
    history: Vec<Object>,
}

fn described(name: &str, object: &Object) -> Value {
    json!({"bucket": "states", "name": name, "generation": object.generation.to_string()})
}

impl Bucket {
    pub fn put(&mut self, name: &str, content: impl Into<Bytes>) -> u64 {
        self.store(name, Object { content: content.into(), ..Object::default() }).generation
    }

    fn store(&mut self, name: &str, mut object: Object) -> Object {
        object.generation = self.history.len() as u64 + 1;
        self.history.push(object.clone());
        self.objects.insert(name.to_owned(), object.clone());
        object
    }

    pub(super) fn handle(&mut self, request: &Request<Bytes>, identity: &str) -> Response<Bytes> {
        self.callers.insert(identity.to_owned());
        let (path, query) = (path(request), arguments(request));
        let in_json = path.trim_start_matches("/upload").strip_prefix("/storage/v1/b/states/o");
        // OpenTofu reads an object's content by the XML API.
        let Some(name) = in_json.or(path.strip_prefix("/states")) else {
            return error(404, "The specified bucket does not exist.");
        };
        if identity == "reader" && request.method() != Method::GET {
            return error(403, "reader does not have storage.objects.create access");
        }
        let name = query.get("name").map_or(name.trim_start_matches('/'), String::as_str);
        let found = match query.get("generation") {
            Some(generation) => self.history.get(generation.parse::<usize>().unwrap() - 1),
            None => self.objects.get(name),
        };
        let generation = found.map_or(0, |object| object.generation).to_string();
        let is_unmet = query.get("ifGenerationMatch").is_some_and(|wanted| *wanted != generation);
        let wants_content = in_json.is_none() || query.get("alt").is_some_and(|it| it == "media");
        match (request.method().as_str(), found) {
            ("GET", _) if name.is_empty() => self.list(&query),
            ("GET" | "DELETE", None) => error(404, &format!("No such object: states/{name}")),
            _ if is_unmet => {
                error(412, "At least one of the pre-conditions you specified did not hold.")
            }
            ("GET", Some(object)) if !wants_content => reply(200, described(name, object)),
            ("GET", Some(object))
                if object.key_digest != header(request, "x-goog-encryption-key-sha256") =>
            {
                error(400, "The target object is encrypted by a customer-supplied encryption key.")
            }
            ("GET", Some(object)) => {
                with_header(answer(200, object.content.clone()), "x-goog-generation", generation)
            }
            ("DELETE", _) => {
                self.objects.remove(name);
                answer(204, "")
            }
            _ => self.upload(request, name, &query),
        }
    }

    fn upload(
        &mut self,
        request: &Request<Bytes>,
        name: &str,
        query: &HashMap<String, String>,
    ) -> Response<Bytes> {
        let mut content = str::from_utf8(request.body()).unwrap();
        if query["uploadType"] == "multipart" {
            // The first part is the object's metadata, and the second its content.
            content =
                content.splitn(3, "\r\n\r\n").last().unwrap().rsplit_once("\r\n--").unwrap().0;
        }
        let object = Object {
            content: content.to_owned().into(),
            kms_key: query.get("kmsKeyName").cloned(),
            key_digest: header(request, "x-goog-encryption-key-sha256").to_owned(),
            generation: 0,
        };
        reply(200, described(name, &self.store(name, object)))
    }

    fn list(&self, query: &HashMap<String, String>) -> Response<Bytes> {
        let given = |name| query.get(name).map_or("", String::as_str);
        let is_listed = |name: &str| {
            let rest = name.strip_prefix(given("prefix"));
            rest.is_some_and(|rest| {
                given("delimiter").is_empty() || !rest.contains(given("delimiter"))
            })
        };
        let mut listed =
            self.objects.range(given("pageToken").to_owned()..).filter(|it| is_listed(it.0));
        let items =
            Vec::from_iter(listed.by_ref().take(PAGE_LENGTH).map(|it| described(it.0, it.1)));
        reply(200, json!({"items": items, "nextPageToken": listed.next().map(|it| it.0)}))
    }
}
