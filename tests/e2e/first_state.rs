//! The first state of a project, where the credentials of plans may only read.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use axum::Json;
use axum::body::Bytes;
use axum::extract::{Query, State};
use axum::http::{HeaderMap, Method, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

use crate::harness::*;

/// The objects of the bucket `states`.
type Bucket = Arc<Mutex<BTreeMap<String, String>>>;

/// The calls of Cloud Storage that the `gcs` backend makes. Only the token `writer` may write.
async fn cloud_storage(
    State(bucket): State<Bucket>,
    method: Method,
    uri: Uri,
    Query(query): Query<BTreeMap<String, String>>,
    headers: HeaderMap,
    body: String,
) -> Response {
    let error = |status: StatusCode| {
        let error = json!({"code": status.as_u16(), "message": status.canonical_reason()});
        (status, Json(json!({"error": error}))).into_response()
    };
    if method != Method::GET && headers["authorization"] != "Bearer writer" {
        return error(StatusCode::FORBIDDEN);
    }
    let described = |name: &str| json!({"bucket": "states", "name": name, "generation": "1"});
    let (mut objects, path) = (bucket.lock().unwrap(), uri.path().replace("%2F", "/"));
    if path == "/upload/storage/v1/b/states/o" {
        let name = &query["name"];
        if query.get("ifGenerationMatch").is_some_and(|it| it == "0") && objects.contains_key(name)
        {
            return error(StatusCode::PRECONDITION_FAILED);
        }
        // In a multipart upload, the first part is the object's metadata, and the second its content.
        let last_part = || body.splitn(3, "\r\n\r\n").last()?.rsplit_once("\r\n--");
        let content = if query["uploadType"] == "media" { &body } else { last_part().unwrap().0 };
        objects.insert(name.clone(), content.to_owned());
        return Json(described(name)).into_response();
    }
    if path == "/storage/v1/b/states/o" {
        let listed = objects.keys().filter(|name| name.starts_with(&query["prefix"]));
        let items = Vec::from_iter(listed.map(|name| described(name)));
        return Json(json!({"items": items})).into_response();
    }
    let answer = match path.strip_prefix("/storage/v1/b/states/o/") {
        Some(name) if method == Method::DELETE => {
            objects.remove(name).map(|_| StatusCode::NO_CONTENT.into_response())
        }
        Some(name) if query.get("alt").is_some_and(|it| it == "media") => {
            objects.get(name).map(|it| ([("x-goog-generation", "1")], it.clone()).into_response())
        }
        Some(name) => objects.get(name).map(|_| Json(described(name)).into_response()),
        None => {
            objects.get(path.trim_start_matches("/states/")).cloned().map(String::into_response)
        }
    };
    answer.unwrap_or_else(|| error(StatusCode::NOT_FOUND))
}

/// A rig whose plans may only read the bucket, and the code of a project that has its state there.
async fn with_cloud_storage() -> (Rig, Bucket, impl Fn(&str) -> String) {
    let bucket = Bucket::default();
    let address =
        serve_http(axum::Router::new().fallback(cloud_storage).with_state(bucket.clone())).await;
    let mut setup = Setup::new().await;
    for (phase, token) in [("PLAN", "reader"), ("APPLY", "writer")] {
        setup = setup.env(&format!("SLUICE_{phase}_ENV_GOOGLE_OAUTH_ACCESS_TOKEN"), token);
        setup = setup.env(&format!("SLUICE_{phase}_ENV_GCE_METADATA_HOST"), address.to_string());
    }
    let rig = setup.start().await;
    let code = move |prefix: &str| {
        format!(
            "terraform {{\n  backend \"gcs\" {{\n    bucket = \"states\"\n    prefix = \"{prefix}\"\n    \
             storage_custom_endpoint = \"http://{address}/storage/v1/\"\n  }}\n}}\n\
             module \"m\" {{\n  source = \"../modules/m\"\n}}\n"
        )
    };
    (rig, bucket, code)
}

#[tokio::test]
async fn the_embedded_engine_needs_no_first_state_in_gcs() {
    let (rig, bucket, code) = with_cloud_storage().await;
    let edits = [write("modules/m/main.tf", counted("a")), write("app/main.tf", code("app"))];
    let mr = rig.open("new", &edits).await;
    assert_has(&mr.summary("ready to apply").await, &["Sluice engine", "1 to add"]);
    assert!(bucket.lock().unwrap().is_empty());
    assert_has(&mr.command("apply").await, &["Applied 1 project"]);
    assert_eq!(Vec::from_iter(bucket.lock().unwrap().keys()), ["app/default.tfstate"]);
}

#[tokio::test]
async fn a_new_project_in_gcs_gets_its_state_from_the_first_apply() {
    let (rig, bucket, code) = with_cloud_storage().await;
    let config = "parallel_apply: false\nprojects:\n  - {dir: app, engine: opentofu}\n  - {dir: old, workspace: eu, engine: terraform}\n";
    let edits = [
        write("sluice.yaml", config),
        write("modules/m/main.tf", counted("a")),
        write("app/main.tf", code("app")),
        write("old/main.tf", code("old")),
    ];
    let mr = rig.open("new", &edits).await;
    let summary = mr.summary("2 projects ready to apply").await;
    assert_has(&summary, &["The first apply only creates the state", "1 to add"]);
    assert!(bucket.lock().unwrap().is_empty());

    assert_has(&mr.command("apply").await, &["its first, empty state was created"]);
    assert_eq!(rig.noted("applied"), "");
    // This applies the first project, and creates the state of the second.
    assert!(!mr.command("apply").await.contains("only creates the state"));
    assert_has(&mr.command("apply").await, &["Applied 2 projects"]);
    assert_eq!(rig.noted("applied"), "a\na\n");
    for name in ["app/default.tfstate", "old/eu.tfstate"] {
        let state: Value = serde_json::from_str(&bucket.lock().unwrap()[name]).unwrap();
        assert_eq!(state["resources"][0]["name"], "a");
    }
}

/// Passes calls on to moto, which checks no rights, unless the key `reader` tries to write.
async fn read_only_for_reader(
    State(moto): State<String>,
    method: Method,
    uri: Uri,
    mut headers: HeaderMap,
    body: Bytes,
) -> Response {
    let has = |name, part| headers.get(name).is_some_and(|it| it.to_str().unwrap().contains(part));
    let writes = [Method::PUT, Method::DELETE].contains(&method) || has("x-amz-target", "PutItem");
    if writes && has("authorization", "Credential=reader/") {
        let error = json!({"__type": "AccessDeniedException", "Message": "not authorized"});
        return (StatusCode::BAD_REQUEST, Json(error)).into_response();
    }
    headers.remove("host");
    let request = reqwest::Client::new().request(method, format!("{moto}{uri}"));
    let answer = request.headers(headers).body(body).send().await.unwrap();
    (answer.status(), answer.headers().clone(), answer.bytes().await.unwrap()).into_response()
}

#[tokio::test]
async fn a_new_workspace_in_s3_is_planned_and_cross_checked_behind_a_private_authority() {
    let (moto, authority) = (Moto::start().await, Authority::new());
    let routes = axum::Router::new().fallback(read_only_for_reader).with_state(moto.url.clone());
    let url = format!("https://{}", authority.serve("127.0.0.1", routes).await);
    let rig = (moto.setup().await.env("SLUICE_PLAN_ENV_AWS_ACCESS_KEY_ID", "reader"))
        .env("AWS_ENDPOINT_URL", &url)
        .env("AWS_CA_BUNDLE", authority.file())
        .start()
        .await;
    let code = moto.backend("app").replace(&moto.url, &url) + &thing("a", "1");
    let config = "projects:\n  - {name: eu, dir: app, workspace: eu, engine: embedded, stage: prod}\n  \
        - {name: us, dir: app, workspace: us, engine: opentofu}\n";
    let mr = rig.open("new", &[write("sluice.yaml", config), write("app/main.tf", code)]).await;
    mr.summary("2 projects ready to apply").await;
    assert_has(&mr.command("apply -p eu").await, &["✅ Applied"]);
    assert_eq!(rig.history("cross-check").await, ["eu succeeded"]);

    // With a named workspace in the backend, `init` takes another way to the missing one.
    assert_has(&mr.command("plan -p us").await, &["The first apply only creates the state"]);
    assert_has(&mr.command("apply").await, &["its first, empty state was created"]);
    assert_has(&mr.command("apply").await, &["Applied 2 projects"]);
    for name in ["eu", "us"] {
        let state = moto.state(&format!("env:/{name}/app.tfstate")).await;
        assert_eq!(state["resources"][0]["name"], "a");
    }
}
