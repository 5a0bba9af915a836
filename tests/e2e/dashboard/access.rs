//! Every route, as a stranger, an outsider, a reader, a writer and an admin meet it.

use std::collections::BTreeSet;

use reqwest::Method;
use serde_json::{Value, json};

use super::*;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
enum Who {
    Stranger,
    /// Signed in, with no access to the repository.
    Outsider,
    Reader,
    Writer,
    Admin,
    /// A forge with its secret, or a worker with its token. No person.
    Program,
}

use Who::*;

/// Each route, the least who may use it, and what they get. What changes something is sent so that
/// it passes the check of rights and then fails, or changes nothing that a later row needs.
const ROUTES: &[(&str, Who, u16)] = &[
    ("GET /healthz", Stranger, 200),
    ("GET /readyz", Stranger, 200),
    ("GET /.well-known/openid-configuration", Stranger, 404),
    ("GET /.well-known/jwks.json", Stranger, 404),
    ("GET /assets/app.css", Stranger, 200),
    ("GET /assets/app.js", Stranger, 200),
    ("GET /assets/icon.svg", Stranger, 200),
    ("GET /api/v1/openapi.json", Stranger, 200),
    ("GET /sign-in", Stranger, 200),
    ("POST /sign-in", Stranger, 403),
    ("GET /sign-in/{forge}", Stranger, 303),
    ("GET /sign-in/{forge}/callback", Stranger, 400),
    ("GET /", Outsider, 200),
    ("GET /runs", Outsider, 200),
    ("GET /runs/{id}", Reader, 200),
    ("GET /runs/{id}/compare", Reader, 404),
    ("GET /repos/{id}/merge-requests/{number}", Reader, 200),
    ("GET /resources", Outsider, 200),
    ("GET /drift", Outsider, 200),
    ("GET /api/v1/resources", Outsider, 200),
    ("GET /api/v1/repos/{id}/merge-requests/{number}", Reader, 200),
    ("GET /runs/{id}/log", Reader, 200),
    ("GET /runs/{id}/unredacted", Admin, 404),
    ("GET /runs/{id}/backup", Admin, 404),
    ("POST /runs/{id}/cancel", Writer, 409),
    ("GET /locks", Outsider, 200),
    ("POST /locks/{id}/unlock", Writer, 400),
    ("GET /projects", Outsider, 200),
    ("GET /projects/{id}", Reader, 200),
    ("GET /projects/{id}/state/{version}", Reader, 200),
    ("GET /projects/{id}/state/{version}/download", Admin, 200),
    ("POST /projects/{id}/state/{version}/restore", Admin, 400),
    ("POST /projects/{id}/approve", Writer, 409),
    ("POST /projects/{id}/apply", Writer, 409),
    ("POST /projects/{id}/plan", Writer, 303),
    ("POST /projects/{id}/discard", Writer, 303),
    ("POST /repos/{id}/drift", Writer, 303),
    ("GET /production", Outsider, 200),
    ("POST /production/{id}/freeze", Admin, 400),
    ("POST /production/{id}/thaw", Admin, 303),
    ("POST /production/{id}/restart", Admin, 409),
    ("GET /workers", Outsider, 200),
    ("GET /secrets", Admin, 200),
    ("POST /repos/{id}/secrets", Admin, 400),
    ("POST /repos/{id}/secrets/{secret}/delete", Admin, 404),
    ("GET /audit", Admin, 200),
    ("GET /tokens", Outsider, 200),
    ("POST /tokens", Outsider, 400),
    ("POST /tokens/{id}/revoke", Outsider, 404),
    ("GET /api/v1/overview", Outsider, 200),
    ("GET /api/v1/runs", Outsider, 200),
    ("GET /api/v1/runs/{id}", Reader, 200),
    ("GET /api/v1/runs/{id}/log", Reader, 200),
    ("GET /api/v1/runs/{id}/unsaved-state", Admin, 404),
    ("GET /api/v1/runs/{id}/created", Admin, 200),
    ("GET /api/v1/runs/{id}/unredacted", Admin, 404),
    ("GET /api/v1/runs/{id}/backup", Admin, 404),
    ("POST /api/v1/runs/{id}/cancel", Writer, 409),
    ("GET /api/v1/locks", Outsider, 200),
    ("POST /api/v1/locks/{id}/unlock", Writer, 400),
    ("GET /api/v1/projects", Outsider, 200),
    ("GET /api/v1/projects/{id}", Reader, 200),
    ("GET /api/v1/projects/{id}/state", Admin, 200),
    ("PUT /api/v1/projects/{id}/state", Admin, 422),
    ("GET /api/v1/projects/{id}/state/versions", Reader, 200),
    ("GET /api/v1/projects/{id}/state/versions/{version}/diff", Reader, 200),
    ("POST /api/v1/projects/{id}/state/versions/{version}/restore", Admin, 400),
    ("GET /api/v1/repos", Outsider, 200),
    ("PUT /api/v1/repos/{id}/freeze", Admin, 400),
    ("DELETE /api/v1/repos/{id}/freeze", Admin, 200),
    ("POST /api/v1/repos/{id}/restart", Admin, 409),
    ("POST /api/v1/repos/{id}/drift", Writer, 200),
    ("GET /api/v1/repos/{id}/secrets", Admin, 200),
    ("POST /api/v1/repos/{id}/secrets", Admin, 400),
    ("DELETE /api/v1/repos/{id}/secrets/{secret}", Admin, 404),
    ("GET /api/v1/repos/{id}/default-branch", Writer, 200),
    ("POST /api/v1/repos/{id}/working-trees", Writer, 400),
    ("GET /api/v1/working-trees/{id}", Outsider, 404),
    ("GET /api/v1/drift", Outsider, 200),
    ("GET /api/v1/switchovers", Outsider, 200),
    ("GET /api/v1/pools", Outsider, 200),
    ("GET /api/v1/audit", Admin, 200),
    ("GET /api/v1/tokens", Outsider, 403),
    ("POST /api/v1/tokens", Outsider, 403),
    ("DELETE /api/v1/tokens/{id}", Outsider, 403),
    ("POST /events/{forge}", Program, 401),
    ("POST /events", Program, 400),
    ("POST /api/plan", Program, 401),
    ("POST /api/apply", Program, 401),
    ("GET /api/locks", Program, 401),
    ("POST /worker/v1/claim", Program, 401),
    ("GET /worker/v1/pools/{pool}", Program, 401),
    ("POST /worker/v1/runs/{run}/identity", Program, 403),
    ("GET /worker/v1/runs/{run}/policy-context", Program, 403),
    ("POST /worker/v1/runs/{run}/heartbeat", Program, 403),
    ("PUT /worker/v1/runs/{run}/log/{start}", Program, 403),
    ("PUT /worker/v1/runs/{run}/unredacted", Program, 403),
    ("DELETE /worker/v1/runs/{run}/module-token", Program, 403),
    ("GET /worker/v1/runs/{run}/plan/{piece}", Program, 403),
    ("PUT /worker/v1/runs/{run}/plan/{piece}", Program, 403),
    ("PUT /worker/v1/runs/{run}/quick-preview", Program, 403),
    ("PUT /worker/v1/runs/{run}/refreshed", Program, 403),
    ("GET /worker/v1/runs/{run}/plan-memory", Program, 403),
    ("PUT /worker/v1/runs/{run}/plan-memory", Program, 403),
    ("GET /worker/v1/runs/{run}/working-tree", Program, 403),
    ("GET /worker/v1/runs/{run}/state", Program, 403),
    ("PUT /worker/v1/runs/{run}/state", Program, 403),
    ("GET /worker/v1/runs/{run}/reads/{state}", Program, 403),
    ("GET /worker/v1/runs/{run}/policies", Program, 403),
    ("GET /worker/v1/runs/{run}/previous-plan", Program, 403),
    ("GET /worker/v1/runs/{run}/backup", Program, 403),
    ("PUT /worker/v1/runs/{run}/backup", Program, 403),
    ("GET /worker/v1/runs/{run}/unsaved-state", Program, 403),
    ("PUT /worker/v1/runs/{run}/unsaved-state", Program, 403),
    ("PUT /worker/v1/runs/{run}/progress/{start}", Program, 403),
    ("PUT /worker/v1/runs/{run}/resources", Program, 403),
    ("PUT /worker/v1/runs/{run}/workspaces", Program, 403),
    ("GET /worker/v1/runs/{run}/lfs/{oid}", Program, 403),
    ("GET /worker/v1/runs/{run}/intents", Program, 403),
    ("PUT /worker/v1/runs/{run}/intents", Program, 403),
    ("PUT /worker/v1/runs/{run}/step", Program, 403),
    ("POST /worker/v1/runs/{run}/begin", Program, 403),
    ("PUT /worker/v1/runs/{run}/outcome", Program, 403),
    ("GET /worker/v1/runs/{run}/repo/{*rest}", Program, 403),
    ("POST /worker/v1/runs/{run}/repo/{*rest}", Program, 403),
    ("GET /worker/v1/runs/{run}/modules/{*rest}", Program, 403),
    ("POST /worker/v1/runs/{run}/modules/{*rest}", Program, 403),
    ("POST /sign-out", Outsider, 303),
];

#[test]
fn every_route_has_an_entry() {
    let all = sluice_server::routes().merge(sluice_web::routes());
    let listed: BTreeSet<_> = all.listed().iter().map(String::as_str).collect();
    let entered: BTreeSet<_> = ROUTES.iter().map(|entry| entry.0).collect();
    assert_eq!(Vec::from_iter(listed.symmetric_difference(&entered)), [&""; 0]);
}

fn fields(path: &str) -> Value {
    match path.rsplit('/').next().unwrap() {
        "restore" => json!({"current": 2, "confirm": "other", "reason": "why not"}),
        "secrets" => json!({"name": "PATH", "stage": "prod", "value": "a value"}),
        "approve" | "apply" => json!({"plan": uuid::Uuid::nil()}),
        "thaw" => json!({}),
        "tokens" => json!({"name": "x", "scope": "read", "days": 0}),
        "claim" => {
            json!({"worker": "x", "pool": "default", "profile": sluice_model::run::Profile::default()})
        }
        _ => json!({"reason": " "}),
    }
}

fn expected(who: Who, route: &str, least: Who, allowed: u16) -> u16 {
    match who {
        _ if who >= least || least == Program => allowed,
        Stranger if route.starts_with("GET /") && !route.contains("/api/") => 303,
        Stranger => 401,
        Outsider if route.contains("{id}") => 404,
        _ => 403,
    }
}

#[tokio::test]
async fn every_route_gives_each_role_only_what_it_may_have() {
    let rig = Setup::on(Flavor::Gitea).await.start().await;
    with_history(&rig).await;
    let (run, lock, project) = (
        rig.runs("apply").await.remove(1),
        rig.list("locks").await.remove(0),
        rig.project("app").await,
    );
    let repo = project["repo_id"].as_str().unwrap();
    let fill = |path: &str| {
        let owner = [("/runs/", id(&run)), ("/locks/", id(&lock)), ("/projects/", id(&project))]
            .into_iter()
            .find(|it| path.contains(it.0));
        let path = path
            .replace("{id}", owner.map_or(repo, |it| it.1))
            .replace("{secret}", repo)
            .replace("{run}", id(&run))
            .replace("/resources", "/resources?q=random_pass")
            .replace("{forge}", "gitea");
        regex::Regex::new(r"\{.*\}").unwrap().replace(&path, "1").into_owned()
    };
    let private = [
        rig.repo.path(),
        "Change the infrastructure".to_owned(),
        "second-value".to_owned(),
        "random_password.db".to_owned(),
        id(&run).to_owned() + "\"",
    ];

    for (who, user) in
        [(Stranger, ""), (Outsider, OUTSIDER), (Reader, READER), (Writer, WRITER), (Admin, ADMIN)]
    {
        let (visitor, token) = if who == Stranger {
            (Visitor::stranger(&rig), String::new())
        } else {
            let visitor = Visitor::signed_in(&rig, user).await;
            let token = visitor.token("admin", "").await;
            (visitor, token)
        };
        for &(route, least, allowed) in ROUTES {
            let (method, path) = route.split_once(' ').unwrap();
            let (method, path, mut body) =
                (method.parse::<Method>().unwrap(), fill(path), fields(path));
            let request = || visitor.request(method.clone(), &path);
            let is_api = path.starts_with("/api/") || least == Program;
            if who == Admin
                && least != Stranger
                && least != Program
                && (is_api || method != Method::GET)
            {
                let unproved = if is_api { request().json(&body) } else { request().form(&body) };
                assert_eq!(
                    unproved.send().await.unwrap().status(),
                    if is_api { 401 } else { 403 },
                    "{route} with only a cookie"
                );
            }
            let request = match (is_api, method == Method::GET) {
                (true, true) => request().bearer_auth(&token),
                (true, false) => request().bearer_auth(&token).json(&body),
                (false, true) => request(),
                (false, false) => {
                    body["csrf"] = json!(visitor.csrf);
                    request().form(&body)
                }
            };
            let answer = request.send().await.unwrap();
            assert_has(
                answer.headers()["content-security-policy"].to_str().unwrap(),
                &["default-src 'none'"],
            );
            let (status, text) = (answer.status().as_u16(), answer.text().await.unwrap());
            assert_eq!(status, expected(who, route, least, allowed), "{route} as {who:?}: {text}");
            let leak = private.iter().find(|it| text.contains(*it));
            assert!(who >= Reader || leak.is_none(), "{route} shows {leak:?} to {who:?}");
        }
        assert_eq!(visitor.get("/").await.status(), 303, "{who:?} is still signed in");
    }
}
