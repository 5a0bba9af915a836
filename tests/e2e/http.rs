//! The server's routes, as strangers, admins and workers meet them.

use reqwest::{Client, Method};
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::harness::*;

on_every_forge!(a_bad_signature_gets_401_and_stores_nothing);

async fn a_bad_signature_gets_401_and_stores_nothing(flavor: Flavor) {
    let secret = format!("SLUICE_{}_WEBHOOK_SECRET", format!("{flavor:?}").to_uppercase());
    let rig = Setup::on(flavor).await.env(&secret, "not-what-the-forge-has").start().await;
    let mr = rig.open("app", &[write("app/main.tf", thing("a", "1"))]).await;
    mr.comment(WRITER, "plan").await;
    until("two webhooks to be refused", async || {
        rig.sluice.as_ref().unwrap().log().matches("signature").count() >= 2
    })
    .await;
    let unsigned = Client::new()
        .post(format!("{}/events/{}", rig.url(), rig.forge.route()))
        .body("{}")
        .send()
        .await
        .unwrap();
    assert_eq!(unsigned.status(), 401);
    let stored: i64 =
        sqlx::query_scalar("select (select count(*) from inbox) + count(*) from merge_requests")
            .fetch_one(&rig.db)
            .await
            .unwrap();
    assert_eq!(stored, 0);
}

#[tokio::test]
async fn a_repository_outside_the_allowlist_is_ignored() {
    let rig =
        Setup::new().await.env("SLUICE_REPO_ALLOWLIST", "127.0.0.1/*, !*/infra").start().await;
    rig.open("app", &[write("app/main.tf", thing("a", "1"))]).await;
    until("the webhook", async || {
        rig.sluice.as_ref().unwrap().log().contains("outside SLUICE_REPO_ALLOWLIST")
    })
    .await;
    assert_eq!(
        sqlx::query_scalar::<_, i64>("select count(*) from repos")
            .fetch_one(&rig.db)
            .await
            .unwrap(),
        0
    );
}

/// The answer to a request that announces a body and sends none of it.
async fn announce(rig: &Rig, request: &str, bytes: usize) -> String {
    let mut stream = tokio::net::TcpStream::connect(("127.0.0.1", rig.port)).await.unwrap();
    let head = format!(
        "{request} HTTP/1.1\r\nhost: x\r\nauthorization: Bearer {ADMIN_TOKEN}\r\ncontent-length: {bytes}\r\n\r\n"
    );
    stream.write_all(head.as_bytes()).await.unwrap();
    let mut answer = vec![0; 1000];
    let length = stream.read(&mut answer).await.unwrap();
    String::from_utf8_lossy(&answer[..length]).into_owned()
}

#[tokio::test]
async fn input_past_a_limit_is_refused_unread() {
    const MB: usize = 1024 * 1024;
    let rig = Setup::new().await.start().await;
    assert_has(
        &announce(&rig, "POST /events/gitlab", 25 * MB + 1).await,
        &["413", "at most 25 MB"],
    );
    let at_limit = Client::new()
        .post(format!("{}/events/gitlab", rig.url()))
        .body(vec![b' '; 25 * MB])
        .send()
        .await
        .unwrap();
    assert_eq!(at_limit.status(), 401);

    let mr = rig.open("app", &[write("app/main.tf", thing("a", "1"))]).await;
    mr.summary("ready to apply").await;
    let import =
        format!("PUT /api/v1/projects/{}/state", rig.project("app").await["id"].as_str().unwrap());
    assert_has(&announce(&rig, &import, 256 * MB + 1).await, &["413", "at most 256 MB"]);

    mr.push(&[write("sluice.yaml", "# padding\n".repeat(MB / 9))]).await;
    assert_has(&mr.summary("Cannot plan").await, &["`sluice.yaml`", "1 MB"]);
    let many: Vec<_> = (0..5001).map(|n| write(format!("p{n}/main.tf"), "")).collect();
    mr.force_push(&many).await;
    assert_has(&mr.summary("Cannot plan").await, &["limit of 5000"]);
}

#[tokio::test]
async fn the_api_takes_no_pool_token_and_pages_its_lists() {
    let rig = Setup::new().await.start().await;
    let edits = ["a", "b", "c"].map(|name| write(format!("{name}/main.tf"), thing("a", "1")));
    let summary = rig.open("app", &edits).await.summary("3 projects ready to apply").await;
    let link = summary.split("[plan](").nth(1).unwrap().split(')').next().unwrap();
    let state = format!("projects/{}/state", rig.project("a").await["id"].as_str().unwrap());
    for url in
        ["runs", "locks", "projects", &state].map(|path| format!("{}/api/v1/{path}", rig.url()))
    {
        for token in ["", POOL_TOKEN] {
            assert_eq!(
                Client::new().get(&url).bearer_auth(token).send().await.unwrap().status(),
                401,
                "{url}"
            );
        }
    }
    let page = Client::new().get(link).bearer_auth(ADMIN_TOKEN).send().await.unwrap();
    assert_has(&page.text().await.unwrap(), &["Plan: 1 to add"]);
    for path in ["healthz", "readyz"] {
        assert_eq!(
            reqwest::get(format!("{}/{path}", rig.url())).await.unwrap().text().await.unwrap(),
            "ok\n"
        );
    }

    for list in ["runs", "locks", "projects"] {
        let first: Value = rig.get(&format!("{list}?limit=2")).await.json().await.unwrap();
        let rest: Value = rig
            .get(&format!("{list}?limit=2&cursor={}", first["next"].as_str().unwrap()))
            .await
            .json()
            .await
            .unwrap();
        assert_eq!(
            [first["items"].as_array().unwrap().clone(), rest["items"].as_array().unwrap().clone()]
                .concat(),
            rig.list(list).await
        );
        assert!(rest["next"].is_null());
        assert_eq!(
            rig.list(&format!("{list}?project=b&merge_request=1&repo={}", rig.repo.path()))
                .await
                .len(),
            1
        );
        assert_eq!(rig.get(&format!("{list}?cursor=nonsense")).await.status(), 400);
    }
    assert_eq!(rig.list("runs").await.last().unwrap()["kind"], "discover");
}

#[tokio::test]
async fn rule_8_a_plans_token_only_reads_and_only_for_its_own_run() {
    let rig = Setup::new().await.prepare().await;
    let _server = rig.serve("server", "server", rig.port).await;
    rig.send_webhooks().await;
    let call = async |method: Method, path: &str, token: &str, body: Value| {
        Client::new()
            .request(method, format!("{}/worker/v1/{path}", rig.url()))
            .bearer_auth(token)
            .json(&body)
            .send()
            .await
            .unwrap()
    };
    // A real worker discovers; the test plays the worker of the project's own pool.
    let _worker = rig.worker("worker", &rig.url(), &[]);
    rig.repo
        .push(
            "main",
            &[
                write("sluice.yaml", "projects:\n  - dir: app\n    pool: prod\n"),
                write("app/main.tf", ""),
            ],
        )
        .await;
    let mr = rig.open("app", &[write("app/main.tf", thing("a", "1"))]).await;
    mr.summary("Planning in pool `prod`").await;
    let claim =
        json!({"worker": "test", "pool": "prod", "profile": sluice_model::run::Profile::default()});
    assert_eq!(call(Method::POST, "claim", POOL_TOKEN, claim.clone()).await.status(), 401);
    let plan: Value = call(Method::POST, "claim", &format!("prod-{POOL_TOKEN}"), claim)
        .await
        .json()
        .await
        .unwrap();
    let [run, token, module_token] =
        ["run", "token", "module_token"].map(|field| plan[field].as_str().unwrap());
    assert!(!rig.forge.secrets().iter().any(|secret| plan.to_string().contains(secret)));

    let status = async |method, path: &str, token| {
        let state = json!({"version": 4, "serial": 9, "lineage": "forged"});
        call(method, &format!("runs/{run}/{path}"), token, state).await.status().as_u16()
    };
    assert_eq!(status(Method::GET, "state", token).await, 204);
    assert_eq!(status(Method::PUT, "state", token).await, 403);
    assert_eq!(status(Method::POST, "begin", token).await, 403);
    assert_eq!(status(Method::GET, &format!("reads/{run}"), token).await, 403);
    assert_eq!(status(Method::GET, "repo/info/refs?service=git-receive-pack", token).await, 403);
    assert_eq!(status(Method::POST, "repo/git-receive-pack", token).await, 403);
    assert_eq!(status(Method::GET, "state", module_token).await, 403);
    let another =
        format!("runs/{}/heartbeat", rig.runs("discover").await[0]["id"].as_str().unwrap());
    assert_eq!(call(Method::POST, &another, token, Value::Null).await.status(), 403);

    mr.command("cancel").await;
    assert_eq!(status(Method::GET, "state", token).await, 409);
    assert!(rig.state("app").await.is_null());
}
