//! Policies, `protect`, checks for drift, and a state's key.

use std::fs;
use std::time::Duration;

use sluice_config::ServerConfig;
use sluice_model::discovery::Problem;

use crate::support::*;

fn parse(files: &[(&str, &str)], yaml: &str) -> Result<ServerConfig, Vec<Problem>> {
    let dir = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let path = dir.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    ServerConfig::parse(dir.path().join("repos.yaml").to_str().unwrap(), yaml.as_bytes())
}

const SET: &str = "policies:\n  owners: {users: ['@Ada']}\n  policy_sets:\n    - {name: tags, \
                   path: rules, source: local";

#[test]
fn a_policy_set_is_its_files_and_a_repository_may_be_let_off() {
    let yaml = format!(
        "{SET}, owners: {{users: [bo]}}}}\nrepos:\n  - {{id: '*/sandbox', policy_check: false}}\n"
    );
    let with = |rules: &str| {
        let files = [
            ("rules/a/tags.rego", rules),
            ("rules/README.md", ""),
            ("rules/..data/tags.rego", rules),
        ];
        parse(&files, &yaml).unwrap()
    };
    let config = with("package main");
    let [bundle] = config.policies() else { panic!() };
    assert_eq!(Vec::from_iter(bundle.files.keys()), ["a/tags.rego"]);
    assert_eq!(Vec::from_iter(&bundle.set.owners), ["ada", "bo"]);
    assert_eq!(config.rules_for("h/acme/infra").policy_sets, std::slice::from_ref(&bundle.set));
    assert_eq!(config.rules_for("h/acme/sandbox").policy_sets, []);
    assert_eq!(with("\u{feff}package main").policies()[0].set, bundle.set);
    assert_ne!(with("package other").policies()[0].set, bundle.set);
}

#[test]
fn a_rule_that_could_only_fail_in_silence_is_refused() {
    let rules = [("rules/tags.rego", "package main")];
    for (files, yaml, words) in [
        (&[][..], format!("{SET}}}"), "cannot be used"),
        (&[("rules/data.json", "{}")], format!("{SET}}}"), "there is no .rego file"),
        (&rules, format!("{SET}, approve_count: 2}}"), "has 1 owners"),
        (&rules, format!("{SET}, approve_count: 0}}"), "at least one"),
        (&rules, "repos: [{id: '*', protect: [database]}]".to_owned(), "can match no address"),
        (&rules, "repos: [{id: '*', drift_interval: 5s}]".to_owned(), "from a minute to a year"),
        (
            &rules,
            "repos: [{id: '*', lock_expiry: soon}]".to_owned(),
            "lock_expiry \"soon\" is no time",
        ),
    ] {
        assert_says(&parse(files, &yaml).unwrap_err()[0], words);
    }
}

#[test]
fn a_later_entry_turns_the_check_for_drift_off() {
    let config = parse(
        &[],
        "repos:\n- {id: '*', drift_interval: 12h}\n- {id: '*/quiet', drift_interval: off}",
    )
    .unwrap();
    let intervals = ["h/a/infra", "h/a/quiet"].map(|repo| config.rules_for(repo).drift_interval);
    assert_eq!(intervals, [Some(Duration::from_secs(12 * 3_600)), None]);
}

#[test]
fn a_lock_expires_after_a_day_unless_the_operator_says_otherwise() {
    let yaml = "repos:\n- {id: '*/busy', lock_expiry: 4h}\n- {id: '*/slow', lock_expiry: off}";
    let config = parse(&[], yaml).unwrap();
    let times =
        ["h/a/infra", "h/a/busy", "h/a/slow"].map(|repo| config.rules_for(repo).lock_expiry);
    assert_eq!(times, [Some(Duration::from_hours(24)), Some(Duration::from_hours(4)), None]);
}

#[test]
fn a_merge_request_adds_to_what_is_protected_and_takes_nothing_away() {
    let protect = |pattern: &str| format!("projects: [{{dir: app, protect: ['{pattern}']}}]");
    let before = repo(&[("app/main.tf", PLAIN)]).config(&protect("old.*"));
    let found =
        before.mr(|repo| repo.config(&protect("new.*")).with("app/more.tf", "")).found("app");
    assert_eq!(Vec::from_iter(found.project_rules.protect), ["new.*", "old.*"]);
}

#[test]
fn only_the_key_that_writes_a_state_counts_as_its_key() {
    let code = "terraform {\n encryption {\n  key_provider \"pbkdf2\" \"a\" { passphrase = \"first\" }\n  \
        key_provider \"pbkdf2\" \"b\" { passphrase = \"spare\" }\n  \
        method \"aes_gcm\" \"a\" { keys = key_provider.pbkdf2.a }\n  state {\n method = method.aes_gcm.a\n }\n }\n}\n";
    let key = |code: &str| {
        repo(&[("app/main.tf", PLAIN)])
            .mr(|repo| repo.with("app/keys.tf", code))
            .found("app")
            .project
            .writing_key
    };
    let first = key(code);
    assert!(first.is_some());
    assert_eq!(
        key(&format!("# Moved down.\n\n{}", code.replace("spare", "other").replace('\n', "\r\n"))),
        first
    );
    assert_eq!(
        key(&code
            .replace("aes_gcm.a\n", "aes_gcm.a\n fallback { method = method.unencrypted.x }\n")),
        first
    );
    assert_ne!(key(&code.replace("first", "second")), first);
    assert_eq!(key(&code.replace("= method.aes_gcm.a", "= method.unencrypted.x")), None);

    // Every kind of key provider counts, and so does one that is only chained to.
    for (kind, setting) in [
        ("gcp_kms", "kms_encryption_key = \"NAME\""),
        ("azure_vault", "vault_key_name = \"NAME\""),
        ("openbao", "key_name = \"NAME\""),
        ("external", "command = [\"keys\", \"NAME\"]"),
    ] {
        let direct = code.replace("pbkdf2.a", &format!("{kind}.b"));
        let chained =
            code.replace("passphrase = \"first\"", &format!("chain = key_provider.{kind}.b"));
        for code in [direct, chained] {
            let block = format!("\"{kind}\" \"b\" {{ {setting} }}");
            let code = code.replace("\"pbkdf2\" \"b\" { passphrase = \"spare\" }", &block);
            assert_ne!(
                key(&code.replace("NAME", "old")),
                key(&code.replace("NAME", "new")),
                "{code}"
            );
        }
    }
}

#[test]
fn a_later_entry_turns_scanners_and_cost_off_and_a_changed_config_is_another_scanner() {
    let yaml = "repos:
  - {id: '*', scanners: [{name: tflint, config: lint.hcl, block: high}], cost: {monthly_limit: '50'}}
  - {id: '*/sandbox', scanners: [], cost: {enabled: false}}
";
    let rules = |config, repo| parse(&[("lint.hcl", config)], yaml).unwrap().rules_for(repo);
    let (on, off) = (rules("a", "h/acme/infra"), rules("a", "h/acme/sandbox"));
    assert_eq!(on.cost.unwrap().monthly_limit, Some(50));
    assert_eq!((off.scanners, off.cost), (None, None));
    assert_ne!(
        on.scanners.unwrap()[0].digest,
        rules("b", "h/acme/infra").scanners.unwrap()[0].digest
    );
}

#[test]
fn a_scanner_or_a_receiver_that_could_not_work_is_refused() {
    for (yaml, words) in [
        ("repos: [{id: '*', scanners: [{name: trivi}]}]", "is not built in"),
        ("repos: [{id: '*', scanners: [{name: trivy}, {name: trivy}]}]", "listed twice"),
        ("repos: [{id: '*', scanners: [{name: own, command: [./scan]}]}]", "absolute path"),
        ("repos: [{id: '*', scanners: [{name: trivy, config: none.yaml}]}]", "cannot be used"),
        ("repos: [{id: '*', cost: {currency: euro}}]", "not the code of a currency"),
        (
            "notifications: [{name: a, url_env: 'https://hooks.test/secret'}]",
            "not the name of a variable",
        ),
        (
            "notifications: [{name: a, url_env: URL, repos: [acme/infra]}]",
            "can match no repository",
        ),
        ("notifications: [{name: a, url_env: URL, events: [apply_faild]}]", "is no event"),
        ("notifications: [{name: a, url_env: URL, stages: []}]", "would get nothing"),
    ] {
        let problems = parse(&[], yaml).err().unwrap_or_else(|| panic!("{yaml}"));
        assert_says(&problems[0], words);
        assert!(!problems[0].to_string().contains("secret"));
    }
}
