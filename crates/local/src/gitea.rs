//! A throwaway Gitea, for the demo and the tests.

use std::fs;
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};

use crate::service::{Home, Service, find_program, free_port, output_of};

pub struct Gitea {
    admin: Admin,
    port: u16,
    _service: Service,
}

/// Gitea's command line, on one instance.
struct Admin {
    home: Home,
    program: PathBuf,
    user: String,
}

impl Admin {
    fn command(&self) -> Command {
        let mut command = self.home.command(&self.program);
        command.env("GITEA_WORK_DIR", self.home.path()).env("USER", &self.user);
        command.arg("--config").arg(self.home.path().join("app.ini"));
        command
    }
}

impl Gitea {
    /// Starts a new instance in `dir`. Blocks until it listens.
    pub fn start(dir: &Path) -> Result<Self> {
        let program = find_program("gitea")
            .context("gitea is not on PATH. Install it, or use scripts/demo, which does")?;
        let home = Home::create(dir)?;
        let admin = Admin { user: home.user_name()?, home, program };
        let port = free_port()?;
        let config = admin.home.path().join("app.ini");
        fs::write(&config, app_ini(admin.home.path(), &admin.user, port))?;
        // Gitea appends its secrets to this file.
        admin.home.hand_over(&config)?;
        output_of(admin.command().arg("migrate"))?;
        let mut web = admin.command();
        web.arg("web");
        let mut service = Service::spawn(web, &admin.home.path().join("gitea.log"))?;
        service.wait_until("Gitea", || TcpStream::connect(("127.0.0.1", port)).is_ok())?;
        Ok(Self { admin, port, _service: service })
    }

    /// The base URL, without a slash at the end.
    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// Creates a user and returns an access token with every scope. A request that Gitea serves
    /// meanwhile may find its database locked.
    pub fn create_user(&self, name: &str, password: &str, is_admin: bool) -> Result<String> {
        output_of(
            self.admin
                .command()
                .args(["admin", "user", "create", "--must-change-password=false"])
                .args(["--username", name, "--password", password])
                .args(["--email", &format!("{name}@example.com")])
                .args(is_admin.then_some("--admin")),
        )?;
        output_of(
            self.admin
                .command()
                .args(["admin", "user", "generate-access-token", "--scopes", "all", "--raw"])
                .args(["--username", name]),
        )
    }
}

fn app_ini(dir: &Path, user: &str, port: u16) -> String {
    let dir = dir.display();
    format!(
        "RUN_USER = {user}
WORK_PATH = {dir}

[server]
HTTP_ADDR = 127.0.0.1
HTTP_PORT = {port}
LFS_START_SERVER = true
ROOT_URL = http://127.0.0.1:{port}/
DISABLE_SSH = true
OFFLINE_MODE = true
GRACEFUL_HAMMER_TIME = 1s

[database]
DB_TYPE = sqlite3
PATH = {dir}/gitea.db
SQLITE_JOURNAL_MODE = WAL
SQLITE_TIMEOUT = 30000

[security]
INSTALL_LOCK = true

[service]
DISABLE_REGISTRATION = true

[repository]
DEFAULT_BRANCH = main

[webhook]
ALLOWED_HOST_LIST = loopback

[picture]
DISABLE_GRAVATAR = true
ENABLE_FEDERATED_AVATAR = false

[cron.update_checker]
ENABLED = false

[actions]
ENABLED = false

[log]
LEVEL = Warn
"
    )
}
