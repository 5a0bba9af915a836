//! A forge, a database and Sluice, of one test's own.

mod authority;
mod browser;
mod code;
mod merge_request;
mod moto;
mod process;
mod relay;
mod visitor;
mod working_copy;

use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

pub use authority::{Authority, serve_http};
pub use browser::Browser;
pub use code::*;
pub use merge_request::Mr;
pub use moto::Moto;
pub use process::{Process, in_env_of, sluice};
pub use relay::{Mood, Relay, Trap};
use serde_json::Value;
use sluice_local::{Postgres, free_port};
pub use sluice_test_forges::*;
use sqlx::{AssertSqlSafe, PgPool};
use tempfile::TempDir;
pub use visitor::Visitor;
pub use working_copy::{WorkingCopy, ids};

pub const ADMIN_TOKEN: &str = "admin-token-of-the-tests";
pub const POOL_TOKEN: &str = "pool-token-of-the-tests";
pub const MASTER_KEY: &str = "7e577e577e577e577e577e577e577e577e577e577e577e577e577e577e577e57";
pub const OTHER_KEY: &str = "0101010101010101010101010101010101010101010101010101010101010101";
const PATIENCE: Duration = Duration::from_secs(180);

static POSTGRES: LazyLock<Postgres> = LazyLock::new(|| {
    let dir = temp_dir().keep().join("postgres");
    let mut postgres = Postgres::start(&dir).unwrap();
    // The servers of tests that run side by side can outgrow the default of 100 connections.
    postgres.stop();
    std::fs::write(dir.join("data/postgresql.auto.conf"), "max_connections = 500\n").unwrap();
    postgres.resume().unwrap();
    postgres
});

pub fn tools() -> PathBuf {
    std::env::var_os("SLUICE_TOOLS").expect("SLUICE_TOOLS is not set: run scripts/test").into()
}

pub fn temp_dir() -> TempDir {
    tempfile::Builder::new().prefix("sluice-").tempdir().unwrap()
}

/// Asks until the answer is `Ok`. The last `Err` says what was there instead.
pub async fn eventually<T>(what: &str, ask: impl AsyncFn() -> Result<T, String>) -> T {
    let started = Instant::now();
    loop {
        match ask().await {
            Ok(answer) => return answer,
            Err(seen) => assert!(
                started.elapsed() < PATIENCE,
                "gave up waiting for {what}. Last seen:\n{seen}"
            ),
        }
        // Asking takes the processor from what is waited for.
        let pause =
            (started.elapsed() / 4).clamp(Duration::from_millis(100), Duration::from_secs(1));
        tokio::time::sleep(pause).await;
    }
}

pub async fn until(what: &str, holds: impl AsyncFn() -> bool) {
    eventually(what, async || holds().await.then_some(()).ok_or_else(String::new)).await;
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing from:\n{text}");
    }
}

pub struct Setup {
    forge: TestForge,
    files: Vec<(String, String)>,
    env: Vec<(String, String)>,
    rules: Option<String>,
    database: Option<String>,
}

impl Setup {
    pub async fn on(flavor: Flavor) -> Self {
        Self::with(TestForge::start(flavor).await)
    }

    /// For what does not depend on the forge.
    pub async fn new() -> Self {
        Self::on(Flavor::Gitlab).await
    }

    pub fn with(forge: TestForge) -> Self {
        Self {
            forge,
            files: vec![("README.md".into(), "# Infra\n".into())],
            env: Vec::new(),
            rules: None,
            database: None,
        }
    }

    /// On the default branch.
    pub fn file(mut self, path: &str, text: impl Into<String>) -> Self {
        self.files.push((path.into(), text.into()));
        self
    }

    pub fn files(mut self, files: impl IntoIterator<Item = (String, String)>) -> Self {
        self.files.extend(files);
        self
    }

    pub fn env(mut self, name: &str, value: impl Into<String>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    /// `repos.yaml`.
    pub fn rules(self, yaml: &str) -> Self {
        Self { rules: Some(yaml.into()), ..self }
    }

    /// For a test in which the order of two independent applies matters.
    pub fn one_apply_at_a_time(self) -> Self {
        self.file("sluice.yaml", "parallel_apply: false\n")
    }

    pub fn database(self, url: String) -> Self {
        Self { database: Some(url), ..self }
    }

    /// With `sluice run` going.
    pub async fn start(self) -> Rig {
        let mut rig = self.prepare().await;
        rig.start().await;
        rig
    }

    /// With no process yet.
    pub async fn prepare(self) -> Rig {
        let dir = temp_dir();
        let scratch = dir.path().join("scratch");
        std::fs::create_dir(&scratch).unwrap();
        let database = match self.database {
            Some(url) => url,
            None => new_database().await,
        };
        let files: Vec<_> =
            self.files.iter().map(|(path, text)| (path.as_str(), text.as_str())).collect();
        let repo = self.forge.create_repo("infra", &files).await;
        let text = |path: &Path| path.display().to_string();
        let (mut env, port) = (self.forge.sluice_env(), free_port().unwrap());
        env.extend(
            self.forge
                .oauth_env(&format!(
                    "http://127.0.0.1:{port}/sign-in/{}/callback",
                    self.forge.route()
                ))
                .await,
        );
        let settings = [
            ("DATABASE_URL", database.clone()),
            ("SLUICE_MASTER_KEY", MASTER_KEY.into()),
            ("SLUICE_ADMIN_TOKEN", ADMIN_TOKEN.into()),
            ("SLUICE_POOL_TOKENS", format!("default={POOL_TOKEN},prod=prod-{POOL_TOKEN}")),
            ("SLUICE_POOL_TOKEN", POOL_TOKEN.into()),
            ("SLUICE_REPO_ALLOWLIST", self.forge.allowlist()),
            ("SLUICE_POLL_INTERVAL", "1h".into()),
            ("SLUICE_ENGINE_PATH", text(&tools().join("terraform/bin"))),
            ("SLUICE_ENGINE_DOWNLOAD", "false".into()),
            ("SLUICE_PROVIDER_MIRROR", text(&tools().join("mirror"))),
            ("SLUICE_PASS_ENV", "SCRATCH,GOGC,AWS_*,TF_VAR_*".into()),
            ("SLUICE_RUN_WRITE", text(&scratch)),
            ("SCRATCH", text(&scratch)),
        ];
        env.extend(settings.map(|(name, value)| (name.to_owned(), value)));
        if let Some(rules) = self.rules {
            std::fs::write(dir.path().join("repos.yaml"), rules).unwrap();
            env.push(("SLUICE_REPO_CONFIG".into(), text(&dir.path().join("repos.yaml"))));
        }
        env.extend(self.env);
        let db = sqlx::postgres::PgPoolOptions::new()
            .max_connections(1)
            .connect_lazy(&database)
            .unwrap();
        Rig { sluice: None, forge: self.forge, repo, db, database, port, env, scratch, dir }
    }
}

/// A test's cluster is thrown away, and an unoptimised build is slow to hash a password. Autovacuum
/// would visit the database of every finished test once a minute.
pub async fn tune(postgres: &Postgres) {
    let url: url::Url = postgres.url("postgres").parse().unwrap();
    let admin = PgPool::connect(url.as_str()).await.unwrap();
    let password = url.password().unwrap();
    let rehash = format!("set scram_iterations = 1; alter role sluice password '{password}'");
    let settings = ["fsync", "full_page_writes", "autovacuum"];
    let turn_off = settings.map(|name| format!("alter system set {name} = off"));
    for statement in turn_off.into_iter().chain([rehash, "select pg_reload_conf()".to_owned()]) {
        sqlx::raw_sql(AssertSqlSafe(statement)).execute(&admin).await.unwrap();
    }
    admin.close().await;
}

async fn new_database() -> String {
    static TUNED: tokio::sync::OnceCell<()> = tokio::sync::OnceCell::const_new();
    let name = format!("test_{}", uuid::Uuid::new_v4().simple());
    TUNED.get_or_init(async || tune(&POSTGRES).await).await;
    let admin = PgPool::connect(&POSTGRES.url("postgres")).await.unwrap();
    sqlx::query(AssertSqlSafe(format!("create database {name}"))).execute(&admin).await.unwrap();
    admin.close().await;
    POSTGRES.url(&name)
}

pub struct Rig {
    pub sluice: Option<Process>,
    pub forge: TestForge,
    pub repo: TestRepo,
    pub db: PgPool,
    pub database: String,
    /// Of the server that gets the webhooks and the API calls.
    pub port: u16,
    env: Vec<(String, String)>,
    /// Runs may write here, as `$SCRATCH`.
    pub scratch: PathBuf,
    pub dir: TempDir,
}

impl Rig {
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub async fn start(&mut self) {
        self.sluice = Some(self.serve("run", "sluice", self.port).await);
        self.send_webhooks().await;
    }

    pub async fn send_webhooks(&self) {
        self.repo.set_webhook(Some(&format!("{}/events/{}", self.url(), self.forge.route()))).await;
    }

    /// `sluice run` or `sluice server`, ready.
    pub async fn serve(&self, command: &str, name: &str, port: u16) -> Process {
        let listen = format!("127.0.0.1:{port}");
        let mut process = self.spawn(command, name, &[("SLUICE_LISTEN", &listen)]);
        process.await_ready(port).await;
        process
    }

    /// A worker gets none of the server's secrets.
    pub fn worker(&self, name: &str, server: &str, env: &[(&str, &str)]) -> Process {
        self.spawn("worker", name, &[&[("SLUICE_URL", server)], env].concat())
    }

    pub fn spawn(&self, command: &str, name: &str, env: &[(&str, &str)]) -> Process {
        Process::spawn(
            self.command(command, name, env),
            self.dir.path().join(format!("{name}.log")),
        )
    }

    /// Changes or removes a setting, for the processes that are started after this.
    pub fn set(&mut self, name: &str, value: Option<&str>) {
        self.env.retain(|(other, _)| other != name);
        self.env.extend(value.map(|value| (name.to_owned(), value.to_owned())));
    }

    /// `name` is that of its data directory.
    pub fn command(
        &self,
        command: &str,
        name: &str,
        env: &[(&str, &str)],
    ) -> std::process::Command {
        let is_servers = |name: &str| {
            ["DATABASE_URL", "SLUICE_MASTER", "SLUICE_ADMIN", "SLUICE_GIT"]
                .iter()
                .any(|p| name.starts_with(p))
        };
        let mut sluice = sluice();
        sluice.args(command.split(' ')).envs(
            self.env.iter().filter(|(name, _)| command != "worker" || !is_servers(name)).cloned(),
        );
        sluice
            .env("SLUICE_DATA_DIR", self.dir.path().join(name))
            .env("SLUICE_WORKER_NAME", name)
            .envs(env.iter().copied());
        sluice
    }

    /// Pushes a branch and opens a merge request for it.
    pub async fn open(&self, branch: &str, edits: &[Edit]) -> Mr<'_> {
        self.repo.push(branch, edits).await;
        self.follow(self.repo.open(branch).await)
    }

    pub fn follow(&self, mr: TestMr) -> Mr<'_> {
        Mr::new(self, mr)
    }

    /// Takes `edits` through plan, apply and merge.
    pub async fn roll_out(&self, branch: &str, edits: &[Edit]) {
        let mr = self.open(branch, edits).await;
        mr.summary("ready to apply").await;
        assert_has(&mr.command("apply").await, &["### ✅ Applied"]);
        mr.merge().await;
        mr.summary("Merged").await;
    }

    /// Waits until these are what the checks of default branches have found, each as
    /// `project status`.
    pub async fn checks_are(&self, expected: &[&str]) {
        eventually(&format!("the checks to find {expected:?}"), async || {
            let describe =
                |it: &Value| format!("{} {}", it["project"], it["status"]).replace('"', "");
            let mut found = Vec::from_iter(self.list("drift").await.iter().map(describe));
            found.sort();
            if found == expected { Ok(()) } else { Err(found.join(", ")) }
        })
        .await;
    }

    /// Waits until Sluice has nothing left to receive, decide, run or say.
    pub async fn settle(&self) {
        let busy = "select exists (select from inbox where event is not null) or exists (select from outbox)
                    or exists (select from runs where status in ('queued', 'running'))
                    or exists (select from projects p where check_after_lock is not null
                        and not exists (select from locks where id = p.check_after_lock))
                    or exists (select from pushes join repos on id = repo_id and branch in ('', coalesce(default_branch, 'main')))";
        until("Sluice to settle", async || {
            !self.forge.is_sending_webhooks()
                && matches!(sqlx::query_scalar(busy).fetch_one(&self.db).await, Ok(false))
        })
        .await;
    }

    pub async fn get(&self, path: &str) -> reqwest::Response {
        reqwest::Client::new()
            .get(format!("{}/api/v1/{path}", self.url()))
            .bearer_auth(ADMIN_TOKEN)
            .send()
            .await
            .unwrap()
    }

    pub async fn list(&self, path: &str) -> Vec<Value> {
        let page: Value = self.get(path).await.error_for_status().unwrap().json().await.unwrap();
        page["items"].as_array().unwrap().clone()
    }

    /// Oldest first.
    pub async fn runs(&self, kind: &str) -> Vec<Value> {
        self.list("runs?limit=1000")
            .await
            .into_iter()
            .filter(|run| run["kind"] == kind)
            .rev()
            .collect()
    }

    /// Oldest first, each as `project status`.
    pub async fn history(&self, kind: &str) -> Vec<String> {
        let text = |value: &Value| value.as_str().unwrap_or("-").to_owned();
        self.runs(kind)
            .await
            .iter()
            .map(|run| format!("{} {}", text(&run["project"]), text(&run["status"])))
            .collect()
    }

    /// Sorted, each as `project holder [waiting]`.
    pub async fn locks(&self) -> Vec<String> {
        let describe = |lock: &Value| {
            format!(
                "{} {} {}",
                lock["project"].as_str().unwrap(),
                lock["merge_request"],
                lock["waiting"]
            )
        };
        let mut locks: Vec<_> = self.list("locks?limit=1000").await.iter().map(describe).collect();
        locks.sort();
        locks
    }

    pub async fn log(&self, run: &Value) -> String {
        self.get(&format!("runs/{}/log", run["id"].as_str().unwrap())).await.text().await.unwrap()
    }

    pub async fn all_logs(&self) -> String {
        let runs = self.list("runs?limit=1000").await;
        futures::future::join_all(runs.iter().map(|run| self.log(run))).await.concat()
    }

    pub async fn project(&self, name: &str) -> Value {
        self.list("projects")
            .await
            .into_iter()
            .find(|project| project["name"] == name)
            .expect("the project")
    }

    /// A project's managed state; null if it has none.
    pub async fn state(&self, name: &str) -> Value {
        let response = self
            .get(&format!("projects/{}/state", self.project(name).await["id"].as_str().unwrap()))
            .await;
        if response.status() == 404 { Value::Null } else { response.json().await.unwrap() }
    }

    /// What runs have written to a scratch file.
    pub fn noted(&self, name: &str) -> String {
        std::fs::read_to_string(self.scratch.join(name)).unwrap_or_default()
    }

    /// Waits until a run stands at the barrier `name`.
    pub async fn reached(&self, name: &str) {
        until(&format!("a run to reach {name}"), async || {
            !self.noted(&format!("{name}.reached")).is_empty()
        })
        .await;
    }

    pub fn release(&self, name: &str) {
        std::fs::write(self.scratch.join(format!("{name}.open")), "").unwrap();
    }
}
