//! The real Gitea. The process shares one, and each test has an organisation in it.
//!
//! Rights are given in every way that Gitea has: the admin owns the organisation, the writer and
//! the reader are in teams, and the reviewer is a collaborator. The bot has the least that
//! `docs/guides/gitea.md` asks for.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use async_trait::async_trait;
use reqwest::{Method, StatusCode};
use serde_json::{Value, json};
use tokio::sync::OnceCell;

use crate::backend::{Backend, Change, NewMergeRequest};
use crate::git::Remote;
use crate::gitea_browser::Browser;
use crate::{
    ADMIN, BOT, BotComment, OUTSIDER, PASSWORD, READER, REVIEWER, State, Status, TEAM, WRITER,
    eventually, http_client, random_hex,
};

const DIR_PREFIX: &str = "sluice-test-gitea-";
const SITE_ADMIN: &str = "site-admin";
const BOT_SCOPES: [&str; 4] = ["write:repository", "write:issue", "read:organization", "read:user"];
const TEAMS: [(&str, &[&str]); 2] = [("write", &[WRITER, BOT]), ("read", &[READER])];
const TITLE: &str = "Change the infrastructure";

struct Instance {
    gitea: sluice_local::Gitea,
    tokens: HashMap<&'static str, String>,
}

static INSTANCE: OnceCell<Instance> = OnceCell::const_new();

impl Instance {
    async fn start() -> Self {
        crate::git::tools();
        let start = || {
            let gitea = sluice_local::Gitea::start(&fresh_dir()).unwrap();
            let token = gitea.create_user(SITE_ADMIN, PASSWORD, true).unwrap();
            Self { gitea, tokens: [(SITE_ADMIN, token)].into() }
        };
        let mut instance = tokio::task::spawn_blocking(start).await.unwrap();
        for user in [ADMIN, WRITER, REVIEWER, READER, OUTSIDER, BOT] {
            let scopes: &[&str] = if user == BOT { &BOT_SCOPES } else { &["all"] };
            let token = instance.create_user(user, scopes).await;
            instance.tokens.insert(user, token);
        }
        instance
    }

    /// Returns the user's token. This goes through the API, since Gitea's requests fail with
    /// "database is locked" while its command line writes to the same SQLite file.
    async fn create_user(&self, name: &str, scopes: &[&str]) -> String {
        let user = json!({
            "username": name,
            "email": format!("{name}@example.com"),
            "password": PASSWORD,
            "must_change_password": false,
        });
        let request = http_client().post(format!("{}/api/v1/admin/users", self.gitea.url()));
        let request = request.bearer_auth(&self.tokens[SITE_ADMIN]).json(&user);
        request.send().await.unwrap().error_for_status().unwrap();
        self.new_token(name, scopes).await
    }

    async fn new_token(&self, user: &str, scopes: &[&str]) -> String {
        let url = format!("{}/api/v1/users/{user}/tokens", self.gitea.url());
        let request = http_client().post(url).basic_auth(user, Some(PASSWORD));
        let body = json!({ "name": crate::random_hex(), "scopes": scopes });
        let response = request.json(&body).send().await.unwrap();
        text(&response.error_for_status().unwrap().json::<Value>().await.unwrap()["sha1"])
    }
}

/// A static is never dropped, so each process removes the directories of processes that have ended.
fn fresh_dir() -> PathBuf {
    let own = std::process::id().to_string();
    for entry in fs::read_dir(std::env::temp_dir()).unwrap().flatten() {
        let name = entry.file_name();
        let pid = name.to_str().and_then(|name| name.strip_prefix(DIR_PREFIX));
        if pid.is_some_and(|pid| pid == own || !Path::new("/proc").join(pid).exists()) {
            _ = fs::remove_dir_all(entry.path());
        }
    }
    std::env::temp_dir().join(format!("{DIR_PREFIX}{own}"))
}

fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text")).to_owned()
}

fn items(list: Value) -> Vec<Value> {
    list.as_array().cloned().unwrap_or_default()
}

fn fork_path(repo: &str) -> String {
    format!("{READER}/{}", repo.replace('/', "-"))
}

pub struct Organisation {
    instance: &'static Instance,
    http: reqwest::Client,
    name: String,
    webhook_secret: String,
    apps: Mutex<Vec<u64>>,
    /// The tokens of the users that this test created, by name.
    own_tokens: Mutex<HashMap<String, String>>,
    /// The users who have left their team and are collaborators instead, with their access.
    teamless: Mutex<Vec<(String, &'static str)>>,
}

impl Organisation {
    pub async fn create(name: &str) -> Self {
        let org = Self {
            instance: INSTANCE.get_or_init(Instance::start).await,
            http: http_client(),
            name: name.to_owned(),
            webhook_secret: random_hex(),
            apps: Mutex::default(),
            own_tokens: Mutex::default(),
            teamless: Mutex::default(),
        };
        let profile = json!({ "username": org.name, "visibility": "limited" });
        org.admin(Method::POST, "/orgs", profile).await;
        for (access, members) in TEAMS {
            let team = json!({
                "name": access,
                "permission": access,
                "includes_all_repositories": true,
                "units_map": { "repo.code": access, "repo.issues": access, "repo.pulls": access },
            });
            let team = org.admin(Method::POST, &format!("/orgs/{}/teams", org.name), team).await;
            for member in members {
                let route = format!("/teams/{}/members/{member}", team["id"]);
                org.admin(Method::PUT, &route, Value::Null).await;
            }
        }
        org
    }

    fn token(&self, user: &str) -> String {
        let shared = self.instance.tokens.get(user).cloned();
        shared.unwrap_or_else(|| self.own_tokens.lock().unwrap()[user].clone())
    }

    async fn team(&self, name: &str) -> String {
        let teams = items(self.get(&format!("/orgs/{}/teams", self.name)).await);
        format!("/teams/{}", teams.iter().find(|team| team["name"] == name).unwrap()["id"])
    }

    async fn add_collaborator(&self, repo: &str, user: &str, access: &str) {
        let route = format!("/repos/{repo}/collaborators/{user}");
        self.admin(Method::PUT, &route, json!({ "permission": access })).await;
    }

    /// A team reaches all of the organisation's repositories, so its member cannot leave just one.
    async fn replace_team_with_collaborations(&self, user: &str) {
        let Some((access, _)) = TEAMS.into_iter().find(|(_, members)| members.contains(&user))
        else {
            return;
        };
        if self.teamless.lock().unwrap().iter().any(|(name, _)| name == user) {
            return;
        }
        self.teamless.lock().unwrap().push((user.into(), access));
        let membership = format!("{}/members/{user}", self.team(access).await);
        self.admin(Method::DELETE, &membership, Value::Null).await;
        for repo in items(self.get(&format!("/orgs/{}/repos?limit=50", self.name)).await) {
            self.add_collaborator(&text(&repo["full_name"]), user, access).await;
        }
    }

    async fn attempt(
        &self,
        user: &str,
        method: Method,
        route: &str,
        body: &Value,
    ) -> (StatusCode, Value) {
        let mut request = (self.http.request(method, format!("{}/api/v1{route}", self.url())))
            .header("authorization", format!("token {}", self.token(user)));
        if !body.is_null() {
            request = request.json(body);
        }
        let response = request.send().await.unwrap();
        (response.status(), response.json().await.unwrap_or_default())
    }

    async fn call(&self, user: &str, method: Method, route: &str, body: Value) -> Value {
        let (status, answer) = self.attempt(user, method.clone(), route, &body).await;
        assert!(status.is_success(), "Gitea answered {status} to {method} {route}: {answer}");
        answer
    }

    async fn admin(&self, method: Method, route: &str, body: Value) -> Value {
        self.call(ADMIN, method, route, body).await
    }

    async fn get(&self, route: &str) -> Value {
        self.admin(Method::GET, route, Value::Null).await
    }

    async fn exists(&self, user: &str, route: &str) -> bool {
        self.attempt(user, Method::GET, route, &Value::Null).await.0.is_success()
    }

    async fn protect(&self, repo: &str, settings: Value) {
        let rules = format!("/repos/{repo}/branch_protections");
        let rule = format!("{rules}/main");
        if !self.exists(ADMIN, &rule).await {
            let open = json!({ "rule_name": "main", "enable_push": true });
            self.admin(Method::POST, &rules, open).await;
        }
        self.admin(Method::PATCH, &rule, settings).await;
    }

    async fn merge(&self, pull: &str) {
        let (route, body) =
            (format!("{pull}/merge"), json!({ "Do": "merge", "force_merge": true }));
        eventually("Gitea to finish checking (are there conflicts?)", || async {
            let (status, answer) = self.attempt(ADMIN, Method::POST, &route, &body).await;
            let is_checking = answer.to_string().contains("try again later");
            assert!(status.is_success() || is_checking, "cannot merge: {status} {answer}");
            status.is_success().then_some(())
        })
        .await;
    }
}

#[async_trait]
impl Backend for Organisation {
    fn url(&self) -> String {
        self.instance.gitea.url()
    }

    fn owner(&self) -> String {
        self.name.clone()
    }

    fn settings(&self) -> Vec<(&'static str, String)> {
        let token = self.instance.tokens[BOT].clone();
        vec![("TOKEN", token), ("WEBHOOK_SECRET", self.webhook_secret.clone())]
    }

    fn secrets(&self) -> Vec<String> {
        vec![self.instance.tokens[BOT].clone()]
    }

    fn mr_url(&self, repo: &str, number: u64) -> String {
        format!("{}/{repo}/pulls/{number}", self.url())
    }

    fn remote(&self, repo: &str, user: &str) -> Remote {
        let token = Some(self.instance.tokens[user].clone());
        Remote { url: format!("{}/{repo}.git", self.url()), token }
    }

    async fn register_app(&self, callback: &str) -> (String, String) {
        let app = json!({
            "name": format!("Sluice {}", &random_hex()[..8]),
            "redirect_uris": [callback],
            "confidential_client": true,
        });
        let app = self.admin(Method::POST, "/user/applications/oauth2", app).await;
        self.apps.lock().unwrap().push(app["id"].as_u64().unwrap());
        (text(&app["client_id"]), text(&app["client_secret"]))
    }

    async fn authorize(&self, user: &str, url: &str) -> String {
        Browser::log_in(self.url(), user).await.authorize(url).await
    }

    async fn revoke_grants(&self, user: &str) {
        let mut browser = Browser::log_in(self.url(), user).await;
        let apps = self.apps.lock().unwrap().clone();
        for app in apps {
            browser.revoke(app).await;
        }
    }

    async fn spare_user(&self) -> String {
        let name = format!("{}-spare", self.name);
        let token = self.instance.create_user(&name, &["all"]).await;
        self.own_tokens.lock().unwrap().insert(name.clone(), token);
        name
    }

    async fn block(&self, user: &str) {
        assert!(!self.instance.tokens.contains_key(user), "other tests need {user}");
        let fields = json!({ "login_name": user, "source_id": 0, "prohibit_login": true });
        self.call(SITE_ADMIN, Method::PATCH, &format!("/admin/users/{user}"), fields).await;
    }

    async fn create_own_repos(&self, user: &str, count: usize) {
        for number in 0..count {
            let settings = json!({ "name": format!("own-{number}"), "private": true });
            self.call(user, Method::POST, "/user/repos", settings).await;
        }
    }

    async fn create_repo(&self, name: &str) {
        let settings = json!({ "name": name, "private": true, "default_branch": "main" });
        self.admin(Method::POST, &format!("/orgs/{}/repos", self.name), settings).await;
        let mut collaborators = vec![(REVIEWER.into(), "write"), (BOT.into(), "admin")];
        collaborators.extend(self.teamless.lock().unwrap().clone());
        for (user, access) in collaborators {
            self.add_collaborator(&format!("{}/{name}", self.name), &user, access).await;
        }
    }

    async fn make_public(&self, repo: &str) {
        self.admin(Method::PATCH, &format!("/repos/{repo}"), json!({ "private": false })).await;
    }

    async fn add_guest(&self, repo: &str, user: &str) {
        let name = format!("guests-{}", &random_hex()[..8]);
        let team =
            json!({ "name": name, "permission": "read", "units_map": { "repo.issues": "write" } });
        let team = self.admin(Method::POST, &format!("/orgs/{}/teams", self.name), team).await;
        for part in [format!("repos/{repo}"), format!("members/{user}")] {
            self.admin(Method::PUT, &format!("/teams/{}/{part}", team["id"]), Value::Null).await;
        }
    }

    async fn add_team(&self, repo: &str) {
        let team =
            json!({ "name": TEAM, "permission": "write", "units_map": { "repo.code": "write" } });
        let team = self.admin(Method::POST, &format!("/orgs/{}/teams", self.name), team).await;
        // Gitea shows a team's members only to its members.
        for part in
            [format!("repos/{repo}"), format!("members/{REVIEWER}"), format!("members/{BOT}")]
        {
            self.admin(Method::PUT, &format!("/teams/{}/{part}", team["id"]), Value::Null).await;
        }
    }

    async fn remove_member(&self, repo: &str, user: &str) {
        self.replace_team_with_collaborations(user).await;
        let route = format!("/repos/{repo}/collaborators/{user}");
        self.admin(Method::DELETE, &route, Value::Null).await;
    }

    async fn fork(&self, repo: &str) -> Remote {
        let fork = fork_path(repo);
        if !self.exists(READER, &format!("/repos/{fork}")).await {
            let name = json!({ "name": repo.replace('/', "-") });
            self.call(READER, Method::POST, &format!("/repos/{repo}/forks"), name).await;
        }
        self.remote(&fork, READER)
    }

    async fn delete_fork(&self, repo: &str) {
        self.call(READER, Method::DELETE, &format!("/repos/{}", fork_path(repo)), Value::Null)
            .await;
    }

    /// Gitea learns in the background that a repository is no longer empty.
    async fn pushed(&self, repo: &str, branch: &str, _: bool) {
        let route = format!("/repos/{repo}");
        if branch == "main" {
            let has_commits = || async { (self.get(&route).await["empty"] == false).then_some(()) };
            eventually("the first push", has_commits).await;
        }
    }

    async fn set_webhook(&self, repo: &str, url: Option<&str>) {
        let hooks = format!("/repos/{repo}/hooks");
        for hook in items(self.get(&hooks).await) {
            self.admin(Method::DELETE, &format!("{hooks}/{}", hook["id"]), Value::Null).await;
        }
        if let Some(url) = url {
            let hook = json!({
                "type": "gitea",
                "active": true,
                "events": ["push", "pull_request", "issue_comment"],
                "config": { "url": url, "content_type": "json", "secret": self.webhook_secret },
            });
            self.admin(Method::POST, &hooks, hook).await;
        }
    }

    async fn require_statuses(&self, repo: &str, names: &[&str]) {
        let settings = json!({ "enable_status_check": true, "status_check_contexts": names });
        self.protect(repo, settings).await;
    }

    async fn require_approvals(&self, repo: &str, count: usize) {
        self.protect(repo, json!({ "required_approvals": count })).await;
    }

    async fn allow_only_squash(&self, repo: &str) {
        let settings = json!({
            "has_pull_requests": true,
            "allow_squash_merge": true,
            "allow_merge_commits": false,
            "allow_rebase": false,
            "allow_rebase_explicit": false,
            "allow_fast_forward_only_merge": false,
        });
        self.admin(Method::PATCH, &format!("/repos/{repo}"), settings).await;
    }

    async fn post_status(&self, repo: &str, sha: &str, name: &str, state: State) {
        let status = json!({ "context": name, "state": format!("{state:?}").to_lowercase() });
        self.admin(Method::POST, &format!("/repos/{repo}/statuses/{sha}"), status).await;
    }

    async fn open(&self, repo: &str, new_mr: &NewMergeRequest) -> u64 {
        let NewMergeRequest { source, target, draft, from_fork, title } = new_mr;
        let (author, head) = if *from_fork {
            (READER, format!("{READER}:{source}"))
        } else {
            (WRITER, source.clone())
        };
        let title =
            if *draft { format!("WIP: {TITLE}") } else { title.unwrap_or(TITLE).to_owned() };
        let pull = json!({ "head": head, "base": target, "title": title });
        let pull = self.call(author, Method::POST, &format!("/repos/{repo}/pulls"), pull).await;
        pull["number"].as_u64().unwrap()
    }

    async fn newest_mr(&self, repo: &str) -> u64 {
        let pulls = items(self.get(&format!("/repos/{repo}/pulls")).await);
        pulls.iter().filter_map(|pull| pull["number"].as_u64()).max().expect("no pull request")
    }

    async fn bot_token_with(&self, scopes: &[&str]) -> String {
        self.instance.new_token(BOT, scopes).await
    }

    async fn demote_bot(&self, repo: &str) {
        self.admin(Method::DELETE, &format!("/repos/{repo}/collaborators/{BOT}"), Value::Null)
            .await;
    }

    async fn remove_readers(&self) {
        self.admin(Method::DELETE, &self.team("read").await, Value::Null).await;
    }

    async fn head(&self, repo: &str, number: u64) -> String {
        text(&self.get(&format!("/repos/{repo}/pulls/{number}")).await["head"]["sha"])
    }

    async fn is_merged(&self, repo: &str, number: u64) -> bool {
        self.get(&format!("/repos/{repo}/pulls/{number}")).await["merged"] == true
    }

    async fn change(&self, repo: &str, number: u64, change: Change<'_>) {
        let pull = format!("/repos/{repo}/pulls/{number}");
        let fields = match change {
            Change::Description(text) => json!({ "body": text }),
            Change::Label(_) => panic!("only the fakes take a label by its name"),
            Change::Ready => json!({ "title": TITLE }),
            Change::Target(branch) => json!({ "base": branch }),
            Change::Close => json!({ "state": "closed" }),
            Change::Reopen => json!({ "state": "open" }),
            Change::Merge => return self.merge(&pull).await,
        };
        self.admin(Method::PATCH, &pull, fields).await;
    }

    async fn review(&self, repo: &str, number: u64, user: &str, approves: bool) {
        let review = json!({
            "event": if approves { "APPROVED" } else { "REQUEST_CHANGES" },
            "body": "I have read it.",
            "commit_id": self.head(repo, number).await,
        });
        self.call(user, Method::POST, &format!("/repos/{repo}/pulls/{number}/reviews"), review)
            .await;
    }

    async fn status(&self, repo: &str, number: u64, name: &str) -> Option<Status> {
        let route = format!("/repos/{repo}/commits/{}/status", self.head(repo, number).await);
        let statuses = items(self.get(&route).await["statuses"].take());
        statuses.iter().find(|status| status["context"] == name).map(|status| Status {
            state: match text(&status["status"]).as_str() {
                "pending" => State::Pending,
                "success" => State::Success,
                "failure" | "error" => State::Failure,
                other => panic!("{other} is no state of Gitea's"),
            },
            description: text(&status["description"]),
            url: Some(text(&status["target_url"])).filter(|url| !url.is_empty()),
        })
    }

    async fn comment(&self, repo: &str, number: u64, user: &str, body: &str) -> u64 {
        let route = format!("/repos/{repo}/issues/{number}/comments");
        self.call(user, Method::POST, &route, json!({ "body": body })).await["id"].as_u64().unwrap()
    }

    async fn edit_comment(&self, repo: &str, _: u64, id: u64, body: &str) {
        let route = format!("/repos/{repo}/issues/comments/{id}");
        self.admin(Method::PATCH, &route, json!({ "body": body })).await;
    }

    async fn delete_comment(&self, repo: &str, _: u64, id: u64) {
        self.admin(Method::DELETE, &format!("/repos/{repo}/issues/comments/{id}"), Value::Null)
            .await;
    }

    async fn bot_comments(&self, repo: &str, number: u64) -> Vec<BotComment> {
        let comments = items(self.get(&format!("/repos/{repo}/issues/{number}/comments")).await);
        let own = comments.iter().filter(|comment| comment["user"]["login"] == BOT);
        own.map(|c| BotComment { id: c["id"].as_u64().unwrap(), body: text(&c["body"]) }).collect()
    }

    async fn reactions(&self, repo: &str, _: u64, comment: u64) -> usize {
        items(self.get(&format!("/repos/{repo}/issues/comments/{comment}/reactions")).await).len()
    }
}
