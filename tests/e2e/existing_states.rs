//! A state that is new to Sluice stays on the version that wrote it.

use std::sync::{Arc, Mutex};

use axum::routing::get;
use serde_json::Value;

use crate::harness::*;

const OLD: &str = "terraform/bin/terraform";

fn backend(kind: &str, settings: &str) -> String {
    format!("terraform {{\n  backend \"{kind}\" {{\n    {settings}\n  }}\n}}\n")
}

fn engine_path(dirs: &[&str]) -> String {
    let dirs = dirs.iter().map(|dir| tools().join(dir).join("bin").display().to_string());
    Vec::from_iter(dirs).join(":")
}

/// The address of an `http` backend, and what it holds.
async fn http_backend() -> (String, Arc<Mutex<String>>) {
    let state = Arc::<Mutex<String>>::default();
    let (read, written) = (state.clone(), state.clone());
    let route = get(async move || read.lock().unwrap().clone())
        .post(async move |body: String| *written.lock().unwrap() = body);
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = format!("http://{}/state", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().route("/state", route)).into_future());
    (address, state)
}

/// The rig's database, for a user of its own: Terraform refuses the cheap hash of the usual one's password.
async fn pg_url(rig: &Rig) -> url::Url {
    let mut url: url::Url = rig.database.parse().unwrap();
    let name = url.path()[1..].to_owned();
    let create =
        format!("set scram_iterations = 4096; create user {name} superuser password 'of-the-test'");
    sqlx::raw_sql(sqlx::AssertSqlSafe(create)).execute(&rig.db).await.unwrap();
    url.set_username(&name).and(url.set_password(Some("of-the-test"))).unwrap();
    url
}

async fn in_pg(rig: &Rig) -> String {
    let stored = sqlx::query_scalar("select data from terraform_remote_state.states");
    stored.fetch_one(&rig.db).await.unwrap()
}

#[track_caller]
fn assert_changed_by(version: &str, state: &str) {
    assert_has(state, &["second"]);
    assert_eq!(serde_json::from_str::<Value>(state).unwrap()["terraform_version"], version);
}

async fn push_to_main(rig: &Rig, copy: &WorkingCopy) {
    let files = Vec::from_iter(copy.files().iter().map(|(path, text)| write(path, text)));
    rig.repo.push("main", &files).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn rule_4_each_backend_keeps_its_version_though_a_newer_one_comes_first() {
    let (moto, (address, over_http)) = (Moto::start().await, http_backend().await);
    let path = engine_path(&["terraform-1.15", "terraform", "terragrunt"]);
    let rig = moto.setup().await.env("SLUICE_ENGINE_PATH", path).start().await;
    let local = |name: &str| backend("local", &format!("path = {:?}", rig.scratch.join(name)));
    let backends = [
        ("pg", backend("pg", &format!("conn_str = \"{}\"", pg_url(&rig).await))),
        ("http", backend("http", &format!("address = {address:?}"))),
        ("s3", moto.backend("s3")),
        ("auto", local("auto")),
        ("unit", local("unit")),
    ];
    // A state with outputs alone is a state too.
    let code = |value: &str| format!("output \"a\" {{\n  value = \"{value}\"\n}}\n");
    let copy = WorkingCopy::with(&moto);
    for (name, backend) in &backends {
        copy.write(&format!("{name}/backend.tf"), backend);
        copy.write(&format!("{name}/main.tf"), code("first"));
        copy.apply(name);
    }
    copy.write("unit/terragrunt.hcl", "terraform {\n  source = \".\"\n}\n");
    let entries = ["pg", "http", "s3"].map(|dir| format!("{{dir: {dir}, engine: terraform}}"));
    copy.write(
        "sluice.yaml",
        format!("autodiscover: {{mode: enabled}}\nprojects: [{}]", entries.join(", ")),
    );
    push_to_main(&rig, &copy).await;

    let edits = backends.map(|(name, _)| write(format!("{name}/main.tf"), code("second")));
    let mr = rig.open("change", &edits).await;
    mr.catch_up().await;
    assert_has(&mr.command("apply").await, &["✅ Applied 5"]);
    let over_http = over_http.lock().unwrap().clone();
    let in_s3 = moto.state("s3.tfstate").await.to_string();
    for state in [in_pg(&rig).await, over_http, in_s3, rig.noted("auto"), rig.noted("unit")] {
        assert_changed_by("1.5.7", &state);
    }
}

#[tokio::test]
async fn a_version_that_cannot_be_read_is_asked_for() {
    let path = engine_path(&["terraform-1.15", "terraform"]);
    let rig = Setup::new().await.env("SLUICE_ENGINE_PATH", path).start().await;
    // The embedded engine takes only a URL, so this stands for every backend that it lacks.
    let url = pg_url(&rig).await;
    let connection = format!(
        "conn_str = \"host=127.0.0.1 port={} user={} password={} dbname={} sslmode=disable\"",
        url.port().unwrap(),
        url.username(),
        url.password().unwrap(),
        &url.path()[1..]
    );
    let copy = WorkingCopy::new();
    copy.write("app/backend.tf", backend("pg", &connection));
    copy.write("app/main.tf", thing("a", "first"));
    copy.apply("app");
    copy.write("sluice.yaml", "projects: [{dir: app, engine: terraform}]");
    push_to_main(&rig, &copy).await;
    let before = in_pg(&rig).await;

    let mr = rig.open("change", &[write("app/main.tf", thing("a", "second"))]).await;
    assert_has(&mr.summary("Plan failed").await, &["cannot read which version", "engine_version"]);
    assert_eq!(in_pg(&rig).await, before);
    mr.push(&[write(".terraform-version", "1.5.7")]).await;
    mr.summary("ready to apply").await;
    assert_has(&mr.command("apply").await, &["✅ Applied"]);
    assert_changed_by("1.5.7", &in_pg(&rig).await);
}

#[tokio::test]
async fn a_version_that_the_worker_lacks_is_named_and_no_other_stands_in() {
    let rig = Setup::new()
        .await
        .env("SLUICE_ENGINE_PATH", engine_path(&["terraform-1.15"]))
        .start()
        .await;
    let copy = WorkingCopy::new();
    let key = "terraform {\n  encryption {\n    key_provider \"pbkdf2\" \"a\" {\n      \
               passphrase = \"a passphrase for the test\"\n      iterations = 200000\n    }\n    \
               method \"aes_gcm\" \"a\" {\n      keys = key_provider.pbkdf2.a\n    }\n    \
               state {\n      method = method.aes_gcm.a\n    }\n  }\n}\n";
    for (name, program, more) in [("app", OLD, ""), ("sealed", "base/bin/tofu", key)] {
        let backend = backend("local", &format!("path = {:?}", rig.scratch.join(name)));
        copy.write(&format!("{name}/backend.tf"), backend + more);
        copy.write(&format!("{name}/main.tf"), thing("a", "first"));
        copy.run(program, name, &["apply", "-auto-approve"]);
    }
    copy.write("sluice.yaml", "projects: [{dir: app}, {dir: sealed, engine: opentofu}]");
    push_to_main(&rig, &copy).await;

    let edits =
        ["app", "sealed"].map(|name| write(format!("{name}/main.tf"), thing("a", "second")));
    let mr = rig.open("change", &edits).await;
    mr.catch_up().await;
    assert_has(
        &mr.summary("Plan failed for 1 project").await,
        &["Terraform 1.5.7 wrote this project", "downloads are off"],
    );
    // The version of an encrypted state is read too.
    assert_has(&rig.all_logs().await, &["version 1.11.5 wrote the state"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_state_whose_code_only_its_own_engine_reads_is_found() {
    let path = engine_path(&["base", "terraform-1.15"]);
    let rig = Setup::new().await.env("SLUICE_ENGINE_PATH", path).start().await;
    let copy = WorkingCopy::new();
    // Only Terraform lets an output have a type.
    let code = |value: &str| {
        format!(
            "resource \"random_id\" \"a\" {{\n  byte_length = 4\n}}\n\
                 output \"a\" {{\n  type  = string\n  value = \"{value}\"\n}}\n"
        )
    };
    copy.write(
        "app/backend.tf",
        backend("local", &format!("path = {:?}", rig.scratch.join("app"))),
    );
    copy.write("app/main.tf", code("first"));
    copy.run("terraform-1.15/bin/terraform", "app", &["apply", "-auto-approve"]);
    push_to_main(&rig, &copy).await;

    let mr = rig.open("change", &[write("app/main.tf", code("second"))]).await;
    assert_has(&mr.summary("ready to apply").await, &["Terraform 1.15.5"]);
}
