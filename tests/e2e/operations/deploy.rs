//! The files in `deploy/`, each by its own tool. None of them is run.

use std::process::Command;

use super::*;

fn succeed(command: &mut Command) -> String {
    let (code, said) = outcome(command);
    assert_eq!(code, Some(0), "{said}");
    said
}

fn tool(name: &str, home: &Path) -> Command {
    let mut command = Command::new(tools().join("deploy/bin").join(name));
    command.env_clear().env("HOME", home).current_dir(in_repo("deploy"));
    command
}

/// A misspelt variable would be ignored in silence.
fn assert_only_real_settings(text: &str) {
    let help =
        ["run", "worker"].map(|command| succeed(sluice().args([command, "--help"]))).concat()
            + "env: SLUICE_LOG_FORMAT";
    let names = Vec::from_iter(
        regex::Regex::new(r"\bSLUICE_[A-Z_]+").unwrap().find_iter(text).map(|it| it.as_str()),
    );
    assert!(names.len() > 3, "{text}");
    for name in names {
        let pattern = regex::Regex::new(&format!(r"env:\s+{name}\b")).unwrap();
        assert!(pattern.is_match(&help), "{name}");
    }
}

#[test]
fn compose_accepts_its_file_and_gives_the_worker_no_secret_of_the_servers() {
    let dir = temp_dir();
    for (from, to) in [("compose.yaml", "compose.yaml"), ("server.env.example", "server.env")] {
        std::fs::copy(in_repo("deploy/compose").join(from), dir.path().join(to)).unwrap();
    }
    let config = || {
        let mut compose = tool("docker-compose", dir.path());
        compose.current_dir(dir.path()).args(["config", "--format", "json"]);
        compose
    };
    assert_has(&outcome(&mut config()).1, &["openssl rand -hex 32"]);
    let text =
        succeed(config().envs([("POSTGRES_PASSWORD", "hunter2"), ("SLUICE_POOL_TOKEN", "pool")]));
    assert_only_real_settings(&text);
    let services = &serde_json::from_str::<Value>(&text).unwrap()["services"];
    assert_has(&services["server"].to_string(), &["hunter2", "default=pool", "SLUICE_MASTER_KEY"]);
    assert!(
        !["hunter2", "SLUICE_MASTER_KEY", "\"database\""]
            .iter()
            .any(|it| services["worker"].to_string().contains(it))
    );
}

#[test]
fn helm_accepts_the_chart_and_renders_each_pool() {
    let dir = temp_dir();
    let values = serde_json::json!({
        "image": {"repository": "example.test/sluice"},
        "url": "https://sluice.example.test",
        "repoAllowlist": ["example.test/acme/*", "!*/old"],
        "repoConfig": {"repos": [{"id": "*", "apply_requirements": ["approved"]}]},
        "ingress": {"enabled": true, "tlsSecret": "tls"},
        "pools": {"prod": {"replicas": 1, "tag": "next", "secret": "prod-pool", "env": {"SLUICE_SLOTS": 2}}},
    });
    let file = dir.path().join("values.json");
    std::fs::write(&file, values.to_string()).unwrap();
    let helm =
        |args: &[&str]| succeed(tool("helm", dir.path()).args(args).arg("--values").arg(&file));
    helm(&["lint", "--strict", "helm/sluice"]);
    let text = helm(&["template", "ci", "helm/sluice"]);
    assert_only_real_settings(&text);
    assert_has(
        &text,
        &[
            "name: ci-worker-default",
            "name: ci-worker-prod",
            "kind: Ingress",
            "sluice:next\"",
            "host: \"sluice.example.test\"",
        ],
    );
    let workers = Vec::from_iter(text.split("\n---").filter(|it| it.contains("kind: StatefulSet")));
    assert!(workers.len() == 2 && workers.iter().all(|it| !it.contains("sluice-server")), "{text}");
    assert_has(
        &outcome(tool("helm", dir.path()).args(["template", "ci", "helm/sluice"])).1,
        &["set "],
    );
}

#[test]
fn systemd_accepts_the_units() {
    let (dir, mut all) = (temp_dir(), String::new());
    for unit in [
        "sluice-server.service",
        "sluice-worker.service",
        "sluice-backup.service",
        "sluice-backup.timer",
    ] {
        let text = std::fs::read_to_string(in_repo("deploy/systemd").join(unit)).unwrap();
        let text = text.replace("/usr/local/bin/sluice", env!("CARGO_BIN_EXE_sluice"));
        std::fs::write(dir.path().join(unit), &text).unwrap();
        all += &text;
    }
    let units = std::fs::read_dir(&dir).unwrap().map(|it| it.unwrap().path());
    // It only warns of a key that it does not know.
    let said = succeed(Command::new("systemd-analyze").args(["verify", "--man=no"]).args(units));
    assert!(!said.contains("sluice-"), "{said}");
    assert_only_real_settings(&all);
}
